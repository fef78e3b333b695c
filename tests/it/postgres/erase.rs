//! `handoff erase`, and a mirror.

use super::*;
use crate::erase::{ADA, erase};

#[tokio::test]
async fn rows_kept_aside_go_and_a_replay_puts_no_row_back() {
    let mut mirror = Mirror::of("", 3, json!({"Name": ADA})).await;
    let Mirror {
        world,
        database,
        inspector,
        ids,
        ..
    } = &mut mirror;
    let (hidden, purged, hidden_later) = (&ids[0], &ids[1], &ids[2]);
    world.sim.hide_record(hidden, true).unwrap();
    world.sim.delete(purged).unwrap();
    world.sim.purge(purged).unwrap();
    world.handoff(&["verify", "db", "--fix"]).await.success();
    database.client.batch_execute("CHECKPOINT").await.unwrap();
    let file = format!(
        "SELECT position('{ADA}' in pg_read_binary_file(pg_relation_filepath('handoff_removed'))) > 0 AS has_her"
    );
    assert_eq!(database.rows(&file).await, json!([{"has_her": true}]));

    let view = "CREATE VIEW removed AS TABLE handoff_removed";
    database.execute(view).await;
    // PostgreSQL holds on to deleted rows for as long as any older transaction is open.
    let reader = database.session().await;
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT";
    reader.batch_execute(snapshot).await.unwrap();
    assert_eq!(erase(world, &ids.join(" ")).await["rowsKeptAside"], 1);
    database.client.batch_execute("CHECKPOINT").await.unwrap();
    assert_eq!(database.rows(&file).await, json!([{"has_her": false}]));

    // A row of an erased record is never kept aside.
    world.sim.hide_record(hidden_later, true).unwrap();
    world.handoff(&["verify", "db", "--fix"]).await.success();
    let replay = ["replay", "--route", "db", "--all", "--yes"];
    world.handoff(&replay).await.success();
    inspector.drained().await;
    let rows = "SELECT id FROM account UNION SELECT id FROM handoff_removed";
    assert_eq!(database.rows(rows).await, json!([]));
    assert!(!world.nats.nodes[0].has_on_disk(ADA).await);

    database.stop();
    let unfinished = world.handoff(&["erase", hidden, "--yes"]).await;
    let receipt = unfinished.fails(1, "not finished").stdout;
    assert!(
        receipt.contains("route db keeps aside were not reached"),
        "{receipt}"
    );
}
