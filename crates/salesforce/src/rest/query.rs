//! Running queries, and those that find particular records.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use handoff_core::Fields;
use serde::Deserialize;
use serde_json::Value;

use super::event_fields::change_event_name;
use super::retrieve::id_of;
use super::row::Columns;
use super::{Describe, Row, Selection, soql, unexpected};
use crate::{Error, ErrorKind, Org, ids};

/// A URI and its headers must fit 16,384 bytes.
pub(super) const LONGEST_PATH: usize = 14_000;
const IDS_PER_QUERY: usize = 400;
/// An id in a URI, with its quotes and comma.
const ID_BYTES: usize = 27;
const MOST_EMPTY_BATCHES: usize = 100;
const MOST_HOLDERS: usize = 2000;
const LONGEST_VALUE: usize = 4000;

/// One reply to a query.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    pub records: Vec<Fields>,
    pub done: bool,
    #[serde(default)]
    pub total_size: u64,
    next_records_url: Option<String>,
}

impl Batch {
    fn next_path(&mut self, what: &str) -> Result<String, Error> {
        self.next_records_url
            .take()
            .ok_or_else(|| unexpected(what, "is unfinished, but links to no more"))
    }
}

/// Whether a query can be sent at all.
pub(super) fn fits(soql: &str) -> bool {
    soql::path("queryAll", soql).len() <= LONGEST_PATH
}

impl Org {
    /// The first reply with records, the Recycle Bin and archived activities included where the
    /// object has them.
    pub(super) async fn query(&self, describe: &Describe, soql: &str) -> Result<Batch, Error> {
        let refuses = &describe.learned.refuses_query_all;
        if !refuses.load(Relaxed) {
            match self
                .batch(&describe.name, soql::path("queryAll", soql))
                .await
            {
                Err(error) if error.is_unsupported() => {}
                outcome => return outcome,
            }
        }
        let batch = self
            .batch(&describe.name, soql::path("query", soql))
            .await?;
        refuses.store(true, Relaxed);
        Ok(batch)
    }

    /// Follows a query's links past any empty replies.
    async fn batch(&self, object: &str, mut path: String) -> Result<Batch, Error> {
        let what = format!("query {object}");
        for _ in 0..MOST_EMPTY_BATCHES {
            let mut batch: Batch = self.get(&what, &path).await?;
            if batch.done || !batch.records.is_empty() {
                return Ok(batch);
            }
            path = batch.next_path(&what)?;
        }
        Err(unexpected(&what, "goes on without records"))
    }

    /// Every record of a query that cannot match more than `most`.
    pub(super) async fn query_whole(
        &self,
        describe: &Describe,
        soql: &str,
        most: usize,
    ) -> Result<Vec<Fields>, Error> {
        let object = &describe.name;
        let mut batch = self.query(describe, soql).await?;
        let mut records = std::mem::take(&mut batch.records);
        while !batch.done && records.len() < most {
            let path = batch.next_path(&format!("query {object}"))?;
            batch = self.batch(object, path).await?;
            records.append(&mut batch.records);
        }
        Ok(records)
    }

    /// Queries records by id. The ids and the columns' names share each URI.
    pub(super) async fn records_by_id(
        &self,
        describe: &Describe,
        columns: &Columns<'_>,
        ids: &[String],
    ) -> Result<Vec<Fields>, Error> {
        let mut records = Vec::new();
        if ids.is_empty() {
            return Ok(records);
        }
        // Half of a URI is kept for the ids.
        let parts = columns.split(
            soql::path("", &columns.select())
                .len()
                .div_ceil(LONGEST_PATH / 2),
        );
        for (index, part) in parts.iter().enumerate() {
            let select = part.select();
            let room = LONGEST_PATH.saturating_sub(soql::path("queryAll", &select).len());
            let mut found = Vec::new();
            for ids in ids.chunks((room / ID_BYTES).clamp(1, IDS_PER_QUERY)) {
                let query = format!("{select} WHERE {}", soql::id_in(ids));
                found.extend(self.query_whole(describe, &query, ids.len()).await?);
            }
            if index == 0 {
                records = found;
            } else {
                join(&mut records, found);
            }
        }
        Ok(records)
    }

    /// One field of several records, by 18-character id, Recycle Bin included. A record that cannot
    /// be read is left out, and an empty field is null.
    pub async fn field_values(
        &self,
        object: &str,
        field: &str,
        ids: &[String],
    ) -> Result<HashMap<String, Value>, Error> {
        let ids = &Vec::from_iter(ids.iter().filter_map(|id| ids::to_18(id)));
        self.described(object, |describe| async move {
            let columns = Columns::new(&describe, [describe.required(field)?]);
            let mut values = HashMap::new();
            for record in self.records_by_id(&describe, &columns, ids).await? {
                let row = columns.row(record)?;
                values.extend(row.fields.into_values().next().map(|value| (row.id, value)));
            }
            Ok(values)
        })
        .await
    }

