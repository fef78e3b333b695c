//! One request and its reply, and what it means when there is none.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use handoff_core::config::{ConfigError, Setting, is_loopback};
use handoff_core::failure::Failure;
use handoff_core::text::causes;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method};
use url::{Position, Url};

use crate::reply::Asked;
use crate::secrets::Secrets;
use crate::{Reply, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Many servers close an idle connection after five seconds, and a request that crosses the close has no known outcome.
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

pub(crate) struct Transport {
    http: reqwest::Client,
    /// With its port, if that is not the default.
    pub host: String,
    timeout: Duration,
    reply_limit: usize,
    secrets: Arc<Secrets>,
}

impl Transport {
    pub fn new(
        url: &Url,
        settings: &Settings<'_>,
        secrets: Arc<Secrets>,
    ) -> Result<Self, ConfigError> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            // It must run out first: only then do we know that nothing was sent.
            .connect_timeout(CONNECT_TIMEOUT.min(settings.timeout / 2))
            .timeout(settings.timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .tls_certs_merge(
                settings
                    .ca_file
                    .map(authorities)
                    .transpose()?
                    .unwrap_or_default(),
            );
        if is_loopback(url) {
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(|error| {
            let setting = settings.ca_file.unwrap_or(settings.url);
            setting.error(format!(
                "cannot set up TLS; check ca_file or the system's roots: {}",
                causes(&error)
            ))
        })?;
        let host = url[Position::BeforeHost..Position::AfterPort].to_owned();
        Ok(Self {
            http,
            host,
            timeout: settings.timeout,
            reply_limit: settings.reply_limit,
            secrets,
        })
    }

    pub async fn call(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Reply, CallError> {
        let mut request = self
            .http
            .request(method, url.clone())
            .headers(headers.clone());
        if let Some(body) = body {
            request = request.body(body);
        }
        let mut response = request.send().await.map_err(|error| self.no_reply(error))?;
        let mut reply = Reply {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: Vec::new(),
            is_cut: false,
            asked: Asked {
                url: url.clone(),
                headers,
                secrets: self.secrets.clone(),
            },
        };
        while !reply.is_cut {
            match response.chunk().await {
                Ok(None) => break,
                Ok(Some(chunk)) => {
                    let room = self.reply_limit - reply.body.len();
                    reply
                        .body
                        .extend_from_slice(&chunk[..chunk.len().min(room)]);
                    reply.is_cut = chunk.len() > room;
                }
                Err(error) if reply.status.is_success() => return Err(self.no_reply(error)),
                // A refusal is a refusal, however little of its explanation arrives.
                Err(_) => reply.is_cut = true,
            }
        }
        Ok(reply)
    }

    fn no_reply(&self, error: reqwest::Error) -> CallError {
        let (error, host) = (error.without_url(), &self.host);
        let cause = causes(&error);
        if error.is_builder() {
            return Failure::permanent(format!("cannot make a request to {host}: {cause}")).into();
        }
        if error.is_connect() {
            return Failure::outage(format!("cannot connect to {host}: {cause}")).into();
        }
        let what = match error.is_timeout() {
            true => format!("{host} did not answer within {:?}", self.timeout),
            false => format!("the connection to {host} broke ({cause})"),
        };
        CallError {
            failure: Failure::retryable(format!("{what}, so the outcome is unknown")),
            outcome_unknown: true,
        }
    }
}

fn authorities(ca_file: &Setting) -> Result<Vec<Certificate>, ConfigError> {
    let found = Certificate::from_pem_bundle(&ca_file.file(std::fs::read)?)
        .ok()
        .filter(|found| !found.is_empty());
    found.ok_or_else(|| ca_file.error("this file holds no certificate; give one or more in PEM"))
}
