//! The checker that judges `scripts/chaos` can fail.

#[path = "../chaos/checker.rs"]
mod judge;

#[path = "../chaos/flow_checker.rs"]
mod flow_judge;

use judge::{Change, Run, Seen, Server};

/// Four changes to one record, each delivered once.
fn faultless() -> Run {
    let history: Vec<Change> = (0..4)
        .map(|number| Change {
            record: "a".into(),
            transaction: format!("t{number}"),
            version: number,
        })
        .collect();
    let seen = history.iter().enumerate().map(|(number, change)| Seen {
        record: "a".into(),
        event_key: format!("k{number}"),
        transaction: Some(change.transaction.clone()),
        version: Some(number),
        made: 4,
        ..Seen::default()
    });
    let rows = judge::Rows::from([("a".into(), Some(3))]);
    Run {
        shards: 4,
        window: 1,
        seen: seen.collect(),
        history,
        org: rows.clone(),
        mirror: rows,
        ..Run::default()
    }
}

fn row(version: usize) -> Seen {
    Seen {
        record: "a".into(),
        event_key: format!("row{version}"),
        is_reread: true,
        version: Some(version),
        made: 4,
        ..Seen::default()
    }
}

fn violations(spoil: impl FnOnce(&mut Run)) -> String {
    let mut run = faultless();
    spoil(&mut run);
    run.check().violations.join("; ")
}

#[test]
fn it_finds_a_loss_a_swap_and_a_stale_row() {
    assert_eq!(violations(|_| {}), "");
    assert_eq!(
        violations(|run| drop(run.seen.remove(1))),
        "change 1 of a is lost"
    );
    assert!(
        violations(|run| run.seen.swap(1, 2)).starts_with("change 1 of a came after a later one")
    );
    assert_eq!(
        violations(|run| run.seen.insert(3, row(1))),
        "a stale row of a landed on a later change"
    );
    assert_eq!(
        violations(|run| _ = run.mirror.insert("a".into(), Some(2))),
        "the mirror has a at Some(2), and the org at Some(3)"
    );
    assert_eq!(
        violations(|run| _ = run.mirror.insert("b".into(), Some(2))),
        "the mirror has b at Some(2), and the org at None"
    );
}

#[test]
fn a_fault_excuses_a_window_of_repeats_in_order() {
    let repeat = |run: &mut Run, number: usize, faults| {
        run.seen.push(Seen {
            faults,
            ..run.seen[number].clone()
        })
    };
    assert_eq!(violations(|run| repeat(run, 3, 0..1)), "");
    assert!(violations(|run| repeat(run, 3, 0..0)).contains("no fault to explain it"));
    let after_a_long_wait = |run: &mut Run| repeat(run, 3, 1..1);
    assert_eq!(violations(after_a_long_wait), "");
    let in_the_calm = |run: &mut Run| {
        run.seen[3].faults = 1..1;
        repeat(run, 3, 1..1);
    };
    assert!(violations(in_the_calm).contains("no fault to explain it"));
    let thrice = |run: &mut Run| (0..3).for_each(|_| repeat(run, 3, 0..1));
    assert!(violations(thrice).contains("no fault to explain it"));
    let in_a_window = |run: &mut Run| {
        run.window = 2;
        thrice(run);
    };
    assert_eq!(violations(in_a_window), "");
    assert!(violations(|run| repeat(run, 2, 0..1)).contains("repeated after a later event"));

    let commit_late = |run: &mut Run, number: usize| {
        run.late_commits.insert(format!("k{number}"), 1);
        repeat(run, number, 0..0);
    };
    assert_eq!(violations(|run| commit_late(run, 3)), "");
    assert_eq!(
        violations(|run| commit_late(run, 2)),
        "k2 was repeated after a later event"
    );
}

#[test]
fn only_a_refused_row_s_own_replacement_covers_the_changes_behind_it() {
    let of = |reconcile: &str, version| Seen {
        reconcile: Some(reconcile.into()),
        ..row(version)
    };
    let collapsed = |refused: Seen| {
        violations(|run| {
            run.seen.truncate(3);
            run.seen.push(of("first", 3));
            run.refused_rows.push(refused);
        })
    };
    assert_eq!(collapsed(of("first", 2)), "");
    assert_eq!(collapsed(of("second", 2)), "change 3 of a is lost");
    assert_eq!(collapsed(of("first", 3)), "change 3 of a is lost");
}

