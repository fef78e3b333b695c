//! What a release stored opens whole. `tests/fixtures/README.md` says what each fixture holds.

mod installation;
mod make;
mod stores;

use std::collections::BTreeSet;

use handoff_sim::Change;
use serde_json::{Value, json};

use self::installation::{
    HOUR, Installation, MADE, answer, first_orders, label, large_text, order, part,
};
use crate::support::{Received, World, eventually, repository};

const UNPAUSED_ROUTES: [&str; 5] = ["erp", "billing", "shop", "warehouse", "ledger"];

/// All that the HTTP targets get after the upgrade, by route and record, and for each record in
/// order.
const DELIVERIES: [&str; 24] = [
    "POST /billing: Job 3",
    "POST /billing: Job 4",
    "POST /billing: Job 5",
    "POST /erp: Fresh 1",
    "PATCH /erp/Known: Known 2",
    "PATCH /erp/Known: Known 3",
    "PATCH /erp/Known: Known 4",
    "PATCH /erp/Reconciled: Reconciled 1",
    "POST /erp: Repaired 1b",
    "PATCH /erp/Repaired: Repaired 2",
    "POST /erp: Retried 1",
    "POST /erp: Stuck 1",
    "PATCH /erp/Stuck: Stuck 2",
    "PATCH /erp/Stuck: Stuck 3",
    "PATCH /erp/Stuck: Stuck 4",
    "PATCH /erp/Stuck: Stuck 5",
    "POST /partner: Job 2",
    "POST /partner: Job 3",
    "POST /partner: Job 4",
    "POST /partner: Job 5",
    "POST /shop: LargeOrder 1",
    "POST /shop: Line 2",
    "POST /shop: NewOrder 1",
    "POST /shop: NewProduct 1",
];

#[tokio::test]
async fn the_work_that_release_1_left_is_finished_once_and_in_order() {
    finish_the_work_in("release-1").await;
}

async fn finish_the_work_in(fixture: &str) {
    let fixture = repository().join("tests/fixtures").join(fixture);
    let handoff = World::program("handoff");
    let mut installation = Installation::start(handoff.parent().unwrap(), &fixture).await;
    stores::restore(&mut installation).await;
    let installation = &installation;
    change_every_source(installation).await;
    let changes_before = installation.sim.history().len();

    let mut edge = installation.spawn("handoff-edge");
    let mut worker = installation.spawn("handoff-worker");
    await_what_needs_no_operator(installation).await;
    check_the_records_of_the_past(installation).await;
    release_what_is_held(installation).await;
    await_a_mirror_equal_to_the_org(installation).await;
    installation.drained(&UNPAUSED_ROUTES).await;
    installation.drained(&["partner"]).await;
    await_no_problems(installation).await;
    edge.terminate().await;
    worker.terminate().await;

    let requests = installation.server.requests();
    assert_eq!(deliveries(&requests), DELIVERIES);
    check_the_task_ended_first(&requests);
    let first_parent = installation.record("FirstParent 1");
    assert_eq!(envelope(&requests, "Line 2")["sequenceKey"], first_parent);
    let notes = &envelope(&requests, "LargeOrder 1")["fields"]["notes"];
    assert!(*notes == large_text(), "the large order is not whole");
    check_only_new_ids_were_written_back(installation, changes_before);
    check_the_statement_ran_once_for_each_change(installation).await;
}

/// These changes are made while nothing runs, so a source that forgot its position would miss them
/// or repeat what precedes them. Once they have arrived, any such repeat has been journaled too.
async fn change_every_source(installation: &Installation) {
    let stopped = MADE + HOUR;
    let commit = |change: Change| installation.sim.commit(change.at(stopped)).unwrap();
    let update = |record, fields| commit(Change::update(&installation.record(record), fields));
    let create = |entity, name| commit(Change::create(entity, json!({"Name": name})));

    update("Stuck 1", json!({"Name": "Stuck 5"}));
    update("Known 1", json!({"Name": "Known 4"}));
    let parent = create("Opportunity", "SecondParent 1");
    let moved = json!({"Description": "Line 2", "OpportunityId": parent});
    update("Line 1", moved);
    create("Product2", "NewProduct 1");
    installation.queue_job("Job 5").await;
    let mut orders = first_orders();
    orders.push(order("NewOrder 1", stopped));
    let server = &installation.server;
    server.respond(move |request| answer(request, &orders));
}

async fn await_what_needs_no_operator(installation: &Installation) {
    for name in ["Known 4", "Retried 1", "Repaired 2", "Reconciled 1"] {
        installation.sent("/erp", name).await;
    }
    for name in ["Line 2", "NewProduct 1", "NewOrder 1"] {
        installation.sent("/shop", name).await;
    }
    installation.sent("/billing", "Job 5").await;
    installation.drained(&UNPAUSED_ROUTES).await;
}

