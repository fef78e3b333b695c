//! The three ways to get a [`Journal`], and noticing that it must be opened again.

use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::timing::scaled;
use serde_json::json;

use crate::installation::Installation;
use crate::names::{BLOBS, CASES, CHECKPOINTS, HOSPITAL, JOURNAL, LEASES, STATE};
use crate::provision::IfGone;
use crate::{Connection, Error, History, Journal, Names, Result, provision};

const CHECK_STORES_EVERY: Duration = Duration::from_secs(3);
/// A server that is full can still have room for a few small messages.
const TEST_BYTES: usize = 64 << 10;

impl Journal {
    /// For an edge: makes or updates the stores, opens them, and records the configured routes.
    ///
    /// It fails with [`Error::Gone`] if a store that has held data is missing.
    pub async fn open(connection: &Connection, config: &Config) -> Result<Self> {
        provision::make_or_update(connection, config, IfGone::Refuse(History::Unknown)).await?;
        Self::attach_and_record_routes(connection, config).await
    }

    /// For an operator: like [`Journal::open`], but it makes the stores that are gone again. If the
    /// server has files of theirs that it could not open, it erases those.
    pub async fn remake(connection: &Connection, config: &Config) -> Result<Self> {
        provision::make_or_update(connection, config, IfGone::Remake).await?;
        Self::attach(connection, config).await
    }

    /// The kinds of the stores that have held data, and are missing.
    pub async fn gone_stores(
        connection: &Connection,
        config: &Config,
        history: History,
    ) -> Result<Vec<&'static str>> {
        provision::gone_stores(connection, config, history).await
    }

    /// Fails with [`Error::Gone`] if there are any such stores.
    pub async fn refuse_gone(
        connection: &Connection,
        config: &Config,
        history: History,
    ) -> Result<()> {
        provision::refuse_gone(connection, config, history).await
    }

    /// Whether any source has a checkpoint, by which an edge would notice a new journal.
    pub async fn has_checkpoints(connection: &Connection, config: &Config) -> Result<bool> {
        let stream = Names(config.name.to_string()).stream(CHECKPOINTS);
        match connection.messages_in(&stream).await {
            Err(Error::Missing(_)) => Ok(false),
            messages => Ok(messages? > 0),
        }
    }

    /// Finds out whether the server stores anything, with a value that expires at once.
    pub async fn try_write(&self) -> Result<()> {
        let bytes = TEST_BYTES.min(self.connection().client.max_payload() / 2);
        let value = json!({"padding": " ".repeat(bytes)});
        let state = self.0.installation.bucket(STATE);
        // An operator's NATS user may write under `reconcile`. No request has so short a key.
        state
            .put_expiring("reconcile.test", &value, Duration::ZERO)
            .await
    }

    /// For a worker: like [`Journal::open`], but the stores must exist. Whoever may update a stream
    /// can also empty it, so a worker's NATS user is not given that right.
    pub async fn join(connection: &Connection, config: &Config) -> Result<Self> {
        provision::require(connection, config).await?;
        Self::attach_and_record_routes(connection, config).await
    }

    /// For an operator's command: opens stores that exist, and changes nothing.
    pub async fn attach(connection: &Connection, config: &Config) -> Result<Self> {
        let names = Names(config.name.to_string());
        Installation::read(connection, names).await.map(Self::new)
    }

    async fn attach_and_record_routes(connection: &Connection, config: &Config) -> Result<Self> {
        let journal = Self::attach(connection, config).await?;
        journal.check_shards(config)?;
        journal.routes().record_all(config).await?;
        Ok(journal)
    }

    /// Refuses a configuration whose number of shards is not the journal's.
    pub fn check_shards(&self, config: &Config) -> Result<()> {
        let shards = self.shards();
        if shards == config.journal.shards {
            return Ok(());
        }
        let name = &config.name;
        let why = format!(
            "journal {name} was made with {shards} shards, and that cannot change; \
             set journal.shards to {shards}"
        );
        Err(config.journal.error(why).into())
    }

    /// Waits until a store has been deleted or NATS has been rebuilt. The journal must then be
    /// opened again.
    pub async fn replaced(&self) {
        let installation = &self.0.installation;
        loop {
            tokio::time::sleep(scaled(CHECK_STORES_EVERY)).await;
            for kind in [JOURNAL, HOSPITAL, BLOBS, CHECKPOINTS, CASES, LEASES, STATE] {
                match installation.stream(kind).settings().await {
                    Err(Error::Missing(_)) => return,
                    Ok(settings) if installation.is_another_journal(&settings) => return,
                    _ => {}
                }
            }
        }
    }
}
