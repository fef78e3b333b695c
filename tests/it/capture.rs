//! The edge: every change is journaled once and in order, whatever happens to the edge, the stream or the journal.

mod refusals;

use std::fs;
use std::process::Command;
use std::time::Duration;

use handoff_core::{ChangeType, Envelope};
use handoff_journal::{Error, Health, Outgoing, Role};
use handoff_sim::{Call, Change, Options, Traffic};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{
    Inspector, Nats, Process, World, committed, eventually, samples, transactions,
};

pub const ACCOUNTS: &str = "
journal: {shards: 4}
sources: {accounts: {topic: /data/AccountChangeEvent}}
routes: {erp: {from: [accounts], to: {http: {url: $RECEIVER}}}}";

/// A world with a running edge, whose one source has a replay id.
pub async fn capturing(yaml: &str) -> (World, Inspector, Process) {
    let world = World::new(yaml).await;
    let (inspector, edge) = start_capture(&world).await;
    (world, inspector, edge)
}

/// Starts an edge, and waits until its one source has a replay id.
pub async fn start_capture(world: &World) -> (Inspector, Process) {
    let inspector = Inspector::new(world).await;
    let edge = world.edge();
    inspector.settled("accounts").await;
    (inspector, edge)
}

pub async fn flow(world: &World, traffic: &mut Traffic, steps: usize) {
    for _ in 0..steps {
        traffic.step(&world.sim).unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

async fn assert_journaled_once(world: &World, inspector: &Inspector) {
    let events = inspector.wait_for(world.sim.history().len()).await;
    assert_eq!(transactions(&events), committed(&world.sim));
}

fn presets(world: &World) -> Vec<&'static str> {
    world
        .sim
        .subscriptions()
        .iter()
        .map(|request| request.preset)
        .collect()
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_edge_and_from_one_that_stops() {
    let world = World::new(ACCOUNTS).await.with_short_timers();
    let (inspector, mut first) = start_capture(&world).await;
    let mut second = world.edge();
    let _worker = world.worker();
    let mut traffic = Traffic::new(1, 20);
    second.logged("standing by").await;
    flow(&world, &mut traffic, 200).await;
    first.kill();
    flow(&world, &mut traffic, 200).await;
    second.logged("this edge is active").await;

    let mut third = world.edge();
    third.logged("standing by").await;
    flow(&world, &mut traffic, 100).await;
    assert!(second.terminate().await.success());
    let edges = inspector.journal.members().list(Role::Edge).await.unwrap();
    assert!(
        edges.iter().all(|edge| edge.pid != second.id()),
        "an edge that stops departs"
    );
    flow(&world, &mut traffic, 100).await;

    assert_journaled_once(&world, &inspector).await;
    assert_eq!(
        transactions(&world.receiver.wait_for(600).await),
        committed(&world.sim)
    );
    assert_eq!(presets(&world), ["LATEST", "CUSTOM", "CUSTOM"]);
}

#[tokio::test]
async fn a_killed_server_costs_nothing() {
    let (mut world, _, _edge) = capturing(ACCOUNTS).await;
    let mut traffic = Traffic::new(2, 20);
    for _ in 0..2 {
        flow(&world, &mut traffic, 150).await;
        world.nats.kill();
        flow(&world, &mut traffic, 50).await;
        world.nats.restart().await;
    }
    assert_journaled_once(&world, &Inspector::new(&world).await).await;
}

#[tokio::test]
async fn a_revoked_token_a_cut_a_silence_and_a_missing_schema_cost_nothing() {
    let salesforce = format!(
        "salesforce: {{login_url: $LOGIN, pubsub_url: $PUBSUB, client_id: {}, client_secret: {}, silence_timeout: 3s}}",
        handoff_sim::CLIENT_ID,
        handoff_sim::CLIENT_SECRET
    );
    let (world, inspector, _edge) = capturing(&format!("{ACCOUNTS}\n{salesforce}")).await;
    let sim = &world.sim;
    let mut traffic = Traffic::new(3, 20);
    let revoke = || {
        sim.revoke_tokens();
        sim.cut_streams();
    };
    for fault in [&revoke as &dyn Fn(), &|| sim.cut_streams(), &|| {
        sim.silence_streams()
    }] {
        flow(&world, &mut traffic, 50).await;
        fault();
        flow(&world, &mut traffic, 50).await;
        assert_journaled_once(&world, &inspector).await;
    }
    assert_eq!(sim.calls(Call::Token), 2);

    let subscriptions = sim.calls(Call::Subscribe);
    sim.faults(|faults| faults.fail_get_schema = true);
    sim.add_field("Account", "Region__c", handoff_sim::Kind::Text)
        .unwrap();
    flow(&world, &mut traffic, 50).await;
    inspector.problem("schema.api.unavailable").await;
    assert_eq!(inspector.events().await.len(), 300);
    sim.faults(|faults| faults.fail_get_schema = false);
    assert_journaled_once(&world, &inspector).await;
    assert_eq!(
        sim.calls(Call::Subscribe),
        subscriptions,
        "a wait for a schema must not spend deliveries"
    );
}

#[tokio::test]
async fn a_crash_before_any_replay_id_skips_nothing() {
    let world = World::new(ACCOUNTS).await.with_short_timers();
    let long_ago = Timestamp::now() - SignedDuration::from_hours(1);
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "history"})).at(long_ago))
        .unwrap();
    world.sim.faults(|faults| faults.no_keepalives = true);
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    world.subscribed(1).await;
    edge.kill();
    let id = world
        .sim
        .create("Account", json!({"Name": "while down"}))
        .unwrap();

    let _edge = world.edge();
    let events = inspector.wait_for(1).await;
    assert_eq!((events.len(), &events[0]["recordId"]), (1, &json!(id)));
    assert_eq!(presets(&world), ["LATEST", "EARLIEST"]);
}

