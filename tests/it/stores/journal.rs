//! Holes in the journal.

use handoff_edge::Janitor;
use jiff::{SignedDuration, Timestamp};

use super::*;

/// Journals this many new accounts, in several batches, with no worker running.
async fn backlog(world: &World, count: usize) -> (Inspector, Process) {
    let inspector = Inspector::new(world).await;
    let edge = world.edge();
    for number in 0..count {
        create(world, number);
        if number % 10 == 9 {
            inspector.wait_for(number + 1).await;
        }
    }
    (inspector, edge)
}

async fn sweep_next_month(world: &World) -> usize {
    let inspector = Inspector::new(world).await;
    inspector.drained().await;
    let then = Timestamp::now() + SignedDuration::from_hours(30 * 24);
    let janitor = Janitor::new(&inspector.config).unwrap();
    janitor.sweep(&inspector.journal, then).await.unwrap();
    inspector
        .journal
        .events()
        .oldest()
        .await
        .unwrap()
        .into_iter()
        .count()
}

#[tokio::test]
async fn a_flipped_bit_is_reported_and_reconciled() {
    let mut world = World::new(ACCOUNTS).await;
    let (_, mut edge) = backlog(&world, 40).await;
    edge.terminate().await;
    damage(&mut world, "crm-journal", Damage::FlipBit, &name(15)).await;

    let mut handoff = world.run();
    handoff
        .logged("source accounts lost some of the events published from")
        .await;
    delivers(&world, 0..40).await;
    assert!(world.problem("data-lost").await.contains("(up to 1)"));
    assert_eq!(sweep_next_month(&world).await, 0);
    let losses = world.losses().await;
    assert!(
        losses.len() == 1 && losses[0]["remedy"] == "reconcile",
        "{losses:?}"
    );
}

#[tokio::test]
async fn a_journal_whose_end_is_damaged_goes_on_and_loses_no_record() {
    for kind in Damage::ALL {
        let mut world = World::new(ACCOUNTS).await;
        let (_, mut edge) = backlog(&world, 40).await;
        edge.terminate().await;
        // The last position is the one that follows the last account.
        let position = Inspector::new(&world).await.jetstream;
        let position = position.get_stream("crm-journal").await.unwrap();
        let position = position.get_last_raw_message_by_subject("crm.position.accounts");
        let position: Value = serde_json::from_slice(&position.await.unwrap().payload).unwrap();
        damage(
            &mut world,
            "crm-journal",
            kind,
            position["write"].as_str().unwrap(),
        )
        .await;

        let _handoff = world.run();
        create(&world, 40);
        delivers(&world, 0..41).await;
        assert_eq!(first_loss(&world).await["remedy"], "reconcile", "{kind:?}");
    }
}

/// The journal's blocks hold at most 8 MiB, so the damaged one is not the last.
async fn a_queue_s_lost_range_is_named(kind: Damage) {
    const COUNT: usize = 400;
    let quiet = "sources: {quiet: {topic: /data/AccountChangeEvent}, jobs:";
    let mut world = World::new(&JOBS.replace("sources: {jobs:", quiet)).await;
    let inspector = Inspector::new(&world).await;
    let mut edge = world.edge();
    inspector.settled("quiet").await;
    send_jobs(&world, 0..COUNT, 25_000).await;
    inspector.wait_for(COUNT).await;
    edge.terminate().await;
    damage(&mut world, "crm-journal", kind, &name(150)).await;

    let _handoff = world.run();
    delivers(&world, COUNT - 1..COUNT).await;
    let arrived = delivered(&world);
    let missing: Vec<usize> = (0..COUNT)
        .filter(|it| !arrived.contains(&name(*it)))
        .collect();
    assert!(missing.contains(&150));
    let loss = eventually_some("the queue's loss", async || {
        let mut losses = world.losses().await.into_iter();
        losses.find(|loss| loss["owner"]["name"] == "jobs")
    })
    .await;
    let words = loss["range"].as_str().unwrap().split(' ');
    let numbers: Vec<usize> = words.flat_map(str::parse).collect();
    let named = numbers[0]..=numbers[1];
    assert!(
        missing.iter().all(|it| named.contains(&(it + 1))),
        "{loss} {missing:?}"
    );
    assert!(loss["events"].as_u64().unwrap() >= missing.len() as u64);
    assert_eq!(loss["remedy"], "none");
    if kind == Damage::FlipBit {
        assert_eq!(
            world.losses().await.len(),
            1,
            "the other source lost nothing"
        );
    }
}

