//! The current state of records, by id.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use handoff_core::Fields;
use handoff_core::failure::Class;
use jiff::SignedDuration;
use reqwest::Method;
use serde_json::Value;

use super::deleted::LOG_REACH;
use super::query::join;
use super::row::Columns;
use super::{Call, Describe, Row, Selection};
use crate::{Error, Org, ids};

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
        let mut known = HashMap::new();
        for row in self.existing(object, ids, selection).await? {
            let id = row.id.clone();
            known.insert(
                id,
                if row.deleted {
                    Current::Deleted
                } else {
                    Current::Found(row)
                },
            );
        }
        let asked: Vec<Option<String>> = ids.iter().map(|id| ids::to_18(id)).collect();
        let missing = asked.iter().flatten().filter(|id| !known.contains_key(*id));
        match self.purged(object, missing.cloned().collect()).await {
            Ok(purged) => known.extend(purged.into_iter().map(|id| (id, Current::Deleted))),
            // The records that were found are good, whether or not the log can be read.
            Err(error) if error.class() == Class::Permanent => {
                tracing::warn!(%error, "cannot confirm deletions")
            }
            Err(error) => return Err(error),
        }
        let state_of = |id: &Option<String>| known.get(id.as_ref()?).cloned();
        let states = asked
            .iter()
            .map(|id| state_of(id).unwrap_or(Current::Unreadable));
        Ok(states.collect())
    }

    /// Those of the records that Salesforce returns, Recycle Bin included, in no order.
    pub async fn existing(
        &self,
        object: &str,
        ids: &[String],
        selection: &Selection,
    ) -> Result<Vec<Row>, Error> {
        let distinct = BTreeSet::from_iter(ids.iter().filter_map(|id| ids::to_18(id)));
        let ids = &Vec::from_iter(distinct);
        self.described(object, |describe| async move {
            self.keep_reserve().await?;
            self.read_all(&describe, selection, ids).await
        })
        .await
    }

    pub(super) async fn read_all(
        &self,
        describe: &Describe,
        selection: &Selection,
        mut ids: &[String],
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        let mut count = describe.rows_per_call(selection);
        while !ids.is_empty() {
            count = count.min(ids.len());
            match self.read(describe, selection, &ids[..count]).await {
                Err(error) if error.is_too_much() && count > 1 => count /= 2,
                read => {
                    rows.extend(read?);
                    ids = &ids[count..];
                }
            }
        }
        Ok(rows)
    }

    /// Reads no more ids than one call takes. Formulas expand in a query, so the fields may have to
    /// be spread over several calls.
    pub(super) async fn read(
        &self,
        describe: &Describe,
        selection: &Selection,
        ids: &[String],
    ) -> Result<Vec<Row>, Error> {
        loop {
            let step = describe.learned.simplification();
            let calls = step.calls();
            let columns = describe.columns(selection);
            let records = match self.read_in_parts(describe, &columns, calls, ids).await {
                Err(error) if error.is_too_complicated() && calls < columns.most_parts() => {
                    describe.learned.simplify_beyond(step);
                    continue;
                }
                records => records?,
            };
            return records
                .into_iter()
                .map(|record| columns.row(record))
                .collect();
        }
    }

    /// A record that some part lacks is left out.
    async fn read_in_parts(
        &self,
        describe: &Describe,
        columns: &Columns<'_>,
        parts: usize,
        ids: &[String],
    ) -> Result<Vec<Fields>, Error> {
        let mut whole = Vec::new();
        for (index, part) in columns.split(parts).iter().enumerate() {
            let records = self.records(describe, part, ids).await?;
            if index == 0 {
                whole = records;
            } else {
                join(&mut whole, records);
            }
        }
        Ok(whole)
    }

    /// Collections takes the most ids in one call. But it leaves out deleted records and archived
    /// activities, and some objects refuse it, so a query looks for the rest.
    async fn records(
        &self,
        describe: &Describe,
        columns: &Columns<'_>,
        ids: &[String],
    ) -> Result<Vec<Fields>, Error> {
        let refuses = &describe.learned.refuses_collections;
        let mut records = Vec::new();
        if !ids.is_empty() && !refuses.load(Relaxed) {
            // Reads are split as far as one formula, so that the error can name the one to blame.
            let what = match Vec::from_iter(columns.formulas())[..] {
                [formula] if describe.learned.simplification().calls() > 1 => {
                    format!("read {}.{formula}", describe.name)
                }
                _ => format!("read {}", describe.name),
            };
            let body = serde_json::json!({"ids": ids, "fields": columns.names()});
            let call = Call {
                what: &what,
                method: Method::POST,
                path: &format!("composite/sobjects/{}", describe.name),
                headers: &[],
                body: Some(&body),
            };
            match self.call::<Vec<Option<Fields>>>(call).await {
                Err(error) if error.is_unsupported() => refuses.store(true, Relaxed),
                found => records.extend(found?.into_iter().flatten()),
            }
        }
        let found: HashSet<_> = records.iter().filter_map(id_of).collect();
        let missing = Vec::from_iter(ids.iter().filter(|id| !found.contains(*id)).cloned());
        records.extend(self.records_by_id(describe, columns, &missing).await?);
        Ok(records)
    }

    /// Those of the ids that are in the log of deletions. The last hour usually has them, and is
    /// far less to read.
    async fn purged(&self, object: &str, mut ids: HashSet<String>) -> Result<Vec<String>, Error> {
        let now = self.now();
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
}

pub(super) fn id_of(record: &Fields) -> Option<String> {
    record
        .get("Id")
        .and_then(Value::as_str)
        .and_then(ids::to_18)
}
