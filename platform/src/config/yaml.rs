//! Reads YAML into a tree that knows its line numbers, filling in `${NAME}` from the environment.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::Problem;

const MAX_DEPTH: usize = 32;
/// Aliases can multiply a small file; no real config comes near this.
const MAX_NODES: usize = 200_000;
/// Stand around the number of a `${…}` while the text is parsed.
const MARKS: (char, char) = ('\u{e000}', '\u{e001}');

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Null,
    /// Typed by the key that it is given for, so `port: "${PORT}"` is a number.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// The line of the deepest key of `path` that is in the file.
    pub fn line_of(&self, path: &[&str]) -> usize {
        let (Content::Map(entries), [first, rest @ ..]) = (&self.content, path) else { return self.line };
        match entries.iter().find(|(key, _)| key.text() == Some(first)) {
            Some((key, value)) => Self { line: key.line, content: value.content.clone() }.line_of(rest),
            None => self.line,
        }
    }

    fn count(&self) -> usize {
        1 + match &self.content {
            Content::List(items) => items.iter().map(Self::count).sum(),
            Content::Map(entries) => entries.iter().map(|(_, value)| 1 + value.count()).sum(),
            Content::Null | Content::Text(_) => 0,
        }
    }
}

pub(super) fn parse(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Node, Problem> {
    // References are taken out before parsing and filled in after, so that a value is never read as
    // YAML, a comment needs no variable, and braces do no harm inside `{…}`.
    let (marked, references) = take_references(text);
    let mut reader =
        Reader { parser: Parser::new_from_str(&marked), references, environment, anchors: HashMap::new(), nodes: 0 };
    let root = reader.node(0)?.unwrap_or(Node { line: 1, content: Content::Null });
    match reader.node(0)? {
        Some(second) => Err(Problem::at(second.line, "a second YAML document starts here; remove the `---` above it")),
        None => Ok(root),
    }
}

fn take_references(mut text: &str) -> (String, Vec<&str>) {
    let (mut marked, mut references) = (String::new(), Vec::new());
    while let Some((before, rest)) = text.split_once("${") {
        marked.push_str(before);
        text = rest;
        if before.ends_with('$') {
            marked.push('{');
        } else if let Some((reference, after)) = rest.split_once('}').filter(|(inner, _)| !inner.contains('\n')) {
            marked.push_str(&format!("{}{}{}", MARKS.0, references.len(), MARKS.1));
            references.push(reference);
            text = after;
        } else {
            marked.push_str("${");
        }
    }
    (marked + text, references)
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    references: Vec<&'a str>,
    environment: &'a dyn Fn(&str) -> Option<String>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
}

impl Reader<'_> {
    /// `None` at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        loop {
            let (event, span) = match self.parser.next_event() {
                None => return Ok(None),
                Some(Ok(event)) => event,
                Some(Err(error)) => {
                    let advice = "check the indentation (spaces, not tabs), and quote text that holds `: ` or ` #`";
                    return Err(Problem::at(
                        error.marker().line(),
                        format!("not valid YAML: {}; {advice}", error.info()),
                    ));
                }
            };
            let line = span.start.line();
            self.nodes += 1;
            if depth > MAX_DEPTH || self.nodes > MAX_NODES {
                return Err(Problem::at(line, "the file is nested too deeply or holds too many values"));
            }
            let (content, anchor) = match event {
                Event::Scalar(text, ScalarStyle::Plain, anchor, _) if matches!(&*text, "" | "~" | "null") => {
                    (Content::Null, anchor)
                }
                Event::Scalar(text, _, anchor, _) => (Content::Text(self.fill_in(&text, line)?), anchor),
                Event::SequenceStart(anchor, _) => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Content::List(items.collect::<Result<_, _>>()?), anchor)
                }
                Event::MappingStart(anchor, _) => (Content::Map(self.entries(depth + 1)?), anchor),
                Event::Alias(anchor) => {
                    let node = self.anchors.get(&anchor).ok_or(Problem::at(line, "this alias refers to itself"))?;
                    self.nodes += node.count();
                    return Ok(Some(node.clone()));
                }
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                _ => continue,
            };
            let node = Node { line, content };
            if anchor > 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(Node, Node)>, Problem> {
        let (mut entries, mut merged) = (Vec::<(Node, Node)>::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let value = self.node(depth)?.unwrap_or(Node { line: key.line, content: Content::Null });
            if let Some((first, _)) = entries.iter().find(|(other, _)| other.text() == key.text()) {
                let name = key.text().unwrap_or_default();
                return Err(Problem::at(key.line, format!("`{name}` is also on line {}; keep one", first.line)));
            }
            match value.content {
                Content::Map(defaults) if key.text() == Some("<<") => merged.extend(defaults),
                _ => entries.push((key, value)),
            }
        }
        merged.retain(|(key, _)| entries.iter().all(|(own, _)| own.text() != key.text()));
        entries.append(&mut merged);
        Ok(entries)
    }

    fn fill_in(&self, mut text: &str, line: usize) -> Result<String, Problem> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once(MARKS.0)
            && let Some((number, after)) = rest.split_once(MARKS.1)
            && let Some(reference) = number.parse().ok().and_then(|number: usize| self.references.get(number))
        {
            let value = match reference.split_once(":-") {
                Some((name, default)) => {
                    (self.environment)(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
                }
                None => (self.environment)(reference).ok_or_else(|| {
                    let fix = format!("set it, or give a default: ${{{reference}:-value}}");
                    Problem::at(line, format!("the environment variable {reference} is not set; {fix}"))
                })?,
            };
            filled = filled + before + &value;
            text = after;
        }
        Ok(filled + text)
    }
}
