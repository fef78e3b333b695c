//! A mirror's rows.

use handoff_core::hospital::State;
use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Call};

use super::*;
use crate::convergence::model::play;
use crate::support::repository;

#[tokio::test]
async fn the_example_mirrors_three_objects() {
    let (world, database) = world("").await;
    world.write(
        "handoff.yaml",
        &std::fs::read_to_string(repository().join("examples/mirror/handoff.yaml")).unwrap(),
    );
    let accounts = seed(
        &world,
        "Account",
        30,
        json!({"Name": "seeded", "AnnualRevenue": 1234.56}),
    );
    seed(
        &world,
        "Contact",
        5,
        json!({"LastName": "Ito", "Birthdate": "1980-02-29", "AccountId": accounts[0]}),
    );
    let mut command = world.command("handoff");
    command.arg("run").envs([
        ("SF_LOGIN_URL", world.sim.login_url()),
        ("SF_PUBSUB_URL", world.sim.pubsub_url()),
        ("SF_CLIENT_ID", CLIENT_ID.into()),
        ("SF_CLIENT_SECRET", CLIENT_SECRET.into()),
        ("DATABASE_URL", database.url()),
    ]);
    let _handoff = Process::spawn(&mut command);
    assert_mirrors(&world, &database, "Contact").await;

    world
        .sim
        .create(
            "Opportunity",
            json!({"Name": HOSTILE, "Amount": 0.1, "CloseDate": "2031-01-31"}),
        )
        .unwrap();
    world
        .sim
        .update(
            &accounts[1],
            json!({"Description": HOSTILE, "AnnualRevenue": null}),
        )
        .unwrap();
    world.sim.delete(&accounts[2]).unwrap();
    for entity in ["Account", "Contact", "Opportunity"] {
        assert_mirrors(&world, &database, entity).await;
    }
}

#[tokio::test]
async fn it_equals_the_org_after_random_changes_and_faults() {
    let (world, database) = world("").await;
    let _programs = play(
        &world,
        std::env::var("HANDOFF_SEED").map_or(7, |seed| seed.parse().unwrap()),
    )
    .await;
    assert_mirrors(&world, &database, "Account").await;
}

#[tokio::test]
async fn shards_share_transactions_and_one_bad_row_is_one_case() {
    let (world, database) = world("").await;
    database
        .execute(
            "CREATE TABLE account (id text PRIMARY KEY, name text CONSTRAINT polite CHECK (name NOT LIKE 'rude%'));
            CREATE TABLE writes (id text, transaction bigint DEFAULT txid_current());
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO writes VALUES (new.id); PERFORM pg_sleep(0.005); RETURN new; END';
            CREATE TRIGGER note AFTER INSERT OR UPDATE ON account FOR EACH ROW EXECUTE FUNCTION note()",
        )
        .await;
    let (inspector, _edge) = capture(&world).await;
    let ids: Vec<_> = (0..100)
        .map(|n| create(&world, if n == 50 { "rude words" } else { "fine" }))
        .collect();
    inspector.wait_for(100).await;
    let worker = world.worker();
    inspector.drained().await;

    let writes = "SELECT count(*), count(DISTINCT id) AS ids, count(DISTINCT transaction) < 60 AS shared FROM writes";
    assert_eq!(
        database.rows(writes).await,
        json!([{"count": 99, "ids": 99, "shared": true}])
    );
    let case = first_case(&inspector).await;
    assert_eq!(
        (case.record_id.as_ref(), case.state),
        (Some(&ids[50]), State::PermanentError)
    );
    assert_eq!(
        case.error,
        "PostgreSQL: check_violation (23514), table account, constraint polite"
    );
    assert!(case.response.unwrap().contains("rude words") && !worker.log().contains("rude"));
    assert_eq!(
        inspector
            .journal
            .hospital()
            .cases(None)
            .await
            .unwrap()
            .len(),
        1
    );

    world
        .sim
        .update(&ids[50], json!({"Name": "mended"}))
        .unwrap();
    assert_mirrors(&world, &database, "Account").await;
}

