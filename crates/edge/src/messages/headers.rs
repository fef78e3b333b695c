//! What Handoff takes from a message's headers, which are given as an object with lower-case names.

use serde_json::Value;

const CORRELATION_HEADERS: [&str; 4] = [
    "correlation-id",
    "x-correlation-id",
    "correlationid",
    "handoff-correlation-id",
];
/// The length of a W3C `traceparent` header.
const TRACEPARENT_BYTES: usize = 55;

pub fn correlation_id(headers: &Value) -> Option<&str> {
    let mut names = CORRELATION_HEADERS.iter();
    names.find_map(|name| headers[name].as_str())
}

/// The publisher's trace, if its header is fit to be passed on.
pub fn traceparent(headers: &Value) -> Option<String> {
    let header = headers["traceparent"].as_str()?;
    let is_allowed = |byte: u8| byte == b'-' || byte.is_ascii_hexdigit();
    let is_valid = header.len() == TRACEPARENT_BYTES && header.bytes().all(is_allowed);
    is_valid.then(|| header.to_owned())
}
