//! All that is shown of one source.

use handoff_core::position::{FinishedRun, Position};
use handoff_ops::reconcile::{self, Unfinished};
use handoff_ops::status::SourceStatus;
use jiff::Timestamp;
use serde::Serialize;

use crate::App;
use crate::error::{Error, Result};
use crate::monitor::Live;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceDetail<'a> {
    #[serde(flatten)]
    pub status: &'a SourceStatus,
    pub origin: String,
    pub can_reconcile: bool,
    /// `None` until the source has run.
    pub position: Option<ShownPosition>,
    pub unfinished_reconciles: Vec<Unfinished>,
    /// The newest first.
    pub finished_reconciles: Vec<FinishedRun>,
}

/// A position without its cursor, which for a polled API may hold a token.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownPosition {
    pub since: Timestamp,
    pub heard: Option<Timestamp>,
    pub newest: Option<Timestamp>,
    pub replay_id: Option<String>,
    pub objects: Vec<String>,
}

pub async fn detail<'a>(app: &App, live: &'a Live, name: &str) -> Result<SourceDetail<'a>> {
    let status = live
        .status
        .sources
        .iter()
        .find(|source| source.name == name);
    let (Some(status), Some(source)) = (status, app.config.sources.get(name)) else {
        return Err(Error::not_found(format!("there is no source {name:?}")));
    };
    let can_reconcile = source.enabled && source.has_records();
    let mut detail = SourceDetail {
        status,
        origin: source.origin.to_string(),
        can_reconcile,
        position: None,
        unfinished_reconciles: Vec::new(),
        finished_reconciles: Vec::new(),
    };
    if can_reconcile {
        detail.unfinished_reconciles =
            reconcile::unfinished(&app.config, &live.journal, Some(name)).await?;
    }
    if let Some((position, _)) = live.journal.sources().position::<Position>(name).await? {
        detail.position = Some(ShownPosition {
            since: position.since,
            heard: position.heard,
            newest: position.newest,
            objects: position.objects(source),
            replay_id: position.replay.complete,
        });
        detail.finished_reconciles = position.reconciles.finished.into_iter().rev().collect();
    }
    Ok(detail)
}
