//! The header of a change event.

use serde::Deserialize;

use super::shape::Shape;
use super::wire::{Reader, instant};
use super::{ChangeEvent, ChangeKind, DecodeError, DecodeErrorKind, Resync};
use crate::ids;
use crate::names::is_api_name;

const OVERFLOW_ID: &str = "000000000000000AAA";

/// The header's three lists of fields, still encoded.
pub(super) struct Bitmaps {
    pub nulled: Vec<String>,
    pub diffed: Vec<String>,
    pub changed: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    entity_name: String,
    record_ids: Vec<String>,
    change_type: String,
    change_origin: Option<String>,
    transaction_key: Option<String>,
    sequence_number: i32,
    commit_timestamp: i64,
    commit_number: i64,
    commit_user: Option<String>,
    #[serde(default)]
    nulled_fields: Vec<String>,
    #[serde(default)]
    diff_fields: Vec<String>,
    #[serde(default)]
    changed_fields: Vec<String>,
}

/// Reads the header into an event that has no fields yet.
pub(super) fn read(
    reader: &mut Reader,
    shape: &Shape,
) -> Result<(ChangeEvent, Bitmaps), DecodeError> {
    let header = reader.value(shape)?;
    let header: Header =
        serde_json::from_value(header).map_err(|_| DecodeErrorKind::InvalidHeader)?;
    if !is_api_name(&header.entity_name) {
        return Err(DecodeErrorKind::InvalidEntityName.into());
    }
    let kind = kind(header.change_type);
    let mut resync = (kind == ChangeKind::GapOverflow).then_some(Resync::Overflow);
    let mut record_ids = Vec::new();
    for id in &header.record_ids {
        match ids::to_18(id) {
            Some(id) if id == OVERFLOW_ID => resync = Some(Resync::Overflow),
            Some(id) => record_ids.push(id),
            None if is_wildcard(id) => resync = resync.or(Some(Resync::Wildcard)),
            None => return Err(DecodeErrorKind::InvalidRecordId.into()),
        }
    }
    if record_ids.is_empty() && resync.is_none() {
        return Err(DecodeErrorKind::NoRecordIds.into());
    }
    let event = ChangeEvent {
        entity: header.entity_name,
        record_ids,
        resync,
        kind,
        transaction_key: header.transaction_key.unwrap_or_default(),
        sequence: header.sequence_number,
        commit_number: header.commit_number,
        user: header.commit_user.unwrap_or_default(),
        origin: header.change_origin.unwrap_or_default(),
        commit_time: instant(header.commit_timestamp)?,
        fields: Default::default(),
        changed: Vec::new(),
        diffed: Vec::new(),
    };
    let bitmaps = Bitmaps {
        nulled: header.nulled_fields,
        diffed: header.diff_fields,
        changed: header.changed_fields,
    };
    Ok((event, bitmaps))
}

/// An object's key prefix and a star: `001*`.
fn is_wildcard(id: &str) -> bool {
    let Some(prefix) = id.strip_suffix('*') else {
        return false;
    };
    prefix.len() == 3 && prefix.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn kind(symbol: String) -> ChangeKind {
    match symbol.as_str() {
        "CREATE" => ChangeKind::Create,
        "UPDATE" => ChangeKind::Update,
        "DELETE" => ChangeKind::Delete,
        "UNDELETE" => ChangeKind::Undelete,
        "GAP_CREATE" => ChangeKind::GapCreate,
        "GAP_UPDATE" => ChangeKind::GapUpdate,
        "GAP_DELETE" => ChangeKind::GapDelete,
        "GAP_UNDELETE" => ChangeKind::GapUndelete,
        "GAP_OVERFLOW" => ChangeKind::GapOverflow,
        _ => ChangeKind::Unknown(symbol),
    }
}
