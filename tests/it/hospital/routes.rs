use super::*;

const OTHER_ROUTE: &str = "  other: {from: [accounts], to: {stdout: {}}}\n";

#[tokio::test]
async fn a_paused_route_sends_nothing_even_after_a_restart() {
    let world = World::new(&(file("") + OTHER_ROUTE)).await;
    let a = story(&world);
    let mut handoff = world.run();
    arrived(&world, &[1, 11]).await;
    cases(&world, "permanent_error", 1).await;
    assert_eq!(
        world
            .handoff(&["route", "pause", "erp", "--json"])
            .await
            .json()["state"],
        "paused"
    );
    mend(&world);
    hospital(&world, "retry --all --yes")
        .await
        .fails(1, "run `handoff route resume erp`");
    let has_seen = |handoff: &Process, wanted| {
        handoff
            .json_lines()
            .iter()
            .any(|event| number(event) == wanted)
    };
    update(&world, &a, 4);
    eventually("the other route", async || has_seen(&handoff, 4)).await;
    handoff.terminate().await;
    let handoff = world.run();
    update(&world, &a, 5);
    eventually("the other route", async || has_seen(&handoff, 5)).await;
    arrived(&world, &[1, 11]).await;

    world.handoff(&["route", "resume", "erp"]).await.success();
    arrived(&world, &[1, 11, 2, 3, 4, 5]).await;
}

#[tokio::test]
async fn a_route_keeps_its_cases_outside_the_file_until_it_is_removed() {
    let Blocked {
        world, mut handoff, ..
    } = Blocked::new().await;
    handoff.terminate().await;
    world.configure(&(file("enabled: false") + OTHER_ROUTE));
    let mut handoff = world.run();
    handoff.logged("owning 1 of 1").await;
    hospital(&world, "retry --all --yes")
        .await
        .fails(1, "no worker runs route erp");

    world
        .handoff(&["route", "remove", "erp"])
        .await
        .fails(2, "--yes");
    assert_eq!(
        world
            .handoff(&["route", "remove", "erp", "--dry-run", "--json"])
            .await
            .json()["openCases"],
        1
    );
    world
        .handoff(&["route", "remove", "erp", "--yes"])
        .await
        .success();
    assert_eq!((list(&world, "").await.len(), parked(&world).await), (0, 0));
    world
        .handoff(&["route", "pause", "erp"])
        .await
        .fails(2, "has been removed");
}

#[tokio::test]
async fn removing_a_route_stops_it_on_a_running_worker() {
    let world = World::new(&(file("") + OTHER_ROUTE)).await;
    story(&world);
    let handoff = world.run();
    arrived(&world, &[1, 11]).await;
    world
        .handoff(&["route", "remove", "erp", "--yes"])
        .await
        .success();

    create(&world, 21);
    eventually("the other route", async || handoff.json_lines().len() == 5).await;
    arrived(&world, &[1, 11]).await;
    let journal = world.nats.stream("crm-journal").await;
    assert_eq!(
        (
            journal.cached_info().state.consumer_count,
            parked(&world).await
        ),
        (1, 0)
    );
}
