//! Reading an object a page at a time, Recycle Bin included.
//!
//! Pages are in the order of (stamp, id). If the stamp cannot be filtered and sorted by, they are in
//! the order of id.

use std::collections::HashMap;

use handoff_core::Fields;
use handoff_core::position::Narrowing;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::query::fits;
use super::row::Columns;
use super::{Describe, Row, Selection, soql, unexpected};
use crate::{Error, ErrorKind, Org};

/// Windows are measured from here in a read that has no start: 1999, when Salesforce was founded.
const EARLIEST: Timestamp = Timestamp::constant(915_148_800, 0);
/// A timeout takes two minutes, so the window shrinks fast.
const SHRINK_BY: i64 = 8;

/// The last row that was read, from which paging can go on. It does not expire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub stamp: Timestamp,
    /// Empty if every row with this stamp has been read.
    pub id: String,
}

/// Which rows to read.
#[derive(Clone, Debug, Default)]
pub struct PageQuery {
    /// The earliest stamp.
    pub since: Option<Timestamp>,
    pub after: Option<Cursor>,
    /// Lowered to [`Describe::rows_per_call`].
    pub limit: usize,
    /// From the page before.
    pub narrowing: Option<Narrowing>,
}

/// One page of an object's rows.
#[derive(Clone, Debug)]
pub struct Page {
    pub rows: Vec<Row>,
    /// The query of the next page, or `None` at the end. A short or empty page is not the end.
    pub next: Option<PageQuery>,
}

impl PageQuery {
    fn start(&self) -> Timestamp {
        let after = self.after.as_ref().map(|after| after.stamp);
        after.max(self.since).unwrap_or(EARLIEST)
    }

    /// Where a narrowed query ends. The last window has no end, since a record that changes before
    /// it is read moves ahead, and must still be read.
    fn until(&self, describe: &Describe, now: Timestamp) -> Option<Timestamp> {
        let span = SignedDuration::from_secs(self.narrowing?.seconds);
        let until = whole_second(self.start()).checked_add(span).ok()?;
        (until < now && describe.ordered_stamp().is_some()).then_some(until)
    }

    pub(super) fn filter(&self, describe: &Describe, until: Option<Timestamp>) -> String {
        let mut conditions = Vec::new();
        if let Some(stamp) = describe.stamp().filter(|stamp| stamp.filterable) {
            let stamp = &stamp.name;
            // A row changed just after `since` may be stamped just before it.
            let since = self.since.map(|since| soql::instant(whole_second(since)));
            conditions.extend(since.map(|since| format!("{stamp} >= {since}")));
            conditions.extend(until.map(|until| format!("{stamp} <= {}", soql::instant(until))));
        }
        conditions.extend(self.after.as_ref().map(|after| {
            let at = soql::instant(after.stamp);
            let id = soql::text(&after.id);
            match describe.ordered_stamp() {
                Some(stamp) if after.id.is_empty() => format!("{stamp} > {at}"),
                Some(stamp) => format!("{stamp} >= {at} AND ({stamp} > {at} OR Id > {id})"),
                None => format!("Id > {id}"),
            }
        }));
        if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        }
    }

    /// The same query, asking less. First the window shrinks, then the fields are left to a read by
    /// id, and last the page shrinks. `None` if nothing is left to give up.
    fn narrowed(&self, describe: &Describe, rows: usize, now: Timestamp) -> Option<Self> {
        let until = self.until(describe, now).unwrap_or(now);
        let window = until.duration_since(whole_second(self.start())).as_secs();
        let can_shrink = window > 1 && describe.ordered_stamp().is_some();
        let was_by_id = self.narrowing.is_some_and(|it| it.by_id);
        let rows = if can_shrink || !was_by_id {
            rows
        } else {
            rows / 4
        };
        let narrowing = Narrowing {
            seconds: (window / SHRINK_BY).max(1),
            by_id: self.narrowing.is_some() || !can_shrink,
            rows,
        };
        (rows > 0).then(|| Self {
            narrowing: Some(narrowing),
            ..self.clone()
        })
    }

    /// The query that follows a window's last row. The window grows where there is little to read.
    fn after_window(&self, until: Timestamp, rows_read: usize) -> Self {
        let is_whole_window = self.after.as_ref().is_none_or(|after| after.id.is_empty());
        let mut next = self.after(until, String::new());
        if let Some(narrowing) = &mut next.narrowing
            && is_whole_window
            && rows_read <= narrowing.rows / 2
        {
            narrowing.seconds = narrowing.seconds.saturating_mul(2);
        }
        next
    }

    fn after(&self, stamp: Timestamp, id: String) -> Self {
        Self {
            after: Some(Cursor { stamp, id }),
            ..self.clone()
        }
    }
}

/// Stamps are in whole seconds.
fn whole_second(at: Timestamp) -> Timestamp {
    Timestamp::from_second(at.as_second()).unwrap_or(at)
}

