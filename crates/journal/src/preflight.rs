//! What `handoff check` asks of a server before there is a journal.

use handoff_core::config::Config;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::provision::make_stream;
use crate::stream::Stream;
use crate::{Connection, Names, Result};

impl Connection {
    /// How many messages one of the user's streams holds.
    pub async fn messages_in(&self, stream: &str) -> Result<u64> {
        Ok(Stream {
            connection: self.clone(),
            name: stream.to_owned(),
        }
        .state()
        .await?
        .messages)
    }

    /// Makes an empty stream with the configured limits and replicas, and deletes it again.
    pub async fn try_storage(&self, config: &Config) -> Result<()> {
        let stream = Stream {
            connection: self.clone(),
            name: Names(config.name.to_string()).store("check"),
        };
        let limits = [config.journal.max_bytes, config.hospital.max_bytes];
        let bytes: u64 = limits
            .iter()
            .map(|limit| limit.map_or(16 << 20, |size| size.0))
            .sum();
        let settings = json!({"name": stream.name, "storage": "file", "max_bytes": bytes, "num_replicas": config.nats.replicas});
        make_stream(&stream, "STREAM.CREATE", settings).await?;
        stream
            .api::<IgnoredAny>("STREAM.DELETE", Value::Null)
            .await
            .map(drop)
    }
}
