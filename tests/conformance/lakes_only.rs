//! What only lakes have: layouts, buckets, compaction, Glue, and state in objects.

use std::path::Path;

use serde_json::{Value, json};
use transload_repair::audit::{Shortfall, verify};
use transload_repair::trial_load::trial_load;
use transload_warehouses::Catalogue;

use super::kind::{azure_with, gcs, s3, server};
use super::{Kind, Rig, identify, page};

const BOTH: [Kind; 2] = [Kind::Parquet, Kind::Delta];

/// The paths below a folder, sorted.
pub fn files(folder: &Path) -> Vec<String> {
    let (mut folders, mut files) = (vec![folder.to_owned()], Vec::new());
    while let Some(next) = folders.pop() {
        for path in std::fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path)
            } else {
                files.push(path.strip_prefix(folder).unwrap().display().to_string())
            }
        }
    }
    files.sort();
    files
}

pub fn data_folders(rig: &Rig, table: &str) -> Vec<String> {
    let data =
        files(&rig.in_lake(table)).into_iter().filter(|path| path.ends_with(".parquet") && !path.starts_with('_'));
    data.map(|path| path.rsplit_once('/').unwrap().0.to_owned()).collect()
}

pub fn at(time: &str, event: String) -> String {
    event.replace("2025-03-04T10", time)
}

/// Enough that a file gets its hashes.
pub fn many(start: usize, second: u32) -> Vec<String> {
    let id = |number: usize| transload_schemas::input::position::derived_id(&number.to_string());
    Vec::from_iter((start..start + 3000).map(|number| page(&id(number), second, json!({"second": second}))))
}

#[tokio::test]
async fn rows_lie_in_the_folders_of_their_own_time() {
    for (kind, keys, want) in [
        (Kind::Parquet, "", &["2024/12/31/23", "2025/03/04/10", "2025/03/04/11"][..]),
        (Kind::Parquet, "lake: {layout: dt=YYYY-MM-DD}", &["dt=2024-12-31", "dt=2025-03-04"]),
        (Kind::Delta, "", &["dt=2024-12-31", "dt=2025-03-04"]),
        (Kind::Iceberg, "", &["data/2024-12-31", "data/2025-03-04"]),
    ] {
        let mut rig = Rig::new(kind, keys);
        let long = "k".repeat(300);
        let events = [("a", "2025-03-04T10"), ("b", "2024-12-31T23"), ("c", "2025-03-04T11"), ("d", "2025-03-04T10")];
        let events = events.map(|(id, time)| at(time, page(id, 0, json!({"dt": 1, long.clone(): 2}))));
        assert_eq!([rig.load(&events).await, rig.load(&events[..0]).await], [[4, 0, 0], [0, 0, 0]]);
        assert_eq!(data_folders(&rig, "pages"), want);
        let dt = if want[0].starts_with("dt") { "dt__prop" } else { "dt" };
        assert_eq!(rig.sql(&format!("SELECT sum({dt}), sum({long}) FROM pages")).await, ["4|8"]);
    }
}

// On a runtime of one thread, delta-rs makes short-lived ones of its own, whose connections die in the pool.
#[tokio::test(flavor = "multi_thread")]
async fn each_cloud_takes_each_format() {
    // Azurite cannot start a listing in the middle, so the client must know that it is one.
    let sas = format!("use_emulator: true, sas_token: '{}'", server("AZURE_LAKE_SAS"));
    for storage in [s3(), gcs(), azure_with("use_emulator: true, access_key: dGVzdHNlY3JldA=="), azure_with(&sas)] {
        for kind in [Kind::Parquet, Kind::Delta, Kind::Iceberg] {
            let mut rig =
                Rig::new(kind, &format!("url: {}, storage: {storage}", storage.split([' ', ',']).nth(1).unwrap()));
            rig.warehouse.maintain.check(&rig.namespace).await.unwrap();
            for (id, want) in [("a", [2, 0, 0]), ("b", [1, 1, 0])] {
                assert_eq!(rig.load(&[page(id, 1, json!({id: 1})), identify("u", "i", 1, json!({}))]).await, want);
            }
            let fence = rig.take_over().await;
            assert_eq!(
                rig.warehouse.lake.as_ref().unwrap().compact(&fence, "pages").await.unwrap().unwrap().files_after,
                1
            );
            assert_eq!(rig.sql("SELECT id, a, b FROM pages").await, ["a|1|-", "b|-|1"], "{storage}");
        }
    }
}

