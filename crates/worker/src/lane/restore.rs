//! Parks again the events that the hospital has lost. It runs before the lane sends anything, so
//! their keys stay held.

use std::collections::BTreeMap;

use handoff_core::hospital::{Case, Parked};
use handoff_core::keys;
use handoff_core::loss::{Loss, Owner, Remedy};
use handoff_journal::Result;

use super::erased::remove_erased;
use super::session::Session;

const CAUSE: &str = "the hospital is damaged, or somebody has removed messages from it";

/// Call it once the index has the cases, and all that is parked except what is `erased`.
pub(super) async fn restore_lost_events(
    session: &Session<'_>,
    mut erased: BTreeMap<u64, Parked>,
) -> Result<()> {
    let Session { lane, hospital, .. } = session;
    let parked = session.index().ids();
    let mut lost = hospital.take_stock(&parked).await?;
    for (id, stub) in lost.extract_if(.., |(_, stub)| session.erasures.taints(stub)) {
        erased.entry(id).or_insert(stub);
    }
    lost.retain(|(id, _)| !erased.contains_key(id));
    for (id, event) in erased {
        remove_erased(session, id, event).await?;
    }
    let Some((last, _)) = lost.last() else {
        return Ok(());
    };
    let shard = lane.shard.number;
    let range = format!("parked events of shard {shard}");
    let loss = Loss {
        id: keys::digest([range.as_str(), &last.to_string()]),
        events: Some(lost.len() as u64),
        remedy: Remedy::Restored,
        ..Loss::new(Owner::Route(lane.route.name.clone()), range, CAUSE)
    };
    let journal = &lane.shard.journal;
    journal.losses().report(&loss, &lane.health).await?;
    for (id, stub) in lost {
        let key = stub.envelope.sequence_key.clone();
        restore(session, id, stub).await?;
        hospital.forget(id, &key).await?;
    }
    Ok(())
}

async fn restore(session: &Session<'_>, old_id: u64, mut parked: Parked) -> Result<()> {
    let case = session.hospital.case(old_id).await?;
    if case.as_ref().is_some_and(|case| case.state.is_closed()) {
        return Ok(());
    }
    fill_from_journal(session, &mut parked).await?;
    park_again(session, parked, case).await
}

/// Parks an event under a new id, and moves its case there.
pub(super) async fn park_again(
    session: &Session<'_>,
    mut parked: Parked,
    case: Option<Case>,
) -> Result<()> {
    // An earlier owner may have got this far.
    let found = session.index().id_of(&parked);
    let id = match found {
        Some(id) => id,
        None => session.park(&mut parked).await?,
    };
    if let Some(case) = case {
        let old_id = case.id;
        let case = session.hospital.move_case(case, id).await?;
        tracing::warn!(route = case.route, "case {old_id} goes on as case {id}");
        session.index().observe(&case);
    }
    Ok(())
}

/// A stub that stays as it is gets its values from its record, or else becomes a case.
pub(super) async fn fill_from_journal(session: &Session<'_>, stub: &mut Parked) -> Result<()> {
    let journal = &session.lane.shard.journal;
    if let Some(sequence) = stub.sequence_in(journal.id())
        && let Some(envelope) = journal.events().get(sequence).await?
        && envelope.event_key == stub.envelope.event_key
        && !session.erasures.drops(&envelope)
    {
        stub.envelope = envelope;
    }
    Ok(())
}
