//! A JSON parser that records where each value is and converts nothing.
//!
//! Numbers must keep every digit, and most of an envelope is never looked at. So a record becomes a
//! flat tape of spans, and only the values that a format asks for are ever read.

use std::borrow::Cow;

use crate::change::number;

pub const DEPTH_MAX: usize = 128;
/// A value takes 16 bytes on the tape, and as few as 2 in the text.
const VALUES_MAX: usize = 30_000_000;
const HEAD_BYTES_MIN: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
struct Node {
    kind: Type,
    /// Its text is not simply its span: it has escapes, or may have spaces between values.
    needs_work: bool,
    /// A string's span leaves out its quotes.
    start: u32,
    end: u32,
    /// How many nodes this value takes, itself included.
    length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub offset: usize,
    pub reason: &'static str,
}

/// Reused from record to record.
#[derive(Default)]
pub struct Tape {
    nodes: Vec<Node>,
    /// An earlier record up to the end of its first field, if that is long, and how many nodes and newlines that has.
    /// Kafka Connect starts every record with the same schema, which is most of its text.
    head: (String, usize, u64),
}

impl Tape {
    /// Parses the value at the start of `text`, and says where it ends and how many newlines it holds.
    pub fn parse_prefix<'a>(&'a mut self, text: &'a str) -> Result<(Json<'a>, usize, u64), Fault> {
        if u32::try_from(text.len()).is_err() {
            return Err(Fault { offset: 0, reason: "the text is over 4 GiB" });
        }
        let (head, head_nodes, newlines) = &mut self.head;
        if !text.starts_with(head.as_str()) {
            (*head_nodes, *newlines) = (0, 0);
            head.clear();
        }
        self.nodes.truncate(*head_nodes);
        let mut parser = Parser { text: text.as_bytes(), nodes: std::mem::take(&mut self.nodes), newlines: *newlines };
        let end = match head.len() {
            0 => parser.value(0, 0),
            at => parser.members(0, (at, 0), 0, Type::Object, b'}'),
        };
        self.nodes = parser.nodes;
        let end = end?;
        if let [record, _, first, ..] = self.nodes[..]
            && head.is_empty()
            && (record.kind, first.kind) == (Type::Object, Type::Object)
            && first.end >= HEAD_BYTES_MIN
            && text.as_bytes()[first.end as usize] == b','
        {
            head.push_str(&text[..=first.end as usize]);
            *head_nodes = 2 + first.length as usize;
            *newlines = memchr::memchr_iter(b'\n', head.as_bytes()).count() as u64;
        }
        Ok((Json { text, nodes: &self.nodes }, end, parser.newlines))
    }

    /// Parses text that is exactly one value.
    pub fn parse<'a>(&'a mut self, text: &'a str) -> Result<Json<'a>, Fault> {
        match self.parse_prefix(text)? {
            (json, end, _) if text[end..].trim_ascii().is_empty() => Ok(json),
            (_, end, _) => Err(Fault { offset: end, reason: "text follows the value" }),
        }
    }
}

/// One value on a tape.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    text: &'a str,
    /// Its own node first, then those inside it.
    nodes: &'a [Node],
}

impl<'a> Json<'a> {
    #[inline]
    pub fn kind(self) -> Type {
        self.nodes[0].kind
    }

    /// `None` for null, so that null and absent read alike.
    #[inline]
    pub fn some(self) -> Option<Self> {
        (self.kind() != Type::Null).then_some(self)
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.kind() == Type::Object
    }

