//! `query` and `queryAll`, and the cursors behind their pages.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{self, Path, Query};
use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{PathParameters, record_json, select, soql};
use crate::org::{Column, Kind, Row, State};
use crate::{Call, Error, Org, Result};

const KEPT_CURSORS: usize = 64;
/// The page of a query with two or more custom long text fields.
const LONG_TEXT_PAGE: usize = 200;

/// All that a query read, at the moment it ran.
pub(super) struct Cursor {
    id: String,
    entity: String,
    columns: Vec<Column>,
    parents: Vec<soql::ParentColumn>,
    rows: Vec<Row>,
    page_size: usize,
}

type Parameters = Query<HashMap<String, String>>;

pub(super) async fn query(
    org: extract::State<Org>,
    path: Path<PathParameters>,
    parameters: Parameters,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    run(&org, &path, parameters, &headers, false).await
}

pub(super) async fn query_all(
    org: extract::State<Org>,
    path: Path<PathParameters>,
    parameters: Parameters,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    run(&org, &path, parameters, &headers, true).await
}

pub(super) async fn more(
    org: extract::State<Org>,
    path: Path<PathParameters>,
) -> Result<Json<Value>> {
    let state = org.lock();
    let page = path.locator.split_once('-').and_then(|(id, offset)| {
        let cursor = state.api.cursors.iter().find(|cursor| cursor.id == id)?;
        let offset = offset
            .parse()
            .ok()
            .filter(|offset| *offset < cursor.rows.len())?;
        Some(cursor.page(&state, &path.version, offset))
    });
    page.map(Json)
        .ok_or_else(|| Error::new("INVALID_QUERY_LOCATOR", "invalid query locator"))
}

async fn run(
    org: &Org,
    path: &PathParameters,
    parameters: Parameters,
    headers: &HeaderMap,
    with_deleted: bool,
) -> Result<Json<Value>> {
    let text = parameters.get("q").map_or("", String::as_str);
    let hint = headers
        .get("sforce-query-options")
        .and_then(|v| v.to_str().ok()?.strip_prefix("batchSize=")?.parse().ok());
    let page_size = hint.unwrap_or(usize::MAX).clamp(200, 2000);
    let page = org
        .lock()
        .first_page(&path.version, text, with_deleted, page_size);
    org.hold_while(|state| {
        state
            .faults
            .hold_queries
            .as_ref()
            .is_some_and(|part| text.contains(part))
    })
    .await;
    page.map(Json)
}

impl State {
    fn first_page(
        &mut self,
        version: &str,
        text: &str,
        with_deleted: bool,
        mut page_size: usize,
    ) -> Result<Value> {
        self.api.queries.push(text.into());
        let id = crate::org::id::numbered("01g", self.api.queries.len() as u64);
        let mut query = soql::parse(text, &self.objects)?;
        check_restrictions(&query, with_deleted)?;
        let rows = rows_in_time(&mut query, with_deleted)?;
        let is_long = |it: &&&Column| it.kind == Kind::LongText && it.name.contains("__");
        if query.columns.iter().filter(is_long).count() > 1 {
            page_size = LONG_TEXT_PAGE;
        }
        if query.columns.is_empty() {
            return Ok(json!({"totalSize": rows.len(), "done": true, "records": []}));
        }
        let entity = query.object.name.clone();
        let rows = rows.into_iter().cloned().collect();
        let cursor = Cursor {
            id,
            entity,
            columns: query.columns.into_iter().cloned().collect(),
            parents: query.parents,
            rows,
            page_size,
        };
        let page = cursor.page(self, version, 0);
        if page["done"] == false {
            self.api.cursors.push_front(cursor);
            self.api.cursors.truncate(KEPT_CURSORS);
        }
        Ok(page)
    }
}

fn check_restrictions(query: &soql::Query, with_deleted: bool) -> Result<()> {
    let object = query.object;
    object.supports(Call::Query)?;
    if with_deleted {
        object.supports(Call::QueryAll)?;
    }
    if object.quirks.needs_id_filter && query.filter.only_ids().is_none() {
        let message = format!(
            "Implementation restriction: {} requires a filter by a single Id using the equals \
             operator or multiple Id's using the IN operator.",
            object.name
        );
        return Err(Error::new("MALFORMED_QUERY", message));
    }
    object.can_select(query.columns.iter().copied())
}

/// The query's rows, unless they are too much work for the object.
fn rows_in_time<'a>(query: &mut soql::Query<'a>, with_deleted: bool) -> Result<Vec<&'a Row>> {
    let quirks = &query.object.quirks;
    let rows = select::rows(query, with_deleted);
    let values = rows.len() * query.columns.len();
    let matches_over = |most: usize| {
        query.limit = most.saturating_add(1);
        query.filter.only_ids().is_none() && select::rows(query, with_deleted).len() > most
    };
    if quirks
        .timeout_above_values
        .is_some_and(|most| values > most)
        || quirks.timeout_above_rows.is_some_and(matches_over)
    {
        let message = "Your query request was running for too long.";
        return Err(Error::new("QUERY_TIMEOUT", message));
    }
    Ok(rows)
}

impl Cursor {
    fn page(&self, state: &State, version: &str, offset: usize) -> Value {
        let size = state
            .faults
            .page_size
            .unwrap_or(usize::MAX)
            .clamp(1, self.page_size);
        let end = self.rows.len().min(offset + size);
        let mut page = json!({"totalSize": self.rows.len(), "done": end == self.rows.len()});
        if end < self.rows.len() {
            page["nextRecordsUrl"] =
                format!("/services/data/{version}/query/{}-{end}", self.id).into();
        }
        let records = self.rows[offset..end]
            .iter()
            .map(|row| self.record(state, version, row));
        page["records"] = records.collect();
        page
    }

    fn record(&self, state: &State, version: &str, row: &Row) -> Value {
        let mut record = record_json(version, &self.entity, &self.columns, row);
        for parent in &self.parents {
            let object = state.objects.iter().find(|it| it.name == parent.entity);
            let row = object.and_then(|it| it.rows.get(row.get(&parent.lookup).as_str()?));
            let columns = std::slice::from_ref(&parent.column);
            let json = row.map(|row| record_json(version, &parent.entity, columns, row));
            record[&parent.relationship] = json.into();
        }
        record
    }
}
