//! Looking for events in the hospital, the journal and the archive.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use handoff_core::config::{Config, Key, Source};
use handoff_core::hospital::{Case, key_hash};
use handoff_core::{Envelope, keys};
use handoff_journal::{CaseKey, Journal};
use handoff_salesforce::ids;

use super::archive;
use super::found::{Found, FoundEvent, KeptIn, is_match};
use super::progress::{Meter, fraction_before};
use crate::Result;

/// What to search for.
pub struct Query {
    /// A record id, an event key or a correlation id.
    pub text: String,
    /// Look everywhere: a source has left the file, no edge has seen its new `key`, or a correlation
    /// id looks like a record id.
    pub all_shards: bool,
    /// The most events to return. The newest are kept.
    pub limit: usize,
}

/// A part of the journal. `None` stands for every shard, or for every source.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Area<'a> {
    shard: Option<u32>,
    source: Option<&'a str>,
}

/// Enough of a case to tell whether it bears on an event that is found later.
struct CaseMark {
    journal_sequence: u64,
    /// A hash of its sequence key, if it holds that key or has collapsed it.
    governs: Option<u64>,
}

/// A search in progress.
struct Search<'a> {
    config: &'a Config,
    journal: &'a Journal,
    /// The ids and keys that count as a match.
    terms: BTreeSet<String>,
    found: Found,
    /// Every case in the searched shards.
    cases: BTreeMap<CaseKey, CaseMark>,
    /// Whether the hospital has the very event that is looked for, or its replacement.
    has_event_key: bool,
}

pub async fn find(
    config: &Config,
    journal: &Journal,
    query: &Query,
    meter: &mut Meter<'_>,
) -> Result<Found> {
    let text = query.text.trim();
    let is_event_key = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Fifteen characters may be a short Salesforce id, or the whole of another system's id.
    let mut terms = BTreeSet::from([text.to_owned()]);
    let salesforce_id = ids::to_18(text);
    terms.extend(salesforce_id.clone());
    let everywhere = BTreeSet::from([Area::default()]);

    let mut search = Search {
        config,
        journal,
        terms,
        found: Found::new(query.limit),
        cases: BTreeMap::new(),
        has_event_key: false,
    };
    if is_event_key || query.all_shards || config.mistake.is_some() {
        search.within(&everywhere, meter).await?;
    } else {
        let areas = areas_of_record(config, journal, &search.terms).await?;
        search.within(&areas, meter).await?;
        // A correlation id says nothing of where its events are.
        let mut records = search
            .found
            .events
            .values()
            .map(|event| &event.envelope.record_id);
        if salesforce_id.is_none() && !records.any(|id| id.as_deref() == Some(text)) {
            search.within(&everywhere, meter).await?;
        }
    }
    search.archive(meter).await;
    search.complete_envelopes().await?;
    search.read_cases().await?;
    Ok(search.found)
}

