//! The other side of an HTTP target: how a call to it is made, and what its status means.

use std::num::NonZeroU16;

use bytes::Bytes;
use handoff_core::config::{self, ConfigError, OnUnknown, Setting};
use handoff_core::failure::{Class, Effect, Failure};
use handoff_core::timing::scaled;
use handoff_http::{
    Client, ClientCertificate, HeaderMap, HeaderValue, Method, Reply, Settings, Signer, StatusCode,
    Url, UrlTemplate,
};
use serde_json::Value;

use super::super::contract::{Context, Pacing};
use super::super::delivery::IDEMPOTENCY_KEY;
use super::conditions::Conditions;
use super::shown::ShownRequests;
use crate::scope::VARIABLES;

/// An answer must fit in a case, beside its event.
const LARGEST_ANSWER: usize = 256 << 10;
const LARGEST_BATCH_ANSWER: usize = 8 << 20;

/// Each call in flight is a connection, and a wide window must not use up the process's files.
const USUAL_CONCURRENCY: NonZeroU16 = NonZeroU16::new(768).unwrap();

pub(super) struct Server {
    pub client: Client,
    pub pacing: Pacing,
    pub conditions: Conditions,
    pub shown: ShownRequests,
    /// The conditions are for each event's result in a batch, and not for the whole reply.
    has_results: bool,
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
    pub idempotency_key: String,
    /// An earlier call under this key may still be running.
    pub may_be_running: bool,
}

impl Server {
    pub fn new(settings: &config::Http, context: &Context<'_>) -> Result<Self, ConfigError> {
        let route = context.route;
        let usual_settle = scaled(settings.timeout.0.saturating_mul(2));
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &settings.headers,
            variables: &VARIABLES,
            auth: settings.auth.as_ref(),
            ca_file: settings.ca_file.as_ref(),
            client_certificate: ClientCertificate::new(&settings.cert_file, &settings.key_file)?,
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
                concurrency: Some(settings.concurrency.unwrap_or(USUAL_CONCURRENCY)),
                settle: Some(settings.settle.map_or(usual_settle, |settle| settle.0)),
            },
            signer: settings
                .signing_secret
                .as_ref()
                .map(Signer::new)
                .transpose()?,
            conditions: Conditions::compile(settings)?,
            shown: ShownRequests::compile(settings, context)?,
            has_results: settings
                .batch
                .as_ref()
                .is_some_and(|batch| batch.results.is_some()),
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

    /// Gives the reply if it counts as success.
    pub async fn send(&self, call: &Call) -> Result<Reply, Failure> {
        let mut headers = call.headers.clone();
        if let Some(signer) = &self.signer {
            let body = call.body.as_deref().unwrap_or_default();
            signer.sign(&call.idempotency_key, body, &mut headers)?;
        }
        if let Ok(key) = HeaderValue::try_from(&call.idempotency_key) {
            headers.entry(IDEMPOTENCY_KEY).or_insert(key);
        }
        let sent = self
            .client
            .send(call.method.clone(), &call.url, headers, call.body.clone());
        let reply = match sent.await {
            Ok(reply) => reply,
            Err(error) if error.outcome_unknown => return Err(self.unknown(error.failure)),
            // Whatever a token's server has said, it was not about this event.
            Err(error) => {
                return Err(Failure {
                    is_ambiguous: false,
                    ..error.failure
                });
            }
        };
        let mut failure = self.failure_of(reply.status.as_u16(), || reply.failure());
        if failure.is_some() || !self.has_results {
            failure = self.conditions.judge_reply(&reply, failure).await;
        }
        let Some(failure) = failure else {
            return Ok(reply);
        };
        Err(match reply.status {
            // A gateway that lost the target's answer knows no more than we would.
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => self.unknown(failure),
            // This is how a target that honours the key says that the earlier call is not over.
            StatusCode::CONFLICT if call.may_be_running && self.on_unknown == OnUnknown::Retry => {
                Failure {
                    class: Class::Retryable,
                    ..failure
                }
                .with_effect(Effect::None)
            }
            StatusCode::NOT_FOUND | StatusCode::GONE
                if call.method == Method::DELETE && failure.class == Class::Permanent =>
            {
                failure.with_effect(Effect::AlreadyGone)
            }
            _ => failure,
        })
    }

    /// Marks the failure of a call that the target may have carried out.
    fn unknown(&self, failure: Failure) -> Failure {
        let failure = failure.with_effect(Effect::Unknown);
        match self.on_unknown {
            OnUnknown::Retry => failure,
            OnUnknown::Review => failure.for_review(),
        }
    }

    pub async fn get(&self, url: &Url, headers: HeaderMap) -> Result<Value, Failure> {
        let reply = self.client.send(Method::GET, url, headers, None).await?;
        match self.failure_of(reply.status.as_u16(), || reply.failure()) {
            None if reply.status.is_success() => reply.answer(),
            None => Err(Failure {
                class: Class::Permanent,
                ..reply.failure()
            }),
            // A task that cannot be asked about has not been refused.
            Some(failure) => Err(failure.with_effect(Effect::None)),
        }
    }

    /// The failure that a status is under the route's settings, or `None` for a success.
    pub fn failure_of(&self, status: u16, usual: impl FnOnce() -> Failure) -> Option<Failure> {
        let mut failure = if self.retry_on.contains(&status) {
            Failure {
                class: Class::Retryable,
                ..usual()
            }
        } else if self.success_on.contains(&status) || (200..300).contains(&status) {
            return None;
        } else {
            usual()
        };
        // A target that is down or busy has not looked at the event.
        let effect = if failure.class == Class::Outage {
            Effect::None
        } else {
            Effect::Refused
        };
        failure.call.status = Some(status);
        Some(failure.with_effect(effect))
    }
}
