use clap::ArgGroup;
use handoff_core::shards::ShardSet;
use handoff_core::text::count;
use handoff_ops::replay::{From, Plan, Replay};
use jiff::Timestamp;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{Common, Consent, Format, past_time};
use crate::terminal::{agreed, print, print_json};
use crate::{Exit, Result, load};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("from").required(true)))]
pub struct Args {
    /// The route that is to take the events again
    #[arg(long, value_name = "NAME")]
    route: String,
    /// Events journaled since then: 2h (ago), 2026-03-01 or 2026-03-01T09:30:00Z
    #[arg(long, group = "from", value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// Events from this sequence on, as `handoff events show` gives it
    #[arg(long, group = "from", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seq: Option<u64>,
    /// All that the journal still holds
    #[arg(long, group = "from")]
    all: bool,
    /// Only these shards, such as 0-7,12
    #[arg(long, value_name = "LIST")]
    shards: Option<ShardSet>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let (_, journal) = load::journal(common).await?;
    let from = args
        .since
        .map(From::Time)
        .or(args.seq.map(From::Sequence))
        .unwrap_or(From::Oldest);
    let replay = Replay::new(&journal, &args.route, from, args.shards).await?;
    let mut plan = replay.plan().await?;
    eprintln!("{}\n{}", intention(&plan), reach(&plan));
    let is_done =
        (plan.events > 0 || replay.follows_unfinished()) && agreed(args.consent, "Replay them?")?;
    if is_done {
        let listen = |kind| {
            signal(kind).map_err(|error| Exit::Failed(format!("cannot handle signals: {error}")))
        };
        let (mut interrupt, mut terminate) = (
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
        );
        let interrupted = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        eprintln!("Pausing the route until its workers have finished what they are sending.");
        let reached = plan.reaches;
        plan = replay.carry_out(interrupted).await?;
        if reached && !plan.reaches {
            eprintln!("{}", reach(&plan));
        }
    }
    if args.format.json {
        let mut report = json!(plan);
        report["replayed"] = is_done.into();
        return print_json(&report);
    }
    if is_done {
        let (name, events) = (&plan.route, count(plan.events, "event"));
        print(match plan.paused {
            true => {
                format!(
                    "Route {name} is moved back by {events}, and stays paused until `handoff route resume {name}`."
                )
            }
            false => {
                format!("Route {name} is moved back by {events}. Follow it with `handoff status`.")
            }
        });
    }
    Ok(())
}

fn intention(
    Plan {
        route,
        events,
        shards,
        from_sequence,
        ..
    }: &Plan,
) -> String {
    if *events == 0 {
        return format!(
            "Route {route} has finished no event from sequence {from_sequence} on, so there is nothing to replay."
        );
    }
    let (events, shards) = (count(*events, "event"), count(shards.0.len(), "shard"));
    format!(
        "Route {route} would take {events} again, in {shards}, from sequence {from_sequence}.\n\
         Until it has caught up, its target sees old values and new changes wait.\n\
         Events that were repaired, collapsed, skipped or discarded go as they first were, and may fail again."
    )
}

fn reach(plan: &Plan) -> String {
    match &plan.kept_since {
        Some(since) if !plan.reaches => format!(
            "The journal does not reach that far: it is purged up to {since}.\n\
             For the current state of those records, run `handoff reconcile`."
        ),
        _ => "The journal reaches that far.".to_owned(),
    }
}
