//! One level of a JSON object, for changing a few members and passing the rest on as written.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json;

/// Members in order, each as its quoted key and the JSON of its value. Of a key given twice, the last counts.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, Cow<'a, str>)>);

/// The text of a JSON string; `None` for any other value.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if !inner.contains('\\') {
        return Some(inner.into());
    }
    let mut text = String::new();
    json::unescape(inner, &mut text);
    Some(text.into())
}

/// The JSON string for `text`.
pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The elements of a JSON array; `None` for anything else.
pub fn elements(json: &str) -> Option<Vec<&str>> {
    serde_json::from_str::<Vec<&RawValue>>(json).ok().map(|elements| elements.into_iter().map(RawValue::get).collect())
}

impl<'a> Object<'a> {
    /// `None` unless `json` is a valid object.
    pub fn parse(json: &'a str) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_str(json.strip_prefix('\u{feff}').unwrap_or(json));
        parser.deserialize_map(Members).ok().filter(|_| parser.end().is_ok())
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.0
            .iter()
            .rposition(|(quoted, _)| quoted.len() >= key.len() + 2 && text(quoted).is_some_and(|text| text == key))
    }

    /// The member's JSON, unless it is absent, `null` or `""`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.place(key).map(|place| &*self.0[place].1).filter(|json| !matches!(*json, "null" | "\"\""))
    }

    /// The member's text, if it is a string that is not empty.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        text(self.get(key)?)
    }

    /// The JSON at a path of keys with dots between.
    pub fn at(&self, path: &str) -> Option<String> {
        let nested = || path.split_once('.').and_then(|(first, rest)| Object::parse(self.get(first)?)?.at(rest));
        self.get(path).map(str::to_owned).or_else(nested)
    }

    pub fn set(&mut self, key: &str, json: impl Into<Cow<'a, str>>) {
        match self.place(key) {
            Some(place) => self.0[place].1 = json.into(),
            None => self.0.push((quoted(key).into(), json.into())),
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(quoted, _)| text(quoted).is_none_or(|text| text != key));
    }

    pub fn to_json(&self) -> String {
        let mut json =
            String::with_capacity(self.0.iter().map(|(key, value)| key.len() + value.len() + 2).sum::<usize>() + 2);
        json.push('{');
        for (key, value) in &self.0 {
            json.extend([if json.len() > 1 { "," } else { "" }, key, ":", value]);
        }
        json + "}"
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(24);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((key.get().into(), value.get().into()));
        }
        Ok(Object(members))
    }
}
