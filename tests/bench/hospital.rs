//! Operators' commands among many cases and many events.

use std::process::Stdio;
use std::time::{Duration, Instant};

use handoff_ops::hospital::{self, CaseIndex, Filter};
use serde_json::{Map, Value, json};

use crate::rig::{self, STDOUT};
use crate::rounded;
use crate::speed::{self, HTTP};
use crate::support::{Inspector, Reply, World};

/// Each command's time and peak, among this many cases and among a tenth of them.
pub async fn many_cases(most: usize) -> Value {
    let mut results = Map::new();
    for cases in [most / 10, most] {
        results.insert(cases.to_string(), among(cases).await);
    }
    results.into()
}

async fn among(cases: usize) -> Value {
    let world = speed::backlog(1, 1, HTTP, cases).await;
    // Each response is another, and as long as a case keeps.
    world.receiver.respond(|request| {
        let id = &request.json["recordId"];
        Reply::status(422).body(format!("{id}: {}", "no good ".repeat(125)))
    });
    let worker = world.worker();
    let bucket = rig::stream(&world, "KV_crm-cases").await;
    let opened = async || bucket.get_info().await.unwrap().state.messages as usize;
    rig::rate(cases, opened).await;

    let mut results = json!({
        "worker_mib_at_first": rig::peak_mib(worker.id()),
        "index_ms": index(&world).await,
        "status": measured(&world, "status").await,
        "list": measured(&world, "hospital list").await,
        "list_each": measured(&world, "hospital list --each").await,
        "list_json": measured(&world, "hospital list --json").await,
    });
    speed::counting(&world, |_| Some(Reply::ok()));
    let retry = measured(&world, "hospital retry --all --yes").await;
    let per_case = retry["seconds"].as_f64().unwrap() * 1000.0 / cases as f64;
    results["retry"] = retry;
    results["retry_ms_per_case"] = rounded(per_case, 2).into();
    results["worker_mib"] = rig::peak_mib(worker.id()).into();
    results
}

/// What a console waits for: the first reading, a page with its groups, a search by text, and one case.
async fn index(world: &World) -> Value {
    let Inspector { journal, .. } = Inspector::new(world).await;
    let index = CaseIndex::new(&journal);
    let page = async |error: Option<&str>| {
        let began = Instant::now();
        let filter = Filter {
            error: error.map(str::to_owned),
            ..Filter::default()
        };
        let matches = index.list(filter).await.unwrap();
        assert_eq!(matches.groups()[0].cases, matches.rows.len());
        (began.elapsed().as_millis() as u64, matches.rows[0].case.id)
    };
    let (first, id) = page(None).await;
    let (later, _) = page(None).await;
    let (by_text, _) = page(Some("NO GOOD")).await;
    let began = Instant::now();
    hospital::detail(&journal, id).await.unwrap();
    json!({"first": first, "page": later, "by_text": by_text, "case": began.elapsed().as_millis() as u64})
}

/// How long `events show` takes among this many events, which are the rows of a backfill. Also
/// the server's peak in storing them.
pub async fn search(events: usize) -> Value {
    let world = rig::world(1, 0, STDOUT, "backfill").await;
    let source = "{topic: /data/ChangeEvents, objects: [Product2], start: backfill}";
    world.configure(&format!("sources: {{all: {source}}}"));
    world.sim.set_api_usage(0, 1_000_000);
    let fields = json!({"Name": "Anvil", "Description": "heavy ".repeat(40)});
    let long_ago = "2020-01-01T00:00:00Z".parse().unwrap();
    world
        .sim
        .seed("Product2", events, fields.clone(), long_ago)
        .unwrap();
    let edge = world.edge();
    world.subscribed(1).await;
    let id = world.sim.create("Product2", fields).unwrap();
    let journal = rig::stream(&world, "crm-journal").await;
    rig::rate(events + 1, async || {
        rig::stored(&journal, "crm.journal.>").await
    })
    .await;
    drop(edge);
    let server_mib = rig::peak_mib(world.nats.nodes[0].process.id());

    let found = world
        .handoff(&["events", "show", &id, "--json"])
        .await
        .json();
    let mut results = Map::from_iter([("nats_server_mib".to_owned(), server_mib.into())]);
    for by in ["recordId", "eventKey", "correlationId"] {
        let text = found["events"][0][by].as_str().unwrap();
        let searched = measured(&world, &format!("events show {text}")).await;
        results.insert(by.to_owned(), searched["seconds"].clone());
    }
    results.into()
}

/// Runs a command, which must succeed. Its peak is the last that was seen while it ran.
pub async fn measured(world: &World, line: &str) -> Value {
    let began = Instant::now();
    let mut command = world.command("handoff");
    command.args(line.split(' '));
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = quiet.spawn().unwrap();
    let mut peak = 0.0;
    while let Some(mib) = rig::peak_while_running(child.id()) {
        peak = mib;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert!(child.wait().unwrap().success(), "{line} failed");
    json!({"seconds": rounded(began.elapsed().as_secs_f64(), 2), "mib": peak})
}
