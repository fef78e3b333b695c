//! Reporting holes in the journal, and making up for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use handoff_core::config::{self, Config, Name};
use handoff_core::loss::{Loss, Owner, Remedy};
use handoff_core::position::{Position, Reason, Run};
use handoff_core::time;
use handoff_journal::{Around, Health, Hole, Journal, Result};
use jiff::Timestamp;

use crate::source::Source;

const CAUSE: &str = "the journal is damaged, or somebody has removed messages from it";

/// Turns a hole into a loss for each source that it touches.
pub struct DamageReporter {
    settings: BTreeMap<String, config::Source>,
    /// Each is asked to describe a lost range in its origin's terms, such as Kafka offsets.
    pub sources: Vec<(Name, Arc<dyn Source>)>,
}

impl DamageReporter {
    pub fn new(config: &Config) -> Self {
        let sources = config.sources.iter();
        Self {
            settings: sources
                .map(|(name, source)| (name.to_string(), source.value.clone()))
                .collect(),
            sources: Vec::new(),
        }
    }

    pub async fn report(&self, hole: &Hole, journal: &Journal, health: &Health) -> Result<()> {
        let (first, last) = (hole.sequences.start(), hole.sequences.end());
        let sequences = format!("journal sequences {first} to {last}");
        let loss = |owner, range, remedy| Loss {
            events: Some(last - first + 1),
            remedy,
            ..Loss::new(owner, range, CAUSE)
        };
        let mut losses = Vec::new();
        let names = if hole.was_delivered {
            Vec::new()
        } else {
            journal.sources().names().await?
        };
        for name in names {
            let Some(around) = journal.sources().around(&name, &hole.sequences).await? else {
                continue;
            };
            let mut remedy = Remedy::None;
            if let Some(settings) = self.settings.get(&name).filter(|it| it.has_records()) {
                let run = recovery(settings, &around);
                journal.sources().request_reconcile(&name, &run).await?;
                remedy = Remedy::Reconcile;
            }
            let range = format!("some of {}, at {sequences}", self.range(&name, &around));
            losses.push(loss(Owner::Source(name), range, remedy));
        }
        if losses.is_empty() {
            let remedy = if hole.was_delivered {
                Remedy::NotNeeded
            } else {
                Remedy::ReadAgain
            };
            let owner = Owner::Store("journal".to_owned());
            losses.push(loss(owner, format!("the messages at {sequences}"), remedy));
        }
        for loss in &losses {
            journal.losses().report(loss, health).await?;
        }
        Ok(())
    }

    fn range(&self, name: &str, Around { before, after }: &Around<Position>) -> String {
        let source = self.sources.iter().find(|(known, _)| **known == *name);
        let position_before = before.as_ref().map(|(position, _)| position);
        if let Some(range) = source.and_then(|(_, it)| it.range_between(position_before, &after.0))
        {
            return range;
        }
        let is_topic = self
            .settings
            .get(name)
            .is_some_and(|it| it.topic().is_some());
        let verb = if is_topic { "published" } else { "captured" };
        let when = |(position, stored): &(Position, Timestamp)| {
            time::format(if is_topic {
                position.reached()
            } else {
                *stored
            })
        };
        match before {
            Some(before) => format!("the events {verb} from {} to {}", when(before), when(after)),
            None => format!("the events {verb} until {}", when(after)),
        }
    }
}

/// Lost changes are made up for by reading what has changed since. But a lost row of a reconcile or
/// a poll can be of a record that last changed long ago.
fn recovery(settings: &config::Source, Around { before, after }: &Around<Position>) -> Run {
    if let Some((before, _)) = before
        && settings.topic().is_some()
        && before.reconciles.pending.is_empty()
        && before.reconciles == after.0.reconciles
    {
        return Run::since(Reason::Recovery, before.reached());
    }
    Run::all(Reason::Recovery, Timestamp::now())
}
