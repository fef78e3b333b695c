//! The overview, and the pages of a record, a route and a source.

use super::*;
use crate::support::Postgres;

#[tokio::test]
async fn the_overview_follows_what_happens_and_never_shows_old_numbers() {
    let mut world = World::new(&file("")).await;
    let mut console = Console::start(&world).await;
    let mut browser = console.browser().await;
    browser.sees("#away", "has not run here").await;
    let _handoff = world.run();
    browser.sees("h1", "Everything is keeping up").await;
    browser.sees(".panel", "72 hours71 h").await;

    be_strict(&world);
    refused_account(&world, "Typo");
    browser.sees("h1", "Keeping up, apart from 1 case").await;
    browser
        .sees(
            "#problems",
            "AnnualRevenue cannot be negative Correct the record in Salesforce",
        )
        .await;
    world.receiver.down().await;
    account(&world, json!({"Name": "Acme"}));
    browser
        .sees("#problems", "delivery goes on by itself")
        .await;
    browser.sees(".node", "Target down").await;
    browser.sees(".node", "Backlog1").await;
    browser.audit("overview").await;
    browser.click("Open the route").await;
    browser.sees("#figures", "BreakerOpen").await;
    world.receiver.up().await;

    browser.fill("Start from", "half typed").await;
    world.nats.kill();
    browser.sees("#away", "NATS is not available").await;
    browser.lacks("main dt", "Backlog").await;
    browser.audit("away").await;
    for path in [
        "/",
        "/cases",
        "/cases/1",
        "/records?q=1",
        "/routes/erp",
        "/sources/accounts",
        "/api/v1/status",
    ] {
        let response = console
            .request(Method::GET, path)
            .bearer_auth(TOKEN)
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), 503, "{path}");
        assert!(response.text().await.unwrap().contains("NATS"), "{path}");
    }
    world.nats.restart().await;
    browser.sees("#figures", "BreakerClosed").await;
    let typed = browser
        .step(&["evaluate", "document.querySelector('[name=start]').value"])
        .await;
    assert_eq!(typed, "half typed");

    assert!(console.process.terminate().await.success());
    browser
        .sees("#unreachable", "The console is not answering")
        .await;
    browser.lacks("main dt", "Backlog").await;
}

#[tokio::test]
async fn a_viewer_signs_in_and_finds_what_became_of_a_record() {
    let hot = "  hot: {from: [accounts], when: '.fields.Rating == \"Hot\"', record: changes, to: {stdout: {}}}";
    let world = World::new(&file(hot)).await;
    be_strict(&world);
    let id = account(&world, json!({"Name": "Acme"}));
    world.sim.update(&id, json!({"AnnualRevenue": -5})).unwrap();
    world.sim.update(&id, json!({"Rating": "Hot"})).unwrap();
    let _handoff = world.run();
    let console = Console::start(&world).await;
    let case = console.cases(1).await.remove(0);

    let mut browser = Browser::start(&console.url);
    assert_eq!(browser.open("/records").await, 401);
    browser.fill("Token", "a guess").await;
    browser.click("Sign in").await;
    browser.sees("main", "That token is not valid").await;
    browser.audit("sign-in").await;
    browser.fill("Token", VIEWER_TOKEN).await;
    browser.click("Sign in").await;
    browser.sees("h2", "Did a change arrive?").await;

    browser.step(&["press", "/"]).await;
    browser.step(&["type", &id[..15]]).await;
    browser.step(&["press", "Enter"]).await;
    browser.sees("h1", "Acme").await;
    for (row, outcomes) in [
        "erp Held up",
        "erp Failed",
        "erp Delivered hot Filtered out",
    ]
    .iter()
    .enumerate()
    {
        browser
            .sees(&format!(".change:nth-child({})", row + 1), outcomes)
            .await;
    }
    browser.sees(".change:first-child", "hot Delivered").await;
    browser.audit("record").await;
    for key in ["eventKey", "correlationId"] {
        browser
            .open(&format!("/records?q={}", case[key].as_str().unwrap()))
            .await;
        browser.sees("#changes", "1 change").await;
    }
    browser.click(&format!("Case {}", case["id"])).await;
    browser.sees(".likely", "Likely cure").await;
    browser.lacks("main button", "").await;
    browser.open("/records?q=%3Cb%3Enothing").await;
    browser.sees("#nothing", "Nothing matches <b>nothing").await;

    browser.click("Sign out").await;
    browser.sees("h1", "Sign in").await;
}