/// The dedupe window is as short as it can be, so that only the position can prevent a repeat.
#[tokio::test]
async fn crashes_between_siblings_skip_nothing_and_repeat_nothing() {
    let world =
        World::new("journal: {dedupe_window: 1s}\nsources: {sales: {topic: /data/Sales__chn}}")
            .await
            .with_short_timers();
    let sim = &world.sim;
    sim.define_channel("/data/Sales__chn", &[("Account", &["Name"])]);
    let ids = ["a", "b", "c"].map(|name| sim.create("Account", json!({"Name": name})).unwrap());
    sim.faults(|faults| {
        faults.no_keepalives = true;
        faults.events_left = Some(1);
    });
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    world.subscribed(1).await;
    for phone in ["1", "2"] {
        sim.commit(
            Change::update(&ids[0], json!({"Phone": phone}))
                .and(&ids[1])
                .and(&ids[2]),
        )
        .unwrap();
    }
    // First within the very first replay id, and then, after three older events and four new, within the second.
    for (journaled, events_left) in [(1, Some(7)), (4, None)] {
        assert_eq!(inspector.wait_for(journaled).await.len(), journaled);
        edge.kill();
        eventually("the stream to close", async || sim.open_streams() == 0).await;
        sim.faults(|faults| faults.events_left = events_left);
        edge = world.edge();
    }
    let last = sim.create("Account", json!({"Name": "last"})).unwrap();
    let journaled: Vec<Value> = inspector
        .wait_for(7)
        .await
        .iter()
        .map(|event| event["recordId"].clone())
        .collect();
    assert_eq!(
        journaled,
        ids.iter()
            .chain(&ids)
            .chain([&last])
            .map(|id| json!(id))
            .collect::<Vec<_>>()
    );
    assert_eq!(presets(&world), ["LATEST", "EARLIEST", "CUSTOM"]);
}

#[tokio::test]
async fn an_event_that_was_stored_without_its_position_is_not_journaled_again() {
    let source = "sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}\n";
    let world = World::new(source).await;
    let inspector = Inspector::new(&world).await;
    let mut has_event = false;
    let proxy = crate::support::Proxy::start(&world.nats, move |subject| {
        has_event |= subject.starts_with("crm.journal.");
        has_event && subject.starts_with("crm.position.")
    });
    let proxy = proxy.await;
    world.configure(&format!("{source}nats: {{url: '{}'}}", proxy.url()));
    let create = || {
        world
            .sim
            .create("Account", json!({"Name": "Acme"}))
            .unwrap()
    };
    create();
    let mut edge = world.edge();
    inspector.wait_for(1).await;
    edge.kill();

    // The server has forgotten the event's id by the time that an edge is back.
    let journal = inspector.jetstream.get_stream("crm-journal").await.unwrap();
    let mut settings = journal.cached_info().config.clone();
    settings.duplicate_window = Duration::from_secs(1);
    inspector.jetstream.update_stream(settings).await.unwrap();
    world.configure(&format!("{source}journal: {{dedupe_window: 1s}}"));
    tokio::time::sleep(Duration::from_secs(2)).await;
    create();
    let _edge = world.edge();
    inspector.settled("accounts").await;
    inspector.wait_for(2).await;
    assert_journaled_once(&world, &inspector).await;
}

