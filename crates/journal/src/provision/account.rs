//! The limits that the server puts on the account, and what else takes its room.

use std::collections::BTreeMap;

use handoff_core::config::Config;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Connection, Error, Names, Outage, Result, StreamState};

const STORES: u64 = 7;

/// The account's limits. One of 0 or less is none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Limits {
    max_streams: i64,
    max_consumers: i64,
    max_ack_pending: i64,
    storage_max_stream_bytes: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    pub limits: Limits,
    streams: u64,
    /// Some accounts have limits for each number of replicas, under `R1` and `R3`.
    tiers: BTreeMap<String, Self>,
}

/// A stream that is not this installation's.
pub struct ForeignStream {
    pub name: String,
    pub bytes: u64,
    pub has_limit: bool,
}

impl Limits {
    pub fn largest_stream(&self) -> u64 {
        limit(self.storage_max_stream_bytes).unwrap_or(u64::MAX)
    }
}

fn limit(value: i64) -> Option<u64> {
    (value > 0).then_some(value.unsigned_abs())
}

impl Connection {
    /// A user that may not ask gets an account without limits.
    pub(super) async fn account(&self, config: &Config) -> Result<Account> {
        let mut account: Account = match self.api("INFO", "the account", Value::Null).await {
            Err(Error::Unavailable(Outage::NoReply { .. })) => Account::default(),
            account => account?,
        };
        let tier = account.tiers.remove(&format!("R{}", config.nats.replicas));
        Ok(tier.unwrap_or(account))
    }

    /// Fails with every limit of the account that this configuration cannot live with.
    pub async fn check_account(&self, config: &Config, has_stores: bool) -> Result<()> {
        let Account {
            limits, streams, ..
        } = self.account(config).await?;
        let mut conflicts = Vec::new();
        let mut compare = |needed: u64, allowed: i64, setting: &str, what: &str| {
            if limit(allowed).is_some_and(|allowed| needed > allowed) {
                conflicts.push(format!(
                    "the NATS account's {setting} is {allowed}, but {what} {needed}"
                ));
            }
        };
        if !has_stores {
            let what = "with Handoff's streams it would have";
            compare(streams + STORES, limits.max_streams, "max_streams", what);
        }
        let consumers = config.enabled_routes().count() as u64 * u64::from(config.journal.shards);
        let what = "a consumer for each route and shard makes";
        compare(consumers, limits.max_consumers, "max_consumers", what);
        for (name, route) in config.enabled_routes() {
            let (window, what) = (
                route.window() as u64,
                format!("route {name} has a window of"),
            );
            compare(window, limits.max_ack_pending, "max_ack_pending", &what);
        }
        for (what, size) in [
            ("journal.max_bytes is", config.journal.max_bytes),
            ("hospital.max_bytes is", config.hospital.max_bytes),
        ] {
            let (bytes, allowed) = (size.map_or(0, |it| it.0), limits.storage_max_stream_bytes);
            compare(bytes, allowed, "disk_max_stream_bytes", what);
        }
        if conflicts.is_empty() {
            return Ok(());
        }
        Err(Error::Unsuitable(conflicts.join("; ")))
    }

    /// Of the first page of the account's streams, the largest that is not this installation's.
    pub async fn largest_foreign_stream(&self, names: &Names) -> Result<Option<ForeignStream>> {
        #[derive(Deserialize)]
        struct Page {
            streams: Option<Vec<Listed>>,
        }

        #[derive(Deserialize)]
        struct Listed {
            config: Value,
            state: StreamState,
        }

        let page: Page = self.api("STREAM.LIST", "the account", json!({})).await?;
        let streams = page.streams.into_iter().flatten().map(|it| ForeignStream {
            name: it.config["name"].as_str().unwrap_or_default().to_owned(),
            bytes: it.state.bytes,
            has_limit: it.config["max_bytes"].as_i64() > Some(0),
        });
        let foreign = streams.filter(|stream| !names.is_own_stream(&stream.name));
        Ok(foreign.max_by_key(|stream| stream.bytes))
    }
}
