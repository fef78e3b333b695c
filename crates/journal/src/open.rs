//! The three ways to get a [`Journal`], and noticing that it must be opened again.

use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::timing::scaled;

use crate::installation::Installation;
use crate::names::{CASES, CHECKPOINTS, HOSPITAL, JOURNAL, LEASES, STATE};
use crate::{Connection, Error, Journal, Names, Result, provision};

const CHECK_STORES_EVERY: Duration = Duration::from_secs(3);

impl Journal {
    /// For an edge: makes or updates the stores, opens them, and records the configured routes.
    pub async fn open(connection: &Connection, config: &Config) -> Result<Self> {
        provision::make_or_update(connection, config).await?;
        Self::attach_and_record_routes(connection, config).await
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
            for kind in [JOURNAL, HOSPITAL, CHECKPOINTS, CASES, LEASES, STATE] {
                match installation.stream(kind).settings().await {
                    Err(Error::Missing(_)) => return,
                    Ok(settings) if installation.is_another_journal(&settings) => return,
                    _ => {}
                }
            }
        }
    }
}
