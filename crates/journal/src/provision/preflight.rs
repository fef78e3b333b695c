//! What `handoff check` asks of a server before there is a journal.

use handoff_core::config::Config;
use serde_json::json;

use super::plan::{Change, MIB};
use crate::nats::Stream;
use crate::{Connection, Names, Result};

/// The room that is asked for in place of a limit that the configuration does not name.
const SMALL_STORE: u64 = 16 * MIB;

impl Connection {
    /// How many messages one of the user's streams holds.
    pub async fn messages_in(&self, stream: &str) -> Result<u64> {
        let state = Stream::new(self, stream).state().await?;
        Ok(state.messages)
    }

    /// Makes an empty stream with the configured limits and replicas, and deletes it again.
    pub async fn try_storage(&self, config: &Config) -> Result<()> {
        let names = Names(config.name.to_string());
        let stream = Stream::new(self, names.prefixed("check"));
        let limits = [config.journal.max_bytes, config.hospital.max_bytes];
        let bytes: u64 = limits
            .iter()
            .map(|limit| limit.map_or(SMALL_STORE, |size| size.0))
            .sum();
        let largest = self.account(config).await?.limits.largest_stream();
        let settings = json!({ "name": stream.name, "storage": "file", "max_bytes": bytes.min(largest),
            "num_replicas": config.nats.replicas,
        });
        Change::Create(settings).apply(&stream).await?;
        stream.delete().await
    }
}
