//! One table for each object, kept equal to the org.

mod catalog;
mod change;
mod check;
mod field_texts;
mod fitness;
mod keeper;
mod kept_aside;
mod layout;
mod row_size;
mod table;
mod tables;
mod verify;
mod wanted;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config;
use handoff_core::failure::{Class, Failure};
use serde_json::Value;

use super::super::contract::{Answer, Context, Pacing, Reply, Target};
use super::super::delivery::Delivery;
use super::PACING;
use super::database::Database;
use super::fence::Fence;
use change::{Applied, Change};
use field_texts::FieldTexts;
pub(crate) use keeper::Keeper;
use tables::Tables;
pub use verify::{Verifier, VerifyOptions};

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
        let tables = Tables::new(database.clone(), settings, context);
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
            change::commit(transaction, &changes)
                .await
                .map_err(row_size::explain)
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
        for write in writes {
            fresh.push(self.prepare(&write.delivery).await?);
        }
        self.commit(&Vec::from_iter(&fresh)).await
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

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<RowWrite, Failure> {
        let json = delivery.envelope.fields.json();
        let fields = FieldTexts::of(&json)?;
        let table = self.tables.fit_for(delivery, &fields).await?;
        let change = Change::new(&table, &delivery.envelope, &fields)?;
        Ok(RowWrite {
            delivery: delivery.clone(),
            change,
        })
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
        Some(check::check(&self.tables).await)
    }
}
