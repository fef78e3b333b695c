//! `handoff verify`, and the rows that it removes.

use handoff_sim::{Call, Change};

use super::*;

/// The exit code of `handoff verify db --json`, and what it says of the first object.
async fn verify(world: &World, options: &[&str]) -> (i32, Value) {
    let output = world
        .handoff(&[&["verify", "db", "--json"], options].concat())
        .await;
    let result: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.code.unwrap(), result["objects"][0].clone())
}

fn counts(object: &Value) -> Value {
    json!(["missing", "extra", "different", "remaining"].map(|key| &object[key]))
}

#[tokio::test]
async fn it_finds_each_planted_difference_and_mends_it_through_the_journal() {
    let fields =
        json!({"Name": HOSTILE, "AnnualRevenue": 0.1, "NumberOfEmployees": 5, "Phone": "1"});
    let mirror = Mirror::of("", 60, fields).await;
    let Mirror {
        world,
        database,
        ids,
        inspector,
        ..
    } = &mirror;
    assert_eq!(verify(world, &[]).await.0, 0);

    let gone = [&ids[4], &ids[5]].map(|id| Change::delete(id).silent());
    world.sim.transaction(gone).unwrap();
    world.sim.commit(Change::purge(&ids[5]).silent()).unwrap();
    world.sim.hide_record(&ids[6], true).unwrap();
    world.sim.drift(&ids[7], json!({"Website": "new"})).unwrap();
    let [missing, two_columns, nulled, same_number, ..] = &ids[..] else {
        unreachable!()
    };
    database
        .execute(&format!(
            "DELETE FROM account WHERE id = '{missing}';
            UPDATE account SET name = lower(name), annualrevenue = 0.11 WHERE id = '{two_columns}';
            UPDATE account SET phone = NULL WHERE id = '{nulled}';
            UPDATE account SET numberofemployees = 5.00 WHERE id = '{same_number}';
            INSERT INTO account (id, name) VALUES ('it''s no id', 'by hand')"
        ))
        .await;
    let before = database.rows("SELECT * FROM account ORDER BY id").await;
    let (code, found) = verify(world, &[]).await;
    let rows = found["rows"].as_array().unwrap().iter();
    let rows: BTreeMap<_, _> = rows
        .map(|row| {
            (
                row["id"].as_str().unwrap(),
                json!([row["kind"], row["columns"]]),
            )
        })
        .collect();
    let expected = json!({
        missing: ["missing", []],
        two_columns: ["different", ["annualrevenue", "name"]],
        nulled: ["different", ["phone"]],
        &ids[4]: ["extra", []],
        &ids[5]: ["extra", []],
        &ids[6]: ["extra", []],
        &ids[7]: ["different", ["website"]],
        "it's no id": ["extra", []],
    });
    assert_eq!((code, json!(rows)), (1, expected));
    assert_eq!(counts(&found), json!([1, 4, 3, 8]));
    assert_eq!(
        database.rows("SELECT * FROM account ORDER BY id").await,
        before
    );
    let finding = world.problem("mirror-differs").await;
    assert!(
        finding.contains(r#""command":"handoff verify db --fix""#),
        "{finding}"
    );
    let text = world
        .handoff(&["verify", "db"])
        .await
        .fails(1, "8 rows of Account");
    assert!(text.stdout.contains("annualrevenue, name") && !text.stdout.contains("Neil"));

    let (code, found) = verify(world, &["--fix"]).await;
    assert_eq!((code, counts(&found)), (0, json!([1, 4, 3, 0])));
    let mut mends = inspector.events().await;
    mends.retain(|event| event["reason"] != "backfill");
    assert!(
        mends.len() == 8 && mends.iter().all(|event| event["only"] == "db"),
        "{mends:?}"
    );
    let kept = r#"SELECT id, object, "row" ->> 'name' AS name FROM handoff_removed ORDER BY id"#;
    let unconfirmed = json!([
        {"id": ids[6], "object": "Account", "name": HOSTILE},
        {"id": "it's no id", "object": "Account", "name": "by hand"},
    ]);
    assert_eq!(database.rows(kept).await, unconfirmed);
    let status = world.handoff(&["status", "--json"]).await.json();
    assert_eq!(status["problems"], json!([]));
    assert_eq!(
        status["mirrors"][0]["lastVerification"]["verdict"],
        "mended"
    );

    let age = |days, id| {
        format!(
            "UPDATE handoff_removed SET removed_at = now() - interval '{days} days' WHERE id {id}"
        )
    };
    database.execute(&age(29, "^@ '001'")).await;
    database.execute(&age(31, "^@ 'it'")).await;
    database.shows(kept, json!([unconfirmed[0]])).await;
}

#[tokio::test]
async fn live_writes_raise_no_alarm_and_hide_no_difference() {
    let mirror = Mirror::of(
        "derived: [Display_Name__c]",
        40,
        json!({"Name": "seeded", "Website": "w"}),
    )
    .await;
    let Mirror {
        world,
        database,
        ids,
        ..
    } = &mirror;
    // Deliveries lag, so the table is always behind the org.
    database
        .execute(&format!(
            "UPDATE account SET website = 'planted' WHERE id = '{}';
            CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
            CREATE TRIGGER slow BEFORE INSERT OR UPDATE OR DELETE ON account EXECUTE FUNCTION slow()",
            ids[0]
        ))
        .await;
    world.sim.faults(|faults| faults.page_size = Some(7));
    let write = async {
        let mut created = std::collections::VecDeque::new();
        for step in 0..2000 {
            let change = json!({"Name": format!("name {step}"), "Phone": step.to_string()});
            world.sim.update(&ids[step % 6], change).unwrap();
            if step % 3 == 0 {
                created.push_back(create(world, "brief"));
            }
            if created.len() > 4 {
                world.sim.delete(&created.pop_front().unwrap()).unwrap();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = write => panic!("verify did not end under live writes"),
        (code, found) = verify(world, &[]) => {
            let planted = json!([{"id": ids[0], "kind": "different", "columns": ["website"]}]);
            assert_eq!((code, &found["rows"]), (1, &planted));
        }
    }
}

#[tokio::test]
async fn what_looks_like_lost_access_waits_for_an_operator() {
    let mirror = Mirror::of("", 120, json!({"Name": "seeded"})).await;
    let Mirror {
        world,
        database,
        ids,
        ..
    } = &mirror;
    for id in &ids[..13] {
        world.sim.hide_record(id, true).unwrap();
    }
    world
        .handoff(&["reconcile", "--all", "--yes"])
        .await
        .success();
    let finding = world.problem("mirror-needs-consent").await;
    assert!(finding.contains("13 rows of Account"), "{finding}");
    assert!(finding.contains("handoff verify db --fix --allow-removals"));
    let (code, found) = verify(world, &["--fix"]).await;
    assert_eq!((code, &found["withheld"]), (1, &json!(13)));
    let rows = "SELECT count(*), (SELECT count(*) FROM handoff_removed) AS aside FROM account";
    assert_eq!(
        database.rows(rows).await,
        json!([{"count": 120, "aside": 0}])
    );

    assert_eq!(verify(world, &["--fix", "--allow-removals"]).await.0, 0);
    assert_eq!(
        database.rows(rows).await,
        json!([{"count": 107, "aside": 13}])
    );
    all_is_well(world).await;
}

#[tokio::test]
async fn soft_deletes_flag_extra_rows_and_a_filter_excuses_missing_ones() {
    let database = Postgres::start().await;
    let filtered = yaml(&database.url(), "deletes: soft")
        .replace("from:", r#"when: '.fields.Name != "unwanted"', from:"#);
    let world = World::new(&filtered).await.with_short_timers();
    let ids = seed(&world, "Account", 3, json!({"Name": "wanted"}));
    seed(&world, "Account", 2, json!({"Name": "unwanted"}));
    let _handoff = world.run();
    at_rest(&Inspector::new(&world).await).await;

    world.sim.hide_record(&ids[0], true).unwrap();
    let flag = format!(
        "UPDATE account SET isdeleted = true WHERE id = '{}'",
        ids[1]
    );
    database.execute(&flag).await;
    let (code, found) = verify(&world, &["--fix"]).await;
    assert_eq!((code, counts(&found)), (0, json!([1, 1, 0, 0])));
    let flags = database
        .rows("SELECT isdeleted AS it FROM account ORDER BY id")
        .await;
    assert_eq!(flags, json!([{"it": true}, {"it": false}, {"it": false}]));
    assert_eq!(counts(&verify(&world, &[]).await.1), json!([0, 0, 0, 0]));
}

#[tokio::test]
async fn it_keeps_to_the_api_share_and_says_when_the_mirror_cannot_catch_up() {
    let mut mirror = Mirror::of("", 30, json!({"Name": "seeded"})).await;
    let world = &mirror.world;
    world
        .handoff(&["verify", "erp"])
        .await
        .fails(2, "the journal's routes are: db");
    world.sim.set_api_usage(8_100, 10_000);
    let queries = world.sim.calls(Call::Query);
    world.handoff(&["verify", "db"]).await.fails(1, "api_share");
    assert!(world.sim.calls(Call::Query) <= queries + 1);

    world.sim.set_api_usage(0, 10_000);
    world.sim.faults(|faults| {
        faults.page_size = Some(10);
        faults.hold_queries = Some("ORDER BY".into());
    });
    let mut verifying = Process::spawn(world.command("handoff").args(["verify", "db"]));
    eventually("the first page", async || world.sim.held_responses() == 1).await;
    world.sim.set_api_usage(8_100, 10_000);
    world.sim.faults(|faults| faults.hold_queries = None);
    verifying.logged("waiting for API calls").await;
    world.sim.set_api_usage(0, 10_000);
    assert!(verifying.exited().await.success());

    mirror.programs[1].terminate().await;
    create(world, "waits in the journal");
    let output = world.handoff(&["verify", "db"]).await;
    output.fails(1, "on their way, since no worker runs the route");
}

#[tokio::test]
async fn a_polled_object_is_judged_as_of_its_last_poll() {
    let database = Postgres::start().await;
    let source = "poll: {object: Account, every: 1h}, start: backfill";
    let world =
        World::new(&yaml(&database.url(), "").replace("topic: /data/AccountChangeEvent", source))
            .await;
    let ids = seed(&world, "Account", 3, json!({"Name": "seeded"}));
    let _handoff = world.run();
    assert_mirrors(&world, &database, "Account").await;
    world
        .sim
        .update(&ids[0], json!({"Name": "not polled yet"}))
        .unwrap();
    world.sim.delete(&ids[1]).unwrap();
    create(&world, "not polled yet");
    world.sim.drift(&ids[2], json!({"Phone": "1"})).unwrap();
    let planted = json!([{"id": ids[2], "kind": "different", "columns": ["phone"]}]);
    assert_eq!(verify(&world, &[]).await.1["rows"], planted);
}
