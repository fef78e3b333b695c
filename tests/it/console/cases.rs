//! The hospital's page, and a case's.

use super::*;

#[tokio::test]
async fn the_hospital_groups_filters_pages_exports_and_cures() {
    let world = World::new(&file("")).await;
    be_strict(&world);
    let _handoff = world.run();
    let console = Console::start(&world).await;
    console.cases(0).await;
    let mut browser = console.browser().await;
    browser.open("/cases").await;
    browser.sees("h2", "No open cases").await;

    account(&world, json!({"Name": HOSTILE, "Phone": "1"}));
    console.cases(1).await;
    for number in 0..60 {
        refused_account(&world, &format!("Shop {number}"));
    }
    let cases = console.cases(61).await;
    browser.sees(".heading", "61 cases with 2 causes").await;
    browser
        .sees(".cause", "Correct the record in Salesforce")
        .await;
    browser.sees("td a", HOSTILE).await;
    browser.audit("hospital").await;
    browser.click("Next").await;
    browser.sees("footer", "Page 2 of 2").await;

    browser.fill("Error or answer contains", "conflict").await;
    browser.click("Filter").await;
    browser.sees(".heading", "1 case with 1 cause").await;
    assert!(
        browser
            .step(&["url"])
            .await
            .as_str()
            .unwrap()
            .contains("error=conflict")
    );
    let csv = browser.step(&["download", "Export CSV"]).await;
    let lines = Vec::from_iter(csv.as_str().unwrap().lines());
    assert_eq!(lines.len(), 2);
    assert!(
        lines[1].contains(&format!(",\"'{}\",", HOSTILE.replace('"', "\"\""))),
        "{lines:?}"
    );

    // A selection. Discarding does not go ahead without a reason.
    let id = &cases[0]["id"];
    browser.step(&["check", &format!("Select case {id}")]).await;
    browser.sees("#chosen", "1 selected").await;
    browser.click("Discard…").await;
    browser.click("Discard 1 case").await;
    browser.step(&["type", "a test record"]).await;
    assert_eq!(
        console.get(&format!("/cases/{id}")).await["state"],
        "PERMANENT_ERROR"
    );
    browser.step(&["press", "Enter"]).await;
    browser.sees("#standing", "Discarded").await;
    let discard = console.get(&format!("/cases/{id}")).await["history"][1].take();
    assert_eq!(discard["why"], "a test record");
    assert!(discard["who"].as_str().unwrap().starts_with("night-shift@"));

    // A whole cause. Of the cases, one changes after the preview and one opens after it.
    browser.click("Back to the hospital").await;
    browser.click("More").await;
    browser.step(&["press", "Tab"]).await;
    browser.step(&["press", "Enter"]).await;
    browser.sees("h1", "Retry 60 cases").await;
    browser.audit("preview").await;
    let skipped = cases[1]["id"].to_string();
    world
        .handoff(&["hospital", "skip", &skipped])
        .await
        .success();
    refused_account(&world, "Late");
    console.cases(61).await;
    world.receiver.respond(|_| Reply::ok());
    browser.step(&["doubleClick", "Retry 60 cases"]).await;
    browser
        .sees("#standing", "did not work for 1 of 60 cases")
        .await;
    browser.audit("outcome").await;
    assert_eq!(world.receiver.accepted().len(), 59);
    assert_eq!(console.cases(2).await[0]["state"], "SKIPPED");
}

#[tokio::test]
async fn a_case_names_its_record_and_its_cure_and_is_repaired_in_a_form() {
    let world = World::new(&file("")).await;
    be_strict(&world);
    let id = account(&world, json!({"Name": "Fjord & Sons"}));
    let notes = format!("\n{HOSTILE}\r\nsecond line");
    world
        .sim
        .update(&id, json!({"AnnualRevenue": -5, "Description": notes}))
        .unwrap();
    world.sim.update(&id, json!({"Rating": "Hot"})).unwrap();
    let _handoff = world.run();
    let console = Console::start(&world).await;
    let case = console.cases(1).await[0]["id"].to_string();
    let mut browser = console.browser().await;
    browser.open(&format!("/cases/{case}")).await;
    // The failed update lacks the name. Only the journal has it.
    browser.sees("h1", "Fjord & Sons").await;
    browser
        .sees(
            &format!("a[href='{}/{id}']", world.sim.login_url()),
            "Open in Salesforce",
        )
        .await;
    browser
        .sees(".likely", "Correct the record in Salesforce")
        .await;
    browser
        .sees(".note", "AnnualRevenue cannot be negative")
        .await;
    browser.sees("#request", "POST").await;
    browser.sees("#waiting", "Rating").await;
    browser.sees("#change", HOSTILE).await;
    browser.audit("case").await;

    browser.click("Repair…").await;
    browser.fill("AnnualRevenue", "lots").await;
    browser
        .sees("#rehearsal", "AnnualRevenue must be a number")
        .await;
    browser.click("Send the repaired change").await;
    browser
        .sees("#rehearsal", "AnnualRevenue must be a number")
        .await;
    browser.fill("AnnualRevenue", "500").await;
    browser.sees("#rehearsal ins", "500").await;
    browser
        .sees("#rehearsal mark", "\"AnnualRevenue\": 500")
        .await;
    browser
        .fill("Reason, for the audit trail", "a stray minus")
        .await;
    browser.audit("repair").await;
    browser
        .step(&["doubleClick", "Send the repaired change"])
        .await;
    browser.sees("#standing", "Resolved").await;
    let accepted = world.receiver.accepted();
    assert_eq!(accepted.len(), 3);
    assert_eq!(accepted[1]["fields"]["AnnualRevenue"], 500);
    assert_eq!(accepted[1]["fields"]["Description"], notes);
    browser.click("Back to the case").await;
    browser
        .sees("#trail li", "Repair of AnnualRevenue by night-shift")
        .await;
    browser.sees("#trail", "a stray minus").await;

    // A form that was filled in before somebody else acted is not sent.
    refused_account(&world, "Second");
    let case = console.cases(1).await[0]["id"].to_string();
    browser.open(&format!("/cases/{case}/repair")).await;
    browser.fill("AnnualRevenue", "7").await;
    world.handoff(&["hospital", "skip", &case]).await.success();
    browser.click("Send the repaired change").await;
    browser
        .sees("main", "has changed since you opened it")
        .await;
    assert_eq!(world.receiver.accepted().len(), 3);
}
