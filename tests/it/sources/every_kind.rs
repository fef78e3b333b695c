//! What every kind of source must survive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_nats::jetstream::stream::RetentionPolicy;
use handoff_sim::{StreamError, mq};
use serde_json::{Value, json};

use super::rig::{Api, POLL_API, crash, jobs, journal, journaled, polled, send, through};
use crate::erase::{ADA, erase};
use crate::support::{Kafka, Process, Proxy, Topic, World, eventually};

/// Two events, their position, the checkpoint, two acknowledgements or remembered rows, and the next write.
const STEPS: usize = 7;
const WRITES: [&str; 5] = [
    "crm.journal.",
    "crm.position.",
    "$KV.crm-checkpoints.",
    "$KV.crm-state.seen.",
    "$JS.ACK.",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Changes,
    Platform,
    Queue,
    AnypointMq,
    Kafka,
    Object,
    Http,
}

/// A source called `feed`, and numbered items to send through it.
struct Feed {
    kind: Kind,
    world: World,
    api: Api,
    topic: Option<Topic>,
    yaml: String,
    sent: usize,
}

impl Feed {
    async fn new(kind: Kind, journal: &str) -> Self {
        let api = Api::start().await;
        let topic = match kind {
            Kind::Kafka => Some(readable_topic().await),
            _ => None,
        };
        let source = match kind {
            Kind::Kafka => &format!("kafka: {{{}}}", topic.as_ref().unwrap().keys_as("limited")),
            Kind::Changes => "topic: /data/Product2ChangeEvent",
            Kind::Platform => "topic: /event/Order_Shipped__e",
            Kind::Queue => "queue: {stream: JOBS}",
            Kind::AnypointMq => "anypoint_mq: {$MQ, queue: jobs, lock: 1s}",
            Kind::Object => "poll: {object: Product2, every: 200ms}",
            Kind::Http => &POLL_API.replace("$API", &api.server.url()),
        };
        let yaml = format!("sources: {{feed: {{{source}}}}}\njournal: {{{journal}}}");
        let world = World::new(&yaml).await;
        jobs(&world, RetentionPolicy::WorkQueue).await;
        let fifo = mq::QueueSettings {
            fifo: true,
            ..Default::default()
        };
        world.sim.mq().create_queue("jobs", fifo);
        Self {
            kind,
            world,
            api,
            topic,
            yaml,
            sent: 0,
        }
    }

    /// An edge that has journaled a first item.
    async fn start(&mut self) -> Process {
        let edge = self.world.edge();
        match self.kind {
            Kind::Changes | Kind::Platform => self.world.subscribed(1).await,
            Kind::Object | Kind::Http => polled(&self.world).await,
            Kind::Queue | Kind::AnypointMq | Kind::Kafka => {}
        }
        self.send(1, "-").await;
        self.has_each_once().await;
        edge
    }

    async fn send(&mut self, count: usize, padding: &str) {
        let sim = &self.world.sim;
        let (mut jobs, mut messages) = (Vec::new(), Vec::new());
        for number in self.sent..self.sent + count {
            let item = json!({"Name": number.to_string(), "Description": padding});
            match self.kind {
                Kind::Changes | Kind::Object => drop(sim.create("Product2", item).unwrap()),
                Kind::Platform => {
                    let event = json!({"Order_Number__c": item["Name"], "Account_Id__c": padding});
                    sim.publish("/event/Order_Shipped__e", event, None).unwrap();
                }
                Kind::Queue => jobs.push(json!({"recordType": "Job", "message": item}).to_string()),
                Kind::Kafka => messages.push(json!({"value": item})),
                Kind::AnypointMq => sim.mq().publish("jobs", mq::Message::new(item)).unwrap(),
                Kind::Http => self
                    .api
                    .put(json!({"id": number, "Name": item["Name"], "Description": padding})),
            }
        }
        send(&self.world, "jobs.new", &jobs).await;
        if let Some(topic) = &self.topic {
            topic.send(messages).await;
        }
        self.sent += count;
    }

