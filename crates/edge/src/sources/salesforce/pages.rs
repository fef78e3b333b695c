//! Reading one object's records for a run, a page at a time.
//!
//! Each page of live rows comes from a query of its own, so that it is never older than that.

use std::sync::{Arc, Mutex};

use handoff_core::position::{Bookmark, Reason, Reconciles, Run, Scope};
use handoff_core::{Fields, lock};
use handoff_salesforce::{
    Current, Cursor, Deletions, Describe, Error, Org, PageQuery, Row, Selection,
};
use jiff::Timestamp;

const MOST_DELETIONS: usize = 2000;

/// Reads the pages of reconciles or polls.
#[derive(Clone)]
pub struct Pages {
    org: Org,
    /// One reply of the log of deletions may fill many pages, so it is kept between them.
    cached_log: Arc<Mutex<Option<CachedLog>>>,
}

struct CachedLog {
    run_id: String,
    object: String,
    log: Deletions,
}

pub struct Page {
    pub rows: Vec<Row>,
    /// Salesforce cannot report all of the deletes that the run asks for.
    pub lacks_deletes: bool,
}

impl Pages {
    pub fn new(org: Org) -> Self {
        Self {
            org,
            cached_log: Arc::default(),
        }
    }

    /// The object's fields. A run begins on each object with a current description, so that it reads
    /// the fields that were added a moment ago.
    pub async fn describe(&self, run: &Run, object: &str) -> Result<Arc<Describe>, Error> {
        let has_begun = run
            .bookmark
            .as_ref()
            .is_some_and(|at| at.object == object && *at != Bookmark::at_start(object));
        if has_begun && run.failure.is_none() {
            self.org.describe(object).await
        } else {
            self.org.describe_afresh(object).await
        }
    }

    /// Reads a page, and moves the run past it. After the object's last page, the run has no
    /// bookmark.
    pub async fn next(
        &self,
        run: &mut Run,
        object: &str,
        describe: &Describe,
        selection: &Selection,
        limit: usize,
    ) -> Result<Page, Error> {
        let from = match run.bookmark.take() {
            Some(bookmark) if bookmark.object == object => bookmark,
            _ => Bookmark::at_start(object),
        };
        let page = match (run.scope.clone(), run.deleted_since) {
            (Scope::Ids(mut ids), _) => {
                let foreign = Vec::from_iter(ids.extract_if(.., |id| !describe.could_have(id)));
                let mut page = self.read_by_id(run, object, ids, selection).await?;
                if run.reason == Reason::Unconfirmed {
                    page.rows.extend(
                        foreign
                            .into_iter()
                            .map(|id| deleted_row(id, self.org.now())),
                    );
                }
                page
            }
            (Scope::Changed(_), Some(since)) if from.in_deletions => {
                self.read_purged(run, from, describe, since, limit).await?
            }
            (Scope::Changed(since), _) => {
                self.read_changed(run, from, describe, since, selection, limit)
                    .await?
            }
        };
        if run.bookmark.is_none() {
            run.done.push(object.to_owned());
        }
        let deleted = page.rows.iter().filter(|row| row.deleted).count();
        run.tally.deleted += deleted as u64;
        run.tally.refreshed += (page.rows.len() - deleted) as u64;
        Ok(page)
    }

    async fn read_by_id(
        &self,
        run: &mut Run,
        object: &str,
        ids: Vec<String>,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let states = self.org.retrieve(object, &ids, selection).await?;
        let mut rows = Vec::new();
        for (id, state) in ids.into_iter().zip(states) {
            match state {
                Current::Found(row) => rows.push(row),
                Current::Deleted => rows.push(deleted_row(id, self.org.now())),
                Current::Unreadable if run.reason == Reason::Unconfirmed => {
                    rows.push(deleted_row(id, self.org.now()))
                }
                Current::Unreadable => run.tally.unreadable += 1,
            }
        }
        Ok(Page {
            rows,
            lacks_deletes: false,
        })
    }

