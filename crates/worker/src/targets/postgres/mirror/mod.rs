//! One table for each object, kept equal to the org.

mod change;
mod layout;
mod table;
mod tables;

use std::sync::Arc;

use async_trait::async_trait;

use handoff_core::config::{self, Deletes};
use handoff_core::failure::{Class, Failure};
use serde_json::Value;

use super::super::contract::{Answer, Context, Pacing, Prepared, Reply, Target};
use super::super::delivery::Delivery;
use super::database::Database;
use super::fence::Fence;
use super::{PACING, own_tables};
use change::{Applied, Change};
use tables::Tables;

pub(super) struct Mirror {
    database: Arc<Database>,
    fence: Fence,
    tables: Tables,
}

/// An event, and what it does to its row.
pub(super) struct RowWrite {
    delivery: Arc<Delivery>,
    change: Change,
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
        let tables = Tables::new(database.clone(), deletes, &settings.derived, context);
        Self {
            database,
            fence: Fence::default(),
            tables,
        }
    }

    /// Commits the changes. After an outage their tables are looked at again before their next
    /// use, since someone may have dropped a table or one of its columns.
    async fn commit(&self, writes: &[&RowWrite]) -> Result<Vec<Applied>, Failure> {
        let changes: Vec<&Change> = writes.iter().map(|write| &write.change).collect();
        let shards: Vec<_> = writes.iter().map(|write| &write.delivery.shard).collect();
        let commit = async {
            let transaction = self.fence.enter(&self.database, shards).await?;
            Ok(change::commit(transaction, &changes).await?)
        };
        let applied: Result<_, Failure> = commit.await;
        if applied.as_ref().is_err_and(is_outage) {
            for write in writes {
                self.tables
                    .forget(&write.delivery.envelope, &write.change.table)
                    .await;
            }
        }
        applied
    }

    /// Commits the same events, as changes to their tables as those are now.
    async fn commit_afresh(&self, writes: &[&RowWrite]) -> Result<Vec<Applied>, Failure> {
        let mut fresh = Vec::new();
        for RowWrite { delivery, .. } in writes {
            let table = self.tables.fit_for(&delivery.envelope).await?;
            let change = Change::new(&table, &delivery.envelope)?;
            fresh.push(RowWrite {
                delivery: delivery.clone(),
                change,
            });
        }
        self.commit(&Vec::from_iter(&fresh)).await
    }

    async fn rehearse(&self) -> Result<String, Failure> {
        let (_, found) = own_tables::rehearse(&self.database).await?;
        self.tables.check_derived().await?;
        Ok(found)
    }
}

fn is_outage(failure: &Failure) -> bool {
    failure.class == Class::Outage
}

#[async_trait]
impl Target for Mirror {
    type Item = RowWrite;

    fn pacing(&self) -> Pacing {
        PACING
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Prepared<RowWrite>, Failure> {
        let envelope = &delivery.envelope;
        let table = self.tables.fit_for(envelope).await?;

        let change = Change::new(&table, envelope)?;
        Ok(Prepared::Ready(RowWrite {
            delivery: delivery.clone(),
            change,
        }))
    }

    async fn send(&self, writes: &[&RowWrite]) -> Result<Vec<Reply>, Failure> {
        let mut applied = self.commit(writes).await;
        if applied.as_ref().is_err_and(is_outage) {
            applied = self.commit_afresh(writes).await;
        }
        let reply = |applied| match applied {
            Applied::Done => Ok(Answer::Accepted(Value::Null)),
            Applied::NeedsRecord => Ok(Answer::NeedsRecord),
        };
        Ok(applied?.into_iter().map(reply).collect())
    }

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(self.rehearse().await)
    }
}
