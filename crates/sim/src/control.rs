//! The control API under `/sim/`, for scripts and people.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::parse_body;
use crate::{Change, Error, Faults, Kind, Org, Quirks, Result, StreamError};

const MAX_SEEDED: usize = 5_000_000;

pub(crate) fn routes() -> Router<Org> {
    Router::new()
        .route("/sim/changes", post(commit))
        .route("/sim/actions", post(act))
        .route(
            "/sim/faults",
            get(async |org: State<Org>| Json(org.lock().faults.clone())).put(set_faults),
        )
        .route(
            "/sim/history",
            get(async |org: State<Org>| Json(org.history())),
        )
        .route(
            "/sim/records/{entity}",
            get(async |org: State<Org>, name: Path<String>| org.records(&name).map(Json)),
        )
        .route("/sim/state", get(state))
}

async fn commit(org: State<Org>, body: Bytes) -> Result<Json<Vec<String>>> {
    org.transaction(parse_body::<Vec<Change>>(&body)?).map(Json)
}

async fn set_faults(org: State<Org>, body: Bytes) -> Result<()> {
    let new: Faults = parse_body(&body)?;
    org.faults(|faults| *faults = new);
    Ok(())
}

async fn state(org: State<Org>) -> Json<Value> {
    let calls = org.lock().calls.clone();
    let changes = org.changes();
    Json(json!({
        "org_id": org.org_id(),
        "changes": changes,
        "events_sent": org.events_sent(),
        "open_streams": org.open_streams(),
        "subscriptions": org.subscriptions(),
        "held_responses": org.held_responses(),
        "calls": calls,
    }))
}

/// Each is the method of [`Org`] with the same name.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    CutStreams {},
    SilenceStreams {},
    EndStreams {
        error: StreamError,
    },
    RevokeTokens {},
    AnswerHeldWrites {},
    ExpireEvents {
        keep: usize,
    },
    Overflow {
        entity: String,
    },
    Wildcard {
        entity: String,
    },
    Publish {
        topic: String,
        fields: Value,
        id: Option<String>,
    },
    DefineChannel {
        topic: String,
        members: BTreeMap<String, Vec<String>>,
    },
    Seed {
        entity: String,
        count: usize,
        fields: Value,
        at: Option<Timestamp>,
    },
    AddField {
        entity: String,
        name: String,
        kind: Kind,
    },
    RetypeField {
        entity: String,
        name: String,
        kind: Kind,
    },
    HideField {
        entity: String,
        name: String,
        hidden: bool,
    },
    HideRecord {
        id: String,
        hidden: bool,
    },
    SetOrgId {
        org_id: String,
    },
    SetApiUsage {
        used: u64,
        allowed: u64,
    },
    SetDeliveries {
        used: u64,
        allowed: u64,
    },
    DefineUsers {},
    OmitFromEvents {
        entity: String,
        name: String,
    },
    Archive {
        id: String,
    },
    Drift {
        id: String,
        fields: Value,
    },
    Quirks {
        entity: String,
        quirks: Box<Quirks>,
    },
}

async fn act(org: State<Org>, body: Bytes) -> Result<()> {
    match parse_body(&body)? {
        Action::CutStreams {} => org.cut_streams(),
        Action::SilenceStreams {} => org.silence_streams(),
        Action::EndStreams { error } => org.end_streams(error),
        Action::RevokeTokens {} => org.revoke_tokens(),
        Action::AnswerHeldWrites {} => org.answer_held_writes(),
        Action::ExpireEvents { keep } => org.expire_events(keep),
        Action::Overflow { entity } => org.overflow(&entity)?,
        Action::Wildcard { entity } => org.wildcard(&entity)?,
        Action::Publish { topic, fields, id } => {
            org.publish(&topic, fields, id.as_deref())?;
        }
        Action::DefineChannel { topic, members } => org.add_channel(&topic, members),
        Action::Seed { count, .. } if count > MAX_SEEDED => {
            return Err(Error::new(
                "STORAGE_LIMIT_EXCEEDED",
                format!("seed at most {MAX_SEEDED} rows at once"),
            ));
        }
        Action::Seed {
            entity,
            count,
            fields,
            at,
        } => {
            org.seed(&entity, count, fields, at.unwrap_or_else(Timestamp::now))?;
        }
        Action::AddField { entity, name, kind } => org.add_field(&entity, &name, kind)?,
        Action::RetypeField { entity, name, kind } => org.retype_field(&entity, &name, kind)?,
        Action::HideField {
            entity,
            name,
            hidden,
        } => org.hide_field(&entity, &name, hidden)?,
        Action::HideRecord { id, hidden } => org.hide_record(&id, hidden)?,
        Action::SetOrgId { org_id } => org.set_org_id(&org_id)?,
        Action::SetApiUsage { used, allowed } => org.set_api_usage(used, allowed),
        Action::SetDeliveries { used, allowed } => org.set_deliveries(used, allowed),
        Action::DefineUsers {} => org.define_users(),
        Action::OmitFromEvents { entity, name } => org.omit_from_events(&entity, &name)?,
        Action::Archive { id } => org.archive(&id)?,
        Action::Drift { id, fields } => org.drift(&id, fields)?,
        Action::Quirks { entity, quirks } => org.quirks(&entity, |old| *old = *quirks)?,
    }
    Ok(())
}
