//! The `nats`, `journal` and `hospital` sections.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{TextOrNumber, parsed, positive};
use super::{ConfigError, Located, Period, Setting, Size};
use crate::shards::MAX_SHARDS;

/// How to connect to NATS.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Nats {
    /// One server, or several with commas between. Left out, `handoff run` starts its own.
    pub url: Option<Setting>,
    /// Where the server of `handoff run` keeps its data. Left out: `handoff-data` for `handoff.yaml`.
    pub data_dir: Option<Setting>,
    /// Copies of every stream and bucket: 1, or 3 or 5 on a cluster.
    #[serde(deserialize_with = "parsed")]
    #[schemars(with = "TextOrNumber")]
    pub replicas: u8,
    pub credentials_file: Option<Setting>,
    pub token: Option<Setting>,
    pub user: Option<Setting>,
    pub password: Option<Setting>,
    /// A PEM file of certificate authorities to trust. Setting it makes TLS required.
    pub ca_file: Option<Setting>,
    /// A client certificate, with `key_file`.
    pub cert_file: Option<Setting>,
    pub key_file: Option<Setting>,
    /// Begin with the TLS handshake, for a server that has `handshake_first`.
    pub tls_first: bool,
    /// The JetStream domain that holds Handoff's stores, if that is not the server's own.
    pub domain: Option<Setting>,
}

impl Default for Nats {
    fn default() -> Self {
        Self {
            url: None,
            data_dir: None,
            replicas: 1,
            credentials_file: None,
            token: None,
            user: None,
            password: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            tls_first: false,
            domain: None,
        }
    }
}

impl Nats {
    /// Whether the login identifies a user, whose permissions the server may limit. A token does
    /// not: everyone shares it.
    pub fn names_a_user(&self) -> bool {
        self.user.is_some() || self.credentials_file.is_some() || self.cert_file.is_some()
    }
}

impl Located<Nats> {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if !(1..=5).contains(&self.replicas) {
            return Err(self.error("nats.replicas must be from 1 to 5"));
        }
        if self.replicas > 1 && self.url.is_none() {
            return Err(self.error("nats.replicas above 1 needs a cluster: set nats.url"));
        }
        if let (Some(data_dir), Some(_)) = (&self.data_dir, &self.url) {
            let problem = "data_dir is for the server that `handoff run` starts; remove it, or url";
            return Err(data_dir.error(problem));
        }
        if let (Some(domain), None) = (&self.domain, &self.url) {
            return Err(
                domain.error("the server that `handoff run` starts has no domain; set nats.url")
            );
        }
        let pairs = [
            (&self.user, &self.password, "user and password"),
            (&self.cert_file, &self.key_file, "cert_file and key_file"),
        ];
        for (first, second, names) in pairs {
            Setting::pair(first.as_ref(), second.as_ref(), names)?;
        }
        Ok(())
    }
}

/// The stream that stores captured events until every route has delivered them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    /// How many partitions the journal has. A route has one event in flight in each, or its
    /// window. It is fixed when the journal is made.
    #[serde(deserialize_with = "parsed")]
    #[schemars(with = "TextOrNumber")]
    pub shards: u32,
    /// How long delivered events are kept for replays. With 0, they go after 15 minutes.
    pub retention: Period,
    /// A directory that gets a record of each event, without its values, before the event is
    /// purged.
    pub archive: Option<Setting>,
    /// Left out: the lesser of 10 GiB and half the server's free store.
    pub max_bytes: Option<Size>,
    /// How long the server recognises an event that is journaled again.
    #[serde(deserialize_with = "positive")]
    pub dedupe_window: Period,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            shards: 32,
            retention: Period::seconds(7 * 86_400),
            archive: None,
            max_bytes: None,
            dedupe_window: Period::seconds(72 * 3600),
        }
    }
}

impl Located<Journal> {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            return Err(self.error(format!("journal.shards must be from 1 to {MAX_SHARDS}")));
        }
        if self.dedupe_window.0 < Duration::from_secs(1) {
            return Err(self.error("journal.dedupe_window must be 1s or more"));
        }
        Ok(())
    }
}

/// Where events that cannot be delivered wait.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hospital {
    pub payload: HospitalPayload,
    /// Left out: the lesser of 1 GiB and a twentieth of the server's free store.
    pub max_bytes: Option<Size>,
    /// How long a closed case and its audit trail stay.
    #[serde(deserialize_with = "positive")]
    pub keep_closed: Period,
}

impl Default for Hospital {
    fn default() -> Self {
        Self {
            payload: HospitalPayload::Keep,
            max_bytes: None,
            keep_closed: Period::seconds(30 * 86_400),
        }
    }
}

/// What a case stores of its event and of the target's response.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HospitalPayload {
    /// Store field values and excerpts of responses.
    Keep,
    /// Store neither. A retry reads the record again.
    Ids,
}
