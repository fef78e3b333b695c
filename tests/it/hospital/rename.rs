//! `handoff route rename`.

use super::*;
use crate::sources::rig::through;
use crate::support::Proxy;

const REMEMBERING: &str = "remember: {values: {id: .id}}, transform: '. + {known: $remembered.id}'";

fn named(name: &str) -> String {
    file(REMEMBERING).replace("  erp:", &format!("  {name}:"))
}

fn answer(world: &World, bad: u64) {
    world
        .receiver
        .respond(move |request| match number(&request.json) {
            number if number == bad => Reply::status(422),
            _ => Reply::ok().json(json!({"id": "X7"})),
        });
}

async fn stop_with_a_case(world: &World) {
    story(world);
    answer(world, 2);
    let mut handoff = world.run();
    cases(world, "permanent_error", 1).await;
    arrived(world, &[1, 11]).await;
    handoff.terminate().await;
}

async fn rename(world: &World, old: &str, new: &str) -> Output {
    world
        .handoff(&["route", "rename", old, new, "--json"])
        .await
}

#[tokio::test]
async fn a_route_keeps_its_place_its_cases_its_memory_and_its_keys() {
    let world = World::new(&named("erp")).await;
    let a = story(&world);
    answer(&world, 2);
    let mut handoff = world.run();
    arrived(&world, &[1, 11]).await;
    let before = cases(&world, "permanent_error", 1).await.remove(0);
    // After this, the newest message of the cases bucket is gone.
    let cases_bucket = world.nats.stream("KV_crm-cases").await;
    let jetstream = world.nats.jetstream().await;
    let stored = jetstream.publish("$KV.crm-cases.gone", "".into()).await;
    stored.unwrap().await.unwrap();
    cases_bucket
        .purge()
        .filter("$KV.crm-cases.gone")
        .await
        .unwrap();

    let renamed = rename(&world, "erp", "sap").await.json();
    update(&world, &a, 4);
    create(&world, 21);
    eventually(
        "the backlog to count before a worker has the new name",
        async || {
            let asked = world.handoff(&["route", "remove", "sap"]).await;
            (asked.stdout + &asked.stderr).contains("2 undelivered")
        },
    )
    .await;
    // The old file must not begin the route afresh.
    handoff.terminate().await;
    let mut handoff = world.run();
    handoff.logged("owning 1 of 1").await;
    assert!(
        world
            .problem("route-not-in-file")
            .await
            .contains("renamed to sap")
    );
    arrived(&world, &[1, 11]).await;

    world.configure(&named("sap"));
    handoff.signal(rustix::process::Signal::HUP);
    arrived(&world, &[1, 11, 21]).await;
    let after = cases(&world, "permanent_error", 1).await.remove(0);
    assert_eq!(after["id"], renamed["caseIds"][before["id"].to_string()]);
    assert_eq!(
        (&after["route"], &after["history"]),
        (&json!("sap"), &before["history"])
    );
    answer(&world, 0);
    hospital(&world, "retry --all --yes").await.success();
    let sent = arrived(&world, &[1, 11, 21, 2, 3, 4]).await;
    assert_eq!(sent[3]["known"], "X7");
    assert_eq!((parked(&world).await, world.losses().await.len()), (0, 0));

    world
        .handoff(&["replay", "--route", "sap", "--all", "--yes"])
        .await
        .success();
    world.receiver.wait_for(12).await;
    let keys = Vec::from_iter(
        tries(&world, 1)
            .iter()
            .map(|it| it.headers["idempotency-key"].clone()),
    );
    assert_eq!(keys[0], keys[1]);
    world.handoff(&["status", "--check"]).await.success();
}

#[tokio::test]
async fn a_rename_that_is_cut_short_is_reported_and_finished_by_the_next() {
    let world = World::new(&named("erp")).await;
    stop_with_a_case(&world).await;
    // There is room for a copy of one parked event, and not for both.
    let jetstream = world.nats.jetstream().await;
    let info = world
        .nats
        .stream("crm-hospital")
        .await
        .cached_info()
        .clone();
    let mut limited = info.config.clone();
    limited.max_bytes = (info.state.bytes * 7 / 4).cast_signed();
    jetstream.update_stream(limited).await.unwrap();
    rename(&world, "erp", "typo").await.fails(1, "full");
    assert_eq!(parked(&world).await, 3);
    assert!(
        world
            .problem("unfinished-rename")
            .await
            .contains("rename erp typo")
    );

    jetstream.update_stream(info.config).await.unwrap();
    rename(&world, "erp", "sap").await.success();
    rename(&world, "sap", "erp").await.success();
    assert_eq!((list(&world, "").await.len(), parked(&world).await), (1, 2));
    answer(&world, 0);
    let _handoff = world.run();
    cases(&world, "permanent_error", 1).await;
    eventually("the retry", async || {
        hospital(&world, "retry --all --yes").await.code == Some(0)
    })
    .await;
    arrived(&world, &[1, 11, 2, 3]).await;
}

#[tokio::test]
async fn a_name_that_is_taken_is_refused_and_a_backfill_follows_the_route() {
    let world =
        World::new(&(named("erp") + "  other: {from: [accounts], to: {stdout: {}}}\n")).await;
    answer(&world, 0);
    let mut handoff = world.run();
    create(&world, 1);
    arrived(&world, &[1]).await;
    rename(&world, "erp", "other")
        .await
        .fails(1, "has run already");
    rename(&world, "erp", "a.b").await.fails(2, "letters");
    world.handoff(&["route", "pause", "erp"]).await.success();
    world
        .handoff(&["reconcile", "--all", "--route", "erp", "--yes"])
        .await
        .success();
    rename(&world, "erp", "sap").await.success();
    rename(&world, "other", "erp")
        .await
        .fails(1, "has had the name erp");

    world.configure(&named("sap"));
    handoff.signal(rustix::process::Signal::HUP);
    assert!(world.problem("route-paused").await.contains("sap"));
    world.handoff(&["route", "resume", "sap"]).await.success();
    assert_eq!(arrived(&world, &[1, 1]).await[1]["changeType"], "REFRESH");
}

