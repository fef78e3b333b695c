//! What a server might echo from a request, so that it can be taken out of an excerpt.

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use url::Url;

use crate::url_template::encoded;

/// Shorter parts of a request are redacted only if they are configured as secrets, since hiding
/// them would garble the text.
pub(crate) const SHORTEST_VALUE: usize = 6;
/// A word of a path or a query that is this long is likely to be a token.
pub(crate) const SHORTEST_TOKEN: usize = 12;

pub(crate) const REDACTED: &str = "[redacted]";

/// The strings to hide when a reply is quoted.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// Adds a secret, along with its JSON-escaped and percent-encoded forms.
    pub fn add(&mut self, secret: &str) {
        let json = serde_json::Value::from(secret).to_string();
        let json = &json[1..json.len() - 1];
        let forms = [
            secret.to_owned(),
            json.to_owned(),
            json.replace('/', "\\/"),
            encoded(secret),
        ];
        self.0
            .extend(forms.into_iter().filter(|form| !form.is_empty()));
    }

    /// Adds the parts of a request's URL and headers that may be secret.
    pub fn add_request(&mut self, url: &Url, headers: &HeaderMap) {
        let parts = [
            url.path(),
            url.query().unwrap_or_default(),
            url.password().unwrap_or_default(),
        ];
        for part in parts {
            self.add_decoded(part, SHORTEST_VALUE);
            for word in part.split(['/', '&', '=']) {
                self.add_decoded(word, SHORTEST_TOKEN);
            }
        }
        for (name, value) in headers {
            if [ACCEPT, CONTENT_TYPE].contains(name) {
                continue;
            }
            let value = String::from_utf8_lossy(value.as_bytes());
            // `Token abc` may come back as `abc`.
            let last_word = value.rsplit(' ').next().unwrap_or_default();
            for text in [&*value, last_word] {
                if text.len() >= SHORTEST_VALUE {
                    self.add(text);
                }
            }
        }
    }

    fn add_decoded(&mut self, part: &str, shortest: usize) {
        if part.len() >= shortest {
            self.add(part);
            self.add(&percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        }
    }

    /// The first `limit` bytes of `text`. A secret is hidden even where the text ends in the middle
    /// of it.
    pub fn redact(&self, text: &str, limit: usize) -> String {
        let mut redacted = String::new();
        let mut rest = text;
        while redacted.len() < limit
            && let Some(next) = rest.chars().next()
        {
            if let Some(length) = self.secret_at_start(rest) {
                redacted.push_str(REDACTED);
                rest = &rest[length..];
            } else {
                redacted.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        redacted
    }

    /// The length of the longest secret that `text` begins with, or ends partway through.
    fn secret_at_start(&self, text: &str) -> Option<usize> {
        let is_cut_short = |secret: &str| text.len() >= SHORTEST_VALUE && secret.starts_with(text);
        self.0
            .iter()
            .filter(|secret| text.starts_with(*secret) || is_cut_short(secret))
            .map(|secret| secret.len().min(text.len()))
            .max()
    }
}
