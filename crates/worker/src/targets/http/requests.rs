//! Which method and URL an event calls for.

use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_http::Method;
use handoff_jq::Program;
use serde_json::Value;

use crate::scope::{VARIABLES, is_truthy};

/// A target's `requests` and its usual request. `U` is a compiled URL: one to call, or one to show.
pub struct Requests<U> {
    conditional: Vec<(Program, Method, U)>,
    usual: (Method, U),
}

impl<U> Requests<U> {
    pub fn compile(
        settings: &config::Http,
        url: impl Fn(&Setting) -> Result<U, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let mut conditional = Vec::new();
        for request in &settings.requests {
            let when = Program::compile(&request.when, &VARIABLES)?;
            let method = method(request.method.unwrap_or(settings.method));
            let url = url(request.url.as_ref().unwrap_or(&settings.url))?;
            conditional.push((when, method, url));
        }
        Ok(Self {
            conditional,
            usual: (method(settings.method), url(&settings.url)?),
        })
    }

    pub async fn choose(
        &self,
        envelope: &Envelope,
        variables: &[&Value],
    ) -> Result<(&Method, &U), Failure> {
        for (when, method, url) in &self.conditional {
            if is_truthy(&when.run(envelope, variables).await?) {
                return Ok((method, url));
            }
        }
        Ok((&self.usual.0, &self.usual.1))
    }
}

pub fn method(method: config::Method) -> Method {
    match method {
        config::Method::Post => Method::POST,
        config::Method::Put => Method::PUT,
        config::Method::Patch => Method::PATCH,
        config::Method::Delete => Method::DELETE,
        config::Method::Get => Method::GET,
    }
}

pub fn has_body(method: &Method) -> bool {
    !matches!(*method, Method::DELETE | Method::GET)
}
