//! Fields that describe calls ordinary, and that events lack.

use super::*;

/// A mirror `db` of the object in a recorded describe. `None` if the test must be skipped.
async fn mirror_of(file: &str) -> Option<(World, Postgres)> {
    let path = describe(file)?;
    let (world, database) = mirror(file.trim_end_matches("_PersonAccount"), "").await;
    world.sim.load_describe(&path).unwrap();
    Some((world, database))
}

async fn mirror(object: &str, settings: &str) -> (World, Postgres) {
    let database = Postgres::start().await;
    let yaml = format!(
        "journal: {{shards: 4}}\nsources: {{accounts: {{topic: /data/{object}ChangeEvent}}}}\nroutes:\n  \
         db: {{from: [accounts], start: latest, to: {{postgres: {{url: '{}', {settings}}}}}}}\n  \
         erp: {{from: [accounts], to: {{http: {{url: $RECEIVER}}}}}}",
        database.url()
    );
    (World::new(&yaml).await.with_short_timers(), database)
}

const STARTS: &str = "SELECT to_char(startdatetime AT TIME ZONE 'UTC', 'HH24') AS hour FROM event";

fn at_hour(hour: u32) -> Value {
    json!({"ActivityDateTime": format!("2030-01-01T{hour}:00:00Z"), "DurationInMinutes": 30})
}

#[tokio::test]
async fn a_person_accounts_name_follows_its_parts_and_only_the_mirror_hears_of_it() {
    let Some((world, database)) = mirror_of("Account_PersonAccount").await else {
        return;
    };
    let (inspector, _edge) = start_capture(&world).await;
    let _worker = world.worker();
    let id = world
        .sim
        .create("Account", json!({"FirstName": "Ada", "LastName": "Byron"}))
        .unwrap();
    let query = "SELECT name, ispersonaccount FROM account";
    database
        .shows(
            query,
            json!([{"name": "Ada Byron", "ispersonaccount": true}]),
        )
        .await;
    world
        .sim
        .update(&id, json!({"LastName": "Lovelace"}))
        .unwrap();
    database
        .shows(
            query,
            json!([{"name": "Ada Lovelace", "ispersonaccount": true}]),
        )
        .await;
    inspector.drained().await;
    assert_eq!(world.receiver.accepted().len(), 2);
}

#[tokio::test]
async fn an_events_start_is_filled_for_many_records_in_one_call_and_after_a_crash() {
    let Some((world, database)) = mirror_of("Event").await else {
        return;
    };
    let (inspector, mut edge) = start_capture(&world).await;
    let _worker = world.worker();
    world
        .sim
        .transaction((0..300).map(|_| Change::create("Event", at_hour(10))))
        .unwrap();
    let hours = format!("SELECT hour, count(*) FROM ({STARTS}) starts GROUP BY 1 ORDER BY 1");
    database
        .shows(&hours, json!([{"hour": "10", "count": 300}]))
        .await;
    assert!(
        world.sim.calls(Call::Retrieve) <= 3,
        "{}",
        world.sim.calls(Call::Retrieve)
    );

    world.sim.faults(|faults| faults.hold_retrieves = true);
    let id = record_ids(&inspector.events().await).remove(0);
    world.sim.update(&id, at_hour(14)).unwrap();
    eventually("the follow-up", async || world.sim.held_responses() == 1).await;
    edge.kill();
    world.sim.faults(|faults| faults.hold_retrieves = false);
    let _edge = world.edge();
    database
        .shows(
            &hours,
            json!([{"hour": "10", "count": 299}, {"hour": "14", "count": 1}]),
        )
        .await;
}

#[tokio::test]
async fn a_create_that_meets_a_row_leaves_what_it_cannot_know() {
    let Some((world, database)) = mirror_of("Event").await else {
        return;
    };
    let _capture = start_capture(&world).await;
    let _worker = world.worker();
    let id = world.sim.create("Event", at_hour(10)).unwrap();
    database.shows(STARTS, json!([{"hour": "10"}])).await;

    // The record comes again whole, as after a replay, while no follow-up can mend the row.
    world.sim.faults(|faults| faults.hold_retrieves = true);
    database.execute("UPDATE event SET subject = 'stale'").await;
    world
        .sim
        .transaction([Change::delete(&id).silent(), Change::undelete(&id)])
        .unwrap();
    database
        .shows("SELECT subject FROM event", json!([{"subject": null}]))
        .await;
    assert_eq!(database.rows(STARTS).await, json!([{"hour": "10"}]));
}

#[tokio::test]
async fn a_users_revoked_permission_goes() {
    let (world, database) = mirror("User", "").await;
    world.sim.define_users();
    let _capture = start_capture(&world).await;
    let _worker = world.worker();
    let id = world
        .sim
        .create(
            "User",
            json!({"LastName": "a", "UserPermissionsMarketingUser": true}),
        )
        .unwrap();
    let query = "SELECT userpermissionsmarketinguser AS may FROM \"user\"";
    database.shows(query, json!([{"may": true}])).await;
    world
        .sim
        .update(&id, json!({"UserPermissionsMarketingUser": false}))
        .unwrap();
    database.shows(query, json!([{"may": false}])).await;
}

