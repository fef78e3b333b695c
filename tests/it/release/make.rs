//! Makes a fixture with a release's programs. `make.sh` runs this with the clock set back.

use std::path::PathBuf;
use std::{env, fs};

use async_nats::jetstream::stream;
use futures_util::TryStreamExt;
use handoff_sim::Change;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::installation::{HOUR, Installation, MADE, answer, first_orders, label};
use super::{UNPAUSED_ROUTES, stores};
use crate::support::{Process, Reply, eventually, eventually_some};

#[tokio::test]
#[ignore = "writes a fixture; make.sh runs it"]
async fn the_fixture() {
    let programs = folder("HANDOFF_RELEASE");
    let fixture = folder("HANDOFF_FIXTURE");
    assert!(
        (MADE..MADE + HOUR / 12).contains(&Timestamp::now()),
        "the clock must begin at {MADE}"
    );
    let mut installation = Installation::start(&programs, &fixture).await;
    prepare(&installation).await;

    let mut edge = installation.spawn("handoff-edge");
    let mut worker = installation.spawn("handoff-worker");
    deliver_from_every_source(&installation).await;
    edge.terminate().await;
    archive_what_is_delivered(&installation).await;

    let mut edge = installation.spawn("handoff-edge");
    open_cases(&installation).await;
    leave_a_task_and_a_pause(&installation).await;
    installation.drained(&UNPAUSED_ROUTES).await;
    worker.terminate().await;

    journal_a_backlog(&installation).await;
    edge.terminate().await;

    leave_requests(&installation).await;
    forget_the_queues_acks(&installation).await;
    keep_the_closed_case(&installation).await;
    stores::save(&mut installation).await;
}

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).expect(variable).into()
}

async fn prepare(installation: &Installation) {
    let ledger = "CREATE TABLE ledger (number serial, account text, name text)";
    installation.postgres.execute(ledger).await;
    let jobs = stream::Config {
        name: "JOBS".into(),
        subjects: vec!["jobs".into()],
        ..Default::default()
    };
    let jetstream = installation.nats.jetstream().await;
    jetstream.create_stream(jobs).await.unwrap();
    for (name, at) in [("OldProduct 1", MADE - HOUR), ("SeenProduct 1", MADE)] {
        let product = Change::create("Product2", json!({"Name": name}));
        installation.sim.commit(product.at(at)).unwrap();
    }
    serve(installation, first_orders()[..2].to_vec());
}

/// The server refuses the first change of some records, and never finishes its task.
fn serve(installation: &Installation, orders: Vec<Value>) {
    installation.server.respond(move |request| {
        match (request.path.as_str(), label(&request.json["fields"])) {
            (_, "Stuck 1" | "Repaired 1" | "Skipped 1" | "Discarded 1") => Reply::status(422),
            (_, "Retried 1") => Reply::status(500),
            ("/billing", "Job 2") => Reply::ok().json(json!({"taskId": "task-1"})),
            ("/tasks/task-1", _) => Reply::ok().json(json!({"state": "running"})),
            _ => answer(request, &orders),
        }
    });
}

async fn deliver_from_every_source(installation: &Installation) {
    let sim = &installation.sim;
    eventually("both subscriptions", async || sim.open_streams() == 2).await;
    let known = create_account(installation, "Known 1");
    let parent = sim.create("Opportunity", json!({"Name": "FirstParent 1"}));
    let line = json!({"Description": "Line 1", "OpportunityId": parent.unwrap()});
    sim.create("OpportunityLineItem", line).unwrap();
    installation.queue_job("Job 1").await;

    installation.sent("/partner", "Job 1").await;
    for name in ["Line 1", "SeenProduct 1", "SeenOrder 1"] {
        installation.sent("/shop", name).await;
    }
    written_back(installation, &known).await;
    installation.drained(&UNPAUSED_ROUTES).await;
}

/// Retention spares recent events, so this runs an edge whose clock is ahead of the NATS server's.
/// It has no sources, which keeps that time out of their positions.
async fn archive_what_is_delivered(installation: &Installation) {
    let mut config = fs::read_to_string(installation.fixture.join("handoff.yaml")).unwrap();
    for source in ["accounts", "lines", "products", "orders", "jobs"] {
        let heading = format!("\n  {source}:\n");
        config = config.replace(&heading, &format!("{heading}    enabled: false\n"));
    }
    fs::write(installation.dir.path().join("idle.yaml"), config).unwrap();
    let offset: i64 = env::var("FAKETIME").unwrap().parse().unwrap();
    let mut command = installation.command("handoff-edge");
    command.env("FAKETIME", (offset + HOUR.as_secs()).to_string());
    let mut edge = Process::spawn(command.args(["-c", "idle.yaml"]));
    eventually("the purge", async || {
        newest_event(installation, "accounts").await.is_none()
    })
    .await;
    edge.terminate().await;
}

