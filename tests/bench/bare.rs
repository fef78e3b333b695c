//! The same work done with nothing but a client library.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_nats::HeaderMap;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::rig::{self, SHARDS};
use crate::support::{Postgres, World};

/// An empty stream with the journal's settings, and one of the journal's messages.
pub struct Bare {
    client: async_nats::Client,
    stream: Stream,
    message: Vec<u8>,
}

impl Bare {
    pub async fn beside(world: &World) -> Self {
        let journal = rig::stream(world, "crm-journal").await;
        let message = journal
            .get_last_raw_message_by_subject("crm.journal.>")
            .await
            .unwrap()
            .payload
            .to_vec();
        let settings = Config {
            name: "bare".into(),
            subjects: vec!["bare.>".into()],
            discard: DiscardPolicy::New,
            allow_atomic_publish: true,
            duplicate_window: journal.cached_info().config.duplicate_window,
            num_replicas: world.nats.nodes.len(),
            ..Config::default()
        };
        let jetstream = world.nats.jetstream().await;
        Self {
            stream: jetstream.create_stream(settings).await.unwrap(),
            client: jetstream.client(),
            message,
        }
    }

    /// Atomic batches of 100, each message with an id.
    pub async fn capture(&self, events: usize) -> f64 {
        let done = AtomicUsize::new(0);
        let publishing = async {
            for number in 0..events {
                let (subject, mut headers) = addressed(number);
                headers.insert("Nats-Batch-Id", (number / 100).to_string());
                headers.insert("Nats-Batch-Sequence", (number % 100 + 1).to_string());
                if number % 100 < 99 && number + 1 < events {
                    self.client
                        .publish_with_headers(subject, headers, self.message.clone().into())
                        .await
                        .unwrap();
                    continue;
                }
                headers.insert("Nats-Batch-Commit", "1");
                let reply = self
                    .client
                    .request_with_headers(subject, headers, self.message.clone().into())
                    .await
                    .unwrap();
                assert!(
                    serde_json::from_slice::<Value>(&reply.payload).unwrap()["error"].is_null()
                );
                done.store(number + 1, Relaxed);
            }
        };
        tokio::join!(publishing, rig::rate(events, async || done.load(Relaxed))).1
    }

    /// Pull and ack, with a consumer for each route and shard and one message in flight on each.
    pub async fn drain(&self, routes: usize, events: usize) -> f64 {
        let done = Arc::new(AtomicUsize::new(0));
        let counted = done.clone();
        let _consuming = self
            .consume(routes, move |_| _ = counted.fetch_add(1, Relaxed))
            .await;
        rig::rate(events * routes, async || done.load(Relaxed)).await
    }

    /// From a single publish to its consumer.
    pub async fn latency(&self, events: usize) -> f64 {
        let (arrive, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        let _consuming = self
            .consume(1, move |sequence| {
                arrive.send(sequence as usize - 1).unwrap()
            })
            .await;
        let send = async |number| {
            let (subject, headers) = addressed(number);
            self.client
                .publish_with_headers(subject, headers, self.message.clone().into())
                .await
                .unwrap();
        };
        rig::p99(events, send, async || arrivals.recv().await.unwrap()).await
    }

    async fn consume(
        &self,
        routes: usize,
        seen: impl Fn(u64) + Clone + Send + 'static,
    ) -> JoinSet<()> {
        let mut consumers = Vec::new();
        for number in 0..routes * SHARDS {
            let durable_name = Some(format!("c{number}"));
            let filter_subject = format!("bare.journal.{}.accounts.*", number % SHARDS);
            let settings = pull::Config {
                durable_name,
                filter_subject,
                max_ack_pending: 1,
                ..pull::Config::default()
            };
            consumers.push(self.stream.create_consumer(settings).await.unwrap());
        }
        let consume = consumers.into_iter().map(|consumer| {
            let seen = seen.clone();
            async move {
                let mut messages = consumer.messages().await.unwrap();
                while let Some(Ok(message)) = messages.next().await {
                    seen(message.info().unwrap().stream_sequence);
                    message.ack().await.unwrap();
                }
            }
        });
        consume.collect()
    }
}

fn addressed(number: usize) -> (String, HeaderMap) {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", format!("{number:032x}"));
    (
        format!(
            "bare.journal.{}.accounts.Account",
            fastrand::usize(..SHARDS)
        ),
        headers,
    )
}

/// One prepared upsert and commit for each event, on one connection, into a copy of the mirror's table.
pub async fn upserts(postgres: &Postgres, events: usize) -> f64 {
    postgres
        .execute("CREATE TABLE bare (LIKE account INCLUDING ALL)")
        .await;
    let row = postgres.rows("SELECT * FROM account LIMIT 1").await[0].take();
    let filled = row
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, value)| *name != "id" && !value.is_null());
    let (names, values): (Vec<&str>, Vec<String>) = filled
        .map(|(name, value)| {
            (
                name.as_str(),
                format!("'{}'", value.to_string().trim_matches('"')),
            )
        })
        .unzip();
    let updates: Vec<String> = names
        .iter()
        .map(|name| format!("{name} = excluded.{name}"))
        .collect();
    let names = names.join(", ");
    let values = values.join(", ");
    let updates = updates.join(", ");
    let upsert = format!(
        "INSERT INTO bare (id, {names}) VALUES ($1, {values}) ON CONFLICT (id) DO UPDATE SET {updates}"
    );
    let client = &postgres.client;
    let done = AtomicUsize::new(0);
    let upsert = client.prepare(&upsert).await.unwrap();
    let writing = async {
        for number in 0..events {
            client
                .execute(&upsert, &[&format!("001{number:015}")])
                .await
                .unwrap();
            done.fetch_add(1, Relaxed);
        }
    };
    tokio::join!(writing, rig::rate(events, async || done.load(Relaxed))).1
}
