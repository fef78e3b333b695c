//! A reconcile that an operator stops.

use handoff_core::position::Run;

use super::*;

async fn problems(world: &World) -> Vec<Value> {
    let status = world.handoff(&["status", "--json"]).await.json();
    let problems = status["problems"].as_array().unwrap().iter();
    problems.map(|problem| problem["kind"].clone()).collect()
}

#[tokio::test]
async fn a_cancelled_backfill_stays_a_problem_and_says_what_mends_it() {
    let file = source_with("start: backfill").replace("erp: {", "erp: {start: backfill, ");
    let world = World::new(&file).await;
    let ids = seed(&world, 30);
    world.sim.faults(|faults| {
        faults.page_size = Some(10);
        faults.hold_queries = Some(ids[9].clone());
    });
    let mut edge = world.edge();
    let _worker = world.worker();
    eventually("the second page", async || world.sim.held_responses() == 1).await;
    let listed = world
        .handoff(&["reconcile", "--cancel", "--dry-run"])
        .await
        .success();
    assert!(listed.contains("a loss is recorded"), "{listed}");
    let line = [
        "reconcile",
        "accounts",
        "--cancel",
        "--yes",
        "--json",
        "--reason",
        "month end",
    ];
    let cancelled = world.handoff(&line).await.json();
    assert_eq!(
        [&cancelled[0]["refreshed"], &cancelled[0]["leftGap"]],
        [&json!(10), &json!(true)]
    );
    world
        .handoff(&line)
        .await
        .fails(1, "no reconcile that can be cancelled");

    // Neither the page that was on its way nor the next edge takes it up again.
    world.sim.faults(|faults| faults.hold_queries = None);
    let inspector = Inspector::new(&world).await;
    world
        .sim
        .create("Account", json!({"Name": "live"}))
        .unwrap();
    inspector.wait_for(11).await;
    edge.terminate().await;
    let _edge = world.edge();
    inspector.settled("accounts").await;
    let events = inspector.events().await;
    assert_eq!(
        events
            .iter()
            .filter(|it| it["reason"] == "backfill")
            .count(),
        10
    );
    let problem = world.problem("data-lost").await;
    assert!(
        problem.contains("(month end); `handoff reconcile accounts --all` reads it"),
        "{problem}"
    );
    world
        .handoff(&["reconcile", "accounts", "--all", "--yes"])
        .await
        .success();
    delivers_the_org(&world).await;
}

#[tokio::test]
async fn an_operators_reconciles_are_cancelled_without_a_trace_unless_a_backfill_relies_on_one() {
    let world = World::new(ACCOUNTS).await;
    seed(&world, 3);
    let mut handoff = world.run();
    world.subscribed(1).await;
    let inspector = Inspector::new(&world).await;
    inspector.settled("accounts").await;
    world.sim.set_api_usage(85, 100);
    let asking = || {
        Process::spawn(
            world
                .command("handoff")
                .args(["reconcile", "--all", "--yes"]),
        )
    };
    let (mut first, mut second) = (asking(), asking());
    first.logged("Waiting").await;
    second.logged("Waiting").await;
    world
        .handoff(&["reconcile", "--cancel", "--run", "7", "--yes"])
        .await
        .fails(1, "no reconcile \"7\"");
    let said = world
        .handoff(&["reconcile", "--cancel", "--yes"])
        .await
        .success();
    assert_eq!(said.matches("after 0 rows").count(), 2, "{said}");
    for command in [&mut first, &mut second] {
        assert_eq!(command.exited().await.code(), Some(1));
        assert!(command.log().contains("has cancelled reconcile"));
    }
    eventually("the paused reconcile to be no problem", async || {
        problems(&world).await == ["api-calls-running-out"]
    })
    .await;

    // A new route gets no backfill of its own while every record is about to be read anyway.
    let sources = inspector.journal.sources();
    let paused = Run::since(Reason::Catchup, minutes_ago(5));
    let everything = Run::all(Reason::Operator, Timestamp::now());
    sources
        .request_reconcile("accounts", &paused)
        .await
        .unwrap();
    inspector
        .position("accounts", |at| at.reconciles.knows(&paused.id))
        .await;
    sources
        .request_reconcile("accounts", &everything)
        .await
        .unwrap();
    inspector
        .position("accounts", |at| at.reconciles.knows(&everything.id))
        .await;
    handoff.terminate().await;
    let late = "routes: {late: {from: [accounts], start: backfill, to: {stdout: {}}}, ";
    world.configure(&ACCOUNTS.replace("routes: {", late));
    let _handoff = world.run();
    inspector
        .position("accounts", |at| !at.reconciles.backfilled_routes.is_empty())
        .await;
    world
        .handoff(&["reconcile", "--cancel", "--run", &everything.id, "--yes"])
        .await
        .success();
    assert!(world.problem("data-lost").await.contains(&everything.id));
}
