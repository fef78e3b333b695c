//! Reading an object in the order of (SystemModstamp, Id), Recycle Bin included.

use std::collections::HashMap;

use handoff_core::Fields;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::query::LONGEST_PATH;
use super::row::Columns;
use super::{Describe, Row, Selection, soql, unexpected};
use crate::{Error, ErrorKind, Org};

/// The fields of a row may run to megabytes, and a page that is completed by id takes several replies.
const MOST_ROWS_BY_ID: usize = 200;

/// The last row that was read. It does not expire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub stamp: Timestamp,
    pub id: String,
}

/// Both times are inclusive.
#[derive(Clone, Debug)]
pub struct PageQuery {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub after: Option<Cursor>,
    /// Lowered to [`Describe::rows_per_call`].
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub rows: Vec<Row>,
    /// Only its absence marks the end. A page before the end may be short, or empty.
    pub next: Option<Cursor>,
}

impl PageQuery {
    pub(super) fn filter(&self, stamp: &str) -> String {
        // Stamps are whole seconds, so a row changed just after `since` may be stamped just before it.
        let whole =
            |at: Timestamp| soql::instant(Timestamp::from_second(at.as_second()).unwrap_or(at));
        let after = self.after.as_ref().map(|after| {
            let (at, id) = (soql::instant(after.stamp), soql::text(&after.id));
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
        let (select, stamp) = (columns.select(), columns.stamp);
        soql::path(
            "queryAll",
            &format!(
                "{select}{} ORDER BY {stamp}, Id LIMIT {limit}",
                self.filter(stamp)
            ),
        )
    }
}

impl Org {
    /// Each page is a query of its own, so it is never older than this call.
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
        page.rows
            .iter_mut()
            .filter(|row| row.deleted)
            .for_each(|row| row.fields = Fields::new());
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
        // The fields do not fit a query, so it finds only the ids.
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
        // A row that has gone since the query has a later stamp now, or an entry in the log of deletions.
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
        let filter = PageQuery {
            since,
            until: None,
            after: None,
            limit: 0,
        }
        .filter(describe.stamp_field()?);
        let path = soql::path(
            "queryAll",
            &format!("SELECT COUNT() FROM {}{filter}", describe.name),
        );
        Ok(self
            .get::<Counted>(&format!("count {object}"), &path)
            .await?
            .total_size)
    }
}
