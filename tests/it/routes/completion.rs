//! Updates get the fields that their route names, and `check` knows which names are fields.

use handoff_sim::{Call, Change};
use serde_json::json;

use super::{calls, cases, configured, existing, running};
use crate::support::{Reply, World};

const CUSTOMER: &str =
    "to: {http: {url: $RECEIVER}}, transform: '{name: .fields.Name, city: .fields.BillingCity}'";

fn acme(world: &World) -> String {
    existing(
        world,
        "Account",
        json!({"Name": "Acme", "BillingCity": "Oslo", "AccountNumber": "7"}),
    )
}

#[tokio::test]
async fn an_update_of_another_field_wipes_nothing_and_a_cleared_field_stays_cleared() {
    let (world, _handoff) = running(CUSTOMER, "").await;
    let id = acme(&world);
    world.sim.update(&id, json!({"Phone": "1"})).unwrap();
    assert_eq!(
        world.receiver.wait_for(1).await,
        [json!({"name": "Acme", "city": "Oslo"})]
    );

    // Neither of these lacks anything, so neither costs a read.
    world
        .sim
        .update(&id, json!({"Name": "Ltd", "BillingCity": null}))
        .unwrap();
    world.receiver.wait_for(2).await;
    super::account(&world, "New");
    assert_eq!(
        world.receiver.wait_for(3).await[1..],
        [
            json!({"name": "Ltd", "city": null}),
            json!({"name": "New", "city": null})
        ]
    );
    assert_eq!(world.sim.calls(Call::Retrieve), 1);
}

#[tokio::test]
async fn status_names_a_field_that_the_user_cannot_read() {
    let route = "entities: [Account], to: {stdout: {}}, transform: '{phone: .fields.Phone}'";
    let (world, _handoff) = running(route, "").await;
    world.sim.hide_field("Account", "Phone", true).unwrap();
    super::account(&world, "Acme");
    crate::support::eventually("the problem", async || {
        let status = world.handoff(&["status"]).await;
        status.stdout.contains("sends null for Phone")
    })
    .await;
}

#[tokio::test]
async fn record_changes_sends_only_what_the_event_has() {
    let (world, _handoff) = running(&format!("{CUSTOMER}, record: changes"), "").await;
    world
        .sim
        .update(&acme(&world), json!({"Phone": "1"}))
        .unwrap();
    assert_eq!(
        world.receiver.wait_for(1).await,
        [json!({"name": null, "city": null})]
    );
    assert_eq!(world.sim.calls(Call::Retrieve), 0);
}

#[tokio::test]
async fn urls_headers_and_lookup_keys_are_completed_but_when_is_not() {
    let route = "when: '.fields.Name == null', lookups: {self: .fields.ParentId}, transform: '[$lookups.self.Name, .changed[0]]', \
                 to: {http: {url: '$RECEIVER/{{ .fields.AccountNumber }}', headers: {X-Name: '{{ .fields.Name }}'}}}";
    let (world, _handoff) =
        running(route, "lookups: {self: {salesforce: {object: Account}}}").await;
    let child = json!({"Name": "Child", "AccountNumber": "8", "ParentId": acme(&world)});
    let id = existing(&world, "Account", child);
    world.sim.update(&id, json!({"Name": "Dropped"})).unwrap();
    world.sim.update(&id, json!({"Phone": "1"})).unwrap();
    assert_eq!(world.receiver.wait_for(1).await, [json!(["Acme", "Phone"])]);
    assert_eq!(calls(&world), ["POST /8"]);
    assert_eq!(
        world.receiver.requests()[0].header("x-name"),
        Some("Dropped")
    );
}

#[tokio::test]
async fn an_excluded_field_is_not_read_and_a_formula_is() {
    let source = "{topic: /data/AccountChangeEvent, exclude: [SSN__c]}";
    let route = "{from: [all], to: {http: {url: $RECEIVER}}, transform: '.fields | [.SSN__c, .Display_Name__c != null]'}";
    let world = World::new(&format!(
        "sources: {{all: {source}}}\nroutes: {{erp: {route}}}"
    ))
    .await;
    let _handoff = super::start(&world).await;
    let id = world
        .sim
        .create("Account", json!({"Name": "Acme", "SSN__c": "078"}))
        .unwrap();
    world.sim.update(&id, json!({"Phone": "1"})).unwrap();
    assert_eq!(
        json!(world.receiver.wait_for(2).await),
        json!([[null, true], [null, true]])
    );
}

#[tokio::test]
async fn an_update_of_a_record_that_is_deleted_since_sends_no_nulls() {
    let (world, _handoff) = running(
        &format!(r#"{CUSTOMER}, entities: [Account], when: '.changeType != "DELETE"'"#),
        "",
    )
    .await;
    world.handoff(&["route", "pause", "erp"]).await.success();
    let [in_bin, purged] = [acme(&world), acme(&world)];
    for id in [&purged, &in_bin] {
        world.sim.update(id, json!({"Phone": "1"})).unwrap();
        world.sim.delete(id).unwrap();
    }
    world.sim.commit(Change::purge(&purged)).unwrap();
    world.handoff(&["route", "resume", "erp"]).await.success();
    world.receiver.wait_for(1).await;
    super::drained(&world).await;
    assert_eq!(
        world.receiver.accepted(),
        [json!({"name": "Acme", "city": "Oslo"})]
    );
    cases(&world, "permanent_error", 0).await;
}

#[tokio::test]
async fn a_field_that_a_repair_removes_is_not_read_again() {
    let (world, _handoff) = running(CUSTOMER, "").await;
    world.receiver.respond(|request| {
        Reply::status(if request.json["city"].is_null() {
            200
        } else {
            422
        })
    });
    world
        .sim
        .update(&acme(&world), json!({"Phone": "1"}))
        .unwrap();
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    world
        .handoff(&["hospital", "repair", &case, "--unset", "BillingCity"])
        .await
        .success();
    assert_eq!(
        world.receiver.accepted(),
        [json!({"name": "Acme", "city": null})]
    );
}

#[tokio::test]
async fn check_fails_on_a_name_that_is_no_field() {
    let route = |jq: &str| format!("entities: [Account, Contact], to: {{stdout: {{}}}}, {jq}");
    let good = "transform: '[.fields.BillingCity, .fields.Email]', when: .fields.Name";
    configured(&route(good), "")
        .await
        .handoff(&["check"])
        .await
        .success();

    let bad = "transform: '.fields | [.BilingCity, .phone, .Id, .BillingAddress]', when: .fields.Nothing, remember: {seed: {id: ERP_Id}}";
    let checked = configured(&route(bad), "").await.handoff(&["check"]).await;
    assert_eq!(checked.code, Some(1));
    for said in [
        "no field BilingCity; did you mean BillingCity?",
        "no field phone; did you mean Phone?",
        "id is .recordId",
        "BillingAddress is never in an event's fields",
        "Account or Contact has no field Nothing",
        "did you mean ERP_Id__c?",
    ] {
        assert!(checked.stdout.contains(said), "{said}: {checked:?}");
    }
}
