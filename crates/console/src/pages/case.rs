//! One case, with its likely cure first.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::Redirect;
use handoff_core::hospital::{Action, Case, State as CaseState};
use handoff_ops::hospital::{self, Detail};
use handoff_ops::record;
use serde_json::Value;

use super::action::Submitted;
use super::editor::{by_relevance, is_mentioned};
use super::frame::Page;
use crate::access::User;
use crate::actions::cases::{self, Choice};
use crate::advice::{self, Advice};
use crate::error::{Error, Result};
use crate::words::{Badge, Count, Moment, capitalised};
use crate::{App, names};

#[derive(Template)]
#[template(path = "case.html")]
struct CasePage<'a> {
    may_act: bool,
    detail: &'a Detail,
    case: &'a Case,
    title: &'a str,
    salesforce_url: Option<String>,
    holds_values: bool,
    advice: Advice,
}

pub async fn show(
    app: State<Arc<App>>,
    user: Extension<User>,
    Path(id): Path<u64>,
) -> Result<Page> {
    let live = app.monitor.live().await?;
    let detail = hospital::detail(&live.journal, id).await?;
    let case = &detail.listed.case;
    let record_id = case.record_id.as_deref();
    let name = names::of_case(&app, &live.journal, id, record_id).await;
    let title = name.unwrap_or_else(|| format!("{} {}", case.entity, record_id.unwrap_or("event")));
    let page = CasePage {
        may_act: user.may_act,
        detail: &detail,
        case,
        title: &title,
        salesforce_url: record_id
            .and_then(|id| record::salesforce_url(&app.config, &case.source, id)),
        holds_values: app.config.cases_hold_values(&case.source),
        advice: advice::advise(case),
    };
    Page::new(format!("Case {id}: {title}"), &page)
}

pub async fn act(Path(id): Path<u64>, mut form: Submitted) -> Result<Redirect> {
    let verb = cases::verb(&form.take("do"))?;
    let version = form.take("version").parse();
    let choice = Choice {
        ids: [id].into(),
        version: Some(version.map_err(|_| Error::bad_request("the form has no version"))?),
        ..Choice::default()
    };
    form.preview(cases::prepare(&form.app, verb, choice)).await
}

impl CasePage<'_> {
    /// What else the case would accept, besides its cures.
    fn other_actions(&self) -> Vec<Action> {
        let case = self.case;
        let is_possible = |action: &Action| match action {
            _ if self.advice.cures.iter().any(|cure| cure.action == *action) => false,
            Action::Refetch | Action::Collapse => case.is_refetchable(),
            Action::Skip => case.state != CaseState::Skipped,
            _ => true,
        };
        let all = super::hospital::actions()
            .into_iter()
            .chain([Action::Repair]);
        all.filter(is_possible).collect()
    }

    /// Those with a value, and those that the change cleared.
    fn fields(&self) -> Vec<(&String, &Value)> {
        let Some(event) = &self.detail.event else {
            return Vec::new();
        };
        let mut fields = by_relevance(self.case, &event.fields);
        fields.retain(|(name, value)| {
            !value.is_null() || event.changed.contains(name) || is_mentioned(self.case, name)
        });
        fields
    }
}

/// Indented, if it is JSON.
pub fn readable(text: &str) -> String {
    match text.parse::<Value>().map(|json| (json.to_string(), json)) {
        // Parsing drops all but one of an object's repeated keys, and nothing may be hidden.
        Ok((compact, json)) if compact == text => format!("{json:#}"),
        _ => text.to_owned(),
    }
}

/// The fields that an update changed, without those that change every time.
pub fn changed(names: &[String]) -> String {
    let notable = names
        .iter()
        .filter(|name| !name.starts_with("LastModified"));
    Vec::from_iter(notable.map(String::as_str)).join(", ")
}
