//! The HTTP and NATS targets, and notifications.

use std::time::{Duration, Instant};

use async_nats::jetstream::stream;
use handoff_sim::Change;
use serde_json::{Value, json};

use super::{account, cases, configured, running};
use crate::support::{Nats, Receiver, Reply, World, eventually, eventually_some};

const NASTY: &str = "a/../b?c=d&e#f %41 'x\" 😀";

fn accounts(world: &World, names: impl IntoIterator<Item = impl AsRef<str>>) {
    world
        .sim
        .transaction(
            names
                .into_iter()
                .map(|name| Change::create("Account", json!({"Name": name.as_ref()}))),
        )
        .unwrap();
}

#[tokio::test]
async fn values_stay_text_in_urls_and_headers() {
    let http = "url: '$RECEIVER/c/{{ .fields.Name }}?q={{ .fields.Name }}', method: PUT, headers: {X-Type: '{{ .fields.Type // 0 }}'}, \
                auth: {basic: {user: u, password: p}}, signing_secret: whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";
    let (world, _handoff) = running(&format!("to: {{http: {{{http}}}}}"), "").await;
    accounts(&world, [NASTY, ".."]);
    world
        .sim
        .create("Account", json!({"Name": "ok", "Type": "a\r\nX-Evil: 1"}))
        .unwrap();
    cases(&world, "permanent_error", 2).await;
    world.receiver.wait_for(1).await;
    let [sent] = &world.receiver.requests()[..] else {
        panic!("a refused value was sent")
    };
    let escaped = "a%2F..%2Fb%3Fc%3Dd%26e%23f%20%2541%20%27x%22%20%F0%9F%98%80";
    assert_eq!(
        (sent.method.as_str(), &sent.path),
        ("PUT", &format!("/c/{escaped}?q={escaped}"))
    );
    assert_eq!(sent.header("authorization"), Some("Basic dTpw"));
    assert_eq!(sent.header("webhook-id"), sent.header("idempotency-key"));
    assert_eq!(
        sent.header("handoff-correlation-id"),
        sent.json["correlationId"].as_str()
    );
    assert!(sent.header("webhook-signature").unwrap().starts_with("v1,"));
}

