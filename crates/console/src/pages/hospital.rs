//! What has failed, and why?

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Redirect;
use handoff_core::hospital::{Action, State as CaseState};
use handoff_ops::hospital::{Fingerprint, Group, Row};
use handoff_ops::status::Status;

use super::action::Submitted;
use super::frame::Page;
use crate::access::User;
use crate::actions::cases::{self, Choice, VERBS};
use crate::error::{Error, Result};
use crate::filter::{CaseFilter, Pairs, take_number};
use crate::words::{Badge, Count, Moment, capitalised};
use crate::{App, advice, names};

const ROWS_ON_A_PAGE: usize = 50;
const CAUSES_SHOWN: usize = 12;

#[derive(Template)]
#[template(path = "hospital.html")]
struct Hospital<'a> {
    may_act: bool,
    status: &'a Status,
    filter: &'a CaseFilter,
    total: usize,
    parked_behind: u64,
    groups: Vec<Group>,
    /// With the names of their records.
    rows: Vec<(&'a Row, Option<String>)>,
    page: usize,
    pages: usize,
}

pub async fn show(
    app: State<Arc<App>>,
    user: axum::Extension<User>,
    Query(mut query): Query<Pairs>,
) -> Result<Page> {
    let page = take_number(&mut query, "page")?.unwrap_or(1);
    let filter = CaseFilter::from_pairs(query)?;
    let live = app.monitor.live().await?;
    let matches = live.cases.list(filter.parse()?).await?;
    let pages = matches.rows.len().div_ceil(ROWS_ON_A_PAGE).max(1);
    let page = page.clamp(1, pages);
    let rows = matches.page((page - 1) * ROWS_ON_A_PAGE, ROWS_ON_A_PAGE);
    let names = names::of_rows(&app, &live.journal, rows).await;
    let hospital = Hospital {
        may_act: user.may_act,
        status: &live.status,
        filter: &filter,
        total: matches.rows.len(),
        parked_behind: matches.parked_behind(),
        groups: matches.groups(),
        rows: rows.iter().zip(names).collect(),
        page,
        pages,
    };
    Page::new("Hospital", &hospital)
}

/// The form names cases by `id`, or says `all` and has a filter.
pub async fn act(mut form: Submitted) -> Result<Redirect> {
    let verb = cases::verb(&form.take("do"))?;
    let all = !form.take("all").is_empty();
    let ids = form.fields.extract_if(.., |(name, _)| name == "id");
    let ids = ids.map(|(_, id)| id.parse().map_err(Error::bad_request));
    let mut choice = Choice {
        ids: ids.collect::<Result<_>>()?,
        all,
        ..Choice::default()
    };
    if all {
        choice.filter = Some(CaseFilter::from_pairs(form.fields.clone())?);
    } else if choice.ids.is_empty() {
        return Err(Error::bad_request("select at least one case first"));
    }
    form.preview(cases::prepare(&form.app, verb, choice)).await
}

/// The actions that take several cases at once.
pub fn actions() -> [Action; 5] {
    VERBS.each_ref().map(Action::from)
}

impl Hospital<'_> {
    fn shown_groups(&self) -> &[Group] {
        &self.groups[..self.groups.len().min(CAUSES_SHOWN)]
    }

    fn of_cause(&self, cause: &Fingerprint) -> CaseFilter {
        CaseFilter {
            cause: cause.to_string(),
            ..self.filter.clone()
        }
    }

    /// An action leaves skipped cases out unless their state is named.
    fn for_acting_on(&self, group: &Group) -> CaseFilter {
        let is_narrower = group
            .responses
            .iter()
            .any(|kind| kind.id.to_string() == self.filter.cause);
        let filter = if is_narrower {
            self.filter.clone()
        } else {
            self.of_cause(&group.id)
        };
        CaseFilter {
            state: group.example.state.as_str().to_owned(),
            ..filter
        }
    }

    /// The choices of state, which include whatever the URL has.
    fn states(&self) -> Vec<(String, &str)> {
        let named = CaseState::ALL.map(|state| (state.as_str().to_lowercase(), state.label()));
        let mut states = vec![(String::new(), "Failed or skipped")];
        states.extend(named);
        let chosen = &self.filter.state;
        if states.iter().all(|(value, _)| value != chosen) {
            states.push((chosen.clone(), "As in the link"));
        }
        states
    }

    fn url_of_page(&self, page: usize) -> String {
        self.filter.url("/cases", &[("page", &page.to_string())])
    }

    fn csv_url(&self) -> String {
        self.filter.url("/api/v1/cases.csv", &[])
    }

    fn url_of_cause(&self, cause: &Fingerprint) -> String {
        self.of_cause(cause).url("/cases", &[])
    }
}
