//! Reading an object in the order of (SystemModstamp, Id), Recycle Bin included.

use std::collections::HashMap;

use handoff_core::Fields;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::query::LONGEST_PATH;
use super::row::Columns;
use super::{Describe, Row, Selection, soql, unexpected};
use crate::{Error, ErrorKind, Org};

/// The page size when fields are fetched by id after the query. Such rows can run to megabytes.
const MOST_ROWS_BY_ID: usize = 200;

/// The last row that was read, from which paging can go on. It does not expire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub stamp: Timestamp,
    pub id: String,
}

/// Which rows to read. `since` and `until` bound `SystemModstamp`, and are inclusive.
#[derive(Clone, Debug)]
pub struct PageQuery {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub after: Option<Cursor>,
    /// Lowered to [`Describe::rows_per_call`].
    pub limit: usize,
}

/// One page of an object's rows.
#[derive(Clone, Debug)]
pub struct Page {
    pub rows: Vec<Row>,
    /// Where the next page begins, or `None` at the end. A short or empty page is not the end.
    pub next: Option<Cursor>,
}

impl PageQuery {
    pub(super) fn filter(&self, stamp: &str) -> String {
        // Stamps are whole seconds, so a row changed just after `since` may be stamped just before
        // it.
        let whole =
            |at: Timestamp| soql::instant(Timestamp::from_second(at.as_second()).unwrap_or(at));
        let after = self.after.as_ref().map(|after| {
            let at = soql::instant(after.stamp);
            let id = soql::text(&after.id);
            format!("{stamp} >= {at} AND ({stamp} > {at} OR Id > {id})")
        });
        let since = self
            .since
            .map(|since| format!("{stamp} >= {}", whole(since)));
        let until = self
            .until
            .map(|until| format!("{stamp} <= {}", soql::instant(until)));
        let conditions: Vec<String> = [since, until, after].into_iter().flatten().collect();
        if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        }
    }

    fn path(&self, columns: &Columns, limit: usize) -> String {
        let select = columns.select();
        let stamp = columns.stamp;
        let filter = self.filter(stamp);
        let query = format!("{select}{filter} ORDER BY {stamp}, Id LIMIT {limit}");
        soql::path("queryAll", &query)
    }
}

impl Org {
    /// Reads one page. Each page is a query of its own, so its rows are never older than this call.
    pub async fn page(
        &self,
        object: &str,
        query: &PageQuery,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let page = self.described(object, |describe| async move {
            self.page_of(&describe, query, selection).await
        });
        let mut page = page.await?;
        for row in &mut page.rows {
            if row.deleted {
                row.fields = Fields::new();
            }
        }
        Ok(page)
    }

    async fn page_of(
        &self,
        describe: &Describe,
        query: &PageQuery,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let columns = Columns::new(describe, describe.selected(selection))?;
        let mut limit = query.limit.clamp(1, describe.rows_per_call(selection));
        while query.path(&columns, limit).len() <= LONGEST_PATH {
            match self.query_page(&columns, query, limit).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && limit > 1 => {
                    limit = limit.div_ceil(4)
                }
                Err(error) if error.code() == "QUERY_TOO_COMPLICATED" => break,
                outcome => return outcome,
            }
        }
        // There are too many fields for a query: query only the ids, then fetch the fields by id.
        let limit = limit.min(MOST_ROWS_BY_ID);
        let Page { rows, next } = self
            .query_page(&Columns::new(describe, [])?, query, limit)
            .await?;
        let live: Vec<String> = rows
            .iter()
            .filter(|row| !row.deleted)
            .map(|row| row.id.clone())
            .collect();
        let full = self.read(&columns, &live, limit).await?;
        let mut full: HashMap<String, Row> =
            full.into_iter().map(|row| (row.id.clone(), row)).collect();
        // A row that has gone since the query has a later stamp now, or an entry in the log of
        // deletions.
        let rows = rows.into_iter().filter_map(|row| {
            if row.deleted {
                Some(row)
            } else {
                full.remove(&row.id)
            }
        });
        Ok(Page {
            rows: rows.collect(),
            next,
        })
    }

    async fn query_page(
        &self,
        columns: &Columns<'_>,
        query: &PageQuery,
        limit: usize,
    ) -> Result<Page, Error> {
        let batch = self
            .batch(columns.object, query.path(columns, limit))
            .await?;
        let more = !batch.done || batch.records.len() >= limit;
        let rows: Vec<Row> = batch
            .records
            .into_iter()
            .map(|record| columns.row(record))
            .collect::<Result<_, _>>()?;
        let next = rows.last().filter(|_| more).map(|last| Cursor {
            stamp: last.stamp,
            id: last.id.clone(),
        });
        if next.is_some() && next == query.after {
            return Err(unexpected(
                &format!("query {}", columns.object),
                "repeats the page before",
            ));
        }
        Ok(Page { rows, next })
    }

    /// How many rows paging from `since` would read.
    pub async fn count(&self, object: &str, since: Option<Timestamp>) -> Result<u64, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Counted {
            total_size: u64,
        }
        let describe = self.describe(object).await?;
        let query = PageQuery {
            since,
            until: None,
            after: None,
            limit: 0,
        };
        let filter = query.filter(describe.stamp_field()?);
        let path = soql::path(
            "queryAll",
            &format!("SELECT COUNT() FROM {}{filter}", describe.name),
        );
        let counted: Counted = self.get(&format!("count {object}"), &path).await?;
        Ok(counted.total_size)
    }
}
