//! Keeps two orgs from being mirrored into one schema. A sandbox has the same ids as its production
//! org, so each would overwrite the other's rows.

use handoff_core::failure::Failure;
use handoff_journal::Journal;
use tokio_postgres::types::Type;

use super::database::{Database, Statement, Transaction};
use super::own_tables;
use super::refusal::Refusal;
use super::values::quoted;
use crate::stages::store_failure;

const MOVE: &str =
    "WITH old AS (DELETE FROM handoff_org), fenced AS (UPDATE handoff_shards SET tenure = '')
    INSERT INTO handoff_org VALUES ($1, ARRAY[$2])";
const JOIN: &str = "UPDATE handoff_org SET journals = journals || $2 WHERE org = $1";

/// The org whose records a mirror would write.
pub(super) struct Writer {
    pub org: String,
    /// Unknown to `handoff check`.
    pub journal: Option<String>,
}

impl Writer {
    pub async fn of(journal: &Journal) -> Result<Self, Failure> {
        let org = journal.sources().pinned_org().await;
        let unknown = || Failure::outage("no edge has recorded the journal's org yet");
        Ok(Self {
            org: org.map_err(store_failure)?.ok_or_else(unknown)?,
            journal: Some(journal.id().to_owned()),
        })
    }

    /// Begins a transaction in which Handoff's own tables exist and the schema belongs to this org.
    pub async fn enter<'a>(
        &self,
        database: &'a Database,
    ) -> Result<(Transaction<'a>, String), Refusal> {
        let (transaction, schema) = own_tables::provide(database).await?;
        self.pin(&transaction, &schema).await?;
        Ok((transaction, schema))
    }

    /// The pin follows a journal that has written here and has since adopted another org. When it
    /// moves, every worker has to claim its shards again, and so comes by here.
    async fn pin(&self, transaction: &Transaction<'_>, schema: &str) -> Result<(), Refusal> {
        let pinned = Statement::new("SELECT org, journals FROM handoff_org");
        let mut change = MOVE;
        if let Some(row) = transaction.query(&pinned).await?.first() {
            let org: &str = row.try_get(0)?;
            let journals: Vec<String> = row.try_get(1)?;
            let has_written = self
                .journal
                .as_ref()
                .is_some_and(|id| journals.contains(id));
            match (org == self.org, has_written) {
                (true, true) => return Ok(()),
                (true, false) => change = JOIN,
                (false, true) => {}
                (false, false) => return Err(self.refusal(schema, org)),
            }
        }
        if let Some(journal) = &self.journal {
            let change = Statement::new(change).bind(&self.org, Type::TEXT);
            transaction.query(&change.bind(journal, Type::TEXT)).await?;
        }
        Ok(())
    }

    fn refusal(&self, schema: &str, pinned: &str) -> Refusal {
        Refusal::Outage(format!(
            "schema {schema} mirrors org {pinned}, and this is org {}; give the route another `schema`, or \
             stop the other mirror and hand the tables over with DELETE FROM {}.handoff_org",
            self.org,
            quoted(schema)
        ))
    }
}
