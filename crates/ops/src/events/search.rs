//! Where to look for an event, and what each place still knows of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use handoff_core::config::{Config, Key, Origin, Source};
use handoff_core::hospital::Case;
use handoff_core::{Envelope, keys};
use handoff_journal::Journal;
use handoff_salesforce::ids;
use jiff::Timestamp;
use serde::Serialize;

use super::archive;
use crate::Result;

pub struct Query {
    /// A record id or an event key.
    pub text: String,
    /// Look everywhere, since a source's `key` has changed or the source has left the file.
    pub all_shards: bool,
    /// Only the newest are kept.
    pub limit: usize,
}

/// The fullest account of an event that is left, the best first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kept {
    Journal,
    Hospital,
    Archive,
    Case,
}

pub struct Sighting {
    /// Outside the journal it may lack its values and more.
    pub envelope: Envelope,
    /// When it was journaled, or else the nearest time that is known.
    pub stored: Timestamp,
    pub kept: Kept,
    /// The routes that an archived event was for.
    pub routes: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Found {
    /// By journal sequence.
    pub events: BTreeMap<u64, Sighting>,
    pub has_more: bool,
    /// The route and journal sequence of all that is parked in the shards that were searched.
    pub parked: HashSet<(String, u64)>,
    /// All of those shards' cases, the oldest first.
    pub cases: Vec<Case>,
    pub archive_error: Option<String>,
    limit: usize,
}

/// A shard and a source. `None` is all of them.
type Scope<'a> = (Option<u32>, Option<&'a str>);

impl Found {
    pub fn add(&mut self, sequence: u64, sighting: Sighting) {
        if self
            .events
            .get(&sequence)
            .is_none_or(|known| sighting.kept < known.kept)
        {
            self.events.insert(sequence, sighting);
        }
        if self.events.len() > self.limit {
            self.has_more = self.events.pop_first().is_some();
        }
    }
}

pub async fn find(config: &Config, journal: &Journal, query: &Query) -> Result<Found> {
    let mut found = Found {
        limit: query.limit,
        ..Found::default()
    };
    let is_key = query.text.len() == 32 && query.text.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Fifteen characters may also be the whole of an id from another system.
    let mut names: BTreeSet<String> = ids::to_18(&query.text)
        .into_iter()
        .chain([query.text.clone()])
        .collect();
    let scopes = if is_key || query.all_shards {
        [(None, None)].into()
    } else {
        scopes(config, journal, &names).await?
    };
    let mut shards: BTreeSet<Option<u32>> = scopes.iter().map(|(shard, _)| *shard).collect();
    if shards.contains(&None) {
        shards = [None].into();
    }
    search_hospital(journal, &shards, &names, &mut found).await?;
    // What the hospital sent in an event's place leads to that event, whose own key the archive goes by.
    if is_key && !found.events.is_empty() {
        for sequence in found.events.keys().copied().collect::<Vec<_>>() {
            if let Some(envelope) = journal.events().get(sequence).await? {
                found.add(sequence, Sighting::new(envelope, Kept::Journal));
            }
        }
        names.extend(
            found
                .events
                .values()
                .map(|sighting| sighting.envelope.event_key.clone()),
        );
    } else {
        for ((shard, source), name) in scopes
            .iter()
            .flat_map(|scope| names.iter().map(move |name| (scope, name)))
        {
            let search =
                journal
                    .events()
                    .search(*shard, *source, name, |sequence, stored, envelope| {
                        if is_named(&envelope, &names) {
                            found.add(
                                sequence,
                                Sighting {
                                    stored,
                                    ..Sighting::new(envelope, Kept::Journal)
                                },
                            );
                        }
                    });
            search.await?;
        }
    }
    if let Some(directory) = &config.journal.archive {
        let read = directory
            .path()
            .map_err(|error| error.to_string())
            .and_then(|directory| {
                archive::search(&directory, journal.id(), &names, &mut found)
                    .map_err(|error| format!("{}: {error}", directory.display()))
            });
        found.archive_error = read.err();
    }
    for Sighting { envelope, kept, .. } in found.events.values_mut() {
        match (
            kept,
            config.sources.get_key_value(envelope.source.as_str()),
            &envelope.record_id,
        ) {
            (Kept::Journal, ..) => journal.events().restore_blob(envelope).await?,
            (Kept::Archive, Some((name, source)), Some(id)) => {
                envelope.sequence_key = lanes(journal, name, source, id)
                    .await?
                    .into_iter()
                    .next()
                    .unwrap_or_default();
            }
            _ => {}
        }
    }
    Ok(found)
}