impl Org {
    /// Reads one page. Each page is a query of its own, so its rows are never older than this call.
    /// If the query times out, the page is empty, and the next asks for less.
    pub async fn page(
        &self,
        object: &str,
        query: &PageQuery,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let page = self.described(object, |describe| async move {
            let most = query
                .narrowing
                .map_or(usize::MAX, |narrowing| narrowing.rows);
            let most = most.min(describe.rows_per_call(selection));
            let limit = query.limit.min(most).max(1);
            match self.page_of(&describe, query, selection, limit).await {
                Err(error) if error.is_timeout() => {
                    let next = query.narrowed(&describe, most, self.now()).ok_or(error)?;
                    tracing::info!("a query of {object} timed out; the next asks for less");
                    Ok(Page {
                        rows: Vec::new(),
                        next: Some(next),
                    })
                }
                page => page,
            }
        });
        let mut page = page.await.map_err(Error::with_reason)?;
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
        mut limit: usize,
    ) -> Result<Page, Error> {
        let is_narrowed_to_ids = query.narrowing.is_some_and(|it| it.by_id);
        // A page that is picked from all rows is mostly thrown away, so its query asks for little.
        let is_picked = query.since.is_some() && describe.stamp().is_some_and(|it| !it.filterable);
        while !is_narrowed_to_ids && !is_picked && !describe.is_read_by_id(selection) {
            let step = describe.learned.simplification();
            match self
                .query_page(describe, &describe.columns(selection), query, limit)
                .await
            {
                Err(error) if error.kind() == ErrorKind::TooLarge && limit > 1 => {
                    limit = limit.div_ceil(4)
                }
                Err(error) if error.is_too_complicated() => describe.learned.simplify_beyond(step),
                outcome => return outcome,
            }
        }
        let mut page = self
            .query_page(describe, &Columns::new(describe, []), query, limit)
            .await?;
        if is_picked {
            page.rows
                .retain(|row| Some(row.stamp) >= query.since.map(whole_second));
        }
        self.fill(describe, selection, query, page).await
    }

    /// Reads the fields of a page of ids. The page is cut short if they are too much for one call.
    async fn fill(
        &self,
        describe: &Describe,
        selection: &Selection,
        query: &PageQuery,
        mut page: Page,
    ) -> Result<Page, Error> {
        let full = loop {
            let live = page.rows.iter().filter(|row| !row.deleted);
            let live: Vec<String> = live.map(|row| row.id.clone()).collect();
            match self.read(describe, selection, &live).await {
                Err(error) if error.is_too_much() && page.rows.len() > 1 => {
                    page.rows.truncate(page.rows.len().div_ceil(4));
                    page.next = page
                        .rows
                        .last()
                        .map(|last| query.after(last.stamp, last.id.clone()));
                }
                full => break full?,
            }
        };
        let mut full: HashMap<String, Row> =
            full.into_iter().map(|row| (row.id.clone(), row)).collect();
        // A row that has gone since the query has an entry in the log of deletions.
        let rows = page.rows.into_iter().filter_map(|row| {
            if row.deleted {
                Some(row)
            } else {
                full.remove(&row.id)
            }
        });
        Ok(Page {
            rows: rows.collect(),
            next: page.next,
        })
    }

    async fn query_page(
        &self,
        describe: &Describe,
        columns: &Columns<'_>,
        query: &PageQuery,
        limit: usize,
    ) -> Result<Page, Error> {
        let until = query.until(describe, self.now());
        let order = describe
            .ordered_stamp()
            .map_or("Id".to_owned(), |stamp| format!("{stamp}, Id"));
        let filter = query.filter(describe, until);
        let soql = format!(
            "{}{filter} ORDER BY {order} LIMIT {limit}",
            columns.select()
        );
        let batch = self.query(describe, &soql).await?;
        let has_more = !batch.done || batch.records.len() >= limit;
        let rows = batch.records.into_iter().map(|record| columns.row(record));
        let rows: Vec<Row> = rows.collect::<Result<_, _>>()?;
        let next = match rows.last().filter(|_| has_more) {
            Some(last) => Some(query.after(last.stamp, last.id.clone())),
            None => until.map(|until| query.after_window(until, rows.len())),
        };
        if next.as_ref().is_some_and(|next| next.after == query.after) {
            let what = format!("query {}", describe.name);
            return Err(unexpected(&what, "repeats the page before"));
        }
        Ok(Page { rows, next })
    }

    /// How many rows paging from `since` would read.
    pub async fn count(&self, object: &str, since: Option<Timestamp>) -> Result<u64, Error> {
        let describe = self.describe(object).await?;
        let query = PageQuery {
            since,
            ..PageQuery::default()
        };
        let soql = format!(
            "SELECT COUNT() FROM {}{}",
            describe.name,
            query.filter(&describe, None)
        );
        Ok(self.query(&describe, &soql).await?.total_size)
    }
}

impl Describe {
    /// Whether a page's fields are too many for its query, which then asks only for ids.
    fn is_read_by_id(&self, selection: &Selection) -> bool {
        /// For a page's conditions and order.
        const REST_OF_QUERY: usize = 500;
        let select = self.columns(selection).select();
        self.learned.simplification().calls() > 1 || !fits(&(select + &"x".repeat(REST_OF_QUERY)))
    }

    /// About how many calls it takes to page through this many rows, the last page left aside.
    pub fn calls_to_read(&self, rows: u64, selection: &Selection) -> u64 {
        /// Salesforce's page for a query with two or more custom long text fields.
        const LONG_TEXT_ROWS: usize = 200;
        let mut page = self.rows_per_call(selection);
        let mut calls = 1;
        if self.is_read_by_id(selection) {
            calls += self.learned.simplification().calls();
        } else if self
            .selected(selection)
            .filter(|it| it.is_custom_long_text())
            .count()
            > 1
        {
            page = page.min(LONG_TEXT_ROWS);
        }
        rows / page as u64 * calls as u64
    }
}
