//! What uploads do by themselves to keep a lake small and quick.

use std::time::{Duration, SystemTime};

use serde_json::json;
use transload_platform::config::TableFormat;
use transload_warehouses::simulation::Metered;

use super::lakes_only::{at, data_folders, files, many};
use super::{Kind, Rig, identify, page};

pub fn make_old(path: &std::path::Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(8 * 86_400)).unwrap();
}

impl Rig {
    /// The next upload does the daily upkeep.
    pub fn let_a_day_pass(&self) {
        std::fs::write(self.in_lake("_transload/sweep.json"), r#"{"version":2,"due_at":0}"#).unwrap();
    }
}

#[tokio::test]
async fn plain_uploads_merge_their_own_files_and_no_other_loaders() {
    for (keys, left) in [("", 3), ("lake: {auto_compact: false}", 10)] {
        let mut rig = Rig::new(Kind::Parquet, keys);
        rig.load_pages(&["theirs"]).await;
        let folder = rig.in_lake("pages/2025/03/04/10");
        std::fs::rename(folder.join(&files(&folder)[0]), folder.join("theirs.parquet")).unwrap();
        for id in "abcdefghi".chars() {
            rig.load_pages(&[&id.to_string()]).await;
        }
        assert_eq!((files(&folder).len(), folder.join("theirs.parquet").exists()), (left, true));
        rig.reopen();
        assert_eq!(rig.load_pages(&["theirs", "a", "i", "j"]).await, [1, 3, 0]);
        assert_eq!(rig.page_ids().await, "a b c d e f g h i j theirs");
    }
}

#[tokio::test]
async fn once_a_day_an_upload_merges_and_clears_the_tables_that_it_does_not_load() {
    let name = uuid::Uuid::now_v7();
    for (kind, orphan) in [
        (Kind::Parquet, format!("_transload_waiting/{name}.parquet.waiting")),
        (Kind::Delta, format!("dt=2025-03-04/{name}.parquet")),
    ] {
        let mut rig = Rig::new(kind, "");
        for id in ["a", "b", "c", "d"] {
            rig.load_pages(&[id]).await;
        }
        let [old, young] = [orphan.clone(), orphan.replace(&name.to_string(), "young")]
            .map(|path| rig.in_lake(&format!("pages/{path}")));
        make_old(&old);
        std::fs::write(&young, "").unwrap();
        let of_another_loader = rig.in_lake("pages/2020/01/01/00/theirs.parquet");
        make_old(&of_another_loader);
        rig.load(&[super::track("Other", "t1", 1, json!({}))]).await;
        assert!(old.exists());

        rig.let_a_day_pass();
        rig.load(&[super::track("Other", "t2", 1, json!({}))]).await;
        assert_eq!((old.exists(), young.exists()), (false, true));
        [young, of_another_loader].iter().for_each(|path| std::fs::remove_file(path).unwrap());
        // Delta keeps the four that it has replaced for a week.
        assert_eq!(data_folders(&rig, "pages").len(), kind.either(5, 1));
        assert_eq!(rig.page_ids().await, "a b c d");
    }
}

#[tokio::test]
async fn a_pack_finds_ids_of_many_partitions_and_a_damaged_one_hides_none() {
    let mut rig = Rig::new(Kind::Parquet, "");
    for hour in 10..15 {
        rig.load(&[at(&format!("2025-03-04T{hour}"), page(&format!("m{hour}"), 1, json!({})))]).await;
    }
    let folder = rig.in_lake("pages/_transload_ids");
    let [pack] = &files(&folder)[..] else { panic!("{:?}", files(&folder)) };
    let whole = std::fs::read(folder.join(pack)).unwrap();
    for (damage, new) in [(&whole[..], "x"), (&whole[..whole.len() - 8], "y"), (&[], "z")] {
        std::fs::write(folder.join(pack), damage).unwrap();
        rig.reopen();
        assert_eq!(rig.load_pages(&["m10", "m13", "m14", new]).await, [1, 3, 0]);
    }
}

#[tokio::test]
async fn a_new_process_reads_little_of_a_large_tables_hashes_and_misses_no_resend() {
    let (mut rig, lake) = (Rig::new(Kind::Parquet, ""), Metered::new(TableFormat::Parquet));
    let mut bytes = Vec::new();
    for (start, end) in [(0, 1), (1, 9)] {
        for load in start..end {
            rig.warehouse = lake.open().unwrap();
            rig.load(&many(3000 * load, 1)).await;
        }
        rig.warehouse = lake.open().unwrap();
        lake.take_cost();
        assert_eq!(rig.load_pages(&[&format!("new{end}")]).await, [1, 0, 0]);
        bytes.push(lake.take_cost().bytes);
    }
    assert!(bytes[1] < 2 * bytes[0], "{bytes:?}");
    rig.warehouse = lake.open().unwrap();
    let resent = [0, 4000, 14_000, 26_999].map(|number| many(number, 2).remove(0));
    assert_eq!(rig.load(&resent).await, [0, 4, 0]);
}

#[tokio::test]
async fn a_resend_is_found_on_any_day_of_the_window_up_to_now() {
    for layout in ["YYYY/MM/DD/HH", "dt=YYYY-MM-DD", "YYYY/MM", "y=YYYY/m=MM/d=DD"] {
        let mut rig = Rig::new(Kind::Parquet, &format!("dedup_window: 45d, lake: {{layout: {layout}}}"));
        let page = |id: i64, days_ago: i64| {
            let at = transload_schemas::types::time::format(transload_platform::now() - days_ago * 86_400_000_000);
            json!({"type": "page", "messageId": id.to_string(), "receivedAt": at}).to_string()
        };
        let days = [0, 1, 20, 44];
        rig.load(&days.map(|days| page(days, days))).await;
        assert_eq!(rig.load(&days.map(|id| page(id, 0))).await, [0, 4, 0], "{layout}");
    }
}

#[tokio::test]
async fn very_wide_tables_keep_every_value_through_merges_and_patches() {
    for kind in [Kind::Parquet, Kind::Delta, Kind::Iceberg] {
        let mut rig = Rig::new(kind, "");
        // Each upload has keys of its own, and the last ones make the tables too wide for dictionaries.
        for turn in 0..4 {
            let keys = serde_json::Value::from_iter((200 * turn..200 * turn + 200).map(|key| (format!("k{key}"), key)));
            let (id, user) = (format!("p{turn}"), format!("u{}", turn % 2));
            rig.load(&[page(&id, turn, keys.clone()), identify(&user, &format!("i{turn}"), turn, keys)]).await;
        }
        let pages = ["p0|1|-|-", "p1|-|-|-", "p2|-|400|-", "p3|-|-|799"];
        assert_eq!(rig.sql("SELECT id, k1, k400, k799 FROM pages").await, pages, "{kind:?}");
        let users = ["u0|1|-|400|-", "u1|-|200|-|799"];
        assert_eq!(rig.sql("SELECT id, k1, k200, k400, k799 FROM users").await, users, "{kind:?}");
    }
}

#[tokio::test]
async fn a_patch_of_a_wide_table_goes_batch_by_batch_and_joins_rows_that_share_an_id() {
    let mut rig = Rig::new(Kind::Parquet, "");
    // With so many columns, a batch has fewer rows than there are users.
    let first =
        (0..1100).map(|user| identify(&format!("u{user}"), &format!("a{user}"), 1, json!({format!("k{user}"): user})));
    rig.load(&Vec::from_iter(first)).await;
    // Another writer doubles every row of one file.
    rig.load(&[at("2025-03-04T11", identify("twice", "t1", 1, json!({"plan": "pro", "city": "Ulm"})))]).await;
    let folder = rig.in_lake("users/2025/03/04/11");
    std::fs::copy(folder.join(&files(&folder)[0]), folder.join("theirs.parquet")).unwrap();

    let later = |user: &str, traits| at("2025-03-04T12", identify(user, &format!("b{user}"), 1, traits));
    let mut second =
        Vec::from_iter((1..1100).map(|user| later(&format!("u{user}"), json!({"seen": user, "k7": null}))));
    second.extend([later("twice", json!({"plan": "free"})), later("new", json!({"plan": "none"}))]);
    rig.load(&second).await;
    let sums = "SELECT count(*), count(DISTINCT id), count(seen), count(k0), count(k7), count(k1099) FROM users";
    assert_eq!(rig.sql(sums).await, ["1102|1102|1099|1|0|1"]);
    assert_eq!(rig.numbers("SELECT seen, k1098 FROM users WHERE id = 'u1098'").await, ["1098|1098"]);
    assert_eq!(rig.sql("SELECT id, plan, city FROM users WHERE plan > ''").await, ["new|none|-", "twice|free|Ulm"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_has_loaded_a_table_before_asks_the_bucket_for_less() {
    for (format, most) in [(TableFormat::Parquet, 30), (TableFormat::Delta, 58)] {
        let (mut rig, lake) = (Rig::new(Kind::Parquet, ""), Metered::new(format));
        rig.warehouse = lake.open().unwrap();
        for id in ["a", "b", "c", "d", "e", "f", "g"] {
            let now = transload_schemas::types::time::format(transload_platform::now());
            lake.take_cost();
            assert_eq!(
                rig.load(&[json!({"type": "page", "messageId": id, "receivedAt": now}).to_string()]).await,
                [1, 0, 0]
            );
        }
        let requests = lake.take_cost().requests;
        assert!(requests <= most, "{format:?}: {requests}");
    }
}
