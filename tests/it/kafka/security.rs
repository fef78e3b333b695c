//! TLS, SASL and ACLs.

use std::fs;

use futures_util::future::join_all;
use serde_json::json;

use super::{new_topic, numbered, numbers};
use crate::support::{Kafka, Postgres, Topic, World};

/// The keys that reach the broker, in each way that it can be.
fn connections(kafka: &Kafka) -> [String; 5] {
    let file = |name| kafka.file(name).display().to_string();
    let sasl = |mechanism| {
        format!(
            "sasl: {{mechanism: {mechanism}, user: app, password: {}}}",
            Kafka::PASSWORD
        )
    };
    let trusting = |port| format!("brokers: ['{port}'], ca_file: '{}'", file("ca.crt"));
    [
        format!(
            "{}, cert_file: '{}', key_file: '{}'",
            trusting(&kafka.tls),
            file("client.crt"),
            file("client.key")
        ),
        format!("{}, {}", trusting(&kafka.sasl_tls), sasl("PLAIN")),
        format!("{}, {}", trusting(&kafka.sasl_tls), sasl("SCRAM-SHA-256")),
        format!("{}, {}", trusting(&kafka.sasl_tls), sasl("SCRAM-SHA-512")),
        format!(
            "brokers: ['{}'], tls: false, {}",
            kafka.sasl_plain,
            sasl("PLAIN")
        ),
    ]
}

#[tokio::test]
async fn messages_are_read_and_written_over_each_kind_of_connection() {
    let (from, to) = (new_topic(1).await, new_topic(1).await);
    from.send(numbered(0..1)).await;
    let (mut sources, mut routes) = (String::new(), String::new());
    for (n, keys) in connections(&from.kafka).iter().enumerate() {
        sources += &format!("\n  s{n}: {{kafka: {{{keys}, topic: {}}}}}", from.name);
        routes += &format!(
            "\n  r{n}: {{from: [s{n}], to: {{kafka: {{{keys}, topic: {}}}}}}}",
            to.name
        );
    }
    let world = World::new(&format!(
        "journal: {{shards: 1}}\nsources:{sources}\nroutes:{routes}"
    ))
    .await;
    let mut handoff = world.run();
    let written = to.read(5).await;
    let mut sources = Vec::from_iter(
        written
            .iter()
            .map(|it| it["value"]["source"].as_str().unwrap()),
    );
    sources.sort_unstable();
    assert_eq!(sources, ["s0", "s1", "s2", "s3", "s4"]);
    assert!(handoff.terminate().await.success());
}

/// What `handoff check` says of a source with these keys, which must fail.
async fn refusal(topic: &Topic, keys: String) -> String {
    let name = &topic.name;
    let world = World::new(&format!(
        "sources: {{feed: {{kafka: {{{keys}, topic: {name}}}}}}}"
    ))
    .await;
    let checked = world.handoff(&["check"]).await;
    assert_eq!(checked.code, Some(1), "{checked:?}");
    checked.stdout + &checked.stderr
}

#[tokio::test]
async fn a_wrong_password_and_an_untrusted_broker_are_refused_by_name() {
    let topic = new_topic(1).await;
    let kafka = &topic.kafka;
    fs::write(kafka.file("stranger.crt"), Postgres::authority().pem()).unwrap();
    let [_, plain, _, scram, without_tls] = connections(kafka);
    let trials = [
        (
            plain.replace(Kafka::PASSWORD, "s3cret-wrong"),
            "refuses the login",
        ),
        (
            scram.replace(Kafka::PASSWORD, "s3cret-wrong"),
            "refuses the login",
        ),
        (
            plain.replace("ca.crt", "stranger.crt"),
            "certificate verify failed",
        ),
        (
            plain.replace("127.0.0.1", "localhost"),
            "cannot reach Kafka",
        ),
        // A password goes only over TLS, unless the file says otherwise.
        (without_tls.replace("tls: false, ", ""), "SSL"),
    ];
    let said = join_all(trials.iter().map(|(keys, _)| refusal(&topic, keys.clone()))).await;
    for (said, (_, cause)) in said.iter().zip(&trials) {
        assert!(
            said.contains(cause) && !said.contains("s3cret"),
            "{cause}: {said}"
        );
    }
}

#[tokio::test]
async fn the_documented_acls_are_enough_and_capture_goes_on_without_the_group() {
    let (from, to) = (new_topic(1).await, new_topic(1).await);
    let (kafka, group) = (&from.kafka, &from.name);
    kafka.allow_limited("read", "topic", &from.name).await;
    let world = World::new(&format!(
        "journal: {{shards: 1}}\nsources: {{feed: {{kafka: {{{}, group: {group}}}}}}}\n\
         routes: {{out: {{from: [feed], transform: .fields, to: {{kafka: {{{}}}}}}}}}",
        from.keys_as("limited"),
        to.keys_as("limited"),
    ))
    .await
    .with_short_timers();
    let mut handoff = world.run();
    handoff
        .logged(&format!("this use of group {group}; capture goes on"))
        .await;
    from.send(numbered(0..1)).await;
    numbers(&world, 1).await;
    handoff
        .logged(&format!("this use of topic {}", to.name))
        .await;

    kafka.allow_limited("read", "group", group).await;
    kafka.allow_limited("write", "topic", &to.name).await;
    from.has_no_lag(group).await;
    assert_eq!(to.read(1).await[0]["value"], json!({"n": 0}));
    handoff.logged("consumer group: recovered").await;
}
