//! Every behaviour, on SQLite and on a real PostgreSQL.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use transload_schemas::notice::{self, Notice};
use transload_schemas::staging::Counts;

use crate::*;

/// A new, empty database of each kind.
async fn databases() -> (tempfile::TempDir, [String; 2]) {
    let server = std::env::var("TRANSLOAD_TEST_POSTGRES").expect("no PostgreSQL: run the tests with tests/run");
    sqlx::any::install_default_drivers();
    let name = format!("ledger_{}", uuid::Uuid::new_v4().simple());
    let mut connection = AnyConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE SCHEMA {name}"))).execute(&mut connection).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite://{}/odd name?#%/ledger.sqlite", folder.path().display());
    (folder, [sqlite, format!("{server}?options=-c%20search_path%3D{name}")])
}

fn target() -> Target {
    Target { destination: "main".into(), namespace: "web".into() }
}

fn read_notice(offset: i64, received: i64, filtered: i64) -> ReadNotice {
    let mut notice = Notice {
        version: notice::VERSION,
        id: uuid::Uuid::from_u128(offset as u128).to_string(),
        destination: "main".into(),
        warehouse: "sqlite://w".into(),
        namespace: "web".into(),
        staged_at: 100,
        oldest_record_at: 50 + offset,
        counts: Counts { received, filtered, rejected: 0 },
        offsets: Vec::new(),
        file: None,
    };
    ReadNotice { partition: 2, offset, bytes: notice.encode().unwrap(), notice }
}

async fn waiting(ledger: &Ledger, max_bytes: usize) -> Vec<QueuedFile> {
    ledger.waiting_files(&target(), (0, i64::MAX), 10, max_bytes).await.unwrap()
}

#[tokio::test]
async fn files_wait_until_settled_and_again_when_their_notice_is_reread() {
    let (_folder, urls) = databases().await;
    for url in urls {
        let ledger = Ledger::open(&url, "a.staged").await.unwrap();
        let notices = [read_notice(0, 10, 1), read_notice(1, 5, 0), read_notice(2, 3, 3)];
        ledger.record(&notices, &[(2, 3)].into()).await.unwrap();
        assert_eq!(ledger.next_offsets().await.unwrap(), [(2, 3)].into());
        let backlog = Backlog { target: target(), partition: 2, events: 14, newest_seq: 2, oldest_record_at: 50 };
        assert_eq!(ledger.backlogs().await.unwrap(), [backlog]);
        assert_eq!(waiting(&ledger, 1).await.len(), 1);

        let files = waiting(&ledger, 1 << 20).await;
        let done = Events { loaded: 6, duplicate: 2, rejected: 1, ..Events::default() };
        ledger.settle(&[(&files[0], done)]).await.unwrap();
        let events = Events { received: 18, filtered: 4, waiting: 5, ..done };
        assert_eq!(ledger.totals().await.unwrap()["main"], Totals { events, oldest_waiting: Some(51) });

        // An upload that began before the notice was read again knows nothing of what has been dropped since.
        ledger.record(&notices[..1], &[(2, 1)].into()).await.unwrap();
        ledger.settle(&[(&files[0], done)]).await.unwrap();
        let events = Events { received: 18, filtered: 4, waiting: 14, ..Events::default() };
        assert_eq!(ledger.totals().await.unwrap()["main"].events, events);
        assert_eq!(waiting(&ledger, 1 << 20).await[0].notice, notices[0].notice);

        let other = Ledger::open(&url, "b.staged").await.unwrap();
        assert!(other.totals().await.unwrap().is_empty() && other.next_offsets().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_lease_has_one_holder_until_it_expires_or_is_released() {
    let (_folder, urls) = databases().await;
    for url in urls {
        let ledger = Ledger::open(&url, "p").await.unwrap();
        for (holder, now, want) in [("a", 0, true), ("b", 5, false), ("a", 8, true), ("b", 17, false), ("b", 18, true)]
        {
            assert_eq!(ledger.hold_lease("key", holder, now, now + 10).await.unwrap(), want, "{holder} at {now}");
        }
        ledger.release_lease("key", "a").await.unwrap();
        assert!(!ledger.hold_lease("key", "a", 19, 29).await.unwrap());
        ledger.release_lease("key", "b").await.unwrap();
        assert!(ledger.hold_lease("key", "a", 19, 29).await.unwrap());
    }
}

#[tokio::test]
async fn a_failure_is_remembered_until_an_upload_succeeds() {
    let (_folder, urls) = databases().await;
    for url in urls {
        let failure = Failure { attempts: 1, retry_at: 9, tables: ["pages".into()].into(), ..Failure::default() };
        for (started_at, failure) in [(1, Some(failure)), (2, None)] {
            let ledger = Ledger::open(&url, "p").await.unwrap();
            let upload = Upload { id: started_at.to_string(), target: target(), attempt: 1, started_at };
            ledger.start_upload(&upload).await.unwrap();
            let tables = BTreeMap::from([("pages".to_owned(), TableOutcome::default())]);
            ledger.finish_upload(&upload, 5, &tables, failure.as_ref()).await.unwrap();
            assert_eq!(ledger.histories().await.unwrap()[&target()], History { started_at: Some(started_at), failure });
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn services_that_start_together_migrate_once_and_an_older_one_stops() {
    let (_folder, urls) = databases().await;
    for url in urls {
        let opens = [(); 4].map(|()| {
            let url = url.clone();
            tokio::spawn(async move { Ledger::open(&url, "p").await.unwrap() })
        });
        let mut ledgers = Vec::new();
        for open in opens {
            ledgers.push(open.await.unwrap());
        }
        let versions = sqlx::query("UPDATE transload_ledger SET version = 99").execute(&ledgers[0].pool).await.unwrap();
        assert_eq!(versions.rows_affected(), 1);
        let error = Ledger::open(&url, "p").await.err().unwrap().to_string();
        assert!(error.contains("version 99, from a newer Transload"), "{error}");
    }
}

#[tokio::test]
async fn version_1_still_opens() {
    sqlx::any::install_default_drivers();
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/ledger.sqlite", folder.path().display());
    let mut connection = AnyConnection::connect(&format!("{url}?mode=rwc")).await.unwrap();
    sqlx::raw_sql(include_str!("../samples/v1.sql")).execute(&mut connection).await.unwrap();

    let ledger = Ledger::open(&url, "shop.staged").await.unwrap();
    assert_eq!(ledger.totals().await.unwrap()["main"].events, Events { received: 1, waiting: 1, ..Events::default() });
    assert_eq!(ledger.next_offsets().await.unwrap(), [(0, 2)].into());
    assert_eq!(waiting(&ledger, 1).await[0].notice.file.as_ref().unwrap().parts[0].table, "pages");
    assert_eq!(ledger.histories().await.unwrap()[&target()].failure.as_ref().unwrap().attempts, 1);
}
