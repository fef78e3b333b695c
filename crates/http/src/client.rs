//! A client for one configured endpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use handoff_core::config::{Auth, ConfigError, Setting};
use handoff_core::failure::Failure;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use crate::auth::Credentials;
use crate::headers::HeaderTemplates;
use crate::secrets::Secrets;
use crate::shown::without_credentials;
use crate::transport::Transport;
use crate::{CallError, ClientCertificate, OpenReply, Reply, UrlTemplate};

/// What a [`Client`] is built from.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub url: &'a Setting,
    pub headers: &'a BTreeMap<String, Setting>,
    /// The jq variables, without `$`, that placeholders in the URL and the headers may use.
    pub variables: &'a [&'a str],
    pub auth: Option<&'a Auth>,
    /// Trusted as well as the system's authorities.
    pub ca_file: Option<&'a Setting>,
    pub client_certificate: Option<ClientCertificate<'a>>,
    /// For one request, from connecting to the end of the reply.
    pub timeout: Duration,
    /// How many bytes of a reply's body to read.
    pub reply_limit: usize,
}

/// Calls one configured server, with its credentials. It refuses URLs on any other server.
pub struct Client {
    url: UrlTemplate,
    headers: HeaderTemplates,
    credentials: Credentials,
    transport: Transport,
}

impl Client {
    /// Resolves variables and reads files, but does not use the network.
    pub fn new(settings: Settings<'_>) -> Result<Self, ConfigError> {
        let own_header = settings
            .headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        if let Some((_, header)) = own_header.filter(|_| settings.auth.is_some()) {
            return Err(header.error("auth sets the Authorization header; keep one or the other"));
        }
        let url = UrlTemplate::compile(settings.url, settings.variables)?;
        let headers = HeaderTemplates::compile(settings.headers, settings.variables)?;
        let (credentials, secrets) = Credentials::resolve(&settings)?;
        Ok(Self {
            transport: Transport::new(url.sample(), &settings, secrets)?,
            url,
            headers,
            credentials,
        })
    }

    /// The host and port: the only parts of the URL that are safe to show.
    pub fn host(&self) -> &str {
        &self.transport.host
    }

    /// Empty, or words such as ` through the proxy proxy:3128`.
    pub fn through(&self) -> &str {
        &self.transport.through
    }

    /// Gets a token if it needs one, and connects. The server itself gets no request.
    pub async fn check(&self) -> Result<String, Failure> {
        self.log_in().await?;
        self.transport.try_connection(self.url.sample()).await?;
        let mut found = format!("connected to {}{}", self.host(), self.through());
        if let Credentials::OAuth(tokens) = &self.credentials {
            let Transport { host, through, .. } = &tokens.transport;
            found += &format!(", with an OAuth token from {host}{through}");
        }
        Ok(found + "; no request was sent")
    }

    /// The configured URL for one event.
    pub async fn url(&self, input: &impl Serialize, variables: &[&Value]) -> Result<Url, Failure> {
        self.url.render(input, variables).await
    }

    /// The configured headers for one event. [`Self::send`] adds the credentials.
    pub async fn headers(
        &self,
        input: &impl Serialize,
        variables: &[&Value],
    ) -> Result<HeaderMap, Failure> {
        self.headers.render(input, variables).await
    }

    /// The start of a request's body, without the configured secrets, and without the values of keys
    /// such as `password`.
    pub fn redact(&self, body: &str, limit: usize) -> String {
        let mut secrets = Secrets::clone(&self.transport.secrets);
        secrets.add_request(self.url.sample(), &self.headers.sample());
        without_credentials(&secrets.redact(body, limit))
    }

    /// Resolves a `link` from the reply to a request for `from`. A link to another server is
    /// refused, since it would receive the credentials.
    pub fn follow(&self, from: &Url, link: &str) -> Result<Url, Failure> {
        let url = from
            .join(link)
            .map_err(|error| Failure::permanent(format!("a link is not a URL: {error}")))?;
        self.check_origin(&url)?;
        Ok(url)
    }

    /// Sends a request. Any reply is `Ok`, whatever its status. A body is labelled as JSON unless
    /// `headers` has a content type. After a 401 under OAuth, the request is sent once more with a
    /// new token.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Reply, CallError> {
        self.open(method, url, headers, body).await?.read().await
    }

    /// Gets an OAuth token, if the client needs one and has none. Any request would do so too.
    pub async fn log_in(&self) -> Result<(), Failure> {
        if let Credentials::OAuth(tokens) = &self.credentials {
            tokens.header(None).await?;
        }
        Ok(())
    }

    /// Like [`Self::send`], for a reply that may be too large to hold.
    pub async fn open(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<OpenReply<'_>, CallError> {
        self.check_origin(url)?;
        if body.is_some() {
            headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
        }
        let call = |authorization: Option<HeaderValue>| {
            let mut headers = headers.clone();
            if let Some(value) = authorization {
                headers.insert(AUTHORIZATION, value);
            }
            self.transport
                .open(method.clone(), url, headers, body.clone())
        };
        match &self.credentials {
            Credentials::None => call(None).await,
            Credentials::Fixed(header) => call(Some(header.clone())).await,
            Credentials::OAuth(tokens) => {
                let token = tokens.header(None).await?;
                let reply = call(Some(token.clone())).await?;
                if reply.status() != StatusCode::UNAUTHORIZED {
                    return Ok(reply);
                }
                let renewed = tokens.header(Some(&token)).await?;
                call(Some(renewed)).await
            }
        }
    }

    fn check_origin(&self, url: &Url) -> Result<(), Failure> {
        let ours = self.url.sample();
        if url.scheme() == ours.scheme() && url.origin() == ours.origin() {
            return Ok(());
        }
        let refusal = format!(
            "a URL leads away from {}, and is not followed",
            ours.origin().ascii_serialization()
        );
        let destination = format!("it leads to {}", url.origin().ascii_serialization());
        Err(Failure::permanent(refusal).quoting(&destination))
    }
}
