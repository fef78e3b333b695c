//! Parked events that are lost, or that come back.

use super::*;

/// One record's changes 1 to 3 are parked, since the target refuses 1. Gives the record.
async fn blocked(world: &World) -> (String, Process) {
    refuse_first(world);
    let id = create(world, 0);
    for number in 1..=3 {
        rename(world, &id, number);
    }
    let handoff = world.run();
    has_one_case_and_parked(world, 3).await;
    (id, handoff)
}

fn refuse_first(world: &World) {
    world.receiver.respond(|request| {
        let is_bad = request.json["fields"]["Name"] == name(1);
        if is_bad {
            Reply::status(422)
        } else {
            Reply::ok()
        }
    });
}

fn rename(world: &World, id: &str, number: usize) {
    world.sim.update(id, json!({"Name": name(number)})).unwrap();
}

async fn has_one_case_and_parked(world: &World, count: u64) {
    eventually(&format!("one case and {count} parked events"), async || {
        let status = world.handoff(&["status", "--json"]).await.stdout;
        let cases = world.handoff(&["hospital", "list", "--json"]).await.stdout;
        let status: Value = serde_json::from_str(&status).unwrap_or_default();
        let cases: Vec<Value> = serde_json::from_str(&cases).unwrap_or_default();
        status["routes"][0]["parkedEvents"] == count && cases.len() == 1
    })
    .await;
}

async fn mend_and_retry(world: &World) {
    world.receiver.respond(|_| Reply::ok());
    let retried = world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await;
    retried.success();
}

/// A record's changes 0 to 4 have arrived, some through the hospital. Another record's event stays
/// parked, and so keeps the server's files, in which the others' removals come after it.
async fn released_beside_one_that_stays(world: &World) -> (String, Process) {
    let (id, mut handoff) = blocked(world).await;
    let other = json!({"Name": name(1), "Phone": "stays"});
    let other = world.sim.create("Account", other).unwrap();
    handoff.logged(&other).await;
    world.receiver.respond(|request| {
        let stays = request.json["fields"]["Phone"] == "stays";
        Reply::status(if stays { 422 } else { 200 })
    });
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await;
    has_one_case_and_parked(world, 1).await;
    rename(world, &id, 4);
    delivers(world, 0..5).await;
    (id, handoff)
}

/// Changes 0 to 4 arrive in order. The read that follows the parked ones finds change 4 too.
async fn delivers_all_and_a_fresh_read(world: &World) {
    let expected = [0, 1, 2, 3, 4, 4].map(name);
    world.receiver.wait_for(expected.len()).await;
    assert_eq!(delivered(world), expected);
}

#[tokio::test]
async fn a_damaged_hospital_s_keys_stay_held_and_are_healed_from_the_journal() {
    for kind in Damage::ALL {
        let mut world = World::new(ACCOUNTS).await;
        let (id, mut handoff) = blocked(&world).await;
        handoff.terminate().await;
        damage(&mut world, "crm-hospital", kind, &name(2)).await;

        rename(&world, &id, 4);
        let mut handoff = world.run();
        handoff.logged("route erp lost parked events").await;
        has_one_case_and_parked(&world, 5).await;
        assert_eq!(delivered(&world), [name(0)], "{kind:?}");
        mend_and_retry(&world).await;
        delivers_all_and_a_fresh_read(&world).await;
        assert_eq!(first_loss(&world).await["remedy"], "restored");
    }
}

#[tokio::test]
async fn delivered_events_that_damage_brings_back_are_followed_by_the_record_s_state() {
    // The read must pass a filter that only the events would.
    let filter = "when: '.changeType == \"CREATE\" or .changeType == \"UPDATE\"', to:";
    let mut world = World::new(&ACCOUNTS.replace("to:", filter)).await;
    let (_, mut handoff) = released_beside_one_that_stays(&world).await;
    handoff.terminate().await;
    damage(&mut world, "crm-hospital", Damage::CutBlock, "stays").await;

    let mut handoff = world.run();
    handoff.logged("may have been delivered already").await;
    eventually("the old events, and then the record's state", async || {
        delivered(&world)[5..].ends_with(&[name(3), name(4)])
    })
    .await;
}

