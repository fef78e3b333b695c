use super::*;

/// Everything that the stream holds, as text.
async fn contents(world: &World, stream: &str) -> String {
    let stream = world
        .nats
        .jetstream()
        .await
        .get_stream(stream)
        .await
        .unwrap();
    let mut text = String::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        if let Ok(message) = stream.get_raw_message(sequence).await {
            text += &String::from_utf8_lossy(&message.payload);
        }
    }
    text
}

#[tokio::test]
async fn with_ids_no_value_is_stored_and_a_retry_refetches() {
    const VALUE: &str = "078-05-1120";
    let world = World::new(&(file("") + "hospital: {payload: ids}")).await;
    world
        .receiver
        .respond(|request| Reply::status(422).body(&request.body));
    let a = world
        .sim
        .create("Account", json!({"Name": "Acme", "SSN__c": VALUE}))
        .unwrap();
    world.sim.update(&a, json!({"Description": VALUE})).unwrap();
    let handoff = world.run();
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    eventually("both to be parked", async || parked(&world).await == 2).await;
    hospital(&world, &format!("retry {case}"))
        .await
        .fails(1, "could not retry");

    assert!(contents(&world, "crm-journal").await.contains(VALUE));
    for text in [
        contents(&world, "crm-hospital").await,
        contents(&world, "KV_crm-cases").await,
        handoff.log(),
    ] {
        assert!(text.contains(&a) && !text.contains(VALUE), "{text}");
    }
    mend(&world);
    hospital(&world, &format!("retry {case}")).await.success();
    let sent = world.receiver.wait_for(2).await;
    assert_eq!(
        [
            &sent[0]["fields"]["SSN__c"],
            &sent[1]["fields"]["Description"]
        ],
        [VALUE; 2]
    );
}

const FULL: &str = "crm-hospital is full; close some cases, or raise hospital.max_bytes";

#[tokio::test]
async fn a_full_hospital_makes_the_shard_wait_through_a_restart_until_cases_are_discarded() {
    let world = World::new(&(file("") + "hospital: {max_bytes: 8KiB}")).await;
    refuse(&world, 422, |number| number < 10);
    for number in 0..=10 {
        create(&world, number);
    }
    let mut handoff = world.run();
    handoff.logged(FULL).await;
    assert!(handoff.terminate().await.success());
    let mut handoff = world.run();
    handoff.logged(FULL).await;
    assert!(world.receiver.accepted().is_empty());

    let discarded = hospital(&world, "discard --all --yes --reason room --json")
        .await
        .json();
    arrived(&world, &[10]).await;
    cases(
        &world,
        "permanent_error",
        10 - discarded["outcomes"].as_array().unwrap().len(),
    )
    .await;
}

#[tokio::test]
async fn a_key_that_has_filled_the_hospital_can_still_be_retried() {
    let world = World::new(&(file("") + "hospital: {max_bytes: 8KiB}")).await;
    refuse(&world, 422, |number| number == 1);
    let a = create(&world, 1);
    for number in 2..=30 {
        update(&world, &a, number);
    }
    let mut handoff = world.run();
    handoff.logged(FULL).await;

    mend(&world);
    hospital(&world, "retry --all --yes --wait 15s")
        .await
        .success();
    arrived(&world, &Vec::from_iter(1..=30)).await;
}

#[tokio::test]
async fn parked_events_can_leave_while_the_state_bucket_is_full() {
    let world = World::new(&file("")).await;
    refuse(&world, 422, |number| number == 1);
    let a = create(&world, 1);
    update(&world, &a, 2);
    let _handoff = world.run();
    cases(&world, "permanent_error", 1).await;
    eventually("both to be parked", async || parked(&world).await == 2).await;
    let state = world.nats.stream("KV_crm-state").await;
    let mut settings = state.cached_info().config.clone();
    // With room to spare, since the server drops what exceeds a new limit.
    settings.max_bytes = state.cached_info().state.bytes as i64 + 10_000;
    let jetstream = world.nats.jetstream().await;
    jetstream.update_stream(settings).await.unwrap();
    for number in 0..1000 {
        let filler = jetstream.publish(format!("$KV.crm-state.filler.{number}"), "".into());
        _ = filler.await.unwrap().await;
    }

    mend(&world);
    hospital(&world, "retry --all --yes").await.success();
    arrived(&world, &[1, 2]).await;
    eventually("both to leave", async || parked(&world).await == 0).await;
}

/// A server that is killed between a write and its rollup keeps both values.
#[tokio::test]
async fn a_case_that_a_crash_left_both_open_and_closed_does_not_open_again() {
    let world = World::new(&(file("") + "hospital: {keep_closed: 1s}")).await;
    refuse(&world, 422, |_| true);
    create(&world, 1);
    let mut handoff = world.run();
    cases(&world, "permanent_error", 1).await;
    handoff.terminate().await;
    let bucket = world.nats.stream("KV_crm-cases").await;
    let open = bucket.get_last_raw_message_by_subject("$KV.crm-cases.>");
    let open = open.await.unwrap();
    let mut case: Value = serde_json::from_slice(&open.payload).unwrap();
    case["state"] = json!("RESOLVED");
    let jetstream = world.nats.jetstream().await;
    let closed = jetstream.publish(open.subject, case.to_string().into());
    closed.await.unwrap().await.unwrap();

    let _handoff = world.run();
    eventually("both values to go", async || {
        bucket.get_info().await.unwrap().state.messages == 0
    })
    .await;
}

#[tokio::test]
async fn closed_cases_expire_and_open_ones_stay() {
    let world = World::new(&(file("") + "hospital: {keep_closed: 4s}")).await;
    refuse(&world, 422, |_| true);
    create(&world, 1);
    let closed = create(&world, 2);
    let _handoff = world.run();
    cases(&world, "permanent_error", 2).await;
    hospital(
        &world,
        &format!("discard --all --yes --reason test --record {closed}"),
    )
    .await
    .success();
    cases(&world, "discarded", 0).await;
    assert_eq!(list(&world, "").await.len(), 1);
}
