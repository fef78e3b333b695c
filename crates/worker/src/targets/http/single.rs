//! One request for each event.

use std::sync::Arc;

use async_trait::async_trait;

use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::{FailedRequest, Failure};
use handoff_http::{HeaderValue, Method, UrlTemplate, encode_body};
use handoff_jq::lookups_named;
use jiff::Timestamp;

use super::super::contract::{Pacing, Reply, Target, Unfinished};
use super::super::delivery::{Delivery, IDEMPOTENCY_KEY};
use super::requests::{Requests, has_body};
use super::server::{Call, Server};
use super::tasks::Tasks;
use crate::scope::VARIABLES;

pub(super) struct Single {
    server: Server,
    requests: Requests<Address>,
    tasks: Tasks,
}

struct Address {
    url: UrlTemplate,
    /// It holds something that a lookup has found, such as a record's id.
    uses_lookup: bool,
}

impl Single {
    pub fn new(server: Server, settings: &config::Http) -> Result<Self, ConfigError> {
        let address = |url: &config::Setting| {
            Ok(Address {
                url: server.url(url, &VARIABLES)?,
                uses_lookup: url
                    .placeholders()?
                    .iter()
                    .any(|jq| !lookups_named(jq).is_empty()),
            })
        };
        Ok(Self {
            requests: Requests::compile(settings, address)?,
            tasks: Tasks::new(&server, settings)?,
            server,
        })
    }
}

#[async_trait]
impl Target for Single {
    type Item = Call;

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(self.server.client.check().await)
    }

    fn pacing(&self) -> Pacing {
        self.server.pacing
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Call, Failure> {
        let envelope = &delivery.envelope;
        let variables = delivery.scope.variables();
        let (method, address) = self.requests.choose(envelope, &variables).await?;
        let is_update = method == Method::PATCH || address.uses_lookup && method != Method::DELETE;
        delivery.is_update.get_or_init(|| is_update);
        let mut headers = self.server.client.headers(envelope, &variables).await?;
        for (name, value) in delivery.headers() {
            // The route's own `headers` may set this one. The server adds it if they do not.
            if name != IDEMPOTENCY_KEY
                && let Ok(value) = HeaderValue::try_from(value)
            {
                headers.insert(name, value);
            }
        }
        let body = has_body(method).then(|| {
            delivery.check_body()?;
            encode_body(&**delivery, &mut headers)
        });
        Ok(Call {
            method: method.clone(),
            body: body.transpose()?,
            url: address.url.render(envelope, &variables).await?,
            headers,
            idempotency_key: delivery.idempotency_key(),
            may_be_running: delivery.calls.may_be_running(Timestamp::now()),
        })
    }

    async fn send(&self, calls: &[&Call]) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for call in calls {
            let reply = self.server.send(call).await?;
            replies.push(self.tasks.read_reply(&reply).await);
        }
        Ok(replies)
    }

    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply {
        self.tasks.resume(&self.server, unfinished, envelope).await
    }

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        self.server.shown.show(&self.server.client, delivery).await
    }
}
