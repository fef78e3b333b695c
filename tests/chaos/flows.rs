//! Every other kind of source and target, in pairs. Each pair has traffic of its own.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use futures_util::{StreamExt, TryStreamExt};
use handoff_sim::Kind;
use handoff_sim::mq::{Message, QueueSettings};
use serde_json::{Value, json};

use crate::flow_checker::{Promise, violations};
use crate::support::{Kafka, Postgres, Receiver, Reply, Topic, World};
use crate::target::SETTLE_SECONDS;

const KEYS: usize = 50;
/// The name of each pair's source and route.
pub const FLOWS: [(&str, Promise); 6] = [
    ("jobs", Promise::ExactlyOnce),
    ("orders", Promise::ExactlyOnce),
    ("ledger", Promise::EveryChange),
    ("shipped", Promise::EveryChange),
    ("products", Promise::LastState),
    ("rows", Promise::States),
];

pub struct Flows {
    pub kafka: Arc<Kafka>,
    pub is_kafka_up: bool,
    /// How many platform events had been made when Salesforce last forgot its events.
    expired: usize,
    orders: Topic,
    shipped: Topic,
    api: Receiver,
    /// What the polled API lists, by key.
    rows: Arc<Mutex<BTreeMap<String, Value>>>,
    batches: Receiver,
    jetstream: jetstream::Context,
    /// The id of each key's record.
    products: HashMap<String, String>,
    made: [Vec<String>; FLOWS.len()],
    /// These wait for NATS and for Kafka.
    unsent_jobs: VecDeque<String>,
    unsent_orders: Vec<Value>,
    random: fastrand::Rng,
}

