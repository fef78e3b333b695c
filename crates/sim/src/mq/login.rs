//! Tokens for a client app and for a connected app.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use axum::{Form, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ENVIRONMENT, Mq, ORGANIZATION, Refusal};
use crate::events::uuid;

/// The client app's id and secret.
pub const CLIENT_APP: [&str; 2] = ["sim-client-app", "sim-client-app-secret"];
/// The connected app's id and secret.
pub const CONNECTED_APP: [&str; 2] = ["sim-connected-app", "sim-connected-app-secret"];

pub(super) const TOKEN_PATH: &str = "/accounts/api/v2/oauth2/token";
const TOKEN_LIFE: Duration = Duration::from_hours(1);
const LOGINS_A_MINUTE: usize = 10;

#[derive(Default)]
pub(super) struct Logins {
    tokens: HashMap<String, Token>,
    /// When the last minute's logins were tried.
    recent: VecDeque<Instant>,
}

struct Token {
    expires: Instant,
    /// A client app's token lasts from its last use.
    is_sliding: bool,
}

#[derive(Deserialize)]
struct Credentials {
    client_id: String,
    client_secret: String,
    grant_type: String,
}

pub(super) fn routes() -> Router<Mq> {
    Router::new()
        .route("/api/v1/authorize", post(client_app))
        .route(TOKEN_PATH, post(connected_app))
}

async fn client_app(mq: State<Mq>, form: Form<Credentials>) -> Result<Json<Value>, Refusal> {
    let token = log_in(&mq, &form, CLIENT_APP)?;
    let client = json!({"orgId": ORGANIZATION, "envId": ENVIRONMENT});
    Ok(Json(
        json!({"access_token": token, "token_type": "bearer", "simple_client": client}),
    ))
}

async fn connected_app(mq: State<Mq>, body: Json<Credentials>) -> Result<Json<Value>, Refusal> {
    let token = log_in(&mq, &body, CONNECTED_APP)?;
    let life = TOKEN_LIFE.as_secs();
    Ok(Json(
        json!({"access_token": token, "token_type": "bearer", "expires_in": life}),
    ))
}

fn log_in(mq: &Mq, given: &Credentials, app: [&str; 2]) -> Result<String, Refusal> {
    let mut state = mq.lock();
    state.calls.logins += 1;
    let Logins { tokens, recent } = &mut state.logins;
    recent.retain(|tried| tried.elapsed() < Duration::from_mins(1));
    recent.push_back(Instant::now());
    if recent.len() > LOGINS_A_MINUTE {
        return Err((StatusCode::TOO_MANY_REQUESTS, "Too Many Requests"));
    }
    if given.grant_type != "client_credentials" {
        return Err((StatusCode::BAD_REQUEST, "Unsupported grant type"));
    }
    if [&given.client_id, &given.client_secret] != app {
        return Err((StatusCode::UNAUTHORIZED, "Unauthorized"));
    }
    let id = uuid();
    let token = Token {
        expires: Instant::now() + TOKEN_LIFE,
        is_sliding: app == CLIENT_APP,
    };
    tokens.insert(id.clone(), token);
    Ok(id)
}

impl Logins {
    pub fn admits(&mut self, headers: &HeaderMap) -> bool {
        let header = headers.get(header::AUTHORIZATION);
        let token = header
            .and_then(|header| header.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .and_then(|(_, token)| self.tokens.get_mut(token));
        let Some(token) = token.filter(|token| token.expires > Instant::now()) else {
            return false;
        };
        if token.is_sliding {
            token.expires = Instant::now() + TOKEN_LIFE;
        }
        true
    }

    pub fn revoke(&mut self) {
        self.tokens.clear();
    }
}