#[tokio::test]
async fn a_move_that_was_cut_short_after_its_copy_is_finished_in_each_cloud() {
    for storage in [s3(), gcs(), azure_with("access_key: dGVzdHNlY3JldA==")] {
        let bucket = Rig::new(Kind::Parquet, &format!("storage: {storage}")).bucket;
        for path in ["waiting", "published"] {
            bucket.put(path, "rows".into()).await.unwrap();
        }
        assert!(bucket.rename("waiting", "published", 4).await.unwrap(), "{storage}");
        assert_eq!([bucket.size("waiting").await.unwrap(), bucket.size("published").await.unwrap()], [None, Some(4)]);
    }
}

#[tokio::test]
async fn ids_are_found_with_their_hashes_without_them_and_after_compaction() {
    for kind in BOTH {
        let mut rig = Rig::new(kind, "");
        rig.load(&many(0, 1)).await;
        rig.reopen();
        assert_eq!(rig.load(&many(2000, 2)).await, [2000, 1000, 0]);
        assert!(!files(&rig.in_lake("pages/_transload_ids")).is_empty());
        std::fs::remove_dir_all(rig.in_lake("pages/_transload_ids")).unwrap();
        rig.reopen();
        assert_eq!(rig.load(&many(4000, 3)).await, [2000, 1000, 0]);

        let compacted =
            rig.warehouse.lake.as_ref().unwrap().compact(&rig.take_over().await, "pages").await.unwrap().unwrap();
        let hashes = files(&rig.in_lake("pages/_transload_ids"));
        assert_eq!(
            (
                compacted.files_before,
                compacted.files_after,
                hashes.iter().filter(|name| name.ends_with(".ids")).count()
            ),
            (3, 1, 1)
        );
        rig.reopen();
        assert_eq!(rig.load(&many(0, 0)).await, [0, 3000, 0]);
        let want = kind.either(["1|2000", "2|2000", "3|3000"], ["1|3000", "2|2000", "3|2000"]);
        assert_eq!(rig.sql("SELECT second, count(DISTINCT id) FROM pages GROUP BY 1").await, want);
        assert_eq!(rig.sql("SELECT count(*) FROM pages").await, ["7000"]);
    }
}

#[tokio::test]
async fn delta_checkpoints_compacts_by_itself_and_names_its_progress() {
    let mut rig = Rig::new(Kind::Delta, "");
    let mut last = String::new();
    for number in 0..26 {
        let file = rig.stage(&[page(&format!("m{number}"), 1, json!({}))]).await;
        last = file.id.clone();
        rig.upload(&[file]).await;
    }
    let log = files(&rig.in_lake("pages/_delta_log"));
    let checkpoint = log.iter().position(|name| name.ends_with(".checkpoint.parquet")).unwrap();
    let newest = std::fs::read_to_string(
        rig.in_lake("pages/_delta_log").join(log.iter().rfind(|name| name.ends_with(".json")).unwrap()),
    )
    .unwrap();
    assert!(newest.contains(&last) && newest.contains("\"fence\"") && newest.contains("transload/pages"), "{newest}");
    // A reader then has only the checkpoint to go by.
    log[..checkpoint].iter().for_each(|name| std::fs::remove_file(rig.in_lake("pages/_delta_log").join(name)).unwrap());
    assert_eq!(rig.sql("SELECT count(*), count(DISTINCT id) FROM pages").await, ["26|26"]);
    let compacted =
        rig.warehouse.lake.as_ref().unwrap().compact(&rig.take_over().await, "pages").await.unwrap().unwrap();
    assert_eq!((compacted.files_before, compacted.files_after), (2, 1));
}

