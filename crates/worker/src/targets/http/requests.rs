//! Which method and URL an event calls for.

use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_http::Method;
use handoff_jq::Program;
use serde_json::Value;

use crate::stages::{VARIABLES, holds};

/// `U` is a compiled URL: one to call, or one to show.
pub struct Requests<U> {
    conditional: Vec<(Program, Method, U)>,
    usual: (Method, U),
}

impl<U> Requests<U> {
    pub fn compile(
        settings: &config::Http,
        url: impl Fn(&Setting) -> Result<U, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let conditional = settings.requests.iter().map(|request| {
            let when = Program::compile(&request.when, &VARIABLES)?;
            Ok((
                when,
                method(request.method.unwrap_or(settings.method)),
                url(request.url.as_ref().unwrap_or(&settings.url))?,
            ))
        });
        Ok(Self {
            conditional: conditional.collect::<Result<_, _>>()?,
            usual: (method(settings.method), url(&settings.url)?),
        })
    }

    pub async fn choose(
        &self,
        envelope: &Envelope,
        variables: &[&Value],
    ) -> Result<(&Method, &U), Failure> {
        for (when, method, url) in &self.conditional {
            if holds(&when.run(envelope, variables).await?) {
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
