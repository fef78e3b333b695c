use super::*;

#[tokio::test]
async fn show_gives_the_case_its_event_and_what_waits() {
    let blocked = Blocked::new().await;
    let shown = blocked.ask("show --json").await.json();
    assert_eq!(
        (number(&shown["event"]), number(&shown["waiting"][0])),
        (2, 3)
    );
    let text = blocked.ask("show").await.success();
    for part in [
        &blocked.a,
        "PERMANENT_ERROR",
        "422",
        "2 is no good",
        "Parked behind it: 1 event",
        "hospital retry",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    hospital(&blocked.world, "show 999")
        .await
        .fails(1, "there is no case 999");
}

#[tokio::test]
async fn refetch_sends_current_state_and_then_what_is_parked() {
    let blocked = Blocked::new().await;
    blocked.ask("refetch").await.success();
    let sent = arrived(&blocked.world, &[1, 11, 3, 3]).await;
    assert_eq!(
        [&sent[2]["changeType"], &sent[3]["changeType"]],
        ["REFRESH", "UPDATE"]
    );
    assert_ne!(
        sent[2]["eventKey"],
        tries(&blocked.world, 2)[0].json["eventKey"]
    );
}

#[tokio::test]
async fn collapse_sends_current_state_alone() {
    let blocked = Blocked::new().await;
    blocked.ask("collapse").await.success();
    update(&blocked.world, &blocked.a, 4);
    assert_eq!(
        arrived(&blocked.world, &[1, 11, 3, 4]).await[2]["changeType"],
        "REFRESH"
    );
}

#[tokio::test]
async fn skip_and_discard_release_the_key_and_leave_an_audit_trail() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    blocked.ask("skip").await.success();
    arrived(world, &[1, 11, 3]).await;
    assert_eq!(list(world, "").await[0]["state"], "SKIPPED");

    blocked.ask("discard").await.fails(2, "--reason");
    let mut discard = world.command("handoff");
    discard
        .args([
            "hospital",
            "discard",
            &blocked.case,
            "--reason",
            "a test record",
        ])
        .env("HANDOFF_OPERATOR", "night");
    Process::run(&mut discard).await.success();
    let shown = blocked.ask("show --json").await.json();
    let entry = shown["history"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&shown["state"], &entry["what"], &entry["why"]],
        ["DISCARDED", "discard", "a test record"]
    );
    assert!(entry["who"].as_str().unwrap().starts_with("night@"));
    assert!(blocked.ask("retry").await.stdout.contains("already closed"));
}

#[tokio::test]
async fn repairs_by_option_file_and_editor_add_up() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    blocked
        .ask("repair --set NumberOfEmployees=many")
        .await
        .fails(2, "needs a number");
    world.write("key.json", r#"{"eventKey": "mine"}"#);
    blocked
        .ask("repair --file key.json")
        .await
        .fails(2, "cannot change \"eventKey\"");

    world.write(
        "event.json",
        r#"{"fields": {"NumberOfEmployees": 2, "Phone": "1"}}"#,
    );
    blocked
        .ask("repair --file event.json")
        .await
        .fails(1, "could not repair");
    blocked
        .ask("repair --set Rating=Hot --set Website:=null")
        .await
        .fails(1, "could not repair");
    world.write(
        "editor",
        r#"sed 's/Employees": 2/Employees": 20/' "$1" > edited && cat edited > "$1""#,
    );
    let mut repair = world.command("handoff");
    repair
        .args(["hospital", "repair", &blocked.case])
        .env_remove("VISUAL")
        .env("EDITOR", "sh editor");
    Process::run(&mut repair).await.success();

    let sent = &arrived(world, &[1, 11, 20, 3]).await[2];
    assert_eq!(
        sent["fields"],
        json!({"NumberOfEmployees": 20, "Phone": "1", "Rating": "Hot", "Website": null})
    );
    let keys: std::collections::HashSet<_> = world
        .receiver
        .requests()
        .into_iter()
        .map(|sent| sent.json["eventKey"].clone())
        .collect();
    assert_eq!(
        keys.len(),
        world.receiver.requests().len(),
        "each repair is a new event"
    );
}