#[tokio::test]
async fn an_event_cannot_choose_the_server() {
    for (to, cause) in [
        (
            "http: {url: 'http://{{ .fields.Website }}/x'}",
            "cannot choose the scheme",
        ),
        (
            "http: {url: $RECEIVER, requests: [{when: true, url: 'http://127.0.0.2:9/x'}]}",
            "same scheme, host and port",
        ),
        ("nats: {subject: '{{ .entity }}.x'}", "first part"),
        ("nats: {subject: 'crm.{{ .entity }}.x'}", "Handoff's own"),
    ] {
        let refused = configured(&format!("to: {{{to}}}"), "")
            .await
            .handoff(&["check"])
            .await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_call_that_times_out_is_not_repeated_under_review() {
    let route =
        "to: {http: {url: $RECEIVER, timeout: 1s, on_unknown: review}}, on_failure: collapse";
    let (world, _handoff) = running(route, "").await;
    world
        .receiver
        .respond(|_| Reply::ok().after(Duration::from_secs(60)));
    let id = account(&world, "slow");
    world.sim.update(&id, json!({"Name": "next"})).unwrap();
    eventually("the next change to be parked", async || {
        cases(&world, "manual_review", 1).await[0]["parkedBehind"] == 1
    })
    .await;
    assert_eq!(world.receiver.requests().len(), 1);
}

/// Commits 16 changes at once to a route with these limits, whose target takes `hold` to answer.
/// Gives how long after the commit each arrived.
async fn arrivals(limits: &str, hold: Duration) -> Vec<Duration> {
    let (world, handoff) =
        running(&format!("to: {{http: {{url: $RECEIVER, {limits}}}}}"), "").await;
    // A worker that is still starting would space the calls out, with or without a limit.
    handoff.owning("8 of 8").await;
    account(&world, "first");
    world.receiver.wait_for(1).await;

    world.receiver.respond(move |_| Reply::ok().after(hold));
    let committed = Instant::now();
    accounts(&world, ["a"; 16]);
    world.receiver.wait_for(1 + 16).await;
    world.receiver.requests()[1..]
        .iter()
        .map(|request| request.arrived - committed)
        .collect()
}

#[tokio::test]
async fn a_concurrency_limit_is_reached_and_holds_across_shards() {
    let hold = Duration::from_millis(400);
    let arrivals = arrivals("concurrency: 3", hold).await;
    // No call is answered within `hold`, so calls that arrive closer than that are in flight together.
    let has_in_flight = |calls: usize| {
        arrivals
            .windows(calls)
            .any(|run| run[calls - 1] - run[0] < hold)
    };
    assert!(has_in_flight(3), "the limit was not used: {arrivals:?}");
    assert!(!has_in_flight(4), "the limit was exceeded: {arrivals:?}");
}

#[tokio::test]
async fn a_rate_limit_holds_across_shards_and_allows_no_burst() {
    // A fifth of a second, less the little that the limiter allows for late timers.
    let spacing = Duration::from_millis(195);
    let arrivals = arrivals("rate: 5/s", Duration::ZERO).await;
    // Measured from the commit, a slow machine can only make a call later.
    for (earlier_calls, arrival) in (0..).zip(&arrivals) {
        assert!(*arrival >= spacing * earlier_calls, "{arrivals:?}");
    }
}

/// Sends 40 good events and a bad one in batches, and gives the names in each request with its status.
async fn batched(batch: &str, responder: fn(&[Value]) -> Reply) -> Vec<(Vec<Value>, u16)> {
    let world = configured(
        &format!("to: {{http: {{url: $RECEIVER, batch: {batch}}}}}, transform: .fields.Name"),
        "",
    )
    .await;
    world
        .receiver
        .respond(move |request| responder(request.json["items"].as_array().unwrap()));
    let _handoff = world.run();
    world.subscribed(1).await;
    accounts(
        &world,
        (0..41).map(|number| {
            if number == 20 {
                "bad".to_owned()
            } else {
                number.to_string()
            }
        }),
    );
    cases(&world, "permanent_error", 1).await;
    eventually_some("every good event", async || {
        let requests = world.receiver.requests();
        let sent: Vec<_> = requests
            .iter()
            .map(|request| {
                (
                    request.json["items"].as_array().unwrap().clone(),
                    request.status,
                )
            })
            .collect();
        let applied = sent
            .iter()
            .filter(|(_, status)| *status == 200)
            .flat_map(|(names, _)| names)
            .filter(|name| *name != "bad");
        let mut applied: Vec<usize> = applied
            .map(|name| name.as_str().unwrap().parse().unwrap())
            .collect();
        applied.sort_unstable();
        assert!(
            applied.is_sorted_by(|a, b| a < b),
            "an event was applied twice"
        );
        (applied.len() == 40).then_some(sent)
    })
    .await
}

#[tokio::test]
async fn one_bad_item_of_a_batch_is_one_case() {
    let each = |names: &[Value]| {
        Reply::ok().json(
            names
                .iter()
                .map(|name| json!({"ok": name != "bad"}))
                .collect(),
        )
    };
    let sent = batched(
        "{body: '{items: .}', results: 'map({status: (if .ok then 200 else 400 end)})'}",
        each,
    )
    .await;
    assert!(
        sent.len() < 41 && sent.iter().flat_map(|(names, _)| names).count() == 41,
        "{sent:?}"
    );
}

#[tokio::test]
async fn a_bad_value_in_a_batchs_answer_costs_no_other_event() {
    let each = |names: &[Value]| {
        let result = |name: &Value| match name == "bad" {
            true => r#"{"error": NaN}"#,
            false => r#"{"note": "cut \ud83d"}"#,
        };
        let results = Vec::from_iter(names.iter().map(result));
        Reply::ok().body(format!("[{}]", results.join(",")))
    };
    let batch = "{body: '{items: .}', results: 'map({status: (if .error then 400 else 200 end)})'}";
    batched(batch, each).await;
}

#[tokio::test]
async fn the_culprit_of_a_refused_batch_is_found() {
    let whole = |names: &[Value]| {
        Reply::status(if names.contains(&json!("bad")) {
            400
        } else {
            200
        })
    };
    assert!(
        batched("{body: '{items: .}'}", whole)
            .await
            .contains(&(vec![json!("bad")], 400))
    );
}

#[tokio::test]
async fn the_nats_target_waits_for_its_stream_and_keeps_values_in_one_token() {
    let route =
        "to: {nats: {subject: 'out.{{ .fields.Name }}'}}, retry: {first: 200ms, max: 200ms}";
    let (world, _handoff) = running(route, "").await;
    account(&world, "a.b >");
    cases(&world, "retryable_error", 1).await;
    let settings = stream::Config {
        name: "OUT".into(),
        subjects: vec!["out.*".into()],
        ..Default::default()
    };
    let out = world
        .nats
        .jetstream()
        .await
        .create_stream(settings)
        .await
        .unwrap();
    let message = eventually_some("the message", async || out.get_raw_message(1).await.ok()).await;
    assert_eq!(message.subject.as_str(), "out.a%2Eb%20%3E");
    assert!(message.headers.get("Nats-Msg-Id").is_some());
    assert_eq!(
        serde_json::from_slice::<Value>(&message.payload).unwrap()["fields"]["Name"],
        "a.b >"
    );
}

#[tokio::test]
async fn trouble_reaches_the_chat_in_a_few_messages() {
    let chat = Receiver::start().await;
    let world = World::new(&format!(
        "sources: {{accounts: {{topic: /data/AccountChangeEvent}}}}\nnotify: {{url: {}, format: json, every: 3s}}\n\
         routes: {{erp: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}}}}}",
        chat.url()
    ))
    .await;
    let heard = |kind: &str| -> u64 {
        let items = chat
            .accepted()
            .into_iter()
            .flat_map(|message| message["news"]["items"].as_array().unwrap().clone());
        items
            .filter(|item| item["kind"] == kind)
            .map(|item| item["count"].as_u64().unwrap())
            .sum()
    };
    let mut handoff = world.run();
    world.subscribed(1).await;
    world.receiver.respond(|_| Reply::status(503));
    accounts(&world, ["private"; 300]);
    eventually("a notification of the outage", async || {
        heard("breakerOpened") == 1
    })
    .await;
    world
        .receiver
        .respond(|request| Reply::status(400).body(&request.body));
    eventually("a notification of every case", async || {
        heard("casesOpened") == 300 && heard("breakerClosed") >= 1
    })
    .await;
    let messages = chat.accepted();
    assert!(
        messages.len() < 30 && !json!(messages).to_string().contains("private"),
        "{messages:?}"
    );
    assert!(
        messages
            .iter()
            .any(|message| message["text"].as_str().unwrap().contains("correlation id"))
    );

    handoff.terminate().await;
    account(&world, "missed");
    world.sim.expire_events(0);
    let _handoff = world.run();
    eventually("a notification of the lost position", async || {
        heard("positionLost") == 1
    })
    .await;
}

#[tokio::test]
async fn the_nats_target_can_be_another_server() {
    let other = Nats::start().await;
    let settings = stream::Config {
        name: "OUT".into(),
        subjects: vec!["out".into()],
        ..Default::default()
    };
    let out = other
        .jetstream()
        .await
        .create_stream(settings)
        .await
        .unwrap();
    let (world, _handoff) = running(
        &format!(
            "to: {{nats: {{subject: out, server: {{url: '{}'}}}}}}",
            other.url()
        ),
        "",
    )
    .await;
    let id = account(&world, "Acme");
    let message = eventually_some("the message", async || out.get_raw_message(1).await.ok()).await;
    assert_eq!(
        serde_json::from_slice::<Value>(&message.payload).unwrap()["recordId"],
        id
    );
}
