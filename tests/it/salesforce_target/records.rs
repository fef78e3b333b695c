//! Upserts, updates and deletes.

use handoff_sim::{Call, Kind, mq};
use serde_json::{Value, json};

use super::*;
use crate::support::describe;

fn invoice(number: usize) -> Value {
    json!({"ERP_Id__c": format!("i{number}"), "Total__c": number})
}

#[tokio::test]
async fn an_upsert_creates_then_updates_and_gives_remember_the_id() {
    let remember = "remember: {values: {id: .id, created: .created}}";
    let (world, _handoff) = running(&format!("{UPSERT}, {remember}")).await;
    let account = json!({"Name": "Acme", "ERP_Id__c": "C-42"});
    let account = world.sim.create("Account", account).unwrap();
    let first = json!({"ERP_Id__c": "i1", "total__C": 19.9, "Account__r": {"ERP_Id__c": "c-42"}});
    deliver(&world, [first]).await;
    assert_eq!(invoices(&world)["i1"]["Account__c"], account);

    let second = json!({"ERP_Id__c": "i1", "Status__c": "paid", "Account__r": {"ERP_Id__c": null}});
    deliver(&world, [second]).await;
    let (id, record) = world
        .sim
        .records("Invoice__c")
        .unwrap()
        .pop_first()
        .unwrap();
    assert_eq!(
        (&record["Total__c"], &record["Status__c"]),
        (&json!(19.9), &json!("paid"))
    );
    assert_eq!(record.get("Account__c"), None);
    let remembered = world
        .handoff(&["memory", "show", "in", "i1"])
        .await
        .success();
    assert!(
        remembered.contains(&id) && remembered.contains("false"),
        "{remembered}"
    );
}

#[tokio::test]
async fn ten_thousand_upserts_from_a_backlog_take_at_most_a_hundred_calls() {
    let transform = "transform: '.fields | {ERP_Id__c, Total__c}'";
    let world = World::new(&yaml(&format!("{UPSERT}, {transform}, window: 16"))).await;
    world
        .sim
        .mq()
        .create_queue("erp", mq::QueueSettings::default());
    backlog(&world, (0..10_000).map(invoice)).await;
    let _worker = world.worker();
    Inspector::new(&world).await.drained().await;
    assert_eq!(invoices(&world).len(), 10_000);
    let calls = world.sim.api_calls();
    assert!(calls <= 100, "{calls} calls");
}

#[tokio::test]
async fn one_bad_row_is_one_case_whichever_way_it_fails() {
    for trigger_fails_one_record in [false, true] {
        let world = with_queue(&yaml(&format!("{UPSERT}, window: 16"))).await;
        let sim = &world.sim;
        sim.faults(|faults| faults.trigger_fails_one_record = trigger_fails_one_record);
        let rules = sim.quirks("Invoice__c", |quirks| {
            quirks.trigger.fails_on = Some("cursed".into());
            quirks.required = vec!["Total__c".into()];
        });
        rules.unwrap();
        for _ in 0..2 {
            sim.create("Invoice__c", json!({"ERP_Id__c": "twice"}))
                .unwrap();
        }
        let bad = [
            (
                "long",
                json!({"Status__c": "x".repeat(300)}),
                "STRING_TOO_LONG",
            ),
            ("bare", json!({"Total__c": null}), "REQUIRED_FIELD_MISSING"),
            ("twice", json!({}), "several records have this external id"),
            (
                "trigger",
                json!({"Status__c": "cursed"}),
                "CANNOT_INSERT_UPDATE",
            ),
            ("typo", json!({"Status": "x"}), "did you mean Status__c?"),
            ("list", json!({"Status__c": [1]}), "takes a single value"),
            // Salesforce refuses the whole call for this one.
            (
                "parent",
                json!({"Account__r": {"Name": "x"}}),
                "HTTP 400 INVALID_FIELD",
            ),
            (
                "erp",
                json!({"ERP_Id__c": null}),
                "the record needs ERP_Id__c",
            ),
        ];
        let bad_rows = bad.iter().map(|(key, fields, _)| {
            let mut row = json!({"ERP_Id__c": key, "Total__c": 1});
            row.as_object_mut()
                .unwrap()
                .extend(fields.as_object().unwrap().clone());
            row
        });
        backlog(
            &world,
            (0..50)
                .map(invoice)
                .chain(bad_rows)
                .chain((50..100).map(invoice)),
        )
        .await;
        let _worker = world.worker();
        Inspector::new(&world).await.drained().await;
        let cases = cases(&world, bad.len()).await;
        for (key, _, error) in bad {
            assert_case(&cases[key], "PERMANENT_ERROR", error);
        }
        assert_eq!(invoices(&world).len(), 101);
        assert_eq!(sim.history().len(), 102, "a good row was written twice");
        let request = &cases["long"]["failedRequest"];
        assert_eq!(
            (&request["method"], &request["url"]),
            (&json!("UPSERT"), &json!("Invoice__c/ERP_Id__c"))
        );
        assert!(request["body"].as_str().unwrap().contains("xxx"));
    }
}

