//! A JSON value as a request's body, in the form that its `Content-Type` names.

use bytes::Bytes;
use handoff_core::failure::Failure;
use handoff_core::keys;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded;

/// JSON, unless `headers` say otherwise. Under another type, text is sent as it is, and an object
/// becomes a form. A multipart form adds its boundary to `headers`.
pub fn encode_body(body: &impl Serialize, headers: &mut HeaderMap) -> Result<Bytes, Failure> {
    let not_json = |_| Failure::permanent("the event cannot be written as JSON");
    let kind = media_type(headers).unwrap_or_else(|| "json".to_owned());
    let is_lines = kind.ends_with("ndjson") || kind.ends_with("jsonl");
    if kind.contains("json") && !is_lines {
        return Ok(serde_json::to_vec(body).map_err(not_json)?.into());
    }
    let text = match (serde_json::to_value(body).map_err(not_json)?, &*kind) {
        (Value::String(text), _) => text,
        (value, "application/x-www-form-urlencoded") => {
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(form_fields(&value)?)
                .finish()
        }
        (value, "multipart/form-data") => multipart(&form_fields(&value)?, headers),
        _ if kind.ends_with("xml") => {
            return Err(Failure::permanent(
                "the Content-Type is XML, so the transform must give the document as a string",
            ));
        }
        (value, _) => value.to_string(),
    };
    Ok(text.into())
}

/// The `Content-Type` in lower case, without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> Option<String> {
    let kind = headers
        .get(CONTENT_TYPE)?
        .to_str()
        .ok()?
        .split(';')
        .next()?;
    Some(kind.trim().to_ascii_lowercase())
}

fn form_fields(body: &Value) -> Result<Vec<(String, String)>, Failure> {
    let Value::Object(entries) = body else {
        return Err(Failure::permanent(
            "the Content-Type is a form, so the transform must give an object or a string",
        ));
    };
    let mut fields = Vec::new();
    for (name, value) in entries {
        add_field(name.clone(), value, &mut fields);
    }
    Ok(fields)
}

/// Nested values get names such as `lines[0][sku]`. A list of plain values repeats its name.
fn add_field(name: String, value: &Value, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Object(entries) => {
            for (key, value) in entries {
                add_field(format!("{name}[{key}]"), value, fields);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let is_nested = item.is_object() || item.is_array();
                let name = if is_nested {
                    format!("{name}[{index}]")
                } else {
                    name.clone()
                };
                add_field(name, item, fields);
            }
        }
        Value::Null => fields.push((name, String::new())),
        Value::String(text) => fields.push((name, text.clone())),
        scalar => fields.push((name, scalar.to_string())),
    }
}

fn multipart(fields: &[(String, String)], headers: &mut HeaderMap) -> String {
    // No value can contain its own digest, and a repeat of the request has the same bytes.
    let boundary = keys::digest(fields.iter().flat_map(|(name, value)| [&**name, value]));
    if let Ok(kind) = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}")) {
        headers.insert(CONTENT_TYPE, kind);
    }
    let mut body = String::new();
    for (name, value) in fields {
        let name = name
            .replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A");
        body += &format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"
        );
    }
    body + &format!("--{boundary}--\r\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The body or the error, and the content type that is sent.
    fn encoded(kind: &'static str, body: Value) -> (String, String) {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        let text = match encode_body(&body, &mut headers) {
            Ok(bytes) => String::from_utf8(bytes.into()).unwrap(),
            Err(failure) => failure.error,
        };
        (text, headers[CONTENT_TYPE].to_str().unwrap().to_owned())
    }

    #[test]
    fn a_body_follows_its_content_type() {
        const FORM: &str = "Application/X-WWW-Form-Urlencoded; charset=UTF-8";
        let nested = json!({"a": {"b": true}, "t": [1, 2], "l": [{"s": "x"}]});
        for (kind, body, expected) in [
            (
                FORM,
                json!({"n": "A&B=é +", "fax": null}),
                "n=A%26B%3D%C3%A9+%2B&fax=",
            ),
            (FORM, nested, "a%5Bb%5D=true&t=1&t=2&l%5B0%5D%5Bs%5D=x"),
            (FORM, json!("a=1"), "a=1"),
            ("application/vnd.api+json", json!("a"), "\"a\""),
            ("application/x-ndjson", json!("{}\n"), "{}\n"),
            ("text/plain", json!({"a": 1}), r#"{"a":1}"#),
        ] {
            assert_eq!(encoded(kind, body).0, expected);
        }
        assert!(encoded(FORM, json!([1])).0.contains("must give an object"));
        assert!(encoded("text/xml", json!({})).0.contains("as a string"));
    }

    #[test]
    fn a_name_cannot_break_out_of_its_part() {
        let (body, kind) = encoded("multipart/form-data", json!({"a\"\r\n": "x\r\ny"}));
        let boundary = kind.strip_prefix("multipart/form-data; boundary=").unwrap();
        assert_eq!(
            body.replace(boundary, "B"),
            "--B\r\nContent-Disposition: form-data; name=\"a%22%0D%0A\"\r\n\r\nx\r\ny\r\n--B--\r\n"
        );
    }
}
