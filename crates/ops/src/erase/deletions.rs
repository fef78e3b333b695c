//! Which routes have yet to deliver which records' deletions.

use std::collections::{BTreeMap, BTreeSet};

use handoff_core::keys;
use handoff_journal::{Journal, RouteRecord, Sought};

use super::holdings::Holdings;
use crate::Result;

/// The routes' names, by the record's place among the ids.
#[derive(Default)]
pub(super) struct Undelivered(BTreeMap<usize, BTreeSet<String>>);

impl Undelivered {
    /// The deletions that routes have not taken from the journal.
    pub async fn in_journal(
        journal: &Journal,
        routes: &[RouteRecord],
        holdings: &Holdings,
    ) -> Result<Self> {
        let mut undelivered = Self::default();
        let last = journal.events().usage().await?.last_sequence;
        for route in routes {
            let progress = journal.retention().progress_of(route, last).await?;
            for found in &holdings.events {
                let event = &found.envelope;
                let is_for_route = route.sources.contains(&event.source)
                    && route.is_addressed_by(event.only.as_ref());
                let shard = keys::shard(&event.sequence_key, journal.shards());
                let done = progress.get(shard as usize);
                if event.may_be_deletion() && is_for_route && done < Some(&found.sequence) {
                    undelivered.add(found.place, &route.name);
                }
            }
        }
        Ok(undelivered)
    }

    pub fn add_parked(&mut self, sought: &Sought, holdings: &Holdings) {
        let hospital = &holdings.hospital;
        for (id, found) in &hospital.parked {
            if found.parked.may_be_deletion(hospital.cases.get(id))
                && let Some(place) = sought.place_of(&found.parked.envelope)
            {
                self.add(place, &found.route);
            }
        }
    }

    fn add(&mut self, place: usize, route: &str) {
        self.0.entry(place).or_default().insert(route.to_owned());
    }

    pub fn has(&self, place: usize, route: &str) -> bool {
        self.0.get(&place).is_some_and(|it| it.contains(route))
    }

    pub fn has_route(&self, route: &str) -> bool {
        self.0.values().any(|routes| routes.contains(route))
    }

    pub fn routes_of(&self, place: usize) -> BTreeSet<String> {
        self.0.get(&place).cloned().unwrap_or_default()
    }
}