#[tokio::test]
async fn many_cases_are_grouped_filtered_and_acted_on_together() {
    let world = World::new(&file("")).await;
    world
        .receiver
        .respond(|request| match number(&request.json) {
            number @ ..20 => Reply::status(422).body(format!("customer C{number} exists")),
            20..25 => Reply::status(422).body("no such\u{1b}[2J country"),
            _ => Reply::status(403),
        });
    let records: Vec<String> = (0..30).map(|number| create(&world, number)).collect();
    let _handoff = world.run();
    cases(&world, "permanent_error", 30).await;
    mend(&world);

    let grouped = hospital(&world, "list").await.success();
    for part in [
        "30 cases with 2 causes",
        "25 cases, PERMANENT_ERROR on erp",
        "20 like case",
        "no such [2J country",
    ] {
        assert!(grouped.contains(part), "{part} is not in {grouped}");
    }
    let each = hospital(&world, "list --each").await.success();
    assert!(records.iter().all(|record| each.contains(record)));
    let by_record = format!("--record {}", &records[3][..15]);
    let filters = [
        ("--error 403", 5),
        ("--error COUNTRY", 5),
        (&by_record, 1),
        ("--route erp --since 1h", 30),
        ("--since 2999-01-01", 0),
        ("--state skipped", 0),
    ];
    for (filter, count) in filters {
        assert_eq!(list(&world, filter).await.len(), count, "{filter}");
    }
    hospital(&world, "list --route epr")
        .await
        .fails(2, "routes are: erp");

    hospital(&world, "retry").await.fails(2, "required");
    hospital(&world, "retry --all").await.fails(2, "--yes");
    assert_eq!(
        hospital(&world, "retry --all --error 403 --dry-run --json")
            .await
            .json()
            .as_array()
            .unwrap()
            .len(),
        5
    );
    assert!(
        list(&world, "")
            .await
            .iter()
            .all(|case| case["request"].is_null() && case["attempts"] == 1)
    );
    let report = hospital(&world, "retry --all --error 403 --yes --json")
        .await
        .json();
    assert!(
        report["outcomes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|outcome| outcome["state"] == "RESOLVED")
    );
    assert_eq!(world.receiver.accepted().len(), 5);
    hospital(&world, "repair --all --yes --set Rating=Cold")
        .await
        .success();
    assert_eq!(
        world
            .receiver
            .accepted()
            .iter()
            .filter(|event| event["fields"]["Rating"] == "Cold")
            .count(),
        25
    );
}

#[tokio::test]
async fn without_a_worker_the_first_operator_s_request_waits_and_the_second_is_refused() {
    let mut blocked = Blocked::new().await;
    blocked.handoff.terminate().await;
    mend(&blocked.world);
    let (retry, discard) =
        tokio::join!(blocked.ask("retry"), blocked.ask("discard --reason rival"));
    let retry_won = discard.stdout.contains("has asked to retry");
    assert_ne!(
        retry_won,
        retry.stdout.contains("has asked to discard"),
        "{retry:?} {discard:?}"
    );
    (if retry_won { retry } else { discard }).fails(1, "no worker is running");

    let _worker = blocked.world.worker();
    arrived(
        &blocked.world,
        if retry_won {
            &[1, 11, 2, 3]
        } else {
            &[1, 11, 3]
        },
    )
    .await;
}

#[tokio::test]
async fn a_case_whose_event_has_been_purged_can_still_be_closed() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    // Without their stubs, nothing parks the events again.
    let jetstream = world.nats.jetstream().await;
    for (stream, subjects) in [
        ("KV_crm-state", "$KV.crm-state.memory.erp.parked.>"),
        ("crm-hospital", ">"),
    ] {
        let stream = jetstream.get_stream(stream).await.unwrap();
        stream.purge().filter(subjects).await.unwrap();
    }
    assert!(
        blocked
            .ask("retry --wait 2s")
            .await
            .stdout
            .contains("its event is no longer in the hospital")
    );
    blocked
        .ask("discard --reason purged --wait 2s")
        .await
        .success();
    update(world, &blocked.a, 4);
    arrived(world, &[1, 11, 4]).await;
}

#[tokio::test]
async fn commands_work_with_a_mistake_elsewhere_in_the_file() {
    let blocked = Blocked::new().await;
    let world = &blocked.world;
    for mistake in ["windw: 2", "when: 'unclosed", "entities: [Acount]"] {
        world.configure(&file(mistake));
        assert_eq!(list(world, "").await.len(), 1);
        let status = world.handoff(&["status", "--json"]).await;
        assert!(
            status.stderr.contains("warning: handoff.yaml:"),
            "{status:?}"
        );
        let status = status.json();
        let kinds = status["problems"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["kind"]);
        assert_eq!(Vec::from_iter(kinds), ["cases", "file-mistake"]);
        assert_eq!(status["routes"][0]["state"], "delivering");
        world
            .handoff(&["erase", &blocked.a, "--yes"])
            .await
            .fails(2, "handoff.yaml:");
    }
    mend(world);
    blocked.ask("retry").await.success();
    arrived(world, &[1, 11, 2, 3]).await;
}

#[tokio::test]
async fn a_narrow_terminal_gets_whole_words() {
    let world = World::new(&file("")).await;
    let words = Vec::from_iter((0..9).map(|number| format!("objection{number}")));
    let refusal = Reply::status(422).body(words.join(" "));
    world.receiver.respond(move |_| refusal.clone());
    let _handoff = world.run();
    for (count, option) in [(1, ""), (11, ""), (11, "--each")] {
        while world.sim.history().len() < count {
            create(&world, 1);
        }
        cases(&world, "permanent_error", count).await;
        let handoff = World::program("handoff");
        let line = format!(
            "stty cols 50 rows 40; '{}' hospital list {option}",
            handoff.display()
        );
        let mut script = std::process::Command::new("script");
        script
            .args(["-qec", &line, "/dev/null"])
            .current_dir(&world.dir);
        let screen = Process::run(&mut script).await.success();
        assert!(
            screen
                .lines()
                .all(|line| line.trim_end().chars().count() <= 50),
            "{screen}"
        );
        let shown = Vec::from_iter(screen.split_whitespace());
        assert!(
            words.iter().all(|word| shown.contains(&&**word)),
            "{screen}"
        );
    }
}
