//! The connection to NATS, and requests to its JetStream API.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, HeaderMap, Request, RequestErrorKind,
};
use bytes::Bytes;
use handoff_core::config::{Nats, Secret, Setting};
use handoff_core::text::causes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::{Error, Result, names};

pub const MINIMUM_SERVER: (i64, i64) = (2, 14);
pub(crate) const NOTHING_SERVES: &str = "nothing serves";
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Connection {
    pub(crate) client: Client,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<ApiError>,
}

#[derive(Deserialize)]
struct ApiError {
    #[serde(default)]
    err_code: u64,
    #[serde(default)]
    description: String,
}

impl Connection {
    /// Connects once. From then on the client reconnects for ever. `token` is for a server that the file does not name.
    pub async fn open(
        urls: &Secret,
        token: Option<&Secret>,
        nats: &Nats,
        program: &str,
    ) -> Result<Self> {
        let mut options = ConnectOptions::new()
            .name(program)
            .max_reconnects(None)
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(Duration::from_secs(3))
            .reconnect_delay_callback(|attempts| {
                Duration::from_millis(100 * attempts.min(10) as u64)
            })
            .event_callback(|event| async move {
                match event {
                    Event::Disconnected => {
                        tracing::warn!("lost the connection to NATS; reconnecting")
                    }
                    Event::ServerError(error) => tracing::warn!("NATS says: {error}"),
                    event => tracing::debug!("NATS: {event}"),
                }
            });
        let mut servers = Vec::new();
        for text in urls.expose().split(',').map(str::trim) {
            let problem = "write it as nats://host:4222 or tls://host:4222, with credentials in user, password or token";
            match Url::parse(text) {
                Ok(url)
                    if matches!(url.scheme(), "nats" | "tls")
                        && url.has_host()
                        && !has_credentials(&url) =>
                {
                    servers.push(url.to_string());
                }
                _ => {
                    return Err(nats
                        .url
                        .as_ref()
                        .map_or(Error::Unsuitable(problem.into()), |url| {
                            url.error(problem).into()
                        }));
                }
            }
        }
        if let Some(token) = token {
            options = options.token(token.expose().to_owned());
        }
        options = with_security(options, nats)?;
        let client = options.connect(&servers).await.map_err(|error| {
            let cause = causes(&error);
            let advice = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    "check nats.token, nats.user and password, or nats.credentials_file"
                }
                // A refused certificate comes as an I/O error.
                kind if kind == ConnectErrorKind::Tls || cause.contains("certificate") => {
                    "check nats.ca_file, and cert_file and key_file if the server asks for them"
                }
                _ => "check nats.url, and that the server is running",
            };
            Error::Unavailable(format!(
                "cannot connect to {}: {cause}; {advice}",
                servers.join(", ")
            ))
        })?;
        let (major, minor) = MINIMUM_SERVER;
        if !client.is_server_compatible(major, minor, 0) {
            let found = client.server_info().version;
            return Err(Error::Unsuitable(format!(
                "the NATS server is {found}; upgrade it to {major}.{minor} or later"
            )));
        }
        Ok(Self { client })
    }

    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// How many times it has connected. A change means that messages may have been missed.
    pub(crate) fn connects(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Calls `$JS.API.<verb>`. `store` is what errors name.
    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        verb: &str,
        store: &str,
        body: Value,
    ) -> Result<T> {
        let payload = if body.is_null() {
            Bytes::new()
        } else {
            body.to_string().into()
        };
        self.request(format!("$JS.API.{verb}"), HeaderMap::new(), payload, store)
            .await
    }

    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
        store: &str,
    ) -> Result<T> {
        // The client would hold the request back and send it late, when nobody waits for the outcome.
        if !self.is_connected() {
            return Err(Error::Unavailable("the connection is down".to_owned()));
        }
        let request = Request::new()
            .headers(headers)
            .payload(payload)
            .timeout(None);
        let reply = match tokio::time::timeout(
            REQUEST_TIMEOUT,
            self.client.send_request(subject, request),
        )
        .await
        {
            Ok(Ok(reply)) => reply.payload,
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                return Err(Error::Unavailable(format!(
                    "{NOTHING_SERVES} {store}; is JetStream on, and has it a leader?"
                )));
            }
            Ok(Err(error)) if error.kind() == RequestErrorKind::MaxPayloadExceeded => {
                return Err(Error::Unsuitable(format!(
                    "a message for {store} is larger than the server's max_payload"
                )));
            }
            Ok(Err(error)) => return Err(Error::unavailable(error)),
            Err(_) => {
                return Err(Error::Unavailable(format!(
                    "no reply from {store} in {REQUEST_TIMEOUT:?}; the server is busy, or does not permit this user that"
                )));
            }
        };
        let unreadable =
            |error| Error::unreadable(format!("the server's reply about {store}"), error);
        match serde_json::from_slice::<Reply>(&reply)
            .map_err(unreadable)?
            .error
        {
            None => serde_json::from_slice(&reply).map_err(unreadable),
            Some(error) => Err(error.about(store)),
        }
    }
}

impl ApiError {
    fn about(self, store: &str) -> Error {
        match self.err_code {
            10071 | 10164 => Error::Conflict,
            10201 => Error::Duplicate,
            10014 | 10059 => Error::Missing(store.to_owned()),
            10077 if self.description.contains("maximum") => Error::Full(store.to_owned()),
            10002 | 10023 => Error::Full(format!("the server's store, which holds {store},")),
            10008 | 10176 | 10210 => Error::Unavailable(self.description),
            code => Error::Refused {
                code,
                description: self.description,
            },
        }
    }
}

fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn with_security(mut options: ConnectOptions, nats: &Nats) -> Result<ConnectOptions> {
    let readable = |file: &Setting| file.file(|path| std::fs::File::open(&path).map(|_| path));
    if let Some(file) = &nats.credentials_file {
        let credentials = file.file(std::fs::read_to_string)?;
        options = options
            .credentials(&credentials)
            .map_err(|_| file.error("this is not a NATS credentials file"))?;
    }
    if let Some(token) = &nats.token {
        options = options.token(token.secret()?.expose().to_owned());
    }
    if let (Some(user), Some(password)) = (&nats.user, &nats.password) {
        let user = user.resolve()?;
        // Replies hold events. With an inbox for each user, the server can keep them from the others.
        options = options.custom_inbox_prefix(format!("_INBOX.{}", names::token(&user)));
        options = options.user_and_password(user, password.secret()?.expose().to_owned());
    }
    if let Some(file) = &nats.ca_file {
        options = options
            .add_root_certificates(readable(file)?)
            .require_tls(true);
    }
    if let (Some(certificate), Some(key)) = (&nats.cert_file, &nats.key_file) {
        options = options
            .add_client_certificate(readable(certificate)?, readable(key)?)
            .require_tls(true);
    }
    Ok(options)
}
