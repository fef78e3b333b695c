//! A request for each event, or for each batch of them.

mod batch;
pub(crate) mod requests;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, OnUnknown};
use handoff_core::failure::{Class, Failure, class_of_status};
use handoff_http::header::CONTENT_TYPE;
use handoff_http::{
    CallError, Client, HeaderMap, HeaderTemplates, HeaderValue, Limits, Method, Reply, Settings,
    Signer, Url, UrlTemplate,
};
use handoff_journal::Lease;
use serde_json::Value;

pub(crate) use tasks::Tasks;

use super::{Context, Delivery, Target};
use crate::batch::{Batcher, while_held};
use crate::stages::VARIABLES;
use requests::{Requests, has_body};

/// An answer must fit in a case, beside its event.
const LARGEST_ANSWER: usize = 256 << 10;

pub(super) struct Http {
    server: Arc<Server>,
    requests: Requests<UrlTemplate>,
    batches: Option<Batcher<Arc<Delivery>, Value>>,
    tasks: Option<Tasks>,
}

/// The other side, and the manners that every call to it keeps.
struct Server {
    client: Client,
    limits: Limits,
    signer: Option<Signer>,
    on_unknown: OnUnknown,
    retry_on: Vec<u16>,
    success_on: Vec<u16>,
}

struct Call {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Vec<u8>>,
    /// The same on every attempt.
    idempotency_key: String,
}

impl Http {
    pub fn new(settings: &config::Http, context: &Context<'_>) -> Result<Self, ConfigError> {
        if settings.task.is_some() {
            // The headers go with every poll too, which has only the event.
            HeaderTemplates::compile(&settings.headers, &[])?;
        }
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &settings.headers,
            variables: &VARIABLES,
            auth: settings.auth.as_ref(),
            ca_file: settings.ca_file.as_ref(),
            timeout: settings.timeout.0,
            reply_limit: if settings.batch.is_some() {
                32 * LARGEST_ANSWER
            } else {
                LARGEST_ANSWER
            },
        })?;
        let server = Arc::new(Server {
            client,
            limits: Limits::new(settings.rate, settings.concurrency),
            signer: settings
                .signing_secret
                .as_ref()
                .map(Signer::new)
                .transpose()?,
            on_unknown: settings.on_unknown,
            retry_on: context.route.retry_on.clone(),
            success_on: context.route.success_on.clone(),
        });
        Ok(Self {
            requests: Requests::compile(settings, |url| server.url(url, &VARIABLES))?,
            batches: settings
                .batch
                .as_ref()
                .map(|batch| batch::spawn(&server, settings, batch))
                .transpose()?,
            tasks: settings
                .task
                .as_ref()
                .map(|task| Tasks::new(&server, task))
                .transpose()?,
            server,
        })
    }
}

#[async_trait]
impl Target for Http {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        if let Some(batches) = &self.batches {
            delivery.check_body()?;
            return batches.submit(delivery.clone(), &delivery.lease).await;
        }
        let (envelope, variables) = (&delivery.envelope, delivery.variables());
        let (method, url) = self.requests.choose(envelope, &variables).await?;
        let mut headers = self.server.client.headers(envelope, &variables).await?;
        for (name, value) in delivery.headers() {
            if let Ok(value) = HeaderValue::try_from(value) {
                headers.insert(name, value);
            }
        }
        let is_json = headers
            .get(CONTENT_TYPE)
            .is_none_or(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")));
        let body = match &delivery.body {
            _ if !has_body(method) => None,
            Some(Value::String(text)) if !is_json => Some(text.clone().into_bytes()),
            _ => Some(delivery.json()?),
        };
        let (url, idempotency_key) = (
            url.render(envelope, &variables).await?,
            envelope.event_key.clone(),
        );
        let call = Call {
            method: method.clone(),
            url,
            headers,
            body,
            idempotency_key,
        };
        let turn = self.server.limits.turn().await;
        while_held(&delivery.lease).await;
        let reply = self.server.send(call).await?;
        drop(turn);
        // The event is accepted whatever the body is. A route that needs more from it says so later.
        Ok(reply.answer().unwrap_or_default())
    }

    fn tasks(&self) -> Option<&Tasks> {
        self.tasks.as_ref()
    }
}

impl Server {
    /// Another URL of this server's.
    fn url(
        &self,
        setting: &config::Setting,
        variables: &[&str],
    ) -> Result<UrlTemplate, ConfigError> {
        let url = UrlTemplate::compile(setting, variables)?;
        let elsewhere =
            |_| setting.error("this must have the same scheme, host and port as the target's url");
        self.client
            .follow(url.sample(), url.sample().as_str())
            .map_err(elsewhere)?;
        Ok(url)
    }

    /// `Ok` is a reply that counts as success. The caller has waited for its turn.
    async fn send(
        &self,
        Call {
            method,
            url,
            mut headers,
            body,
            idempotency_key,
        }: Call,
    ) -> Result<Reply, Failure> {
        if let Some(signer) = &self.signer {
            signer.sign(
                &idempotency_key,
                body.as_deref().unwrap_or_default(),
                &mut headers,
            )?;
        }
        if let Ok(key) = HeaderValue::try_from(idempotency_key) {
            headers.entry("Idempotency-Key").or_insert(key);
        }
        let unknown = |failure, is_unknown| Failure {
            needs_review: is_unknown && self.on_unknown == OnUnknown::Review,
            ..failure
        };
        let sent = self
            .client
            .send(method, &url, headers, body.map(Into::into))
            .await;
        let reply = sent.map_err(
            |CallError {
                 failure,
                 outcome_unknown,
             }| unknown(failure, outcome_unknown),
        )?;
        match self.class_of(reply.status.as_u16()) {
            None => Ok(reply),
            // A gateway that timed out knows no more than we would.
            Some(class) => Err(unknown(
                Failure {
                    class,
                    ..reply.failure()
                },
                reply.status == 504,
            )),
        }
    }

    /// Reads from the server, within the same limits.
    async fn get(&self, url: &Url, headers: HeaderMap, lease: &Lease) -> Result<Value, Failure> {
        let _turn = self.limits.turn().await;
        while_held(lease).await;
        let reply = self.client.send(Method::GET, url, headers, None).await?;
        match self.class_of(reply.status.as_u16()) {
            None if reply.status.is_success() => reply.answer(),
            class => Err(Failure {
                class: class.unwrap_or(Class::Permanent),
                ..reply.failure()
            }),
        }
    }

    /// `None` is success.
    fn class_of(&self, status: u16) -> Option<Class> {
        match status {
            _ if self.retry_on.contains(&status) => Some(Class::Retryable),
            _ if self.success_on.contains(&status) => None,
            200..300 => None,
            _ => Some(class_of_status(status)),
        }
    }
}
