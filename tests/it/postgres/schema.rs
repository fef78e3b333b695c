//! A mirror's tables.

use handoff_sim::{Call, Kind};

use super::*;

async fn columns(database: &Postgres, table: &str) -> Value {
    let query =
        "SELECT json_object_agg(column_name, data_type) AS types FROM information_schema.columns";
    database
        .rows(&format!("{query} WHERE table_name = '{table}'"))
        .await[0]["types"]
        .take()
}

#[tokio::test]
async fn two_workers_make_tables_of_every_type_under_awkward_names() {
    let (world, database) = world("").await;
    let long = ["1", "2"].map(|end| format!("{}{end}__c", "Long".repeat(16)));
    let fields = [
        ("Order", Kind::Text),
        (&long[0], Kind::Text),
        (&long[1], Kind::Text),
    ];
    // Reserved words, and the name of a built-in type.
    let objects = ["Case", "User", "Point"];
    for object in objects {
        world.sim.define_object(object, &fields);
        seed(
            &world,
            object,
            20,
            json!({"Order": "o", &long[0]: "one", &long[1]: "two"}),
        );
    }
    let site = json!({
        "Name": "s", "Position__Latitude__s": 59.913868123456, "Opened__c": "2020-02-29", "Active__c": true,
        "Inspected__c": "2024-03-31T23:30:00.000Z", "Opens_At__c": "08:30:00.000Z", "Area__c": 1e21,
    });
    seed(&world, "Site__c", 20, site.clone());
    let topic = "/data/ChangeEvents, objects: [Case, User, Point, Site__c], exclude: [Address__c]";
    world.configure(&yaml(&database.url(), "").replace("/data/AccountChangeEvent", topic));
    let workers = ["0-3", "4-7"]
        .map(|shards| Process::spawn(world.command("handoff-worker").args(["--shards", shards])));
    let _capture = capture(&world).await;
    world.sim.create("Site__c", site).unwrap();

    assert_mirrors(&world, &database, "Site__c").await;
    let types = columns(&database, "site__c").await;
    let named = [
        "id",
        "area__c",
        "opened__c",
        "inspected__c",
        "active__c",
        "address__city__s",
        "systemmodstamp",
    ];
    let expected = json!([
        "text",
        "numeric",
        "date",
        "timestamp with time zone",
        "boolean",
        null,
        null
    ]);
    assert_eq!(json!(named.map(|name| &types[name])), expected);
    for table in objects.map(str::to_lowercase) {
        let query = format!(
            "SELECT value, count(*) FROM \"{table}\" t, json_each_text(to_json(t)) WHERE key ^@ 'long'"
        );
        let expected = json!([{"value": "one", "count": 20}, {"value": "two", "count": 20}]);
        database
            .shows(&format!("{query} GROUP BY 1 ORDER BY 1"), expected)
            .await;
    }
    assert!(
        workers
            .iter()
            .all(|worker| !worker.log().contains("breaker open"))
    );
}

#[tokio::test]
async fn it_follows_fields_that_are_added_retyped_and_removed_in_mid_stream() {
    let (world, database) = world("").await;
    let (inspector, _edge) = capture(&world).await;
    let mut worker = world.worker();
    let sim = &world.sim;
    let ids = ["a", "b"].map(|name| create(&world, name));
    assert_mirrors(&world, &database, "Account").await;

    for (name, kind) in [
        ("Score__c", Kind::Double),
        ("Due__c", Kind::Date),
        ("Seen__c", Kind::DateTime),
    ] {
        sim.add_field("Account", name, kind).unwrap();
    }
    sim.update(
        &ids[0],
        json!({"Score__c": 1.25, "Due__c": "2030-01-02", "Seen__c": "2030-01-02T23:00:00Z"}),
    )
    .unwrap();
    assert_mirrors(&world, &database, "Account").await;
    assert_eq!(columns(&database, "account").await["score__c"], "numeric");

    for name in ["Score__c", "Due__c", "Seen__c"] {
        sim.retype_field("Account", name, Kind::Text).unwrap();
    }
    sim.update(
        &ids[1],
        json!({"Score__c": "high", "Due__c": "soon", "Seen__c": "never"}),
    )
    .unwrap();
    assert_mirrors(&world, &database, "Account").await;
    let kept = json!([{"score__c": "1.25", "due__c": "2030-01-02", "seen__c": "2030-01-02T23:00:00.000Z"}]);
    let query = "SELECT score__c, due__c, seen__c FROM account WHERE name = 'a'";
    assert_eq!(database.rows(query).await, kept);

    worker.terminate().await;
    for n in 0..20 {
        sim.update(
            &ids[1],
            json!({"Score__c": format!("gone {n}"), "Phone": n}),
        )
        .unwrap();
    }
    sim.remove_field("Account", "Score__c").unwrap();
    let describes = sim.calls(Call::Describe);
    let _worker = world.worker();
    database
        .shows(
            "SELECT phone FROM account WHERE name = 'b'",
            json!([{"phone": "19"}]),
        )
        .await;
    assert_eq!(database.rows(query).await, kept);
    // A few for delivery, the keeper and the edge, and not one for every event.
    assert!(sim.calls(Call::Describe) <= describes + 8);
    inspector.assert_no_cases().await;
}

#[tokio::test]
async fn a_table_of_the_users_keeps_its_types_and_one_that_is_no_mirror_is_left_alone() {
    let (world, database) = world("derived: [Display_Name__c]").await;
    database
        .execute("CREATE TABLE account (id serial PRIMARY KEY)")
        .await;
    let _capture = capture(&world).await;
    let mut worker = world.worker();
    let id = world
        .sim
        .create("Account", json!({"Name": "acme", "AnnualRevenue": 5}))
        .unwrap();
    worker.logged("has no unique text column id").await;
    assert_eq!(
        columns(&database, "account").await,
        json!({"id": "integer"})
    );

    let theirs = "CREATE TABLE account (id varchar(18) PRIMARY KEY, annualrevenue bigint, note text DEFAULT 'mine')";
    database
        .execute(&format!("DROP TABLE account; {theirs}"))
        .await;
    let query = "SELECT annualrevenue, note, display_name__c FROM account";
    database
        .shows(
            query,
            json!([{"annualrevenue": 5, "note": "mine", "display_name__c": "ACME"}]),
        )
        .await;
    world.sim.update(&id, json!({"Name": "apex"})).unwrap();
    database
        .shows(
            query,
            json!([{"annualrevenue": 5, "note": "mine", "display_name__c": "APEX"}]),
        )
        .await;
    assert_eq!(
        columns(&database, "account").await["annualrevenue"],
        "bigint"
    );
}
