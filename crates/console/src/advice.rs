//! What has probably gone wrong with a case and what cures it, for somebody who knows Salesforce
//! and not Handoff.

use handoff_core::failure::Stage;
use handoff_core::hospital::{Action, Case, State};
use handoff_ops::hospital::{self, Summary};
use serde::Serialize;

use crate::words::Badge;

/// How errors begin that are about the values sent. PostgreSQL's are told by their code's class.
const REFUSALS: [&str; 5] = ["HTTP 400", "HTTP 409", "HTTP 413", "HTTP 422", "HTTP 200"];
const POSTGRES_REFUSALS: [&str; 2] = ["(22", "(23"];

#[derive(Serialize)]
pub struct Advice {
    pub diagnosis: &'static str,
    /// The likeliest first.
    pub cures: Vec<Cure>,
}

#[derive(Serialize)]
pub struct Cure {
    pub action: Action,
    /// What to do, as an instruction.
    pub title: &'static str,
    pub effect: &'static str,
}

pub fn advise(case: &Case) -> Advice {
    let blames_values = blames_values(case.stage, &case.error);
    let mut actions = Vec::from_iter(hospital::remedies(case).iter().map(|remedy| remedy.action));
    if blames_values {
        // The same values would be refused again.
        actions.sort_by_key(|action| *action == Action::Retry);
    }
    let cure = |action| Cure {
        action,
        title: title(case, action),
        effect: effect(action),
    };
    Advice {
        diagnosis: diagnosis(case, blames_values),
        cures: actions.into_iter().map(cure).collect(),
    }
}

/// The action to offer first for cases like this one, if one can be chosen without reading each.
pub fn likely_action(case: &Summary) -> Option<Action> {
    let has_record =
        case.record_id.is_some() && case.change_type != handoff_core::ChangeType::Event;
    match case.state {
        State::PermanentError if has_record && blames_values(case.stage, &case.error) => {
            Some(Action::Collapse)
        }
        State::PermanentError | State::RetryableError | State::Skipped => Some(Action::Retry),
        State::ManualReview | State::Pending | State::Resolved | State::Discarded => None,
    }
}

/// The likely cure for cases like this one, in a sentence.
pub fn hint(case: &Summary) -> &'static str {
    match (case.state, likely_action(case)) {
        (_, Some(Action::Collapse)) if case.stage != Stage::Target => {
            "A value may be missing in Salesforce. If none is, have the route's mapping corrected and retry."
        }
        (_, Some(Action::Collapse)) => {
            "Correct the record in Salesforce, then send its current values."
        }
        (State::RetryableError, _) => "Handoff keeps trying by itself. Retry does so now.",
        (State::Skipped, _) => "Nothing is held up. Retry sends it after all.",
        (State::PermanentError, _) if blames_values(case.stage, &case.error) => {
            "A value is probably wrong. Open the case to repair it."
        }
        (State::PermanentError, _) => "Have the cause corrected, then retry.",
        (State::ManualReview, _) => "Read the case first: the target may have acted on it already.",
        (State::Pending, _) => "The target is still working on it.",
        (State::Resolved | State::Discarded, _) => "Nothing more is needed.",
    }
}

fn blames_values(stage: Stage, error: &str) -> bool {
    let by_postgres = error.starts_with("PostgreSQL")
        && POSTGRES_REFUSALS.iter().any(|class| error.contains(class));
    match stage {
        Stage::Target => by_postgres || REFUSALS.iter().any(|start| error.starts_with(start)),
        // A mapping that has run for other records mostly fails on a value that is missing.
        Stage::Filter | Stage::Transform => true,
        _ => false,
    }
}

fn diagnosis(case: &Case, blames_values: bool) -> &'static str {
    match case.state {
        State::Resolved => return "This case is closed, and needs nothing more.",
        State::Discarded => return "This change was discarded, and will not be sent.",
        State::Skipped => {
            return "This change was set aside. Later changes are delivered without it.";
        }
        State::Pending => return "The target has accepted this change, and is still working on it.",
        State::RetryableError => return "This failure may pass. Handoff keeps trying by itself.",
        State::PermanentError | State::ManualReview => {}
    }
    match case.stage {
        _ if case.needs_review => {
            "It is not known whether the target acted on this change. Look there first."
        }
        _ if case.state == State::ManualReview => {
            "This kept failing until the time for retries ran out."
        }
        Stage::Target if blames_values => {
            "The target refused this change, probably because of one of its values."
        }
        Stage::Target | Stage::Task => {
            "The target did not accept this change. Its answer may say why."
        }
        Stage::Decode => "Handoff could not read this change as it arrived.",
        Stage::Refetch => "Handoff could not read this record from Salesforce.",
        Stage::Filter | Stage::Transform => {
            "The route's mapping fails on this change, perhaps because a value is missing."
        }
        Stage::Parent => "This record's parent is not in the target yet.",
        Stage::Lookup => "A value that the route needs could not be looked up.",
        Stage::Remember => "The target's answer lacks something that the route must remember.",
        Stage::Writeback => {
            "Salesforce refused the result that the route writes back to the record."
        }
    }
}

fn title(case: &Case, action: Action) -> &'static str {
    match action {
        Action::Collapse => "Correct the record in Salesforce, then send its current values",
        Action::Repair => "Correct the values here, for this target only",
        Action::Discard => "If the target has it, close the case",
        _ if case.state == State::RetryableError => "Wait, or try again now",
        _ if case.state == State::Skipped => "Send it after all",
        _ if case.needs_review => "If the target does not have it, send it again",
        _ => "Once the cause is corrected, send it again",
    }
}

/// The words on a cure's button. "Collapse" would tell a newcomer nothing.
pub fn button(action: Action) -> &'static str {
    match action {
        Action::Collapse => "Send current values",
        action => action.label(),
    }
}

/// What an action does to a case.
pub fn effect(action: Action) -> &'static str {
    match action {
        Action::Retry => {
            "Sends the same change again. Changes that wait behind it then follow in order."
        }
        Action::Refetch => {
            "Sends the record's current values in place of the failed change. Changes that wait then follow in order."
        }
        Action::Collapse => {
            "Collapses the failed change, and all that wait behind it, into the record's current values."
        }
        Action::Repair => "Sends the change with your edits. Salesforce is not changed.",
        Action::Skip => {
            "Sets the failed change aside, so that later ones are delivered. You can retry it afterwards."
        }
        Action::Discard => {
            "Deletes the failed change for good. The target never gets it, and later ones are delivered."
        }
        Action::Failed | Action::Overtaken | Action::Resolved => "",
    }
}
