//! The current state of records, by id.

use std::collections::{BTreeSet, HashMap, HashSet};

use handoff_core::Fields;
use handoff_core::failure::Class;
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;

use super::deleted::LOG_REACH;
use super::row::Columns;
use super::{Call, Describe, Row, Selection};
use crate::{Error, ErrorKind, Org, ids};

const MOST_ROUNDS: usize = 8;

/// A record's state in the org now.
#[derive(Clone, Debug, PartialEq)]
pub enum Current {
    Found(Row),
    /// Confirmed by the Recycle Bin or the log of deletions.
    Deleted,
    /// Not returned, and not known to be deleted: the user may have lost access.
    Unreadable,
}

impl Org {
    /// Reads the current state of records. There is one answer for each id, in order.
    pub async fn retrieve(
        &self,
        object: &str,
        ids: &[String],
        selection: &Selection,
    ) -> Result<Vec<Current>, Error> {
        let asked: Vec<Option<String>> = ids.iter().map(|id| ids::to_18(id)).collect();
        let distinct = &Vec::from_iter(asked.iter().flatten().cloned().collect::<BTreeSet<_>>());
        let known = self.described(object, |describe| async move {
            self.states(&describe, distinct, selection).await
        });
        let known = known.await?;
        let state_of = |id: &Option<String>| known.get(id.as_ref()?).cloned();
        let states = asked
            .iter()
            .map(|id| state_of(id).unwrap_or(Current::Unreadable));
        Ok(states.collect())
    }

    /// Collections returns nothing for a deleted record and for one that the user cannot see. To
    /// tell them apart, missing ids are looked for in the Recycle Bin, then in the log of
    /// deletions.
    async fn states(
        &self,
        describe: &Describe,
        ids: &[String],
        selection: &Selection,
    ) -> Result<HashMap<String, Current>, Error> {
        let columns = Columns::new(describe, describe.selected(selection))?;
        let per_call = describe.rows_per_call(selection);
        let id_columns = Columns::new(describe, [])?;
        let mut known = HashMap::new();
        let mut unexplained = HashSet::new();
        let mut wanted = ids.to_vec();
        // A record can be restored between the two calls, and be deleted again before the next.
        for _ in 0..MOST_ROUNDS {
            for row in self.read(&columns, &wanted, per_call).await? {
                let id = row.id.clone();
                let state = if row.deleted {
                    Current::Deleted
                } else {
                    Current::Found(row)
                };
                known.insert(id, state);
            }
            let missing: Vec<String> = wanted
                .drain(..)
                .filter(|id| !known.contains_key(id))
                .collect();
            unexplained.extend(missing.iter().cloned());
            for row in self.rows_by_id(&id_columns, &missing).await? {
                unexplained.remove(&row.id);
                if row.deleted {
                    known.insert(row.id, Current::Deleted);
                } else {
                    wanted.push(row.id);
                }
            }
            if wanted.is_empty() {
                break;
            }
        }

        match self.purged(&describe.name, unexplained).await {
            Ok(purged) => known.extend(purged.into_iter().map(|id| (id, Current::Deleted))),
            // The records that were found are good, whether or not the log can be read.
            Err(error) if error.class() == Class::Permanent => {
                tracing::warn!(%error, "cannot confirm deletions")
            }
            Err(error) => return Err(error),
        }
        Ok(known)
    }

    /// Those of the ids that are in the log of deletions. The last hour usually has them, and is
    /// far less to read.
    async fn purged(&self, object: &str, mut ids: HashSet<String>) -> Result<Vec<String>, Error> {
        let now = self.server_time().unwrap_or_else(Timestamp::now);
        let mut purged = Vec::new();
        for reach in [SignedDuration::from_hours(1), LOG_REACH] {
            let mut next = now.checked_sub(reach).ok();
            while !ids.is_empty()
                && let Some(since) = next
            {
                let deletions = self.deleted(object, since, now).await?;
                for deletion in deletions.records {
                    if ids.remove(&deletion.id) {
                        purged.push(deletion.id);
                    }
                }
                next = deletions.next;
            }
        }
        Ok(purged)
    }

    /// The records that Collections returns, in the order of their ids.
    pub(super) async fn read(
        &self,
        columns: &Columns<'_>,
        mut ids: &[String],
        mut per_call: usize,
    ) -> Result<Vec<Row>, Error> {
        let what = format!("read {}", columns.object);
        let path = format!("composite/sobjects/{}", columns.object);
        let mut rows = Vec::new();
        while !ids.is_empty() {
            let (chunk, later) = ids.split_at(per_call.min(ids.len()));
            let body = serde_json::json!({"ids": chunk, "fields": columns.names()});
            let call = Call {
                what: &what,
                method: Method::POST,
                path: &path,
                body: Some(&body),
            };
            match self.call::<Vec<Option<Fields>>>(call).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && chunk.len() > 1 => {
                    per_call = chunk.len() / 2
                }
                records => {
                    for record in records?.into_iter().flatten() {
                        rows.push(columns.row(record)?);
                    }
                    ids = later;
                }
            }
        }
        Ok(rows)
    }
}
