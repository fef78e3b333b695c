//! `handoff stores remake`: going on without the stores that NATS has lost.

use handoff_core::config::Config;
use handoff_core::loss::{Loss, Owner, Remedy};
use handoff_core::position::{Reason, Run};
use handoff_core::time;
use handoff_journal::{Connection, Health, History, Journal, Names};
use jiff::Timestamp;
use serde::Serialize;

use crate::Result;

/// A store that has held data, and that NATS no longer has.
#[derive(Serialize)]
pub struct GoneStore {
    /// Such as `journal`.
    pub kind: &'static str,
    pub stream: String,
    /// What follows from making it again, empty.
    pub consequence: &'static str,
}

pub async fn gone(
    config: &Config,
    connection: &Connection,
    history: History,
) -> Result<Vec<GoneStore>> {
    let names = Names(config.name.to_string());
    let kinds = Journal::gone_stores(connection, config, history).await?;
    let store = |kind| GoneStore {
        kind,
        stream: names.stream(kind),
        consequence: consequence(kind),
    };
    Ok(kinds.into_iter().map(store).collect())
}

fn consequence(kind: &str) -> &'static str {
    match kind {
        "journal" => {
            "Undelivered events are lost. Sources with records are reconciled in full, and queues \
             and polls are read again."
        }
        "hospital" => {
            "Parked events are parked again, from the journal or from their records' current \
             state. Their keys stay held."
        }
        "cases" => "Audit trails and operators' decisions are lost. Parked events get new cases.",
        "state" => {
            "Remembered values, records' parents and pauses are lost, and so is what a replay \
             knows of operators' decisions."
        }
        _ => "Undelivered events that were too large for a message become cases.",
    }
}

/// Makes the stores again, and records the losses that no edge or worker could find by itself.
pub async fn remake(config: &Config, connection: &Connection, gone: &[GoneStore]) -> Result<()> {
    let is_gone = |kind| gone.iter().any(|store| store.kind == kind);
    let had_checkpoints = Journal::has_checkpoints(connection, config).await?;
    let journal = Journal::remake(connection, config).await?;
    let now = Timestamp::now();
    for store in gone {
        let mut remedy = Remedy::None;
        match store.kind {
            "journal" if had_checkpoints => continue,
            "hospital" if !is_gone("state") => continue,
            "journal" => {
                for (name, source) in &config.sources {
                    if source.has_records() {
                        let run = Run::all(Reason::Recovery, now);
                        journal.sources().request_reconcile(name, &run).await?;
                    }
                }
                if config.sources.values().all(|source| source.has_records()) {
                    remedy = Remedy::Reconcile;
                }
            }
            _ => {}
        }
        let owner = Owner::Store(store.kind.to_owned());
        let range = format!("all that it held before {}", time::format(now));
        let loss = Loss {
            remedy,
            ..Loss::new(
                owner,
                range,
                "NATS no longer had it, and an operator made it again",
            )
        };
        journal.losses().report(&loss, &Health::default()).await?;
    }
    Ok(())
}
