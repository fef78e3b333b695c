//! What a mirror notices and mends by itself.

use handoff_sim::{Change, Kind};

use super::connection::check;
use super::*;
use crate::support::{Port, http_client};

#[tokio::test]
async fn a_table_that_loses_rows_or_a_column_is_refilled() {
    let mirror = Mirror::of("", 30, json!({"Name": "seeded", "Phone": "1"})).await;
    let Mirror {
        world,
        database,
        ids,
        inspector,
        ..
    } = &mirror;
    world.sim.faults(|faults| {
        faults.page_size = Some(10);
        faults.hold_queries = Some(ids[9].clone());
    });
    database.execute("TRUNCATE account").await;
    eventually("progress in status", async || {
        let status = world.handoff(&["status"]).await.success();
        status.contains("refilling Account, since its table was truncated")
            && status.contains("10 of about 30")
    })
    .await;
    world.sim.faults(|faults| faults.hold_queries = None);
    for damage in [
        "DROP TABLE account",
        // As a restored backup would be: it has a record that was deleted since.
        "TRUNCATE account; INSERT INTO account (id) VALUES ('001Dp00000JJkjiIAD')",
        "ALTER TABLE account DROP phone",
        "DELETE FROM account",
    ] {
        assert_mirrors(world, database, "Account").await;
        at_rest(inspector).await;
        database.execute(damage).await;
    }
    assert_mirrors(world, database, "Account").await;

    // A new checkbox is false in every record, and no event says so.
    world
        .sim
        .add_field("Account", "Vip__c", Kind::Boolean)
        .unwrap();
    world.sim.update(&ids[0], json!({"Vip__c": true})).unwrap();
    let unticked = "SELECT count(*) FROM account WHERE NOT vip__c";
    database.shows(unticked, json!([{"count": 29}])).await;
    all_is_well(world).await;
}

#[tokio::test]
async fn it_follows_a_new_object_a_new_derived_field_and_a_new_exclusion() {
    let database = Postgres::start().await;
    // The user made one column that Handoff fills, and one that it never has.
    let table =
        "CREATE TABLE account (id text PRIMARY KEY, phone text, rating text DEFAULT 'mine')";
    database.execute(table).await;
    let file = |source: &str, target: &str| {
        yaml(&database.url(), target)
            .replace("AccountChangeEvent", &format!("ChangeEvents, {source}"))
    };
    let world = World::new(&file("objects: [Account], exclude: [Rating]", ""))
        .await
        .with_short_timers();
    let ids = seed(
        &world,
        "Account",
        4,
        json!({"Name": "acme", "SSN__c": "secret", "Phone": "secret"}),
    );
    seed(&world, "Contact", 3, json!({"LastName": "Ito"}));
    let inspector = Inspector::new(&world).await;
    let mut handoff = world.run();
    at_rest(&inspector).await;
    world.sim.hide_record(&ids[0], true).unwrap();
    world.handoff(&["verify", "db", "--fix"]).await.success();
    handoff.terminate().await;

    let source = "objects: [Account, Contact], exclude: [Rating, SSN__c, Phone]";
    world.configure(&file(source, "derived: [Display_Name__c]"));
    let _handoff = world.run();
    assert_mirrors(&world, &database, "Contact").await;
    let row = json!({"ssn__c": null, "phone": null, "rating": "mine", "display_name__c": "ACME", "count": 3});
    let rows =
        "SELECT ssn__c, phone, rating, display_name__c, count(*) FROM account GROUP BY 1, 2, 3, 4";
    database.shows(rows, json!([row])).await;
    let aside = r#"SELECT "row"::text LIKE '%secret%' AS leaks FROM handoff_removed"#;
    database.shows(aside, json!([{"leaks": false}])).await;

    at_rest(&inspector).await;
    database
        .execute("UPDATE account SET ssn__c = 'restored'")
        .await;
    let output = world.handoff(&["verify", "db", "--fix"]).await.success();
    assert!(
        output.contains("ssn__c") && output.contains("3 rows mended"),
        "{output}"
    );
    assert_eq!(database.rows(rows).await, json!([row]));
}

