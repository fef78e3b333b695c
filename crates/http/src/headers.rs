//! Configured headers, whose values may come from an event.

use std::collections::BTreeMap;

use handoff_core::config::{ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_jq::Template;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use serde::Serialize;
use serde_json::Value;

const HAS_CONTROL_CHARACTER: &str =
    "holds a line break or another control character, which a header cannot";

/// The configured headers, compiled and ready to be filled in for each event.
#[derive(Clone)]
pub struct HeaderTemplates(Vec<(HeaderName, Template)>);

impl HeaderTemplates {
    pub fn compile(
        headers: &BTreeMap<String, Setting>,
        variables: &[&str],
    ) -> Result<Self, ConfigError> {
        let mut templates = Vec::new();
        for (name, setting) in headers {
            let name = HeaderName::try_from(name)
                .map_err(|_| setting.error(format!("{name:?} cannot name a header")))?;
            if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
                return Err(setting.error(format!("{name} follows from the body; leave it out")));
            }
            let template = Template::compile(setting, variables, escape)?;
            if sensitive_value(&template.sample("_")).is_none() {
                return Err(setting.error(format!("this {HAS_CONTROL_CHARACTER}")));
            }
            templates.push((name, template));
        }
        Ok(Self(templates))
    }

    /// The headers with `_` for each placeholder.
    pub(crate) fn sample(&self) -> HeaderMap {
        let sample = |(name, template): &(HeaderName, Template)| {
            Some((name.clone(), sensitive_value(&template.sample("_"))?))
        };
        self.0.iter().filter_map(sample).collect()
    }

    pub async fn render(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.0 {
            let text = template.render(input, variables).await?;
            let Some(value) = sensitive_value(&text) else {
                return Err(Failure::permanent(format!(
                    "the header {name} {HAS_CONTROL_CHARACTER}"
                )));
            };
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

/// The [`Escape`](crate::Escape) for a header's value: refuses control characters.
pub fn escape(_before: &str, value: &str) -> Result<String, &'static str> {
    if value.contains(char::is_control) {
        Err(HAS_CONTROL_CHARACTER)
    } else {
        Ok(value.to_owned())
    }
}

/// A header value that `Debug` does not show. Surrounding space is dropped, because a secret read
/// from a file ends in a line break.
pub(crate) fn sensitive_value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