#[tokio::test]
async fn a_queue_s_lost_range_is_named_after_a_flipped_bit() {
    a_queue_s_lost_range_is_named(Damage::FlipBit).await;
}

#[tokio::test]
async fn a_queue_s_lost_range_is_named_after_a_cut_block() {
    a_queue_s_lost_range_is_named(Damage::CutBlock).await;
}

#[tokio::test]
async fn a_queue_s_lost_range_is_named_after_a_removed_block() {
    a_queue_s_lost_range_is_named(Damage::RemoveBlock).await;
}

#[tokio::test]
async fn only_holes_that_handoff_did_not_make_are_losses() {
    let world = World::new(ACCOUNTS).await;
    let (inspector, mut edge) = backlog(&world, 20).await;
    let mut worker = world.worker();
    delivers(&world, 0..20).await;
    assert_eq!(sweep_next_month(&world).await, 0);
    worker.terminate().await;

    for number in 20..24 {
        create(&world, number);
    }
    inspector.wait_for(4).await;
    let stream = inspector.jetstream.get_stream("crm-journal").await.unwrap();
    let oldest = async || {
        inspector
            .journal
            .events()
            .oldest()
            .await
            .unwrap()
            .unwrap()
            .0
    };
    let declared = oldest().await;
    let audit = inspector.journal.audit();
    audit
        .declare_holes(vec![declared..=declared])
        .await
        .unwrap();
    stream.delete_message(declared).await.unwrap();
    let undeclared = oldest().await;
    stream.delete_message(undeclared).await.unwrap();

    let range = format!("at journal sequences {undeclared} to {undeclared} ");
    edge.logged(&range).await;
    assert_eq!(world.losses().await.len(), 1);
}

#[tokio::test]
async fn a_hole_among_delivered_events_needs_no_reconcile() {
    let world = World::new(ACCOUNTS).await;
    let (inspector, mut edge) = backlog(&world, 10).await;
    let _worker = world.worker();
    delivers(&world, 0..10).await;
    inspector.drained().await;
    edge.terminate().await;
    let janitor = Janitor::new(&inspector.config).unwrap();
    janitor
        .sweep(&inspector.journal, Timestamp::now())
        .await
        .unwrap();
    let (oldest, _) = inspector.journal.events().oldest().await.unwrap().unwrap();
    let stream = inspector.jetstream.get_stream("crm-journal").await.unwrap();
    stream.delete_message(oldest).await.unwrap();

    let _edge = world.edge();
    assert_eq!(first_loss(&world).await["remedy"], "not-needed");
}

/// As if the bit had flipped under a running server: the audit is told that nothing has restarted,
/// and the count of messages is unchanged.
#[tokio::test]
async fn an_unreadable_event_is_found_when_the_routes_have_passed_it() {
    let mut world = World::new(ACCOUNTS).await;
    let (inspector, mut edge) = backlog(&world, 10).await;
    edge.terminate().await;
    let janitor = Janitor::new(&inspector.config).unwrap();
    janitor
        .sweep(&inspector.journal, Timestamp::now())
        .await
        .unwrap();
    damage(&mut world, "crm-journal", Damage::FlipBit, &name(0)).await;
    let _worker = world.worker();
    delivers(&world, 1..10).await;

    let inspector = Inspector::new(&world).await;
    inspector.drained().await;
    let survey = inspector.journal.retention().survey().await.unwrap();
    let audit = inspector.journal.audit();
    let unchanged = Some(audit.mark(&survey.usage));
    let holes = audit.examine(&survey, unchanged).await.unwrap().holes;
    assert!(matches!(&holes[..], [hole] if !hole.was_delivered));
}