#[tokio::test]
async fn rows_that_the_org_lacks_go_after_a_backfill_a_full_reconcile_a_long_gap_and_an_adoption() {
    let (world, database) = world("").await;
    let world = world.with_short_timers();
    let old = "CREATE TABLE account (id text PRIMARY KEY); INSERT INTO account VALUES ('001Dp00000JJkjiIAD')";
    database.execute(old).await;
    let ids = seed(&world, "Account", 5, json!({"Name": "seeded"}));
    let _handoff = world.run();
    let rows = "SELECT count(*), (SELECT count(*) FROM handoff_removed) AS aside FROM account";
    database
        .shows(rows, json!([{"count": 5, "aside": 1}]))
        .await;

    world.sim.hide_record(&ids[0], true).unwrap();
    world
        .handoff(&["reconcile", "--all", "--yes"])
        .await
        .success();
    database
        .shows(rows, json!([{"count": 4, "aside": 2}]))
        .await;

    let long_ago = Timestamp::now() - SignedDuration::from_hours(18 * 24);
    for change in [Change::delete(&ids[1]), Change::purge(&ids[1])] {
        world.sim.commit(change.at(long_ago).silent()).unwrap();
    }
    world
        .handoff(&["reconcile", "--since", "20d", "--yes"])
        .await
        .success();
    database
        .shows(rows, json!([{"count": 3, "aside": 3}]))
        .await;
    all_is_well(&world).await;

    world.sim.set_org_id("00Dxx0000000002").unwrap();
    world.sim.hide_record(&ids[2], true).unwrap();
    world.handoff(&["org", "adopt", "--yes"]).await.success();
    database
        .shows(rows, json!([{"count": 2, "aside": 4}]))
        .await;
    let pinned = database.rows("SELECT org FROM handoff_org").await;
    assert_eq!(pinned, json!([{"org": world.sim.org_id()}]));
    all_is_well(&world).await;
}

#[tokio::test]
async fn it_verifies_on_its_schedule_and_a_metric_has_the_result() {
    let (world, database) = world("verify: 2s, derived: [Display_Name__c]").await;
    let world = world.with_short_timers();
    let ids = seed(&world, "Account", 3, json!({"Name": "seeded"}));
    let port = Port::reserve();
    let _handoff =
        Process::spawn(
            world
                .command("handoff")
                .args(["run", "--listen", &port.to_string()]),
        );
    let names = "SELECT display_name__c AS name, count(*) FROM account GROUP BY 1 ORDER BY 1";
    database
        .shows(names, json!([{"name": "SEEDED", "count": 3}]))
        .await;
    world
        .sim
        .drift(&ids[0], json!({"Name": "drifted"}))
        .unwrap();
    let refreshed = json!([{"name": "DRIFTED", "count": 1}, {"name": "SEEDED", "count": 2}]);
    database.shows(names, refreshed).await;

    let gauge = async |name: &str, value: &str| {
        eventually(&format!("{name} to be {value}"), async || {
            let metrics = http_client()
                .get(format!("http://{port}/metrics"))
                .send()
                .await;
            let text = metrics.unwrap().text().await.unwrap();
            text.lines()
                .any(|line| line.starts_with(name) && line.ends_with(&format!("}} {value}")))
        })
        .await;
    };
    gauge("handoff_mirror_differences", "0").await;
    let status = world.handoff(&["status"]).await.success();
    assert!(status.contains("ago: equal to the org"), "{status}");

    database
        .execute(
            "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.phone = 1; RETURN new; END';
            CREATE TRIGGER spoil BEFORE UPDATE ON account FOR EACH ROW EXECUTE FUNCTION spoil();
            UPDATE account SET phone = 1",
        )
        .await;
    gauge("handoff_mirror_differences", "3").await;
    gauge("handoff_mirror_equal", "0").await;
    let finding = world.problem("mirror-differs").await;
    assert!(finding.contains("trigger"), "{finding}");
}

#[tokio::test]
async fn a_second_org_waits_until_the_schema_is_handed_over() {
    let mut production = Mirror::of("", 3, json!({"Name": "production"})).await;
    let database = &production.database;
    let file = yaml(&database.url(), "");
    let sandbox = World::new(&file).await.with_short_timers();
    sandbox.sim.set_org_id("00Dxx0000000002").unwrap();
    sandbox
        .sim
        .add_field("Account", "Trial__c", Kind::Text)
        .unwrap();
    seed(&sandbox, "Account", 3, json!({"Name": "sandbox"}));
    let says = format!(
        "schema public mirrors org {}",
        production.world.sim.org_id()
    );
    check(&sandbox, &file, 1, &says).await;
    let _handoff = sandbox.run();
    let finding = sandbox.problem("breaker-open").await;
    assert!(finding.contains(&says), "{finding}");
    sandbox
        .handoff(&["verify", "db", "--fix"])
        .await
        .fails(1, &says);
    create(&production.world, "production");
    assert_mirrors(&production.world, database, "Account").await;
    assert_eq!(
        database.rows("SELECT trial__c FROM account").await,
        Value::Null
    );

    production.programs[1].terminate().await;
    database.execute("DELETE FROM handoff_org").await;
    assert_mirrors(&sandbox, database, "Account").await;
}
