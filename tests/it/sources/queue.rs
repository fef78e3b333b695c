use async_nats::HeaderMap;
use async_nats::jetstream::stream::RetentionPolicy::{Interest, Limits, WorkQueue};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::rig::{column, crash, jobs, journaled, send, through};
use crate::support::{Nats, Port, Process, Proxy, World, eventually, eventually_some, http_client};

const QUEUE: &str = "sources: {feed: {queue: {stream: JOBS}}}";
const ROUTE: &str = "routes: {out: {from: [feed], to: {http: {url: $RECEIVER}}}}";

fn numbered(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers
        .into_iter()
        .map(|n| json!({"recordType": "Job", "message": {"n": n}}).to_string())
        .collect()
}

async fn numbers(world: &World, count: usize) -> Value {
    column(&journaled(world, count).await, "/fields/n")
}

async fn emptied(world: &World) {
    let left = async || world.nats.stream("JOBS").await.cached_info().state.messages;
    eventually("every acknowledgement", async || left().await == 0).await;
}

#[tokio::test]
async fn messages_are_delivered_exactly_and_need_no_salesforce() {
    let world = World::new("").await;
    let nats = world.nats.url();
    let route = ROUTE.replace("$RECEIVER", &world.receiver.url());
    world.write(
        "handoff.yaml",
        &format!("name: crm\nnats: {{url: '{nats}'}}\n{QUEUE}\n{route}"),
    );
    jobs(&world, Limits).await;
    let fields =
        r#"{"big":123456789012345678901234567890,"price":0.10000000000000000001,"tail":1.50}"#;
    let mut headers = HeaderMap::new();
    headers.insert("X-Correlation-ID", "from a header");
    let first = format!("\u{feff}{{\"recordType\": \"Sales.Order *\", \"message\": {fields}}}");
    let jetstream = world.nats.jetstream().await;
    jetstream
        .publish_with_headers("jobs.new", headers, first.into())
        .await
        .unwrap()
        .await
        .unwrap();
    let second = json!({"recordType": "Ping", "message": {}, "correlationId": "a\r\nX-Evil: 1"});
    send(&world, "jobs.new", &[second.to_string()]).await;

    world.handoff(&["check"]).await.success();
    let _handoff = world.run();
    let delivered = world.receiver.wait_for(2).await;
    assert!(world.receiver.requests()[0].body.contains(fields));
    assert_eq!(
        column(&delivered, "/entity"),
        json!(["Sales.Order *", "Ping"])
    );
    assert_eq!(
        column(&delivered, "/correlationId"),
        json!(["from a header", "a  X-Evil: 1"])
    );
    assert_eq!(column(&delivered, "/sequenceKey"), json!(["feed", "feed"]));
    assert_eq!(column(&delivered, "/changeType"), json!(["EVENT", "EVENT"]));
}

