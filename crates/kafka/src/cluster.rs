//! From the file's settings to librdkafka's.

use std::fs;

use handoff_core::config::{ConfigError, KafkaCluster, SaslMechanism, Setting};
use rdkafka::ClientConfig;

/// How to reach one cluster. It is not `Debug`, because it holds secrets.
#[derive(Clone)]
pub struct Cluster {
    brokers: Vec<String>,
    settings: ClientConfig,
}

impl Cluster {
    /// Resolves variables and reads files, but does not use the network.
    pub fn new(written: KafkaCluster<'_>, client_id: &str) -> Result<Self, ConfigError> {
        // This keeps OpenSSL from freeing its state at exit, under librdkafka's running threads.
        openssl_sys::init();
        let brokers = brokers(written)?;
        let mut settings = ClientConfig::new();
        settings
            .set("bootstrap.servers", brokers.join(","))
            .set("client.id", client_id)
            .set("security.protocol", protocol(written)?)
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "2000")
            .set("enable.metrics.push", "false");
        if let Some(ca_file) = written.ca_file {
            settings.set("ssl.ca.pem", pem(ca_file, "CERTIFICATE")?);
        }
        let files = Setting::pair(
            written.cert_file,
            written.key_file,
            "cert_file and key_file",
        )?;
        if let Some((cert_file, key_file)) = files {
            settings
                .set("ssl.certificate.pem", pem(cert_file, "CERTIFICATE")?)
                .set("ssl.key.pem", pem(key_file, "PRIVATE KEY")?);
        }
        if let Some(sasl) = written.sasl {
            let mechanism = match sasl.mechanism {
                SaslMechanism::Plain => "PLAIN",
                SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
                SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            settings
                .set("sasl.mechanism", mechanism)
                .set("sasl.username", sasl.user.secret()?.expose())
                .set("sasl.password", sasl.password.secret()?.expose());
        }
        Ok(Self { brokers, settings })
    }

    /// Whether the two name a broker in common. If not, they may still be one cluster.
    pub fn is_same_as(&self, other: KafkaCluster<'_>) -> bool {
        brokers(other).is_ok_and(|others| others.iter().any(|it| self.brokers.contains(it)))
    }

    pub(crate) fn settings(&self) -> ClientConfig {
        self.settings.clone()
    }
}

fn brokers(written: KafkaCluster<'_>) -> Result<Vec<String>, ConfigError> {
    let mut brokers = Vec::new();
    for setting in &written.brokers.value {
        for broker in setting.resolve()?.split(',').map(str::trim) {
            if !is_address(broker) {
                return Err(setting.error("write a broker as host:port, such as kafka:9092"));
            }
            brokers.push(broker.to_owned());
        }
    }
    if brokers.is_empty() {
        return Err(written.brokers.error("name at least one broker"));
    }
    Ok(brokers)
}

fn is_address(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
    text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && host.chars().all(is_allowed) && port.parse::<u16>().is_ok()
    })
}

fn protocol(written: KafkaCluster<'_>) -> Result<&'static str, ConfigError> {
    let has_files = written.ca_file.or(written.cert_file).is_some();
    let has_sasl = written.sasl.is_some();
    let has_tls = match written.tls {
        Some(tls) if !tls.value && has_files => {
            return Err(tls.error("ca_file and cert_file need TLS; remove them, or this"));
        }
        Some(tls) => tls.value,
        None => has_files || has_sasl,
    };
    Ok(match (has_sasl, has_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    })
}

fn pem(file: &Setting, holding: &str) -> Result<String, ConfigError> {
    let bytes = file.file(fs::read)?;
    let text = String::from_utf8_lossy(&bytes);
    if text.contains("ENCRYPTED") {
        return Err(file.error("this key has a passphrase; remove it with `openssl pkey`"));
    }
    if !text.contains(&format!("{holding}-----")) {
        return Err(file.error(format!("this is not a PEM file with a {holding}")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
