//! What the programs have stored, read from outside them.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull::OrderedConfig;
use futures_util::StreamExt;
use handoff_core::config::{Config, Secret};
use handoff_core::position::Position;
use handoff_journal::{Connection, Journal, Role};
use handoff_sim::Sim;
use serde_json::Value;

use super::{DEADLINE, SHORTEST_PAUSE, World, eventually, eventually_some};

/// The test's own connection to a [`World`]'s journal.
pub struct Inspector {
    pub config: Config,
    pub journal: Journal,
    pub jetstream: async_nats::jetstream::Context,
}

impl Inspector {
    /// Makes the stores, as the first program to start would.
    pub async fn new(world: &World) -> Self {
        Self::at(world, world.nats.url()).await
    }

    /// Its `journal` reaches the server by this URL.
    pub async fn at(world: &World, url: String) -> Self {
        let path = world.dir.path().join("handoff.yaml");
        let config = Config::parse(&path, &fs::read(&path).unwrap(), |_| Ok(Vec::new())).unwrap();
        let connection = Connection::open(&Secret::new(url), None, &config.nats, "test")
            .await
            .unwrap();
        let journal = Journal::open(&connection, &config).await.unwrap();
        let jetstream = world.nats.jetstream().await;
        set_lease(&jetstream, world.lease()).await;
        Self {
            config,
            journal,
            jetstream,
        }
    }

    /// The journal's envelopes, in order.
    pub async fn events(&self) -> Vec<Value> {
        let stream = self.jetstream.get_stream("crm-journal").await.unwrap();
        let filter = OrderedConfig {
            filter_subject: "crm.journal.>".into(),
            ..Default::default()
        };
        let consumer = stream.create_consumer(filter).await.unwrap();
        let name = consumer.cached_info().name.clone();
        let count = consumer.cached_info().num_pending as usize;
        let messages = consumer.messages().await.unwrap().take(count);
        let events = messages
            .map(|message| serde_json::from_slice(&message.unwrap().payload).unwrap())
            .collect()
            .await;
        stream.delete_consumer(&name).await.unwrap();
        events
    }

    pub async fn wait_for(&self, count: usize) -> Vec<Value> {
        let enough = async || Some(self.events().await).filter(|events| events.len() >= count);
        eventually_some(&format!("{count} journaled events"), enough).await
    }

    /// Waits until a source's position is as wanted.
    pub async fn position(&self, source: &str, wanted: impl Fn(&Position) -> bool) -> Position {
        let probe =
            async || Some(self.journal.sources().position(source).await.ok()??.0).filter(&wanted);
        eventually_some(&format!("the position of {source}"), probe).await
    }

    /// Waits until a source has a replay id to resume from, and owes no reconcile.
    pub async fn settled(&self, source: &str) -> Position {
        self.position(source, |at| {
            at.replay.complete.is_some() && at.reconciles.pending.is_empty()
        })
        .await
    }

    /// Waits until an edge reports a problem with this text in its cause.
    pub async fn problem(&self, text: &str) {
        eventually(&format!("a problem with {text:?}"), async || {
            let edges = self
                .journal
                .members()
                .list(Role::Edge)
                .await
                .unwrap_or_default();
            edges
                .iter()
                .flat_map(|edge| &edge.problems)
                .any(|problem| problem.cause.contains(text))
        })
        .await;
    }

    /// Waits until every route has finished every event. A busy machine may take minutes, but routes
    /// that stand still fail the test.
    pub async fn drained(&self) {
        let give_up = Instant::now() + 5 * DEADLINE;
        let mut reached = 0;
        while Instant::now() < give_up {
            let what = format!("the routes to get past sequence {reached}");
            let (delivered, last) = eventually_some(&what, async || {
                let survey = self.journal.retention().survey().await.ok()?;
                let (delivered, last) = (survey.delivered(), survey.usage.last_sequence);
                (delivered == last || delivered > reached).then_some((delivered, last))
            })
            .await;
            if delivered == last {
                return;
            }
            reached = delivered;
            tokio::time::sleep(SHORTEST_PAUSE).await;
        }
        panic!("the routes never caught up with the journal");
    }

    pub async fn assert_no_cases(&self) {
        let cases = self.journal.hospital().cases(None).await.unwrap();
        assert!(cases.is_empty(), "{cases:?}");
    }
}

/// The test's process runs on the usual timers, so a leases bucket that it made must be shortened.
async fn set_lease(jetstream: &async_nats::jetstream::Context, lease: Duration) {
    if lease == handoff_journal::LEASE {
        return;
    }
    let bucket = jetstream.get_stream("KV_crm-leases").await.unwrap();
    let mut settings = bucket.cached_info().config.clone();
    settings.max_age = lease;
    settings.duplicate_window = lease;
    jetstream.update_stream(settings).await.unwrap();
}

/// The transactions that these envelopes stand for, by record, in order.
pub fn transactions(envelopes: &[Value]) -> BTreeMap<String, Vec<String>> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    by_record(envelopes.iter().map(|envelope| {
        (
            text(&envelope["recordId"]),
            text(&envelope["transaction"]["key"]),
        )
    }))
}

/// The same for all that the org has committed.
pub fn committed(sim: &Sim) -> BTreeMap<String, Vec<String>> {
    by_record(
        sim.history()
            .into_iter()
            .map(|entry| (entry.record_id, entry.transaction_key)),
    )
}

fn by_record(changes: impl Iterator<Item = (String, String)>) -> BTreeMap<String, Vec<String>> {
    let mut records = BTreeMap::<_, Vec<_>>::new();
    for (id, transaction) in changes {
        records.entry(id).or_default().push(transaction);
    }
    records
}
