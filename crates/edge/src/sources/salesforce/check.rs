//! What `handoff check` asks the org about a source.

use handoff_core::config::{Key, Payload, Source};
use handoff_core::failure::Failure;
use handoff_salesforce::Org;

/// Whether the user may read the source, and can see every field that its settings name.
pub async fn check(org: &Org, source: &Source) -> Result<String, Failure> {
    if let Some(topic) = source.topic() {
        let info = org.topic(topic.as_str()).await?;
        if !info.can_subscribe {
            return Err(Failure::permanent(format!(
                "the user may not subscribe to {topic}; grant it View All on the object"
            )));
        }
    }
    check_named_fields(org, source).await?;
    check_parent_fields(org, source).await?;
    Ok(match source.topic() {
        Some(topic) => format!("may subscribe to {topic}"),
        None => format!("may read {}", source.objects().join(", ")),
    })
}

/// The fields in `exclude`, `payload`, `key` and `record_id`.
async fn check_named_fields(org: &Org, source: &Source) -> Result<(), Failure> {
    let Some(known) = org.known_fields(source).await? else {
        return Ok(());
    };
    let in_payload = match &source.payload {
        Payload::Only(fields) => &fields[..],
        Payload::Full | Payload::Ids => &[],
    };
    let listed = source.exclude.iter().chain(in_payload).map(|name| &**name);
    let picks = [&source.mapping.key, &source.mapping.record_id];
    let picked = picks.into_iter().flatten().filter_map(|pick| pick.word());
    let Some(unknown) = listed.chain(picked).find(|name| !known.has(name)) else {
        return Ok(());
    };
    let advice = match known.meant_by(unknown) {
        Some(meant) => format!("did you mean {meant}?"),
        None => "check its spelling".to_owned(),
    };
    Err(Failure::permanent(format!(
        "{} has no field {unknown} that the user can read; {advice}",
        known.owners
    )))
}

/// The fields of an aggregate key.
async fn check_parent_fields(org: &Org, source: &Source) -> Result<(), Failure> {
    let Key::Parents(parents) = &source.key else {
        return Ok(());
    };
    for (object, field) in parents {
        let describe = org.describe(object).await?;
        if describe.field(field).is_none() {
            return Err(Failure::permanent(format!(
                "{object} has no field {field} that the user can read; correct key"
            )));
        }
    }
    Ok(())
}