async fn open_cases(installation: &Installation) {
    let stuck = create_account(installation, "Stuck 1");
    rename(installation, &stuck, "Stuck 2");
    rename(installation, &stuck, "Stuck 3");
    let repaired = create_account(installation, "Repaired 1");
    rename(installation, &repaired, "Repaired 2");
    let retried = create_account(installation, "Retried 1");
    let skipped = create_account(installation, "Skipped 1");
    let discarded = create_account(installation, "Discarded 1");
    let reconciled = create_account(installation, "Reconciled 1");

    for (record, verb) in [(&skipped, "skip"), (&discarded, "discard")] {
        let case = await_case(installation, record, "permanent_error").await;
        let reason = format!("a reason to {verb}");
        let command = ["hospital", verb, &case, "--reason", &reason];
        installation.handoff(&command).await.success();
    }
    await_case(installation, &stuck, "permanent_error").await;
    await_case(installation, &retried, "retryable_error").await;
    written_back(installation, &reconciled).await;
}

async fn leave_a_task_and_a_pause(installation: &Installation) {
    let pause = ["route", "pause", "partner"];
    installation.handoff(&pause).await.success();
    installation.queue_job("Job 2").await;
    installation.queue_job("Job 3").await;
    installation.sent("/tasks", "").await;
    journaled(installation, "jobs", "Job 3").await;
}

async fn journal_a_backlog(installation: &Installation) {
    let known = installation.record("Known 1");
    rename(installation, &installation.record("Stuck 1"), "Stuck 4");
    create_account(installation, "Fresh 1");
    rename(installation, &known, "Known 2");
    rename(installation, &known, "Known 3");
    installation.queue_job("Job 4").await;
    serve(installation, first_orders());

    journaled(installation, "accounts", "Known 3").await;
    journaled(installation, "jobs", "Job 4").await;
    journaled(installation, "orders", "\"blob\"").await;
}

/// With no program running, each command stores its request and nothing carries it out.
async fn leave_requests(installation: &Installation) {
    let repaired = installation.record("Repaired 1");
    let case = await_case(installation, &repaired, "permanent_error").await;
    let repair = ["hospital", "repair", &case, "--set", "Name=Repaired 1b"];
    let outcome = installation.handoff(&repair).await;
    outcome.fails(1, "no worker is running");

    let reconciled = installation.record("Reconciled 1");
    let mut command = installation.command("handoff");
    command.args(["reconcile", "accounts", "--route", "erp"]);
    let mut reconcile = Process::spawn(command.args(["--ids", &reconciled]));
    reconcile.logged("The active edge carries it out").await;

    let replay = ["replay", "--route", "ledger", "--all", "--yes"];
    installation.handoff(&replay).await.success();
}

/// Otherwise the queue's consumer would prevent a repeat, even if the source lost its position.
async fn forget_the_queues_acks(installation: &Installation) {
    let jetstream = installation.nats.jetstream().await;
    let body = json!({"seq": 1});
    let reset = jetstream.request("CONSUMER.RESET.JOBS.crm-jobs", &body);
    let reply: Value = reset.await.unwrap();
    assert_eq!(reply.get("error"), None);
}

/// Stores the closed case again without its time to live, which would end before any test began.
async fn keep_the_closed_case(installation: &Installation) {
    let discarded = installation.record("Discarded 1");
    let id = await_case(installation, &discarded, "discarded").await;
    let jetstream = installation.nats.jetstream().await;
    let cases = jetstream.get_key_value("crm-cases").await.unwrap();
    let keys: Vec<_> = cases.keys().await.unwrap().try_collect().await.unwrap();
    let key = keys.iter().find(|key| key.ends_with(&format!(".{id}")));
    let key = key.unwrap();
    let case = cases.get(key).await.unwrap().unwrap();
    cases.put(key, case).await.unwrap();
}

fn create_account(installation: &Installation, name: &str) -> String {
    let fields = json!({"Name": name, "BillingCity": "Oslo", "AnnualRevenue": 12.5});
    installation.sim.create("Account", fields).unwrap()
}

fn rename(installation: &Installation, record: &str, name: &str) {
    let fields = json!({"Name": name});
    installation.sim.update(record, fields).unwrap();
}

async fn await_case(installation: &Installation, record: &str, state: &str) -> String {
    let what = format!("a case of {record} in {state}");
    eventually_some(&what, async || installation.case(record, state).await).await
}

/// Waits until the ERP's id has gone to the org, and from there to the mirror.
async fn written_back(installation: &Installation, record: &str) {
    let query = format!("SELECT id FROM account WHERE id = '{record}' AND erp_id__c IS NOT NULL");
    let row = json!([{"id": record}]);
    installation.postgres.shows(&query, row).await;
}

/// Waits until the source's newest event has this text.
async fn journaled(installation: &Installation, source: &str, text: &str) {
    eventually(&format!("{text} in the journal"), async || {
        let newest = newest_event(installation, source).await;
        newest.is_some_and(|event| event.contains(text))
    })
    .await;
}

async fn newest_event(installation: &Installation, source: &str) -> Option<String> {
    let jetstream = installation.nats.jetstream().await;
    let journal = jetstream.get_stream("crm-journal").await.unwrap();
    let subject = format!("crm.journal.*.{source}.*");
    let message = journal.get_last_raw_message_by_subject(&subject).await;
    Some(String::from_utf8(message.ok()?.payload.into()).unwrap())
}
