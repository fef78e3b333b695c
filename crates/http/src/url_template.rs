//! A URL whose path and query may come from an event, and whose scheme, host and port may not.

use handoff_core::config::{ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_jq::Template;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use url::Url;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A configured URL, compiled and ready to be filled in for each event.
#[derive(Clone)]
pub struct UrlTemplate {
    template: Template,
    sample: Url,
}

impl UrlTemplate {
    pub fn compile(setting: &Setting, variables: &[&str]) -> Result<Self, ConfigError> {
        let template = Template::compile(setting, variables, escape)?;
        let after_scheme = template
            .start()
            .split_once("://")
            .map(|(_, rest)| rest.trim_start_matches(['/', '\\']));
        if !template.is_fixed() && !after_scheme.is_some_and(|rest| rest.contains(['/', '?'])) {
            return Err(setting.error(
                "an event cannot choose the scheme, host or port; put {{ }} after them, as in https://host/{{ .recordId }}",
            ));
        }
        Ok(Self {
            sample: setting.as_http_url(&template.sample("_"))?,
            template,
        })
    }

    /// The URL with `_` for each placeholder.
    pub fn sample(&self) -> &Url {
        &self.sample
    }

    pub async fn render(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<Url, Failure> {
        let url = self.template.render(input, variables).await?;
        url.trim().parse().map_err(|error| {
            Failure::permanent(format!("the URL for this event is not valid: {error}"))
        })
    }
}

pub(crate) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The [`Escape`](crate::Escape) for a URL: percent-encodes the value. In a path it refuses an
/// empty value, `.` and `..`, which would address the whole collection or its parent.
pub fn escape(before: &str, value: &str) -> Result<String, &'static str> {
    match value {
        _ if before.contains('?') => Ok(encoded(value)),
        "" => Err("is empty, and a part of a URL's path cannot be"),
        "." | ".." => Err("is . or .., and a part of a URL's path cannot be"),
        _ => Ok(encoded(value)),
    }
}
