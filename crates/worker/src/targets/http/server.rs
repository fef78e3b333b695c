//! The other side of an HTTP target: how a call to it is made, and what its status means.

use bytes::Bytes;
use handoff_core::config::{self, ConfigError, OnUnknown, Setting};
use handoff_core::failure::{Class, Failure, class_of_status};
use handoff_http::{
    Client, HeaderMap, HeaderValue, Method, Reply, Settings, Signer, StatusCode, Url, UrlTemplate,
};
use serde_json::Value;

use super::super::contract::Pacing;
use crate::scope::VARIABLES;

/// An answer must fit in a case, beside its event.
const LARGEST_ANSWER: usize = 256 << 10;
const LARGEST_BATCH_ANSWER: usize = 8 << 20;

pub(super) struct Server {
    pub client: Client,
    pub pacing: Pacing,
    signer: Option<Signer>,
    on_unknown: OnUnknown,
    retry_on: Vec<u16>,
    success_on: Vec<u16>,
}

/// A request that is ready to be sent.
pub(super) struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// The same on every attempt.
    pub idempotency_key: String,
}

impl Server {
    pub fn new(settings: &config::Http, route: &config::Route) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &settings.headers,
            variables: &VARIABLES,
            auth: settings.auth.as_ref(),
            ca_file: settings.ca_file.as_ref(),
            timeout: settings.timeout.0,
            reply_limit: if settings.batch.is_some() {
                LARGEST_BATCH_ANSWER
            } else {
                LARGEST_ANSWER
            },
        })?;
        Ok(Self {
            client,
            pacing: Pacing {
                batch: None,
                rate: settings.rate,
                concurrency: settings.concurrency,
            },
            signer: settings
                .signing_secret
                .as_ref()
                .map(Signer::new)
                .transpose()?,
            on_unknown: settings.on_unknown,
            retry_on: route.retry_on.clone(),
            success_on: route.success_on.clone(),
        })
    }

    /// Compiles another URL, which must be on this server, since it gets the same credentials.
    pub fn url(&self, setting: &Setting, variables: &[&str]) -> Result<UrlTemplate, ConfigError> {
        let url = UrlTemplate::compile(setting, variables)?;
        if self
            .client
            .follow(url.sample(), url.sample().as_str())
            .is_err()
        {
            return Err(
                setting.error("this must have the same scheme, host and port as the target's url")
            );
        }
        Ok(url)
    }

    /// Gives the reply if its status counts as success.
    pub async fn send(&self, call: &Call) -> Result<Reply, Failure> {
        let mut headers = call.headers.clone();
        if let Some(signer) = &self.signer {
            let body = call.body.as_deref().unwrap_or_default();
            signer.sign(&call.idempotency_key, body, &mut headers)?;
        }
        if let Ok(key) = HeaderValue::try_from(&call.idempotency_key) {
            headers.entry("Idempotency-Key").or_insert(key);
        }
        let sent = self
            .client
            .send(call.method.clone(), &call.url, headers, call.body.clone());
        let reply = match sent.await {
            Ok(reply) => reply,
            Err(error) if error.outcome_unknown => return Err(self.unknown(error.failure)),
            Err(error) => return Err(error.failure),
        };
        let Some(class) = self.class_of(reply.status.as_u16()) else {
            return Ok(reply);
        };
        let failure = Failure {
            class,
            ..reply.failure()
        };
        // A gateway that timed out knows no more than we would.
        if reply.status == StatusCode::GATEWAY_TIMEOUT {
            return Err(self.unknown(failure));
        }
        Err(failure)
    }

    /// Marks the failure of a call that the target may have carried out.
    fn unknown(&self, failure: Failure) -> Failure {
        match self.on_unknown {
            OnUnknown::Retry => failure,
            OnUnknown::Review => failure.for_review(),
        }
    }

    pub async fn get(&self, url: &Url, headers: HeaderMap) -> Result<Value, Failure> {
        let reply = self.client.send(Method::GET, url, headers, None).await?;
        match self.class_of(reply.status.as_u16()) {
            None if reply.status.is_success() => reply.answer(),
            class => Err(Failure {
                class: class.unwrap_or(Class::Permanent),
                ..reply.failure()
            }),
        }
    }

    /// The class of failure that a status is, or `None` for a success.
    pub fn class_of(&self, status: u16) -> Option<Class> {
        match status {
            _ if self.retry_on.contains(&status) => Some(Class::Retryable),
            _ if self.success_on.contains(&status) => None,
            200..300 => None,
            _ => Some(class_of_status(status)),
        }
    }
}
