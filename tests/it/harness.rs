//! The faults that the harness injects must be real, or tests that rely on them prove nothing.

use std::process::Command;

use async_nats::jetstream::stream;
use serde_json::json;

use crate::support::{Nats, Process, Receiver, Reply, eventually, eventually_some, http_client};

async fn keeps_a_message_through_a_restart(mut nats: Nats) {
    let config = stream::Config {
        name: "kept".into(),
        num_replicas: nats.nodes.len(),
        ..Default::default()
    };
    let jetstream = nats.jetstream().await;
    jetstream.create_stream(config).await.unwrap();
    jetstream
        .publish("kept", "hello".into())
        .await
        .unwrap()
        .await
        .unwrap();

    nats.kill();
    assert!(async_nats::connect(nats.url()).await.is_err());
    nats.restart().await;

    let jetstream = nats.jetstream().await;
    let stored = async || {
        jetstream
            .get_stream("kept")
            .await
            .ok()?
            .get_raw_message(1)
            .await
            .ok()
    };
    assert_eq!(
        eventually_some("the message", stored).await.payload,
        "hello"
    );
}

#[tokio::test]
async fn a_killed_server_restarts_on_its_port_and_store() {
    keeps_a_message_through_a_restart(Nats::start().await).await;
}

#[tokio::test]
async fn a_killed_cluster_restarts_on_its_ports_and_stores() {
    keeps_a_message_through_a_restart(Nats::cluster().await).await;
}

#[tokio::test]
async fn a_receiver_that_is_down_refuses_even_a_client_that_was_connected() {
    let mut receiver = Receiver::start().await;
    let client = http_client();
    let url = receiver.url();
    let post = async |n: u8| client.post(&url).json(&n).send().await;
    post(1).await.unwrap();
    receiver.down().await;
    assert!(post(2).await.is_err());
    receiver.up().await;
    receiver.respond(|_| Reply::status(429).header("retry-after", "3"));
    assert_eq!(post(3).await.unwrap().headers()["retry-after"], "3");

    assert_eq!(receiver.requests().len(), 2);
    assert_eq!(receiver.accepted(), [json!(1)]);
}

#[tokio::test]
async fn a_dropped_process_takes_its_children_with_it() {
    let mut parent = Process::spawn(
        Command::new("sh").args(["-c", "sleep 600 & echo $!; echo started >&2; wait"]),
    );
    parent.logged("started").await;
    let child = parent.stdout();
    let is_sleeping = async || {
        Process::run(Command::new("ps").args(["-o", "stat=", "-p", child.trim()]))
            .await
            .stdout
            .trim()
            .starts_with('S')
    };
    eventually("the child to start", is_sleeping).await;
    parent.kill();
    assert!(is_sleeping().await);
    drop(parent);
    eventually("the child to end", async || !is_sleeping().await).await;
}
