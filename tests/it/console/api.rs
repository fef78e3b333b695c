//! `/api/v1`, against the commands and against its own description.

use std::process::Command;

use super::*;
use crate::support::{Postgres, repository};

/// Remembers its calls, to hold them to the OpenAPI document.
struct Client {
    console: Console,
    calls: Vec<Value>,
}

impl Client {
    async fn call(
        &mut self,
        method: Method,
        path: &str,
        request: Option<Value>,
        wanted: u16,
    ) -> Value {
        let (status, body) = self
            .console
            .call(method.clone(), path, request.as_ref())
            .await;
        assert_eq!(status, wanted, "{path}: {body}");
        let call = json!({"method": method.as_str(), "path": path, "request": request, "status": status, "body": body});
        self.calls.push(call);
        body
    }

    async fn get(&mut self, path: &str) -> Value {
        self.call(Method::GET, path, None, 200).await
    }

    async fn post(&mut self, path: &str, request: Value, wanted: u16) -> Value {
        self.call(Method::POST, path, Some(request), wanted).await
    }

    /// Starts an action, and gives its result once it has succeeded.
    async fn act(&mut self, path: &str, request: Value) -> Value {
        let action = self.post(path, request, 202).await;
        let path = format!("/actions/{}", action["id"].as_str().unwrap());
        self.console
            .until(&path, |it| it["state"] != "running")
            .await;
        let mut action = self.get(&path).await;
        assert_eq!(action["state"], "succeeded", "{action}");
        action["result"].take()
    }
}

#[tokio::test]
async fn every_operation_works_as_its_description_says() {
    let database = Postgres::start().await;
    let mirror = format!(
        "  db: {{from: [accounts], to: {{postgres: {{url: '{}'}}}}}}",
        database.url()
    );
    let world = World::new(&file(&mirror)).await;
    be_strict(&world);
    let records = ["A", "B", "C", "D", "E", "F", "G"].map(|name| refused_account(&world, name));
    let _handoff = world.run();
    let console = Console::start(&world).await;
    let ids = Vec::from_iter(console.cases(7).await.iter().map(|case| case["id"].clone()));
    database
        .shows("SELECT count(*) FROM account", json!([{"count": 7}]))
        .await;
    console.until("/routes/db", |it| it["backlog"] == 0).await;
    let mut api = Client {
        console,
        calls: Vec::new(),
    };

    let cli = async |line: &str| world.handoff(&Vec::from_iter(line.split(' '))).await.json();
    assert_eq!(api.get("/cases").await, cli("hospital list --json").await);
    let case = api.get(&format!("/cases/{}", ids[0])).await;
    assert_eq!(case, cli(&format!("hospital show {} --json", ids[0])).await);
    let search = format!("/events?q={}", records[0]);
    let events = api
        .console
        .until(&search, |it| it["events"].is_array())
        .await;
    api.calls
        .push(json!({"method": "GET", "path": search, "status": 200, "body": events}));
    assert_eq!(
        events["events"][0],
        cli(&format!("events show {} --json", records[0])).await["events"][0]
    );
    let keys = |value: Value| Vec::from_iter(value.as_object().unwrap().keys().cloned());
    assert_eq!(
        keys(api.get("/status").await),
        keys(cli("status --json").await)
    );
    assert_eq!(api.get("/cases?offset=5&limit=1").await[0]["id"], ids[5]);
    let cause = api.get("/causes").await[0].take();
    assert_eq!(cause["cases"], 7);
    assert_eq!(
        api.get("/cases.csv")
            .await
            .as_str()
            .unwrap()
            .lines()
            .count(),
        8
    );
    assert_eq!(
        api.get(&format!("/cases/{}/advice", ids[0])).await["cures"][0]["action"],
        "collapse"
    );
    assert!(api.get("/history").await[0]["routes"]["erp"].is_object());

    // No slip of the pen may act on more than was meant.
    for (path, request, status) in [
        ("/cases/skip", json!({}), 400),
        ("/cases/skip", json!({"filter": {"route": "erp"}}), 400),
        (
            "/cases/skip",
            json!({"all": true, "filter": {"rout": "db"}}),
            400,
        ),
        (
            "/cases/skip",
            json!({"all": true, "filter": {"record": ""}}),
            400,
        ),
        ("/cases/skip", json!({"all": true, "dry_run": true}), 400),
        ("/cases/skip?dryRun=true", json!({"all": true}), 400),
        ("/cases/discard", json!({"all": true, "reason": " "}), 400),
        ("/cases/skip", json!({"ids": [999]}), 404),
        (
            &format!("/cases/{}/skip", ids[0]),
            json!({"version": "000000000000"}),
            409,
        ),
        ("/routes/nope/pause", json!({}), 404),
        ("/routes/erp/replay", json!({}), 400),
        ("/routes/erp/verify", json!({}), 400),
    ] {
        api.post(path, request, status).await;
    }
    api.call(Method::GET, "/cases/seven", None, 400).await;

    let repair = json!({"set": {"annualrevenue": 5}, "version": case["version"], "dryRun": true});
    let preview = api
        .post(&format!("/cases/{}/repair", ids[0]), repair, 200)
        .await;
    assert_eq!(preview["plan"]["changes"][0]["after"], 5);
    assert_eq!(preview["plan"]["changes"][0]["name"], "AnnualRevenue");
    assert!(world.receiver.accepted().is_empty());
    let confirm = format!("/actions/{}/confirm", preview["id"].as_str().unwrap());
    for _ in 0..2 {
        assert_eq!(
            api.act(&confirm, json!({})).await["outcomes"][0]["state"],
            "RESOLVED"
        );
    }
    assert_eq!(world.receiver.accepted().len(), 1);
    world.receiver.respond(|_| Reply::ok());
    for (verb, id) in ["refetch", "collapse", "skip", "discard"]
        .iter()
        .zip(&ids[1..])
    {
        api.act(
            &format!("/cases/{verb}"),
            json!({"ids": [id], "reason": "why not"}),
        )
        .await;
    }
    api.act(&format!("/cases/{}/retry", ids[5]), json!({}))
        .await;
    let rest = api
        .act(
            "/cases/retry",
            json!({"all": true, "filter": {"cause": cause["id"]}}),
        )
        .await;
    assert_eq!(rest["outcomes"].as_array().unwrap().len(), 1);

    assert_eq!(
        api.act("/routes/erp/pause", json!({})).await["state"],
        "paused"
    );
    assert_eq!(api.get("/routes/erp").await["state"], "paused");
    api.act("/routes/erp/resume", json!({})).await;
    assert_eq!(
        api.act("/routes/erp/replay", json!({"all": true})).await["fromSequence"],
        1
    );
    assert_eq!(
        api.act("/routes/db/verify", json!({})).await["verdict"],
        "equal"
    );
    assert_eq!(
        api.get("/routes/db").await["mirror"]["lastVerification"]["verdict"],
        "equal"
    );
    let reconciles = "/sources/accounts/reconciles";
    assert_eq!(
        api.act(reconciles, json!({"ids": [records[0]]})).await[0]["refreshed"],
        1
    );
    let preview = api
        .post(reconciles, json!({"all": true, "dryRun": true}), 200)
        .await;
    world.sim.faults(|faults| faults.rest_outage = true);
    api.post(
        &format!("/actions/{}/confirm", preview["id"].as_str().unwrap()),
        json!({}),
        202,
    )
    .await;
    let ours = |source: &Value| {
        let mut runs = source["unfinishedReconciles"].as_array()?.iter();
        Some(
            runs.find(|run| run["reason"] == "operator")?["id"]
                .as_str()?
                .to_owned(),
        )
    };
    api.console
        .until("/sources/accounts", |it| ours(it).is_some())
        .await;
    let run = ours(&api.get("/sources/accounts").await).unwrap();
    api.act(&format!("{reconciles}/{run}/cancel"), json!({}))
        .await;
    assert_eq!(api.get("/actions").await[0]["type"], "cancel-reconcile");

    let document = api.get("/openapi.json").await;
    let file = world.write(
        "calls.json",
        &json!({"document": document, "calls": api.calls}).to_string(),
    );
    let mut node = Command::new("node");
    node.arg("check-openapi.js")
        .arg(file)
        .current_dir(repository().join("tests/node"));
    assert_eq!(
        Process::run(&mut node).await.json(),
        json!({"complaints": [], "uncalled": []})
    );
}

