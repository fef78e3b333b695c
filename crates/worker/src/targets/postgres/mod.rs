//! PostgreSQL: a mirror of the records, or the user's statement for each event.

mod address;
mod database;
mod event_keys;
mod fence;
mod mirror;
mod org_pin;
mod own_tables;
mod refusal;
mod sql;
mod tls;
mod url;
mod values;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{self, ConfigError};

use super::Kind;
use super::contract::{Context, Pacing};
use super::driver::{Driver, drive};
use crate::batch::BatchLimits;
use database::Database;
pub(crate) use mirror::Keeper;
pub use mirror::{Verifier, VerifyOptions};

/// One transaction at a time, each with all the events that have gathered meanwhile.
const PACING: Pacing = Pacing {
    batch: Some(BatchLimits {
        size: 1024,
        linger: Duration::ZERO,
        more_lingers: 0,
        calls: 1,
    }),
    rate: None,
    concurrency: Some(NonZeroU16::MIN),
    // The fence keeps a late transaction out.
    settle: None,
};

/// Whose rows these are in Handoff's own tables, which several installations and routes may share.
#[derive(Clone)]
struct Identity {
    installation: String,
    route: String,
}

impl Kind for config::Postgres {
    fn jq(&self) -> Result<super::Jq, ConfigError> {
        let mut jq = super::Jq::default();
        for param in &self.params {
            jq.over_body
                .push(param.text(std::fs::read_to_string)?.value);
        }
        Ok(jq)
    }

    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        let database = Arc::new(Database::new(self, context)?);
        Ok(match &self.sql {
            Some(sql) => drive(sql::Sql::new(database, sql, &self.params)?),
            None => drive(mirror::Mirror::new(database, self, context)),
        })
    }
}
