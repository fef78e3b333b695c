//! `handoff erase`: removing records' values from all that Handoff stores.
//!
//! The erasure is recorded first. From then on edges and workers drop the records' events, so the
//! rest can be cut short at any step, and run again.

mod deletions;
mod holdings;
mod receipt;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use handoff_core::config::Config;
use handoff_core::erasure::Erasures;
use handoff_core::position::Position;
use handoff_journal::{EDGES_KNOW_WITHIN, Journal, Memory, Role, RouteRecord, Sought};
use handoff_salesforce::{Org, ids};
use handoff_worker::Verifier;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Error, Result, route};
use deletions::Undelivered;
use holdings::Holdings;
pub use receipt::{NotReached, Receipt, RecordReceipt, Tally};

const MOST_IDS: usize = 10_000;
/// How long a running route gets to deliver a deletion that needs values.
const DELIVERY_WITHIN: Duration = Duration::from_secs(5);
const CAPTURE_WITHIN: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(500);

/// Routes, each with the id of a record whose deletion may not have reached the journal.
type Uncaptured = HashSet<(String, String)>;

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
        let mut routes = route::list(journal).await?;
        if let Some(source) = source {
            let known = journal.sources().names().await?;
            if !known.iter().any(|name| name == source) {
                return Err(Error::bad_request(format!(
                    "source {source:?} has never run; the journal's sources are: {}",
                    known.join(", ")
                )));
            }
            routes.retain(|route| route.sources.iter().any(|name| name == source));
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
        erase.search().await?;
        erase.visit_mirrors(false).await;
        Ok(erase)
    }

    /// What would be erased.
    pub fn preview(&self) -> &Receipt {
        &self.receipt
    }

    pub async fn carry_out(mut self, who: &str) -> Result<Receipt> {
        // An edge's clock may be ahead of this one.
        let received = self.holdings.envelopes().map(|event| event.received_at);
        let at = received.fold(Timestamp::now(), Timestamp::max);
        let ids = Vec::from_iter(self.sought.ids.keys().map(String::as_str));
        let store = self.journal.erasures();
        let recorded = store.record(at, self.sought.source.as_deref(), &ids).await;
        recorded.map_err(|error| {
            Error::from(error).explain(|cause| {
                format!(
                    "the erasure could not be recorded: {cause}. The NATS user needs the rights \
                     that nats/users.conf lists under `handoff erase`"
                )
            })
        })?;
        self.receipt.begin(at, who);
        self.remove_all().await.map_err(|error| {
            error.explain(|cause| {
                format!("{cause}. The erasure is recorded but not finished; run it again")
            })
        })?;
        self.receipt.is_finished = self.receipt.unfinished.is_empty();
        Ok(self.receipt)
    }

    async fn remove_all(&mut self) -> Result<()> {
        let journal = self.journal;
        // Twice as long, for a batch that was on its way.
        let edges_know = Instant::now() + 2 * EDGES_KNOW_WITHIN;
        let before_restart = journal.routes().revision().await?;
        // Any change to a route restarts its lanes, which then let go of the events that they hold.
        let restart = |route| route::change(journal, route, |_| {});
        let routes = route::list(journal).await?;
        try_join_all(routes.iter().map(restart)).await?;
        sleep_until(edges_know).await;

        let erasures = journal.erasures().current().await?;
        let uncaptured = self.await_capture(&erasures).await?;
        let undelivered = self.await_deletions().await?;
        let had_memory = self.erase_memory(&undelivered, &uncaptured).await?;
        // Notes and blobs are found through their events, so they go first.
        for note in &self.holdings.hospital.notes {
            journal.erasures().redact_note(note).await?;
        }
        if had_memory || !self.holdings.hospital.notes.is_empty() {
            self.tolerate_full(journal.erasures().rewrite_state(before_restart).await)?;
        }
        for blob in self.holdings.blobs(&erasures) {
            journal.erasures().overwrite_blob(blob).await?;
        }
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

    /// Gives the sources a moment to reach the time of the erasure, where a route's link may yet be
    /// needed for a deletion. Returns the routes, each with a record, for which they have not.
    async fn await_capture(&self, erasures: &Erasures) -> Result<Uncaptured> {
        let deadline = Instant::now() + CAPTURE_WITHIN;
        let memories = self.holdings.memories.iter();
        let mut links = Vec::from_iter(memories.filter(|found| is_live_link(&found.memory)));
        loop {
            let mut reached = HashMap::new();
            for route in self.routes.iter().filter(|_| !links.is_empty()) {
                reached.insert(&route.name, self.captured_through(route).await?);
            }
            links.retain(|it| reached.get(&it.route).copied() < erasures.first_of(&it.id));
            if links.is_empty() || Instant::now() > deadline {
                let named = links.iter().map(|it| (it.route.clone(), it.id.clone()));
                return Ok(named.collect());
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// The time through which the route's Salesforce sources have been read. Others tell no time.
    async fn captured_through(&self, route: &RouteRecord) -> Result<Timestamp> {
        let mut through = Timestamp::MAX;
        for (name, source) in self.config.enabled_sources() {
            if source.has_records() && route.sources.iter().any(|it| *it == **name) {
                let position = self.journal.sources().position::<Position>(name).await?;
                through = through.min(position.map_or(Timestamp::MIN, |(it, _)| it.current_to()));
            }
        }
        Ok(through)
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
            match kept_aside(self.config, &route.name, &ids, removes).await {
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

/// Whether a route remembers values of a record, and has not seen it deleted.
fn is_live_link(memory: &Memory) -> bool {
    !memory.values.is_empty() && memory.expires.is_none()
}

/// The id of each row that was found.
async fn kept_aside(
    config: &Arc<Config>,
    route: &str,
    ids: &[String],
    removes: bool,
) -> Result<Vec<String>> {
    if !config.routes.get(route).is_some_and(|it| it.is_mirror()) {
        return Ok(Vec::new());
    }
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
