//! Taking a source over from whichever edge captured it before.

use handoff_core::loss::{Loss, Remedy};
use handoff_core::position::{Position, Reason, Run};
use handoff_core::time;
use handoff_journal::Lease;
use jiff::Timestamp;

use super::writer::PositionWriter;
use crate::error::{SourceError, SourceErrorKind};
use crate::source::Context;

/// The right to write a source's events.
pub struct TakenOver {
    pub writer: PositionWriter,
    /// The source has never run.
    pub is_new: bool,
}

/// Reads the source's position and writes it again. Each write expects the one before it to be the
/// last, so this fences off any earlier edge that is still running.
pub async fn take_over(context: &Context, lease: &Lease) -> Result<TakenOver, SourceError> {
    let Context {
        name,
        journal,
        health,
        ..
    } = context;
    let resumed = journal.sources().resume(name, lease, health).await?;
    let now = Timestamp::now();
    let is_new = resumed.position.is_none() && resumed.ahead.is_none();
    if is_new {
        check_routes_are_listening(context).await?;
    }
    let position = match resumed.ahead {
        Some(checkpoint) => {
            context
                .report_loss(&lost_tail(context, resumed.position.as_ref(), &checkpoint))
                .await?;
            recover(resumed.position, checkpoint, now)
        }
        None => resumed
            .position
            .unwrap_or_else(|| Position::first(&context.settings, now)),
    };
    let writer = PositionWriter::fence(resumed.writer, position, context.metrics.clone()).await?;
    Ok(TakenOver { writer, is_new })
}

/// What the journal lacks, if its last position is older than the checkpoint.
fn lost_tail(context: &Context, in_journal: Option<&Position>, checkpoint: &Position) -> Loss {
    let until = time::format(checkpoint.reached());
    let range = match in_journal.map(|position| time::format(position.reached())) {
        Some(from) => format!("its events from {from} to {until}"),
        None => format!("its undelivered events up to {until}"),
    };
    let cause = "the journal is behind its checkpoint, so NATS has lost data";
    let remedy = if context.settings.has_records() {
        Remedy::Reconcile
    } else if !context.settings.origin.keeps_what_is_read()
        || in_journal.is_none() && context.settings.topic().is_some()
    {
        Remedy::None
    } else {
        Remedy::ReadAgain
    };
    Loss {
        remedy,
        ..context.loss(range, cause)
    }
}

/// The position to go on from when the journal has lost data, with a reconcile for what was lost.
fn recover(in_journal: Option<Position>, mut checkpoint: Position, now: Timestamp) -> Position {
    let Some(mut position) = in_journal else {
        // Nothing says how old the lost events were.
        checkpoint.reconciles.add(Run::all(Reason::Recovery, now));
        return checkpoint;
    };
    position.org = position.org.or(checkpoint.org);
    position.entities.extend(checkpoint.entities);
    let run = Run::since(Reason::Recovery, position.reached());
    position.reconciles.add(run);
    position
}

/// A route that a new source has just been added to would miss its first events, unless every
/// worker already knows of it.
async fn check_routes_are_listening(context: &Context) -> Result<(), SourceError> {
    let routes = context.journal.routes();
    for route in routes.list().await? {
        if !route.removed && !routes.is_listening(&route, &context.name).await? {
            let message = format!(
                "it begins once every worker knows that route {} reads it",
                route.name
            );
            return Err(SourceError::new(SourceErrorKind::Transient, message));
        }
    }
    Ok(())
}
