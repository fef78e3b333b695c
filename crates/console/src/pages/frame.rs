//! What surrounds every page: signing in, the navigation, errors, and the notice that NATS is away.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use handoff_core::hospital::State as CaseState;
use handoff_ops::status::{RouteStatus, Status};

use super::{assets, sign_in};
use crate::App;
use crate::access::User;
use crate::actions::{Action, Phase};
use crate::error::{Error, Result};
use crate::words::{Badge, Count, sentence};

/// With this header, `console.js` asks for the frame around a page that it need not draw again.
const FRAME_ONLY: &str = "handoff-frame-only";

/// What a handler answers with. [`frame`] makes a document of it.
#[derive(Clone, Default)]
pub struct Page {
    title: String,
    html: String,
    pace: Pace,
}

/// How often `console.js` draws a page again.
#[derive(Clone, Copy, Default)]
pub enum Pace {
    #[default]
    Usual,
    Fast,
    Still,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    installation: &'a str,
    path: &'a str,
    user: &'a User,
    /// Or why NATS cannot give it.
    status: Result<&'a Status, &'a str>,
    /// The actions that are running on this page's subject.
    running: Vec<Arc<Action>>,
    page: Page,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    heading: &'a str,
    message: &'a str,
}

impl Page {
    pub fn new(title: impl Into<String>, body: &impl Template) -> Result<Self> {
        Ok(Self {
            title: title.into(),
            html: body.render()?,
            pace: Pace::Usual,
        })
    }

    pub fn at(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    fn of_error(error: &Error, method: &Method) -> Self {
        let heading = match error.status {
            StatusCode::NOT_FOUND => "Not found",
            _ if method.is_safe() => "This cannot be shown",
            _ => "Nothing was done",
        };
        let message = &sentence(&error.message);
        Self::new(heading, &ErrorPage { heading, message }).unwrap_or_default()
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

pub async fn frame(
    State(app): State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let Ok(user) = app.access.admit(&Method::GET, request.headers()) else {
        let wanted = request.uri().path_and_query().filter(|_| method.is_safe());
        return sign_in::ask(&app, wanted.map_or("/", |wanted| wanted.as_str()), false);
    };
    let answer = async {
        request.extensions_mut().insert(user.clone());
        app.access.admit(&method, request.headers())?;
        app.monitor.live().await?;
        if request.headers().contains_key(FRAME_ONLY) {
            return Ok(Page::default().into_response());
        }
        Error::sift(next.run(request).await).await
    };
    let (mut code, mut page) = match answer.await {
        Ok(mut response) => match response.extensions_mut().remove::<Page>() {
            Some(page) => (StatusCode::OK, page),
            None => return Ok(response),
        },
        Err(error) => (error.status, Page::of_error(&error, &method)),
    };
    // Its address is that of a form's target, which the script cannot fetch again.
    if !method.is_safe() {
        page.pace = Pace::Still;
    }
    let live = app.monitor.live().await;
    if live.is_err() && method.is_safe() {
        code = StatusCode::SERVICE_UNAVAILABLE;
        page = Page {
            title: "NATS is not available".to_owned(),
            ..Page::default()
        };
    }
    let mut running = app.actions.started().await;
    running
        .retain(|action| action.preview.page == path && action.standing().state == Phase::Running);
    let frame = Frame {
        installation: &app.config.name,
        path: &path,
        user: &user,
        status: live
            .as_ref()
            .map(|live| &live.status)
            .map_err(|error| error.message.as_str()),
        running,
        page,
    };
    Ok((code, Html(frame.render()?)).into_response())
}

/// The cases that have failed, and hold their records' later changes up.
pub fn failed_cases(route: &RouteStatus) -> u64 {
    let has_failed = |state: &CaseState| state.holds_key() && *state != CaseState::Pending;
    route
        .cases
        .iter()
        .filter(|(state, _)| has_failed(state))
        .map(|(_, count)| count)
        .sum()
}

impl Frame<'_> {
    fn failed_cases(&self) -> u64 {
        self.status
            .map_or(0, |status| status.routes.iter().map(failed_cases).sum())
    }

    fn is_at(&self, section: &str, name: &str) -> bool {
        let mut parts = self.path.split('/').skip(1);
        parts.next() == Some(section) && (name.is_empty() || parts.next() == Some(name))
    }

    fn pace(&self) -> &'static str {
        match self.page.pace {
            Pace::Usual => "usual",
            Pace::Fast => "fast",
            Pace::Still => "still",
        }
    }
}
