//! The API's questions.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{LINK, RETRY_AFTER};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::TryStreamExt;
use handoff_ops::hospital::{self, Detail, Group, Matches};
use handoff_ops::record;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::filter::{CaseFilter, Pairs, take_number};
use crate::searches::{Answer, Search};
use crate::{App, export, names};

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

pub async fn status(app: State<Arc<App>>) -> Result<Response> {
    Ok(Json(&app.monitor.live().await?.status).into_response())
}

pub async fn history(app: State<Arc<App>>) -> Result<Response> {
    Ok(Json(&app.monitor.live().await?.history).into_response())
}

pub async fn cases(app: State<Arc<App>>, Query(mut query): Query<Pairs>) -> Result<Response> {
    let offset = take_number(&mut query, "offset")?.unwrap_or(0);
    let limit = take_number(&mut query, "limit")?.unwrap_or(USUAL_PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(Error::bad_request(format!(
            "limit must be from 1 to {LARGEST_PAGE}"
        )));
    }
    let filter = CaseFilter::from_pairs(query)?;
    let live = app.monitor.live().await?;
    let matches = live.cases.list(filter.parse()?).await?;
    let cases = hospital::read_cases(&live.journal, matches.page(offset, limit));
    let cases: Vec<_> = cases.try_collect().await?;
    let total = matches.rows.len();
    let end = offset.saturating_add(limit);
    let next = (end < total).then(|| {
        let page = [
            ("offset", &*end.to_string()),
            ("limit", &*limit.to_string()),
        ];
        (
            LINK,
            format!("<{}>; rel=\"next\"", filter.url("/api/v1/cases", &page)),
        )
    });
    Ok(([("x-total-count", total)], AppendHeaders(next), Json(cases)).into_response())
}

pub async fn csv(app: State<Arc<App>>, Query(filter): Query<CaseFilter>) -> Result<Response> {
    Ok(export::csv(matching(&app, &filter).await?))
}

pub async fn causes(
    app: State<Arc<App>>,
    Query(filter): Query<CaseFilter>,
) -> Result<Json<Vec<Group>>> {
    Ok(Json(matching(&app, &filter).await?.groups()))
}

async fn matching(app: &App, filter: &CaseFilter) -> Result<Matches> {
    Ok(app
        .monitor
        .live()
        .await?
        .cases
        .list(filter.parse()?)
        .await?)
}

pub async fn case(app: State<Arc<App>>, Path(id): Path<u64>) -> Result<Json<Detail>> {
    Ok(Json(
        hospital::detail(&app.monitor.live().await?.journal, id).await?,
    ))
}

pub async fn advice(app: State<Arc<App>>, Path(id): Path<u64>) -> Result<Json<Value>> {
    let live = app.monitor.live().await?;
    let case = hospital::by_id(&live.journal, id).await?;
    let record_id = case.record_id.as_deref();
    let mut advice = json!(crate::advice::advise(&case));
    advice["recordName"] = names::of_case(&app, &live.journal, id, record_id)
        .await
        .into();
    advice["recordUrl"] = record_id
        .and_then(|id| record::salesforce_url(&app.config, &case.source, id))
        .into();
    Ok(Json(advice))
}

pub async fn events(app: State<Arc<App>>, Query(search): Query<Search>) -> Result<Response> {
    Ok(match search.answer(&app).await? {
        Answer::Found(history, _) => Json(history).into_response(),
        Answer::Searching(progress) => (
            StatusCode::ACCEPTED,
            [(RETRY_AFTER, "1")],
            Json(json!({"progress": progress})),
        )
            .into_response(),
    })
}

pub async fn route(app: State<Arc<App>>, Path(name): Path<String>) -> Result<Json<Value>> {
    let live = app.monitor.live().await?;
    let mut route = json!(live.route(&name)?);
    route["mirror"] = json!(
        live.status
            .mirrors
            .iter()
            .find(|mirror| mirror.route == name)
    );
    Ok(Json(route))
}

pub async fn source(app: State<Arc<App>>, Path(name): Path<String>) -> Result<Response> {
    let live = app.monitor.live().await?;
    Ok(Json(crate::source::detail(&app, &live, &name).await?).into_response())
}