#[tokio::test]
async fn missing_parents_and_row_locks_are_retried_and_are_no_outage() {
    let route = format!("{UPSERT}, window: 16, retry: {{first: 1s, max: 2s}}");
    let world = with_queue(&yaml(&route)).await;
    let lock = ("locked".to_owned(), "UNABLE_TO_LOCK_ROW".to_owned());
    world
        .sim
        .faults(|faults| faults.write_errors.extend([lock]));
    let orphan = |n| json!({"ERP_Id__c": format!("i{n}"), "Account__r": {"ERP_Id__c": "C-42"}});
    backlog(
        &world,
        (0..20).map(orphan).chain([json!({"ERP_Id__c": "locked"})]),
    )
    .await;
    let worker = world.worker();
    let waiting = cases(&world, 21).await;
    assert_case(&waiting["i7"], "RETRYABLE_ERROR", "not in the org yet");
    assert_case(&waiting["locked"], "RETRYABLE_ERROR", "UNABLE_TO_LOCK_ROW");

    world.sim.faults(|faults| faults.write_errors.clear());
    world
        .sim
        .create("Account", json!({"ERP_Id__c": "C-42"}))
        .unwrap();
    cases(&world, 0).await;
    assert_eq!(invoices(&world).len(), 21);
    assert!(!worker.log().contains("breaker"), "{}", worker.log());
}

#[tokio::test]
async fn an_external_id_goes_once_in_a_call_even_under_different_keys() {
    let yaml = yaml(&format!("{UPSERT}, window: 16")).replace("key: record", "key: Total__c");
    let world = with_queue(&yaml).await;
    let row = |n| json!({"ERP_Id__c": if n % 2 == 0 { "same" } else { "SAME" }, "Total__c": n});
    backlog(&world, (0..6).map(row)).await;
    let _worker = world.worker();
    let inspector = Inspector::new(&world).await;
    inspector.drained().await;
    inspector.assert_no_cases().await;
    assert_eq!((invoices(&world).len(), world.sim.history().len()), (1, 6));
}

#[tokio::test]
async fn an_update_goes_by_id_and_leaves_the_orgs_rules_off_unless_asked() {
    let rules = ", assignment_rules: true";
    for (setting, owner) in [("", Value::Null), (rules, json!("005xx0000000002AAA"))] {
        let route = format!("to: {{salesforce: {{object: Account, update: Id{setting}}}}}");
        let (world, _handoff) = running(&route).await;
        let quirks = world.sim.quirks("Account", |quirks| {
            quirks.assigns_to = Some("005xx0000000002AAA".into());
            quirks.duplicate_alert = true;
        });
        quirks.unwrap();
        let id = world
            .sim
            .create("Account", json!({"Name": "Acme", "Phone": "1"}))
            .unwrap();
        deliver(
            &world,
            [json!({"id": id[..15], "Name": "Zenith", "Phone": null})],
        )
        .await;
        let record = json!(world.sim.record(&id));
        let values = ["Name", "Phone", "OwnerId"].map(|name| &record[name]);
        assert_eq!(json!(values), json!(["Zenith", null, owner]));
    }
}

#[tokio::test]
async fn a_delete_by_id_may_be_repeated_and_never_reaches_another_object() {
    let (world, _handoff) = running("to: {salesforce: {object: Invoice__c, delete: Id}}").await;
    let id = world.sim.create("Invoice__c", invoice(1)).unwrap();
    let account = world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    deliver(&world, [&id, &id, &account].map(|id| json!({"Id": id}))).await;
    let case = &cases(&world, 1).await["erp"];
    assert_case(
        case,
        "PERMANENT_ERROR",
        "not the id of a record of Invoice__c",
    );
    assert!(invoices(&world).is_empty() && world.sim.record(&account).is_some());
}

#[tokio::test]
async fn deletes_by_external_id_share_a_query_and_keys_stay_text() {
    let route = "to: {salesforce: {object: Invoice__c, delete: ERP_Id__c}}, window: 16";
    let world = with_queue(&yaml(route)).await;
    let long = |n| format!("{n}{}", "é".repeat(150));
    let mut doomed = vec!["o'brien\\".to_owned(), "MiXed".to_owned(), "7".to_owned()];
    doomed.extend((0..40).map(long));
    for key in doomed
        .iter()
        .map(String::as_str)
        .chain(["kept", "twice", "twice"])
    {
        world
            .sim
            .create("Invoice__c", json!({"ERP_Id__c": key}))
            .unwrap();
    }
    let mut keys = vec![json!("o'brien\\"), json!("mixed"), json!(7), json!("twice")];
    keys.extend((0..40).map(long).map(Value::from));
    keys.extend([json!("absent"), json!("x') OR (ERP_Id__c != 'y")]);
    backlog(
        &world,
        keys.into_iter().map(|key| json!({"ERP_Id__c": key})),
    )
    .await;
    let _worker = world.worker();
    Inspector::new(&world).await.drained().await;
    assert_case(
        &cases(&world, 1).await["twice"],
        "PERMANENT_ERROR",
        "several records",
    );
    assert_eq!(
        Vec::from_iter(invoices(&world).into_keys()),
        ["kept", "twice"]
    );
    assert!(world.sim.calls(Call::QueryAll) < 20);
}