    async fn has_each_once(&self) {
        let number = |envelope: &Value| {
            let name = if self.kind == Kind::Platform {
                "Order_Number__c"
            } else {
                "Name"
            };
            envelope["fields"][name]
                .as_str()
                .unwrap()
                .parse::<usize>()
                .unwrap()
        };
        // A source that began at the tip reads again, as REFRESH, what changed before it was sure to be listening.
        let is_item =
            |envelope: &&Value| self.kind != Kind::Changes || envelope["reason"].is_null();
        let numbers: Vec<_> = journaled(&self.world, self.sent)
            .await
            .iter()
            .filter(is_item)
            .map(number)
            .collect();
        assert_eq!(numbers, Vec::from_iter(0..self.sent));
    }

    /// Any repeat would come before the last item, or in the run after it.
    async fn ends_with_each_once(&mut self) {
        self.send(1, "-").await;
        self.has_each_once().await;
        match self.kind {
            Kind::Object | Kind::Http => polled(&self.world).await,
            Kind::Queue | Kind::AnypointMq => {
                eventually("every acknowledgement", async || self.queued().await == 0).await
            }
            Kind::Kafka => self.topic.as_ref().unwrap().has_no_lag("crm-feed").await,
            Kind::Changes | Kind::Platform => {}
        }
        self.has_each_once().await;
    }

    async fn queued(&self) -> usize {
        if self.kind == Kind::AnypointMq {
            return self.world.sim.mq().counts("jobs").unwrap().held;
        }
        self.world
            .nats
            .stream("JOBS")
            .await
            .cached_info()
            .state
            .messages as usize
    }

    async fn set_outage(&mut self, is_out: bool) {
        match self.kind {
            Kind::Changes | Kind::Platform => {
                let refusal = is_out.then_some(StreamError::ServiceUnavailable);
                self.world
                    .sim
                    .faults(|faults| faults.refuse_subscriptions = refusal);
                self.world.sim.cut_streams();
            }
            Kind::Object => self.world.sim.faults(|faults| faults.rest_outage = is_out),
            Kind::Kafka => self.topic.as_ref().unwrap().set_forbidden(is_out).await,
            Kind::AnypointMq => self.world.sim.mq().faults(|faults| faults.outage = is_out),
            Kind::Http if is_out => self.api.server.down().await,
            Kind::Http => self.api.server.up().await,
            Kind::Queue if is_out => {
                let jetstream = self.world.nats.jetstream().await;
                jetstream
                    .delete_consumer_from_stream("crm-feed", "JOBS")
                    .await
                    .unwrap();
            }
            Kind::Queue => {}
        }
    }
}

/// Its outage is the loss of the right to read it, since other tests share the broker.
async fn readable_topic() -> Topic {
    let kafka = Kafka::shared().await;
    let topic = kafka.topic(1).await;
    topic.set_forbidden(false).await;
    kafka.allow_limited("read", "group", "crm-feed").await;
    topic
}

async fn kill_9_at_each_step(kind: Kind) {
    let mut feed = Feed::new(kind, "").await;
    let mut edge = feed.start().await;
    crash(&feed.world, &mut edge).await;
    for step in 1..=STEPS {
        let armed = Arc::new(AtomicBool::new(false));
        let mut writes = 0;
        let is_armed = armed.clone();
        let proxy = Proxy::start(&feed.world.nats, move |subject| {
            let counts = if writes == 0 { &WRITES[..1] } else { &WRITES };
            writes += usize::from(
                is_armed.load(Ordering::SeqCst)
                    && counts.iter().any(|write| subject.starts_with(write)),
            );
            writes == step
        })
        .await;
        feed.world.configure(&through(&proxy, &feed.yaml));
        let mut edge = feed.world.edge();
        feed.send(1, "-").await;
        feed.has_each_once().await;

        armed.store(true, Ordering::SeqCst);
        eventually("the chosen write", async || {
            if !proxy.is_holding() && journal(&feed.world).await.len() >= feed.sent {
                feed.send(2, "-").await;
            }
            proxy.is_holding()
        })
        .await;
        crash(&feed.world, &mut edge).await;
    }
    feed.world.configure(&feed.yaml);
    let _edge = feed.world.edge();
    feed.ends_with_each_once().await;
}

