//! npm's AsyncAPI parser reads what `handoff asyncapi` prints, and real envelopes are checked against it.

use std::process::Command;

use serde_json::{Value, json};

use crate::sources::rig::{Api, jobs, journal, send};
use crate::support::{Process, World, eventually_some, repository};

const FILE: &str = "
sources:
  accounts: {topic: /data/AccountChangeEvent, exclude: [Phone]}
  shipped: {topic: /event/Order_Shipped__e}
  products: {poll: {object: Product2, every: 200ms}, start: backfill}
  jobs: {queue: {stream: JOBS, subject: 'jobs.>'}}
  mule: {anypoint_mq: {$MQ, queue: jobs}, enabled: false}
  events: {kafka: {brokers: ['hunter2:9092'], topic: events}, enabled: false}
  orders:
    poll: {every: 200ms, http: {url: '$API/path-hunter2?key=hunter2', auth: {bearer: hunter2}, rows: .items}}
    start: backfill
  'null': {topic: /data/ChangeEvents, enabled: false}
routes:
  all:
    from: [accounts, shipped, products, jobs, orders]
    to: {http: {url: '$RECEIVER/hunter2', headers: {X-Key: hunter2}}}
  upserts: {from: [mule], to: {salesforce: {object: Invoice__c, upsert: ERP_Id__c}}}
  lake: {from: [events], to: {kafka: {brokers: ['hunter2:9092'], topic: lake}}, enabled: false}
  off: {from: [jobs], transform: '{key: \"hunter2\"}', to: {stdout: {}}, enabled: false}
";

/// What the parser makes of a document, and its verdict on each `{channel, payload}`.
async fn check(world: &World, document: &str, messages: &[Value]) -> Value {
    let files = [
        world.write("document", document),
        world.write("messages.json", &json!(messages).to_string()),
    ];
    let mut node = Command::new("node");
    node.arg("check-asyncapi.js")
        .args(files)
        .current_dir(repository().join("tests/node"));
    let report = Process::run(&mut node).await.json();
    assert_eq!(report["errors"], json!([]));
    report
}

#[tokio::test]
async fn the_parser_accepts_both_forms_and_real_envelopes_fit_them() {
    let api = Api::start().await;
    let world = World::new(&FILE.replace("$API", &api.server.url())).await;
    jobs(&world, Default::default()).await;
    let _handoff = world.run();
    world.subscribed(2).await;
    let account = json!({"Name": "Acme", "AnnualRevenue": 1.5, "NumberOfEmployees": 3, "BillingCity": "Oslo"});
    let id = world.sim.create("Account", account).unwrap();
    world.sim.update(&id, json!({"BillingCity": null})).unwrap();
    world
        .sim
        .create("Product2", json!({"Name": "Nail", "IsActive": true}))
        .unwrap();
    let shipped =
        json!({"Quantity__c": 2, "Due__c": "2026-03-01", "Shipped_At__c": "2026-03-01T09:30:00Z"});
    world
        .sim
        .publish("/event/Order_Shipped__e", shipped, None)
        .unwrap();
    let job = json!({"recordType": "Invoice", "message": {"total": 1}});
    send(
        &world,
        "jobs.new",
        &[job.to_string(), "not JSON".to_owned()],
    )
    .await;
    api.put(json!({"id": 1}));

    let delivered = world.receiver.wait_for(6).await;
    let journaled = eventually_some("7 events", async || {
        Some(journal(&world).await).filter(|all| all.len() == 7)
    })
    .await;
    let in_journal = |envelope: &Value| {
        let channel = format!(
            "crm.journal.{{shard}}.{}.{{entity}}",
            envelope["source"].as_str().unwrap()
        );
        json!({"channel": channel, "payload": envelope})
    };
    let mut messages: Vec<Value> = journaled.iter().map(in_journal).collect();
    messages.extend(
        delivered
            .iter()
            .map(|envelope| json!({"channel": "routes/all", "payload": envelope})),
    );
    messages.push(json!({"channel": "queues/jobs", "payload": job}));
    for channel in ["queues/mule", "queues/events", "routes/upserts"] {
        messages.push(json!({"channel": channel, "payload": {"Total__c": 1}}));
    }
    let valid = messages.len();
    for (source, field) in [
        ("accounts", "AnnualRevenue"),
        ("shipped", "Due__c"),
        ("products", "IsActive"),
    ] {
        let mut wrong = journaled
            .iter()
            .find(|envelope| envelope["source"] == source)
            .unwrap()
            .clone();
        wrong["fields"][field] = "plenty".into();
        messages.push(in_journal(&wrong));
    }

    let yaml = world.handoff(&["asyncapi"]).await.success();
    let json = world.handoff(&["asyncapi", "--json"]).await.success();
    let report = check(&world, &yaml, &messages).await;
    assert!(
        report == check(&world, &json, &messages).await,
        "the two forms differ"
    );
    let verdicts = report["verdicts"].as_array().unwrap();
    assert_eq!(verdicts[..valid], vec![json!("valid"); valid]);
    assert!(
        verdicts[valid..]
            .iter()
            .all(|verdict| verdict.as_str().unwrap().contains("data/fields/")),
        "{verdicts:?}"
    );

    let schemas = &report["document"]["components"]["schemas"];
    let mut keys = journaled
        .iter()
        .flat_map(|envelope| envelope.as_object().unwrap().keys());
    assert_eq!(
        keys.find(|key| schemas["Envelope"]["properties"][key].is_null()),
        None
    );
    assert!(
        schemas["fields.accounts.Account"]["properties"]["Phone"].is_null(),
        "it is excluded"
    );
    for secret in ["hunter2", handoff_sim::CLIENT_SECRET, "127.0.0.1"] {
        assert!(!yaml.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn without_the_org_the_fields_are_left_open_and_it_says_so() {
    let world = World::new("sources: {accounts: {topic: /data/AccountChangeEvent}}").await;
    world.sim.faults(|faults| faults.refuse_logins = true);
    let output = world.handoff(&["asyncapi"]).await;
    assert!(
        output
            .stderr
            .contains("the fields of source accounts are not described"),
        "{}",
        output.stderr
    );
    let report = check(&world, &output.success(), &[]).await;
    assert!(report["document"]["components"]["schemas"]["source.accounts"].is_object());
}
