//! What is wrong, each with its cure and the page for that.

use askama::Template;
use handoff_core::hospital::State;
use handoff_core::text::printable;
use handoff_ops::hospital::{Filter, Group};
use handoff_ops::status::{Finding, FindingKind};

use crate::advice;
use crate::error::Result;
use crate::monitor::Live;
use crate::words::{Count, capitalised};

const QUOTED_CHARS: usize = 120;
/// Cases that are told as one problem: their states, what they are, and its tone.
const CASE_KINDS: [(&[State], &str, &str); 3] = [
    (
        &[State::PermanentError, State::ManualReview],
        "stuck",
        "warn",
    ),
    (&[State::RetryableError], "being retried", "info"),
    (&[State::Skipped], "set aside", "idle"),
];

#[derive(Template)]
#[template(path = "problems.html")]
pub struct Problems {
    list: Vec<Problem>,
    /// The page that shows them, which they need not link to.
    here: String,
}

struct Problem {
    tone: &'static str,
    what: String,
    /// In the target's own words, where it has any.
    cause: Option<String>,
    advice: String,
    /// For a cure that no page offers.
    command: Option<String>,
    /// A link's words and its address.
    link: Option<(&'static str, String)>,
}

/// Whose problems a page shows.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Everything,
    Route(&'a str),
    Source(&'a str),
}

impl askama::filters::HtmlSafe for Problems {}

impl Problems {
    pub async fn of(live: &Live, subject: Subject<'_>) -> Result<Self> {
        let (here, route, source) = match subject {
            Subject::Everything => ("/".to_owned(), None, None),
            Subject::Route(name) => (format!("/routes/{name}"), Some(name), None),
            Subject::Source(name) => (format!("/sources/{name}"), None, Some(name)),
        };
        let is_wanted = |it: &&Finding| {
            (route.is_none() || it.route.as_deref() == route)
                && (source.is_none() || it.source.as_deref() == source)
        };
        let findings = live
            .status
            .problems
            .iter()
            .chain(&live.status.suggestions)
            .filter(is_wanted);
        let (cases, others): (Vec<_>, Vec<_>) =
            findings.partition(|it| it.kind == FindingKind::Cases);
        let mut list = Vec::from_iter(others.into_iter().map(|it| Problem::of_finding(it, live)));
        // The hospital knows more of cases than the status does: what the target said, and so the cure.
        if !cases.is_empty() {
            let groups = live.cases.list(Filter::default()).await?.groups();
            for kind in CASE_KINDS {
                let routes = live
                    .status
                    .routes
                    .iter()
                    .filter(|it| route.is_none_or(|name| it.name == name));
                list.extend(
                    routes.filter_map(|route| Problem::of_cases(&route.name, kind, &groups)),
                );
            }
        }
        Ok(Self { list, here })
    }
}

impl Problem {
    fn of_finding(finding: &Finding, live: &Live) -> Self {
        use FindingKind::*;
        let has_page = matches!(
            finding.kind,
            RoutePaused | UnfinishedReplay | MirrorDiffers | MirrorNeedsConsent | UnreportedDeletes
        );
        let mut problem = Self {
            tone: tone(finding),
            what: finding.what.clone(),
            cause: None,
            advice: finding.advice.clone(),
            command: finding.command.clone().filter(|_| !has_page),
            link: match (&finding.route, &finding.source) {
                (Some(route), _) => Some(("Open the route", format!("/routes/{route}"))),
                (_, Some(source)) => Some(("Open the source", format!("/sources/{source}"))),
                _ => None,
            },
        };
        if finding.kind == BreakerOpen
            && let Some(Ok(route)) = finding.route.as_ref().map(|name| live.route(name))
        {
            problem.what = format!(
                "The target of route {} is down, or refuses the login",
                route.name
            );
            problem.cause = route.breaker.as_deref().map(capitalised);
            problem.advice =
                "Its changes wait in order. Once it is back, delivery goes on by itself."
                    .to_owned();
        }
        problem
    }

    /// `groups` has the largest first.
    fn of_cases(
        route: &str,
        (states, condition, tone): (&[State], &str, &'static str),
        groups: &[Group],
    ) -> Option<Self> {
        let is_ours = |group: &&Group| {
            &*group.example.route == route && states.contains(&group.example.state)
        };
        let commonest = groups.iter().find(is_ours)?.responses.first()?;
        let total: usize = groups.iter().filter(is_ours).map(|group| group.cases).sum();
        let case = &commonest.example;
        let said = printable(
            case.response.as_deref().unwrap_or(&case.error),
            QUOTED_CHARS,
        );
        let state =
            Vec::from_iter(states.iter().map(|state| state.as_str().to_lowercase())).join(",");
        Some(Self {
            tone,
            what: format!("{} {condition} on route {route}", total.of("change")),
            cause: Some(match commonest.cases {
                all if all == total => capitalised(&said),
                some => format!("For {} of them: {said}", some.grouped()),
            }),
            advice: advice::hint(case).to_owned(),
            command: None,
            link: Some(match total {
                1 => ("Open the case", format!("/cases/{}", case.id)),
                _ => (
                    "See the cases",
                    format!("/cases?route={route}&state={state}"),
                ),
            }),
        })
    }
}

/// Red is for what stops delivery or threatens data.
pub fn tone(finding: &Finding) -> &'static str {
    use FindingKind::*;
    match finding.kind {
        LimitedByRoundTrips | MirrorRefilling | MirrorClearing => "info",
        Cases | RoutePaused | SlowCall | UnknownField | RouteNotStarted | ConfigDiffers
        | VersionsDiffer | DeliveriesRunningOut | ApiCallsRunningOut => "warn",
        _ => "bad",
    }
}
