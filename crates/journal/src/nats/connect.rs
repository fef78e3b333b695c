//! Connecting to NATS as the configuration says.

use std::error::Error as _;
use std::time::Duration;

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, Event, rustls};
use handoff_core::config::{Nats, Secret, Setting};
use url::Url;

use super::connection::Connection;
use crate::{Error, Outage, Result, names};

/// The oldest NATS server that Handoff runs on, as major and minor version.
pub const MINIMUM_SERVER: (i64, i64) = (2, 14);

impl Connection {
    /// Tries once to connect. After that, the client reconnects for ever.
    ///
    /// `urls` is a list with commas. `token` is for a server that the configuration does not name,
    /// such as the one that `handoff run` starts.
    pub async fn open(
        urls: &Secret,
        token: Option<&Secret>,
        nats: &Nats,
        program: &str,
    ) -> Result<Self> {
        let servers = parse_servers(urls, nats)?;
        let domain = nats.domain.as_ref().map(parse_domain).transpose()?;
        let mut options = base_options(program);
        if let Some(token) = token {
            options = options.token(token.expose().to_owned());
        }
        let options = with_security(options, nats)?;
        let connected = options.connect(&servers).await;
        let client = connected.map_err(|error| Outage::CannotConnect {
            servers: servers.join(", "),
            advice: advice(&error),
            source: error,
        })?;

        let (major, minor) = MINIMUM_SERVER;
        if !client.is_server_compatible(major, minor, 0) {
            let found = client.server_info().version;
            return Err(Error::Unsuitable(format!(
                "the NATS server is {found}; upgrade it to {major}.{minor} or later"
            )));
        }
        Ok(Self::new(client, domain))
    }
}

fn base_options(program: &str) -> ConnectOptions {
    ConnectOptions::new()
        .name(program)
        .max_reconnects(None)
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(3))
        .reconnect_delay_callback(|attempts| Duration::from_millis(100 * attempts.min(10) as u64))
        .event_callback(|event| async move {
            match event {
                Event::Disconnected => tracing::warn!("lost the connection to NATS; reconnecting"),
                Event::ServerError(error) => tracing::warn!("NATS says: {error}"),
                event => tracing::debug!("NATS: {event}"),
            }
        })
}

/// URLs with credentials are refused, so that the rest can be shown in errors.
fn parse_servers(urls: &Secret, nats: &Nats) -> Result<Vec<String>> {
    const PROBLEM: &str = "write it as nats://host:4222 or tls://host:4222, \
                           with credentials in user, password or token";
    let refusal = || match &nats.url {
        Some(setting) => setting.error(PROBLEM).into(),
        None => Error::Unsuitable(PROBLEM.to_owned()),
    };
    let parse = |text: &str| match Url::parse(text.trim()) {
        Ok(url) if is_plain_server(&url) => Ok(url.to_string()),
        _ => Err(refusal()),
    };
    urls.expose().split(',').map(parse).collect()
}

fn parse_domain(setting: &Setting) -> Result<String> {
    let domain = setting.resolve()?;
    if names::token(&domain) != domain {
        return Err(setting
            .error("a domain has only letters, digits, _ and -")
            .into());
    }
    Ok(domain)
}

fn is_plain_server(url: &Url) -> bool {
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    matches!(url.scheme(), "nats" | "tls") && url.has_host() && !has_credentials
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
        // Replies hold events. With an inbox for each user, the server can keep them private.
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
    if nats.tls_first {
        options = options.tls_first();
    }
    Ok(options)
}

/// Which settings to look at after a failure to connect.
fn advice(error: &ConnectError) -> &'static str {
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            "check nats.token, nats.user and password, or nats.credentials_file"
        }
        _ if is_tls_failure(error) => {
            "check nats.ca_file, and cert_file and key_file if the server asks for them"
        }
        _ => "check nats.url, and that the server is running",
    }
}

/// The client reports a failed handshake as an I/O error, with the TLS error inside.
fn is_tls_failure(error: &ConnectError) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let failed_handshake = causes.any(|cause| {
        let io_error = cause.downcast_ref::<std::io::Error>();
        let inner = io_error.and_then(std::io::Error::get_ref);
        inner.is_some_and(|inner| inner.is::<rustls::Error>())
    });
    failed_handshake || error.kind() == ConnectErrorKind::Tls
}
