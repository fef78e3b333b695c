//! The next rows of one object in one run. Every live row comes from a query made in this very call.

use handoff_core::Fields;
use handoff_core::position::{Bookmark, Run, Scope};
use handoff_salesforce::{
    Current, Cursor, Deletions, Describe, Error, Org, PageQuery, Row, Selection,
};
use jiff::Timestamp;

const MOST_DELETIONS: usize = 2000;

pub struct Pages {
    org: Org,
    /// A reply of the log of deletions, which may take many pages, with the run and object that it is for.
    log: Option<((String, String), Deletions)>,
}

pub struct Page {
    pub rows: Vec<Row>,
    /// Salesforce cannot report all of the deletes that the run asks for.
    pub lacks_deletes: bool,
}

type After = Option<(Timestamp, String)>;

impl Pages {
    pub fn new(org: Org) -> Self {
        Self { org, log: None }
    }

    /// Reads a page, and moves the run past it.
    pub async fn next(
        &mut self,
        run: &mut Run,
        object: &str,
        describe: &Describe,
        selection: &Selection,
        limit: usize,
    ) -> Result<Page, Error> {
        let bookmark = run
            .bookmark
            .take()
            .filter(|bookmark| bookmark.object == object);
        let (in_deletions, after) = bookmark.map_or((false, None), |bookmark| {
            (bookmark.in_deletions, bookmark.after)
        });
        let mark = |in_deletions, after| Bookmark {
            object: object.to_owned(),
            in_deletions,
            after,
        };
        let mut lacks_deletes = false;
        let rows = match (&run.scope, run.deleted_since) {
            (Scope::Ids(ids), _) => {
                let ids: Vec<String> = ids.iter().filter(|id| describe.owns(id)).cloned().collect();
                let states = self.org.retrieve(object, &ids, selection).await?;
                run.tally.unreadable += states
                    .iter()
                    .filter(|state| **state == Current::Unreadable)
                    .count() as u64;
                let row = |(id, state)| match state {
                    Current::Found(row) => Some(row),
                    Current::Deleted => Some(deleted_row(id, Timestamp::now())),
                    Current::Unreadable => None,
                };
                ids.into_iter().zip(states).filter_map(row).collect()
            }
            (_, Some(since)) if in_deletions => {
                let (page, next) = self
                    .purged((run.id.clone(), object.to_owned()), since, after, limit)
                    .await?;
                run.bookmark = next.map(|next| mark(true, Some(next)));
                lacks_deletes = page.lacks_deletes;
                page.rows
            }
            // There is no upper bound: a record that changes before it is read moves ahead, and must still be read.
            (Scope::Changed(since), deleted_since) => {
                let after = after.map(|(stamp, id)| Cursor { stamp, id });
                let query = PageQuery {
                    since: *since,
                    until: None,
                    after,
                    limit,
                };
                let mut page = self.org.page(object, &query, selection).await?;
                page.rows
                    .retain(|row| !row.deleted || deleted_since.is_some());
                let next = page
                    .next
                    .map(|next| mark(false, Some((next.stamp, next.id))));
                run.bookmark = next.or(deleted_since.map(|_| mark(true, None)));
                page.rows
            }
        };
        if run.bookmark.is_none() {
            run.done.push(object.to_owned());
        }
        let deleted = rows.iter().filter(|row| row.deleted).count();
        run.tally.deleted += deleted as u64;
        run.tally.refreshed += (rows.len() - deleted) as u64;
        Ok(Page {
            rows,
            lacks_deletes,
        })
    }

    /// Deleted records that have left the Recycle Bin, and where to go on.
    async fn purged(
        &mut self,
        of: (String, String),
        since: Timestamp,
        after: After,
        limit: usize,
    ) -> Result<(Page, After), Error> {
        let log = match self.log.take().filter(|(read_for, _)| *read_for == of) {
            Some((_, log)) => log,
            None => {
                let since = after.as_ref().map_or(since, |(at, _)| *at);
                let until = Timestamp::now().max(self.org.server_time().unwrap_or_default());
                let mut log = self.org.deleted(&of.1, since, until).await?;
                log.records
                    .sort_by(|a, b| (a.at, &a.id).cmp(&(b.at, &b.id)));
                log
            }
        };
        let is_done = |at, id: &String| {
            after
                .as_ref()
                .is_some_and(|(last_at, last_id)| (at, id) <= (*last_at, last_id))
        };
        let rest = &log.records[log
            .records
            .partition_point(|deletion| is_done(deletion.at, &deletion.id))..];
        let (now, later) = rest.split_at(rest.len().min(limit).min(MOST_DELETIONS));
        // The log also has records that were restored since, and those in the Bin, which came with the rows.
        let ids: Vec<String> = now.iter().map(|deletion| deletion.id.clone()).collect();
        let existing = self.org.field_values(&of.1, "Id", &ids).await?;
        let purged = now
            .iter()
            .filter(|deletion| !existing.contains_key(&deletion.id));
        let rows = purged
            .map(|deletion| deleted_row(deletion.id.clone(), deletion.at))
            .collect();
        let page = Page {
            rows,
            lacks_deletes: !log.complete,
        };
        let Some(last) = now.last().filter(|_| !later.is_empty()) else {
            return Ok((page, log.next.map(|next| (next, String::new()))));
        };
        let next = Some((last.at, last.id.clone()));
        self.log = Some((of, log));
        Ok((page, next))
    }
}

fn deleted_row(id: String, stamp: Timestamp) -> Row {
    Row {
        id,
        stamp,
        deleted: true,
        fields: Fields::new(),
    }
}
