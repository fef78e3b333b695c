//! Apache Camel's capture, on the same simulator and server.

use std::process::Command;

use async_nats::jetstream::stream::Config;
use handoff_sim::{CLIENT_ID, CLIENT_SECRET};
use serde_json::{Value, json};

use crate::rig::{self, STDOUT};
use crate::rounded;
use crate::support::{Process, repository};

pub async fn capture(events: usize) -> Value {
    if let Err(excuse) = rig::fetch_peer("camel") {
        return excuse;
    }
    let world = rig::world(1, 0, STDOUT, "earliest").await;
    rig::create(&world, 0..events);
    let (handoff, handoff_mib) = rig::capture(&world, events).await;
    let settings = Config {
        name: "CAMEL".into(),
        subjects: vec!["camel.events".into()],
        ..Config::default()
    };
    let stream = world
        .nats
        .jetstream()
        .await
        .create_stream(settings)
        .await
        .unwrap();
    let camel = Process::spawn(
        Command::new("java")
            .arg("@tests/bench/camel/java.args")
            .current_dir(repository())
            .envs([
                ("LOGIN_URL", world.sim.login_url()),
                (
                    "PUBSUB_PORT",
                    world
                        .sim
                        .pubsub_url()
                        .rsplit(':')
                        .next()
                        .unwrap()
                        .to_owned(),
                ),
                ("CLIENT_ID", CLIENT_ID.to_owned()),
                ("CLIENT_SECRET", CLIENT_SECRET.to_owned()),
                ("NATS_URL", world.nats.url()),
            ]),
    );
    let rate = rig::rate(events, async || rig::stored(&stream, "camel.events").await).await;
    json!({
        "handoff": rounded(handoff, 0),
        "camel": rounded(rate, 0),
        "ratio": rounded(handoff / rate, 2),
        "handoff_mib": handoff_mib,
        "camel_mib": rig::peak_mib(camel.id()),
    })
}
