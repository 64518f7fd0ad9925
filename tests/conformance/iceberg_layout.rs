//! Which rows of an Iceberg table share a file: its partitions, and the order of its keys.

use serde_json::{Value, json};

use super::erasure::ids;
use super::iceberg_catalogs::rest_catalog;
use super::lakes_only::{at, files};
use super::topic::Topic;
use super::{Kind, Rig, page};

const COLUMNS: &str = "columns: {pages.price: 'decimal(9,2)', pages.born: date}";

/// PyIceberg holds each file's partition against its rows whenever it reads the table.
#[tokio::test]
async fn each_transform_gives_the_partition_that_readers_expect_and_the_config_may_change_them() {
    let mut rig = Rig::new(Kind::Iceberg, "");
    let specs = [
        ("'hour(received_at)', region, 'bucket(4, id)', 'month(born)', later", "hour identity bucket[4] month"),
        (
            "'year(received_at)', 'truncate(2, region)', 'bucket(8, price)', n, b",
            "year truncate[2] bucket[8] identity identity",
        ),
        ("received_at, 'truncate(10, n)', born, 'bucket(3, uuid_ts)'", "identity truncate[10] identity bucket[3]"),
        ("", ""),
        ("'hour(received_at)', region, 'bucket(4, id)', 'month(born)'", "hour identity bucket[4] month"),
    ];
    for (round, (fields, transforms)) in specs.into_iter().enumerate() {
        let catalog = rest_catalog("token: testtoken");
        rig.configure(&format!(
            "{COLUMNS}, lake: {{catalog: {catalog}, partitions: {{'pa*': [{fields}], '*': [id]}}}}"
        ));
        rig.reopen();
        let low = json!({"region": "été/../x", "n": -5, "b": false, "price": -1.29, "born": "1969-12-31"});
        let high = json!({"region": "us", "n": 300, "b": true, "price": 1.28, "born": "2001-02-03"});
        let events = [
            page(&format!("low{round}"), 1, low.clone()),
            page(&format!("none{round}"), 1, json!({})),
            at("2025-03-05T00", page(&format!("high{round}"), 1, high)),
            // It replaces a row in a file of the first spec.
            page("resent", round as u32, low),
        ];
        assert_eq!(rig.load(&events).await, [3 + i64::from(round == 0), i64::from(round > 0), 0]);
        let described = rig.other_engine("pages", "describe", Value::Null).await;
        assert_eq!(described["partitions"], json!(Vec::from_iter(transforms.split_terminator(' '))));
    }
    assert_eq!(rig.sql("SELECT count(*), count(DISTINCT id) FROM pages").await, ["16|16"]);
    for (condition, count) in
        [("region = 'us'", 5), ("n < 0", 6), ("id = 'high0'", 1), ("born < '1970-01-01'", 6), ("b IS NULL", 5)]
    {
        let found = rig.other_engine("pages", "find", json!(condition)).await;
        assert_eq!(found["ids"].as_array().unwrap().len(), count, "{condition}");
    }
    assert!(files(&rig.in_lake("pages/data")).iter().all(|path| !path.contains("été")));
}

#[tokio::test]
async fn a_transform_that_does_not_fit_its_column_is_named() {
    let mut rig = Rig::new(Kind::Iceberg, "lake: {partitions: {pages: ['day(id)']}}");
    assert!(rig.refusal_of("a").await.contains("by the day of id, which is a string; change `lake.partitions`"));
}

#[tokio::test]
async fn an_erasure_leaves_the_person_in_no_partition() {
    let mut rig = Rig::new(Kind::Iceberg, "lake: {partitions: {pages: [user_id]}}");
    rig.load(&["ann-the-erased", "bob"].map(|user| super::iceberg_only::of_user(user, &user[..1]))).await;
    assert_eq!(rig.erase(&ids(&["ann-the-erased"], &[]), true).await.errors, [""; 0]);
    let shown = rig.other_engine("pages", "bounds", Value::Null).await.to_string();
    assert!(shown.contains("bob") && !shown.contains("ann"), "{shown}");
    rig.assert_tidy("pages").await;
}

#[tokio::test]
async fn rows_that_come_in_any_order_are_clustered_so_that_an_update_rewrites_few_files() {
    let mut rig = Rig::new(Kind::Iceberg, "lake: {target_file_size: 1MiB}");
    let mut topic = Topic::new("table: orders, key: number");
    let mut random = fastrand::Rng::with_seed(3);
    let mut numbers = Vec::from_iter(-4000..4000);
    random.shuffle(&mut numbers);
    let mut order = |topic: &mut Topic, number: i64, total: i64| {
        let note = String::from_iter((0..30).map(|_| random.alphanumeric()));
        topic.record(Value::Null, json!({"number": number, "total": total, "note": note}))
    };
    for some in numbers.chunks(2000) {
        let records = Vec::from_iter(some.iter().map(|number| order(&mut topic, *number, 1)));
        // A new process tidies after its first load.
        rig.reopen();
        topic.load(&rig, &records).await;
    }
    let bounds = async |rig: &Rig| {
        let mut described = rig.other_engine("orders", "describe", json!("number")).await;
        serde_json::from_value::<Vec<[i64; 2]>>(described["key_bounds"].take()).unwrap()
    };
    let before = bounds(&rig).await;
    assert!(before.len() >= 4 && before.windows(2).all(|pair| pair[0][1] < pair[1][0]), "{before:?}");

    let files_before = files(&rig.in_lake("orders/data")).len();
    let updates = Vec::from_iter((-4000..-3900).map(|number| order(&mut topic, number, 2)));
    topic.load(&rig, &updates).await;
    // One has the new rows, and one the rest of the file that had the old.
    assert_eq!(files(&rig.in_lake("orders/data")).len(), files_before + 2);
    assert_eq!(rig.sql("SELECT count(*), count(DISTINCT number), sum(total) FROM orders").await, ["8000|8000|8100"]);
}