impl Search<'_> {
    async fn within(&mut self, areas: &BTreeSet<Area<'_>>, meter: &mut Meter<'_>) -> Result<()> {
        self.hospital(areas, meter).await?;
        if self.has_event_key {
            self.journal_by_sequence().await
        } else {
            self.journal(areas, meter).await
        }
    }

    async fn hospital(&mut self, areas: &BTreeSet<Area<'_>>, meter: &mut Meter<'_>) -> Result<()> {
        let mut shards = BTreeSet::from_iter(areas.iter().map(|area| area.shard));
        if shards.contains(&None) {
            shards = BTreeSet::from([None]);
        }
        let hospital = self.journal.hospital();
        let (parked_usage, case_usage) = tokio::try_join!(hospital.usage(), hospital.case_usage())?;
        let Self {
            terms,
            found,
            cases,
            has_event_key,
            ..
        } = self;
        for shard in shards {
            // Parked events before cases: an event that leaves meanwhile has its case by then.
            let each_parked = hospital.each_parked(shard, |id, route, parked| {
                meter.set(KeptIn::Hospital, fraction_before(id, &parked_usage));
                let sequence = parked.journal_sequence;
                found.parked.insert((route.to_owned(), sequence));
                if is_match(&parked.envelope, terms) {
                    *has_event_key |= terms.contains(&parked.envelope.event_key);
                    found.add(FoundEvent::new(sequence, parked.envelope, KeptIn::Hospital));
                }
            });
            each_parked.await?;
            let each_case = hospital.each_case(shard, |revision, case| {
                meter.set(KeptIn::Case, fraction_before(revision, &case_usage));
                let envelope = envelope_of(&case);
                let replacement = case.replacement.as_ref();
                let has_key = terms.contains(&case.event_key)
                    || replacement.is_some_and(|new| terms.contains(&new.event_key));
                *has_event_key |= has_key;
                let journal_sequence = case.journal_sequence;
                if has_key || is_match(&envelope, terms) {
                    found.add(FoundEvent::new(journal_sequence, envelope, KeptIn::Case));
                }
                let governs = case.state.holds_key() || case.was_collapsed();
                let governs = governs.then(|| key_hash(&case.sequence_key));
                cases.insert(
                    CaseKey::of(&case),
                    CaseMark {
                        journal_sequence,
                        governs,
                    },
                );
            });
            each_case.await?;
        }
        Ok(())
    }

    /// Reads the cases that bear on the events that were found.
    async fn read_cases(&mut self) -> Result<()> {
        let Found { events, cases, .. } = &mut self.found;
        let keys: HashSet<u64> = events
            .values()
            .map(|event| key_hash(&event.envelope.sequence_key))
            .collect();
        for (key, mark) in &self.cases {
            if events.contains_key(&mark.journal_sequence)
                || mark.governs.is_some_and(|hash| keys.contains(&hash))
            {
                cases.extend(self.journal.hospital().case_at(key).await?);
            }
        }
        Ok(())
    }

    /// Reads the events that the hospital has pointed to, which spares a scan of the journal.
    ///
    /// The key that was searched for may be that of a replacement. The archive only knows the
    /// original event's key, so that becomes a search term too.
    async fn journal_by_sequence(&mut self) -> Result<()> {
        let sequences = Vec::from_iter(self.found.events.keys().copied());
        for sequence in sequences {
            if let Some(envelope) = self.journal.events().get(sequence).await? {
                self.found
                    .add(FoundEvent::new(sequence, envelope, KeptIn::Journal));
            }
        }
        for event in self.found.events.values() {
            self.terms.insert(event.envelope.event_key.clone());
        }
        Ok(())
    }

    async fn journal(&mut self, areas: &BTreeSet<Area<'_>>, meter: &mut Meter<'_>) -> Result<()> {
        let events = self.journal.events();
        let usage = events.usage().await?;
        let mut visit = |sequence, stored_at, envelope: Envelope| {
            if is_match(&envelope, &self.terms) {
                let event = FoundEvent::new(sequence, envelope, KeptIn::Journal);
                self.found.add(FoundEvent { stored_at, ..event });
            }
        };
        for (done, area) in areas.iter().enumerate() {
            let reached = |sequence| {
                let areas_read = done as f64 + fraction_before(sequence, &usage);
                meter.set(KeptIn::Journal, areas_read / areas.len() as f64);
            };
            events
                .search(area.shard, area.source, &self.terms, reached, &mut visit)
                .await?;
        }
        Ok(())
    }

    /// The archive is on the edge's disk, so failing to read it from here does not fail the search.
    async fn archive(&mut self, meter: &mut Meter<'_>) {
        let Some(directory) = &self.config.journal.archive else {
            return;
        };
        self.found.archive_error = match directory.path() {
            Ok(directory) => archive::search(
                &directory,
                self.journal.id(),
                &self.terms,
                &mut self.found,
                meter,
            )
            .await
            .err()
            .map(|error| format!("{}: {error}", directory.display())),
            Err(error) => Some(error.to_string()),
        };
    }

    /// Adds what is needed to work out a status: a large event's values, which are stored apart,
    /// and an archived event's sequence key, which is not stored.
    async fn complete_envelopes(&mut self) -> Result<()> {
        for FoundEvent {
            envelope, kept_in, ..
        } in self.found.events.values_mut()
        {
            if *kept_in == KeptIn::Journal {
                self.journal.events().restore_blob(envelope).await?;
            } else if *kept_in == KeptIn::Archive
                && let Some(source) = self.config.sources.get(envelope.source.as_str())
                && let Some(id) = &envelope.record_id
            {
                let keys = sequence_keys(self.journal, &envelope.source, source, id).await?;
                envelope.sequence_key = keys.into_iter().next().unwrap_or_default();
            }
        }
        Ok(())
    }
}

/// The parts of the journal that can hold the events of a record with one of these ids.
async fn areas_of_record<'a>(
    config: &'a Config,
    journal: &Journal,
    ids: &BTreeSet<String>,
) -> Result<BTreeSet<Area<'a>>> {
    let mut areas = BTreeSet::new();
    for (name, settings) in &config.sources {
        if !settings.has_record_ids() {
            continue;
        }
        let source = Some(&**name);
        let key_changes = journal.sources().key_changes(&[name.to_string()]).await?;
        for id in ids {
            // Salesforce's own ids are journaled with 18 characters.
            if settings.has_records() && id.len() != 18 {
                continue;
            }
            let keys = sequence_keys(journal, name, settings, id).await?;
            if keys.is_empty() || !key_changes.is_empty() {
                areas.insert(Area {
                    shard: None,
                    source,
                });
                continue;
            }
            for key in keys {
                let shard = Some(keys::shard(&key, journal.shards()));
                areas.insert(Area { shard, source });
            }
        }
    }
    Ok(areas)
}

/// The sequence keys that a record's events may have, the likeliest first. Empty if they may have
/// any key.
async fn sequence_keys(
    journal: &Journal,
    name: &str,
    source: &Source,
    id: &str,
) -> Result<Vec<String>> {
    Ok(match &source.key {
        Key::Global => vec![name.to_owned()],
        Key::Record if source.has_records() => vec![id.to_owned()],
        Key::Record => vec![id.to_owned(), keys::digest([id])],
        Key::Parents(_) if ids::to_18(id).is_some() => {
            let parent = journal.parents().get(name, &source.key.rule(), id).await?;
            vec![parent.unwrap_or_else(|| id.to_owned())]
        }
        Key::Parents(_) | Key::Value(_) => Vec::new(),
    })
}

/// As much of an event as its case records.
fn envelope_of(case: &Case) -> Envelope {
    let event_key = case.event_key.clone();
    Envelope {
        record_id: case.record_id.clone(),
        sequence_key: case.sequence_key.clone(),
        correlation_id: case.correlation_id.clone(),
        received_at: case.first_failure,
        ..Envelope::new(
            event_key,
            &case.source,
            &case.topic,
            &case.entity,
            case.change_type,
        )
    }
}
