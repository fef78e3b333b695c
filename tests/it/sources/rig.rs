//! A queue's stream, a JSON API, and reading the journal.

use std::sync::{Arc, Mutex};

use async_nats::jetstream::stream::{self, RetentionPolicy};
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{
    Process, Proxy, Received, Receiver, Reply, World, eventually, eventually_some,
};

pub async fn jobs(world: &World, retention: RetentionPolicy) -> stream::Stream {
    let subjects = vec!["jobs.>".into()];
    let num_replicas = world.nats.nodes.len();
    let config = stream::Config {
        name: "JOBS".into(),
        subjects,
        retention,
        num_replicas,
        ..Default::default()
    };
    world
        .nats
        .jetstream()
        .await
        .create_stream(config)
        .await
        .unwrap()
}

pub async fn send(world: &World, subject: &str, messages: &[String]) {
    let jetstream = world.nats.jetstream().await;
    for message in messages {
        jetstream
            .publish(subject.to_owned(), message.clone().into())
            .await
            .unwrap()
            .await
            .unwrap();
    }
}

/// Every envelope in the journal, in order.
pub async fn journal(world: &World) -> Vec<Value> {
    let Ok(journal) = world.nats.jetstream().await.get_stream("crm-journal").await else {
        return Vec::new();
    };
    let mut envelopes = Vec::new();
    let mut next = 1;
    while let Ok(message) = journal
        .get_first_raw_message_by_subject("crm.journal.>", next)
        .await
    {
        envelopes.push(serde_json::from_slice(&message.payload).unwrap());
        next = message.sequence + 1;
    }
    envelopes
}

/// The journal, once it has at least `count` envelopes.
pub async fn journaled(world: &World, count: usize) -> Vec<Value> {
    let what = format!("{count} events in the journal");
    eventually_some(&what, async || {
        Some(journal(world).await).filter(|all| all.len() >= count)
    })
    .await
}

/// The value at a JSON pointer in each envelope.
pub fn column(envelopes: &[Value], pointer: &str) -> Value {
    envelopes
        .iter()
        .map(|envelope| envelope.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// The stored position of the source called `feed`.
pub async fn position(world: &World) -> Value {
    let Ok(journal) = world.nats.jetstream().await.get_stream("crm-journal").await else {
        return Value::Null;
    };
    let last = journal
        .get_last_raw_message_by_subject("crm.position.feed")
        .await;
    last.map_or(Value::Null, |last| {
        serde_json::from_slice::<Value>(&last.payload).unwrap()["position"].take()
    })
}

/// Waits until `feed` has finished a run that began after this call.
pub async fn polled(world: &World) {
    let now = Timestamp::now();
    let last_run = async || {
        position(world).await["poll"]["lastRun"]
            .as_str()?
            .parse::<Timestamp>()
            .ok()
    };
    eventually("a run to finish", async || {
        last_run().await.is_some_and(|last| last > now)
    })
    .await;
}

/// How many rows the polls remember.
pub async fn remembered(world: &World) -> usize {
    let seen = world.nats.subjects("KV_crm-state", "$KV.crm-state.seen.>");
    seen.await.len()
}

/// kill -9, and the end of its lease without the wait.
pub async fn crash(world: &World, edge: &mut Process) {
    edge.kill();
    world.expire_leases(">").await;
}

pub fn through(proxy: &Proxy, yaml: &str) -> String {
    format!("{yaml}\nnats: {{url: '{}'}}", proxy.url())
}

/// Answers `?since=&cursor=` with `{items, cursor}`, two rows a page, by a clock of its own.
pub struct Api {
    pub server: Receiver,
    pub table: Table,
}

#[derive(Clone, Default)]
pub struct Table {
    rows: Arc<Mutex<Vec<Value>>>,
    ahead: SignedDuration,
}

/// The keys of a source that polls an [`Api`], whose URL stands in for `$API`.
pub const POLL_API: &str = "poll: {every: 200ms, http: {url: '$API/orders?since={{ $watermark }}', rows: .items, \
                            cursor: .cursor, cursor_param: cursor}}";

impl Api {
    pub async fn start() -> Self {
        Self::ahead_by(SignedDuration::ZERO).await
    }

    pub async fn ahead_by(ahead: SignedDuration) -> Self {
        let api = Self {
            server: Receiver::start().await,
            table: Table {
                ahead,
                ..Table::default()
            },
        };
        api.behave();
        api
    }

    pub fn behave(&self) {
        let table = self.table.clone();
        self.server.respond(move |request| table.answer(request));
    }

    pub fn put(&self, row: Value) {
        self.put_stamped(row, self.table.now());
    }

    /// Replaces the row with the same id.
    pub fn put_stamped(&self, mut row: Value, stamp: Timestamp) {
        row["updated"] = stamp.to_string().into();
        let mut rows = self.table.rows.lock().unwrap();
        match rows.iter_mut().find(|other| other["id"] == row["id"]) {
            Some(earlier) => *earlier = row,
            None => rows.push(row),
        }
    }
}

impl Table {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.ahead
    }

    pub fn answer(&self, request: &Received) -> Reply {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let since = parameter(request, "since").map(|since| time(&since));
        let rows = self.rows.lock().unwrap();
        let rows: Vec<_> = rows
            .iter()
            .filter(|row| Some(time(row["updated"].as_str().unwrap())) >= since)
            .collect();
        let start = parameter(request, "cursor").map_or(0, |cursor| cursor.parse().unwrap());
        let items: Vec<_> = rows.iter().skip(start).take(2).collect();
        let date = DateTimePrinter::new()
            .timestamp_to_rfc9110_string(&self.now())
            .unwrap();
        Reply::ok()
            .json(json!({"items": items, "cursor": (start + 2 < rows.len()).then_some(start + 2)}))
            .header("date", &date)
    }
}

pub fn parameter(request: &Received, name: &str) -> Option<String> {
    let url = reqwest::Url::parse(&format!("http://api{}", request.path)).unwrap();
    url.query_pairs()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}
