//! Configured headers, whose values may come from an event.

use std::collections::BTreeMap;

use handoff_core::config::{ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_jq::Template;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use serde::Serialize;
use serde_json::Value;

const UNFIT: &str = "holds a line break or another control character, which a header cannot";

#[derive(Clone)]
pub struct HeaderTemplates(Vec<(HeaderName, Template)>);

impl HeaderTemplates {
    pub fn compile(
        headers: &BTreeMap<String, Setting>,
        variables: &[&str],
    ) -> Result<Self, ConfigError> {
        let compile = |(name, setting): (&String, &Setting)| {
            let name = HeaderName::try_from(name)
                .map_err(|_| setting.error(format!("{name:?} cannot name a header")))?;
            if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
                return Err(setting.error(format!("{name} follows from the body; leave it out")));
            }
            let template = Template::compile(setting, variables, escape)?;
            private(&template.sample("_")).ok_or_else(|| setting.error(format!("this {UNFIT}")))?;
            Ok((name, template))
        };
        headers
            .iter()
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn render(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.0 {
            let value = private(&template.render(input, variables).await?);
            headers.insert(
                name,
                value.ok_or_else(|| Failure::permanent(format!("the header {name} {UNFIT}")))?,
            );
        }
        Ok(headers)
    }
}

pub fn escape(_before: &str, value: &str) -> Result<String, &'static str> {
    if value.contains(char::is_control) {
        Err(UNFIT)
    } else {
        Ok(value.to_owned())
    }
}

/// A value that `Debug` does not show. Surrounding space is dropped, as a secret from a file ends in a line break.
pub(crate) fn private(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
