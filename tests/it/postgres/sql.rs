//! A route with its own statement.

use super::*;
use crate::support::Nats;

const TABLE: &str = "CREATE TYPE verb AS ENUM ('CREATE', 'UPDATE', 'DELETE');
    CREATE TABLE log (name text CHECK (name <> 'bad'), verb verb, exact numeric, whole integer, at timestamptz, extra jsonb)";
const INSERT: &str = r#"sql: "INSERT INTO log VALUES ($1, $2, $3, $4, $5, $6) RETURNING verb",
    params: [.fields.Name, .changeType, "12345678901234567890.123456789", .fields.AnnualRevenue, .commitTimestamp,
        "{names: [.fields.Name]}"]"#;
const COUNT: &str = "SELECT count(*) FROM log";

async fn logging() -> (World, Postgres) {
    let (world, database) = world(&INSERT.replace('\n', "")).await;
    database.execute(TABLE).await;
    (world, database)
}

#[tokio::test]
async fn values_take_the_statements_types_and_stay_values() {
    let (world, database) = logging().await;
    let _capture = capture(&world).await;
    let _worker = world.worker();
    let id = world
        .sim
        .create(
            "Account",
            json!({"Name": format!("{HOSTILE}\0"), "AnnualRevenue": 7}),
        )
        .unwrap();
    world.sim.delete(&id).unwrap();
    let query = "SELECT name, exact::text, whole, at > now() - interval '1h' AS recent, extra FROM log ORDER BY verb";
    let row = |name: Value, whole: Value| json!({"name": name, "exact": "12345678901234567890.123456789", "whole": whole, "recent": true, "extra": {"names": [name]}});
    database
        .shows(
            query,
            json!([row(HOSTILE.into(), 7.into()), row(Value::Null, Value::Null)]),
        )
        .await;
}

#[tokio::test]
async fn each_event_runs_once_through_a_bad_row_and_a_rebuilt_nats() {
    let (mut world, database) = logging().await;
    let (inspector, edge) = capture(&world).await;
    let ids: Vec<_> = (0..60)
        .map(|n| create(&world, &if n == 30 { "bad".into() } else { n.to_string() }))
        .collect();
    inspector.wait_for(60).await;
    let worker = world.worker();
    inspector.drained().await;
    assert_eq!(
        first_case(&inspector).await.record_id.as_ref(),
        Some(&ids[30])
    );
    assert_eq!(database.rows(COUNT).await, json!([{"count": 59}]));
    drop((edge, worker));

    world.nats = Nats::start().await;
    let again = yaml(&database.url(), &INSERT.replace('\n', ""))
        .replace("ChangeEvent", "ChangeEvent, start: earliest");
    world.configure(&again);
    database
        .execute("ALTER TABLE log DROP CONSTRAINT log_name_check")
        .await;
    create(&world, "new");
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    inspector.wait_for(61).await;
    inspector.drained().await;
    let counts = database
        .rows("SELECT count(*), count(DISTINCT name) AS names FROM log")
        .await;
    assert_eq!(counts, json!([{"count": 61, "names": 61}]));
    let journals = database
        .rows("SELECT DISTINCT journal FROM handoff_events")
        .await;
    assert_eq!(journals, json!([{"journal": inspector.journal.id()}]));
}

