//! Repairing a case, beside the change and the request that would result.

use std::collections::HashSet;
use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use handoff_core::hospital::{Case, Edit};
use handoff_core::{Fields, keys};
use handoff_ops::hospital::{self, Listed, Rehearsal};

use super::action::Submitted;
use super::case::readable;
use super::editor::{Input, Typed, by_relevance, is_mentioned};
use super::frame::{Pace, Page};
use crate::access::User;
use crate::actions::cases;
use crate::error::{Error, Result};
use crate::filter::given;
use crate::words::sentence;
use crate::{App, names};

#[derive(Template)]
#[template(path = "repair.html")]
struct RepairPage<'a> {
    case: &'a Case,
    name: Option<String>,
    /// Of the case when the form was first shown.
    version: String,
    key: String,
    typed: &'a Typed,
    inputs: Vec<Input<'a>>,
    /// Or what is wrong with what was typed.
    rehearsal: Result<Rehearsal>,
    /// The lines of the request's body without this repair.
    unrepaired: HashSet<&'a str>,
}

impl RepairPage<'_> {
    fn is_new(&self, line: &str) -> bool {
        !self.unrepaired.contains(line.trim_end_matches(','))
    }
}

pub async fn show(
    app: State<Arc<App>>,
    user: Extension<User>,
    Path(id): Path<u64>,
) -> Result<Page> {
    if !user.may_act {
        return Err(Error::forbidden("this token can look, and not act"));
    }
    form(&app, id, &Typed::new(&Vec::new()), None).await
}

pub async fn rehearse(Path(id): Path<u64>, submitted: Submitted) -> Result<Page> {
    form(&submitted.app, id, &Typed::new(&submitted.fields), None).await
}

pub async fn send(Path(id): Path<u64>, submitted: Submitted) -> Result<Response> {
    let app = &submitted.app;
    let typed = Typed::new(&submitted.fields);
    let prepare = async {
        let version = typed.get("version").parse();
        let repair = cases::Repair {
            version: Some(version.map_err(|_| Error::bad_request("the form has no version"))?),
            ..typed.repair(&editable(app, id).await?.1)?
        };
        cases::repair(app, id, repair).await
    };
    match submitted.start(prepare).await {
        // The form is shown again, so that nothing has to be typed twice.
        Err(error) if error.status == 400 => {
            Ok(form(app, id, &typed, Some(error)).await?.into_response())
        }
        started => Ok(super::action::page_of(&*started?).into_response()),
    }
}

/// The case, and its event's fields as earlier repairs have left them.
async fn editable(app: &App, id: u64) -> Result<(Listed, Fields)> {
    let live = app.monitor.live().await?;
    let listed = hospital::detail(&live.journal, id).await?.listed;
    let mut event = hospital::Repair::of(&live.journal, &listed.case)
        .await?
        .editable();
    Ok((
        listed,
        serde_json::from_value(event["fields"].take()).map_err(Error::internal)?,
    ))
}

async fn form(app: &Arc<App>, id: u64, typed: &Typed, refusal: Option<Error>) -> Result<Page> {
    let live = app.monitor.live().await?;
    let (listed, fields) = editable(app, id).await?;
    let case = &listed.case;
    let rehearsal = async {
        let repair = refusal.map_or_else(|| typed.repair(&fields), Err)?;
        let edit = Edit::from(repair);
        Ok(hospital::rehearse(&app.config, &live.journal, case, &edit).await?)
    };
    let sorted = by_relevance(case, &fields)
        .into_iter()
        .filter(|(name, _)| !name.is_empty());
    let unrepaired = hospital::rehearse(&app.config, &live.journal, case, &Edit::default()).await?;
    let unrepaired = unrepaired
        .request
        .and_then(|it| it.body)
        .unwrap_or_default();
    let page = RepairPage {
        case,
        unrepaired: unrepaired
            .lines()
            .map(|line| line.trim_end_matches(','))
            .collect(),
        rehearsal: rehearsal.await,
        name: names::of_case(app, &live.journal, id, case.record_id.as_deref()).await,
        version: given(typed.get("version")).unwrap_or_else(|| listed.version.to_string()),
        key: keys::random_id(),
        typed,
        inputs: sorted
            .map(|(name, value)| typed.input(name, value))
            .collect(),
    };
    Ok(Page::new(format!("Repair case {id}"), &page)?.at(Pace::Still))
}
