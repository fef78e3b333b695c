//! Exchanging a token for a cookie.

use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::header::{SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::assets;
use crate::App;
use crate::error::Result;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Attempt {
    token: String,
    name: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    is_refused: bool,
    asks_name: bool,
}

/// The form, which leads on to `next`.
pub fn ask(app: &App, next: &str, is_refused: bool) -> Result<Response> {
    let form = SignIn {
        next,
        is_refused,
        asks_name: !app.access.has_user_header(),
    };
    Ok((
        StatusCode::UNAUTHORIZED,
        [(WWW_AUTHENTICATE, "Bearer")],
        Html(form.render()?),
    )
        .into_response())
}

pub async fn by_link(
    app: State<Arc<App>>,
    headers: HeaderMap,
    Query(attempt): Query<Attempt>,
) -> Result<Response> {
    by_form(app, headers, Form(attempt)).await
}

pub async fn by_form(
    app: State<Arc<App>>,
    headers: HeaderMap,
    Form(attempt): Form<Attempt>,
) -> Result<Response> {
    let next = Some(attempt.next.as_str())
        .filter(|next| is_local(next))
        .unwrap_or("/");
    match app.access.sign_in(&attempt.token, &attempt.name, &headers) {
        Some(cookie) => Ok(([(SET_COOKIE, cookie)], Redirect::to(next)).into_response()),
        None => ask(&app, next, !attempt.token.is_empty()),
    }
}

pub async fn sign_out(app: State<Arc<App>>, headers: HeaderMap) -> impl IntoResponse {
    (
        [(SET_COOKIE, app.access.sign_out(&headers))],
        Redirect::to("/"),
    )
}

/// Browsers take `//host` and `/\host` for another site.
fn is_local(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}
