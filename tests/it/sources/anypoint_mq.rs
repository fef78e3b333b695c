use std::time::Duration;

use handoff_sim::mq::{CLIENT_APP, CONNECTED_APP, Counts, Message, QueueSettings};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::rig::{column, crash, journal, journaled, position, through};
use crate::support::{Proxy, World, eventually};

const ROUTE: &str = "routes: {out: {from: [feed], to: {http: {url: $RECEIVER}}}}";

/// The source `feed`, whose locks last a second.
fn feed(more: &str) -> String {
    format!("sources: {{feed: {{anypoint_mq: {{$MQ, queue: jobs, lock: 1s}}, {more}}}}}")
}

async fn with_queue(yaml: &str, fifo: bool) -> World {
    let world = World::new(yaml).await;
    let settings = QueueSettings {
        fifo,
        ..QueueSettings::default()
    };
    world.sim.mq().create_queue("jobs", settings);
    world
}

fn publish(world: &World, message: Message) {
    world.sim.mq().publish("jobs", message).unwrap();
}

fn publish_numbers(world: &World, numbers: std::ops::Range<u32>) {
    for n in numbers {
        publish(world, Message::new(json!({"n": n})));
    }
}

fn counts(world: &World) -> Counts {
    world.sim.mq().counts("jobs").unwrap()
}

/// The journal, once every message has been acknowledged.
async fn emptied(world: &World) -> Vec<Value> {
    eventually("an empty queue", async || counts(world).held == 0).await;
    assert_eq!(counts(world).dead_letters, 0);
    journal(world).await
}

