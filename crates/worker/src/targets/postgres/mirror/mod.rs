//! One table for each object, kept equal to the org.

mod change;
mod layout;
mod table;
mod tables;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, Deletes};
use handoff_core::failure::{Class, Failure};
use handoff_core::{ChangeType, Envelope, Incomplete};
use serde_json::Value;

use super::database::Database;
use super::own_tables;
use super::writer::Writer;
use crate::stages::refetch::Refetcher;
use crate::targets::{Context, Delivery, Target};
use change::{Applied, Change};
use tables::Tables;

pub(super) struct Mirror {
    database: Arc<Database>,
    tables: Tables,
    writer: Writer<Change>,
    refetcher: Refetcher,
}

impl Mirror {
    pub fn new(
        database: Arc<Database>,
        settings: &config::Postgres,
        context: &Context<'_>,
    ) -> Self {
        let deletes = settings
            .deletes
            .as_ref()
            .map_or(Deletes::Hard, |deletes| deletes.value);
        Self {
            tables: Tables::new(database.clone(), deletes, &settings.derived, context),
            writer: Writer::new(database.clone()),
            refetcher: Refetcher::new(context.config, context.org),
            database,
        }
    }

    async fn apply(&self, envelope: &Envelope, delivery: &Delivery) -> Result<Applied, Failure> {
        let mut has_looked_again = false;
        loop {
            let table = self.tables.fit_for(envelope).await?;
            if table.has_derived_columns
                && !matches!(
                    envelope.change_type,
                    ChangeType::Refresh | ChangeType::Delete
                )
            {
                return Ok(Applied::NeedsRecord);
            }
            let applied = self
                .writer
                .write(Change::new(&table, envelope)?, delivery)
                .await;
            if !applied
                .as_ref()
                .is_err_and(|failure| failure.class == Class::Outage)
            {
                return applied;
            }
            // Someone may have dropped the table, or one of its columns.
            self.tables.doubt(envelope, &table).await;
            if std::mem::replace(&mut has_looked_again, true) {
                return applied;
            }
        }
    }
}

#[async_trait]
impl Target for Mirror {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        if self.apply(&delivery.envelope, delivery).await? == Applied::NeedsRecord {
            let mut current = Envelope::clone(&delivery.envelope);
            self.refetcher
                .complete(&mut current, Incomplete::Gap, &delivery.lease)
                .await?;
            self.apply(&current, delivery).await?;
        }
        Ok(Value::Null)
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(
            match own_tables::rehearse(&self.database)
                .await
                .map(|(_, found)| found)
            {
                Ok(found) => self.tables.check_derived().await.map(|()| found),
                Err(refusal) => Err(refusal.into()),
            },
        )
    }
}