#[tokio::test]
async fn what_was_deleted_or_has_expired_stays_gone_when_the_server_is_killed() {
    let mut world = World::new(&format!("{ACCOUNTS}hospital: {{keep_closed: 1s}}")).await;
    let (id, mut handoff) = released_beside_one_that_stays(&world).await;
    let stubs_and_cases = async |world: &World| {
        let mut counts = Vec::new();
        for (bucket, keys) in [("state", "memory.erp.parked.*.*"), ("cases", ">")] {
            let (stream, filter) = (
                format!("KV_crm-{bucket}"),
                format!("$KV.crm-{bucket}.{keys}"),
            );
            let subjects = world.nats.subjects(&stream, &filter).await;
            let has_id = |subject: &str| subject.ends_with(|it: char| it.is_ascii_digit());
            counts.push(subjects.iter().filter(|(it, _)| has_id(it)).count());
        }
        counts
    };
    eventually("the tombstones and the closed case to expire", async || {
        stubs_and_cases(&world).await == [1, 1]
    })
    .await;
    Inspector::new(&world).await.drained().await;
    handoff.terminate().await;
    world.nats.kill();
    world.nats.restart().await;
    assert_eq!(stubs_and_cases(&world).await, [1, 1]);

    rename(&world, &id, 5);
    let _handoff = world.run();
    delivers(&world, 0..6).await;
    assert_eq!(world.losses().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_running_worker_notices_too_and_reads_the_record_if_the_journal_has_moved_on() {
    let world = World::new(ACCOUNTS).await.with_short_timers();
    let (_, mut handoff) = blocked(&world).await;
    let jetstream = world.nats.jetstream().await;
    for (stream, subjects) in [("crm-journal", "crm.journal.>"), ("crm-hospital", ">")] {
        let stream = jetstream.get_stream(stream).await.unwrap();
        stream.purge().filter(subjects).await.unwrap();
    }
    handoff.logged("goes on as case").await;
    mend_and_retry(&world).await;
    delivers(&world, 3..4).await;
    assert!(delivered(&world)[1..].iter().all(|it| *it == name(3)));
}

#[tokio::test]
async fn a_lost_event_without_a_record_or_a_copy_holds_its_key_as_a_case() {
    let world = World::new(JOBS).await;
    refuse_first(&world);
    send_jobs(&world, 0..2, 0).await;
    let mut handoff = world.run();
    has_one_case_and_parked(&world, 1).await;
    handoff.terminate().await;
    let jetstream = world.nats.jetstream().await;
    let journal = jetstream.get_stream("crm-journal").await.unwrap();
    journal.purge().filter("crm.journal.>").await.unwrap();
    jetstream.delete_stream("crm-hospital").await.unwrap();
    remake(&world).await;

    send_jobs(&world, 2..3, 0).await;
    let _handoff = world.run();
    has_one_case_and_parked(&world, 2).await;
    world.receiver.respond(|_| Reply::ok());
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await;
    let cases = world
        .handoff(&["hospital", "list", "--json"])
        .await
        .success();
    assert!(
        cases.contains("neither the hospital nor the journal"),
        "{cases}"
    );
    assert_eq!(delivered(&world), [name(0)]);
}

#[tokio::test]
async fn a_hospital_that_cannot_be_opened_is_not_erased_and_can_be_mended() {
    let mut world = World::new(ACCOUNTS).await;
    let (_, mut handoff) = blocked(&world).await;
    handoff.terminate().await;
    let folder = stream_folder(&world.nats.nodes[0].store(), "crm-hospital");
    world.nats.kill();
    crate::support::spoil_settings(&folder);
    world.nats.restart().await;

    let mut handoff = world.run();
    handoff.logged("NATS no longer has crm-hospital").await;
    world
        .handoff(&["status"])
        .await
        .fails(1, "handoff stores remake");
    let checked = world.handoff(&["check"]).await;
    assert!(checked.stdout.contains("no longer has crm-hospital"));

    world.nats.kill();
    // The same bit again.
    crate::support::spoil_settings(&folder);
    world.nats.restart().await;
    has_one_case_and_parked(&world, 3).await;
    handoff.logged("is running on journal").await;
    assert_eq!(world.losses().await, [] as [Value; 0]);
}

#[tokio::test]
async fn handoff_run_s_own_files_are_set_aside_before_the_store_is_made_again() {
    let world = World::new(&format!("{ACCOUNTS}nats: {{}}")).await;
    let (id, mut handoff) = blocked(&world).await;
    handoff.terminate().await;
    let data = world.dir.path().join("handoff-data");
    crate::support::spoil_settings(&stream_folder(&data, "crm-hospital"));

    rename(&world, &id, 4);
    let mut handoff = world.run();
    handoff.logged("NATS no longer has crm-hospital").await;
    assert!(
        remake(&world)
            .await
            .contains("kept in handoff-data/set-aside/crm-hospital-")
    );
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rqF", &name(2)]).arg(data.join("set-aside"));
    Process::run(&mut grep).await.success();

    has_one_case_and_parked(&world, 5).await;
    mend_and_retry(&world).await;
    delivers_all_and_a_fresh_read(&world).await;
}
