//! Tables that cannot hold an object's records.

use handoff_sim::Kind;

use super::connection::check;
use super::*;

#[tokio::test]
async fn check_names_what_is_wrong_with_a_users_table() {
    let (world, database) = world("").await;
    seed(
        &world,
        "Account",
        6,
        json!({"Name": "seeded", "Phone": "123"}),
    );
    let table = |columns: &str| format!("CREATE TABLE account (id text PRIMARY KEY, {columns})");
    let as_admin = |grants: &str| format!("RESET ROLE; {}; {grants}", table("name text"));
    for (definition, code, says) in [
        (
            table("phone integer, note text NOT NULL DEFAULT ''"),
            0,
            "may write",
        ),
        (
            table("tenant text NOT NULL"),
            1,
            "needs a value in column tenant",
        ),
        (table("name integer"), 1, "takes none of the values of Name"),
        (
            table("name varchar(3)"),
            1,
            "takes none of the values of Name",
        ),
        (
            table("name text GENERATED ALWAYS AS (id) STORED"),
            1,
            "generates its column name",
        ),
        (table("isdeleted text"), 1, "isdeleted that is not boolean"),
        (
            "CREATE TABLE account (id varchar(15) PRIMARY KEY)".into(),
            1,
            "under 18 characters",
        ),
        (
            "CREATE TABLE account (id text PRIMARY KEY DEFERRABLE)".into(),
            1,
            "no unique text column id",
        ),
        (
            "CREATE TABLE account (id text); CREATE UNIQUE INDEX ON account (id) WHERE id > ''"
                .into(),
            1,
            "no unique text column id",
        ),
        (
            "CREATE VIEW account AS SELECT '' AS id".into(),
            1,
            "is not a table",
        ),
        (
            table("name text")
                + "; ALTER TABLE account ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            1,
            "no policy lets this user insert",
        ),
        (
            as_admin("GRANT SELECT ON account TO app"),
            1,
            "grant INSERT, UPDATE on it",
        ),
        (
            as_admin("GRANT ALL ON account TO app"),
            1,
            "only its owner may do",
        ),
    ] {
        let empty = "DROP SCHEMA public CASCADE; CREATE SCHEMA public";
        database.execute(&format!("{empty}; {definition}")).await;
        check(&world, &yaml(&database.url(), "deletes: soft"), code, says).await;
    }
}

#[tokio::test]
async fn the_route_waits_for_such_a_table_and_opens_no_case() {
    let (world, database) = world("").await;
    let world = world.with_short_timers();
    let table = "CREATE TABLE account (id char(18) PRIMARY KEY, name integer, tenant text NOT NULL) PARTITION BY HASH (id);
        CREATE TABLE all_accounts PARTITION OF account FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    database.execute(table).await;
    let ids = seed(&world, "Account", 6, json!({"Name": "seeded"}));
    let inspector = Inspector::new(&world).await;
    let mut handoff = world.run();
    let finding = world.problem("breaker-open").await;
    assert!(finding.contains("column tenant"), "{finding}");
    database.execute("ALTER TABLE account DROP tenant").await;
    handoff.logged("takes none of the values of Name").await;
    database
        .execute("ALTER TABLE account ALTER name TYPE varchar(8)")
        .await;
    assert_mirrors(&world, &database, "Account").await;
    assert_eq!(inspector.journal.hospital().cases(None).await.unwrap(), []);

    // One value that does not fit is the record's own problem, and hides no other.
    at_rest(&inspector).await;
    world
        .sim
        .drift(&ids[1], json!({"Name": "far too long"}))
        .unwrap();
    world.sim.hide_record(&ids[2], true).unwrap();
    let output = world
        .handoff(&["verify", "db", "--fix"])
        .await
        .fails(1, "1 row of Account");
    assert!(
        output.stdout.contains(&format!("{}  extra", ids[2])),
        "{output:?}"
    );
    assert_eq!(
        first_case(&inspector).await.record_id.as_ref(),
        Some(&ids[1])
    );
}

#[tokio::test]
async fn a_row_that_is_too_big_gets_its_cure_from_check_and_from_its_case() {
    let database = Postgres::start().await;
    let file = |settings: &str| {
        yaml(&database.url(), "").replace(
            "AccountChangeEvent",
            &format!("Wide__ChangeEvent, {settings}"),
        )
    };
    let world = World::new(&file("")).await.with_short_timers();
    let names = Vec::from_iter((0..430).map(|n| format!("Text{n}__c")));
    let fields = Vec::from_iter(names.iter().map(|name| (name.as_str(), Kind::Text)));
    world.sim.define_object("Wide__c", &fields);
    let cure = "the source's `exclude`";
    check(&world, &file(""), 0, cure).await;
    let filled = names
        .iter()
        .map(|name| (name.clone(), json!("x".repeat(18))));
    seed(&world, "Wide__c", 1, Value::Object(filled.collect()));
    check(&world, &file(""), 1, cure).await;

    let inspector = Inspector::new(&world).await;
    let mut handoff = world.run();
    let case = first_case(&inspector).await;
    assert!(case.error.contains(cure), "{case:?}");
    handoff.terminate().await;
    check(
        &world,
        &file(&format!("exclude: [{}]", names[..20].join(", "))),
        0,
        "may write",
    )
    .await;
    let handoff = world.run();
    handoff.owning("8 of 8").await;
    world
        .handoff(&["hospital", "retry", &case.id.to_string()])
        .await
        .success();
    database
        .shows(
            "SELECT count(text429__c) FROM wide__c",
            json!([{"count": 1}]),
        )
        .await;
}
