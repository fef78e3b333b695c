//! JSON as jq reads and writes it.

use std::borrow::Cow;
use std::fmt::Write;

use super::{Number, Object, Value};
use crate::stop::{Result, Stop};

/// jq's own limit.
const DEEPEST: usize = 256;
const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Reads values that follow one another.
pub(crate) fn parse_all(text: &str) -> Option<Vec<Value>> {
    let mut reader = Reader(text.strip_prefix('\u{feff}').unwrap_or(text));
    let mut values = Vec::new();
    while !reader.0.trim_start_matches(SPACE).is_empty() {
        values.push(reader.value(0)?);
    }
    Some(values)
}

/// Holds the text that is left.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn eat(&mut self, symbol: char) -> bool {
        if self.0.as_bytes().first().is_some_and(|next| *next <= b' ') {
            self.0 = self.0.trim_start_matches(SPACE);
        }
        let rest = self.0.strip_prefix(symbol);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if self.eat('"') {
            self.string().map(|text| Value::String(text.into()))
        } else if depth < DEEPEST && self.eat('[') {
            let items = self.list(']', |reader| reader.value(depth + 1))?;
            Some(items.into())
        } else if depth < DEEPEST && self.eat('{') {
            let entries = self.list('}', |reader| {
                reader.eat('"').then_some(())?;
                let key = reader.string()?;
                reader.eat(':').then_some(())?;
                Some((key.into(), reader.value(depth + 2)?))
            })?;
            Some(Object::from_iter(entries).into())
        } else {
            self.word()
        }
    }

    fn list<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(',') {
                return None;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn word(&mut self) -> Option<Value> {
        let ends_word = |next: char| SPACE.contains(&next) || "[]{},:\"".contains(next);
        let (word, rest) = self
            .0
            .split_at(self.0.find(ends_word).unwrap_or(self.0.len()));
        self.0 = rest;
        match word {
            "null" => Some(Value::Null),
            "true" => Some(true.into()),
            "false" => Some(false.into()),
            // jq takes any other word with a small n in front for a misspelt null.
            _ if word.starts_with('n') && word.len() != 3 => None,
            _ => Number::parse(word).map(Value::from),
        }
    }

    /// Reads on from after the opening quote.
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let mut text = Cow::Borrowed("");
        loop {
            let is_special = |byte| matches!(byte, b'"' | b'\\' | ..b' ');
            let (plain, rest) = self.0.split_at(self.0.bytes().position(is_special)?);
            text += plain;
            self.0 = &rest[1..];
            match rest.as_bytes()[0] {
                b'"' => return Some(text),
                b'\\' => text.to_mut().push(unescape(&mut self.0)?),
                _ => return None,
            }
        }
    }
}

/// Takes what follows a backslash off the front of `rest`.
pub(crate) fn unescape(rest: &mut &str) -> Option<char> {
    let (letter, after) = rest.split_at_checked(1)?;
    *rest = after;
    if letter != "u" {
        let index = r#""\/bfnrt"#.find(letter)?;
        return Some(b"\"\\/\x08\x0c\n\r\t"[index].into());
    }
    let mut units = vec![code_unit(rest)?];
    if (0xd800..0xdc00).contains(&units[0]) {
        *rest = rest.strip_prefix("\\u")?;
        units.push(code_unit(rest).filter(|unit| (0xdc00..0xe000).contains(unit))?);
    }
    String::from_utf16_lossy(&units).pop()
}

fn code_unit(rest: &mut &str) -> Option<u16> {
    let (digits, after) = rest.split_at_checked(4)?;
    *rest = after;
    let unit = u16::from_str_radix(digits, 16).ok();
    unit.filter(|_| !digits.starts_with('+'))
}

/// What `tojson` gives.
pub(crate) fn to_string(value: &Value) -> Result<String> {
    let writer = Writer {
        deepest: DEEPEST,
        longest: usize::MAX,
        keeps_literals: false,
    };
    let json = writer.write(value);
    json.map_err(|_| Stop::Unsupported("turned a value that is nested too deeply into text"))
}

pub(crate) struct Writer {
    pub deepest: usize,
    pub longest: usize,
    /// Whether `1e2` stays so, or becomes `1E+2` as in jq.
    pub keeps_literals: bool,
}

pub(crate) enum Excess {
    TooDeep,
    TooLong,
}

type Written<T> = std::result::Result<T, Excess>;

impl Writer {
    pub fn write(&self, value: &Value) -> Written<String> {
        let mut json = String::new();
        self.value(value, 0, &mut json)?;
        Ok(json)
    }

    fn value(&self, value: &Value, depth: usize, json: &mut String) -> Written<()> {
        match value {
            Value::Array(_) | Value::Object(_) if depth == self.deepest => {
                return Err(Excess::TooDeep);
            }
            Value::Array(items) => {
                json.push('[');
                for (index, item) in items.iter().enumerate() {
                    json.extend((index > 0).then_some(','));
                    self.value(item, depth + 1, json)?;
                }
                json.push(']');
            }
            Value::Object(entries) => {
                json.push('{');
                for (index, (key, item)) in entries.iter().enumerate() {
                    json.extend((index > 0).then_some(','));
                    write_string(key, json);
                    json.push(':');
                    self.value(item, depth + 1, json)?;
                }
                json.push('}');
            }
            Value::String(text) => write_string(text, json),
            Value::Number(number) => match number.literal() {
                Some(literal) if self.keeps_literals => json.push_str(literal),
                _ => _ = write!(json, "{number}"),
            },
            Value::Bool(boolean) => _ = write!(json, "{boolean}"),
            Value::Null => json.push_str("null"),
        }
        if json.len() > self.longest {
            return Err(Excess::TooLong);
        }
        Ok(())
    }
}

fn write_string(text: &str, json: &mut String) {
    let quoted = serde_json::to_string(text).unwrap_or_default();
    json.push_str(&quoted.replace('\x7f', "\\u007f"));
}