async fn check_the_records_of_the_past(installation: &Installation) {
    for (name, state, reason) in [
        ("Skipped 1", "skipped", "a reason to skip"),
        ("Discarded 1", "discarded", "a reason to discard"),
    ] {
        let case = installation.case(&installation.record(name), state).await;
        let show = ["hospital", "show", &case.expect(name)];
        let shown = installation.handoff(&show).await.success();
        assert!(shown.contains("on-call"), "{shown}");
        assert!(shown.contains(reason), "{shown}");
    }
    // Only the archive has this record's first event.
    let known = installation.record("Known 1");
    let shown = installation.handoff(&["events", "show", &known]).await;
    let shown = shown.success();
    assert!(shown.contains("CREATE"), "{shown}");
}

async fn release_what_is_held(installation: &Installation) {
    let mut early = deliveries(&installation.server.requests());
    early.retain(|delivery| delivery.contains("Stuck") || delivery.contains("/partner"));
    assert!(early.is_empty(), "sent before their release: {early:?}");

    for (name, state, verb) in [
        ("Stuck 1", "permanent_error", "retry"),
        ("Skipped 1", "skipped", "discard"),
    ] {
        let case = installation.case(&installation.record(name), state).await;
        let command = ["hospital", verb, &case.expect(name), "--reason", "upgraded"];
        installation.handoff(&command).await.success();
    }
    let resume = ["route", "resume", "partner"];
    installation.handoff(&resume).await.success();
}

async fn await_a_mirror_equal_to_the_org(installation: &Installation) {
    let accounts = installation.sim.records("Account").unwrap();
    let rows = accounts.iter().map(|(id, fields)| {
        json!({
            "id": id,
            "name": fields["Name"],
            "billingcity": fields["BillingCity"],
            "erp_id__c": fields.get("ERP_Id__c"),
        })
    });
    let query = "SELECT id, name, billingcity, erp_id__c FROM account ORDER BY id";
    installation.postgres.shows(query, rows.collect()).await;
}

async fn await_no_problems(installation: &Installation) {
    eventually("a status without problems", async || {
        let status = installation.handoff(&["status", "--json"]).await.json();
        let mut problems = status["problems"].as_array().unwrap().clone();
        // The polled object was last read longer ago than Salesforce reports deletes.
        problems.retain(|problem| problem["kind"] != "unreported-deletes");
        eprintln!("problems: {problems:?}");
        problems.is_empty()
    })
    .await;
}

fn check_the_task_ended_first(requests: &[Received]) {
    let mut paths = requests.iter().map(|request| request.path.as_str());
    let first = paths.find(|path| path.starts_with("/tasks") || *path == "/billing");
    assert_eq!(first, Some("/tasks/task-1"));
}

fn check_only_new_ids_were_written_back(installation: &Installation, changes_before: usize) {
    let history = installation.sim.history();
    let writes = history[changes_before..].iter();
    let written: BTreeSet<_> = writes.map(|write| write.record_id.clone()).collect();
    let new = ["Fresh 1", "Repaired 1", "Retried 1", "Stuck 1"];
    assert_eq!(written, new.map(|name| installation.record(name)).into());
}

async fn check_the_statement_ran_once_for_each_change(installation: &Installation) {
    let mut changes = installation.sim.history();
    changes.retain(|change| change.entity == "Account" && change.fields.contains_key("Name"));
    changes.sort_by(|a, b| a.record_id.cmp(&b.record_id));
    let rows: Value = changes
        .iter()
        .map(|change| json!({"account": change.record_id, "name": change.fields["Name"]}))
        .collect();
    let query = "SELECT account, name FROM ledger ORDER BY account, number";
    assert_eq!(installation.postgres.rows(query).await, rows);
}

/// The requests that carry an event, in the form and order of [`DELIVERIES`].
fn deliveries(requests: &[Received]) -> Vec<String> {
    let mut sent: Vec<_> = requests
        .iter()
        .filter(|request| request.method != "GET")
        .map(|request| (request, label(&request.json["fields"])))
        .collect();
    sent.sort_by_key(|(request, label)| (request.path.split('/').nth(1), part(label)));
    sent.iter()
        .map(|(request, label)| format!("{} {}: {label}", request.method, request.path))
        .collect()
}

fn envelope<'a>(requests: &'a [Received], wanted: &str) -> &'a Value {
    let mut envelopes = requests.iter().map(|request| &request.json);
    let found = envelopes.find(|envelope| label(&envelope["fields"]) == wanted);
    found.expect(wanted)
}
