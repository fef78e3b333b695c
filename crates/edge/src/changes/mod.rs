//! Capture from Salesforce: a Pub/Sub stream or a poll, and the reconciles that make up for what it lacks.

pub mod check;
mod envelopes;
mod lanes;
mod object_poll;
mod pages;
mod platform;
mod reconciler;
mod stream;
mod triggers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use handoff_core::config::{Origin, Start};
use handoff_core::position::{OVERLAP, Position, Run, before};
use jiff::Timestamp;

use crate::poll::Poller;
use crate::source::{Context, Retry, Setback, Source};
use envelopes::Envelopes;
use lanes::Lanes;
use object_poll::ObjectPoll;
use platform::Losses;
use reconciler::Reconciler;
use stream::Stream;
use triggers::Triggers;

/// Brings the position into line with the org and the topic, and gives what reads them.
pub async fn open(
    context: &Arc<Context>,
    position: &mut Position,
    is_new: bool,
) -> Result<Vec<Box<dyn Source>>, Setback> {
    let Context {
        name,
        source,
        org,
        journal,
        ..
    } = &**context;
    let mut from_tip = is_new && source.start != Start::Earliest;
    let known = match &position.org {
        Some(known) => known.clone(),
        None => org.org_id().await?,
    };
    let pinned = journal.sources().pin_org(&known).await?;
    org.pin(&pinned);
    if position.org.get_or_insert_with(|| pinned.clone()) != &pinned {
        tracing::warn!("source {name}: starting afresh in org {pinned}, with a full reconcile");
        position.adopt(&pinned, source, Timestamp::now());
        from_tip = true;
    }
    vet_exclusions(context, &mut position.vetted).await?;
    let earlier = std::mem::replace(&mut position.topic, source.origin.to_string());
    let has_moved = earlier != position.topic;
    if has_moved {
        tracing::warn!(
            "source {name}: it read {earlier} before, and goes on from the time that it had reached there"
        );
        position.poll = None;
    }
    let (envelopes, lanes) = (Arc::new(Envelopes::new(context)), Lanes::new(context));
    let caught_up = Arc::new(AtomicBool::new(source.topic().is_none()));
    let mut sources: Vec<Box<dyn Source>> =
        vec![Box::new(Triggers::new(context, caught_up.clone()))];
    if let Origin::Object(poll) = &source.origin {
        let since = if has_moved {
            before(position.reached(), OVERLAP)
        } else {
            position.since
        };
        let poller = Poller::open(context, poll, position, since).await?;
        sources.push(Box::new(ObjectPoll::new(
            poller,
            &poll.of,
            envelopes.clone(),
            lanes.clone(),
        )));
    } else {
        if has_moved {
            position.lose_place(source);
            if source.start == Start::Backfill {
                position.reconciles.add(Run::backfill(None));
            }
        }
        sources.insert(
            0,
            Box::new(Stream::new(
                context, &envelopes, &lanes, from_tip, &caught_up,
            )),
        );
    }
    sources.push(match source.has_records() {
        true => Box::new(Reconciler::new(context, envelopes, lanes)),
        false => Box::new(Losses(context.clone())),
    });
    Ok(sources)
}

/// A misspelt exclusion would let through the very field that it is meant to stop. A name that is like no field may
/// be one that the user cannot see, and so may one that has passed before. Capture goes on if REST cannot say.
async fn vet_exclusions(context: &Context, vetted: &mut BTreeSet<String>) -> Result<(), Setback> {
    let Context {
        name, source, org, ..
    } = context;
    let excluded: BTreeSet<String> = source.exclude.iter().map(ToString::to_string).collect();
    if excluded.is_subset(vetted) {
        return Ok(());
    }
    let Ok(Some(known)) = org.known_fields(source).await else {
        return Ok(());
    };
    for excluded in excluded
        .difference(vetted)
        .filter(|excluded| !known.has(excluded))
    {
        let cause = format!(
            "exclude names {excluded}, which is no field of {}",
            known.owners
        );
        match known.meant_by(excluded) {
            Some(meant) => {
                return Err(Setback::new(
                    Retry::Slowly,
                    format!("{cause}; write {meant}, or take it out"),
                ));
            }
            None => tracing::warn!("source {name}: {cause}"),
        }
    }
    *vetted = excluded;
    Ok(())
}
