//! A connection URL, read as libpq reads it. No error quotes any part of it.

use handoff_core::config::{ConfigError, Setting};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Trust};

const MALFORMED: &str = "this is not a PostgreSQL URL that Handoff can use; write postgres://user:password@host:5432/database, \
    with special characters percent-encoded, and parameters such as sslmode, sslrootcert and options";

pub(super) fn parse(setting: &Setting) -> Result<(Config, MakeRustlsConnect), ConfigError> {
    let url = setting.secret()?;
    let url = url.expose();
    let credentials_end = url.find('@').unwrap_or(0);
    let (base, query) = url.split_at(
        url[credentials_end..]
            .find('?')
            .map_or(url.len(), |at| credentials_end + at),
    );

    // The driver knows neither the verifying modes nor sslrootcert.
    let mut mode = None;
    let mut roots = None;
    let mut others = Vec::new();
    for parameter in query
        .trim_start_matches('?')
        .split('&')
        .filter(|parameter| !parameter.is_empty())
    {
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some(("sslrootcert", value)) => {
                roots = Some(percent_decode_str(value).decode_utf8_lossy())
            }
            _ => others.push(parameter),
        }
    }
    let config = format!("{base}?{}", others.join("&"))
        .parse::<Config>()
        .ok()
        .filter(|config| {
            let holds_password =
                |host: &Host| matches!(host, Host::Tcp(name) if name.contains('@'));
            url.starts_with("postgres")
                && !config.get_hosts().is_empty()
                && !config.get_hosts().iter().any(holds_password)
        });
    let mut config = config.ok_or_else(|| setting.error(MALFORMED))?;

    let asks_for_system = roots.take_if(|roots| roots == "system").is_some();
    let file = roots.map(|file| setting.place().directory().join(&*file));
    let usual_mode = if asks_for_system {
        "verify-full"
    } else {
        "prefer"
    };
    let (mode, trust) = match (mode.unwrap_or(usual_mode), &file) {
        ("verify-full", _) => (SslMode::Require, Trust::IssuerAndName(file.as_deref())),
        _ if asks_for_system => {
            return Err(setting.error("sslrootcert=system needs sslmode=verify-full"));
        }
        ("verify-ca" | "require", Some(file)) => (SslMode::Require, Trust::Issuer(file)),
        ("verify-ca", None) => {
            return Err(setting.error("sslmode=verify-ca needs sslrootcert=FILE"));
        }
        ("require", None) => (SslMode::Require, Trust::Anyone),
        ("prefer", _) => (SslMode::Prefer, Trust::Anyone),
        ("disable", _) => (SslMode::Disable, Trust::Anyone),
        _ => {
            return Err(
                setting.error("sslmode must be disable, prefer, require, verify-ca or verify-full")
            );
        }
    };
    config.ssl_mode(mode);
    if config.get_application_name().is_none() {
        config.application_name("handoff");
    }
    let tls = tls::connector(&trust).map_err(|problem| setting.error(problem))?;
    Ok((config, tls))
}
