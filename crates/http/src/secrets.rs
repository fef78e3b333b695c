//! What a server might echo from a request, so that it can be taken out of an excerpt.

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use url::Url;

use crate::url_template::encoded;

/// Anything shorter is no secret unless it is declared as one, and hiding it would only garble the text.
const SHORTEST_VALUE: usize = 6;
/// A word of a path or a query that is this long is likely to be a token.
const SHORTEST_TOKEN: usize = 12;

#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// Also in the forms that JSON and URLs give it.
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

    pub fn add_request(&mut self, url: &Url, headers: &HeaderMap) {
        let parts = [
            url.path(),
            url.query().unwrap_or_default(),
            url.password().unwrap_or_default(),
        ];
        for part in parts {
            self.add_decoded(part, SHORTEST_VALUE);
            part.split(['/', '&', '='])
                .for_each(|word| self.add_decoded(word, SHORTEST_TOKEN));
        }
        for (_, value) in headers
            .iter()
            .filter(|(name, _)| ![ACCEPT, CONTENT_TYPE].contains(name))
        {
            let value = String::from_utf8_lossy(value.as_bytes());
            // `Token abc` may come back as `abc`.
            let last_word = value.rsplit(' ').next().unwrap_or_default();
            [&*value, last_word]
                .iter()
                .filter(|text| text.len() >= SHORTEST_VALUE)
                .for_each(|text| self.add(text));
        }
    }

    fn add_decoded(&mut self, part: &str, shortest: usize) {
        if part.len() >= shortest {
            self.add(part);
            self.add(&percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        }
    }

    /// The first `limit` bytes of `text`. A secret is hidden even where the text ends in the middle of it.
    pub fn redact(&self, text: &str, limit: usize) -> String {
        let (mut redacted, mut rest) = (String::new(), text);
        while let Some(next) = rest.chars().next().filter(|_| redacted.len() < limit) {
            let is_torn = |secret: &str| rest.len() >= SHORTEST_VALUE && secret.starts_with(rest);
            let found = self
                .0
                .iter()
                .filter(|secret| rest.starts_with(*secret) || is_torn(secret));
            let hidden = found.map(|secret| secret.len().min(rest.len())).max();
            match hidden {
                Some(_) => redacted.push_str("[redacted]"),
                None => redacted.push(next),
            }
            rest = &rest[hidden.unwrap_or(next.len_utf8())..];
        }
        redacted
    }
}
