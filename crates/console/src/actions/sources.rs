//! Starting and cancelling a source's reconciles.

use handoff_core::position::Tally;
use handoff_core::time::past_time;
use handoff_ops::reconcile::{self, Plan, Records};
use serde::Deserialize;
use serde_json::json;

use super::{Outcome, Prepared, Preview, Reason, Run};
use crate::App;
use crate::error::{Error, Result};
use crate::words::{Count, purpose, sentence};

/// Exactly one of `since`, `all` and `ids`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reconcile {
    pub since: Option<String>,
    pub all: bool,
    pub ids: Vec<String>,
    pub route: Option<String>,
}

pub async fn reconcile(app: &App, name: &str, asked: Reconcile) -> Result<Prepared> {
    let records = match (asked.since, asked.all, asked.ids.is_empty()) {
        (Some(since), false, true) => {
            Records::Since(past_time(&since).map_err(Error::bad_request)?)
        }
        (None, true, true) => Records::All,
        (None, false, false) => Records::Ids(asked.ids),
        _ => {
            return Err(Error::bad_request(
                "say which records, with one of `since`, `all` and `ids`",
            ));
        }
    };
    let live = app.monitor.live().await?;
    let route = asked.route.as_deref();
    let plan = reconcile::plan(&app.config, &live.journal, Some(name), records, route).await?;
    let mut preview = Preview {
        kind: "reconcile",
        title: format!("Reconcile source {name}"),
        page: format!("/sources/{name}"),
        plan: json!(plan),
        has_nothing_to_do: plan.sources.is_empty(),
        ..Preview::default()
    };
    let to = route.map_or("every route of this source".to_owned(), |route| {
        format!("route {route}")
    });
    for request in &plan.sources {
        let (records, objects) = (request.records.of("record"), request.objects.join(", "));
        preview.effects.push(format!(
            "Reads {records} ({objects}) from Salesforce, and sends their current values to {to}."
        ));
        let calls = request.api_calls.of("API call");
        preview.effects.push(match plan.api_calls_left {
            Some(left) => format!(
                "That takes about {calls}, of {} that are left today.",
                left.grouped()
            ),
            None => format!("That takes about {calls}."),
        });
        let uncounted = request.uncounted.iter();
        preview.warnings.extend(
            uncounted.map(|object| format!("{object} could not be counted, and comes on top.")),
        );
    }
    Ok(Prepared::new(preview, |run| follow(run, plan)))
}

async fn follow(run: Run, plan: Plan) -> Result<Outcome> {
    let live = run.app.monitor.live().await?;
    plan.submit(&live.journal).await?;
    let mut completed = Vec::new();
    for request in &plan.sources {
        let report = |tally: Tally, obstacle: Option<&str>| {
            let read = tally.refreshed + tally.deleted;
            let note = match obstacle {
                Some(obstacle) => format!("Waiting: {obstacle}"),
                None => format!(
                    "{} of about {} read",
                    read.grouped(),
                    request.records.of("record")
                ),
            };
            run.report(read, Some(request.records), note);
        };
        completed.push(request.follow(&live.journal, report).await?);
    }
    if let Err(error) = reconcile::require_all_read(&completed) {
        return Outcome::new(false, sentence(&error.to_string()), &completed);
    }
    let refreshed: u64 = completed.iter().map(|run| run.tally.refreshed).sum();
    let deleted: u64 = completed.iter().map(|run| run.tally.deleted).sum();
    let message = format!(
        "{} and {} are on their way to the routes.",
        refreshed.of("record"),
        deleted.of("delete")
    );
    Outcome::new(true, message, &completed)
}

pub async fn cancel(app: &App, name: &str, id: &str) -> Result<Prepared> {
    let live = app.monitor.live().await?;
    let unfinished = reconcile::unfinished(&app.config, &live.journal, Some(name)).await?;
    let Some(found) = unfinished.into_iter().find(|it| it.run.id == id) else {
        return Err(Error::not_found(
            "this reconcile is not running; it may have finished",
        ));
    };
    let mut preview = Preview {
        kind: "cancel-reconcile",
        title: format!("Cancel a reconcile of source {name}"),
        page: format!("/sources/{name}"),
        effects: vec![
            format!(
                "{}: {} read so far.",
                purpose(&found.run.reason),
                found.run.tally.refreshed.of("record")
            ),
            "No more are read. Those that have been read are still delivered.".to_owned(),
        ],
        plan: json!(found),
        reason: Reason::Optional,
        ..Preview::default()
    };
    if found.leaves_gap {
        let warning =
            "Targets need this reconcile to be complete. Cancelling it is recorded as a loss.";
        preview.warnings.push(warning.to_owned());
    }
    Ok(Prepared::new(preview, async move |run: Run| {
        let live = run.app.monitor.live().await?;
        let cancelled =
            reconcile::cancel(&live.journal, &found, &run.who, run.why.as_deref()).await?;
        let message = format!(
            "The reconcile is cancelled, after {}.",
            cancelled.tally.refreshed.of("record")
        );
        Outcome::new(true, message, &cancelled)
    }))
}
