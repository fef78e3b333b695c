//! Each feature of a route and each kind of source, on an input and on ten times as much. A rate that
//! falls from the first to the second shows work that grows faster than its input.

use std::sync::atomic::Ordering::Relaxed;

use async_nats::jetstream::stream::Config as StreamConfig;
use handoff_sim::Kind;
use serde_json::{Map, Value, json};

use crate::rig::{self, SHARDS, STDOUT};
use crate::speed::{self, HTTP};
use crate::support::{Postgres, Reply, World};

/// Each is a measure's name, and what follows `to:` in its route.
#[rustfmt::skip]
pub const ROUTES: [(&str, &str); 11] = [
    ("route_http", HTTP),
    ("route_http_batch", "{http: {url: $RECEIVER, batch: {size: 100}}}"),
    ("route_nats", "{nats: {subject: out}}"),
    ("route_sql", "{postgres: {url: '$DATABASE', sql: 'INSERT INTO log VALUES ($1, $2)', params: [.recordId, .fields.Name]}}"),
    ("route_jq", "{http: {url: $RECEIVER}}, transform: '{id: .recordId, name: .fields.Name}'"),
    ("route_http_lookup", "{http: {url: $RECEIVER}}, lookups: {region: '.fields.NumberOfEmployees % 500'}, transform: $lookups"),
    ("route_salesforce_lookup", "{http: {url: $RECEIVER}}, lookups: {account: .recordId}, transform: $lookups"),
    ("route_current_record", "{http: {url: $RECEIVER}}, record: current"),
    ("route_remember", "{http: {url: $RECEIVER}}, remember: {values: {id: .id}}"),
    ("route_writeback", "{http: {url: $RECEIVER}}, writeback: {on_success: {ERP_Id__c: $event.recordId}}"),
    ("route_tasks", "{http: {url: $RECEIVER, task: {id: .id, url: '$RECEIVER/{{ .taskId }}', succeeded: .id, failed: .error, every: 100ms}}}"),
];
pub const SOURCES: [&str; 7] = [
    "source_queue",
    "source_queue_jq",
    "source_platform_events",
    "source_polled_object",
    "source_polled_api",
    "source_aggregate_keys",
    "source_wide_records",
];
const LOOKUPS: &str = "lookups: {region: {http: {url: '$RECEIVER/{{ . }}'}}, account: {salesforce: {object: Account, fields: [Name]}}}";
const ROWS_IN_A_PAGE: usize = 500;
const WIDE_FIELDS: usize = 800;

/// Gives the rates by size, for a measure of this module.
pub async fn rates(name: &str, usual: usize) -> Value {
    let mut rates = Map::new();
    for events in [usual, usual * 10] {
        let rate = match ROUTES.iter().find(|(route, _)| *route == name) {
            Some((_, to)) => route(to, events).await,
            None => source(name, events).await,
        };
        rates.insert(events.to_string(), rate.round().into());
    }
    rates.into()
}

/// Drains a backlog with `window: 16`.
async fn route(to: &str, events: usize) -> f64 {
    let world = speed::backlog(1, 1, STDOUT, events).await;
    let postgres = Postgres::start().await;
    postgres
        .execute("CREATE TABLE log (id text, name text)")
        .await;
    add_stream(&world, "out").await;
    world.sim.set_api_usage(0, 10_000_000);
    let to = to.replace("$DATABASE", &postgres.url());
    world.configure(&format!(
        "journal: {{shards: {SHARDS}}}\n{LOOKUPS}\nsources: {{accounts: {{topic: /data/AccountChangeEvent}}}}\n\
         routes: {{r0: {{from: [accounts], window: 16, to: {to}}}}}"
    ));
    let calls = speed::counting(&world, |_| Some(Reply::ok().json(json!({"id": "c17"}))));
    let mut worker = world.worker();
    worker.logged("is running").await;
    if to.contains("task:") {
        // Each event is one call, and one poll.
        return rig::rate(2 * events, async || calls.load(Relaxed)).await / 2.0;
    }
    let rate = speed::acknowledged(&world, events).await;
    let cases = rig::stream(&world, "KV_crm-cases").await;
    assert_eq!(cases.cached_info().state.messages, 0, "{to} has failed");
    rate
}

