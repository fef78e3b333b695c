//! What `handoff check` asks the org about a source.

use handoff_core::config::{Config, Key, Payload, Source, Start};
use handoff_core::failure::{Class, Failure};
use handoff_salesforce::{Error, Org, PageQuery, Selection};

/// Whether the user may read the source, and can see every field that its settings name.
pub async fn check(
    org: &Org,
    config: &Config,
    name: &str,
    source: &Source,
) -> Result<String, Failure> {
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
    let mut found = vec![match source.topic() {
        Some(topic) => format!("may subscribe to {topic}"),
        None => format!("may read {}", source.objects().join(", ")),
    }];
    let mut refusals = Vec::new();
    for object in source.objects() {
        match try_reading(org, &object, &Selection::for_routes(config, name, &object)).await {
            Ok(limits) => found.extend(limits),
            Err(error) if error.class() == Class::Outage => return Err(error.into()),
            Err(error) if needs_queries(config, name, source, &object) => {
                refusals.push(error.to_string())
            }
            Err(error) => found.push(format!(
                "lost {object} events could not be made up for: {error}"
            )),
        }
    }
    if !refusals.is_empty() {
        return Err(Failure::permanent(refusals.join("; ")));
    }
    found.extend(check_person_accounts(org, source).await?);
    Ok(found.join("; "))
}

/// Whether the object is queried as a matter of course, and not only after events are lost.
fn needs_queries(config: &Config, name: &str, source: &Source, object: &str) -> bool {
    let mut routes = config.routes_from(name, object);
    source.topic().is_none()
        || source.start == Start::Backfill
        || !config.reconcile_every(name).is_zero()
        || routes.any(|(_, route)| route.start() == Start::Backfill)
}

/// Makes a reconcile's own query for the latest changes, and says what is unusual about the object.
async fn try_reading(org: &Org, object: &str, selection: &Selection) -> Result<Vec<String>, Error> {
    let query = PageQuery {
        since: Some(org.now()),
        limit: 1,
        ..PageQuery::default()
    };
    org.page(object, &query, selection).await?;
    let describe = org.describe(object).await?;
    let mut limits = Vec::new();
    if !describe.can_filter_by_stamp() {
        limits.push(format!(
            "{object} cannot be filtered by time, so each poll or reconcile goes through all of it"
        ));
    }
    if describe.shares_deletion_log() {
        limits.push(format!(
            "a deleted {object} is reported only while it is in the Recycle Bin"
        ));
    }
    Ok(limits)
}

/// Unless Contact is selected too, updates of person accounts leave out their personal fields.
async fn check_person_accounts(org: &Org, source: &Source) -> Result<Option<String>, Failure> {
    let has_accounts = source
        .objects()
        .iter()
        .any(|it| it.eq_ignore_ascii_case("Account"));
    if source.topic().is_none()
        || !has_accounts
        || org
            .describe("Account")
            .await?
            .field("IsPersonAccount")
            .is_none()
    {
        return Ok(None);
    }
    match org.is_selected_for_capture("Contact").await {
        Ok(true) => Ok(None),
        Ok(false) => Err(Failure::permanent(
            "the org has person accounts, whose updates lack their Person and __pc fields; select Contact too in Setup, under Change Data Capture",
        )),
        Err(error) if error.class() == Class::Outage => Err(error.into()),
        Err(_) => Ok(Some(
            "person accounts need Contact selected for capture too, which only a user with View Setup and Configuration can check".to_owned(),
        )),
    }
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
    let listed = source
        .excluded_and_present()
        .chain(in_payload)
        .map(|name| &**name);
    let picks = [&source.mapping.key, &source.mapping.record_id];
    let picked = picks.into_iter().flatten().filter_map(|pick| pick.word());
    let Some(unknown) = listed.chain(picked).find(|name| !known.has(name)) else {
        return Ok(());
    };
    let mut advice = match known.meant_by(unknown) {
        Some(meant) => format!("did you mean {meant}?"),
        None => "check its spelling".to_owned(),
    };
    if source.excludes(unknown) {
        advice.push_str(" (a field that may be absent belongs in exclude_if_present)");
    }
    Err(Failure::permanent(format!(
        "{} has no field {unknown} that the user can read; {advice}",
        known.owners()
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