    /// As written. A string comes without its quotes, and with its escapes.
    #[inline(always)]
    pub fn raw(self) -> &'a str {
        self.text.get(self.nodes[0].start as usize..self.nodes[0].end as usize).unwrap_or_default()
    }

    /// A string's content, or any other value as JSON with no spaces.
    #[inline(always)]
    pub fn text(self) -> Cow<'a, str> {
        match self.nodes[0].needs_work.then(|| self.worked_text()).flatten() {
            Some(worked) => Cow::Owned(worked.into()),
            None => Cow::Borrowed(self.raw()),
        }
    }

    /// `None` if it is as written after all. A box comes back in registers, which keeps callers' loops off the stack.
    #[cold]
    fn worked_text(self) -> Option<Box<str>> {
        let Node { kind, start, end, .. } = self.nodes[0];
        if kind == Type::String {
            return serde_json::from_str(&self.text[start as usize - 1..=end as usize]).ok();
        }
        memchr::memchr3(b' ', b'\n', b'\t', self.raw().as_bytes())?;
        let mut compact = String::new();
        self.write(&mut compact);
        Some(compact.into())
    }

    /// Appends the value as JSON with no spaces.
    pub fn write(self, out: &mut String) {
        let (open, close) = match self.kind() {
            Type::Array => ('[', ']'),
            Type::Object => ('{', '}'),
            Type::String => return out.extend(["\"", self.raw(), "\""]),
            _ => return out.push_str(self.raw()),
        };
        out.push(open);
        for (index, child) in self.children().enumerate() {
            if index > 0 {
                out.push(if self.is_object() && index % 2 == 1 { ':' } else { ',' });
            }
            child.write(out);
        }
        out.push(close);
    }

    /// A whole number, whether or not it is in quotes, or has been through a tool that writes `7.0`.
    #[inline]
    pub fn integer(self) -> Option<i64> {
        number::integer(self.raw())
    }

    fn children(self) -> Children<'a> {
        Children { text: self.text, nodes: &self.nodes[1..] }
    }

    /// An array's elements. Any other value has none.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        Children { text: self.text, nodes: if self.kind() == Type::Array { &self.nodes[1..] } else { &[] } }
    }

    /// An object's names and values. Any other value has none.
    #[inline(always)]
    pub fn fields(self) -> Fields<'a> {
        Fields(Children { text: self.text, nodes: if self.is_object() { &self.nodes[1..] } else { &[] } })
    }

    /// The value under a name, unless it is null.
    pub fn get(self, name: &str) -> Option<Self> {
        self.fields().find(|(own, _)| own == name)?.1.some()
    }

    pub fn has(self, name: &str) -> bool {
        self.fields().any(|(own, _)| own == name)
    }

    /// The value at a dotted path such as `source.lsn`, unless it is null.
    pub fn at(self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self, Self::get)
    }
}

struct Children<'a> {
    text: &'a str,
    nodes: &'a [Node],
}

impl<'a> Iterator for Children<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let nodes;
        (nodes, self.nodes) = self.nodes.split_at_checked(self.nodes.first()?.length as usize)?;
        Some(Json { text: self.text, nodes })
    }
}

/// A type of its own, since this is the innermost loop of every JSON format and must be inlined.
pub struct Fields<'a>(Children<'a>);

impl<'a> Iterator for Fields<'a> {
    type Item = (Cow<'a, str>, Json<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?.text(), self.0.next()?))
    }
}

struct Parser<'a> {
    text: &'a [u8],
    nodes: Vec<Node>,
    newlines: u64,
}

