//! JavaScript rounds a number to 53 bits. This gives back the digits of those that a script left alone.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

/// A number with no more characters than this survives as it is.
const SAFE_LENGTH: usize = 15;

/// Where each number of valid JSON is, with the last string before it: its key, or that of its array.
fn numbers(json: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let (bytes, mut at, mut key) = (json.as_bytes(), 0, "");
    std::iter::from_fn(move || {
        loop {
            let start = at;
            at += 1;
            match *bytes.get(start)? {
                b'"' => {
                    while *bytes.get(at)? != b'"' {
                        at += 1 + usize::from(bytes[at] == b'\\');
                    }
                    at += 1;
                    key = &json[start..at];
                }
                b'-' | b'0'..=b'9' => {
                    at += bytes[at..]
                        .iter()
                        .take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'))
                        .count();
                    return Some((key, start..at));
                }
                _ => {}
            }
        }
    })
}

/// `output` with the long numbers of `inputs` in place of their rounded values. Numbers that round to
/// the same value are told apart by their keys, and then by their order.
pub(super) fn restore<'a>(output: &'a str, inputs: &[&str]) -> Cow<'a, str> {
    let rounded = |text: &str| text.parse::<f64>().ok().map(f64::to_bits);
    let long = inputs.iter().flat_map(|input| numbers(input).map(|(key, range)| (key, &input[range])));
    let (mut by_key, mut by_value) = (HashMap::<_, VecDeque<_>>::new(), HashMap::new());
    let long: Vec<_> = long.collect();
    if long.iter().all(|(_, text)| text.len() <= SAFE_LENGTH) {
        return output.into();
    }
    for (key, text) in long {
        by_key.entry((key, rounded(text))).or_default().push_back(text);
        // A script that arrives at 0.1 by itself does not mean 0.10000000000000000001.
        if text.len() > SAFE_LENGTH && !text.contains('.') {
            by_value.entry(rounded(text)).or_insert(text);
        }
    }
    let (mut restored, mut copied) = (String::new(), 0);
    for (key, range) in numbers(output) {
        let value = rounded(&output[range.clone()]);
        if let Some(original) =
            by_key.get_mut(&(key, value)).and_then(VecDeque::pop_front).or_else(|| by_value.get(&value).copied())
        {
            restored.extend([&output[copied..range.start], original]);
            copied = range.end;
        }
    }
    (restored + &output[copied..]).into()
}
