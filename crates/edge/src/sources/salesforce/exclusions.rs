//! Looking for the names in `exclude` among the org's fields.

use std::collections::BTreeSet;

use handoff_core::failure::Class;
use handoff_core::position::Position;
use handoff_salesforce::{Error, KnownFields};

use super::context::OrgContext;
use crate::error::SourceError;
use crate::exclusions::{note_matches, refusal, unmatched};

/// Fails unless every name has matched a field, now or earlier. On a topic whose objects are not
/// known yet, that is left to [`check_events`].
pub async fn check_source(
    context: &OrgContext,
    position: &mut Position,
) -> Result<(), SourceError> {
    let settings = &context.settings;
    let objects = position.objects(settings);
    if unmatched(settings, position).is_none() || (settings.has_records() && objects.is_empty()) {
        return Ok(());
    }
    let mut schema_id = None;
    if let Some(topic) = settings.topic() {
        schema_id = context.org.topic(topic.as_str()).await?.schema_id;
    }
    check(context, position, schema_id.as_deref(), objects).await
}

/// As [`check_source`], by the schemas of events that have come.
pub async fn check_events<'a>(
    context: &OrgContext,
    position: &mut Position,
    schema_ids: impl Iterator<Item = &'a str>,
) -> Result<(), SourceError> {
    if unmatched(&context.settings, position).is_none() {
        return Ok(());
    }
    match BTreeSet::from_iter(schema_ids) {
        ids if ids.is_empty() => Ok(()),
        ids => check(context, position, ids, Vec::new()).await,
    }
}

/// Schemas come first, since they do not need the REST API.
async fn check(
    context: &OrgContext,
    position: &mut Position,
    schema_ids: impl IntoIterator<Item = &str>,
    mut objects: Vec<String>,
) -> Result<(), SourceError> {
    let settings = &context.settings;
    let mut known = KnownFields::default();
    // What could not be asked now, and might have had the field.
    let mut unavailable = None;
    let mut failed = |error: Error| {
        if error.class() != Class::Permanent || !settings.objects().is_empty() {
            unavailable = Some(error);
        }
    };
    for id in schema_ids {
        match context.org.schema(id).await {
            Ok(schema) => {
                known.add_schema(&schema);
                objects.extend(schema.is_change().then(|| schema.entity().to_owned()));
            }
            Err(error) => failed(error),
        }
    }
    note_matches(settings, position, |name| known.has(name));
    for object in BTreeSet::from_iter(objects) {
        if unmatched(settings, position).is_none() {
            break;
        }
        // The field may have been made since the last try.
        context.org.forget_describe(&object).await;
        match context.org.describe(&object).await {
            Ok(describe) => known.add_describe(&describe),
            Err(error) => failed(error),
        }
        note_matches(settings, position, |name| known.has(name));
    }

    let Some(name) = unmatched(settings, position) else {
        return Ok(());
    };
    let mut remedy = match known.meant_by(name) {
        Some(meant) => format!("write {meant}"),
        None => "correct it".to_owned(),
    };
    if settings.has_records() && settings.objects().is_empty() {
        remedy.push_str(", or list the object that has it in objects");
    }
    let finding = match unavailable {
        Some(error) => format!("cannot be checked yet: {error}"),
        None => format!("is no field of {}", known.owners()),
    };
    Err(refusal(name, &finding, &remedy))
}
