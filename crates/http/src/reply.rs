//! What the other side answered.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_core::json;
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

    /// Like [`Self::answer`], but every value must be readable.
    pub fn json(&self) -> Result<Value, Failure> {
        let value = self.answer()?;
        if json::has_unreadable(&value) {
            let problem = "the reply has a value that is not JSON, or is nested too deeply";
            return Err(self.quoted_in(Failure::permanent(problem)));
        }
        Ok(value)
    }

    /// The body as JSON, be it written as that or as XML, and shallow enough to store in a case. It
    /// may have unreadable values, as [`Self::json_within`] says.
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

    /// The body as JSON, or null if it is empty. A bad value, or one that is nested deeper than
    /// `deepest`, is replaced as [`json::read`] says, so that the rest can still be used.
    pub fn json_within(&self, deepest: usize) -> Result<Value, Failure> {
        if self.is_cut {
            return Err(Failure::permanent("the reply is over the size limit"));
        }
        if self.is_empty() {
            return Ok(Value::Null);
        }
        json::read(&self.body, deepest)
            .map_err(|_| self.quoted_in(Failure::permanent("the reply is not JSON")))
    }

    /// Whether the body has nothing but white space.
    pub fn is_empty(&self) -> bool {
        let without_mark = self.body.strip_prefix("\u{feff}".as_bytes());
        without_mark.unwrap_or(&self.body).trim_ascii().is_empty()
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

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reply({})", self.status)
    }
}
