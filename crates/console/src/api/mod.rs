//! `/api/v1`. `openapi.yaml` describes it, and a test holds the answers to that.

mod act;
mod read;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;

use crate::App;
use crate::actions::cases::VERBS;
use crate::error::{Error, Result};

pub fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    let mut routes = Router::new();
    for verb in VERBS {
        let path = format!("/cases/{}", verb.name());
        routes = routes.route(&path, post(move |asked| act::cases(verb.clone(), asked)));
    }
    routes
        .route("/openapi.json", get(openapi))
        .route("/status", get(read::status))
        .route("/history", get(read::history))
        .route("/cases", get(read::cases))
        .route("/cases.csv", get(read::csv))
        .route("/causes", get(read::causes))
        .route("/cases/{id}", get(read::case))
        .route("/cases/{id}/advice", get(read::advice))
        .route("/cases/{id}/repair", post(act::repair))
        .route("/cases/{id}/{verb}", post(act::case))
        .route("/events", get(read::events))
        .route("/routes/{name}", get(read::route))
        .route("/routes/{name}/pause", post(act::pause))
        .route("/routes/{name}/resume", post(act::resume))
        .route("/routes/{name}/replay", post(act::replay))
        .route("/routes/{name}/verify", post(act::verify))
        .route("/sources/{name}", get(read::source))
        .route("/sources/{name}/reconciles", post(act::reconcile))
        .route("/sources/{name}/reconciles/{run}/cancel", post(act::cancel))
        .route("/actions", get(act::list))
        .route("/actions/{id}", get(act::show))
        .route("/actions/{id}/confirm", post(act::confirm))
        .fallback(async || Error::not_found("there is no such path; see /api/v1/openapi.json"))
        .layer(middleware::from_fn_with_state(app.clone(), admit))
}

/// Lets in those with a token, and gives every error the same form.
async fn admit(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    match app.access.admit(request.method(), request.headers()) {
        Ok(user) => {
            request.extensions_mut().insert(user);
            Error::sift(next.run(request).await).await.into_response()
        }
        Err(error) if error.status == StatusCode::UNAUTHORIZED => {
            ([(WWW_AUTHENTICATE, "Bearer")], error).into_response()
        }
        Err(error) => error.into_response(),
    }
}

async fn openapi() -> Result<Json<Value>> {
    let document = serde_saphyr::from_str(include_str!("openapi.yaml"));
    document.map(Json).map_err(Error::internal)
}
