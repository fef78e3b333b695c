//! PostgreSQL: a mirror of the records, or the user's statement for each event.

mod address;
mod database;
mod event_keys;
mod fence;
mod mirror;
mod own_tables;
mod refusal;
mod sql;
mod tls;
mod values;
mod writer;

use std::sync::Arc;

use handoff_core::config::{self, ConfigError};

use super::{Context, Target};
use database::Database;

/// Whose rows these are in Handoff's own tables, which several installations and routes may share.
#[derive(Clone)]
struct Identity {
    installation: String,
    route: String,
}

pub(super) fn build(
    settings: &config::Postgres,
    context: &Context<'_>,
) -> Result<Box<dyn Target>, ConfigError> {
    let identity = Identity {
        installation: context.config.name.to_string(),
        route: context.name.to_owned(),
    };
    let database = Arc::new(Database::new(settings, identity)?);
    Ok(match &settings.sql {
        Some(sql) => Box::new(sql::Sql::new(database, sql, &settings.params)?),
        None => Box::new(mirror::Mirror::new(database, settings, context)),
    })
}