pub fn is_named(envelope: &Envelope, names: &BTreeSet<String>) -> bool {
    names.contains(&envelope.event_key)
        || envelope
            .record_id
            .as_ref()
            .is_some_and(|id| names.contains(id))
}

/// Parked events first, since a case is written before its event leaves.
async fn search_hospital(
    journal: &Journal,
    shards: &BTreeSet<Option<u32>>,
    names: &BTreeSet<String>,
    found: &mut Found,
) -> Result<()> {
    for &shard in shards {
        let each = journal.hospital().each_parked(shard, |route, parked| {
            found
                .parked
                .insert((route.to_owned(), parked.journal_sequence));
            if is_named(&parked.envelope, names) {
                found.add(
                    parked.journal_sequence,
                    Sighting::new(parked.envelope, Kept::Hospital),
                );
            }
        });
        each.await?;
        for case in journal.hospital().shard_cases(shard).await? {
            let envelope = heading(&case);
            let is_replacement = case
                .replacement
                .as_ref()
                .is_some_and(|new| names.contains(&new.event_key));
            if is_replacement || is_named(&envelope, names) {
                found.add(case.journal_sequence, Sighting::new(envelope, Kept::Case));
            }
            found.cases.push(case);
        }
    }
    found.cases.sort_by_key(|case| case.id);
    Ok(())
}

async fn scopes<'a>(
    config: &'a Config,
    journal: &Journal,
    ids: &BTreeSet<String>,
) -> Result<BTreeSet<Scope<'a>>> {
    let mut scopes = BTreeSet::new();
    let names_records = |source: &Source| {
        source.has_records()
            || source.mapping.record_id.is_some()
            || matches!(source.origin, Origin::Http(_))
    };
    for (name, source) in config
        .sources
        .iter()
        .filter(|(_, source)| names_records(source))
    {
        // Salesforce's own ids are journaled with 18 characters.
        for id in ids
            .iter()
            .filter(|id| !source.has_records() || id.len() == 18)
        {
            let lanes = lanes(journal, name, source, id).await?;
            scopes.extend(lanes.is_empty().then_some((None, Some(&**name))));
            scopes.extend(
                lanes
                    .iter()
                    .map(|lane| (Some(keys::shard(lane, journal.shards())), Some(&**name))),
            );
        }
    }
    Ok(scopes)
}

/// The sequence keys that a record's events may have, the likeliest first. Empty if they may have any.
async fn lanes(journal: &Journal, name: &str, source: &Source, id: &str) -> Result<Vec<String>> {
    Ok(match &source.key {
        Key::Global => vec![name.to_owned()],
        Key::Record if source.has_records() => vec![id.to_owned()],
        Key::Record => vec![id.to_owned(), keys::digest([id])],
        Key::Parents(_) if ids::to_18(id).is_some() => {
            vec![
                journal
                    .parents()
                    .get(name, &source.key.rule(), id)
                    .await?
                    .unwrap_or_else(|| id.to_owned()),
            ]
        }
        Key::Parents(_) | Key::Value(_) => Vec::new(),
    })
}

fn heading(case: &Case) -> Envelope {
    Envelope {
        record_id: case.record_id.clone(),
        sequence_key: case.sequence_key.clone(),
        correlation_id: case.correlation_id.clone(),
        received_at: case.first_failure,
        ..Envelope::new(
            case.event_key.clone(),
            &case.source,
            &case.topic,
            &case.entity,
            case.change_type,
        )
    }
}

impl Sighting {
    pub fn new(envelope: Envelope, kept: Kept) -> Self {
        Self {
            stored: envelope.received_at,
            envelope,
            kept,
            routes: None,
        }
    }
}
