//! What an operator is told of failures: cases, `status` and notifications.

use serde_json::json;

use super::{account, cases, configured, running};
use crate::support::{Process, Receiver, Reply, World, eventually};

const WITH_SECRETS: &str = "transform: '{name: .fields.Name, apiKey: \"hush-body\", echo: \"hush-bearer\"}', \
    to: {http: {method: PUT, url: '$RECEIVER/${TENANT}/customers/{{ .fields.Name }}?key=hush-query', auth: {bearer: hush-bearer}}}";

async fn refused(more: &str) -> (World, Process, String) {
    let world = configured(WITH_SECRETS, more).await;
    world.receiver.respond(|request| {
        Reply::status(if request.json["name"] == "Good" {
            200
        } else {
            422
        })
    });
    let handoff = Process::spawn(
        world
            .command("handoff")
            .arg("run")
            .env("TENANT", "hush-variable"),
    );
    world.subscribed(1).await;
    account(&world, "Private Ltd");
    let case = cases(&world, "permanent_error", 1).await[0]["id"].to_string();
    (world, handoff, case)
}

#[tokio::test]
async fn a_case_shows_its_request_without_secrets_and_its_repairs() {
    let (world, _handoff, case) = refused("").await;
    let show = async || world.handoff(&["hospital", "show", &case]).await.stdout;
    let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    let shown = words(show().await);
    let url = format!(
        "Request PUT {}/${{TENANT}}/customers/Private%20Ltd?key=[redacted]",
        world.receiver.url()
    );
    assert!(
        shown.contains(&url)
            && shown.contains(r#"Body {"name":"Private Ltd","apiKey":"[redacted]""#),
        "{shown}"
    );
    assert!(!world.nats.nodes[0].has_on_disk("hush").await);

    let repair = ["hospital", "repair", &case, "--set", "name=Worse"];
    let change = r#"REPAIRED BEFORE AFTER Name "Private Ltd" "Worse""#;
    let tried = world.handoff(&[&repair[..], &["--dry-run"]].concat()).await;
    assert!(words(tried.stderr).contains(change));
    assert_eq!(world.handoff(&repair).await.code, Some(1));
    let shown = words(show().await);
    assert!(
        shown.contains(change) && shown.contains("/customers/Worse"),
        "{shown}"
    );

    world
        .handoff(&["hospital", "repair", &case, "--set", "Name=Good"])
        .await
        .success();
    let closed = show().await;
    assert!(
        closed.contains("repair of Name") && !closed.contains("Worse") && !closed.contains("Good"),
        "{closed}"
    );
}

#[tokio::test]
async fn a_case_that_may_hold_no_values_shows_only_the_form_of_its_request() {
    let (world, _handoff, case) = refused("hospital: {payload: ids}").await;
    let shown = world
        .handoff(&["hospital", "show", &case, "--json"])
        .await
        .json();
    let url = format!(
        "{}/${{TENANT}}/customers/{{{{ .fields.Name }}}}?key=[redacted]",
        world.receiver.url()
    );
    assert_eq!(
        shown["failedRequest"],
        json!({"method": "PUT", "url": url, "body": null})
    );
    assert!(!shown.to_string().contains("Private"), "{shown}");
}

#[tokio::test]
async fn status_names_the_commonest_cause() {
    let (world, _handoff) = running("to: {http: {url: $RECEIVER}}", "").await;
    world.receiver.respond(|_| Reply::status(400));
    account(&world, "oldest");
    cases(&world, "permanent_error", 1).await;
    world.receiver.respond(|_| Reply::status(422));
    account(&world, "a");
    account(&world, "b");
    cases(&world, "permanent_error", 3).await;
    let status = world.handoff(&["status", "--json"]).await.stdout;
    assert!(
        status.contains("3 stuck cases. The commonest cause, of 2: HTTP 422"),
        "{status}"
    );
}

#[tokio::test]
async fn a_notification_links_to_its_case_in_the_console() {
    let chat = Receiver::start().await;
    let more = format!(
        "notify: {{url: {}, format: json, every: 200ms}}\nconsole: {{url: 'https://handoff.example.com'}}",
        chat.url()
    );
    let world = configured("to: {http: {url: $RECEIVER}}", &more).await;
    let _handoff = super::start(&world).await;
    world.receiver.respond(|_| Reply::status(422));
    account(&world, "Acme");
    let message = &chat.wait_for(1).await[0];
    let cases = world.handoff(&["hospital", "list", "--json"]).await.json();
    let link = format!("https://handoff.example.com/cases/{}", cases[0]["id"]);
    assert_eq!(message["news"]["items"][0]["url"], link);
    assert!(
        message["text"]
            .as_str()
            .unwrap()
            .ends_with(&format!(") {link}")),
        "{message}"
    );
}

#[tokio::test]
async fn a_notification_survives_a_kill_and_is_sent_once() {
    let chat = Receiver::start().await;
    chat.respond(|_| Reply::status(500));
    let notify = format!("notify: {{url: {}, every: 200ms}}", chat.url());
    let world = configured("to: {http: {url: $RECEIVER}}", &notify)
        .await
        .with_short_timers();
    let mut handoff = super::start(&world).await;
    world.receiver.respond(|_| Reply::status(422));
    account(&world, "Acme");
    handoff.logged("notify: HTTP 500").await;
    handoff.kill();

    chat.respond(|_| Reply::ok());
    let _programs = [world.edge(), world.worker()];
    let heard = |text: &str| {
        chat.accepted()
            .iter()
            .filter(|message| message.to_string().contains(text))
            .count()
    };
    eventually("the notification", async || {
        heard("1 case opened: HTTP 422") > 0
    })
    .await;
    world.receiver.respond(|_| Reply::status(400));
    account(&world, "Later");
    eventually("a later one", async || heard("HTTP 400") > 0).await;
    assert_eq!(heard("HTTP 422"), 1);
}

#[tokio::test]
async fn a_case_does_not_show_a_looked_up_value_that_is_kept_out_of_nats() {
    let world = World::new(
        "sources: {accounts: {topic: /data/AccountChangeEvent, payload: ids}, contacts: {topic: /data/ContactChangeEvent}}\n\
         lookups: {account: {salesforce: {object: Account}}}\n\
         routes: {erp: {from: [contacts], lookups: {account: .fields.AccountId}, transform: $lookups.account.SSN__c, to: {http: {url: $RECEIVER}}}}",
    )
    .await;
    world.receiver.respond(|_| Reply::status(422));
    let _handoff = world.run();
    world.subscribed(2).await;
    let id = world
        .sim
        .create("Account", json!({"Name": "Acme", "SSN__c": "078-05-1120"}))
        .unwrap();
    world
        .sim
        .create("Contact", json!({"LastName": "Ng", "AccountId": id}))
        .unwrap();
    assert_eq!(
        cases(&world, "permanent_error", 1).await[0]["failedRequest"]["method"],
        "POST"
    );
    assert_eq!(world.receiver.requests()[0].json, "078-05-1120");
    assert!(!world.nats.nodes[0].has_on_disk("078-05-1120").await);
}