/// Each step takes the offset to start at, and gives the offset after what it read.
impl Parser<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Result<usize, Fault> {
        let (at, first) = self.token(at);
        // Apart from the match, whose table of jumps is slower for the two usual kinds.
        if first == b'"' {
            return self.string(at);
        } else if first.is_ascii_digit() {
            return self.number(at);
        }
        match first {
            b'-' => self.number(at),
            b'{' => self.container(at, depth, Type::Object, b'}'),
            b'[' => self.container(at, depth, Type::Array, b']'),
            b'n' => self.word(at, "null", Type::Null),
            b't' => self.word(at, "true", Type::Boolean),
            b'f' => self.word(at, "false", Type::Boolean),
            // Not JSON, but it is what Python writes.
            b'N' => self.word(at, "NaN", Type::Number),
            b'I' => self.word(at, "Infinity", Type::Number),
            _ => Err(self.fault(at, "a value is expected")),
        }
    }

    /// The next byte that is not white space, or zero at the end.
    #[inline(always)]
    fn token(&mut self, mut at: usize) -> (usize, u8) {
        loop {
            match self.byte(at) {
                byte @ b'!'.. => return (at, byte),
                b' ' | b'\r' | b'\t' => at += 1,
                b'\n' => (at, self.newlines) = (at + 1, self.newlines + 1),
                byte => return (at, byte),
            }
        }
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn leaf(&mut self, kind: Type, needs_work: bool, start: usize, end: usize) {
        self.nodes.push(Node { kind, needs_work, start: start as u32, end: end as u32, length: 1 });
    }

    fn container(&mut self, start: usize, depth: usize, kind: Type, close: u8) -> Result<usize, Fault> {
        if depth == DEPTH_MAX {
            return Err(self.fault(start, "it is nested over 128 deep"));
        }
        let index = self.nodes.len();
        self.leaf(kind, true, start, start);
        let first = self.token(start + 1);
        self.members(index, first, depth, kind, close)
    }

    /// Reads on in the container whose node is at `index`. `next` is its closing bracket if that is at `at`.
    #[inline(always)]
    fn members(
        &mut self,
        index: usize,
        (mut at, mut next): (usize, u8),
        depth: usize,
        kind: Type,
        close: u8,
    ) -> Result<usize, Fault> {
        while next != close {
            if kind == Type::Object {
                at = self.name(at)?;
            }
            at = self.value(at, depth + 1)?;
            (at, next) = self.token(at);
            match next {
                b',' if self.nodes.len() > VALUES_MAX => return Err(self.fault(at, "it has over 30 million values")),
                b',' => at += 1,
                _ if next == close => {}
                _ => return Err(self.fault(at, "a comma or a closing bracket is expected")),
            }
        }
        (self.nodes[index].end, self.nodes[index].length) = (at as u32 + 1, (self.nodes.len() - index) as u32);
        Ok(at + 1)
    }

    #[inline(always)]
    fn name(&mut self, at: usize) -> Result<usize, Fault> {
        let end = match self.token(at) {
            (at, b'"') => self.string(at)?,
            (at, _) => return Err(self.fault(at, "a name in quotes is expected")),
        };
        match self.token(end) {
            (at, b':') => Ok(at + 1),
            (at, _) => Err(self.fault(at, "a colon is expected")),
        }
    }

    #[inline(always)]
    fn string(&mut self, quote: usize) -> Result<usize, Fault> {
        let (mut at, mut escaped) = (quote + 1, false);
        loop {
            at = self.skip_plain(at);
            match self.byte(at) {
                b'"' => break,
                b'\\' => (at, escaped) = (self.escape(at)?, true),
                _ => return Err(self.fault(at, "a string is not closed, or holds a control character")),
            }
        }
        self.leaf(Type::String, escaped, quote + 1, at);
        Ok(at + 1)
    }

    /// Finds the next quote, backslash or control character, eight bytes at a time.
    #[inline(always)]
    fn skip_plain(&self, mut at: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        while let Some(bytes) = self.text.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*bytes);
            let special =
                (below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20)) & (ONES * 0x80);
            if special != 0 {
                return at + special.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        while !matches!(self.byte(at), b'"' | b'\\' | ..0x20) {
            at += 1;
        }
        at
    }

    fn escape(&self, at: usize) -> Result<usize, Fault> {
        let unit = |at: usize| {
            let digits = self.text.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
        };
        match (self.byte(at + 1), unit(at)) {
            (b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', _) => Ok(at + 2),
            (_, Some(0xD800..0xDC00)) if matches!(unit(at + 6), Some(0xDC00..0xE000)) => Ok(at + 12),
            (_, Some(..0xD800 | 0xE000..)) => Ok(at + 6),
            _ => Err(self.fault(at, "an escape is not valid")),
        }
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Result<usize, Fault> {
        let first = start + usize::from(self.byte(start) == b'-');
        if self.byte(first) == b'I' {
            return self.word(start, "-Infinity", Type::Number);
        }
        let mut at = if self.byte(first) == b'0' { first + 1 } else { self.digits(first)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if self.byte(at) | 0x20 == b'e' {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        self.leaf(Type::Number, false, start, at);
        Ok(at)
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Result<usize, Fault> {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at == start { Err(self.fault(at, "a digit is expected")) } else { Ok(at) }
    }

    #[inline(always)]
    fn word(&mut self, at: usize, word: &str, kind: Type) -> Result<usize, Fault> {
        if !self.text[at..].starts_with(word.as_bytes()) {
            return Err(self.fault(at, "a value is expected"));
        }
        self.leaf(kind, false, at, at + word.len());
        Ok(at + word.len())
    }

    #[cold]
    fn fault(&self, offset: usize, reason: &'static str) -> Fault {
        Fault { offset, reason: if offset >= self.text.len() { "it ends too soon" } else { reason } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_as_written() {
        let mut tape = Tape::default();
        let json =
            tape.parse(r#"{"n": 1.10e+400, "s\n": "\ud83e\udd80 \"q\"", "o": {"a": [1, "x y"], "b": null}}"#).unwrap();
        assert_eq!(json.get("n").unwrap().text(), "1.10e+400");
        assert_eq!(json.get("s\n").unwrap().text(), "🦀 \"q\"");
        assert_eq!(json.get("o").unwrap().text(), r#"{"a":[1,"x y"],"b":null}"#);
        assert!(json.at("o.b").is_none() && json.get("o").unwrap().has("b"));
    }

    #[test]
    fn a_repeated_start_changes_nothing() {
        let schema = format!("{{\n\"schema\": {{\"fields\": [{}0]}}", "{\"a\": 1}, ".repeat(100));
        let ends = [r#","payload":{"n":1}}"#, r#", "payload": [2, 3], "x": 4}"#, ",}", "}", r#","payload":5}"#, ","];
        let (texts, mut tape) = (ends.map(|end| format!("{schema}{end}")), Tape::default());
        let read = |tape: &mut Tape, text: &str| {
            tape.parse_prefix(text)
                .map(|(json, end, newlines)| (json.text().into_owned(), json.fields().count(), end, newlines))
        };
        for text in texts.iter().map(String::as_str).chain(["[1]", &texts[1], &texts[0]]) {
            assert_eq!(read(&mut tape, text), read(&mut Tape::default(), text));
        }
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Tape::default().parse(&nested(DEPTH_MAX)).is_ok());
        assert!(Tape::default().parse(&nested(DEPTH_MAX + 1)).is_err());
    }

    #[test]
    fn damaged_text_is_judged_as_serde_json_judges_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let whole = r#"{"a":[1,-0.5e-3,true,null,{}],"b\u00e9":"long enough \\ \" \ud83e\udd80","c":[]}"#;
        for _ in 0..20_000 {
            let mut text = whole.as_bytes().to_vec();
            for _ in 0..random.usize(1..3) {
                let (at, byte) = (random.usize(..text.len()), *random.choice(b"{}[]\",:\\u0d8 .-\n").unwrap());
                drop(text.splice(at..at + random.usize(0..2), random.bool().then_some(byte)));
            }
            let text = String::from_utf8(text).unwrap();
            let theirs = serde_json::from_str::<serde_json::Value>(&text);
            let ours =
                Tape::default().parse(&text).map(|json| serde_json::from_str::<serde_json::Value>(&json.text()).ok());
            if !theirs.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
                assert_eq!(ours.ok(), theirs.ok().map(Some), "{text}");
            }
        }
    }
}
