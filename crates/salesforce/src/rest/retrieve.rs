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

#[derive(Clone, Debug, PartialEq)]
pub enum Current {
    Found(Row),
    /// Confirmed by the Recycle Bin or the log of deletions.
    Deleted,
    /// Not returned, and not known to be deleted: the user may have lost access.
    Unreadable,
}

impl Org {
    /// One answer for each id, in order.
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
        Ok(asked
            .iter()
            .map(|id| {
                id.as_ref()
                    .and_then(|id| known.get(id))
                    .cloned()
                    .unwrap_or(Current::Unreadable)
            })
            .collect())
    }

    async fn states(
        &self,
        describe: &Describe,
        ids: &[String],
        selection: &Selection,
    ) -> Result<HashMap<String, Current>, Error> {
        let columns = Columns::new(describe, describe.selected(selection))?;
        let per_call = describe.rows_per_call(selection);
        let state = |row: Row| {
            (
                row.id.clone(),
                if row.deleted {
                    Current::Deleted
                } else {
                    Current::Found(row)
                },
            )
        };
        let (mut known, mut unexplained, mut wanted) =
            (HashMap::new(), HashSet::new(), ids.to_vec());
        // A record can be restored between the two calls, and be deleted again before the next.
        for _ in 0..MOST_ROUNDS {
            known.extend(
                self.read(&columns, &wanted, per_call)
                    .await?
                    .into_iter()
                    .map(state),
            );
            let missing: Vec<String> = wanted
                .drain(..)
                .filter(|id| !known.contains_key(id))
                .collect();
            unexplained.extend(missing.iter().cloned());
            for row in self
                .rows_by_id(&Columns::new(describe, [])?, &missing)
                .await?
            {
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

    /// Those of the ids that are in the log of deletions. The last hour usually has them, and is far less to read.
    async fn purged(&self, object: &str, mut ids: HashSet<String>) -> Result<Vec<String>, Error> {
        let now = self.server_time().unwrap_or_else(Timestamp::now);
        let mut purged = Vec::new();
        for reach in [SignedDuration::from_hours(1), LOG_REACH] {
            let mut next = now.checked_sub(reach).ok();
            while let Some(since) = next.filter(|_| !ids.is_empty()) {
                let deletions = self.deleted(object, since, now).await?;
                purged.extend(
                    deletions
                        .records
                        .into_iter()
                        .filter_map(|deletion| ids.take(&deletion.id)),
                );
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
        let (what, path) = (
            format!("read {}", columns.object),
            format!("composite/sobjects/{}", columns.object),
        );
        let mut rows = Vec::new();
        while !ids.is_empty() {
            let (now, later) = ids.split_at(per_call.min(ids.len()));
            let body = serde_json::json!({"ids": now, "fields": columns.names()});
            let call = Call {
                what: &what,
                method: Method::POST,
                path: &path,
                body: Some(&body),
            };
            match self.call::<Vec<Option<Fields>>>(call).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && now.len() > 1 => {
                    per_call = now.len() / 2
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
