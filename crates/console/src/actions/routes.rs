//! Pausing, resuming, replaying and verifying a route.

use handoff_core::time::past_time;
use handoff_ops::replay::{self, Start};
use handoff_ops::route;
use handoff_ops::verify::{self, Mode};
use serde::Deserialize;
use serde_json::json;

use super::{Outcome, Phase, Prepared, Preview, Run};
use crate::App;
use crate::error::{Error, Result};
use crate::words::{Count, sentence};

/// Exactly one of `since`, `seq` and `all`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    pub since: Option<String>,
    pub seq: Option<u64>,
    pub all: bool,
    pub shards: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    pub mode: Mode,
}

fn preview(kind: &'static str, route: &str) -> Preview {
    Preview {
        kind,
        title: format!("{} route {route}", crate::words::capitalised(kind)),
        page: format!("/routes/{route}"),
        ..Preview::default()
    }
}

pub async fn set_paused(app: &App, name: &str, paused: bool) -> Result<Prepared> {
    let record = route::find(&app.monitor.live().await?.journal, name).await?;
    let (kind, state, effect) = if paused {
        (
            "pause",
            "paused",
            "Nothing more is sent. Changes wait in the journal, and none is lost.",
        )
    } else {
        (
            "resume",
            "resumed",
            "Delivery goes on from where it stopped.",
        )
    };
    let preview = Preview {
        effects: vec![effect.to_owned()],
        ..preview(kind, name)
    };
    Ok(Prepared::new(preview, async move |run: Run| {
        route::set_paused(&run.app.monitor.live().await?.journal, &record, paused).await?;
        let name = record.name;
        Outcome::new(
            true,
            format!("Route {name} is {state}."),
            &json!({"route": name, "state": state}),
        )
    }))
}

pub async fn replay(app: &App, name: &str, asked: Replay) -> Result<Prepared> {
    let start = match (asked.since, asked.seq, asked.all) {
        (Some(since), None, false) => Start::Time(past_time(&since).map_err(Error::bad_request)?),
        (None, Some(sequence), false) => Start::Sequence(sequence),
        (None, None, true) => Start::Oldest,
        _ => {
            return Err(Error::bad_request(
                "say where the replay starts, with one of `since`, `seq` and `all`",
            ));
        }
    };
    let shards = asked
        .shards
        .map(|text| text.parse())
        .transpose()
        .map_err(Error::bad_request)?;
    let live = app.monitor.live().await?;
    let replay = replay::Replay::new(&live.journal, name, start, shards.clone()).await?;
    let plan = replay.plan().await?;
    let mut preview = Preview {
        plan: json!(plan),
        has_nothing_to_do: !replay.is_needed(&plan),
        ..preview("replay", name)
    };
    preview.effects = vec![
        format!(
            "The route takes {} again, in order, from journal sequence {}.",
            plan.events.of("change"),
            plan.from_sequence
        ),
        "Repairs and collapses still apply. Changes that the route filters out, or that were skipped or discarded, are not sent."
            .to_owned(),
    ];
    let warnings = &mut preview.warnings;
    warnings.push(
        "Until it has caught up, the target sees old values and new changes wait.".to_owned(),
    );
    if !plan.reaches {
        let since = plan.kept_since.as_deref().unwrap_or_default();
        warnings.push(format!(
            "The journal is complete only since {since}. For older changes, reconcile the source."
        ));
    }
    if plan.paused {
        warnings.push("The route is paused, and stays so until you resume it.".to_owned());
    }
    let name = name.to_owned();
    Ok(Prepared::new(preview, async move |run: Run| {
        let actions = &run.app.actions;
        // A replay pauses its route, and must resume it even if the console is stopped.
        let _guard = actions.delays_exit.read().await;
        let live = run.app.monitor.live().await?;
        let replay = replay::Replay::new(&live.journal, &name, start, shards).await?;
        let done = replay.carry_out(actions.stop.cancelled()).await?;
        let message = format!(
            "Route {name} has gone back by {}. Its backlog shows what is left.",
            done.events.of("change")
        );
        Outcome::new(true, message, &done)
    }))
}

pub async fn verify(app: &App, name: &str, Verify { mode }: Verify) -> Result<Prepared> {
    app.monitor.live().await?.route(name)?;
    if !app
        .config
        .routes
        .get(name)
        .is_some_and(|route| route.is_mirror())
    {
        return Err(Error::bad_request(format!("route {name} is not a mirror")));
    }
    let mut preview = preview("verify", name);
    for other in app.actions.started().await {
        if other.preview.title == preview.title && other.standing().state == Phase::Running {
            return Err(Error::conflict(format!(
                "route {name} is being verified already"
            )));
        }
    }
    preview.effects = vec![
        "Reads every record from Salesforce, which uses API calls, and compares it with its row."
            .to_owned(),
        match mode {
            Mode::Report => "Nothing is changed.".to_owned(),
            _ => "Rows that differ are corrected, and rows whose records are gone are removed."
                .to_owned(),
        },
    ];
    if mode == Mode::FixAllowingRemovals {
        let warning = "Rows are removed even if they are so many that it looks like lost access.";
        preview.warnings.push(warning.to_owned());
    }
    let name = name.to_owned();
    Ok(Prepared::new(preview, async move |run: Run| {
        let live = run.app.monitor.live().await?;
        let report =
            |at: &verify::Progress| run.report(at.compared, at.total, sentence(&at.to_string()));
        let found = verify::run(&run.app.config, &live.journal, &name, mode, report).await?;
        Outcome::new(found.remedy().is_none(), found.summary(), &found)
    }))
}
