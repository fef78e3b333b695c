//! What a repair would change and send, worked out before it is asked for.

use handoff_core::config::Config;
use handoff_core::hospital::{Case, Edit};
use handoff_journal::Journal;
use handoff_worker::{Preview, Scope, ShownRequest};
use serde::Serialize;

use super::detail::event_of;
use super::repair::{Change, Repair};
use crate::{Error, Result};

/// A repair that has been tried out. Nothing was sent.
#[derive(Debug, Serialize)]
pub struct Rehearsal {
    pub changes: Vec<Change>,
    /// `None` if the route would drop the event, or cannot make a request of it.
    pub request: Option<ShownRequest>,
    /// Why there is no request, and how the real one may differ from it.
    pub notes: Vec<String>,
}

/// The request hides what a case's failed request hides.
pub async fn rehearse(
    config: &Config,
    journal: &Journal,
    case: &Case,
    edit: &Edit,
) -> Result<Rehearsal> {
    let changes = Repair::of(journal, case).await?.changes(edit);
    let route = config.routes.get(case.route.as_str());
    let (Some(route), Some(mut event)) = (route, event_of(journal, case).await?) else {
        return Err(Error::conflict(format!(
            "route {} is not in this file, or the case's event has gone",
            case.route
        )));
    };
    let replacement = case.replacement.as_ref();
    let earlier = replacement.and_then(|new| new.edit.as_ref());
    for edit in earlier.into_iter().chain([edit]) {
        edit.apply(&mut event);
    }
    let mut scope = Scope::default();
    if let Some(record_id) = &event.record_id {
        let remembered = journal.memory().get(&case.route, record_id).await?;
        scope.remembered = remembered.values.into();
    }

    let preview = Preview::new(route)?;
    let has_values = config.cases_hold_values(&case.source);
    let mut notes = Vec::new();
    let request = match preview.shown_request(&event, &scope, has_values).await {
        Ok(Some(request)) => Some(request),
        Ok(None) => {
            notes.push("The route's filter would drop this change.".to_owned());
            None
        }
        Err(failure) => {
            notes.push(format!("No request can be made of it: {}", failure.error));
            None
        }
    };
    let lacking = preview.lacking(&event).join(", ");
    if !has_values {
        notes.push("The configuration keeps values out of cases, so none are shown.".to_owned());
    } else if event.incomplete.is_some() || replacement.is_some_and(|new| new.refetch) {
        notes.push(
            "The record is first read from Salesforce, so other values may differ.".to_owned(),
        );
    } else if !lacking.is_empty() {
        notes.push(format!(
            "Read from Salesforce when it is sent, and empty here: {lacking}."
        ));
    }
    let has_parent = route
        .remember
        .as_ref()
        .is_some_and(|it| it.parent.is_some());
    if has_parent || !route.lookups.is_empty() {
        notes.push(
            "Lookups and the parent's values are read when it is sent, and are empty here."
                .to_owned(),
        );
    }
    Ok(Rehearsal {
        changes,
        request,
        notes,
    })
}
