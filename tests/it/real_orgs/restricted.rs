//! Objects that cannot be read the usual way.

use handoff_sim::Quirks;

use super::*;

#[tokio::test]
async fn what_can_be_read_in_another_way_is_polled_and_refetched() {
    let stamps = || vec!["SystemModstamp".to_owned(), "LastModifiedDate".to_owned()];
    let usual = Quirks::default;
    let ways = [
        Quirks {
            unfilterable: vec!["SystemModstamp".into()],
            ..usual()
        },
        Quirks {
            unfilterable: stamps(),
            ..usual()
        },
        Quirks {
            unsortable: stamps(),
            ..usual()
        },
        Quirks {
            unsupported: vec![Call::QueryAll, Call::Retrieve, Call::Deleted],
            ..usual()
        },
        Quirks {
            lacks: [stamps(), vec!["CreatedDate".into()]].concat(),
            ..usual()
        },
    ];
    let world = World::new("").await;
    let mut yaml = "journal: {shards: 2}\nroutes: {erp: {from: [s0, s1, s2, s3, s4], to: {http: {url: $RECEIVER}}}}\nsources:".to_owned();
    let mut ids = Vec::new();
    for (n, quirks) in ways.into_iter().enumerate() {
        let object = format!("O{n}__c");
        world.sim.define_object(&object, &[("Name", Kind::Text)]);
        world.sim.quirks(&object, |it| *it = quirks).unwrap();
        ids.push(seed(&world, &object, 5, 1).remove(3));
        yaml += &format!(
            "\n  s{n}: {{poll: {{object: {object}, every: 500ms}}, start: backfill, payload: ids}}"
        );
    }
    world.configure(&yaml);
    world.sim.faults(|faults| faults.page_size = Some(2));
    let report = world.handoff(&["check"]).await.success();
    assert!(
        report.contains("O1__c cannot be filtered by time"),
        "{report}"
    );

    let _handoff = world.run();
    world.receiver.wait_for(25).await;
    for id in &ids {
        world.sim.update(id, json!({"Name": "changed"})).unwrap();
    }
    let changed = &world.receiver.wait_for(30).await[25..];
    assert!(
        changed
            .iter()
            .all(|event| event["fields"]["Name"] == "changed"),
        "{changed:?}"
    );
    assert_eq!(
        BTreeSet::from_iter(record_ids(changed)),
        BTreeSet::from_iter(ids)
    );
}

#[tokio::test]
async fn an_object_that_cannot_be_read_is_refused_with_the_reason_and_holds_up_no_other() {
    let objects = "topic: /data/ChangeEvents, objects: [Contact, Account]";
    let world = World::new(&source_with(objects)).await.with_short_timers();
    world
        .sim
        .quirks("Contact", |it| it.needs_id_filter = true)
        .unwrap();
    let reason = "requires a filter by a single Id";
    assert!(world.handoff(&["check"]).await.success().contains(reason));
    world.configure(&source_with(&format!("{objects}, start: backfill")));
    assert!(
        world
            .handoff(&["check"])
            .await
            .fails(1, "1 check failed")
            .stdout
            .contains(reason)
    );

    let accounts = seed(&world, "Account", 2, 1);
    let contacts = world
        .sim
        .seed("Contact", 1, json!({}), Timestamp::now())
        .unwrap();
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    assert_eq!(record_ids(&inspector.wait_for(2).await), accounts);
    status_with_problem(&world, "stuck", reason).await;
    for rows in [4, 6] {
        world
            .handoff(&["reconcile", "--all", "--yes"])
            .await
            .fails(1, reason);
        assert_eq!(inspector.events().await.len(), rows);
    }
    assert_eq!(
        status(&world).await["sources"][0]["reconciles"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    world
        .sim
        .quirks("Contact", |it| it.needs_id_filter = false)
        .unwrap();
    inspector.settled("accounts").await;
    assert_eq!(record_ids(&inspector.events().await[6..]), contacts);
    eventually("the problem to go", async || {
        status(&world).await["sources"][0]["state"] == "capturing"
    })
    .await;
}

#[tokio::test]
async fn an_archived_activity_is_read_and_makes_no_case() {
    let Some(path) = describe("Task") else { return };
    let world = World::new(&source_with("topic: /data/TaskChangeEvent")).await;
    world.sim.load_describe(&path).unwrap();
    let ids = world
        .sim
        .seed("Task", 1, json!({"Subject": "old"}), Timestamp::now())
        .unwrap();
    let _capture = start_capture(&world).await;
    let _worker = world.worker();
    world.sim.archive(&ids[0]).unwrap();
    let fields = &world.receiver.wait_for(1).await[0]["fields"];
    assert_eq!(
        json!([fields["Subject"], fields["IsArchived"]]),
        json!(["old", true])
    );
}

#[tokio::test]
async fn a_history_object_does_not_report_the_deletions_of_the_others() {
    let world = World::new(&source_with(
        "poll: {object: AccountHistory, every: 200ms}, start: backfill",
    ))
    .await;
    let [own, other] = ["AccountHistory", "CaseHistory"].map(|object| {
        world.sim.define_object(object, &[("Name", Kind::Text)]);
        seed(&world, object, 2, 1)
    });
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.wait_for(2).await;
    world.sim.delete(&other[0]).unwrap();
    // The second is found by a later run than the first, so a whole run lies between.
    for (n, id) in own.iter().enumerate() {
        world.sim.delete(id).unwrap();
        inspector.wait_for(3 + n).await;
    }
    assert_eq!(record_ids(&inspector.events().await[2..]), own);
}