#[tokio::test]
async fn expressions_give_the_entity_fields_key_identity_and_time() {
    let world = World::new(
        "sources:
  feed:
    queue: {stream: JOBS}
    entity: $subject | split(\".\")[1]
    fields: .data
    id: .id
    key: customer
    time: .at
    exclude: [card-number]",
    )
    .await;
    jobs(&world, Interest).await;
    let _edge = world.edge();
    let jetstream = world.nats.jetstream().await;
    let stream = jetstream.get_stream("JOBS").await.unwrap();
    eventually("the consumer", async || {
        stream.consumer_info("crm-feed").await.is_ok()
    })
    .await;
    let data = r#"{"customer":9007199254740993,"sum":0.10000000000000000001,"pay":[{"Card-Number":"4111"}]}"#;
    let first =
        format!(r#"{{"id":9007199254740993,"at":"2026-03-01T09:30:00.5+05:45","data":{data}}}"#);
    let second = r#"{"id":9007199254740992,"at":"2026-02-28t23:00:00-08:00","data":{}}"#.to_owned();
    let third = json!({"id": 3, "data": {"customer": "x".repeat(5000)}}).to_string();
    send(
        &world,
        "jobs.Invoice",
        &[
            first.clone(),
            first,
            second,
            third,
            r#"{"card-number":"4111""#.into(),
        ],
    )
    .await;

    let events = journaled(&world, 4).await;
    assert_eq!(events[0]["entity"], "Invoice");
    assert_eq!(
        events[0]["fields"].to_string(),
        r#"{"customer":9007199254740993,"sum":0.10000000000000000001,"pay":[{}]}"#
    );
    assert_eq!(
        column(&events[..2], "/commitTimestamp"),
        json!(["2026-03-01T03:45:00.500Z", "2026-03-01T07:00:00.000Z"])
    );
    assert_eq!(
        column(&events[..2], "/sequenceKey"),
        json!(["9007199254740993", "feed"])
    );
    assert_eq!(events[2]["sequenceKey"].as_str().unwrap().len(), 32);
    assert_eq!(
        (&events[3]["incomplete"], &events[3]["raw"]),
        (&json!("undecodable"), &Value::Null)
    );
    emptied(&world).await;
}

#[tokio::test]
async fn unreadable_messages_become_cases_that_hold_nothing_up_and_can_be_repaired() {
    let nats = Nats::with_config("max_payload: 5MB", "").await;
    let world = World::with(Default::default(), nats, &format!("{QUEUE}\n{ROUTE}")).await;
    jobs(&world, WorkQueue).await;
    let nested = |depth| {
        format!(
            r#"{{"recordType":"Job","message":{{"n":{}{}}}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    let bad = [
        ("hunter2 is no JSON".to_owned(), "not JSON"),
        (String::new(), "not JSON"),
        (
            r#"{"message": {"a": "hunter2"}}"#.to_owned(),
            "recordType\\\" is missing",
        ),
        (
            r#"{"recordType": "Job", "message": "hunter2"}"#.to_owned(),
            "not a JSON object",
        ),
        (
            r#"{"recordType": "a\u001b[2J", "message": {}}"#.to_owned(),
            "not one line",
        ),
        (nested(63), "nested more than 64"),
        (nested(100_000), "nested more than 64"),
        (
            json!({"recordType": "Job", "message": {"n": "x".repeat(4 << 20)}}).to_string(),
            "over the limit of 4 MiB",
        ),
    ];
    send(&world, "jobs.new", &bad.clone().map(|(message, _)| message)).await;
    send(&world, "jobs.new", &[nested(62)]).await;
    let handoff = world.run();
    world.receiver.wait_for(1).await;
    emptied(&world).await;

    let events = journaled(&world, 9).await;
    for ((_, why), event) in bad.iter().zip(&events) {
        assert!(
            event["problem"].to_string().contains(why),
            "{why}: {}",
            event["problem"]
        );
        assert!(
            event["raw"].as_str().unwrap().len() < 100_000
                && event["sequenceKey"] == event["eventKey"]
        );
    }
    let list = async || world.handoff(&["hospital", "list", "--json"]).await.json();
    let cases = eventually_some("8 cases", async || {
        Some(list().await).filter(|cases| !cases[7].is_null())
    })
    .await;
    let repair = [
        "hospital",
        "repair",
        &cases[0]["id"].to_string(),
        "--file",
        "mended.json",
        "--yes",
    ];
    world.write("mended.json", r#"{"entity": "Job", "fields": {"n": 1}}"#);
    world.handoff(&repair).await.success();
    let delivered = world.receiver.wait_for(2).await;
    assert_eq!(
        (&delivered[1]["entity"], &delivered[1]["fields"]),
        (&json!("Job"), &json!({"n": 1}))
    );
    assert!(!handoff.log().contains("hunter2"));
}

#[tokio::test]
async fn a_message_whose_envelope_outgrows_the_servers_limit_is_delivered_whole() {
    let world = World::new(&format!("{QUEUE}\n{ROUTE}")).await;
    jobs(&world, WorkQueue).await;
    let text = "x".repeat((1 << 20) - 100);
    send(
        &world,
        "jobs.new",
        &[json!({"recordType": "Job", "message": {"n": text}}).to_string()],
    )
    .await;
    let _handoff = world.run();
    assert!(world.receiver.wait_for(1).await[0]["fields"]["n"] == text);
}

#[tokio::test]
async fn unacknowledged_messages_are_not_journaled_again_after_the_server_forgets_their_ids() {
    let mut world = World::new("").await;
    let proxy = Proxy::start(&world.nats, |subject| subject.starts_with("$JS.ACK.")).await;
    world.configure(&through(&proxy, QUEUE));
    jobs(&world, WorkQueue).await;
    send(&world, "jobs.new", &numbered(1..=3)).await;
    let mut edge = world.edge();
    eventually("the first acknowledgement", async || proxy.is_holding()).await;
    assert_eq!(numbers(&world, 3).await, json!([1, 2, 3]));
    crash(&world, &mut edge).await;
    let journal = world.nats.stream("crm-journal").await;
    journal.purge().filter("crm.journal.>").await.unwrap();
    world.nats.restart().await;

    world.configure(QUEUE);
    let _edge = world.edge();
    send(&world, "jobs.new", &numbered([4])).await;
    emptied(&world).await;
    assert_eq!(numbers(&world, 1).await, json!([4]));
}

#[tokio::test]
async fn order_holds_when_a_stale_pull_swallows_messages() {
    let world = World::new(QUEUE).await;
    jobs(&world, WorkQueue).await;
    send(&world, "jobs.new", &numbered([1])).await;
    let mut edge = world.edge();
    emptied(&world).await;

    // As the last pull of an edge that has lost its lease would.
    edge.freeze();
    let stream = world.nats.stream("JOBS").await;
    let consumer = async || stream.consumer_info("crm-feed").await.unwrap();
    eventually("the edge's pull to expire", async || {
        consumer().await.num_waiting == 0
    })
    .await;
    send(&world, "jobs.new", &numbered(2..=5)).await;
    let client = world.nats.client().await;
    let mut stale = client.subscribe("stale").await.unwrap();
    client
        .publish_with_reply(
            "$JS.API.CONSUMER.MSG.NEXT.JOBS.crm-feed",
            "stale",
            "1".into(),
        )
        .await
        .unwrap();
    stale.next().await.unwrap();
    edge.thaw();
    emptied(&world).await;
    assert_eq!(numbers(&world, 5).await, json!([1, 2, 3, 4, 5]));
}

#[tokio::test]
async fn order_holds_when_the_streams_leader_dies() {
    let mut world = World::with(Default::default(), Nats::cluster().await, QUEUE).await;
    let mut stream = jobs(&world, WorkQueue).await;
    let leader = stream
        .info()
        .await
        .unwrap()
        .cluster
        .clone()
        .unwrap()
        .leader
        .unwrap();
    send(&world, "jobs.new", &numbered(1..=250)).await;
    let dying: usize = leader.trim_start_matches('n').parse().unwrap();
    let proxy = Proxy::start(&world.nats, |subject| subject.starts_with("$JS.ACK.")).await;
    world.configure(&format!(
        "{QUEUE}\nnats: {{url: '{}', replicas: 3}}",
        proxy.url()
    ));
    let edge = world.edge();
    eventually("the first acknowledgement", async || proxy.is_holding()).await;
    world.nats.nodes[dying].restart().await;
    proxy.release();
    assert_eq!(numbers(&world, 250).await, json!(Vec::from_iter(1..=250)));
    assert!(
        edge.log().matches("passed over").count() < 10,
        "the edge loses the messages of its own pulls"
    );
}

#[tokio::test]
async fn it_waits_for_its_stream_and_reads_a_new_one_from_the_start() {
    let mut world = World::new(QUEUE).await;
    let mut edge = world.edge();
    edge.logged("stream JOBS does not exist").await;
    let mut config = jobs(&world, Limits).await.cached_info().config.clone();
    send(&world, "jobs.new", &numbered(1..=2)).await;
    journaled(&world, 2).await;

    config.description = Some("changed, but the same stream".to_owned());
    world
        .nats
        .jetstream()
        .await
        .update_stream(config)
        .await
        .unwrap();
    crash(&world, &mut edge).await;
    world.nats.restart().await;
    let _edge = world.edge();
    send(&world, "jobs.new", &numbered([3])).await;
    assert_eq!(numbers(&world, 3).await, json!([1, 2, 3]));

    world
        .nats
        .jetstream()
        .await
        .delete_stream("JOBS")
        .await
        .unwrap();
    jobs(&world, Limits).await;
    send(&world, "jobs.new", &numbered(4..=8)).await;
    assert_eq!(numbers(&world, 8).await, json!([1, 2, 3, 4, 5, 6, 7, 8]));
    assert!(world.problem("data-lost").await.contains("after number 3"));
}

#[tokio::test]
async fn a_wider_filter_takes_what_the_old_one_left_and_nothing_twice() {
    for retention in [Limits, WorkQueue] {
        let world = World::new(&QUEUE.replace("JOBS", "JOBS, subject: jobs.odd")).await;
        jobs(&world, retention).await;
        for n in 1..=5 {
            send(
                &world,
                ["jobs.even", "jobs.odd"][n as usize % 2],
                &numbered([n]),
            )
            .await;
        }
        let mut edge = world.edge();
        assert_eq!(numbers(&world, 3).await, json!([1, 3, 5]));
        crash(&world, &mut edge).await;

        world.configure(&format!("{QUEUE}\njournal: {{dedupe_window: 1s}}"));
        let _edge = world.edge();
        send(&world, "jobs.odd", &numbered([7])).await;
        assert_eq!(numbers(&world, 6).await, json!([1, 3, 5, 2, 4, 7]));
    }
}

#[tokio::test]
async fn handoffs_own_streams_and_mistakes_in_a_disabled_source_are_refused() {
    let world = World::new("").await;
    for (source, why) in [
        ("queue: {stream: crm-journal}", "Handoff's own"),
        ("queue: {stream: KV_crm-state}", "Handoff's own"),
        (
            "queue: {stream: JOBS}, enabled: false, id: '.a |'",
            "handoff.yaml:1:",
        ),
    ] {
        world.configure(&format!("sources: {{feed: {{{source}}}}}"));
        let output = world.handoff(&["run"]).await;
        assert!(
            output.code == Some(2) && output.stderr.contains(why),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn what_is_not_enabled_does_not_run_and_needs_no_variables() {
    let world = World::new(
        "sources:
  feed: {queue: {stream: JOBS}}
  idle: {queue: {stream: JOBS}, enabled: false}
  secret: {poll: {http: {url: '${HANDOFF_TEST_UNSET}'}}, enabled: false}
routes:
  out: {from: [feed, idle], to: {http: {url: $RECEIVER/out}}}
  stopped: {from: [feed], to: {http: {url: $RECEIVER/stopped}}, enabled: false}",
    )
    .await;
    let mut stream = jobs(&world, Limits).await;
    send(&world, "jobs.new", &numbered(1..=3)).await;
    let mut handoff = world.run();
    world.receiver.wait_for(3).await;
    handoff.terminate().await;
    assert_eq!(stream.info().await.unwrap().state.consumer_count, 1);
    assert_eq!(
        world
            .receiver
            .requests()
            .iter()
            .map(|request| &request.path)
            .collect::<Vec<_>>(),
        ["/out"; 3]
    );
}

#[tokio::test]
async fn a_stream_that_has_lost_its_tail_and_grown_again_loses_no_new_message() {
    let mut world = World::new(QUEUE).await;
    jobs(&world, Limits).await;
    send(&world, "jobs.new", &numbered([1])).await;
    world.nats.nodes[0].back_up().await;
    let mut edge = world.edge();
    send(&world, "jobs.new", &numbered(2..=3)).await;
    journaled(&world, 3).await;
    assert!(edge.terminate().await.success());

    world.nats.kill();
    let store = world.nats.nodes[0].store();
    let [now, then] =
        ["store", "copy"].map(|it| store.with_file_name(it).join("jetstream/$G/streams/JOBS"));
    std::fs::remove_dir_all(&now)
        .and_then(|()| std::fs::rename(then, now))
        .unwrap();
    world.nats.restart().await;
    send(&world, "jobs.new", &numbered(4..=6)).await;
    let _edge = world.edge();
    assert_eq!(numbers(&world, 6).await, json!([1, 2, 3, 4, 5, 6]));
}

async fn limit_jobs(world: &World, limit: impl Fn(&mut async_nats::jetstream::stream::Config)) {
    let mut config = jobs(world, Limits).await.cached_info().config.clone();
    limit(&mut config);
    let jetstream = world.nats.jetstream().await;
    jetstream.update_stream(config).await.unwrap();
}

#[tokio::test]
async fn messages_that_the_streams_limits_drop_are_reported_until_that_is_dismissed() {
    let world = World::new(&format!("{QUEUE}\nnotify: {{url: $RECEIVER}}")).await;
    limit_jobs(&world, |config| config.max_messages = 10).await;
    // The first five are gone before the source begins, which is no loss.
    send(&world, "jobs.new", &numbered(1..=15)).await;
    let mut edge = world.edge();
    journaled(&world, 10).await;
    assert!(edge.terminate().await.success());
    assert_eq!(world.losses().await, [] as [Value; 0]);

    send(&world, "jobs.new", &numbered(16..=65)).await;
    let port = Port::reserve();
    let mut edge = Process::spawn(
        world
            .command("handoff-edge")
            .args(["--listen", &port.to_string()]),
    );
    let gone = "messages 16 to 55 of stream JOBS (up to 40)";
    edge.logged(&format!("source feed lost {gone}")).await;
    journaled(&world, 20).await;
    let notification = world.receiver.wait_for(1).await.remove(0);
    assert!(notification["text"].as_str().unwrap().contains(gone));
    assert!(world.problem("data-lost").await.contains(gone));
    eventually("the metric", async || {
        let metrics = http_client().get(format!("http://{port}/metrics")).send();
        let metrics = metrics.await.unwrap().text().await.unwrap();
        metrics.contains("handoff_losses{kind=\"source\",owner=\"feed\"} 1")
    })
    .await;

    let dismissed = world.handoff(&["losses", "dismiss", "--yes"]).await;
    assert!(dismissed.success().contains(gone));
    assert!(edge.terminate().await.success());
    let _edge = world.edge();
    send(&world, "jobs.new", &numbered([66])).await;
    journaled(&world, 21).await;
    assert_eq!(world.losses().await, [] as [Value; 0]);
}

#[tokio::test]
async fn messages_that_have_all_gone_are_reported_with_no_later_one_to_show_the_gap() {
    let world = World::new(QUEUE).await;
    let stream = jobs(&world, WorkQueue).await;
    send(&world, "jobs.new", &numbered([1])).await;
    let mut edge = world.edge();
    emptied(&world).await;
    assert!(edge.terminate().await.success());
    send(&world, "jobs.new", &numbered(2..=4)).await;
    stream.purge().await.unwrap();

    world
        .edge()
        .logged("lost messages 2 to 4 of stream JOBS")
        .await;
}

#[tokio::test]
async fn other_subjects_are_a_possible_loss_only_once_they_have_left_unseen() {
    let world = World::new("sources: {feed: {queue: {stream: JOBS, subject: jobs.a}}}").await;
    limit_jobs(&world, |config| config.max_messages = 10).await;
    let mut edge = world.edge();
    for number in 1..=4 {
        send(&world, "jobs.b", &numbered(1..=4)).await;
        send(&world, "jobs.a", &numbered([number])).await;
        journaled(&world, number as usize).await;
    }
    assert!(edge.terminate().await.success());
    assert_eq!(world.losses().await, [] as [Value; 0]);

    send(&world, "jobs.a", &numbered([5])).await;
    send(&world, "jobs.b", &numbered(1..=12)).await;
    let lost = "lost any with its subject among messages 21 to 23";
    world.edge().logged(lost).await;
}

#[tokio::test]
async fn messages_wait_until_an_excluded_name_has_matched_a_key() {
    let source = "{queue: {stream: JOBS}, exclude: [fødselsnummer], exclude_if_present: [pin]}";
    let world = World::new(&format!("sources: {{feed: {source}}}")).await;
    jobs(&world, WorkQueue).await;
    send(&world, "jobs.new", &numbered([1])).await;
    let mut edge = world.edge();
    edge.logged("which no message has had as a key").await;
    assert!(super::rig::journal(&world).await.is_empty());

    let secret =
        r#"{"recordType": "Job", "message": {"n": "\ud83d", "FØDSELSNUMMER": 1, "pin": NaN}}"#;
    send(&world, "jobs.new", &[secret.to_owned()]).await;
    let fields = column(&journaled(&world, 2).await, "/fields");
    assert_eq!(fields, json!([{"n": 1}, {"n": "\u{fffd}"}]));
    crash(&world, &mut edge).await;
    send(&world, "jobs.new", &numbered([3])).await;
    let _edge = world.edge();
    assert_eq!(journaled(&world, 3).await[2]["fields"], json!({"n": 3}));
}
