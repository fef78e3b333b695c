//! The simulated Anypoint MQ, driven over HTTP alone, has the traps that the source must avoid.

use handoff_sim::mq::{CLIENT_APP, CONNECTED_APP, ENVIRONMENT, ORGANIZATION};
use handoff_sim::{Options, Sim};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::support::http_client;

async fn call(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    (status, response.json().await.unwrap_or_default())
}

#[tokio::test]
async fn a_fifo_group_waits_for_its_lock_and_nacks_lead_to_the_dead_letter_queue() {
    let sim = Sim::start(Options::default()).unwrap();
    let (http, base) = (http_client(), sim.mq().url());
    let control = format!("{}/sim/mq/queues/jobs", sim.login_url());
    call(
        http.put(&control)
            .json(&json!({"fifo": true, "max_deliveries": 2})),
    )
    .await;
    let message =
        |id| json!({"id": id, "body": "{}", "group": "g", "created": "2022-01-01T02:08:22Z"});
    call(http.post(&control).json(&["a", "a", "b"].map(message))).await;

    let log_in = |[id, secret]: [&str; 2]| {
        let form = [
            ("client_id", id),
            ("client_secret", secret),
            ("grant_type", "client_credentials"),
        ];
        call(http.post(format!("{base}/authorize")).form(&form))
    };
    assert_eq!(log_in(CONNECTED_APP).await.0, 401);
    let granted = log_in(CLIENT_APP).await.1;
    let token = granted["access_token"].as_str().unwrap();
    let messages = format!(
        "{base}/organizations/{ORGANIZATION}/environments/{ENVIRONMENT}/destinations/jobs/messages"
    );
    let receive = |query| call(http.get(format!("{messages}?{query}")).bearer_auth(token));
    assert_eq!(receive("batchSize=11").await.0, 400);

    for delivery in ["1", "2"] {
        let headers = receive("pollingTime=0").await.1[0]["headers"].take();
        assert_eq!(
            [&headers["messageId"], &headers["deliveryCount"]],
            ["a", delivery]
        );
        assert_eq!(headers["created"], "Sat, 1 Jan 2022 02:08:22 GMT");
        assert_eq!(receive("pollingTime=0").await.0, 204);
        let locks = json!([{"messageId": "a", "lockId": headers["lockId"]}]);
        let nack = http.delete(format!("{messages}/locks")).bearer_auth(token);
        assert_eq!(call(nack.json(&locks)).await.1[0]["status"], "successful");
    }
    assert_eq!(
        receive("pollingTime=0").await.1[0]["headers"]["messageId"],
        "b"
    );
    let counts = json!({"held": 1, "deliveries": 3, "dead_letters": 1, "expired": 0});
    assert_eq!(call(http.get(&control)).await.1, counts);

    for _ in 2..10 {
        assert_eq!(log_in(CLIENT_APP).await.0, 200);
    }
    assert_eq!(log_in(CLIENT_APP).await.0, 429);
}

#[tokio::test]
async fn more_than_ten_acks_are_refused_unless_long_batches_are_switched_on() {
    let sim = Sim::start(Options::default()).unwrap();
    let (http, mq) = (http_client(), sim.mq());
    mq.create_queue("jobs", Default::default());
    let [id, secret] = CONNECTED_APP;
    let login =
        json!({"client_id": id, "client_secret": secret, "grant_type": "client_credentials"});
    let granted = call(http.post(mq.token_url()).json(&login)).await.1;
    let messages = format!(
        "{}/organizations/{ORGANIZATION}/environments/{ENVIRONMENT}/destinations/jobs/messages",
        mq.url()
    );
    let locks = vec![json!({"messageId": "a", "lockId": "b"}); 11];
    for (long_batches, status) in [(false, 400), (true, 200)] {
        let faults = format!("{}/sim/mq/faults", sim.login_url());
        call(
            http.put(faults)
                .json(&json!({"long_batches": long_batches})),
        )
        .await;
        let ack = http
            .delete(&messages)
            .bearer_auth(granted["access_token"].as_str().unwrap());
        assert_eq!(call(ack.json(&locks)).await.0, status);
    }
}
