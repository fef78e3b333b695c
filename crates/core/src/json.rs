//! Reading JSON from other systems, so that one bad value costs no more than the row that holds it.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

/// Begins the string that stands in for a value which could not be read. Its first character is one
/// that Unicode keeps for a program's internal use.
const UNREADABLE: &str = "\u{fdd0}unreadable: ";
/// The parser gives keys that begin so a meaning of its own.
pub const RESERVED_KEY: &str = "$serde_json::private::";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Parses JSON whose brackets are in order, whatever is wrong with the values between them.
///
/// Half a surrogate pair, as is left where a text is cut within an emoji, becomes U+FFFD. Any other
/// bad value, and whatever is nested deeper than `deepest`, becomes a string that
/// [`has_unreadable`] finds. `deepest` must be within the parser's own limit of 127.
pub fn read(bytes: &[u8], deepest: usize) -> serde_json::Result<Value> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    match serde_json::from_slice(bytes) {
        Ok(value) if depth(&value) <= deepest => Ok(value),
        // The first error has the line and column of what was really sent.
        first => serde_json::from_slice(&mend(bytes, deepest))
            .map_err(|second| first.err().unwrap_or(second)),
    }
}

/// Whether [`read`] had to replace a part of this value.
pub fn has_unreadable(value: &Value) -> bool {
    let is_unreadable = |text: &str| text.contains(UNREADABLE);
    match value {
        Value::String(text) => is_unreadable(text),
        Value::Array(items) => items.iter().any(has_unreadable),
        Value::Object(entries) => entries
            .iter()
            .any(|(key, item)| is_unreadable(key) || has_unreadable(item)),
        _ => false,
    }
}

/// Replaces each escaped half of a surrogate pair that lacks its other half.
pub fn without_half_characters(json: &[u8]) -> Cow<'_, [u8]> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(distance) = json.iter().skip(at).position(|&byte| byte == b'\\') {
        at += distance;
        match (unit_at(at), unit_at(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => mended.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
    mended
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn mend(json: &[u8], deepest: usize) -> Vec<u8> {
    let mut mended = Vec::with_capacity(json.len());
    let mut depth = 0_usize;
    let mut rest = &*without_half_characters(json);
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(token_length(rest));
        let depth_before = depth;
        match token {
            b"[" | b"{" => depth += 1,
            b"]" | b"}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth_before > deepest {
            continue;
        }
        // Text outside any brackets is not a bad value, but something other than JSON.
        if depth > deepest || (depth > 0 && is_bad_value(token)) {
            let text = String::from_utf8_lossy(token);
            let stand_in = Value::from(format!("{UNREADABLE}{}", text.trim_matches('"')));
            mended.extend(stand_in.to_string().bytes());
        } else {
            mended.extend(token);
        }
    }
    mended
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || b"[]{},:".contains(&byte)
}

/// Of the string, the word or the one separator that `json` begins with.
fn token_length(json: &[u8]) -> usize {
    let mut is_escaped = false;
    let length = match json[0] {
        b'"' => (1..json.len()).find_map(|at| {
            let is_end = json[at] == b'"' && !is_escaped;
            is_escaped = json[at] == b'\\' && !is_escaped;
            is_end.then_some(at + 1)
        }),
        first if is_separator(first) => Some(1),
        _ => json.iter().position(|&byte| is_separator(byte)),
    };
    length.unwrap_or(json.len())
}

fn is_bad_value(token: &[u8]) -> bool {
    match token[0] {
        b'"' => serde_json::from_slice(token)
            .map_or(true, |text: String| text.starts_with(RESERVED_KEY)),
        first => !is_separator(first) && serde_json::from_slice::<IgnoredAny>(token).is_err(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn half_a_character_is_replaced_and_nothing_else() {
        let json = br#"["cut \ud83d", "\uDE00\ud83d\ud83d\ude00", "\\ud83d", {"\ud83d": 1.10}]"#;
        let read = read(json, 64).unwrap();
        assert_eq!(read.to_string(), r#"["cut �","��😀","\\ud83d",{"�":1.10}]"#);
        assert!(!has_unreadable(&read));
    }

    #[test]
    fn a_bad_value_spoils_only_its_own_row() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        for bad in [
            &b"\"M\xfcller\""[..],
            b"{\"M\xfcller\": 1}",
            b"\"two\nlines\"",
            br#""C:\data\"]""#,
            br#""\u12""#,
            b"NaN",
            b"-Infinity",
            b"007",
            br#"{"$serde_json::private::Number": []}"#,
            deep.as_bytes(),
        ] {
            let json = [br#"[{"a": "]\\\"[["}, {"a": "#, bad, br#"}, {"a": -1e3}]"#].concat();
            let rows = read(&json, 64).unwrap();
            let spoilt = Vec::from_iter(rows.as_array().unwrap().iter().map(has_unreadable));
            assert_eq!(spoilt, [false, true, false], "{}", bad.escape_ascii());
            assert_eq!(rows[0], json!({"a": "]\\\"[["}));
        }
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let is_cut = |depth| has_unreadable(&read(nested(depth).as_bytes(), 5).unwrap());
        assert_eq!([is_cut(5), is_cut(6)], [false, true]);
    }

    #[test]
    fn what_is_not_json_or_is_cut_short_is_still_refused() {
        for text in [
            "",
            "<html>",
            "OK",
            "[1, 2",
            r#"["a"#,
            r#"[{"a": "b\"#,
            "[a b]",
            "]",
        ] {
            assert!(read(text.as_bytes(), 64).is_err(), "{text}");
        }
    }
}
