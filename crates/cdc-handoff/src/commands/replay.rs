//! `handoff replay`.

use clap::ArgGroup;
use handoff_core::shards::ShardSet;
use handoff_core::text::count;
use handoff_ops::replay::{Plan, Replay, Start};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::{Common, Consent, Format, past_time};
use crate::signals::StopSignals;
use crate::terminal::{agreed, print, print_json};
use crate::{Result, load};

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
    let (_, journal) = load::journal_despite_mistakes(common).await?;
    let start = match (args.since, args.seq) {
        (Some(time), _) => Start::Time(time),
        (_, Some(sequence)) => Start::Sequence(sequence),
        (None, None) => Start::Oldest,
    };
    let replay = Replay::new(&journal, &args.route, start, args.shards).await?;
    let mut plan = replay.plan().await?;
    eprintln!("{}\n{}", intention(&plan), reach(&plan));
    let go_ahead = replay.is_needed(&plan) && agreed(args.consent, "Replay them?")?;
    if go_ahead {
        let mut signals = StopSignals::listen()?;
        eprintln!("Pausing the route until its workers have finished what they are sending.");
        let done = replay.carry_out(signals.next()).await?;
        if plan.reaches && !done.reaches {
            eprintln!("{}", reach(&done));
        }
        plan = done;
    }
    if args.format.json {
        let mut report = json!(plan);
        report["replayed"] = go_ahead.into();
        return print_json(&report);
    }
    if go_ahead {
        print(summary(&plan));
    }
    Ok(())
}

fn summary(plan: &Plan) -> String {
    let name = &plan.route;
    let moved = format!(
        "Route {name} is moved back by {}",
        count(plan.events, "event")
    );
    if plan.paused {
        format!("{moved}, and stays paused until `handoff route resume {name}`.")
    } else {
        format!("{moved}. Follow it with `handoff status`.")
    }
}

fn intention(plan: &Plan) -> String {
    let Plan {
        route,
        from_sequence,
        ..
    } = plan;
    if plan.events == 0 {
        return format!(
            "Route {route} has finished no event from sequence {from_sequence} on, so there is nothing to replay."
        );
    }
    let events = count(plan.events, "event");
    let shards = count(plan.shards.0.len(), "shard");
    format!(
        "Route {route} would take {events} again, in {shards}, from sequence {from_sequence}.\n\
         Until it has caught up, its target sees old values and new changes wait.\n\
         Repairs and collapses still apply, and events that were skipped or discarded are not sent."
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
