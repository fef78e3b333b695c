//! The console's pages among many cases and many events.

use std::time::Instant;

use async_nats::jetstream::Context;
use futures_util::future::join_all;
use handoff_core::keys;
use serde_json::{Map, Value};

use crate::rig::{self, SHARDS};
use crate::speed::{self, HTTP};
use crate::support::{Process, Reply, World, eventually, eventually_some, http_client};

const ROUNDS: usize = 5;
const WRITES_AT_ONCE: usize = 500;

/// For each page, the longest of five answers in milliseconds. `search` is the time until a search of
/// the whole journal has its result.
pub async fn pages(cases: usize, events: usize) -> Value {
    let world = crowded(cases, events).await;
    let console = Process::spawn(
        world
            .command("handoff")
            .args(["console", "--listen=127.0.0.1:0"]),
    );
    let link = eventually_some("the link", async || {
        console.stdout().strip_suffix('\n').map(str::to_owned)
    })
    .await;
    let (url, token) = link.split_once("/sign-in?token=").unwrap();
    let get = async |path: &str| {
        let began = Instant::now();
        let request = http_client().get(format!("{url}{path}")).bearer_auth(token);
        let response = request.send().await.unwrap().error_for_status().unwrap();
        let status = response.status();
        response.bytes().await.unwrap();
        (began.elapsed().as_millis() as u64, status)
    };

    let mut results = Map::new();
    results.insert("first".to_owned(), get("/cases").await.0.into());
    let (last_page, case) = (
        format!("/cases?page={cases}"),
        format!("/cases/{}", cases / 2),
    );
    let record = format!("/records?q={}", record_id(7));
    for (name, path) in [
        ("overview", "/"),
        ("hospital", &last_page),
        ("filtered", "/cases?error=NO+GOOD"),
        ("case", &case),
        ("record", &record),
        ("route", "/routes/r0"),
        ("source", "/sources/accounts"),
        ("csv", "/api/v1/cases.csv"),
    ] {
        let mut longest = 0;
        for _ in 0..ROUNDS {
            longest = longest.max(get(path).await.0);
        }
        results.insert(name.to_owned(), longest.into());
    }
    let began = Instant::now();
    let search = format!("/api/v1/events?q={}", event_key(events - 1));
    while get(&search).await.1 == 202 && began.elapsed().as_secs() < 600 {}
    results.insert(
        "search".to_owned(),
        (began.elapsed().as_millis() as u64).into(),
    );
    results.insert("mib".to_owned(), rig::peak_mib(console.id()).into());
    results.into()
}

fn record_id(number: usize) -> String {
    format!("001000{number:09}AAA")
}

fn event_key(number: usize) -> String {
    format!("{number:032x}")
}

/// One real case, and then copies of it and of its event for other records. Workers would take long to make so many.
async fn crowded(cases: usize, events: usize) -> World {
    let world = speed::backlog(1, 1, HTTP, 1).await;
    world.receiver.respond(|request| {
        Reply::status(422).body(format!(
            "{}: {}",
            request.json["recordId"],
            "no good ".repeat(25)
        ))
    });
    let mut worker = world.worker();
    let bucket = rig::stream(&world, "KV_crm-cases").await;
    eventually("a case", async || {
        bucket.get_info().await.unwrap().state.messages == 1
    })
    .await;
    worker.terminate().await;

    let last = async |stream: &str, subject: &str| {
        let stream = rig::stream(&world, stream).await;
        let message = stream
            .get_last_raw_message_by_subject(subject)
            .await
            .unwrap();
        String::from_utf8(message.payload.to_vec()).unwrap()
    };
    let case = last("KV_crm-cases", "$KV.crm-cases.>").await;
    let real: Value = case.parse().unwrap();
    let [real_record, real_key] = ["recordId", "eventKey"].map(|key| real[key].as_str().unwrap());
    let event = last("crm-journal", "crm.journal.>").await;
    let parked = last(
        "crm-hospital",
        &format!("crm.hospital.r0.*.{}", keys::digest([real_record])),
    )
    .await;
    // Each record has five events.
    let copy = |text: &str, number: usize| {
        let record = record_id(number % (events / 5));
        let text = text
            .replace(real_record, &record)
            .replace(real_key, &event_key(number));
        (
            keys::shard(&record, SHARDS as u32),
            keys::digest([record.as_str()]),
            text,
        )
    };

    let jetstream = world.nats.jetstream().await;
    let hospital = rig::stream(&world, "crm-hospital").await;
    let first_id = hospital.get_info().await.unwrap().state.last_sequence as usize + 1;
    publish(&jetstream, events, |number| {
        let (shard, _, text) = copy(&event, number);
        (format!("crm.journal.{shard}.accounts.Account"), text)
    })
    .await;
    publish(&jetstream, cases, |number| {
        let (shard, hash, text) = copy(&parked, number);
        (format!("crm.hospital.r0.{shard}.{hash}"), text)
    })
    .await;
    publish(&jetstream, cases, |number| {
        let (shard, _, text) = copy(&case, number);
        let (id, mut case) = (first_id + number, text.parse::<Value>().unwrap());
        (case["id"], case["shard"]) = (id.into(), shard.into());
        (format!("$KV.crm-cases.r0.{shard}.{id}"), case.to_string())
    })
    .await;
    world
}

/// `message` gives the subject and the payload of each, by its number.
async fn publish(jetstream: &Context, count: usize, message: impl Fn(usize) -> (String, String)) {
    for first in (0..count).step_by(WRITES_AT_ONCE) {
        let mut acks = Vec::new();
        for (subject, payload) in (first..count.min(first + WRITES_AT_ONCE)).map(&message) {
            acks.push(
                jetstream
                    .publish(subject, payload.into())
                    .await
                    .unwrap()
                    .into_future(),
            );
        }
        assert!(join_all(acks).await.iter().all(Result::is_ok));
    }
}