#[tokio::test]
async fn a_file_deleted_by_hand_is_found_missing() {
    let mut rig = Rig::new(Kind::Parquet, "");
    let file = rig.stage(&[page("a", 0, json!({})), at("2025-03-04T11", page("b", 0, json!({})))]).await;
    rig.upload(std::slice::from_ref(&file)).await;
    std::fs::remove_dir_all(rig.in_lake("pages/2025/03/04/11")).unwrap();
    let short = verify(rig.opened().tables(&rig.namespace), vec![(file, false)]).await.unwrap();
    assert!(matches!(short[..], [Shortfall::Rows { count: 1, .. }]), "{short:?}");
}

#[tokio::test]
async fn a_table_that_cannot_be_made_or_written_holds_up_no_other() {
    for kind in BOTH {
        let mut rig = Rig::new(kind, "");
        assert_eq!(
            rig.load(&[super::track(&"x".repeat(300), "t", 1, json!({})), page("a", 1, json!({"b": true}))]).await,
            [1, 0, 1]
        );
        let first = rig
            .in_lake(kind.either("pages/_delta_log/00000000000000000000.json", "pages/_transload_schema/000001.json"));
        std::fs::write(&first, std::fs::read_to_string(&first).unwrap().replace("boolean", "short")).unwrap();
        rig.reopen();
        let file = rig.stage(&[page("b", 1, json!({})), identify("u", "i", 1, json!({}))]).await;
        let (events, errors) = rig.try_upload(&[file]).await;
        assert!(events == [1, 0, 0, 1] && errors["pages"].message.contains("of the type short"), "{errors:?}");
    }
}

