//! `handoff erase`: removing records' values from all that Handoff stores.
//!
//! The erasure is recorded first. From then on edges and workers drop the records' events, so the
//! rest can be cut short at any step, and run again.

mod capture;
mod deletions;
mod holdings;
mod receipt;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use handoff_core::ChangeType;
use handoff_core::config::Config;
use handoff_core::erasure::Erasures;
use handoff_core::hospital::Progress;
use handoff_journal::{EDGES_KNOW_WITHIN, Journal, Memory, Role, RouteRecord, Sought};
use handoff_salesforce::{Org, ids};
use handoff_worker::Verifier;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use crate::alone::alone;
use crate::{Error, Result, route};
use capture::{Uncaptured, is_live_link};
use deletions::Undelivered;
use holdings::{FoundMemory, Holdings};
pub use receipt::{NotReached, Receipt, RecordReceipt, Tally};

const MOST_IDS: usize = 10_000;
/// How long a running route gets to deliver a deletion that needs values.
const DELIVERY_WITHIN: Duration = Duration::from_secs(5);

const POLL_EVERY: Duration = Duration::from_millis(500);

/// A valid request to erase some records, with what has been found of them so far.
pub struct Erase<'a> {
    config: &'a Arc<Config>,
    journal: &'a Journal,
    sought: Sought,
    /// The routes that may have had the records.
    routes: Vec<RouteRecord>,
    holdings: Holdings,
    receipt: Receipt,
}

impl<'a> Erase<'a> {
    /// Searches the stores, and changes nothing. Without a `source`, the ids are those of any.
    pub async fn plan(
        config: &'a Arc<Config>,
        journal: &'a Journal,
        ids: &[String],
        source: Option<&str>,
    ) -> Result<Self> {
        let (ids, spellings) = spell(ids)?;
        let routes = routes_reading(journal, source).await?;
        if let Some(source) = source {
            let known = journal.sources().names().await?;
            if !known.iter().any(|name| name == source) {
                return Err(Error::bad_request(format!(
                    "source {source:?} has never run; the journal's sources are: {}",
                    known.join(", ")
                )));
            }
        }
        let mut erase = Self {
            config,
            journal,
            sought: Sought {
                source: source.map(str::to_owned),
                ids: spellings,
            },
            routes,
            holdings: Holdings::default(),
            receipt: Receipt::new(ids),
        };
        erase.holdings.search_blobs(journal, &erase.sought).await?;
        erase.search().await?;
        erase.visit_mirrors(false).await;
        Ok(erase)
    }

    /// What would be erased.
    pub fn preview(&self) -> &Receipt {
        &self.receipt
    }

    pub async fn carry_out(self, who: &str) -> Result<Receipt> {
        alone(self.journal, self.record_and_remove(who)).await
    }

    async fn record_and_remove(mut self, who: &str) -> Result<Receipt> {
        // The preview may be old by now.
        self.routes = routes_reading(self.journal, self.sought.source.as_deref()).await?;
        self.routes.iter().try_for_each(route::refuse_renaming)?;
        self.search().await?;
        self.refuse_unlinked_records()?;
        // An edge's clock may be ahead of this one.
        let received = self.holdings.envelopes().map(|event| event.received_at);
        let at = received.fold(Timestamp::now(), Timestamp::max);
        self.record(at, &self.awaiting_deletions()).await?;
        self.receipt.begin(at, who);
        self.remove_all(at).await.map_err(|error| {
            error.explain(|cause| {
                format!("{cause}. The erasure is recorded but not finished; run it again")
            })
        })?;
        self.receipt.is_finished = self.receipt.unfinished.is_empty();
        Ok(self.receipt)
    }

