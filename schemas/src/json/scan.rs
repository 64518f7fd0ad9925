//! Checks an event's JSON and notes where each value lies.

use super::{Field, PathId, Paths};

/// How deep objects and arrays may nest, the event itself included.
pub const MAX_DEPTH: usize = 128;
/// How long a dotted key path may be, in bytes. It bounds the work of naming a column.
const MAX_PATH_LENGTH: usize = 4096;
const MAX_EVENT_BYTES: usize = 256 << 20;

/// Why a record is not an event's JSON.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("invalid JSON: expected {expected} at byte {at}")]
    Expected { expected: &'static str, at: usize },
    #[error("the JSON is not an object; send one event per record")]
    NotAnObject,
    #[error("the JSON is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("a key path is longer than {MAX_PATH_LENGTH} bytes")]
    PathTooLong,
    #[error("the event is larger than {} MiB", MAX_EVENT_BYTES >> 20)]
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Null,
    True,
    False,
    Number,
    String,
    EscapedString,
    Array,
    Object,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub path: PathId,
    /// The value's bytes, with their quotes or brackets.
    pub start: u32,
    pub end: u32,
    /// This token's place in the list, and that of the first one after its members.
    pub index: u32,
    pub next: u32,
    pub tag: Tag,
    pub field: Field,
}

/// Fills `tokens` with the event's values; the first is the event itself.
pub(crate) fn scan(text: &str, paths: &mut Paths, tokens: &mut Vec<Token>) -> Result<(), SyntaxError> {
    if text.len() > MAX_EVENT_BYTES {
        return Err(SyntaxError::TooLarge);
    }
    tokens.clear();
    let mut scanner = Scanner { text, bytes: text.as_bytes(), at: 0, paths, tokens };
    scanner.member(Paths::ROOT, 0)?;
    if scanner.peek().is_some() {
        return Err(scanner.expected("the end of the event"));
    }
    match tokens.first() {
        Some(event) if event.tag == Tag::Object => Ok(()),
        _ => Err(SyntaxError::NotAnObject),
    }
}

struct Scanner<'a> {
    text: &'a str,
    bytes: &'a [u8],
    at: usize,
    paths: &'a mut Paths,
    tokens: &'a mut Vec<Token>,
}

impl Scanner<'_> {
    #[cold]
    fn expected(&self, expected: &'static str) -> SyntaxError {
        SyntaxError::Expected { expected, at: self.at }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn require(&mut self, byte: u8, name: &'static str) -> Result<(), SyntaxError> {
        if self.eat(byte) { Ok(()) } else { Err(self.expected(name)) }
    }

    /// A value that gets a token.
    #[inline(always)]
    fn member(&mut self, path: PathId, depth: usize) -> Result<(), SyntaxError> {
        let is_object = self.peek() == Some(b'{');
        let (index, start) = (self.tokens.len() as u32, self.at as u32);
        let field = self.paths.nodes[path as usize].field;
        let tag = if is_object { Tag::Object } else { self.value(depth)? };
        self.tokens.push(Token { path, start, end: self.at as u32, index, next: index + 1, tag, field });
        if is_object {
            self.object(path, depth + 1)?;
            let next = self.tokens.len() as u32;
            let token = &mut self.tokens[index as usize];
            (token.end, token.next) = (self.at as u32, next);
        }
        Ok(())
    }

    fn object(&mut self, parent: PathId, depth: usize) -> Result<(), SyntaxError> {
        if self.open(b'}', depth)? {
            return Ok(());
        }
        let mut previous = None;
        let mut guess = self.paths.nodes[parent as usize].first;
        loop {
            let quoted = &self.paths.nodes[guess as usize].quoted;
            let path = if self.bytes[self.at..].starts_with(quoted) {
                self.at += quoted.len();
                guess
            } else {
                self.unexpected_key(parent, previous)?
            };
            self.require(b':', "':'")?;
            self.member(path, depth)?;
            if !self.eat(b',') {
                return self.require(b'}', "',' or '}'");
            }
            self.peek();
            (previous, guess) = (Some(path), self.paths.nodes[path as usize].next);
        }
    }

    fn unexpected_key(&mut self, parent: PathId, previous: Option<PathId>) -> Result<PathId, SyntaxError> {
        let start = self.key()?;
        let path = self.paths.intern(parent, &self.text[start..self.at]);
        if self.paths.nodes[path as usize].length > MAX_PATH_LENGTH {
            return Err(SyntaxError::PathTooLong);
        }
        match previous {
            Some(previous) => self.paths.nodes[previous as usize].next = path,
            None => self.paths.nodes[parent as usize].first = path,
        }
        Ok(path)
    }

    /// Returns where the key starts.
    fn key(&mut self) -> Result<usize, SyntaxError> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let start = self.at;
        self.string().map(|_| start)
    }

    /// Steps into an object or array; true if it is empty.
    fn open(&mut self, close: u8, depth: usize) -> Result<bool, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        self.at += 1;
        Ok(self.eat(close))
    }

    /// Any value, making no tokens for what is inside it.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<Tag, SyntaxError> {
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b't') => self.literal(b"true", Tag::True),
            Some(b'f') => self.literal(b"false", Tag::False),
            Some(b'n') => self.literal(b"null", Tag::Null),
            Some(b'[') => self.container(Tag::Array, depth + 1),
            Some(b'{') => self.container(Tag::Object, depth + 1),
            _ => Err(self.expected("a value")),
        }
    }

    fn container(&mut self, tag: Tag, depth: usize) -> Result<Tag, SyntaxError> {
        let (close, name) = if tag == Tag::Array { (b']', "',' or ']'") } else { (b'}', "',' or '}'") };
        if self.open(close, depth)? {
            return Ok(tag);
        }
        loop {
            if tag == Tag::Object {
                self.key()?;
                self.require(b':', "':'")?;
            }
            self.value(depth)?;
            if !self.eat(b',') {
                return self.require(close, name).map(|()| tag);
            }
        }
    }

    fn literal(&mut self, word: &[u8], tag: Tag) -> Result<Tag, SyntaxError> {
        if !self.bytes[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(tag)
    }

    fn one_of(&mut self, bytes: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.bytes[self.at..].iter().take_while(|b| b.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn number(&mut self) -> Result<Tag, SyntaxError> {
        self.one_of(b"-");
        if !self.one_of(b"0") {
            self.digits()?;
        }
        if self.one_of(b".") {
            self.digits()?;
        }
        if self.one_of(b"eE") {
            self.one_of(b"+-");
            self.digits()?;
        }
        Ok(Tag::Number)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Tag, SyntaxError> {
        let mut tag = Tag::String;
        self.at += 1;
        loop {
            self.at += plain_length(&self.bytes[self.at..]);
            match self.bytes[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(tag);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => self.at += 6,
                [b'\\', ..] => return Err(self.expected("a valid escape")),
                [] => return Err(self.expected("a closing quote")),
                _ => return Err(self.expected("a control character to be escaped")),
            }
            tag = Tag::EscapedString;
        }
    }
}

/// How many bytes come before the first quote, backslash or control character, looking at eight at a time.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest set bit marks the first byte below `limit`; higher bits may be wrong.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, b' ');
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|&&b| b != b'"' && b != b'\\' && b >= b' ').count()
}
