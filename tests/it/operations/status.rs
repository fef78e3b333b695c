use handoff_sim::{Change, StreamError};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{ERP, account, kinds, refuse_bad, started, status_when, yaml};
use crate::support::{Process, World, eventually};

fn command<'a>(status: &'a Value, kind: &str) -> &'a str {
    let problem = status["problems"]
        .as_array()
        .unwrap()
        .iter()
        .find(|problem| problem["kind"] == kind);
    problem.unwrap_or_else(|| panic!("no {kind} in {status:#}"))["command"]
        .as_str()
        .unwrap()
}

#[tokio::test]
async fn what_is_wrong_comes_first_with_a_command_that_works() {
    let off = "off: {from: [accounts], to: {stdout: {}}, enabled: false}";
    let mut world = World::new(&yaml(&format!("{ERP}, {off}"))).await;
    world.receiver.respond(refuse_bad);
    let mut handoff = started(&world).await;
    let status = status_when(&world, "all to be well", |status| kinds(status).is_empty()).await;
    assert_eq!(
        [&status["routes"][0]["state"], &status["routes"][1]["state"]],
        ["delivering", "stopped"]
    );
    assert_eq!(status["members"][1]["shards"], json!([0, 1, 2, 3]));

    account(&world, "bad");
    let status = status_when(&world, "a case", |status| kinds(status) == ["cases"]).await;
    let show: Vec<&str> = command(&status, "cases").split(' ').skip(1).collect();
    assert!(
        world
            .handoff(&show)
            .await
            .success()
            .contains("PERMANENT_ERROR")
    );

    world.receiver.down().await;
    for _ in 0..3 {
        account(&world, "good");
    }
    let is_waiting = |status: &Value| {
        kinds(status) == ["breaker-open", "cases"] && status["routes"][0]["backlog"] == 3
    };
    let status = status_when(&world, "an open breaker", is_waiting).await;
    assert!(
        status["routes"][0]["processingLagSeconds"]
            .as_f64()
            .unwrap()
            > 0.0
    );

    world.handoff(&["route", "pause", "erp"]).await.success();
    world
        .sim
        .faults(|faults| faults.refuse_subscriptions = Some(StreamError::ServiceUnavailable));
    world.sim.cut_streams();
    let status = status_when(&world, "a failing source", |status| {
        status["sources"][0]["state"] == "failing"
    })
    .await;
    assert_eq!(kinds(&status), ["stuck", "route-paused", "cases"]);
    assert_eq!(command(&status, "route-paused"), "handoff route resume erp");

    world.configure(&yaml(off));
    let status = world.handoff(&["status", "--json"]).await.json();
    assert_eq!(
        command(&status, "route-not-in-file"),
        "handoff route remove erp"
    );
    assert!(kinds(&status).contains(&"config-differs"));

    world.configure(&yaml(ERP));
    handoff.terminate().await;
    let text = world.handoff(&["status"]).await.success();
    let order = [
        "No edge",
        "$ handoff-edge",
        "4 shards (0-3)",
        "$ handoff-worker",
        "SOURCE",
        "erp shard:backlog",
    ];
    assert!(
        order
            .map(|part| text
                .find(part)
                .unwrap_or_else(|| panic!("no {part} in {text}")))
            .is_sorted(),
        "{text}"
    );

    world.nats.kill();
    assert_eq!(world.handoff(&["status"]).await.code, Some(1));
}

#[tokio::test]
async fn a_checkpoint_that_nears_72_hours_tops_the_list() {
    let world =
        World::new(&yaml(ERP).replace("ChangeEvent}", "ChangeEvent, start: earliest}")).await;
    world.sim.faults(|faults| faults.no_keepalives = true);
    let long_ago = Timestamp::now() - SignedDuration::from_mins(60 * 60 + 30);
    world
        .sim
        .commit(Change::create("Account", json!({"Name": "a"})).at(long_ago))
        .unwrap();
    let mut handoff = started(&world).await;
    world.receiver.wait_for(1).await;
    handoff.terminate().await;
    let status = world.handoff(&["status", "--json"]).await.json();
    assert_eq!(
        kinds(&status),
        ["old-checkpoint", "no-edge", "unowned-shards"]
    );
    let what = status["problems"][0]["what"].as_str().unwrap();
    assert!(
        what.contains("60h old") && what.contains("in 11h"),
        "{what}"
    );
}

#[tokio::test]
async fn a_filling_journal_names_the_route_that_holds_it() {
    let world = World::new(&yaml(ERP).replace("shards: 4", "shards: 4, max_bytes: 1MiB")).await;
    let _edge = world.edge();
    world.subscribed(1).await;
    for _ in 0..30 {
        world
            .sim
            .create(
                "Account",
                json!({"Name": "a", "Description": "x".repeat(20_000)}),
            )
            .unwrap();
    }
    let status = status_when(&world, "the journal to fill", |status| {
        kinds(status).contains(&"journal-filling")
    })
    .await;
    assert!(
        status["problems"][1]["what"]
            .as_str()
            .unwrap()
            .contains("waits for route erp"),
        "{status:#}"
    );
}

#[tokio::test]
async fn watching_measures_rates_and_outlives_nats() {
    let mut world = World::new(&yaml(ERP)).await;
    let _handoff = started(&world).await;
    let mut watch = Process::spawn(
        world
            .command("handoff")
            .args(["status", "--watch", "--json"]),
    );
    let reports = |watch: &Process| -> Vec<Value> {
        serde_json::Deserializer::from_str(&watch.stdout())
            .into_iter()
            .map_while(Result::ok)
            .collect()
    };
    eventually("a first report", async || !reports(&watch).is_empty()).await;
    for _ in 0..20 {
        account(&world, "a");
    }
    let counts_all = |report: &Value| {
        let events = |of: &str| {
            report[of][0]["eventsPerSecond"].as_f64().unwrap()
                * report["rateSeconds"].as_f64().unwrap()
        };
        (events("sources") - 20.0).abs() < 2.0 && (events("routes") - 20.0).abs() < 2.0
    };
    eventually("rates that make twenty events", async || {
        reports(&watch).iter().any(counts_all)
    })
    .await;

    world.nats.kill();
    watch.logged("No status").await;
    let before = reports(&watch).len();
    world.nats.restart().await;
    eventually("reports to resume", async || reports(&watch).len() > before).await;
}
