//! Only a shard's owner writes.

use super::*;

const WAITS_FOR_A_LOCK: &str = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'";

async fn happens(database: &Postgres, query: &str) -> bool {
    database.rows(query).await != json!([])
}

#[tokio::test]
async fn a_frozen_workers_write_cannot_land_on_a_later_one() {
    let database = Postgres::start().await;
    let url = |name: &str| format!("{}?application_name={name}", database.url());
    let world = World::new(&yaml(&url("frozen"), "timeout: 5m"))
        .await
        .with_short_timers();
    let (inspector, _edge) = capture(&world).await;
    let mut frozen = world.worker();
    let id = create(&world, "first");
    assert_mirrors(&world, &database, "Account").await;
    // It stalls the first worker's statement before that has touched a row, as a slow network would.
    database
        .execute(
            "CREATE TABLE stall AS SELECT;
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                WHILE current_setting('application_name') = 'frozen' AND EXISTS (SELECT FROM stall) LOOP
                    PERFORM pg_sleep(0.05);
                END LOOP;
                RETURN NULL;
            END $$;
            CREATE TRIGGER stall BEFORE UPDATE ON account EXECUTE FUNCTION stall()",
        )
        .await;
    world.sim.update(&id, json!({"Name": "stale"})).unwrap();
    let stalled = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the write to stall", async || {
        happens(&database, stalled).await
    })
    .await;
    frozen.freeze();

    world.configure(&yaml(&url("next"), ""));
    let _next = world.worker();
    world.sim.update(&id, json!({"Name": "latest"})).unwrap();
    let has_overtaken = "SELECT FROM account WHERE name = 'latest'";
    let tried = async || {
        happens(&database, WAITS_FOR_A_LOCK).await || happens(&database, has_overtaken).await
    };
    eventually("the next owner to try", tried).await;
    database.execute("DELETE FROM stall").await;
    inspector.drained().await;
    frozen.thaw();
    frozen.terminate().await;
    database
        .shows(
            "SELECT FROM pg_stat_activity WHERE application_name = 'frozen'",
            json!([]),
        )
        .await;
    assert_eq!(
        database.rows("SELECT name FROM account").await,
        json!([{"name": "latest"}])
    );
}

#[tokio::test]
async fn a_worker_frozen_inside_a_transaction_loses_its_locks_and_writes_nothing_when_it_wakes() {
    let (world, database) = world("").await;
    let world = world.with_short_timers();
    let _capture = capture(&world).await;
    let mut frozen = world.worker();
    let id = create(&world, "first");
    assert_mirrors(&world, &database, "Account").await;
    let session = database.session().await;
    session
        .batch_execute("BEGIN; LOCK handoff_shards")
        .await
        .unwrap();
    world.sim.update(&id, json!({"Name": "stale"})).unwrap();
    eventually("the worker to wait", async || {
        happens(&database, WAITS_FOR_A_LOCK).await
    })
    .await;
    frozen.freeze();
    session.batch_execute("COMMIT").await.unwrap();

    let _next = world.worker();
    world.sim.update(&id, json!({"Name": "latest"})).unwrap();
    assert_mirrors(&world, &database, "Account").await;
    frozen.thaw();
    frozen.terminate().await;
    assert_eq!(
        database.rows("SELECT name FROM account").await,
        json!([{"name": "latest"}])
    );
}

#[tokio::test]
async fn an_owner_takes_its_row_back_and_stops_at_a_newer_format() {
    let (world, database) = world("").await;
    let _capture = capture(&world).await;
    let mut worker = world.worker();
    let id = create(&world, "first");
    assert_mirrors(&world, &database, "Account").await;
    let tenures = database.rows("SELECT * FROM handoff_shards").await;
    for damage in [
        "UPDATE handoff_shards SET tenure = 'a late claim'",
        "DROP TABLE handoff_shards, handoff_format",
    ] {
        database.execute(damage).await;
        world.sim.update(&id, json!({"Name": damage})).unwrap();
        assert_mirrors(&world, &database, "Account").await;
        assert_eq!(database.rows("SELECT * FROM handoff_shards").await, tenures);
    }
    database
        .execute("UPDATE handoff_format SET version = 2; TRUNCATE handoff_shards")
        .await;
    world.sim.delete(&id).unwrap();
    worker.logged("handoff_format is not version 1").await;
    assert_eq!(
        database.rows("SELECT id FROM account").await,
        json!([{"id": id}])
    );
}