#[test]
fn a_replay_sends_only_what_was_accepted_and_ends_on_the_newest() {
    let replay = |order: &[usize]| {
        violations(|run| run.replayed = order.iter().map(|at| run.seen[*at].clone()).collect())
    };
    assert_eq!(replay(&[1, 2, 3]), "");
    assert_eq!(replay(&[2, 1, 3]), "k1 was replayed after a later event");
    assert_eq!(
        replay(&[1, 2]),
        "the replay has a at Some(2), and the org at Some(3)"
    );
    assert_eq!(
        violations(|run| run.replayed = vec![row(3)]),
        "row3 had been replaced, and a replay sent it"
    );
}

#[test]
fn a_reconcile_excuses_only_what_salesforce_forgot() {
    let mut run = Run {
        expiries: vec![4],
        ..faultless()
    };
    run.seen[3] = row(3);
    let verdict = run.check();
    assert_eq!((verdict.violations.len(), verdict.superseded), (0, 1));
    run.seen.remove(1);
    assert_eq!(run.check().violations, ["change 1 of a is lost"]);
}

#[test]
fn only_a_read_on_a_single_server_may_name_a_change_again() {
    let again = |is_reread, server| {
        violations(|run| {
            run.server = server;
            run.seen.push(Seen {
                event_key: "other".into(),
                is_reread,
                ..run.seen[3].clone()
            });
        })
    };
    assert_eq!(again(true, Server::Damaged), "");
    assert_eq!(again(true, Server::Crashing), "");
    assert_eq!(
        again(true, Server::Cluster),
        "change 3 came under two event keys"
    );
    assert_eq!(
        again(false, Server::Damaged),
        "change 3 came under two event keys"
    );
}

#[test]
fn a_crashing_server_excuses_repeats_but_no_loss_and_no_old_last_value() {
    let after_a_crash = |order: &[usize]| {
        violations(|run| {
            run.server = Server::Crashing;
            run.seen = order.iter().map(|at| run.seen[*at].clone()).collect();
        })
    };
    assert_eq!(after_a_crash(&[0, 1, 2, 3, 1, 2, 3]), "");
    assert_eq!(after_a_crash(&[0, 2, 3]), "change 1 of a is lost");
    assert_eq!(
        after_a_crash(&[0, 1, 2, 3, 1]),
        "the target has a at Some(1), and the org at Some(3)"
    );
}

#[test]
fn damage_excuses_a_change_only_if_it_is_reported_and_read_again() {
    let damaged = |journal_losses, is_read_again: bool| {
        violations(|run| {
            run.seen.remove(1);
            run.seen.extend(is_read_again.then(|| row(3)));
            (run.damages, run.server) = (vec![4], Server::Damaged);
            run.journal_losses = journal_losses;
        })
    };
    assert_eq!(damaged(1, true), "");
    assert_eq!(damaged(0, true), "change 1 of a is lost");
    assert_eq!(damaged(1, false), "change 1 of a is lost");
    assert!(violations(|run| run.hospital_losses = 1).contains("nothing was damaged"));
}

#[test]
fn the_other_flows_are_held_to_their_promises() {
    use flow_judge::Promise::{EveryChange, ExactlyOnce, LastState, States};
    let texts = |list: &str| Vec::from_iter(list.split(',').map(str::to_owned));
    let made = texts("a 1,b 2,a 3");
    #[rustfmt::skip]
    let cases = [
        (ExactlyOnce, "b 2,a 1,a 3", None),
        (ExactlyOnce, "a 1,a 1,b 2,a 3", Some("a 1 came twice")),
        (EveryChange, "a 1,a 1,b 2,a 3", None),
        (EveryChange, "a 1,b 2,a 3,a 1", Some("a 1 came after a later change (newest first: a 3, a 1)")),
        (EveryChange, "b 2,a 3", Some("a 1 is lost")),
        (States, "b 2,a 3", None),
        (States, "a 1,b 2", Some("a 3 is lost")),
        (LastState, "a 3,a 1,b 2", None),
        (LastState, "a 3,b 2,b 4", Some("b 4 is no change")),
    ];
    for (promise, seen, wrong) in cases {
        let found = flow_judge::violations(promise, &made, &texts(seen), 0);
        assert_eq!(found, Vec::from_iter(wrong), "{seen}");
    }
}
