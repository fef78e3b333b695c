//! `handoff_removed`: rows that left a mirror although Salesforce did not confirm their deletion.

use tokio_postgres::types::Type;

use super::super::database::{Database, Statement};
use super::super::refusal::Refusal;

const PRUNE: &str = "DELETE FROM handoff_removed WHERE removed_at < now() - interval '30 days'";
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
