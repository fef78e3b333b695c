use handoff_sim::{Options, Sim, Traffic};
use serde_json::{Value, json};

use crate::support::http_client;

#[tokio::test]
async fn the_control_api_changes_and_shows_the_org() {
    let sim = Sim::start(Options::default()).unwrap();
    let mut traffic = Traffic::new(1, 10);
    for _ in 0..200 {
        traffic.step(&sim).unwrap();
    }
    let client = http_client();
    let base = sim.login_url();
    let get = async |path: &str| {
        client
            .get(format!("{base}/sim/{path}"))
            .send()
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()
    };
    let post = async |path: &str, body| {
        client
            .post(format!("{base}/sim/{path}"))
            .json(&body)
            .send()
            .await
            .unwrap()
    };
    assert_eq!(get("state").await["changes"], 200);

    let create = json!([{"operation": "create", "entity": "Product2", "fields": {"Name": "Rope"}, "event": "gap"}]);
    let [id]: [String; 1] = post("changes", create).await.json().await.unwrap();
    let add = json!({"add_field": {"entity": "Product2", "name": "Sold__c", "kind": "boolean"}});
    assert_eq!(post("actions", add).await.status(), 200);
    assert_eq!(
        post("actions", json!({"no_such_action": {}}))
            .await
            .status(),
        400
    );
    client
        .put(format!("{base}/sim/faults"))
        .body(r#"{"rest_outage": true}"#)
        .send()
        .await
        .unwrap();

    assert_eq!(get("records/Product2").await[&id]["Sold__c"], false);
    assert_eq!(get("history").await[200]["event"], "gap");
    assert_eq!(get("faults").await["rest_outage"], true);
}