    /// A few fields of several records, Recycle Bin included. One that cannot be read is left out.
    pub async fn few_fields(
        &self,
        object: &str,
        ids: &[String],
        selection: &Selection,
    ) -> Result<Vec<Row>, Error> {
        let ids = &Vec::from_iter(ids.iter().filter_map(|id| ids::to_18(id)));
        self.described(object, |describe| async move {
            self.keep_reserve().await?;
            let columns = describe.columns(selection);
            let records = self.records_by_id(&describe, &columns, ids).await?;
            records
                .into_iter()
                .map(|record| columns.row(record))
                .collect()
        })
        .await
    }

    /// The records, Recycle Bin included, in which each of these fields has one of its values. The
    /// rows have those fields and `CreatedDate`.
    pub async fn rows_holding(
        &self,
        object: &str,
        wanted: &[(String, Vec<String>)],
    ) -> Result<Vec<Row>, Error> {
        self.described(object, |describe| async move {
            let mut fields = Vec::from_iter(describe.field("CreatedDate"));
            let mut conditions = Vec::new();
            for (name, values) in wanted {
                let field = describe.required(name)?;
                let literals = values
                    .iter()
                    .filter_map(|value| soql::literal(value, field.field_type));
                let literals = Vec::from_iter(literals).join(",");
                if literals.is_empty() {
                    return Ok(Vec::new());
                }
                conditions.push(format!("{} IN ({literals})", field.name));
                if !fields.iter().any(|known| known.name == field.name) {
                    fields.push(field);
                }
            }
            let columns = Columns::new(&describe, fields);
            let query = format!("{} WHERE {}", columns.select(), conditions.join(" AND "));
            self.keep_reserve().await?;
            let records = self.query_whole(&describe, &query, MOST_HOLDERS).await?;
            records
                .into_iter()
                .map(|record| columns.row(record))
                .collect()
        })
        .await
    }

    /// The live record whose `field` equals `value`. More than one is an error.
    pub async fn find(
        &self,
        object: &str,
        field: &str,
        value: &str,
        selection: &Selection,
    ) -> Result<Option<Row>, Error> {
        if value.len() > LONGEST_VALUE {
            let message = format!(
                "cannot look up {object} by {field}: the value is over {LONGEST_VALUE} bytes"
            );
            return Err(Error::new(ErrorKind::Rejected, message));
        }
        self.described(object, |describe| async move {
            self.keep_reserve().await?;
            self.find_in(&describe, field, value, selection).await
        })
        .await
    }

    async fn find_in(
        &self,
        describe: &Describe,
        field: &str,
        value: &str,
        selection: &Selection,
    ) -> Result<Option<Row>, Error> {
        let field = describe.required(field)?;
        let Some(literal) = soql::literal(value, field.field_type) else {
            return Ok(None);
        };
        let live = if describe.has_recycle_bin() {
            " AND IsDeleted = false"
        } else {
            ""
        };
        let query = |columns: &Columns| {
            format!(
                "{} WHERE {} = {literal}{live} LIMIT 2",
                columns.select(),
                field.name
            )
        };
        let only_one = |mut records: Vec<Fields>| {
            if records.len() > 1 {
                let message = format!(
                    "several {} records share this {}; look up by a unique field",
                    describe.name, field.name
                );
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            Ok(records.pop())
        };
        let columns = describe.columns(selection);
        if fits(&query(&columns)) && describe.learned.simplification().calls() == 1 {
            match self.query_whole(describe, &query(&columns), 2).await {
                Err(error) if error.is_too_complicated() => {}
                records => return only_one(records?)?.map(|it| columns.row(it)).transpose(),
            }
        }
        let bare = self
            .query_whole(describe, &query(&Columns::new(describe, [])), 2)
            .await?;
        let id = Vec::from_iter(only_one(bare)?.as_ref().and_then(id_of));
        let row = self.read_all(describe, selection, &id).await?.pop();
        Ok(row.filter(|row| !row.deleted))
    }

    /// Whether the object is selected for Change Data Capture, on any channel. The user needs View
    /// Setup and Configuration.
    pub async fn is_selected_for_capture(&self, object: &str) -> Result<bool, Error> {
        let query = "SELECT DeveloperName, SelectedEntity FROM PlatformEventChannelMember";
        let path = soql::path("tooling/query", query);
        let members = self
            .batch("the objects that are selected for capture", path)
            .await?;
        let event = change_event_name(object);
        // A member's name is its channel's and its event's, without double underscores.
        let name_end = format!("_{}", event.replace("__", "_"));
        Ok(members.records.iter().any(|member| {
            let text = |key| member.get(key).and_then(Value::as_str).unwrap_or_default();
            [object, &event].contains(&text("SelectedEntity"))
                || text("DeveloperName").ends_with(&name_end)
        }))
    }
}

/// Adds more fields to the same records. One that `more` lacks is left out.
pub(super) fn join(records: &mut Vec<Fields>, more: Vec<Fields>) {
    let mut by_id: HashMap<_, _> = more.into_iter().map(|it| (id_of(&it), it)).collect();
    records.retain_mut(|record| {
        let more = by_id.remove(&id_of(record));
        more.map(|more| record.extend(more)).is_some()
    });
}
