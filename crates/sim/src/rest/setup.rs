//! The resources that need the permission View Setup and Configuration: `limits` and the Tooling
//! API.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Query, State};
use serde_json::{Value, json};

use crate::events::change_event_name;
use crate::{Error, Org, Result};

pub(super) async fn limits(State(org): State<Org>) -> Result<Json<Value>> {
    let sent = org.events_sent();
    let state = org.lock();
    if state.faults.no_setup_access {
        let message = "limits resource is not enabled";
        return Err(Error::new("API_DISABLED_FOR_ORG", message));
    }
    let api = &state.api;
    let limit = |used: u64, max: u64| json!({"Max": max, "Remaining": max.saturating_sub(used)});
    let delivered = sent.saturating_add_signed(api.other_deliveries);
    Ok(Json(json!({
        "DailyApiRequests": limit(api.used, api.allowed),
        "DailyDeliveredPlatformEvents": limit(delivered, api.deliveries_allowed),
    })))
}

/// Knows one query: the objects that are selected for Change Data Capture.
pub(super) async fn tooling_query(
    State(org): State<Org>,
    Query(parameters): Query<HashMap<String, String>>,
) -> Result<Json<Value>> {
    let state = org.lock();
    let text = parameters.get("q").map_or("", String::as_str);
    if state.faults.no_setup_access || !text.ends_with(" FROM PlatformEventChannelMember") {
        return Err(Error::new("INVALID_TYPE", "sObject type is not supported."));
    }
    let selected = state.objects.iter().filter(|it| !it.quirks.unselected);
    let members = selected.map(|object| {
        let event = change_event_name(&object.name);
        json!({
            "DeveloperName": format!("ChangeEvents_{}", event.replace("__", "_")),
            "EventChannel": "ChangeEvents",
            "SelectedEntity": event,
        })
    });
    let records = Vec::from_iter(members);
    Ok(Json(
        json!({"totalSize": records.len(), "done": true, "records": records}),
    ))
}