#[tokio::test]
async fn a_frozen_edge_that_is_replaced_and_woken_writes_nothing() {
    let world = World::new(ACCOUNTS).await.with_short_timers();
    let (inspector, mut frozen) = start_capture(&world).await;
    world.sim.faults(|faults| faults.no_keepalives = true);
    frozen.freeze();
    flow(&world, &mut Traffic::new(4, 5), 50).await;
    let mut successor = world.edge();
    inspector.wait_for(50).await;
    successor.freeze();
    let last = inspector
        .journal
        .events()
        .usage()
        .await
        .unwrap()
        .last_sequence;

    frozen.thaw();
    frozen.logged("standing by").await;
    assert_eq!(
        inspector
            .journal
            .events()
            .usage()
            .await
            .unwrap()
            .last_sequence,
        last
    );
}

/// An edge can freeze between checking its lease and writing, so both writers here believe that they hold it.
#[tokio::test]
async fn the_fence_alone_shuts_out_an_earlier_writer() {
    let world = World::new(ACCOUNTS).await;
    let inspector = Inspector::new(&world).await;
    let lease = inspector
        .journal
        .leases()
        .acquire_edge("test")
        .await
        .unwrap()
        .unwrap();
    let health = Health::default();
    let writer = async || {
        let mut writer = inspector
            .journal
            .sources()
            .resume::<u8>("accounts", &lease, &health)
            .await
            .unwrap()
            .writer;
        writer.append([], &0).await.unwrap();
        writer
    };
    let event = |key: &&str| {
        let envelope = Envelope::new(
            key.to_string(),
            "accounts",
            "topic",
            "Account",
            ChangeType::Event,
        );
        Outgoing {
            envelope,
            dedupe: true,
            traceparent: None,
        }
    };
    let mut first = writer().await;
    let mut second = writer().await;
    let mut current = writer().await;
    assert_eq!(
        current
            .append(["known"].iter().map(event), &1)
            .await
            .unwrap(),
        1
    );
    assert!(matches!(
        first.append(["stale"].iter().map(event), &2).await,
        Err(Error::Fenced)
    ));
    assert!(matches!(
        second
            .append(["known", "stale"].iter().map(event), &2)
            .await,
        Err(Error::Fenced)
    ));
    assert_eq!(
        current
            .append(["before", "known", "after"].iter().map(event), &3)
            .await
            .unwrap(),
        2
    );

    let keys: Vec<Value> = inspector
        .events()
        .await
        .iter()
        .map(|event| event["eventKey"].clone())
        .collect();
    assert_eq!(keys, ["known", "before", "after"]);
}

#[tokio::test]
async fn a_merged_event_larger_than_a_batch_arrives_whole_in_one_global_lane() {
    let (world, inspector, _edge) =
        capturing(&ACCOUNTS.replace("ChangeEvent", "ChangeEvent, key: global")).await;
    let ids = world
        .sim
        .seed("Account", 2500, json!({"Name": "x"}), Timestamp::now())
        .unwrap();
    let update = Change::update(&ids[0], json!({"Phone": "1"}));
    world
        .sim
        .commit(ids[1..].iter().fold(update, |update, id| update.and(id)))
        .unwrap();
    assert_journaled_once(&world, &inspector).await;
    assert!(
        inspector
            .events()
            .await
            .iter()
            .all(|event| event["sequenceKey"] == "accounts")
    );
}

