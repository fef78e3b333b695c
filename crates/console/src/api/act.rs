//! The API's actions. Each answers at once, with an action that can be followed.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use handoff_core::Fields;
use handoff_core::hospital::Verb;
use handoff_ops::hospital::Fingerprint;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::App;
use crate::access::User;
use crate::actions::cases::Choice;
use crate::actions::{self, Action, Asking, Phase, Prepared, Preview, Standing, routes, sources};
use crate::error::{Error, Result};

/// A POST, with the keys that every action takes apart from its own.
pub struct Asked {
    app: Arc<App>,
    user: User,
    key: String,
    /// The path and the body.
    text: String,
    common: Common,
    own: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Common {
    dry_run: bool,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seen {
    version: Option<Fingerprint>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown<'a> {
    id: &'a str,
    #[serde(with = "handoff_core::time")]
    created_at: Timestamp,
    #[serde(flatten)]
    preview: &'a Preview,
    #[serde(flatten)]
    standing: Standing,
}

impl FromRequest<Arc<App>> for Asked {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let user = request.extensions().get::<User>().cloned();
        let key = request.headers().get("idempotency-key");
        let key = key.map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        // Whoever wrote `?dryRun=true` must not find that it was ignored.
        if request.uri().query().is_some() {
            return Err(Error::bad_request(
                "an action takes a JSON body, and no query",
            ));
        }
        let path = request.uri().path().to_owned();
        let body = Bytes::from_request(request, app).await;
        let body = body.map_err(|refusal| Error::new(refusal.status(), refusal.body_text()))?;
        let mut own: Fields = match body.trim_ascii() {
            [] => Fields::new(),
            json => serde_json::from_slice(json).map_err(|error| {
                Error::bad_request(format!("the body must be a JSON object: {error}"))
            })?,
        };
        // As from a script's unset variable. It would otherwise select every case.
        let filter = own
            .get("filter")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        for (name, value) in filter {
            if value
                .as_str()
                .is_some_and(|text| text.trim_matches([' ', ',']).is_empty())
            {
                return Err(Error::bad_request(format!(
                    "the filter's {name} is empty; leave it out to match any"
                )));
            }
        }
        let text = format!("{path} {}", Value::from(own.clone()));
        let common = ["dryRun", "reason"]
            .into_iter()
            .filter_map(|key| own.shift_remove_entry(key));
        Ok(Self {
            app: app.clone(),
            user: user.ok_or_else(|| Error::internal("nobody is signed in"))?,
            key: key.unwrap_or_default(),
            text,
            common: serde_json::from_value(Value::from_iter(common)).map_err(Error::bad_request)?,
            own,
        })
    }
}

impl Asked {
    fn own<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.own.clone().into()).map_err(Error::bad_request)
    }

    fn reason(&self) -> &str {
        self.common.reason.as_deref().unwrap_or_default()
    }

    async fn answer(
        &self,
        prepare: impl Future<Output = Result<Prepared>> + Send,
    ) -> Result<Response> {
        let asking = Asking {
            user: &self.user,
            dry_run: self.common.dry_run,
            reason: self.reason(),
            key: &self.key,
            request: self.text.clone(),
        };
        Ok(accepted(
            &*actions::ask(&self.app, asking, Box::pin(prepare)).await?,
        ))
    }
}

fn shown(action: &Action) -> Shown<'_> {
    Shown {
        id: &action.id,
        created_at: action.created_at,
        preview: &action.preview,
        standing: action.standing(),
    }
}

fn accepted(action: &Action) -> Response {
    let shown = shown(action);
    let status = match shown.standing.state {
        Phase::Previewed => StatusCode::OK,
        _ => StatusCode::ACCEPTED,
    };
    let location = [(LOCATION, format!("/api/v1/actions/{}", action.id))];
    (status, location, Json(shown)).into_response()
}

pub async fn cases(verb: Verb, asked: Asked) -> Result<Response> {
    asked
        .answer(actions::cases::prepare(&asked.app, verb, asked.own()?))
        .await
}

pub async fn case(Path((id, verb)): Path<(u64, String)>, asked: Asked) -> Result<Response> {
    let choice = Choice {
        ids: [id].into(),
        version: asked.own::<Seen>()?.version,
        ..Choice::default()
    };
    asked
        .answer(actions::cases::prepare(
            &asked.app,
            actions::cases::verb(&verb)?,
            choice,
        ))
        .await
}

pub async fn repair(Path(id): Path<u64>, asked: Asked) -> Result<Response> {
    asked
        .answer(actions::cases::repair(&asked.app, id, asked.own()?))
        .await
}

pub async fn pause(Path(name): Path<String>, asked: Asked) -> Result<Response> {
    let Nothing {} = asked.own()?;
    asked
        .answer(routes::set_paused(&asked.app, &name, true))
        .await
}

pub async fn resume(Path(name): Path<String>, asked: Asked) -> Result<Response> {
    let Nothing {} = asked.own()?;
    asked
        .answer(routes::set_paused(&asked.app, &name, false))
        .await
}

pub async fn replay(Path(name): Path<String>, asked: Asked) -> Result<Response> {
    asked
        .answer(routes::replay(&asked.app, &name, asked.own()?))
        .await
}

pub async fn verify(Path(name): Path<String>, asked: Asked) -> Result<Response> {
    asked
        .answer(routes::verify(&asked.app, &name, asked.own()?))
        .await
}

pub async fn reconcile(Path(name): Path<String>, asked: Asked) -> Result<Response> {
    asked
        .answer(sources::reconcile(&asked.app, &name, asked.own()?))
        .await
}

pub async fn cancel(Path((name, run)): Path<(String, String)>, asked: Asked) -> Result<Response> {
    let Nothing {} = asked.own()?;
    asked.answer(sources::cancel(&asked.app, &name, &run)).await
}

pub async fn confirm(Path(id): Path<String>, asked: Asked) -> Result<Response> {
    let Nothing {} = asked.own()?;
    let action = asked.app.actions.get(&id).await?;
    if !asked.common.dry_run {
        action
            .confirm(&asked.app, &asked.user, asked.reason())
            .await?;
    }
    Ok(accepted(&action))
}

pub async fn show(app: State<Arc<App>>, Path(id): Path<String>) -> Result<Response> {
    Ok(Json(shown(&*app.actions.get(&id).await?)).into_response())
}

pub async fn list(app: State<Arc<App>>) -> Response {
    let actions = app.actions.started().await;
    Json(Vec::from_iter(actions.iter().map(|action| shown(action)))).into_response()
}