#[tokio::test]
async fn a_route_is_paused_resumed_replayed_and_verified() {
    let database = Postgres::start().await;
    let mirror = format!(
        "  db: {{from: [accounts], to: {{postgres: {{url: '{}'}}}}}}",
        database.url()
    );
    let world = World::new(&file(&mirror)).await;
    account(&world, json!({"Name": "First"}));
    let _handoff = world.run();
    let console = Console::start(&world).await;
    world.receiver.wait_for(1).await;
    let mut browser = console.browser().await;
    browser.open("/routes/erp").await;
    browser.sees("#figures div:has-text('latency')", "s").await;
    assert!(
        console
            .until("/routes/erp", |it| it["latency"].is_object())
            .await["latency"]["medianSeconds"]
            .as_f64()
            > Some(0.0)
    );

    browser.step(&["doubleClick", "Pause"]).await;
    browser.sees("#problems", "Route erp is paused").await;
    account(&world, json!({"Name": "Second"}));
    browser.sees(".shards b", "1").await;
    assert_eq!(world.receiver.accepted().len(), 1);
    browser.click("Resume").await;
    browser.sees(".heading", "Delivering").await;
    console.until("/routes/erp", |it| it["backlog"] == 0).await;
    assert_eq!(console.get("/actions").await.as_array().unwrap().len(), 2);

    browser.fill("Start from", "all").await;
    browser.click("Replay…").await;
    browser.sees("#confirm", "changes again, in order").await;
    assert_eq!(world.receiver.accepted().len(), 2);
    browser.click("Replay route erp").await;
    browser.sees("#standing", "Route erp has gone back").await;
    world.receiver.wait_for(4).await;

    database
        .shows("SELECT count(*) FROM account", json!([{"count": 2}]))
        .await;
    database
        .execute("UPDATE account SET name = 'Wrong' WHERE name = 'First'")
        .await;
    browser.open("/routes/db").await;
    browser.click("Verify…").await;
    browser.click("Verify route db").await;
    browser
        .sees("#standing", "differs from the org in 1 row of Account")
        .await;
    browser.click("Back to the route").await;
    browser.sees("#mirror td", "different name").await;
    browser.audit("route").await;
    browser.click("Verify and mend…").await;
    browser.click("Verify route db").await;
    browser.sees("#standing", "with 1 row mended").await;
}

#[tokio::test]
async fn a_source_shows_its_position_and_its_reconciles_start_and_stop() {
    let world = World::new(&file("")).await;
    let id = account(&world, json!({"Name": "Acme"}));
    let _handoff = world.run();
    let console = Console::start(&world).await;
    world.receiver.wait_for(1).await;
    let mut browser = console.browser().await;
    browser.open("/sources/accounts").await;
    browser.sees("dt", "Replay id").await;

    browser.fill("Record ids", &id).await;
    browser.click("Reconcile…").await;
    browser.sees("#confirm", "Reads 1 record (Account)").await;
    browser.click("Reconcile source accounts").await;
    browser
        .sees("#standing", "1 record and 0 deletes are on their way")
        .await;
    assert_eq!(world.receiver.wait_for(2).await[1]["changeType"], "REFRESH");

    browser.click("Back to the source").await;
    browser.step(&["check", "Every record"]).await;
    browser.click("Reconcile…").await;
    browser.sees("#confirm", "API calls").await;
    world.sim.faults(|faults| faults.rest_outage = true);
    browser.click("Reconcile source accounts").await;
    browser.sees("#standing", "Working on it").await;
    browser.click("Back to the source").await;
    browser.sees("#running", "is running").await;
    browser.sees("#reconciles", "Cancel").await;
    browser.audit("source").await;
    browser.click("Cancel…").await;
    browser.click("Cancel a reconcile of source accounts").await;
    browser
        .sees("#standing", "The reconcile is cancelled")
        .await;
    browser.click("Back to the source").await;
    browser.sees("#reconciles", "Cancelled").await;
    browser.lacks("#running", "is running").await;
    assert_eq!(world.receiver.accepted().len(), 2);
}