#[tokio::test]
async fn two_renames_at_once_lose_nothing_and_a_child_route_waits_for_its_parents_name() {
    let children = |parent: &str| {
        format!(
            "  people: {{from: [contacts], transform: '{{fields: {{NumberOfEmployees: 9}}, parent: $parent.id}}', \
         to: {{http: {{url: $RECEIVER}}}}, remember: {{values: {{id: .id}}, parent: {{field: AccountId, route: {parent}}}}}}}"
        )
    };
    let file = |name: &str| {
        let contacts = "sources: {contacts: {topic: /data/ContactChangeEvent, start: earliest}, ";
        named(name).replace("sources: {", contacts) + &children(name)
    };
    let world = World::new(&file("erp")).await;
    let a = story(&world);
    answer(&world, 2);
    let mut handoff = world.run();
    arrived(&world, &[1, 11]).await;
    let child = json!({"LastName": "Child", "AccountId": a});
    let child = world.sim.create("Contact", child).unwrap();
    arrived(&world, &[1, 11, 9]).await;

    let (one, other) = tokio::join!(rename(&world, "erp", "sap"), rename(&world, "erp", "sap"));
    assert_eq!(
        (one.code.min(other.code), one.code.max(other.code)),
        (Some(0), Some(2))
    );
    assert_eq!((list(&world, "").await.len(), parked(&world).await), (1, 2));
    world.sim.delete(&child).unwrap();
    assert!(
        world
            .problem("breaker-open")
            .await
            .contains("write sap in remember.parent")
    );
    world.configure(&file("sap"));
    handoff.signal(rustix::process::Signal::HUP);
    assert_eq!(arrived(&world, &[1, 11, 9, 9]).await[3]["parent"], "X7");
}

#[tokio::test]
async fn a_program_that_starts_during_a_rename_does_not_begin_the_old_name_afresh() {
    let file = named("erp") + "  aside: {from: [accounts], to: {stdout: {}}}";
    let world = World::new(&file).await;
    let mut worker = world.worker();
    worker.owning("1 of 1").await;
    worker.terminate().await;
    // It has listed the routes by then, and has not come to the second.
    let proxy = Proxy::start(&world.nats, |subject| subject.contains("CONSUMER.LIST")).await;
    world.configure(&through(&proxy, &file));
    let worker = world.worker();
    eventually("its first route", async || proxy.is_holding()).await;
    world.configure(&file);
    rename(&world, "erp", "sap").await.success();
    proxy.release();
    worker.owning("1 of 1").await;
    let pause = world.handoff(&["route", "pause", "erp"]).await;
    pause.fails(2, "has been removed or renamed");
}

/// The first release wrote no stubs either, so an upgrade meets the same.
#[tokio::test]
async fn on_a_cluster_the_next_owner_writes_the_missing_stubs_without_a_setback() {
    let nats = crate::support::Nats::cluster().await;
    let world = World::with(Default::default(), nats, &named("erp")).await;
    let a = story(&world);
    (100..140).for_each(|number| update(&world, &a, number));
    create(&world, 41);
    answer(&world, 2);
    let mut handoff = world.run();
    arrived(&world, &[1, 11, 41]).await;
    handoff.terminate().await;
    rename(&world, "erp", "sap").await.success();

    world.configure(&named("sap"));
    let handoff = world.run();
    create(&world, 42);
    eventually("the new record", async || {
        assert!(!handoff.log().contains("taken over"));
        !tries(&world, 42).is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_rename_waits_for_a_worker_that_is_stopping() {
    let world = World::new(&named("erp")).await;
    let slowly = Duration::from_secs(3);
    let answer = move |_: &Received| Reply::ok().json(json!({"id": "X7"})).after(slowly);
    world.receiver.respond(answer);
    let _edge = world.edge();
    let mut worker = world.worker();
    create(&world, 1);
    eventually("the call", async || !tries(&world, 1).is_empty()).await;
    let (_, renamed) = tokio::join!(worker.terminate(), rename(&world, "erp", "sap"));
    renamed.success();

    self::answer(&world, 0);
    world.configure(&named("sap"));
    let _worker = world.worker();
    create(&world, 2);
    arrived(&world, &[1, 2]).await;
}

/// The command is killed while one of its requests is on its way. That request arrives after a
/// second command has done the work.
async fn survives_a_late_request(is_late: impl FnMut(&str) -> bool + Send + 'static) {
    let world = World::new(&named("erp")).await.with_short_timers();
    stop_with_a_case(&world).await;

    let proxy = Proxy::start(&world.nats, is_late).await;
    world.configure(&through(&proxy, &named("erp")));
    let arguments = ["route", "rename", "erp", "sap"];
    let mut first = Process::spawn(world.command("handoff").args(arguments));
    eventually("the request", async || proxy.is_holding()).await;
    first.kill();
    world.configure(&named("erp"));
    rename(&world, "erp", "sap").await.success();
    proxy.release();
    proxy.drained().await;

    assert_eq!((list(&world, "").await.len(), parked(&world).await), (1, 2));
}

#[tokio::test]
async fn a_request_of_an_earlier_rename_that_comes_late_changes_nothing() {
    tokio::join!(
        survives_a_late_request(|subject| subject.ends_with("PURGE.crm-hospital")),
        survives_a_late_request(|subject| {
            subject.starts_with("crm.hospital.sap.") && !subject.ends_with(".owner")
        }),
    );
}