    /// A case can be all that tells where the target has put a record, and its deletion needs that.
    fn refuse_unlinked_records(&self) -> Result<()> {
        for case in self.holdings.hospital.cases.values() {
            let route = self.config.routes.get(case.route.as_str());
            let is_unlinked = match &case.progress {
                Some(Progress::Task(_) | Progress::Unread(_)) => true,
                Some(Progress::Answered(_)) => route.is_none_or(|route| route.remember.is_some()),
                Some(Progress::Unwritten(_)) | None => false,
            };
            if is_unlinked && !case.state.is_closed() && case.change_type != ChangeType::Delete {
                return Err(Error::conflict(format!(
                    "the target of route {} has taken the event of case {}, which is not finished, so \
                     the deletion could miss that record. Nothing was erased. Let the case finish, or \
                     discard it and remove the record from the target yourself",
                    case.route, case.id
                )));
            }
        }
        Ok(())
    }

    async fn record(&self, at: Timestamp, awaiting: &Uncaptured) -> Result<()> {
        let awaited = BTreeSet::from_iter(awaiting.iter().map(|(_, id)| id.as_str()));
        let ids = self.sought.ids.keys().map(String::as_str);
        let (awaited, settled): (Vec<_>, Vec<_>) = ids.partition(|id| awaited.contains(id));
        let (store, source) = (self.journal.erasures(), self.sought.source.as_deref());
        store.record(at, source, &awaited, true).await?;
        Ok(store.record(at, source, &settled, false).await?)
    }

    async fn remove_all(&mut self, at: Timestamp) -> Result<()> {
        let journal = self.journal;
        // The wait is doubled, so that a batch that an edge was already writing can land.
        let edges_know = Instant::now() + 2 * EDGES_KNOW_WITHIN;
        let before_restart = journal.routes().revision().await?;
        // Any change to a route restarts its lanes, which then let go of the events that they hold.
        let restart = |route| route::change(journal, route, |_| {});
        let routes = route::list(journal).await?;
        try_join_all(routes.iter().map(restart)).await?;
        sleep_until(edges_know).await;

        let erasures = journal.erasures().current().await?;
        let first_awaited = self.awaiting_deletions();
        let uncaptured = self.await_capture(&erasures, at).await?;
        if !first_awaited.is_subset(&uncaptured) {
            self.record(at, &uncaptured).await?;
        }
        let undelivered = self.await_deletions().await?;
        let had_memory = self.erase_memory(&undelivered, &uncaptured).await?;
        self.note_uncaptured(&uncaptured);
        // Notes and blobs are found through their events, so they go first.
        for note in &self.holdings.hospital.notes {
            journal.erasures().redact_note(note).await?;
        }
        // An earlier run may have removed a note's event, and failed to rewrite the bucket.
        let is_repeat = self
            .sought
            .ids
            .keys()
            .any(|id| erasures.first_of(id) < Some(at));
        if had_memory || is_repeat || !self.holdings.hospital.notes.is_empty() {
            self.tolerate_full(journal.erasures().rewrite_state(before_restart).await)?;
        }
        for blob in self.holdings.blobs(&erasures) {
            journal.erasures().overwrite_blob(blob).await?;
        }
        journal.erasures().overwrite_broken_blobs().await?;
        self.erase_hospital(&erasures).await?;
        self.erase_events(&erasures, &undelivered).await?;
        self.tolerate_full(journal.erasures().rewrite_cases().await)?;
        self.tolerate_full(journal.erasures().compact_hospital().await)?;
        self.visit_mirrors(true).await;
        Ok(())
    }

    /// Brings the holdings and the receipt up to date.
    async fn search(&mut self) -> Result<Undelivered> {
        let Self {
            journal,
            sought,
            routes,
            holdings,
            ..
        } = self;
        holdings.search_journal(journal, sought).await?;
        // An event moves from the journal to the hospital, and its deletion is delivered before its
        // memory changes. Looking in that order misses none.
        let mut undelivered = Undelivered::in_journal(journal, routes, holdings).await?;
        holdings.search_hospital(journal, sought).await?;
        undelivered.add_parked(sought, holdings);
        holdings.search_memory(journal, routes, sought).await?;
        self.receipt.count(sought, holdings, &undelivered);
        Ok(undelivered)
    }

