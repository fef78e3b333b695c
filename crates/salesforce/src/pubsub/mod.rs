//! The Pub/Sub API: topics, schemas and subscriptions.

mod publish;
mod status;
mod subscription;

#[allow(dead_code, reason = "Handoff does not use every part of the messages")]
mod wire {
    tonic::include_proto!("eventbus.v1");
}

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use handoff_core::config::SalesforceAccess;
use handoff_core::failure::Class;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use moka::future::Cache;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};

pub use publish::Publication;
pub use subscription::{Fetched, MAX_CREDIT, RawEvent, Start, Subscription};
use wire::pub_sub_client::PubSubClient;

use crate::auth::Session;
use crate::{Error, ErrorKind, EventSchema, Org, http, proxy};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RECEIVE_WINDOW: u32 = 3 << 20;
/// Room for a full credit of events of 1 MB each.
const LARGEST_MESSAGE: usize = 128 << 20;
const CACHED_SCHEMAS: u64 = 256;

pub(crate) struct PubSub {
    endpoint: Endpoint,
    tunnel: Option<Tunnel<HttpConnector>>,
    silence_timeout: Duration,
    schemas: Cache<String, Arc<EventSchema>>,
    /// How many events have come, on all subscriptions.
    pub received: Arc<AtomicU64>,
}

/// What Salesforce says about a topic.
#[derive(Clone, Debug)]
pub struct Topic {
    pub can_subscribe: bool,
    pub can_publish: bool,
    /// A topic with several objects has none.
    pub schema_id: Option<String>,
}

impl PubSub {
    pub fn new(access: &SalesforceAccess) -> Result<Self, Error> {
        let mut endpoint = Endpoint::from_shared(access.pubsub_url.to_string())
            .map_err(|cause| Error::caused(ErrorKind::Config, "pubsub_url cannot be used", cause))?
            .connect_timeout(http::CONNECT_TIMEOUT)
            .http2_keep_alive_interval(Duration::from_secs(60))
            .keep_alive_timeout(Duration::from_secs(20))
            .initial_stream_window_size(RECEIVE_WINDOW)
            .initial_connection_window_size(RECEIVE_WINDOW);
        if access.pubsub_url.scheme() == "https" {
            let tls = ClientTlsConfig::new().timeout(http::CONNECT_TIMEOUT);
            let tls = match &access.ca_pem {
                Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(http::tls_unusable)?;
        }
        Ok(Self {
            endpoint,
            tunnel: proxy::tunnel(&access.pubsub_url)?,
            silence_timeout: access.silence_timeout,
            schemas: Cache::new(CACHED_SCHEMAS),
            received: Arc::default(),
        })
    }

    /// Every call has a connection of its own, so an unread stream cannot use up another call's
    /// window, and a new attempt never inherits a dead connection.
    fn connect(&self) -> PubSubClient<Channel> {
        let channel = match &self.tunnel {
            Some(tunnel) => self.endpoint.connect_with_connector_lazy(tunnel.clone()),
            None => self.endpoint.connect_lazy(),
        };
        PubSubClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)
    }
}

/// Wraps a message with the session's headers.
fn request<T>(session: &Session, message: T) -> Result<Request<T>, Error> {
    let mut request = Request::new(message);
    let instance_url = session.instance_url.origin().ascii_serialization();
    let headers = [
        ("accesstoken", session.token.expose()),
        ("instanceurl", &instance_url),
        ("tenantid", &session.org_id),
    ];
    for (name, value) in headers {
        let unusable = |_| {
            Error::new(
                ErrorKind::Login,
                format!("the login gave an unusable {name}; check login_url"),
            )
        };
        let mut value: tonic::metadata::AsciiMetadataValue = value.parse().map_err(unusable)?;
        value.set_sensitive(true);
        request.metadata_mut().insert(name, value);
    }
    Ok(request)
}

/// Waits for a call's response, up to the timeout. `what` names the call in errors.
async fn answer<T>(
    what: &str,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    let late = |_| Err(Status::deadline_exceeded("no answer in time"));
    let outcome = tokio::time::timeout(CALL_TIMEOUT, call)
        .await
        .unwrap_or_else(late);
    outcome
        .map(Response::into_inner)
        .map_err(|status| status::error(what, &status))
}

impl Org {
    pub async fn topic(&self, name: &str) -> Result<Topic, Error> {
        let info = self.authorised(|session| async move {
            let message = wire::TopicRequest {
                topic_name: name.to_owned(),
            };
            let request = request(&session, message)?;
            answer(name, self.pubsub()?.connect().get_topic(request)).await
        });
        let info = info.await?;
        Ok(Topic {
            can_subscribe: info.can_subscribe,
            can_publish: info.can_publish,
            schema_id: Some(info.schema_id).filter(|id| !id.is_empty()),
        })
    }

    /// The schema that an event names. Successes are cached.
    pub async fn schema(&self, id: &str) -> Result<Arc<EventSchema>, Error> {
        let fetch = async { Box::pin(self.fetch_schema(id)).await.map(Arc::new) };
        self.pubsub()?
            .schemas
            .try_get_with_by_ref(id, fetch)
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    async fn fetch_schema(&self, id: &str) -> Result<EventSchema, Error> {
        let what = &format!("schema {id:.40}");
        let info = self.authorised(|session| async move {
            let message = wire::SchemaRequest {
                schema_id: id.to_owned(),
            };
            let request = request(&session, message)?;
            answer(what, self.pubsub()?.connect().get_schema(request)).await
        });
        let info = info.await?;
        let mut schema = EventSchema::parse(&info.schema_json)
            .map_err(|cause| Error::caused(ErrorKind::Rejected, what, cause))?;
        if schema.has_untyped_fields() {
            self.forget_describe(schema.entity()).await;
            match self.describe(schema.entity()).await {
                Ok(describe) => schema.take_types_from(&describe),
                Err(error) if error.class() != Class::Permanent => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "{what} leaves some fields untyped; they arrive as numbers")
                }
            }
        }
        Ok(schema)
    }
}