#[tokio::test]
async fn updates_touch_only_their_fields_and_a_missing_row_is_read_whole() {
    let (world, database) = world("").await;
    let (inspector, _edge) = capture(&world).await;
    let _worker = world.worker();
    let ids = [(); 20].map(|()| {
        world
            .sim
            .create("Account", json!({"Name": "a\0b", "Phone": "1"}))
            .unwrap()
    });
    database
        .shows(
            "SELECT count(*) FROM account WHERE name = 'ab'",
            json!([{"count": 20}]),
        )
        .await;
    at_rest(&inspector).await;
    database
        .execute("UPDATE account SET phone = 'by hand', website = 'by hand'")
        .await;
    let reads = world.sim.calls(Call::Retrieve);
    let change = |(n, id): (usize, &String)| {
        handoff_sim::Change::update(
            id,
            if n % 2 == 0 {
                json!({"Phone": null})
            } else {
                json!({"Website": "w"})
            },
        )
    };
    world
        .sim
        .transaction(ids.iter().enumerate().map(change))
        .unwrap();
    let expected = json!([{"phone": "by hand", "website": "w", "count": 10}, {"phone": null, "website": "by hand", "count": 10}]);
    database
        .shows(
            "SELECT phone, website, count(*) FROM account GROUP BY 1, 2 ORDER BY 1",
            expected,
        )
        .await;
    assert_eq!(world.sim.calls(Call::Retrieve), reads);

    for (undo, name) in [
        ("TRUNCATE account", "truncated"),
        ("DROP TABLE account", "dropped"),
    ] {
        database.execute(undo).await;
        world.sim.update(&ids[1], json!({"Name": name})).unwrap();
        database
            .shows(
                &format!("SELECT name, phone FROM account WHERE id = '{}'", ids[1]),
                json!([{"name": name, "phone": "1"}]),
            )
            .await;
    }
    inspector.assert_no_cases().await;
}

#[tokio::test]
async fn it_equals_the_org_after_a_truncate_and_replay() {
    let (world, database) = world("").await;
    seed(&world, "Account", 20, json!({"Name": "seeded"}));
    let (inspector, _edge) = capture(&world).await;
    let _worker = world.worker();
    let ids = ["a", "b", "c"].map(|name| create(&world, name));
    world
        .sim
        .update(&ids[0], json!({"Phone": "1", "Name": null}))
        .unwrap();
    world
        .sim
        .transaction([
            handoff_sim::Change::delete(&ids[1]),
            handoff_sim::Change::delete(&ids[2]),
        ])
        .unwrap();
    world.sim.undelete(&ids[1]).unwrap();
    assert_mirrors(&world, &database, "Account").await;

    // A replayed CREATE that meets a row must leave nothing of it.
    for damage in ["TRUNCATE account", "UPDATE account SET website = 'stale'"] {
        inspector.drained().await;
        database.execute(damage).await;
        for shard in 0..8 {
            let reset = format!("CONSUMER.RESET.crm-journal.db-{shard}");
            let reply: Value = inspector
                .jetstream
                .request(reset, &json!({"seq": 1}))
                .await
                .unwrap();
            assert!(reply["error"].is_null(), "{reply}");
        }
        assert_mirrors(&world, &database, "Account").await;
    }
}

#[tokio::test]
async fn soft_deletes_flag_the_row_until_an_undelete() {
    let (world, database) = world("deletes: soft").await;
    let _capture = capture(&world).await;
    let _worker = world.worker();
    let id = create(&world, "kept");
    let query = "SELECT name, phone, isdeleted FROM account";
    world.sim.delete(&id).unwrap();
    database
        .shows(
            query,
            json!([{"name": "kept", "phone": null, "isdeleted": true}]),
        )
        .await;
    database.execute("UPDATE account SET phone = 'stale'").await;
    world.sim.undelete(&id).unwrap();
    database
        .shows(
            query,
            json!([{"name": "kept", "phone": null, "isdeleted": false}]),
        )
        .await;

    database
        .execute("UPDATE account SET isdeleted = true, name = 'stale'")
        .await;
    world.sim.update(&id, json!({"Phone": "2"})).unwrap();
    database
        .shows(
            query,
            json!([{"name": "kept", "phone": "2", "isdeleted": false}]),
        )
        .await;
}

#[tokio::test]
async fn a_locked_row_holds_up_only_its_own_key() {
    let (world, database) = world("").await;
    let (inspector, _edge) = capture(&world).await;
    let _worker = world.worker();
    let ids = [(); 20].map(|()| create(&world, "old"));
    assert_mirrors(&world, &database, "Account").await;
    let session = database.session().await;
    session
        .batch_execute(&format!(
            "BEGIN; SELECT FROM account WHERE id = '{}' FOR UPDATE",
            ids[3]
        ))
        .await
        .unwrap();
    for id in ids.iter() {
        world.sim.update(id, json!({"Name": "new"})).unwrap();
    }
    database
        .shows(
            "SELECT id FROM account WHERE name = 'old'",
            json!([{"id": ids[3]}]),
        )
        .await;
    let case = first_case(&inspector).await;
    assert!(
        case.state == State::RetryableError && case.error.contains("lock_not_available"),
        "{case:?}"
    );

    session.batch_execute("COMMIT").await.unwrap();
    assert_mirrors(&world, &database, "Account").await;
    eventually("the case to close", async || {
        first_case(&inspector).await.state.is_closed()
    })
    .await;
}