#[tokio::test]
async fn garbage_becomes_cases_and_the_events_after_it_arrive() {
    let (world, inspector, _edge) = capturing(ACCOUNTS).await;
    let _worker = world.worker();
    let topic = "/data/AccountChangeEvent";
    let schema = world.sim.schema(topic).unwrap();
    let lost = world
        .sim
        .commit(Change::create("Account", json!({"Name": "lost"})).silent())
        .unwrap();
    let garbage: [(&str, &[u8]); 4] = [
        (&schema, b""),
        (&schema, b"\x0eAcc"),
        (&schema, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"),
        ("{", b"x"),
    ];
    for (schema, payload) in garbage.iter() {
        world.sim.inject(topic, schema, payload);
    }
    let good = world
        .sim
        .create("Account", json!({"Name": "good"}))
        .unwrap();

    eventually(
        "the good event, the lost record and four cases",
        async || {
            let has = |id: &str, kind: &str| {
                world
                    .receiver
                    .accepted()
                    .iter()
                    .any(|event| event["recordId"] == id && event["changeType"] == kind)
            };
            has(&good, "CREATE")
                && has(&lost, "REFRESH")
                && inspector
                    .journal
                    .hospital()
                    .cases(None)
                    .await
                    .unwrap()
                    .len()
                    == 4
        },
    )
    .await;
    let events = inspector.events().await;
    let truncated = events
        .iter()
        .filter(|event| event["incomplete"] == "undecodable")
        .nth(1)
        .unwrap();
    assert_eq!(
        (&truncated["raw"], &truncated["changeType"]),
        (&json!("DkFjYw=="), &json!("EVENT"))
    );
    assert!(truncated["problem"].is_string() && truncated["sequenceKey"] == truncated["eventKey"]);
    assert!(
        world
            .receiver
            .accepted()
            .iter()
            .all(|event| event["changeType"] != "EVENT")
    );
}

#[tokio::test]
async fn captured_events_reach_the_target_as_expected() {
    let Some(samples) = samples() else { return };
    let world =
        World::new(&ACCOUNTS.replace("ChangeEvent", "ChangeEvent, start: earliest, key: global"))
            .await;
    let mut expected = Vec::new();
    for sample in world
        .sim
        .publish_samples(&samples)
        .unwrap()
        .iter()
        .filter(|one| one.topic.contains("Account"))
    {
        let file = fs::read(sample.folder.join("expected.json")).unwrap();
        expected.extend(serde_json::from_slice::<Vec<Value>>(&file).unwrap());
    }
    assert!(expected.len() >= 8);
    let _handoff = world.run();
    let delivered = world.receiver.wait_for(expected.len()).await;
    for (delivered, expected) in delivered.iter().zip(&expected) {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(
                comparable(&delivered[key]),
                comparable(value),
                "{key} of {}",
                expected["recordId"]
            );
        }
    }
}

/// Lists of names have no order, and 1.0 is 1.
fn comparable(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(names) => Value::Object(
            names
                .iter()
                .map(|name| (name.to_string(), Value::Null))
                .collect(),
        ),
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, value)| (key.clone(), comparable(value)))
                .collect(),
        ),
        other => other.clone(),
    }
}

#[tokio::test]
async fn a_jwt_login_works_over_tls() {
    let salesforce = format!(
        "salesforce: {{login_url: $LOGIN, pubsub_url: $PUBSUB, client_id: {}, ca_file: ca.pem,
            jwt: {{username: {}, key_file: key.pem}}}}",
        handoff_sim::CLIENT_ID,
        handoff_sim::USERNAME
    );
    let tls = Options {
        tls: true,
        ..Options::default()
    };
    let world = World::with(
        tls,
        Nats::start().await,
        &format!("{ACCOUNTS}\n{salesforce}"),
    )
    .await;
    world.write("ca.pem", world.sim.ca_pem().unwrap());
    let openssl = async |arguments: &[&str]| {
        Process::run(
            Command::new("openssl")
                .args(arguments)
                .current_dir(&world.dir),
        )
        .await
        .success()
    };
    openssl(&["genrsa", "-out", "key.pem", "2048"]).await;
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.problem("invalid_grant").await;

    world
        .sim
        .trust_jwt_key(&openssl(&["pkey", "-in", "key.pem", "-pubout"]).await)
        .unwrap();
    flow(&world, &mut Traffic::new(5, 5), 20).await;
    assert_journaled_once(&world, &inspector).await;
}
