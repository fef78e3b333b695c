//! One request and its reply, and what it means when there is none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use handoff_core::config::{ConfigError, is_loopback};
use handoff_core::failure::Failure;
use handoff_core::text::causes;
use reqwest::header::HeaderMap;
use reqwest::{ClientBuilder, Method, StatusCode};
use tower::BoxError;
use tower::util::MapResultLayer;
use url::{Position, Url};

use crate::certificates::authorities;
use crate::reply::SentRequest;
use crate::secrets::Secrets;
use crate::{Reply, Settings, proxy_for};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Many servers close an idle connection after five seconds, and a request that crosses the close
/// has no known outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A call that got no reply.
#[derive(Debug)]
pub struct CallError {
    pub failure: Failure,
    /// The request may have been carried out.
    pub outcome_unknown: bool,
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        error.failure
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            outcome_unknown: false,
        }
    }
}

/// A connection pool for one server. It follows no redirects, and limits the size of replies.
pub(crate) struct Transport {
    http: reqwest::Client,
    /// Makes another client with the same settings.
    builder: Box<dyn Fn() -> ClientBuilder + Send + Sync>,
    /// The server's name, with its port if that is not the default.
    pub host: String,
    /// Empty, or words to put after the host that name its proxy.
    pub through: String,
    timeout: Duration,
    reply_limit: usize,
    pub secrets: Arc<Secrets>,
}

impl Transport {
    pub fn new(
        url: &Url,
        settings: &Settings<'_>,
        secrets: Arc<Secrets>,
    ) -> Result<Self, ConfigError> {
        let extra_roots = settings.ca_file.map(authorities).transpose()?;
        let identity = settings
            .client_certificate
            .map(|it| it.identity())
            .transpose()?;
        let (timeout, is_loopback) = (settings.timeout, is_loopback(url));
        let builder = move || {
            let mut builder = reqwest::Client::builder()
                .user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                // Shorter than the whole timeout: only a connect error proves that nothing was sent.
                .connect_timeout(CONNECT_TIMEOUT.min(timeout / 2))
                .timeout(timeout)
                .pool_idle_timeout(IDLE_TIMEOUT)
                .tls_certs_merge(extra_roots.clone().unwrap_or_default());
            if let Some(identity) = &identity {
                builder = builder.identity(identity.clone());
            }
            if is_loopback {
                builder.no_proxy()
            } else {
                builder
            }
        };
        let http = builder().build().map_err(|error| {
            let certificate = settings.client_certificate.map(|it| it.cert_file);
 let setting = certificate.or(settings.ca_file).unwrap_or(settings.url);
            setting
                .error(format!(
                    "cannot set up TLS; check ca_file, cert_file, key_file and the system's roots: {}",
                    causes(&error)
                ))
                .caused_by(error)
        })?;
        let host = url[Position::BeforeHost..Position::AfterPort].to_owned();
        Ok(Self {
            http,
            builder: Box::new(builder),
            host,
            through: String::from_iter(
                proxy_for(url).map(|proxy| format!(" through the proxy {proxy}")),
            ),
            timeout,
            reply_limit: settings.reply_limit,
            secrets,
        })
    }

    /// Connects as a request would, through any proxy and with TLS, and sends nothing.
    pub async fn try_connection(&self, url: &Url) -> Result<(), Failure> {
        let has_connected = Arc::new(AtomicBool::new(false));
        let noted = has_connected.clone();
        let hang_up = MapResultLayer::new(move |connection: Result<_, BoxError>| {
            noted.store(connection.is_ok(), Relaxed);
            connection.and_then(|_| Err(BoxError::from("only the connection was wanted")))
        });
        let request = async {
            (self.builder)()
                .connector_layer(hang_up)
                .build()?
                .head(url.clone())
                .send()
                .await
        };
        match request.await {
            Err(error) if !has_connected.load(Relaxed) => Err(self.no_reply(error).into()),
            _ => Ok(()),
        }
    }

    /// Sends a request, and waits for the head of its reply.
    pub async fn open(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<OpenReply<'_>, CallError> {
        let mut request = self
            .http
            .request(method, url.clone())
            .headers(headers.clone());
        if let Some(body) = body {
            request = request.body(body);
        }
        let mut response = request.send().await.map_err(|error| self.no_reply(error))?;
        let reply = Reply {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: Vec::new(),
            is_cut: false,
            request: SentRequest {
                url: url.clone(),
                headers,
                secrets: self.secrets.clone(),
            },
        };
        Ok(OpenReply {
            transport: self,
            response,
            reply,
        })
    }

    /// Classes a failed call by whether the request can have reached the server.
    fn no_reply(&self, error: reqwest::Error) -> CallError {
        let error = error.without_url();
        let host = &self.host;
        let cause = causes(&error);
        let mut failure = if error.is_builder() {
            Failure::permanent(format!("cannot make a request to {host}: {cause}"))
        } else if error.is_connect() {
            Failure::outage(format!("cannot connect to {host}{}: {cause}", self.through))
        } else {
            let what = if error.is_timeout() {
                format!("{host} did not answer within {:?}", self.timeout)
            } else {
                format!("the connection to {host} broke ({cause})")
            };
            Failure::retryable(format!("{what}, so the outcome is unknown"))
        };
        failure.call.was_slow = error.is_timeout();
        CallError {
            failure,
            outcome_unknown: !error.is_builder() && !error.is_connect(),
        }
    }
}

/// A reply whose body has not been read.
pub struct OpenReply<'a> {
    transport: &'a Transport,
    response: reqwest::Response,
    reply: Reply,
}

impl OpenReply<'_> {
    pub fn status(&self) -> StatusCode {
        self.reply.status
    }

    /// The next part of the body. The caller must limit how much of it it keeps.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>, CallError> {
        let part = self.response.chunk().await;
        part.map_err(|error| self.transport.no_reply(error))
    }

    /// Reads the body, up to the client's limit.
    pub async fn read(mut self) -> Result<Reply, CallError> {
        while !self.reply.is_cut {
            match self.next_part().await {
                Ok(None) => break,
                Ok(Some(part)) => {
                    let body = &mut self.reply.body;
                    let room = self.transport.reply_limit - body.len();
                    body.extend_from_slice(&part[..part.len().min(room)]);
                    self.reply.is_cut = part.len() > room;
                }
                Err(error) if self.status().is_success() => return Err(error),
                // An error status is a complete answer, even if its body is cut off.
                Err(_) => self.reply.is_cut = true,
            }
        }
        Ok(self.reply)
    }
}