    /// Records that have changed, with those in the Recycle Bin if the run reports deletes.
    async fn read_changed(
        &self,
        run: &mut Run,
        from: Bookmark,
        describe: &Describe,
        since: Option<Timestamp>,
        selection: &Selection,
        limit: usize,
    ) -> Result<Page, Error> {
        let query = PageQuery {
            since,
            narrowing: from.narrowing,
            after: from.after.map(|(stamp, id)| Cursor { stamp, id }),
            limit,
        };
        let mut page = self.org.page(&from.object, &query, selection).await?;
        let reports_deletes = run.deleted_since.is_some();
        if !reports_deletes {
            page.rows.retain(|row| !row.deleted);
        }
        run.bookmark = match page.next {
            Some(next) => Some(Bookmark {
                object: from.object,
                in_deletions: false,
                after: next.after.map(|after| (after.stamp, after.id)),
                narrowing: next.narrowing,
            }),
            None if reports_deletes && !describe.shares_deletion_log() => Some(Bookmark {
                in_deletions: true,
                ..Bookmark::at_start(&from.object)
            }),
            None => None,
        };
        Ok(Page {
            rows: page.rows,
            lacks_deletes: false,
        })
    }

    /// Deleted records that have left the Recycle Bin, which only the log of deletions still knows.
    async fn read_purged(
        &self,
        run: &mut Run,
        from: Bookmark,
        describe: &Describe,
        since: Timestamp,
        limit: usize,
    ) -> Result<Page, Error> {
        let log = self.deletion_log(run, &from, since).await?;
        let done = match &from.after {
            Some((at, id)) => log
                .records
                .partition_point(|record| (record.at, &record.id) <= (*at, id)),
            None => 0,
        };
        let rest = &log.records[done..];
        let deletions = &rest[..rest.len().min(limit).min(MOST_DELETIONS)];
        let has_more = deletions.len() < rest.len();

        // The log also has records that were restored since, and those in the Recycle Bin, which
        // came with the rows.
        let ids: Vec<String> = deletions.iter().map(|record| record.id.clone()).collect();
        let existing = self.org.field_values(&from.object, "Id", &ids).await?;
        let purged = deletions
            .iter()
            .filter(|record| describe.owns(&record.id) && !existing.contains_key(&record.id));
        let page = Page {
            rows: purged
                .map(|record| deleted_row(record.id.clone(), record.at))
                .collect(),
            lacks_deletes: !log.complete,
        };

        let after = match deletions.last() {
            Some(last) if has_more => {
                let after = (last.at, last.id.clone());
                *lock(&self.cached_log) = Some(CachedLog {
                    run_id: run.id.clone(),
                    object: from.object.clone(),
                    log,
                });
                Some(after)
            }
            // This reply is used up, and may name the time at which the next one begins.
            _ => log.next.map(|next| (next, String::new())),
        };
        if after.is_some() {
            run.bookmark = Some(Bookmark { after, ..from });
        }
        Ok(page)
    }

    /// The log from the bookmark on, in the order of time and id.
    async fn deletion_log(
        &self,
        run: &Run,
        from: &Bookmark,
        since: Timestamp,
    ) -> Result<Deletions, Error> {
        let cached = lock(&self.cached_log).take();
        if let Some(cached) = cached
            && cached.run_id == run.id
            && cached.object == from.object
        {
            return Ok(cached.log);
        }
        let since = from.after.as_ref().map_or(since, |(at, _)| *at);
        let mut log = self
            .org
            .deleted(&from.object, since, self.org.now())
            .await?;
        log.records
            .sort_by(|a, b| (a.at, &a.id).cmp(&(b.at, &b.id)));
        Ok(log)
    }
}

/// Records that a page lacked deletes, in the log and for `handoff status`.
pub fn note_missing_deletes(source: &str, run: &Run, object: &str, reconciles: &mut Reconciles) {
    tracing::warn!(
        correlationId = run.id,
        "source {source}: Salesforce cannot report all deletes of {object}; \
         targets may hold deleted records"
    );
    let earlier = reconciles.unreported_deletes;
    reconciles.unreported_deletes = earlier.into_iter().chain(run.deleted_since).min();
}

fn deleted_row(id: String, stamp: Timestamp) -> Row {
    Row {
        id,
        stamp,
        deleted: true,
        fields: Fields::new(),
    }
}