async fn glue(action: &str, body: Value) -> Value {
    let scope =
        "AWS4-HMAC-SHA256 Credential=testkey/20250101/us-east-1/glue/aws4_request, SignedHeaders=host, Signature=0";
    let request = reqwest::Client::new().post(server("GLUE")).header("x-amz-target", format!("AWSGlue.{action}"));
    let request = request.header("authorization", scope).header("content-type", "application/x-amz-json-1.1");
    serde_json::from_slice(&request.body(body.to_string()).send().await.unwrap().bytes().await.unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn glue_gets_the_tables_their_new_columns_and_their_partitions() {
    for (kind, layout) in [(Kind::Parquet, "layout: dt=YYYY-MM-DD"), (Kind::Delta, "")] {
        let own = format!("lake: {{glue: {{region: us-east-1, endpoint: '{}'}}, {layout}}}", server("GLUE"));
        let mut rig = Rig::new(kind, &format!("url: 's3://transload/lake', storage: {}, {own}", s3()));
        rig.load(&[page("a", 1, json!({"n": 1}))]).await;
        rig.reopen();
        rig.load(&[page("b", 1, json!({"f": 0.5})), at("2025-03-05T10", page("c", 1, json!({})))]).await;
        trial_load(&rig.destination, &rig.namespace).await.unwrap();

        let mut tables = glue("GetTables", json!({"DatabaseName": rig.namespace})).await["TableList"].take();
        tables.as_array_mut().unwrap().sort_by_key(|table| table["Name"].to_string());
        let names = Vec::from_iter(tables.as_array().unwrap().iter().map(|table| table["Name"].as_str().unwrap()));
        assert_eq!(names, ["pages", "rudder_discards", "transload_rejects"]);
        let (stored, url) =
            (&tables[0]["StorageDescriptor"], format!("s3://transload/lake/rudder-datalake/{}/pages", rig.namespace));
        assert_eq!(
            (&stored["Location"], &tables[0]["PartitionKeys"]),
            (&json!(url), &json!([{"Name": "dt", "Type": "date"}]))
        );
        for (name, of) in [("id", "varchar(65535)"), ("n", "bigint"), ("f", "double"), ("received_at", "timestamp")] {
            assert!(stored["Columns"].as_array().unwrap().contains(&json!({"Name": name, "Type": of})), "{stored}");
        }
        let partitions =
            glue("GetPartitions", json!({"DatabaseName": rig.namespace, "TableName": "pages"})).await["Partitions"]
                .take();
        let mut places = Vec::from_iter(
            partitions.as_array().unwrap().iter().map(|one| one["StorageDescriptor"]["Location"].clone()),
        );
        places.sort_by_key(ToString::to_string);
        assert_eq!(places, kind.either(vec![], vec![format!("{url}/dt=2025-03-04"), format!("{url}/dt=2025-03-05")]));
    }
}

#[tokio::test]
async fn duckdb_runs_the_statement_that_is_printed_for_it() {
    let mut rig = Rig::new(Kind::Parquet, "lake: {layout: dt=YYYY-MM-DD}");
    for id in ["a", "b"] {
        rig.load(&[page(id, 1, json!({id: 1}))]).await;
    }
    // The first release wrote no such folder.
    std::fs::remove_dir_all(rig.in_lake("transload_rejects/_transload_empty")).unwrap();
    for (table, columns, want) in [
        ("pages", "id, b, dt::text", &["a|-|2025-03-04", "b|1|2025-03-04"][..]),
        ("rudder_discards", "count(row_id)", &["0"]),
        ("transload_rejects", "count(reason)", &["0"]),
    ] {
        let view = rig.warehouse.lake.as_ref().unwrap().ddl(Catalogue::Duckdb, &rig.namespace, table).await;
        assert_eq!(
            rig.sql(&format!("SELECT {columns} {}", view.unwrap().unwrap().split_once(" AS ").unwrap().1)).await,
            want
        );
    }
}

/// Its objects as version 1 leaves them when a load has been cut short: of the two plans, only one may go.
#[tokio::test]
async fn version_1_of_a_lake_still_opens() {
    let mut rig = Rig::new(Kind::Parquet, "");
    let files = [rig.stage(&[page("a", 1, json!({}))]).await, rig.stage(&[page("b", 1, json!({}))]).await];
    let columns = [("id", transload_schemas::types::value::Type::String)]
        .map(|(name, of)| transload_schemas::types::rows::Column::new(name, of));
    let rows = transload_schemas::types::rows::Rows::of_values(
        &columns[0],
        &[transload_schemas::types::value::Value::Text("planned")],
    );
    let write = |path: &str, bytes: &[u8]| {
        std::fs::create_dir_all(rig.in_lake(path).parent().unwrap())
            .and_then(|()| std::fs::write(rig.in_lake(path), bytes))
            .unwrap();
    };
    for (path, text) in include_str!("released/lake-v1.txt").lines().skip(1).filter_map(|line| line.split_once(' ')) {
        let text = text
            .replace("{namespace}", &rig.namespace)
            .replace("{first}", &files[0].id)
            .replace("{second}", &files[1].id);
        write(path, text.as_bytes());
    }
    for name in ["first", "second"] {
        write(
            &format!("pages/_transload_waiting/{name}.parquet.waiting"),
            &transload_schemas::load_file::parquet(std::slice::from_ref(&rows), &columns).unwrap(),
        );
    }
    assert_eq!(rig.upload(&files).await, [2, 0, 0]);
    assert_eq!(rig.sql("SELECT id FROM pages").await, ["b", "planned"]);
    assert_eq!(self::files(&rig.in_lake("pages/_transload_waiting")), [""; 0]);

    write("_transload/fence.json", br#"{"version":3}"#);
    let refused = rig.warehouse.load.take_over(&transload_warehouses::Fence::new(&rig.namespace)).await.unwrap_err();
    assert!(refused.message.contains("newer Transload"));
}