#[tokio::test]
async fn requests_with_one_key_act_once() {
    let world = World::new(&file("")).await;
    be_strict(&world);
    refused_account(&world, "Acme");
    let _handoff = world.run();
    let console = Console::start(&world).await;
    let id = console.cases(1).await[0]["id"].to_string();
    let post = async |verb: &str| {
        let request = console.request(Method::POST, &format!("/api/v1/cases/{id}/{verb}"));
        request
            .bearer_auth(TOKEN)
            .header("idempotency-key", "one")
            .send()
            .await
            .unwrap()
    };
    let (first, second) = tokio::join!(post("retry"), post("retry"));
    let location = first.headers()["location"].to_str().unwrap();
    assert_eq!(second.headers()["location"], location);
    console
        .until(&location["/api/v1".len()..], |it| it["state"] == "failed")
        .await;
    assert_eq!(post("retry").await.headers()["location"], location);
    assert_eq!(post("skip").await.status(), 409);
    assert_eq!(world.receiver.requests().len(), 2);
}

#[tokio::test]
async fn a_search_that_takes_long_shows_its_progress_and_goes_on() {
    let mut world = World::new(&file("")).await;
    let id = account(&world, json!({"Name": "Acme"}));
    let _handoff = world.run();
    let console = Console::start(&world).await;
    world.receiver.wait_for(1).await;
    console.cases(0).await;

    world.nats.nodes[0].process.freeze();
    let path = format!("/events?q={id}");
    let page = console
        .request(Method::GET, &format!("/records?q={id}"))
        .bearer_auth(TOKEN)
        .send();
    let (page, (status, _)) = tokio::join!(page, console.call(Method::GET, &path, None));
    world.nats.nodes[0].process.thaw();
    assert_eq!(status, 202);
    assert!(
        page.unwrap()
            .text()
            .await
            .unwrap()
            .contains("Searching the hospital")
    );
    console
        .until(&path, |it| it["events"][0]["recordId"] == id)
        .await;
}
