//! What is sent to HTTP APIs that are not plain JSON, and what their replies are taken to mean.

use std::collections::BTreeMap;

use handoff_sim::Change;
use serde_json::json;

use super::{account, calls, cases, running, written};
use crate::support::{Reply, World, eventually};

#[tokio::test]
async fn a_200_can_be_a_failure_or_a_reason_to_retry() {
    let http = r#"url: $RECEIVER, failed_when: '.success | not', retry_when: '.code == "LOCKED" and $status < 500'"#;
    let route =
        format!("transform: .fields.Name, retry: {{first: 100ms}}, to: {{http: {{{http}}}}}");
    let (world, _handoff) = running(&route, "").await;
    let mut tries = BTreeMap::<String, u32>::new();
    world.receiver.respond(move |request| {
        let name = request.json.as_str().unwrap();
        let tries = tries
            .entry(name.to_owned())
            .and_modify(|n| *n += 1)
            .or_insert(1);
        match (name, *tries) {
            ("bad", _) => Reply::ok().json(json!({"success": false, "why": "no such country"})),
            ("locked", 1) => Reply::ok().json(json!({"success": false, "code": "LOCKED"})),
            ("locked", 2) => Reply::status(400).json(json!({"code": "LOCKED"})),
            ("outage", 1) => Reply::status(503).body("<html>down</html>"),
            ("login page", _) => Reply::ok().body("<html>log in</html>"),
            _ => Reply::status(201).json(json!({"success": true})),
        }
    });
    for name in ["bad", "locked", "outage", "login page"] {
        account(&world, name);
    }
    let requests = |status: u16| {
        world
            .receiver
            .requests()
            .into_iter()
            .filter(move |request| request.status == status)
    };
    eventually("two to get through", async || requests(201).count() == 2).await;
    let case = &cases(&world, "permanent_error", 1).await[0];
    assert_eq!(
        case["error"],
        "HTTP 200, with an answer that matches failed_when"
    );
    assert!(
        case["response"]
            .as_str()
            .unwrap()
            .contains("no such country")
    );
    let unreadable = &cases(&world, "manual_review", 1).await[0];
    assert_eq!(unreadable["response"], "<html>log in</html>");

    // Each refusal has spent its key.
    let locked = world
        .receiver
        .requests()
        .into_iter()
        .filter(|request| request.json == "locked");
    let mut keys =
        Vec::from_iter(locked.map(|request| request.header("idempotency-key").unwrap().to_owned()));
    keys.dedup();
    assert_eq!(keys.len(), 3);
}

#[tokio::test]
async fn failed_when_judges_each_result_of_a_batch() {
    let http =
        "url: $RECEIVER, failed_when: '.ok | not', batch: {results: 'map(. + {status: 200})'}";
    let (world, _handoff) = running(
        &format!("transform: .fields.Name, to: {{http: {{{http}}}}}"),
        "",
    )
    .await;
    world.receiver.respond(|request| {
        let names = request.json.as_array().unwrap();
        Reply::ok().json(
            names
                .iter()
                .map(|name| json!({"ok": name != "bad"}))
                .collect(),
        )
    });
    let create = |name| Change::create("Account", json!({"Name": name}));
    world
        .sim
        .transaction(["a", "bad", "c"].map(create))
        .unwrap();
    let case = &cases(&world, "permanent_error", 1).await[0];
    assert_eq!(case["failedRequest"]["body"], "bad");
}

#[tokio::test]
async fn an_object_goes_as_a_form_and_an_xml_answer_is_remembered() {
    let route = r#"transform: '{name: .fields.Name, address: {city: "Oslo"}}', remember: {values: {id: .customer.id}},
        writeback: {on_success: {ERP_Id__c: '.customer."@ref"'}},
        to: {http: {url: '$RECEIVER/{{ $remembered.id // "new" }}', headers: {Content-Type: application/x-www-form-urlencoded}}}"#;
    let (world, _handoff) = running(&route.replace('\n', " "), "").await;
    world.receiver.respond(|_| {
        Reply::ok()
            .header("content-type", "text/xml")
            .body(r#"<customer ref="r1"><id>007</id></customer>"#)
    });
    let id = account(&world, "A&B=C");
    assert_eq!(written(&world, &id, "ERP_Id__c").await, "r1");
    world.sim.update(&id, json!({"Name": "D"})).unwrap();
    world.receiver.wait_for(2).await;
    assert_eq!(calls(&world), ["POST /new", "POST /007"]);
    assert_eq!(
        world.receiver.requests()[0].body,
        "name=A%26B%3DC&address%5Bcity%5D=Oslo"
    );
}

/// A target whose search gives `{"items": […]}`, and which does not mind duplicates.
async fn searching(request: &str) -> (World, crate::support::Process) {
    let route = format!("lookups: {{found: .fields.Name}}, {request}");
    let (world, handoff) = running(
        &route,
        "lookups: {found: {http: {url: '$RECEIVER/search/{{ . }}'}}}",
    )
    .await;
    let mut items = Vec::new();
    world.receiver.respond(move |request| {
        if request.method == "POST" && request.json["id"].is_null() {
            items.push(json!({"id": items.len() + 1}));
        }
        Reply::ok().json(json!({"items": items}))
    });
    (world, handoff)
}

async fn writes(world: &World, count: usize) -> Vec<crate::support::Received> {
    let writes = || {
        Vec::from_iter(
            world
                .receiver
                .requests()
                .into_iter()
                .filter(|request| request.method != "GET"),
        )
    };
    eventually("the writes", async || writes().len() >= count).await;
    writes()
}

#[tokio::test]
async fn search_then_create_or_update_creates_once_even_for_many_records_at_a_time() {
    let update = "{when: '$lookups.found.items[0]', method: PATCH, url: '$RECEIVER/{{ $lookups.found.items[0].id }}'}";
    let (world, _handoff) = searching(&format!(
        "to: {{http: {{url: $RECEIVER/new, requests: [{update}]}}}}"
    ))
    .await;
    let twins = (0..12).map(|_| Change::create("Account", json!({"Name": "Acme"})));
    world.sim.transaction(twins).unwrap();
    let methods = Vec::from_iter(
        writes(&world, 12)
            .await
            .into_iter()
            .map(|request| request.method.to_string()),
    );
    assert_eq!(methods, [vec!["POST"], vec!["PATCH"; 11]].concat());
    // What was found is still cached.
    assert_eq!(calls(&world).len(), 12 + 2);
}

#[tokio::test]
async fn a_search_that_only_the_transform_reads_is_not_used_again_either() {
    let (world, _handoff) =
        searching("transform: '{id: $lookups.found.items[0].id}', to: {http: {url: $RECEIVER}}")
            .await;
    let id = account(&world, "Acme");
    world.sim.update(&id, json!({"Phone": "1"})).unwrap();
    let bodies = Vec::from_iter(
        writes(&world, 2)
            .await
            .into_iter()
            .map(|request| request.json),
    );
    assert_eq!(bodies, [json!({"id": null}), json!({"id": 1})]);
}
