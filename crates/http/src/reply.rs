//! What the other side answered.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::failure::Failure;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, DATE, HeaderMap, HeaderName, RETRY_AFTER};
use serde_json::Value;
use url::Url;

use crate::body::media_type;
use crate::secrets::Secrets;
use crate::xml;

const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Enough for an excerpt, whatever its alphabet.
const QUOTED_BYTES: usize = 4096;
/// A hospital case stores a reply inside its own JSON, and the whole must stay within the parser's
/// limit of 128 levels.
const DEEPEST: usize = 64;

/// A server's response. `Debug` shows only its status, since the rest may hold secrets.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The body is incomplete: it was over the size limit, or the connection broke.
    pub is_cut: bool,
    pub(crate) request: SentRequest,
}

/// What is needed to redact the reply, should it ever be quoted.
pub(crate) struct SentRequest {
    pub url: Url,
    pub headers: HeaderMap,
    pub secrets: Arc<Secrets>,
}

impl Reply {
    /// This reply as a [`Failure`], classed by its status, with the redacted body as its excerpt.
    pub fn failure(&self) -> Failure {
        let code = self.status.as_u16();
        let reason = self.status.canonical_reason().unwrap_or_default();
        let advice = if self.status.is_redirection() {
            "; redirects are not followed, so use the final URL"
        } else {
            ""
        };
        let failure = Failure::of_status(code, format!("HTTP {code} {reason}{advice}"));
        Failure {
            retry_after: self.retry_after(),
            ..self.quoted_in(failure)
        }
    }

    /// The body as JSON, or null if it is empty.
    pub fn json(&self) -> Result<Value, Failure> {
        self.json_within(usize::MAX)
    }

    /// The body as JSON, be it written as that or as XML. It refuses a body that is nested too deeply
    /// to store in a case.
    pub fn answer(&self) -> Result<Value, Failure> {
        self.json_within(DEEPEST).or_else(|failure| {
            if self.is_cut || !self.is_xml() {
                return Err(failure);
            }
            let unreadable =
                |problem| self.quoted_in(Failure::permanent(format!("the reply {problem}")));
            xml::to_json(&self.body, self.charset()).map_err(unreadable)
        })
    }

    fn is_xml(&self) -> bool {
        let names_xml = |kind: String| kind.ends_with("xml") && !kind.contains("html");
        media_type(&self.headers).is_some_and(names_xml)
            || self.body.trim_ascii().starts_with(b"<?xml")
    }

    fn charset(&self) -> Option<&str> {
        let kind = self.headers.get(CONTENT_TYPE)?.to_str().ok()?;
        let mut parameters = kind.split(';').filter_map(|part| part.split_once('='));
        let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
        Some(name.trim().trim_matches('"'))
    }

    fn json_within(&self, deepest: usize) -> Result<Value, Failure> {
        if self.is_cut {
            return Err(Failure::permanent("the reply is over the size limit"));
        }
        let body = self
            .body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.body)
            .trim_ascii();
        if body.is_empty() {
            return Ok(Value::Null);
        }
        let problem = match serde_json::from_slice(body) {
            Ok(json) if depth(&json) <= deepest => return Ok(json),
            // serde_json reports its depth limit as a syntax error; only the text differs.
            Err(error) if !error.to_string().starts_with("recursion limit") => "is not JSON",
            _ => "is nested too deeply",
        };
        Err(self.quoted_in(Failure::permanent(format!("the reply {problem}"))))
    }

    /// `failure`, with the body as its excerpt.
    pub fn quoted_in(&self, failure: Failure) -> Failure {
        failure.quoting(&self.redact(&String::from_utf8_lossy(&self.body)))
    }

    /// The start of `text`, which came from this reply, without what it echoes of the request's URL
    /// and credentials.
    pub fn redact(&self, text: &str) -> String {
        let mut secrets = Secrets::clone(&self.request.secrets);
        secrets.add_request(&self.request.url, &self.request.headers);
        secrets.redact(text.trim_start(), QUOTED_BYTES)
    }

    /// The wait that `Retry-After` asks for, up to an hour. A date is measured against the server's
    /// clock, which may differ from ours.
    pub fn retry_after(&self) -> Option<Duration> {
        let header = self.headers.get(RETRY_AFTER)?.to_str().ok()?;
        let wait = match header.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let retry_at = self.time(RETRY_AFTER)?;
                let now = self.date().unwrap_or_else(Timestamp::now);
                retry_at.duration_since(now).try_into().ok()?
            }
        };
        Some(wait.min(LONGEST_WAIT))
    }

    /// The server's clock, to the second.
    pub fn date(&self) -> Option<Timestamp> {
        self.time(DATE)
    }

    fn time(&self, header: HeaderName) -> Option<Timestamp> {
        DateTimeParser::new()
            .parse_timestamp(self.headers.get(header)?.to_str().ok()?)
            .ok()
    }
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reply({})", self.status)
    }
}
