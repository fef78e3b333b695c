//! `@csv`, `@uri` and the other formats.

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Function, Table};
use crate::stop::{Result, Stop, unfit_value};
use crate::value::{Value, json};

type Escapes = &'static [(char, &'static str)];

const HTML: Escapes = &[
    ('<', "&lt;"),
    ('>', "&gt;"),
    ('&', "&amp;"),
    ('\'', "&apos;"),
    ('"', "&quot;"),
];
const CSV: Escapes = &[('"', "\"\"")];
const TSV: Escapes = &[('\t', "\\t"), ('\r', "\\r"), ('\n', "\\n"), ('\\', "\\\\")];
const SHELL: Escapes = &[('\'', "'\\''")];
const RESERVED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    NO_PAD.with_decode_allow_trailing_bits(true),
);

pub(super) const FUNCTIONS: Table<Function> = &[
    ("@text", 0, |input, _| input.text().map(Value::String)),
    ("@json", 0, |input, _| Ok(json::to_string(input)?.into())),
    ("@html", 0, |input, _| {
        Ok(escape(&input.text()?, HTML).into())
    }),
    ("@uri", 0, |input, _| {
        let text = input.text()?;
        Ok(String::from_iter(utf8_percent_encode(&text, RESERVED_IN_URI)).into())
    }),
    ("@urid", 0, decode_uri),
    ("@csv", 0, |input, _| row(input, "csv", ",", "\"", CSV)),
    ("@tsv", 0, |input, _| row(input, "tsv", "\t", "", TSV)),
    ("@sh", 0, shell_words),
    ("@base64", 0, |input, _| {
        Ok(BASE64_STANDARD.encode(input.text()?.as_bytes()).into())
    }),
    ("@base64d", 0, decode_base64),
];

fn escape(text: &str, escapes: Escapes) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match escapes.iter().find(|(special, _)| *special == character) {
            Some((_, replacement)) => escaped.push_str(replacement),
            None if character == '\0' => escaped.push_str("\\0"),
            None => escaped.push(character),
        }
    }
    escaped
}

fn row(input: &Value, name: &str, separator: &str, quote: &str, escapes: Escapes) -> Result<Value> {
    let Some(cells) = input.as_array() else {
        let problem = format!("cannot be {name}-formatted, only array");
        return Err(unfit_value(input, &problem));
    };
    let cells = cells.iter().map(|cell| match cell {
        Value::Array(_) | Value::Object(_) => Err(unfit_value(cell, "is not valid in a csv row")),
        Value::String(text) => Ok(format!("{quote}{}{quote}", escape(text, escapes))),
        _ if *cell == Value::Null || cell.has_nan() => Ok(String::new()),
        _ => json::to_string(cell),
    });
    Ok(cells.collect::<Result<Vec<_>>>()?.join(separator).into())
}

fn shell_words(input: &Value, _: &[Value]) -> Result<Value> {
    let words = input.as_array().unwrap_or(std::slice::from_ref(input));
    let words = words.iter().map(|word| match word {
        Value::Array(_) | Value::Object(_) => {
            Err(unfit_value(word, "can not be escaped for shell"))
        }
        Value::String(text) => Ok(format!("'{}'", escape(text, SHELL))),
        _ => json::to_string(word),
    });
    Ok(words.collect::<Result<Vec<_>>>()?.join(" ").into())
}

fn decode_uri(input: &Value, _: &[Value]) -> Result<Value> {
    let text = input.text()?;
    let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let mut escapes = text.split('%').skip(1);
    let is_well_formed = escapes.all(|escape| escape.get(..2).is_some_and(is_hex));
    match percent_decode_str(&text).decode_utf8() {
        Ok(decoded) if is_well_formed => Ok((*decoded).into()),
        _ => Err(unfit_value(&(*text).into(), "is not a valid uri encoding")),
    }
}

fn decode_base64(input: &Value, _: &[Value]) -> Result<Value> {
    let text = input.text()?;
    let unpadded = text.split('=').next().unwrap_or_default();
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
    let Ok(bytes) = LENIENT_BASE64.decode(unpadded) else {
        let problem = match unpadded.bytes().all(is_digit) {
            true => "trailing base64 byte found",
            false => "is not valid base64 data",
        };
        return Err(unfit_value(&(*text).into(), problem));
    };
    let decoded = String::from_utf8(bytes).map(Value::from);
    decoded.map_err(|_| Stop::Unsupported("decoded base64 that is not UTF-8 text"))
}