async fn outages(kind: Kind) {
    let mut feed = Feed::new(kind, "").await;
    let mut edge = feed.start().await;
    feed.set_outage(true).await;
    edge.logged("source feed: ").await;
    feed.send(3, "-").await;
    feed.set_outage(false).await;
    feed.has_each_once().await;
    edge.logged("source feed: recovered").await;

    feed.send(3, "-").await;
    feed.world.nats.restart().await;
    feed.ends_with_each_once().await;
}

async fn a_full_journal(kind: Kind) {
    let mut feed = Feed::new(kind, "max_bytes: 256KiB").await;
    let mut edge = feed.start().await;
    feed.send(30, &"x".repeat(15_000)).await;
    edge.logged("capture is paused").await;
    let stored = journal(&feed.world).await.len();
    assert!(stored < feed.sent);
    if matches!(kind, Kind::Queue | Kind::AnypointMq) {
        assert!(
            stored + feed.queued().await >= feed.sent,
            "a message was acknowledged before it was journaled"
        );
    }

    let jetstream = feed.world.nats.jetstream().await;
    let mut config = jetstream
        .request::<_, _, Value>("STREAM.INFO.crm-journal", &json!({}))
        .await
        .unwrap()["config"]
        .take();
    config["max_bytes"] = (16 << 20).into();
    jetstream
        .request::<_, _, Value>("STREAM.UPDATE.crm-journal", &config)
        .await
        .unwrap();
    feed.ends_with_each_once().await;
}

async fn erasing(kind: Kind) {
    let mut feed = Feed::new(kind, "").await;
    let mut edge = feed.start().await;
    feed.send(1, ADA).await;
    feed.ends_with_each_once().await;
    let hers = |envelope: &Value| envelope.to_string().contains(ADA);
    let envelope = journal(&feed.world).await.into_iter().find(hers).unwrap();
    let envelope: handoff_core::Envelope = serde_json::from_value(envelope).unwrap();
    erase(&feed.world, envelope.erasable_id()).await;
    crash(&feed.world, &mut edge).await;
    let _edge = feed.world.edge();
    feed.send(1, "afterwards").await;
    eventually("a later item", async || {
        json!(journal(&feed.world).await)
            .to_string()
            .contains("afterwards")
    })
    .await;
    // The record still exists in the org, and a reconcile may have read it since.
    let is_old = |envelope: &Value| kind != Kind::Changes || envelope["reason"].is_null();
    assert!(
        !journal(&feed.world)
            .await
            .iter()
            .any(|it| hers(it) && is_old(it))
    );
    assert_eq!(feed.world.losses().await, [] as [Value; 0]);
}

macro_rules! suite {
    ($($module:ident: $kind:ident),*) => {$(
        mod $module {
            #[tokio::test]
            async fn kill_9_at_each_step_loses_nothing_and_journals_nothing_twice() {
                super::kill_9_at_each_step(super::Kind::$kind).await;
            }

            #[tokio::test]
            async fn it_recovers_from_an_outage_of_its_origin_and_of_nats() {
                super::outages(super::Kind::$kind).await;
            }

            #[tokio::test]
            async fn a_full_journal_pauses_it() {
                super::a_full_journal(super::Kind::$kind).await;
            }

            #[tokio::test]
            async fn an_erased_item_stays_away() {
                super::erasing(super::Kind::$kind).await;
            }
        }
    )*};
}

suite!(changes: Changes, platform: Platform, queue: Queue, object: Object, http: Http);
suite!(anypoint_mq: AnypointMq, kafka: Kafka);
