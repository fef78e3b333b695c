//! What a connection URL's parameters mean. An error names a parameter, and never quotes its value.

use std::path::Path;
use std::time::Duration;

use handoff_core::config::{ConfigError, Setting};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, ClientCertificate, Trust};
use super::url::{self, Parameters};

const MALFORMED: &str = "this is not a PostgreSQL URL that Handoff can use; \
    write postgres://user:password@host:5432/database, with special characters percent-encoded";

/// Parameters that the driver lacks, with the values at which they ask for nothing but what it does.
const ALREADY_SO: [(&str, &[&str]); 9] = [
    ("client_encoding", &["UTF8", "UTF-8", "UNICODE", "auto"]),
    ("gssencmode", &["disable", "prefer"]),
    ("gssdelegation", &["0"]),
    ("replication", &["0", "false", "off", "no"]),
    ("sslcertmode", &["allow"]),
    ("sslcompression", &["0"]),
    ("sslsni", &["1"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
];

/// Parameters that the driver reads as libpq does.
const PASSED_ON: [&str; 16] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "user",
];

pub(super) fn parse(setting: &Setting) -> Result<(Config, MakeRustlsConnect), ConfigError> {
    let parameters = url::parameters(setting.secret()?.expose());
    let mut parameters = parameters.ok_or_else(|| setting.error(MALFORMED))?;
    let read = || -> Result<_, String> {
        let (mode, tls) = take_tls(&mut parameters, setting.place().directory())?;
        let mut config = driver_config(parameters)?;
        config.ssl_mode(mode);
        Ok((config, tls))
    };
    read().map_err(|problem| setting.error(problem))
}

/// Takes out the parameters about TLS, most of which the driver does not know.
fn take_tls(
    parameters: &mut Parameters,
    directory: &Path,
) -> Result<(SslMode, MakeRustlsConnect), String> {
    let mut roots = parameters.remove("sslrootcert");
    let asks_for_system = roots.take_if(|roots| roots == "system").is_some();
    let roots = roots.map(|file| directory.join(file));
    let usual_mode = if asks_for_system {
        "verify-full"
    } else {
        "prefer"
    };
    let mode = parameters.remove("sslmode");
    let (mode, trust) = match (mode.as_deref().unwrap_or(usual_mode), &roots) {
        ("verify-full", _) => (SslMode::Require, Trust::IssuerAndName(roots.as_deref())),
        _ if asks_for_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        ("verify-ca" | "require", Some(file)) => (SslMode::Require, Trust::Issuer(file)),
        ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert=FILE".into()),
        ("require", None) => (SslMode::Require, Trust::Anyone),
        ("prefer" | "allow", _) => (SslMode::Prefer, Trust::Anyone),
        ("disable", _) => (SslMode::Disable, Trust::Anyone),
        _ => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(format!("sslmode must be {modes}"));
        }
    };
    let client = match (parameters.remove("sslcert"), parameters.remove("sslkey")) {
        (Some(chain), key) => Some(ClientCertificate {
            key: directory.join(key.as_ref().unwrap_or(&chain)),
            chain: directory.join(chain),
        }),
        (None, Some(_)) => return Err("sslkey needs sslcert=FILE".into()),
        (None, None) => None,
    };
    Ok((mode, tls::connector(&trust, client.as_ref())?))
}

fn driver_config(mut parameters: Parameters) -> Result<Config, String> {
    if !parameters.contains_key("host") && !parameters.contains_key("hostaddr") {
        return Err("the URL names no host; for a socket, add host=/var/run/postgresql".into());
    }
    let fallback_name = parameters.remove("fallback_application_name");
    parameters
        .entry("application_name".to_owned())
        .or_insert_with(|| fallback_name.unwrap_or_else(|| "handoff".to_owned()));
    // The driver would read it as seconds.
    let user_timeout = parameters.remove("tcp_user_timeout");

    let mut text = String::new();
    for (name, value) in &parameters {
        for pair in driver_pairs(name, value)? {
            // Tried alone, so that the error can name it.
            pair.parse::<Config>().map_err(|_| unusable(name))?;
            text += &pair;
        }
    }
    let mut config: Config = text.parse().map_err(|_| MALFORMED)?;
    if let Some(millis) = user_timeout {
        let millis = millis.parse().map_err(|_| unusable("tcp_user_timeout"))?;
        config.tcp_user_timeout(Duration::from_millis(millis));
    }
    Ok(config)
}

/// One parameter as the driver takes it: `name='value' `, once for each host if it lists several.
fn driver_pairs(name: &str, value: &str) -> Result<Vec<String>, String> {
    let pair = |name: &str, value: &str| {
        let value = value.replace('\\', "\\\\").replace('\'', "\\'");
        format!("{name}='{value}' ")
    };
    if let Some((_, allowed)) = ALREADY_SO.iter().find(|(known, _)| *known == name) {
        if allowed.iter().any(|it| it.eq_ignore_ascii_case(value)) {
            return Ok(Vec::new());
        }
        let allowed = allowed.join(" or ");
        return Err(format!("Handoff supports {name} only as {allowed}"));
    }
    match (name, value) {
        ("host" | "hostaddr" | "port", list) => {
            Ok(list.split(',').map(|each| pair(name, each)).collect())
        }
        ("keepalives_count", _) => Ok(vec![pair("keepalives_retries", value)]),
        ("target_session_attrs", "any") => Ok(Vec::new()),
        ("target_session_attrs", "primary" | "read-write") => Ok(vec![pair(name, "read-write")]),
        ("target_session_attrs", _) => {
            Err("Handoff writes, so target_session_attrs must be any, primary or read-write".into())
        }
        _ if PASSED_ON.contains(&name) => Ok(vec![pair(name, value)]),
        _ => Err(format!(
            "Handoff does not support the parameter {name:.40}; take it out of the URL"
        )),
    }
}

fn unusable(name: &str) -> String {
    format!("the URL's {name} cannot be used; special characters must be percent-encoded")
}
