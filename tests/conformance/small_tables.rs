//! Tables with few new rows share a transaction, where the database has transactions.

use serde_json::json;
use transload_warehouses::ErrorKind;

use super::kind::server;
use super::statements::Statements;
use super::{Kind, Rig, track};

fn one_for_each(tables: usize, turn: u32) -> Vec<String> {
    let event = |table| track(&format!("t{table}"), &format!("m{table}-{turn}"), turn, json!({"n": turn}));
    (0..tables).map(event).collect()
}

#[tokio::test]
async fn a_small_upload_takes_few_statements_for_each_table() {
    let counter = Statements::of(&server("POSTGRES")).unwrap();
    let mut rig = Rig::new(Kind::Postgres, &format!("url: '{}'", counter.url));
    for (turn, most) in [(1, 15), (2, 6)] {
        let file = rig.stage(&one_for_each(60, turn)).await;
        counter.take();
        assert_eq!(rig.try_upload(&[file]).await.0, [60, 0, 0, 0]);
        let count = counter.take();
        assert!((2 * 61..=most * 61).contains(&count), "{count} in upload {turn}");
    }
    assert_eq!(rig.sql("SELECT id, n FROM t59").await, ["m59-1|1", "m59-2|2"]);
}

#[tokio::test]
async fn a_table_that_fails_in_a_shared_transaction_holds_up_no_other() {
    let mut rig = Rig::new(Kind::Postgres, "");
    rig.load(&one_for_each(4, 1)).await;
    rig.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE insufficient_privilege; END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON t2 EXECUTE FUNCTION refuse();
         ALTER TABLE t1 ADD CHECK (n < 2)",
    )
    .await;
    let mut events = one_for_each(5, 2);
    events.push(track("t0", "wider", 2, json!({"more": true})));
    let file = [rig.stage(&events).await];
    let (_, errors) = rig.try_upload(&file).await;
    assert_eq!(Vec::from_iter(errors.iter().map(|(table, error)| (&**table, error.kind))), [("t2", ErrorKind::Denied)]);
    let counts = "SELECT (SELECT count(*) FROM t0), (SELECT count(*) FROM t1), (SELECT count(*) FROM t2), \
                  (SELECT count(*) FROM t3), (SELECT count(*) FROM t4), (SELECT count(*) FROM transload_rejects)";
    assert_eq!(rig.sql(counts).await, ["3|1|1|2|1|1"]);

    rig.sql("DROP TRIGGER refuse ON t2").await;
    assert_eq!(rig.upload(&file).await, [5, 0, 1]);
    assert_eq!(rig.sql(counts).await, ["3|1|2|2|1|1"]);
}

#[tokio::test]
async fn a_lost_file_holds_up_only_its_own_tables() {
    for kind in [Kind::Postgres, Kind::Mysql, Kind::Sqlite] {
        let mut rig = Rig::new(kind, "");
        let files = [rig.stage(&one_for_each(3, 1)).await, rig.stage(&one_for_each(1, 2)).await];
        rig.bucket.delete(&files[1].file.as_ref().unwrap().path).await.unwrap();
        let (counts, errors) = rig.try_upload(&files).await;
        assert_eq!((counts, Vec::from_iter(errors.keys().map(String::as_str))), ([3, 0, 0, 1], vec!["t0", "tracks"]));
        assert_eq!(rig.sql("SELECT id FROM t0 UNION ALL SELECT id FROM t2").await, ["m0-1", "m2-1"], "{kind:?}");
    }
}

#[tokio::test]
async fn a_commit_that_one_table_refuses_is_made_without_it() {
    let mut rig = Rig::new(Kind::Sqlite, "");
    rig.load(&one_for_each(3, 1)).await;
    rig.sql("CREATE TABLE plans (name TEXT PRIMARY KEY)").await;
    rig.sql("ALTER TABLE t1 ADD COLUMN plan TEXT REFERENCES plans DEFERRABLE INITIALLY DEFERRED").await;
    let events = [0, 1, 2].map(|table| track(&format!("t{table}"), &format!("p{table}"), 2, json!({"plan": "none"})));
    let file = [rig.stage(&events).await];
    let (counts, errors) = rig.try_upload(&file).await;
    assert_eq!((counts, Vec::from_iter(errors.keys().map(String::as_str))), ([2, 0, 0, 1], vec!["t1"]));
}
