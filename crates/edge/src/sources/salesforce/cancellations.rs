//! Stops the reconciles that operators have cancelled.

use handoff_core::loss::{Loss, Owner, Remedy};
use handoff_core::position::{Cancellation, Reconciles, Run, Scope};
use handoff_core::time;
use jiff::Timestamp;

use crate::error::SourceError;
use crate::source::Context;

/// Gives the ids of the runs whose cancellations can be removed once the position is stored.
///
/// It stops one run at a time. The position remembers only a few that have ended, and a request that
/// it had forgotten would be taken up again.
pub async fn take(
    context: &Context,
    reconciles: &mut Reconciles,
) -> Result<Vec<String>, SourceError> {
    let Context {
        name,
        journal,
        health,
        ..
    } = context;
    let mut taken = Vec::new();
    for cancellation in journal.sources().cancellations(name).await? {
        taken.push(cancellation.run.clone());
        let mut requests = journal.sources().reconcile_requests(name).await?;
        requests.retain(|run| !reconciles.knows(&run.id));
        let mut runs = reconciles.pending.iter().chain(&requests);
        let run = runs.find(|run| run.id == cancellation.run && run.reason.can_be_cancelled());
        let Some(run) = run.cloned() else {
            continue;
        };
        if run.fills_gap() {
            journal
                .losses()
                .report(&loss(name, &run, &cancellation), health)
                .await?;
        }
        tracing::info!(
            correlationId = run.id,
            who = cancellation.who,
            why = cancellation.why,
            "source {name}: cancelled a reconcile ({})",
            run.reason.name()
        );
        reconciles.cancel(run, cancellation.who, Timestamp::now());
        break;
    }
    Ok(taken)
}

fn loss(source: &str, run: &Run, cancellation: &Cancellation) -> Loss {
    let records = match &run.scope {
        Scope::Changed(None) => "--all".to_owned(),
        Scope::Changed(Some(since)) => {
            let since = run
                .deleted_since
                .map_or(*since, |deleted| deleted.min(*since));
            format!("--since {}", time::format(since))
        }
        Scope::Ids(ids) => format!("--ids {}", ids.join(",")),
    };
    let route = run.only.as_ref().map(|route| format!(" --route {route}"));
    let why = cancellation.why.as_ref().map(|why| format!(" ({why})"));
    let range = format!(
        "what reconcile {} ({}) had yet to read",
        run.id,
        run.reason.name()
    );
    let cause = format!(
        "{} cancelled it{}; `handoff reconcile {source} {records}{}` reads it",
        cancellation.who,
        why.unwrap_or_default(),
        route.unwrap_or_default()
    );
    Loss {
        remedy: Remedy::OnRequest,
        ..Loss::new(Owner::Source(source.to_owned()), range, cause)
    }
}