fn sorted_numbers(envelopes: &[Value]) -> Vec<u32> {
    let mut numbers: Vec<u32> = serde_json::from_value(column(envelopes, "/fields/n")).unwrap();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn messages_are_delivered_whole_and_groups_become_keys() {
    let world = with_queue(&format!("{}\n{ROUTE}", feed("")), true).await;
    let body = r#"{"big":123456789012345678901234567890,"text":"a \"b\" }]"}"#;
    let first = Message {
        group: Some("C-42".into()),
        properties: [("MULE_CORRELATION_ID".into(), "from Mule".into())].into(),
        created: "2022-01-01T02:08:22Z".parse().ok(),
        ..Message::new(body)
    };
    let second = Message {
        id: Some("m/2".into()),
        group: Some("C-7".into()),
        ..Message::new("{}")
    };
    publish(&world, first);
    publish(&world, second);
    let checked = world.handoff(&["check"]).await.success();
    assert!(checked.contains("can reach queue jobs"), "{checked}");
    assert_eq!(counts(&world).deliveries, 0);

    let _handoff = world.run();
    world.receiver.wait_for(2).await;
    let requests = world.receiver.requests();
    assert!(requests.iter().any(|request| request.body.contains(body)));
    let events = emptied(&world).await;
    assert_eq!(column(&events, "/entity"), json!(["jobs", "jobs"]));
    assert_eq!(column(&events, "/sequenceKey"), json!(["C-42", "C-7"]));
    let correlation_ids = column(&events, "/correlationId");
    assert_eq!(correlation_ids, json!(["from Mule", "m/2"]));
    assert_eq!(events[0]["commitTimestamp"], "2022-01-01T02:08:22.000Z");
    let status = world.handoff(&["status", "--json"]).await.json();
    assert_eq!(status["sources"][0]["state"], "capturing");
}

#[tokio::test]
async fn jq_reads_headers_and_properties_and_excluded_keys_are_dropped() {
    let keys = "key: global, entity: $properties.type, record_id: $headers.messageId, \
                fields: .data, exclude: [ssn]";
    let world = with_queue(&feed(keys), true).await;
    let message = Message {
        id: Some("m1".into()),
        group: Some("C-42".into()),
        properties: [("type".into(), "Invoice".into())].into(),
        ..Message::new(json!({"data": {"n": 1, "SSN": "078-05-1120"}}))
    };
    publish(&world, message);
    let _edge = world.edge();
    let event = &emptied(&world).await[0];
    let parts = ["entity", "recordId", "sequenceKey", "fields"].map(|key| &event[key]);
    assert_eq!(json!(parts), json!(["Invoice", "m1", "feed", {"n": 1}]));
}

#[tokio::test]
async fn a_reused_id_is_kept_wherever_the_messages_differ() {
    let world = with_queue(&feed(""), false).await;
    let first = Message {
        id: Some("same".into()),
        created: Some(Timestamp::UNIX_EPOCH),
        ..Message::new(json!({"n": 1}))
    };
    let mut others = [first.clone(), first.clone(), first.clone()];
    others[0].body = json!({"n": 2}).to_string();
    others[1].created = None;
    others[2].properties.insert("try".into(), "2".into());
    // A standard queue may hold one message twice.
    for message in [first.clone(), first.clone()].into_iter().chain(others) {
        publish(&world, message);
    }
    let _edge = world.edge();
    assert_eq!(sorted_numbers(&emptied(&world).await), [1, 1, 1, 2]);
    publish(&world, first);
    assert_eq!(emptied(&world).await.len(), 4);
}

#[tokio::test]
async fn a_crash_before_the_ack_journals_nothing_twice_after_nats_has_forgotten_the_keys() {
    let yaml = format!("{}\njournal: {{dedupe_window: 1s}}", feed(""));
    let world = with_queue(&yaml, false).await;
    let mq = world.sim.mq();
    mq.faults(|faults| faults.ack_outage = true);
    publish_numbers(&world, 0..25);
    let mut edge = world.edge();
    eventually("a second try at the ack", async || mq.calls().acks > 1).await;
    assert_eq!(
        counts(&world).deliveries,
        10,
        "it received before it had acked"
    );
    crash(&world, &mut edge).await;

    mq.faults(|faults| faults.ack_outage = false);
    let _edge = world.edge();
    assert_eq!(
        sorted_numbers(&emptied(&world).await),
        Vec::from_iter(0..25)
    );
}

#[tokio::test]
async fn a_lock_that_runs_out_costs_one_delivery_whichever_way_the_service_says_so() {
    for (one_result_per_batch, expired_lock_fails_batch) in
        [(false, false), (true, false), (false, true)]
    {
        let world = with_queue("", true).await;
        let mq = world.sim.mq();
        mq.faults(|faults| {
            faults.one_result_per_batch = one_result_per_batch;
            faults.expired_lock_fails_batch = expired_lock_fails_batch;
        });
        let proxy = Proxy::start(&world.nats, |subject| subject.starts_with("crm.journal.")).await;
        world.configure(&through(&proxy, &feed("")));
        publish_numbers(&world, 0..15);
        let mut edge = world.edge();
        eventually("a write to wait", async || proxy.is_holding()).await;
        tokio::time::sleep(Duration::from_millis(1100)).await;
        assert_eq!(mq.calls().receives, 1);

        proxy.release();
        edge.logged("refused the ack of 10 journaled messages")
            .await;
        let numbers = column(&emptied(&world).await, "/fields/n");
        assert_eq!(numbers, Value::from_iter(0..15));
    }
}

#[tokio::test]
async fn nothing_is_received_while_the_journal_is_full_even_by_a_new_edge() {
    let yaml = format!(
        "{}\njournal: {{max_bytes: 256KiB}}",
        feed("").replace("1s", "5m")
    );
    let world = with_queue(&yaml, false).await;
    for _ in 0..40 {
        publish(&world, Message::new(json!({"text": "x".repeat(15_000)})));
    }
    world.sim.mq().faults(|it| it.messages_per_reply = Some(1));
    for _ in 0..2 {
        let mut edge = world.edge();
        edge.logged("capture is paused").await;
        crash(&world, &mut edge).await;
        let stored = journal(&world).await.len();
        let counts = counts(&world);
        assert_eq!(
            (counts.deliveries, counts.held),
            (stored as u64, 40 - stored)
        );
    }
}

#[tokio::test]
async fn a_misspelt_exclusion_stops_it_without_using_up_deliveries() {
    let world = with_queue(&feed("exclude: [snn]"), false).await;
    publish(&world, Message::new(json!({"ssn": 1})));
    let mut edge = world.edge();
    edge.logged("exclude names snn").await;
    // Long enough for the lock to run out, and for the source to try again.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!((counts(&world).deliveries, counts(&world).held), (1, 1));
    assert!(journal(&world).await.is_empty());
}

#[tokio::test]
async fn calls_are_batched_and_an_idle_queue_costs_one_long_poll() {
    let world = with_queue(&feed("").replace("1s", "5m"), false).await;
    let mq = world.sim.mq();
    publish_numbers(&world, 0..200);
    let _edge = world.edge();
    assert_eq!(emptied(&world).await.len(), 200);
    eventually("the next poll", async || mq.calls().receives > 20).await;
    let calls = mq.calls();
    assert_eq!((calls.logins, calls.receives, calls.acks), (1, 21, 20));

    // Polls that come back empty at once are spaced out.
    let began = std::time::Instant::now();
    mq.faults(|faults| faults.messages_per_reply = Some(0));
    eventually("three more polls", async || mq.calls().receives >= 24).await;
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
async fn an_unreadable_message_is_a_case_under_its_own_key() {
    let yaml = format!("{}\n{ROUTE}", feed("").replace("1s", "5m"));
    let world = with_queue(&yaml, true).await;
    let large = json!({"text": "x".repeat(5 << 20)}).to_string();
    for body in ["not JSON", "[1]", &large, r#"{"n": 1}"#] {
        publish(&world, Message::new(body));
    }
    let _handoff = world.run();
    assert_eq!(world.receiver.wait_for(1).await[0]["fields"]["n"], 1);
    let errors = async || world.handoff(&["hospital", "list", "--json"]).await.stdout;
    eventually("three cases", async || {
        let errors = errors().await;
        [
            "is not JSON",
            "not a JSON object",
            "over the limit of 4 MiB",
        ]
        .iter()
        .all(|error| errors.contains(error))
    })
    .await;
    assert_eq!(emptied(&world).await.len(), 4);
}

#[tokio::test]
async fn both_kinds_of_app_log_in_again_when_their_token_is_refused() {
    for is_connected_app in [false, true] {
        let world = with_queue("", false).await;
        let mq = world.sim.mq();
        let mut keys = world.mq_keys();
        if is_connected_app {
            keys = keys.replace(CLIENT_APP[0], CONNECTED_APP[0]);
            keys += &format!(", token_url: '{}'", mq.token_url());
        }
        world.configure(&feed("").replace("$MQ", &keys));
        let _edge = world.edge();
        publish_numbers(&world, 0..1);
        emptied(&world).await;
        mq.revoke_tokens();
        publish_numbers(&world, 1..2);
        assert_eq!(sorted_numbers(&emptied(&world).await), [0, 1]);
        assert_eq!(mq.calls().logins, 2);
    }
}

#[tokio::test]
async fn check_names_what_is_wrong() {
    let world = with_queue("", false).await;
    let sound = feed("").replace("$MQ", &world.mq_keys());
    for (right, wrong, code, cause) in [
        ("jobs", "jbos", 1, "check the queue's name"),
        ("sim-environment", "other", 1, "subscribe:destinations"),
        (CLIENT_APP[0], CONNECTED_APP[0], 1, "must be a client app's"),
        ("/api/v1", "", 2, "url ends in /api/v1"),
        ("jobs", "../jobs", 2, "is not a queue's name"),
        ("lock: 1s", "lock: 2d", 2, "lock must be from 1s to 12h"),
    ] {
        world.configure(&sound.replace(right, wrong));
        let output = world.handoff(&["check"]).await;
        let said = format!("{}{}", output.stdout, output.stderr);
        assert!(output.code == Some(code) && said.contains(cause), "{said}");
        assert!(!said.contains("app-secret"), "{said}");
    }
}

#[tokio::test]
async fn a_silence_that_outlasts_the_time_to_live_is_reported_as_a_loss() {
    let world = World::new(&feed("")).await;
    let mq = world.sim.mq();
    let settings = QueueSettings {
        ttl: 3000,
        ..QueueSettings::default()
    };
    mq.create_queue("jobs", settings);
    let mut edge = world.edge();
    eventually("a poll", async || mq.calls().receives > 0).await;
    publish_numbers(&world, 0..1);
    journaled(&world, 1).await;
    assert!(position(&world).await["anypointMq"]["timeToLive"].is_object());

    mq.faults(|faults| faults.outage = true);
    edge.logged("HTTP 503").await;
    publish_numbers(&world, 1..2);
    eventually("it to expire", async || counts(&world).held == 0).await;
    mq.faults(|faults| *faults = Default::default());
    mq.faults(|faults| faults.messages_per_reply = Some(0));
    eventually("a loss", async || !world.losses().await.is_empty()).await;
    let loss = world.losses().await[0].to_string();
    assert!(loss.contains("time to live"), "{loss}");
}