#[tokio::test]
async fn derived_columns_cost_a_call_for_many_changes() {
    let (world, database) = mirror("Account", "derived: [Display_Name__c]").await;
    let (inspector, _edge) = start_capture(&world).await;
    let _worker = world.worker();
    let id = world
        .sim
        .create("Account", json!({"Name": "first"}))
        .unwrap();
    for n in 0..100 {
        world
            .sim
            .update(&id, json!({"Name": format!("n{n}")}))
            .unwrap();
    }
    inspector.wait_for(101).await;
    inspector.drained().await;
    database
        .shows(
            "SELECT name, display_name__c FROM account",
            json!([{"name": "n99", "display_name__c": "N99"}]),
        )
        .await;
    assert!(
        world.sim.calls(Call::Retrieve) <= 5,
        "{}",
        world.sim.calls(Call::Retrieve)
    );
}

#[tokio::test]
async fn check_finds_person_accounts_without_contact() {
    let Some(path) = describe("Account_PersonAccount") else {
        return;
    };
    let world = World::new(ACCOUNTS).await;
    world
        .sim
        .quirks("Contact", |it| it.unselected = true)
        .unwrap();
    world.handoff(&["check"]).await.success();

    world.sim.load_describe(&path).unwrap();
    let report = world.handoff(&["check"]).await.fails(1, "1 check failed");
    assert!(report.stdout.contains("select Contact too"), "{report:?}");
    world.sim.faults(|faults| faults.no_setup_access = true);
    assert!(
        world
            .handoff(&["check"])
            .await
            .success()
            .contains("need Contact selected")
    );
    world.sim.faults(|faults| faults.no_setup_access = false);
    world
        .sim
        .quirks("Contact", |it| it.unselected = false)
        .unwrap();
    assert!(
        !world
            .handoff(&["check"])
            .await
            .success()
            .contains("Contact")
    );
}

#[tokio::test]
async fn routes_that_name_such_a_field_get_it_from_one_read() {
    let Some(path) = describe("Event") else {
        return;
    };
    let route = "{from: [accounts], transform: '{at: .fields.StartDateTime}', to: {http: {url: $RECEIVER}}}";
    let yaml = format!(
        "journal: {{shards: 2}}\nsources: {{accounts: {{topic: /data/EventChangeEvent}}}}\nroutes: {{a: {route}, b: {route}}}"
    );
    let world = World::new(&yaml).await;
    world.sim.load_describe(&path).unwrap();
    let _capture = start_capture(&world).await;
    let _worker = world.worker();
    let id = world.sim.create("Event", at_hour(10)).unwrap();
    world.receiver.wait_for(2).await;
    world.sim.update(&id, at_hour(14)).unwrap();
    let starts =
        [10, 10, 14, 14].map(|hour| json!({"at": format!("2030-01-01T{hour}:00:00.000Z")}));
    assert_eq!(world.receiver.wait_for(4).await, starts);
    assert_eq!(world.sim.calls(Call::Retrieve), 2);
}

#[tokio::test]
async fn a_condition_sees_such_a_field_and_a_filtered_mirror_keeps_only_its_own_rows() {
    let Some((world, database)) = mirror_of("Account_PersonAccount").await else {
        return;
    };
    let yaml = std::fs::read_to_string(world.dir.path().join("handoff.yaml")).unwrap();
    let yaml = yaml.replace("db: {", "db: {when: '.fields.LastName != \"Hidden\"', ");
    world.configure(&yaml.replace("erp: {", "erp: {when: .fields.IsPersonAccount, "));
    let (inspector, _edge) = start_capture(&world).await;
    let _worker = world.worker();
    let accounts = [
        json!({"Name": "Acme"}),
        json!({"LastName": "Hidden"}),
        json!({"LastName": "Shown"}),
    ];
    let ids = accounts.map(|fields| world.sim.create("Account", fields).unwrap());
    inspector.wait_for(6).await;
    inspector.drained().await;
    let names = database.rows("SELECT name FROM account ORDER BY 1").await;
    assert_eq!(names, json!([{"name": "Acme"}, {"name": "Shown"}]));
    let delivered = BTreeSet::from_iter(record_ids(&world.receiver.accepted()));
    assert_eq!(Vec::from_iter(delivered), ids[1..]);
    // The journal lacks the field, which must not make a delivered event look filtered.
    let history = world.handoff(&["events", "show", &ids[1]]).await.success();
    assert!(
        history.contains("DONE: delivered, or filtered out: when saw values"),
        "{history}"
    );
}