#[tokio::test]
async fn a_key_lasts_while_salesforce_the_journal_or_the_hospital_may_have_its_event() {
    let (world, database) = logging().await;
    let (inspector, _edge) = capture(&world).await;
    let mut worker = world.worker();
    for name in ["purged", "bad", "journaled"] {
        create(&world, name);
    }
    let parked = inspector
        .journal
        .hospital()
        .parked(first_case(&inspector).await.id)
        .await
        .unwrap()
        .unwrap()
        .journal_sequence;
    database.shows(COUNT, json!([{"count": 2}])).await;
    worker.terminate().await;
    inspector
        .journal
        .retention()
        .purge_events(parked)
        .await
        .unwrap();
    let journal = inspector.journal.id();
    database
        .execute(&format!(
            "UPDATE handoff_events SET seen_at = now() - interval '30d',
                event_key = CASE WHEN sequence < {parked} THEN 'purged' ELSE 'journaled' END;
            INSERT INTO handoff_events VALUES
                ('crm', 'db', 'parked', '{journal}', {parked}, now() - interval '30d'),
                ('crm', 'db', 'purged lately', '{journal}', 0, now() - interval '80h'),
                ('crm', 'db', 'rebuilt lately', 'earlier', 999, now() - interval '80h'),
                ('crm', 'db', 'rebuilt', 'earlier', 999, now() - interval '30d'),
                ('crm', 'other', 'not ours', 'earlier', 0, now() - interval '30d')"
        ))
        .await;

    let _worker = world.worker();
    create(&world, "next");
    let query = "SELECT array_agg(event_key ORDER BY event_key) AS keys FROM handoff_events WHERE length(event_key) < 32";
    let kept = [
        "journaled",
        "not ours",
        "parked",
        "purged lately",
        "rebuilt lately",
    ];
    database.shows(query, json!([{"keys": kept}])).await;
}

#[tokio::test]
async fn a_missing_table_and_a_crashed_server_open_no_case_and_commits_are_durable() {
    let (world, mut database) =
        world(r#"sql: "INSERT INTO log VALUES (current_setting('synchronous_commit'))""#).await;
    database
        .execute("ALTER DATABASE app SET synchronous_commit = off")
        .await;
    let (inspector, _edge) = capture(&world).await;
    let mut worker = world.worker();
    create(&world, "first");
    worker.logged(r#"relation "log" does not exist"#).await;
    database.execute("CREATE TABLE log (setting text)").await;
    worker.logged("breaker closed").await;

    database.stop();
    for _ in 0..20 {
        create(&world, "during");
    }
    worker.logged("error connecting to server").await;
    database.restart().await;
    database
        .shows(
            "SELECT setting, count(*) FROM log GROUP BY 1",
            json!([{"setting": "on", "count": 21}]),
        )
        .await;
    inspector.assert_no_cases().await;
    assert!(!worker.log().contains(Postgres::PASSWORD));
}

#[tokio::test]
async fn an_update_is_completed_with_the_fields_that_params_name() {
    let (world, database) = logging().await;
    let _capture = capture(&world).await;
    let _worker = world.worker();
    let id = create(&world, "Acme");
    world.sim.update(&id, json!({"AnnualRevenue": 7})).unwrap();
    let query = "SELECT name, whole FROM log WHERE verb = 'UPDATE'";
    database
        .shows(query, json!([{"name": "Acme", "whole": 7}]))
        .await;
}

#[tokio::test]
async fn a_replay_after_a_rename_runs_no_statement_twice() {
    let (world, database) = logging().await;
    let (inspector, _edge) = capture(&world).await;
    let mut worker = world.worker();
    create(&world, "first");
    database.shows(COUNT, json!([{"count": 1}])).await;
    worker.terminate().await;
    let old = inspector
        .journal
        .routes()
        .list()
        .await
        .unwrap()
        .remove(0)
        .name;
    world
        .handoff(&["route", "rename", &old, "audit"])
        .await
        .success();
    let file = yaml(&database.url(), &INSERT.replace('\n', ""));
    world.configure(&file.replacen(&format!("{old}: {{"), "audit: {", 1));
    world
        .handoff(&["replay", "--route", "audit", "--all", "--yes"])
        .await
        .success();
    let _worker = world.worker();
    create(&world, "second");
    let repeats = "SELECT sum(repeats)::int AS repeats, count(*) FROM handoff_events";
    database
        .shows(repeats, json!([{"repeats": 1, "count": 2}]))
        .await;
    assert_eq!(database.rows(COUNT).await, json!([{"count": 2}]));
}
