//! `handoff_removed`: rows that left a mirror although Salesforce did not confirm their deletion.

use handoff_core::failure::Failure;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::super::database::{Database, Statement};
use super::super::refusal::Refusal;
use super::Verifier;

const PRUNE: &str = "DELETE FROM handoff_removed WHERE removed_at < now() - interval '30 days'";
const FIND: &str = "SELECT id FROM handoff_removed WHERE id = ANY($1)";
const ERASE: &str = "DELETE FROM handoff_removed WHERE id = ANY($1) RETURNING id";
/// It writes new files without the deleted rows. `VACUUM FULL` and `CLUSTER` would copy those while any
/// older transaction is open. Being one statement, it never leaves the table unlogged.
const REWRITE: &str = "DO $$ BEGIN
    ALTER TABLE handoff_removed SET UNLOGGED;
    ALTER TABLE handoff_removed SET LOGGED;
END $$";
const FORGET: &str =
    r#"UPDATE handoff_removed SET "row" = "row" - $2 WHERE object = $1 AND "row" ?| $2"#;

/// Makes a `DELETE FROM … AS stored` keep the rows that it removes.
pub(super) fn keeping(delete: &str, object: &str) -> String {
    format!(
        r#"WITH removed AS ({delete} RETURNING stored.*)
        INSERT INTO handoff_removed (id, object, "row") SELECT id, '{object}', to_jsonb(removed.*) FROM removed"#
    )
}

pub(super) async fn prune(database: &Database) -> Result<(), Refusal> {
    database.run(Statement::new(PRUNE)).await.map(drop)
}

/// Takes these columns out of an object's rows.
pub(super) async fn forget(
    database: &Database,
    object: &str,
    columns: &[String],
) -> Result<(), Refusal> {
    let forget = Statement::new(FORGET).bind(object, Type::TEXT);
    database
        .run(forget.bind(columns, Type::TEXT_ARRAY))
        .await
        .map(drop)
}

impl Verifier {
    /// The id of each row that is kept aside for one of these records.
    pub async fn find_kept_aside(&self, ids: &[String]) -> Result<Vec<String>, Failure> {
        let found = ids_from(&self.tables.database, FIND, ids).await?;
        Ok(found.unwrap_or_default())
    }

    /// The same, and takes those rows out of the table and its files.
    pub async fn erase_kept_aside(&self, ids: &[String]) -> Result<Vec<String>, Failure> {
        let database = &self.tables.database;
        let Some(erased) = ids_from(database, ERASE, ids).await? else {
            return Ok(Vec::new());
        };
        match database.run(Statement::new(REWRITE)).await {
            // Only the table's owner may. The rows then stay in its files until a vacuum.
            Err(refusal) if refusal.is(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(erased),
            Err(refusal) => Err(refusal.while_doing("rewrite handoff_removed").into()),
            Ok(_) => Ok(erased),
        }
    }
}

/// `None` if the mirror has not made the table yet.
async fn ids_from(
    database: &Database,
    sql: &str,
    ids: &[String],
) -> Result<Option<Vec<String>>, Refusal> {
    match database
        .run(Statement::new(sql).bind(ids, Type::TEXT_ARRAY))
        .await
    {
        Err(refusal) if refusal.is(&SqlState::UNDEFINED_TABLE) => Ok(None),
        rows => {
            let ids: Result<_, _> = rows?.iter().map(|row| row.try_get(0)).collect();
            Ok(Some(ids?))
        }
    }
}