#[tokio::test]
async fn a_case_sensitive_key_deletes_only_its_own_record() {
    let (world, _handoff) =
        running("to: {salesforce: {object: Invoice__c, delete: ERP_Id__c}}").await;
    world
        .sim
        .quirks("Invoice__c", |it| it.case_sensitive_keys = true)
        .unwrap();
    for key in ["ab", "AB"] {
        world
            .sim
            .create("Invoice__c", json!({"ERP_Id__c": key}))
            .unwrap();
    }
    deliver(&world, [json!({"ERP_Id__c": "AB"})]).await;
    assert_eq!(Vec::from_iter(invoices(&world).into_keys()), ["ab"]);
}

#[tokio::test]
async fn a_delete_event_blanks_nothing_unless_the_target_says_what_it_does() {
    let yaml = |more: &str| {
        format!(
            "sources: {{products: {{topic: /data/Product2ChangeEvent, start: earliest}}}}\n\
             routes: {{in: {{from: [products], transform: '{{ERP_Id__c: .recordId, Status__c: .fields.Name}}',\n  \
             to: {{salesforce: {{object: Invoice__c, upsert: ERP_Id__c{more}}}}}}}}}"
        )
    };
    let world = World::new(&yaml("")).await;
    let id = world
        .sim
        .create("Product2", json!({"Name": "Nail"}))
        .unwrap();
    world.sim.delete(&id).unwrap();
    let mut handoff = world.run();
    let case = cases(&world, 1).await[&id].clone();
    assert_case(&case, "PERMANENT_ERROR", "delete_when");
    assert_eq!(invoices(&world)[&id]["Status__c"], "Nail");
    handoff.terminate().await;

    world.configure(&yaml(", delete_when: '.changeType == \"DELETE\"'"));
    let mut handoff = world.run();
    handoff.logged("owning 32 of").await;
    world
        .handoff(&["hospital", "retry", &case["id"].to_string()])
        .await
        .success();
    eventually("the delete", async || invoices(&world).is_empty()).await;
}

#[tokio::test]
async fn a_field_that_is_added_later_can_be_written_at_once() {
    let (world, _handoff) = running(UPSERT).await;
    deliver(&world, [invoice(1)]).await;
    world
        .sim
        .add_field("Invoice__c", "Note__c", Kind::Text)
        .unwrap();
    send(&world, [json!({"ERP_Id__c": "i1", "Note__c": "new"})]);
    shows(&world, "i1", "Note__c", "new").await;
}

#[tokio::test]
async fn a_real_object_is_upserted_by_a_lookup_key_with_a_parent() {
    let Some(contact) = describe("Contact") else {
        return;
    };
    let world = with_queue(&yaml("to: {salesforce: {object: contact, upsert: email}}")).await;
    world.sim.load_describe(&contact).unwrap();
    let account = world
        .sim
        .create("Account", json!({"ERP_Id__c": "C-42"}))
        .unwrap();
    let _handoff = world.run();
    let row = json!({"Email": "a@example.com", "LastName": "A", "Account": {"ERP_Id__c": "C-42"}});
    deliver(&world, [row.clone(), row]).await;
    let contacts = Vec::from_iter(world.sim.records("Contact").unwrap().into_values());
    assert_eq!(
        (contacts.len(), &contacts[0]["AccountId"]),
        (1, &json!(account))
    );
}

#[tokio::test]
async fn check_names_what_is_wrong_and_writes_nothing() {
    let world = with_queue("").await;
    world
        .sim
        .quirks("Opportunity", |it| it.read_only = true)
        .unwrap();
    for (target, code, finding) in [
        (
            "object: Invoice__c, upsert: erp_id__c",
            0,
            "can upsert Invoice__c by ERP_Id__c",
        ),
        (
            "publish: Order_Shipped__e",
            0,
            "can publish Order_Shipped__e",
        ),
        (
            "object: Invoice__c, upsert: Status__c",
            1,
            "not marked as an External ID",
        ),
        (
            "object: Invoice__c, delete: ERP_Id",
            1,
            "did you mean ERP_Id__c?",
        ),
        (
            "object: Invoice, update: Id",
            1,
            "check the object's API name",
        ),
        (
            "object: Opportunity, update: Id",
            1,
            "give the user Edit on Opportunity",
        ),
        ("publish: Order_Lost__e", 1, "give the user Create on it"),
        ("object: Account", 2, "exactly one of upsert"),
        ("upsert: ERP_Id__c", 2, "needs an object"),
        ("object: Account, update: Name", 2, "update goes by Id"),
        ("publish: Account", 2, "names a platform event"),
    ] {
        world.configure(&yaml(&format!("to: {{salesforce: {{{target}}}}}")));
        let output = world.handoff(&["check"]).await;
        let said = format!("{}{}", output.stdout, output.stderr);
        assert!(
            output.code == Some(code) && said.contains(finding),
            "{target}: {said}"
        );
    }
    assert!(world.sim.history().is_empty());
}
