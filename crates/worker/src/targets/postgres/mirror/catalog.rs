//! What PostgreSQL's catalog says of one table.

use std::collections::BTreeMap;

use tokio_postgres::types::Type;

use super::super::database::{Statement, Transaction};
use super::super::refusal::Refusal;
use super::super::values::quoted;
use super::layout;

const RELATION: &str = "SELECT relkind IN ('r', 'p'),
        oid || '/' || coalesce(
            (SELECT md5(string_agg(pg_relation_filenode(relid)::text, ',' ORDER BY relid)) FROM pg_partition_tree(oid)),
            relfilenode::text),
        pg_has_role(relowner, 'USAGE'),
        ARRAY(SELECT right_ FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) right_
                WHERE NOT has_any_column_privilege(pg_class.oid, right_)
            UNION ALL SELECT 'DELETE' WHERE NOT has_table_privilege(pg_class.oid, 'DELETE')),
        row_security_active(oid) AND NOT EXISTS (SELECT FROM pg_policy
            WHERE polrelid = pg_class.oid AND polpermissive AND polcmd IN ('*', 'a')
                AND EXISTS (SELECT FROM unnest(polroles) role_ WHERE role_ = 0 OR pg_has_role(role_, 'USAGE'))),
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgtype & 7 = 7)
    FROM pg_class WHERE oid = to_regclass($1)";

const COLUMNS: &str = "SELECT attname::text, attnum, format_type(atttypid, NULL), atttypmod,
        col_description(attrelid, attnum),
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indnkeyatts = 1 AND indkey[0] = attnum
            AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL),
        attnotnull AND NOT atthasdef AND attidentity = '',
        attgenerated <> '' OR attidentity = 'a'
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

/// A table that may or may not exist.
pub(super) struct Catalog {
    /// Quoted, and with its schema, so that a built-in type of the same name cannot hide its row type.
    pub name: String,
    pub relation: Option<Relation>,
    pub columns: BTreeMap<String, Existing>,
}

pub(super) struct Relation {
    /// False for a view, an index and the like.
    pub is_table: bool,
    /// Changes when it is truncated, rewritten or made again.
    pub storage: String,
    pub is_ours_to_alter: bool,
    pub lacking_privileges: Vec<String>,
    /// Row security is on, and no policy lets this user insert.
    pub forbids_inserts: bool,
    pub has_before_insert_trigger: bool,
}

/// A column that the table has already.
pub(super) struct Existing {
    pub number: i16,
    pub column_type: String,
    /// For `varchar(n)` and `char(n)`, `n`.
    pub length: Option<i32>,
    pub comment: Option<String>,
    /// `ON CONFLICT` can name it.
    pub is_key: bool,
    /// It is `NOT NULL`, and has no default.
    pub needs_value: bool,
    pub is_generated: bool,
}

impl Catalog {
    pub async fn read(
        transaction: &Transaction<'_>,
        schema: &str,
        object: &str,
    ) -> Result<Self, Refusal> {
        let name = format!("{}.{}", quoted(schema), quoted(&layout::name(object)));
        let about = |text| Statement::new(text).bind(&name, Type::TEXT);
        let mut relation = None;
        if let Some(row) = transaction.query(&about(RELATION)).await?.first() {
            relation = Some(Relation {
                is_table: row.try_get(0)?,
                storage: row.try_get(1)?,
                is_ours_to_alter: row.try_get(2)?,
                lacking_privileges: row.try_get(3)?,
                forbids_inserts: row.try_get(4)?,
                has_before_insert_trigger: row.try_get(5)?,
            });
        }
        let mut columns = BTreeMap::new();
        for row in transaction.query(&about(COLUMNS)).await? {
            // The modifier counts a header of 4 bytes, and is -1 if there is no limit.
            let modifier: i32 = row.try_get(3)?;
            let column = Existing {
                number: row.try_get(1)?,
                column_type: row.try_get(2)?,
                length: (modifier >= 4).then_some(modifier - 4),
                comment: row.try_get(4)?,
                is_key: row.try_get(5)?,
                needs_value: row.try_get(6)?,
                is_generated: row.try_get(7)?,
            };
            columns.insert(row.try_get(0)?, column);
        }
        Ok(Self {
            name,
            relation,
            columns,
        })
    }
}

/// The comment on a column that Handoff made. It also says which type Handoff chose.
pub(super) fn mark(field: &str, column_type: &str) -> String {
    format!("{field}{MARK}{column_type}")
}

const MARK: &str = ", mirrored by Handoff as ";

impl Existing {
    /// The field that Handoff made this column for, if it did.
    pub fn marked_field(&self) -> Option<&str> {
        let (field, _) = self.comment.as_ref()?.split_once(MARK)?;
        Some(field)
    }

    /// Whether it still has the type that Handoff gave it. Any other type is the user's.
    pub fn has_our_type(&self, field: &str) -> bool {
        self.comment == Some(mark(field, &self.column_type))
    }
}
