//! The index of cases, and commands that act on what a preview showed.

use std::sync::Mutex;

use handoff_core::hospital::Verb;
use handoff_ops::ErrorKind;
use handoff_ops::hospital::{CaseIndex, Command, Filter, Matches, Report, Selection, carry_out};

use super::*;
use crate::support::Inspector;

async fn act(inspector: &Inspector, preview: &Matches, verb: Verb) -> Report {
    let command = Command {
        steps: preview.steps(&verb),
        who: "analyst".to_owned(),
        why: Some("mended".to_owned()),
        patience: Duration::from_secs(60),
    };
    let last = Mutex::default();
    let progress = |progress| *last.lock().unwrap() = progress;
    let report = carry_out(&inspector.config, &inspector.journal, command, progress);
    let report = report.await.unwrap();
    assert_eq!(last.lock().unwrap().done, preview.rows.len());
    report
}

fn endings(report: &Report) -> Vec<String> {
    let outcomes = report.outcomes.iter();
    outcomes.map(|outcome| outcome.ending.to_string()).collect()
}

async fn listed(index: &CaseIndex, count: usize) -> Matches {
    eventually_some("the cases", async || {
        let matches = index.list(Filter::default()).await.ok();
        matches.filter(|matches| matches.rows.len() == count)
    })
    .await
}

#[tokio::test]
async fn a_previewed_command_acts_once_and_only_on_cases_that_are_as_they_were_shown() {
    let world = World::new(&file("")).await;
    refuse(&world, 422, |_| true);
    let _handoff = world.run();
    create(&world, 1);
    create(&world, 2);
    let shown = cases(&world, "permanent_error", 2).await;
    let inspector = Inspector::new(&world).await;
    let index = CaseIndex::new(&inspector.journal);
    let everything = Selection::Matching(Filter::default());
    let preview = index.select(everything).await.unwrap();
    assert_eq!(json!(preview.rows[0].case.version), shown[0]["version"]);

    // Somebody else retries the second case, and a third opens.
    hospital(&world, &format!("retry {}", shown[1]["id"]))
        .await
        .fails(1, "could not retry");
    create(&world, 3);
    listed(&index, 3).await;
    let (one, other) = tokio::join!(
        act(&inspector, &preview, Verb::Retry),
        act(&inspector, &preview, Verb::Retry)
    );
    let changed = "left alone: it has changed since it was shown";
    let both = [endings(&one), endings(&other)].concat();
    let sent = both.iter().filter(|it| it.starts_with("failed again"));
    assert_eq!(sent.count(), 1, "{both:?}");
    assert_eq!(
        endings(&act(&inspector, &preview, Verb::Discard).await),
        [changed; 2]
    );
    assert_eq!(
        [1, 2, 3].map(|number| tries(&world, number).len()),
        [2, 2, 1]
    );

    mend(&world);
    let report = act(&inspector, &listed(&index, 3).await, Verb::Retry).await;
    assert_eq!(endings(&report), ["resolved"; 3]);
    let closed = cases(&world, "resolved", 3).await;
    let entry = &closed[2]["history"][1];
    assert_eq!([&entry["who"], &entry["why"]], ["analyst", "mended"]);
}

#[tokio::test]
async fn the_index_follows_the_hospital_and_never_answers_without_nats() {
    let mut world = World::new(&file("")).await;
    world
        .receiver
        .respond(|request| match number(&request.json) {
            1 => Reply::status(400),
            2 => Reply::status(422).body("no such city"),
            number => Reply::status(422).body(format!("phone {number} is short")),
        });
    let mut handoff = world.run();
    let ids = [1, 2, 3, 4].map(|number| create(&world, number));
    update(&world, &ids[3], 5);
    cases(&world, "permanent_error", 4).await;
    eventually("the last event to be parked", async || {
        parked(&world).await == 5
    })
    .await;
    let inspector = Inspector::new(&world).await;
    let index = CaseIndex::new(&inspector.journal);
    let all = listed(&index, 4).await;
    let groups = all.groups();
    let sizes = groups
        .iter()
        .map(|it| (it.cases, it.parked_behind, it.responses.len()));
    assert_eq!(Vec::from_iter(sizes), [(3, 1, 2), (1, 0, 1)]);
    assert_eq!(all.page(3, 2)[0].case.record_id.as_ref(), Some(&ids[3]));
    assert!(all.page(9, 2).is_empty());

    let phones = groups[0].responses[0].id;
    let text = hospital(&world, &format!("list --each --cause {phones}"))
        .await
        .success();
    assert_eq!(
        (text.lines().count(), text.matches("is short").count()),
        (3, 2)
    );
    hospital(
        &world,
        &format!("discard --all --yes --reason test --cause {phones}"),
    )
    .await
    .success();
    assert_eq!(
        index
            .list(Filter {
                cause: Some(groups[1].id),
                ..Filter::default()
            })
            .await
            .unwrap()
            .rows
            .len(),
        1
    );
    cases(&world, "permanent_error", 3).await;
    listed(&index, 3).await;

    handoff.terminate().await;
    world.nats.nodes[0].back_up().await;
    let mut handoff = world.run();
    hospital(&world, "list").await.success();
    world
        .handoff(&["route", "remove", "erp", "--yes"])
        .await
        .success();
    listed(&index, 0).await;
    handoff.kill();
    world.nats.kill();
    let error = index.list(Filter::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    world.nats.nodes[0].restore().await;
    listed(&index, 3).await;
}
