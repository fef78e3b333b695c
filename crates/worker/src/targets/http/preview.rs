//! The request that an event would make.

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields};
use handoff_http::{Escape, ShownUrl, Template, escape_in_header, escape_in_url};
use serde_json::{Value, json};

use super::super::contract::RequestPreview;
use super::conditions::Conditions;
use super::requests::{Requests, has_body};
use crate::scope::{Scope, VARIABLES};

pub(super) struct HttpPreview {
    requests: Requests<Template>,
    shown: Requests<ShownUrl>,
    headers: Vec<(String, Template)>,
}

impl HttpPreview {
    pub fn new(settings: &config::Http) -> Result<Self, ConfigError> {
        Conditions::compile(settings)?;
        let mut headers = Vec::new();
        for (name, value) in &settings.headers {
            let template = as_written(value, escape_in_header)?;
            // A fixed header says nothing about the mapping, and may be a key that is written in the file.
            if !template.is_fixed() {
                headers.push((name.clone(), template));
            }
        }
        let requests = Requests::compile(settings, |url| as_written(url, escape_in_url))?;
        let shown = Requests::compile(settings, |url| ShownUrl::compile(url, &VARIABLES))?;
        Ok(Self {
            requests,
            shown,
            headers,
        })
    }
}

fn as_written(setting: &Setting, escape: Escape) -> Result<Template, ConfigError> {
    Template::compile(&setting.as_written(), &VARIABLES, escape)
}

#[async_trait]
impl RequestPreview for HttpPreview {
    async fn show(
        &self,
        envelope: &Envelope,
        scope: &Scope,
        body: Value,
    ) -> Result<Value, Failure> {
        let variables = scope.variables();
        let (method, url) = self.requests.choose(envelope, &variables).await?;
        let url = url.render(envelope, &variables).await?;
        let mut request = json!({"method": method.as_str(), "url": url});
        let mut headers = Fields::new();
        for (name, template) in &self.headers {
            let value = template.render(envelope, &variables).await?;
            headers.insert(name.clone(), value.into());
        }
        if !headers.is_empty() {
            request["headers"] = headers.into();
        }
        if has_body(method) {
            request["body"] = body;
        }
        Ok(request)
    }

    async fn shown_url(
        &self,
        envelope: &Envelope,
        scope: &Scope,
        has_values: bool,
    ) -> Option<String> {
        let variables = scope.variables();
        let (_, url) = self.shown.choose(envelope, &variables).await.ok()?;
        Some(if has_values {
            url.filled(envelope, &variables).await
        } else {
            url.unfilled()
        })
    }
}
