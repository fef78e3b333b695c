//! `query` and `queryAll`, and the cursors behind their pages.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{self, Path, Query};
use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{PathParameters, record_json, select, soql};
use crate::org::{Column, Row, State};
use crate::{Error, Org, Result};

const KEPT_CURSORS: usize = 64;

/// All that a query read, at the moment it ran.
pub(super) struct Cursor {
    id: String,
    entity: String,
    columns: Vec<Column>,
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
        .first_page(&path.version, text, with_deleted, page_size)?;
    org.hold_while(|faults| {
        faults
            .hold_queries
            .as_ref()
            .is_some_and(|part| text.contains(part))
    })
    .await;
    Ok(Json(page))
}

impl State {
    fn first_page(
        &mut self,
        version: &str,
        text: &str,
        with_deleted: bool,
        page_size: usize,
    ) -> Result<Value> {
        self.api.queries.push(text.into());
        let id = crate::org::id::numbered("01g", self.api.queries.len() as u64);
        let query = soql::parse(text, &self.objects)?;
        let rows = select::rows(&query, with_deleted);
        if query.columns.is_empty() {
            return Ok(json!({"totalSize": rows.len(), "done": true, "records": []}));
        }
        let entity = query.object.name.clone();
        let rows = rows.into_iter().cloned().collect();
        let cursor = Cursor {
            id,
            entity,
            columns: query.columns.into_iter().cloned().collect(),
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
            .map(|row| record_json(version, &self.entity, &self.columns, row));
        page["records"] = records.collect();
        page
    }
}
