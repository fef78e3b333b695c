//! The pages. Each has a handler here and a template in `templates/`, which escapes all that it prints.

mod action;
mod assets;
mod case;
mod chart;
mod editor;
mod frame;
mod hospital;
mod overview;
mod problem;
mod record;
mod repair;
mod route;
mod sign_in;
mod source;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::App;
use crate::error::Error;

pub fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/cases", get(hospital::show).post(hospital::act))
        .route("/cases/{id}", get(case::show).post(case::act))
        .route(
            "/cases/{id}/repair",
            get(repair::show).post(repair::rehearse),
        )
        .route("/cases/{id}/repair/send", post(repair::send))
        .route("/records", get(record::show))
        .route("/routes/{name}", get(route::show).post(route::act))
        .route("/sources/{name}", get(source::show).post(source::act))
        .route("/actions/{id}", get(action::show).post(action::confirm))
        .fallback(async || Error::not_found("there is no such page"))
        .layer(middleware::from_fn_with_state(app.clone(), frame::frame))
        // These need no token, and tell nothing of the installation.
        .route("/sign-in", get(sign_in::by_link).post(sign_in::by_form))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{version}/{name}", get(assets::serve))
}