/// Captures what is waiting in a source.
async fn source(name: &str, events: usize) -> f64 {
    let world = World::new("").await;
    let org = &world.sim;
    org.set_api_usage(0, 10_000_000);
    let numbered = |number: usize| {
        let mut row = rig::fields(number);
        row["id"] = number.into();
        row
    };
    let source = match name {
        "source_queue" | "source_queue_jq" => {
            let jetstream = add_stream(&world, "jobs").await;
            let mut acks = Vec::new();
            for number in 0..events {
                let job = json!({"recordType": "Job", "message": numbered(number)});
                acks.push(
                    jetstream
                        .publish("jobs", job.to_string().into())
                        .await
                        .unwrap(),
                );
                if acks.len() == 100 {
                    futures_util::future::try_join_all(acks.drain(..).map(IntoFuture::into_future))
                        .await
                        .unwrap();
                }
            }
            match name {
                "source_queue" => "queue: {stream: jobs}, key: id",
                _ => {
                    "queue: {stream: jobs}, key: .message.id | tostring, id: .message.id, fields: .message"
                }
            }
        }
        "source_platform_events" => {
            for number in 0..events {
                let fields = json!({"Order_Number__c": number.to_string(), "Quantity__c": 5});
                org.publish("/event/Order_Shipped__e", fields, None)
                    .unwrap();
            }
            "topic: /event/Order_Shipped__e, start: earliest, key: Order_Number__c"
        }
        "source_polled_object" => {
            org.seed("Account", events, rig::fields(0), jiff::Timestamp::now())
                .unwrap();
            "poll: {object: Account}, start: backfill"
        }
        "source_polled_api" => {
            world.receiver.respond(move |request| {
                let after = request.path.split_once("after=");
                let first = after.map_or(0, |(_, number)| number.parse().unwrap());
                let end = events.min(first + ROWS_IN_A_PAGE);
                let rows = Value::from_iter((first..end).map(numbered));
                Reply::ok().json(json!({"rows": rows, "next": (end < events).then_some(end)}))
            });
            "poll: {http: {url: $RECEIVER, rows: .rows, cursor: .next, cursor_param: after}}"
        }
        "source_aggregate_keys" => {
            let parents =
                Vec::from_iter((0..100).map(|it| org.create("Account", rig::fields(it)).unwrap()));
            for parent in parents.iter().cycle().take(events) {
                org.create("Contact", json!({"LastName": "Child", "AccountId": parent}))
                    .unwrap();
            }
            "topic: /data/ContactChangeEvent, start: earliest, key: {Contact: AccountId}"
        }
        _ => {
            let mut fields = rig::fields(0);
            for name in (0..WIDE_FIELDS).map(|number| format!("Wide_{number}__c")) {
                org.add_field("Account", &name, Kind::Text).unwrap();
                fields[name] = "A usual value".into();
            }
            for _ in 0..events / 10 {
                org.create("Account", fields.clone()).unwrap();
            }
            "topic: /data/AccountChangeEvent, start: earliest"
        }
    };
    world.configure(&format!("sources: {{feed: {{{source}}}}}"));
    let events = if name == "source_wide_records" {
        events / 10
    } else {
        events
    };
    rig::capture(&world, events).await.0
}

async fn add_stream(world: &World, name: &str) -> async_nats::jetstream::Context {
    let jetstream = world.nats.jetstream().await;
    let settings = StreamConfig {
        name: name.into(),
        max_bytes: 1 << 30,
        ..Default::default()
    };
    jetstream.create_stream(settings).await.unwrap();
    jetstream
}
