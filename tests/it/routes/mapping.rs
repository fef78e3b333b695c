//! jq, included files, lookups and `handoff transform`.

use handoff_sim::{Call, Change};
use serde_json::json;

use super::{account, cases, configured, running};
use crate::support::{Receiver, Reply, World, eventually};

const TO: &str = "to: {http: {url: $RECEIVER}}";

#[tokio::test]
async fn included_routes_filter_and_transform_their_own_entities() {
    let world =
        World::new("sources: {all: {topic: /data/ChangeEvents}}\ninclude: routes/*.yaml").await;
    let to = TO.replace("$RECEIVER", &world.receiver.url());
    let route = |name: &str, more: &str| {
        format!("routes:\n  {name}: {{from: [all], entities: [{name}], {to}, {more}}}")
    };
    world.write(
        "routes/a.yaml",
        &route(
            "account",
            r#"when: '.fields.Name != "no"', transform: {file: a.jq}"#,
        ),
    );
    world.write(
        "routes/a.jq",
        "\u{feff}# as Windows saves it\r\n{name: .fields.Name, deep: .fields.Missing.deeper[0]}\r\n",
    );
    world.write(
        "routes/c.yaml",
        &route(
            "contact",
            "record: current, transform: '[.fields.LastName, .fields.Title]'",
        ),
    );
    world.write("routes/.#a.yaml", "an editor's lock file");
    let _handoff = world.run();
    world.subscribed(1).await;

    let id = account(&world, "no");
    world.sim.update(&id, json!({"Name": "yes"})).unwrap();
    assert_eq!(
        world.receiver.wait_for(1).await,
        [json!({"name": "yes", "deep": null})]
    );
    let contact = world
        .sim
        .commit(Change::create("Contact", json!({"LastName": "Ng"})).silent())
        .unwrap();
    world.sim.update(&contact, json!({"Title": "CFO"})).unwrap();
    assert_eq!(world.receiver.wait_for(2).await[1], json!(["Ng", "CFO"]));

    world.write("routes/b.yaml", &route("account", "enabled: false"));
    let refused = world.handoff(&["check"]).await;
    assert!(
        refused.code == Some(2)
            && refused.stderr.contains("b.yaml:2:")
            && refused.stderr.contains("a.yaml:2:"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_bad_expression_is_refused_at_start_even_on_a_stopped_route() {
    let world = configured(
        &format!("{TO}, enabled: false, transform: '.fields | nosuch'"),
        "",
    )
    .await;
    let refused = world.handoff(&["run"]).await;
    assert!(
        refused.code == Some(2)
            && refused.stderr.contains("handoff.yaml:3:")
            && refused.stderr.contains("nosuch"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_runaway_expression_fails_only_its_own_event() {
    let jq = r#".fields.Name | if . == "loop" then last(repeat(1)) elif . == "deep" then (def f: 1 + f; f) elif . == "huge" then . * 1000000000 elif . == "secret" then tonumber elif . == "none" then empty else . end"#;
    let (world, mut handoff) = running(&format!("{TO}, window: 64, transform: '{jq}'"), "").await;
    // They are journaled together, so that good and bad events share their trips to a child process.
    let mut names = Vec::from_iter((0..200).map(|number| format!("fine {number:03}")));
    let fine = names.clone();
    for (place, bad) in (1..).zip(["loop", "deep", "huge", "secret", "none"]) {
        names.insert(place * 30, bad.to_owned());
    }
    let create = |name: &String| Change::create("Account", json!({"Name": name}));
    world.sim.transaction(names.iter().map(create)).unwrap();
    let mut arrived = world.receiver.wait_for(fine.len()).await;
    arrived.sort_by_key(ToString::to_string);
    assert_eq!(arrived, fine);
    let failed = cases(&world, "permanent_error", 5).await;
    assert!(
        failed
            .iter()
            .all(|case| !case["error"].as_str().unwrap().contains("secret")),
        "{failed:?}"
    );
    assert!(handoff.is_running() && !handoff.log().contains("secret"));
}

#[tokio::test]
async fn a_thousand_events_make_one_lookup_until_the_record_changes() {
    let route = format!(
        "{TO}, entities: [Contact], lookups: {{account: .fields.AccountId}}, transform: $lookups.account.Name"
    );
    let (world, _handoff) = running(
        &route,
        "lookups: {account: {salesforce: {object: Account, fields: [Name]}}}",
    )
    .await;
    let acme = world
        .sim
        .commit(Change::create("Account", json!({"Name": "Acme"})).silent())
        .unwrap();
    let contact = || Change::create("Contact", json!({"LastName": "Ng", "AccountId": acme}));
    world.sim.transaction((0..1000).map(|_| contact())).unwrap();
    assert!(
        world
            .receiver
            .wait_for(1000)
            .await
            .iter()
            .all(|name| name == "Acme")
    );
    assert_eq!(
        [Call::Query, Call::QueryAll, Call::Retrieve]
            .map(|call| world.sim.calls(call))
            .iter()
            .sum::<u64>(),
        1
    );

    world
        .sim
        .update(&acme, json!({"Name": "Acme Ltd"}))
        .unwrap();
    eventually("the new name to be looked up", async || {
        world.sim.commit(contact()).unwrap();
        world
            .receiver
            .accepted()
            .last()
            .is_some_and(|name| name == "Acme Ltd")
    })
    .await;
}

#[tokio::test]
async fn an_http_lookup_escapes_its_key_and_remembers_a_miss() {
    let reference = Receiver::start().await;
    reference.respond(|request| {
        if request.path == "/a%2Fb%3F" {
            Reply::ok().json(json!({"code": 7}))
        } else {
            Reply::status(404)
        }
    });
    let route =
        format!("{TO}, lookups: {{codes: .fields.Name}}, transform: '[$lookups.codes.code]'");
    let lookups = format!(
        "lookups: {{codes: {{miss_ttl: 1h, http: {{url: '{}/{{{{ . }}}}'}}}}}}",
        reference.url()
    );
    let (world, _handoff) = running(&route, &lookups).await;
    let id = account(&world, "a/b?");
    for fields in [
        json!({"Name": "other"}),
        json!({"Name": "a/b?"}),
        json!({"Name": "other"}),
        json!({"Phone": "1"}),
    ] {
        world.sim.update(&id, fields).unwrap();
    }
    assert_eq!(
        json!(world.receiver.wait_for(5).await),
        json!([[7], [null], [7], [null], [null]])
    );
    assert_eq!(reference.requests().len(), 2);
}

#[tokio::test]
async fn transform_shows_a_journaled_events_request_and_says_what_differs() {
    let route = "to: {http: {url: '$RECEIVER/{{ .fields.Name }}', headers: {X-Key: hunter2}}}, transform: '{n: 5.0, name: .fields.Name}'";
    let (world, _handoff) = running(route, "").await;
    account(&world, "a b");
    world.receiver.wait_for(1).await;
    let sent = &world.receiver.requests()[0];
    let arguments = [
        "transform",
        "erp",
        "--seq",
        sent.header("handoff-sequence").unwrap(),
        "--expect",
        "expected.json",
    ];
    let expected = json!({"method": "POST", "url": world.receiver.url() + &sent.path, "body": {"n": 5, "name": "a b"}});

    world.write("expected.json", &format!("\u{feff}{expected}\r\n"));
    assert_eq!(world.handoff(&arguments).await.json()["body"], sent.json);
    world.write(
        "expected.json",
        &expected.to_string().replace("\"a b\"", "\"c\""),
    );
    let differs = world.handoff(&arguments).await;
    assert!(
        differs.code == Some(1)
            && differs
                .stderr
                .contains(r#".body.name: expected "c", got "a b""#),
        "{differs:?}"
    );
    assert!(!differs.stdout.contains("hunter2"));
}

#[tokio::test]
async fn a_lookup_by_another_field_keeps_its_key_text() {
    let route =
        format!("{TO}, lookups: {{twin: .fields.Name}}, transform: '[$lookups.twin.Phone]'");
    let lookups =
        "lookups: {twin: {salesforce: {object: Account, by: ERP_Id__c, fields: [Phone]}}}";
    let (world, _handoff) = running(&route, lookups).await;
    let key = "x' OR Name != '\\";
    world
        .sim
        .commit(Change::create("Account", json!({"ERP_Id__c": key, "Phone": "7"})).silent())
        .unwrap();
    world
        .sim
        .update(&account(&world, key), json!({"Name": "nobody's"}))
        .unwrap();
    assert_eq!(
        json!(world.receiver.wait_for(2).await),
        json!([["7"], [null]])
    );
}
