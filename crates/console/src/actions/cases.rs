//! Acting on cases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use handoff_core::Fields;
use handoff_core::hospital::{Action, Edit, State, Verb};
use handoff_ops::hospital::{
    self, Command, Fingerprint, Group, Matches, Report, Row, Selection, Step,
};
use handoff_ops::status::RouteState;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Outcome, Prepared, Preview, Reason, Run};
use crate::error::{Error, Result};
use crate::filter::CaseFilter;
use crate::monitor::Live;
use crate::words::{Badge, Count, sentence};
use crate::{App, advice};

/// The verbs that are the same for every case.
pub const VERBS: [Verb; 5] = [
    Verb::Retry,
    Verb::Refetch,
    Verb::Collapse,
    Verb::Skip,
    Verb::Discard,
];
const PATIENCE: Duration = Duration::from_secs(60);
const SHOWN: usize = 10;
const CHANGED: &str =
    "this case has changed since you opened it, so nothing was done; look at it again";

/// Which cases.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Choice {
    pub ids: BTreeSet<u64>,
    pub all: bool,
    pub filter: Option<CaseFilter>,
    /// With one id: the version of the case that was seen.
    pub version: Option<Fingerprint>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Repair {
    pub set: Fields,
    pub unset: Vec<String>,
    pub version: Option<Fingerprint>,
}

impl From<Repair> for Edit {
    fn from(repair: Repair) -> Self {
        Self {
            set: repair.set,
            unset: repair.unset,
            ..Self::default()
        }
    }
}

/// Enough of the chosen cases to recognise them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub total: usize,
    pub parked_behind: u64,
    pub causes: Vec<Group>,
    pub cases: Vec<Row>,
}

/// The cases that ended in one way.
pub struct Ending {
    pub ok: bool,
    pub what: String,
    pub cases: usize,
    pub first_ids: Vec<u64>,
}

pub fn verb(name: &str) -> Result<Verb> {
    let verb = VERBS.into_iter().find(|verb| verb.name() == name);
    verb.ok_or_else(|| {
        Error::not_found("the actions are retry, refetch, collapse, skip, discard and repair")
    })
}

pub async fn prepare(app: &App, verb: Verb, choice: Choice) -> Result<Prepared> {
    let live = app.monitor.live().await?;
    let selection = match (choice.all, choice.ids.is_empty(), &choice.filter) {
        (true, true, filter) => Selection::Matching(filter.clone().unwrap_or_default().parse()?),
        (false, false, None) => Selection::Ids(choice.ids.clone()),
        _ => {
            return Err(Error::bad_request(
                "choose cases: either `ids`, or `all` with any `filter`",
            ));
        }
    };
    let matches = live.cases.select(selection).await?;
    if let Some(seen) = choice.version
        && matches.rows.iter().any(|row| row.case.version != seen)
    {
        return Err(Error::conflict(CHANGED));
    }
    let action = Action::from(&verb);
    let (what, page) = match &matches.rows[..] {
        [row] if choice.version.is_some() => (
            format!("case {}", row.case.id),
            format!("/cases/{}", row.case.id),
        ),
        rows => (rows.len().of("case"), "/cases".to_owned()),
    };
    let sample = Sample {
        total: matches.rows.len(),
        parked_behind: matches.parked_behind(),
        causes: matches.groups().into_iter().take(SHOWN).collect(),
        cases: matches.page(0, SHOWN).to_vec(),
    };
    let preview = Preview {
        kind: verb.name(),
        title: format!("{} {what}", action.label()),
        page,
        effects: vec![advice::effect(action).to_owned()],
        warnings: warnings(&live, &verb, &matches),
        plan: json!(sample),
        cases: Some(sample),
        reason: if verb == Verb::Discard {
            Reason::Required
        } else {
            Reason::Optional
        },
        has_nothing_to_do: matches.rows.is_empty(),
    };
    Ok(Prepared::new(preview, move |run| {
        carry_out(run, matches.steps(&verb))
    }))
}

