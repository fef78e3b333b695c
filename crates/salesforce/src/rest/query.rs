//! Queries that find particular records.

use std::collections::HashMap;

use handoff_core::Fields;
use serde::Deserialize;
use serde_json::Value;

use super::row::Columns;
use super::{Describe, Row, Selection, soql, unexpected};
use crate::{Error, ErrorKind, Org, ids};

/// A URI and its headers must fit 16,384 bytes.
pub(super) const LONGEST_PATH: usize = 14_000;
const IDS_PER_QUERY: usize = 400;
const MOST_EMPTY_BATCHES: usize = 100;
const MOST_HOLDERS: usize = 2000;
const LONGEST_VALUE: usize = 4000;

/// One reply to a query.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    pub records: Vec<Fields>,
    pub done: bool,
    next_records_url: Option<String>,
}

impl Batch {
    fn next_path(&mut self, what: &str) -> Result<String, Error> {
        self.next_records_url
            .take()
            .ok_or_else(|| unexpected(what, "is unfinished, but links to no more"))
    }
}

impl Org {
    /// Runs a query, and follows its links past any empty replies.
    pub(super) async fn batch(&self, object: &str, mut path: String) -> Result<Batch, Error> {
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

    /// Every row of a query that cannot match more than `most`.
    async fn rows(
        &self,
        columns: &Columns<'_>,
        mut path: String,
        most: usize,
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        loop {
            let mut batch = self.batch(columns.object, path).await?;
            for record in batch.records.drain(..) {
                rows.push(columns.row(record)?);
            }
            if batch.done || rows.len() >= most {
                return Ok(rows);
            }
            path = batch.next_path(&format!("query {}", columns.object))?;
        }
    }

    /// Queries records by id, Recycle Bin included. Use it for a few columns only, since their
    /// names and the ids must fit in one URI.
    pub(super) async fn rows_by_id(
        &self,
        columns: &Columns<'_>,
        ids: &[String],
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        for ids in ids.chunks(IDS_PER_QUERY) {
            let query = format!("{} WHERE {}", columns.select(), soql::id_in(ids));
            let path = soql::path("queryAll", &query);
            rows.extend(self.rows(columns, path, ids.len()).await?);
        }
        Ok(rows)
    }

    /// One field of several records, by 18-character id, Recycle Bin included. A record that cannot
    /// be read is left out, and an empty field is null.
    pub async fn field_values(
        &self,
        object: &str,
        field: &str,
        ids: &[String],
    ) -> Result<HashMap<String, Value>, Error> {
        let ids = &ids
            .iter()
            .filter_map(|id| ids::to_18(id))
            .collect::<Vec<_>>();
        let read = self.described(object, |describe| async move {
            let columns = Columns::new(&describe, [describe.required(field)?])?;
            self.rows_by_id(&columns, ids).await
        });
        let rows = read.await?;
        Ok(rows
            .into_iter()
            .filter_map(|row| Some((row.id, row.fields.into_values().next()?)))
            .collect())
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
            self.rows_by_id(&Columns::new(&describe, describe.selected(selection))?, ids)
                .await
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
            let columns = Columns::new(&describe, fields)?;
            let query = format!("{} WHERE {}", columns.select(), conditions.join(" AND "));
            self.rows(&columns, soql::path("queryAll", &query), MOST_HOLDERS)
                .await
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
        let path = |columns: &Columns| {
            let select = columns.select();
            let query = format!("{select} WHERE {} = {literal} LIMIT 2", field.name);
            soql::path("query", &query)
        };
        let all_columns = Columns::new(describe, describe.selected(selection))?;
        let id_columns = Columns::new(describe, [])?;
        let fits = path(&all_columns).len() <= LONGEST_PATH;
        let columns = if fits { &all_columns } else { &id_columns };
        let mut rows = self.rows(columns, path(columns), 2).await?;
        if rows.len() > 1 {
            let message = format!(
                "several {} records share this {}; look up by a unique field",
                describe.name, field.name
            );
            return Err(Error::new(ErrorKind::Rejected, message));
        }
        match rows.pop() {
            Some(row) if !fits => Ok(self.read(&all_columns, &[row.id], 1).await?.pop()),
            row => Ok(row),
        }
    }
}