impl Flows {
    pub async fn start(world: &World, postgres: &Postgres, seed: u64) -> Self {
        let (kafka, jetstream) = (Kafka::start().await, world.nats.jetstream().await);
        for name in ["jobs", "out"] {
            let settings = stream::Config {
                name: name.into(),
                subjects: vec![name.into()],
                num_replicas: world.nats.nodes.len(),
                duplicate_window: Duration::from_hours(1),
                max_bytes: 1 << 27,
                ..Default::default()
            };
            jetstream.create_stream(settings).await.unwrap();
        }
        let fifo = QueueSettings {
            fifo: true,
            max_deliveries: 1000,
            ..QueueSettings::default()
        };
        world.sim.mq().create_queue("ledger", fifo);
        world.sim.set_api_usage(0, 10_000_000);
        world
            .sim
            .add_field("Contact", "ERP_Id__c", Kind::Text)
            .unwrap();
        postgres
            .execute("CREATE TABLE jobs (place serial, text text)")
            .await;
        let rows = Arc::<Mutex<BTreeMap<String, Value>>>::default();
        let (api, listed) = (Receiver::start().await, rows.clone());
        api.respond(move |_| Reply::ok().json(listed.lock().unwrap().values().cloned().collect()));
        Self {
            orders: kafka.topic(4).await,
            shipped: kafka.topic(4).await,
            kafka,
            is_kafka_up: true,
            expired: 0,
            api,
            rows,
            batches: Receiver::start().await,
            jetstream,
            products: HashMap::new(),
            made: Default::default(),
            unsent_jobs: VecDeque::new(),
            unsent_orders: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Lines for the file's `sources`.
    pub fn sources(&self) -> String {
        let (orders, api) = (self.orders.keys(), self.api.url());
        format!(
            "  jobs: {{queue: {{stream: jobs}}, entity: Job, fields: ., key: id}}
  orders: {{kafka: {{{orders}}}}}
  ledger: {{anypoint_mq: {{$MQ, queue: ledger, lock: 20s}}}}
  shipped: {{topic: /event/Order_Shipped__e, start: earliest, key: Account_Id__c}}
  products: {{poll: {{object: Product2, every: 2s}}, start: backfill}}
  rows: {{poll: {{every: 2s, http: {{url: '{api}'}}}}}}\n"
        )
    }

    /// Lines for its `routes`, each with these settings.
    pub fn routes(&self, settings: &str) -> String {
        let (shipped, batches) = (self.shipped.keys(), self.batches.url());
        let settle = format!("settle: {SETTLE_SECONDS}s");
        let targets = [
            "{postgres: {url: '${DATABASE_URL}', sql: 'INSERT INTO jobs (text) VALUES ($1)', params: [.fields.text]}}".to_owned(),
            "{nats: {subject: out}}".to_owned(),
            format!("{{salesforce: {{object: Contact, upsert: ERP_Id__c, {settle}}}}}, transform: '{{ERP_Id__c: .fields.id, LastName: .fields.text}}'"),
            format!("{{kafka: {{{shipped}, timeout: 8s, {settle}}}}}"),
            "{stdout: {}}".to_owned(),
            format!("{{http: {{url: '{batches}', batch: {{size: 20}}, {settle}}}}}"),
        ];
        let route =
            |((name, _), to)| format!("  {name}: {{from: [{name}], {settings}, to: {to}}}\n");
        FLOWS.into_iter().zip(targets).map(route).collect()
    }

    pub fn made(&self) -> usize {
        self.made.iter().map(Vec::len).sum()
    }

    /// Makes one change, in the flow whose turn it is.
    pub fn step(&mut self, world: &World) {
        let (number, org) = (self.made(), &world.sim);
        let flow = number % FLOWS.len();
        let key = format!("k{}", self.random.usize(..KEYS));
        let text = format!("{key} {number}");
        let body = json!({"id": key, "text": text});
        match FLOWS[flow].0 {
            "jobs" => self.unsent_jobs.push_back(body.to_string()),
            "orders" => self.unsent_orders.push(json!({"key": key, "value": body})),
            "ledger" => {
                let message = Message {
                    group: Some(key),
                    ..Message::new(body)
                };
                org.mq().publish("ledger", message).unwrap();
            }
            "shipped" => {
                let fields = json!({"Account_Id__c": key, "Order_Number__c": text});
                org.publish("/event/Order_Shipped__e", fields, None)
                    .unwrap();
            }
            "products" => {
                let fields = json!({"Name": text});
                match self.products.get(&key) {
                    Some(id) => org.update(id, fields).unwrap(),
                    None => drop(
                        self.products
                            .insert(key, org.create("Product2", fields).unwrap()),
                    ),
                }
            }
            _ => drop(self.rows.lock().unwrap().insert(key, body)),
        }
        self.made[flow].push(text);
    }

    /// Sends in order what waits for a broker, as far as that takes it just now.
    pub async fn flush(&mut self) {
        if self.is_kafka_up && !self.unsent_orders.is_empty() {
            self.orders
                .send(std::mem::take(&mut self.unsent_orders))
                .await;
        }
        let jobs = async {
            while let Some(job) = self.unsent_jobs.front() {
                let message = PublishMessage::build()
                    .payload(job.clone().into())
                    .message_id(job);
                self.jetstream
                    .send_publish("jobs", message)
                    .await
                    .ok()?
                    .await
                    .ok()?;
                self.unsent_jobs.pop_front();
            }
            Some(())
        };
        _ = tokio::time::timeout(Duration::from_millis(500), jobs).await;
    }

    pub fn note_expiry(&mut self) {
        self.expired = self.made[3].len();
    }

    /// Gives how many changes the targets have had, and what is wrong. `printed` is the workers' stdout.
    pub async fn judge(
        &self,
        world: &World,
        postgres: &Postgres,
        printed: &[Value],
        has_reported_expiry: bool,
    ) -> (usize, Vec<String>) {
        let jobs = postgres.rows("SELECT text FROM jobs ORDER BY place").await;
        let history = world.sim.history().into_iter();
        let contacts = history.filter(|change| change.entity == "Contact");
        let contacts = Vec::from_iter(contacts.map(|change| json!(change.fields)));
        let batches = self.batches.accepted();
        let seen = [
            texts(jobs.as_array().into_iter().flatten(), "/text"),
            texts(&self.published().await.unwrap_or_default(), "/fields/text"),
            texts(&contacts, "/LastName"),
            texts(&self.shipped.read(0).await, "/value/fields/Order_Number__c"),
            texts(printed, "/fields/Name"),
            texts(
                batches.iter().filter_map(Value::as_array).flatten(),
                "/fields/text",
            ),
        ];
        let mut wrong = Vec::new();
        for (((name, promise), made), seen) in FLOWS.into_iter().zip(&self.made).zip(&seen) {
            let may_be_lost = if name == "shipped" && has_reported_expiry {
                self.expired
            } else {
                0
            };
            let found = violations(promise, made, seen, may_be_lost);
            wrong.extend(found.iter().map(|violation| format!("{name}: {violation}")));
        }
        (seen.iter().map(Vec::len).sum(), wrong)
    }

    /// What the NATS target's stream has. `None` if the servers cannot say just now.
    async fn published(&self) -> Option<Vec<Value>> {
        let read = async {
            let out = self.jetstream.get_stream("out").await.ok()?;
            let count = out.cached_info().state.messages as usize;
            let consumer = out.create_consumer(jetstream::consumer::pull::OrderedConfig::default());
            let messages = consumer.await.ok()?.messages().await.ok()?.take(count);
            let events = messages
                .map_ok(|message| serde_json::from_slice::<Value>(&message.payload).unwrap());
            events.try_collect().await.ok()
        };
        tokio::time::timeout(Duration::from_secs(20), read)
            .await
            .ok()?
    }
}

fn texts<'a>(values: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Vec<String> {
    let text = |value: &Value| Some(value.pointer(pointer)?.as_str()?.to_owned());
    values.into_iter().filter_map(text).collect()
}