fn warnings(live: &Live, verb: &Verb, matches: &Matches) -> Vec<String> {
    let mut warnings = Vec::new();
    if !verb.sends() {
        return warnings;
    }
    let in_state = |state| {
        matches
            .rows
            .iter()
            .filter(|row| row.case.state == state)
            .count()
    };
    if let unsure @ 1.. = in_state(State::ManualReview) {
        let cases = unsure.of("case");
        warnings.push(format!(
            "The target may have acted already on {cases} that need review, and could do so twice."
        ));
    }
    if in_state(State::Skipped) > 0 {
        warnings.push("For a skipped change the record's current values are sent, so that newer ones are not undone.".to_owned());
    }
    for route in live
        .status
        .routes
        .iter()
        .filter(|it| it.state != RouteState::Delivering)
    {
        if matches
            .rows
            .iter()
            .any(|row| *row.case.route == *route.name)
        {
            let (name, state) = (&route.name, route.state);
            warnings.push(format!(
                "Route {name} is not delivering ({state}). Your request waits until it is."
            ));
        }
    }
    warnings
}

pub async fn repair(app: &App, id: u64, repair: Repair) -> Result<Prepared> {
    let live = app.monitor.live().await?;
    let listed = hospital::detail(&live.journal, id).await?.listed;
    if repair.version.is_some_and(|seen| seen != listed.version) {
        return Err(Error::conflict(CHANGED));
    }
    if repair.set.is_empty() && repair.unset.is_empty() {
        return Err(Error::bad_request(
            "this repair changes nothing; a retry sends the event as it is",
        ));
    }
    let edit = hospital::Repair::of(&live.journal, &listed.case)
        .await?
        .respell(repair.into());
    let rehearsal = hospital::rehearse(&app.config, &live.journal, &listed.case, &edit).await?;
    let preview = Preview {
        kind: "repair",
        title: format!("Repair case {id}"),
        page: format!("/cases/{id}"),
        effects: vec![advice::effect(Action::Repair).to_owned()],
        plan: json!(rehearsal),
        reason: Reason::Optional,
        ..Preview::default()
    };
    let step = Step::new(&listed.case, Verb::Repair(edit), Some(listed.version));
    Ok(Prepared::new(preview, |run| carry_out(run, vec![step])))
}

async fn carry_out(run: Run, steps: Vec<Step>) -> Result<Outcome> {
    let live = run.app.monitor.live().await?;
    let command = Command {
        steps,
        who: run.who.clone(),
        why: run.why.clone(),
        patience: PATIENCE,
    };
    let report_progress = |progress: hospital::Progress| {
        let (done, total) = (progress.done, progress.total);
        let note = if done < total {
            format!("{} of {} done", done.grouped(), total.of("case"))
        } else {
            "Delivering the changes that waited".to_owned()
        };
        run.report(done as u64, Some(total as u64), note);
    };
    let report =
        hospital::carry_out(&run.app.config, &live.journal, command, report_progress).await?;
    let total = report.outcomes.len();
    let failed = report.outcomes.iter().filter(|outcome| !outcome.ok).count();
    let message = match &report.gave_up {
        Some(why) => format!(
            "{} The request is stored, and will be carried out.",
            sentence(why)
        ),
        None if failed == 0 => "Done.".to_owned(),
        None if total == 1 => "That did not work.".to_owned(),
        None => format!(
            "That did not work for {} of {}.",
            failed.grouped(),
            total.of("case")
        ),
    };
    Ok(Outcome {
        endings: endings(&report),
        ..Outcome::new(failed == 0 && report.gave_up.is_none(), message, &report)?
    })
}

/// Failures first.
fn endings(report: &Report) -> Vec<Ending> {
    let mut ids: BTreeMap<(bool, String), Vec<u64>> = BTreeMap::new();
    for outcome in &report.outcomes {
        ids.entry((outcome.ok, outcome.ending.to_string()))
            .or_default()
            .push(outcome.id);
    }
    if !report.new_cases.is_empty() {
        let what = "newly opened, because a change that waited has failed in its turn";
        ids.insert((false, what.to_owned()), report.new_cases.clone());
    }
    let ending = |((ok, what), ids): ((bool, String), Vec<u64>)| Ending {
        ok,
        what,
        cases: ids.len(),
        first_ids: ids.into_iter().take(SHOWN).collect(),
    };
    ids.into_iter().map(ending).collect()
}