    /// Lists as unfinished each record whose deletion may yet be captured. One that a route
    /// remembers is left out, because the receipt reports that memory already.
    fn note_uncaptured(&mut self, uncaptured: &Uncaptured) {
        let places = uncaptured
            .iter()
            .filter_map(|(_, id)| self.sought.ids.get(id));
        for &place in BTreeSet::from_iter(places) {
            let is_listed =
                |found: &FoundMemory| found.place == place && is_live_link(&found.memory);
            if !self.holdings.memories.iter().any(is_listed) {
                self.receipt.unfinished.push(format!(
                    "the deletion of {} may yet be captured with enriched fields, until its sources \
                     have been read past the erasure",
                    self.receipt.records[place].id
                ));
            }
        }
    }

    /// Gives running routes a moment for the deletions that were waiting behind erased events.
    async fn await_deletions(&mut self) -> Result<Undelivered> {
        let deadline = Instant::now() + DELIVERY_WITHIN;
        let members = self.journal.members();
        let has_workers = !members.list(Role::Worker).await?.is_empty();
        loop {
            let undelivered = self.search().await?;
            let is_due = |route: &RouteRecord| !route.paused && undelivered.has_route(&route.name);
            if !has_workers || !self.routes.iter().any(is_due) || Instant::now() > deadline {
                return Ok(undelivered);
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Says whether any route has a memory of the records.
    async fn erase_memory(
        &mut self,
        undelivered: &Undelivered,
        uncaptured: &Uncaptured,
    ) -> Result<bool> {
        let edges = self.journal.members().list(Role::Edge);
        let is_capturing = edges.await?.iter().any(|edge| edge.active);
        for found in &self.holdings.memories {
            let (route, memory) = (&found.route, &found.memory);
            let waits_for = if undelivered.has(found.place, route) && memory.holds_values() {
                Some("it has delivered the deletion")
            } else if is_live_link(memory) && !is_capturing {
                Some("an edge is running, since the deletion may not be captured yet")
            } else if is_live_link(memory)
                && uncaptured.contains(&(route.clone(), found.id.clone()))
            {
                Some(
                    "its sources have been read past the erasure, since the deletion may not be captured yet",
                )
            } else {
                None
            };
            let erased = |mut memory: Memory| {
                memory.is_erased = true;
                if waits_for.is_none() {
                    memory.erase_values();
                }
                memory
            };
            let store = self.journal.memory();
            store.change(route, &found.id, erased).await?;
            if let Some(event) = waits_for {
                self.receipt.unfinished.push(format!(
                    "route {route} keeps what it remembers of {} until {event}",
                    found.id
                ));
            }
        }
        Ok(!self.holdings.memories.is_empty())
    }

    async fn erase_hospital(&mut self, erasures: &Erasures) -> Result<()> {
        let store = self.journal.erasures();
        let found = &self.holdings.hospital;
        for (id, case) in &found.cases {
            match found.parked.get(id).map(|event| &event.parked) {
                Some(parked) if erasures.of_event(&parked.envelope).is_none() => {}
                Some(parked) if parked.may_be_deletion(Some(case)) => {
                    store.redact_case(case).await?
                }
                _ => store.remove_case(case).await?,
            }
        }
        for (&id, event) in &found.parked {
            if !erasures.taints(&event.parked) {
                continue;
            }
            if !event.parked.may_be_deletion(found.cases.get(&id)) {
                store.overwrite_parked(id).await?;
                store.remove_stub(id, event).await?;
            } else if event.has_stub {
                store.overwrite_parked(id).await?;
            } else {
                self.receipt.unfinished.push(format!(
                    "parked event {id} may be a deletion, and stays until a worker runs route {}",
                    event.route
                ));
            }
        }
        Ok(())
    }

    async fn erase_events(&mut self, erasures: &Erasures, undelivered: &Undelivered) -> Result<()> {
        let mut sequences = Vec::new();
        for found in &self.holdings.events {
            let event = &found.envelope;
            if erasures.of_event(event).is_none() || !found.is_erasable {
                continue;
            }
            if event.may_be_deletion() && !undelivered.routes_of(found.place).is_empty() {
                self.receipt.unfinished.push(format!(
                    "the deletion of {} keeps its enriched fields until every route has delivered it",
                    event.erasable_id()
                ));
            } else {
                sequences.push(found.sequence);
            }
        }
        Ok(self.journal.erasures().overwrite_events(&sequences).await?)
    }

    /// Counts the rows that mirrors keep aside, or removes them. A database that is away holds up
    /// nothing else.
    async fn visit_mirrors(&mut self, removes: bool) {
        let ids = Vec::from_iter(self.sought.ids.keys().cloned());
        let mut rows = Vec::new();
        for route in &self.routes {
            match kept_aside(self.config, route, &ids, removes).await {
                Ok(more) => rows.extend(more),
                Err(cause) => self.receipt.unfinished.push(format!(
                    "the rows that route {} keeps aside were not reached: {cause}",
                    route.name
                )),
            }
        }
        self.receipt.count_rows(&self.sought, &rows);
    }

    /// A full store has still been erased. Only its files could not be rewritten.
    fn tolerate_full(&mut self, outcome: handoff_journal::Result<()>) -> Result<()> {
        match outcome {
            Err(full @ handoff_journal::Error::Full(_)) => {
                let left = format!("{full}, so earlier copies may stay in its files");
                self.receipt.unfinished.push(left);
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }
}

async fn routes_reading(journal: &Journal, source: Option<&str>) -> Result<Vec<RouteRecord>> {
    let mut routes = route::list(journal).await?;
    routes.retain(|route| source.is_none_or(|source| route.sources.iter().any(|it| it == source)));
    Ok(routes)
}

/// The id of each row that was found.
async fn kept_aside(
    config: &Arc<Config>,
    route: &RouteRecord,
    ids: &[String],
    removes: bool,
) -> Result<Vec<String>> {
    // The file may not have followed a rename yet.
    let is_mirror = |name: &&str| config.routes.get(*name).is_some_and(|it| it.is_mirror());
    let Some(route) = route.names().find(is_mirror) else {
        return Ok(Vec::new());
    };
    let Some(mirror) = Verifier::new(config, route, &Org::configured(config)?)? else {
        return Ok(Vec::new());
    };
    let rows = match removes {
        true => mirror.erase_kept_aside(ids).await,
        false => mirror.find_kept_aside(ids).await,
    };
    rows.map_err(|failure| Error::unavailable(failure.error))
}

/// The distinct ids, and each spelling with its id's place. A Salesforce id has two, and a platform
/// event or a queue's message may carry either.
fn spell(given: &[String]) -> Result<(Vec<String>, HashMap<String, usize>)> {
    if given.len() > MOST_IDS {
        let message = format!("erase at most {MOST_IDS} records at a time");
        return Err(Error::bad_request(message));
    }
    let (mut distinct, mut spellings) = (Vec::new(), HashMap::<String, usize>::new());
    // A list that was saved on Windows has a byte order mark, and carriage returns.
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}';
    for id in given.iter().map(|id| id.trim_matches(is_padding)) {
        if id.is_empty() {
            return Err(Error::bad_request("an id is empty"));
        }
        if spellings.contains_key(id) {
            continue;
        }
        let short = ids::to_15(id);
        let place = short.as_ref().and_then(|short| spellings.get(short));
        let place = place.copied().unwrap_or(distinct.len());
        if place == distinct.len() {
            distinct.push(id.to_owned());
        }
        let long = short.as_deref().and_then(ids::to_18);
        for form in [Some(id.to_owned()), short, long].into_iter().flatten() {
            spellings.insert(form, place);
        }
    }
    Ok((distinct, spellings))
}
