//! The vendors' own SDKs, told nothing but a URL and a write key. Their drivers are in `tests/clients`.

use crate::harness::*;

/// What every driver sends, but for `screens`, which the browser has no call for.
const TABLES: [&str; 6] = ["identifies", "tracks", "order_completed", "pages", "groups", "aliases"];

/// Runs a driver to its end and loads what it sent. Also returns what it printed.
fn deliver(program: &str, driver: &str, variant: &str) -> (Pipeline, String) {
    let (pipeline, ingest) = Pipeline::ingesting();
    let printed = client(program, driver, &[variant, &format!("http://{}", ingest.ingest_address()), "KEY"]).ok();
    pipeline.run("run --drain").ok();
    (pipeline, printed)
}

/// The table has one row, with the SDK's name, the caller's address and four recent times.
#[track_caller]
fn assert_stamped(pipeline: &Pipeline, table: &str, library: &str) {
    let recent = ["received_at", "sent_at", "original_timestamp", "timestamp"]
        .map(|time| format!("\"{time}\" BETWEEN now() - interval '10 minutes' AND now()"))
        .join(", ");
    assert_eq!(
        pipeline.sql(&format!("SELECT context_library_name, context_request_ip, context_ip, {recent} FROM {table}")),
        format!("{library}|127.0.0.1|127.0.0.1|t|t|t|t"),
        "{table}"
    );
}

/// `traits` are the prefixes of the columns in which the traits of this SDK's `identify` belong.
fn assert_rows(pipeline: &Pipeline, events: u64, library: &str, traits: &[&str]) {
    assert_eq!(pipeline.events(), counts([events, 0, 0, 0, 0]));
    TABLES.iter().for_each(|table| assert_stamped(pipeline, table, library));
    for prefix in traits {
        for (table, id) in [("identifies", "user_id"), ("users", "id")] {
            let query = format!("SELECT {id}, {prefix}email, {prefix}first_name FROM {table}");
            assert_eq!(pipeline.sql(&query), "u1|zoe@example.com|Zoë", "{query}");
        }
    }
    for (query, row) in [
        ("SELECT user_id, event, event_text FROM tracks", "u1|order_completed|Order Completed"),
        ("SELECT total, cart_item_count, gift FROM order_completed JOIN tracks USING (id)", "19.5|2|t"),
        ("SELECT user_id, name, plan FROM pages", "u1|Pricing|pro"),
        ("SELECT user_id, group_id, employees FROM groups", "u1|g1|12"),
        ("SELECT previous_id, user_id FROM aliases", "u1|u2"),
        ("SELECT count(*) FROM rudder_discards", "0"),
    ] {
        assert_eq!(pipeline.sql(query), row, "{query}");
    }
}

fn server_sdk(program: &str, driver: &str, vendor: &str, library: &str, traits: &[&str]) {
    let (pipeline, _) = deliver(program, driver, vendor);
    assert_rows(&pipeline, 6, library, traits);
    assert_stamped(&pipeline, "screens", library);
    assert_eq!(pipeline.sql("SELECT anonymous_id, name, tab FROM screens"), "a1|Home|feed");
}

/// `paths` are all that the page may ask for, in sorted order.
fn browser_sdk(transport: &str, paths: &[&str]) {
    let (pipeline, printed) = deliver("node", "sdk_browser.mjs", transport);
    let mut answers = Vec::from_iter(printed.lines());
    answers.sort_unstable();
    assert_eq!(answers, Vec::from_iter(paths.iter().map(|path| format!("200 {path}"))));
    assert_rows(&pipeline, 5, "RudderLabs JavaScript SDK", &["context_traits_"]);
    assert_eq!(
        pipeline.sql("SELECT channel, path, title, context_campaign_source, context_user_agent ~ 'Chrome' FROM pages"),
        "web|/pricing|Shop|newsletter|t"
    );
    let visitors = TABLES.map(|table| format!("SELECT anonymous_id FROM {table}")).join(" UNION ");
    assert!(uuid::Uuid::parse_str(&pipeline.sql(&visitors)).is_ok(), "the events should share one anonymous id");
}

#[test]
fn rudderstacks_python_sdk_delivers() {
    server_sdk("python", "sdk_python.py", "rudder", "analytics-python", &["context_traits_"]);
}

#[test]
fn segments_python_sdk_delivers() {
    server_sdk("python", "sdk_python.py", "segment", "analytics-python", &[""]);
}

#[test]
fn rudderstacks_node_sdk_delivers() {
    server_sdk("node", "sdk_node.mjs", "rudder", "analytics-node", &["", "context_traits_"]);
}

#[test]
fn segments_node_sdk_delivers() {
    server_sdk("node", "sdk_node.mjs", "segment", "@segment/analytics-node", &[""]);
}

#[test]
fn rudderstacks_browser_sdk_delivers_single_events_across_origins() {
    browser_sdk("single", &["/sourceConfig/", "/v1/alias", "/v1/group", "/v1/identify", "/v1/page", "/v1/track"]);
}

#[test]
fn rudderstacks_browser_sdk_delivers_beacons_across_origins() {
    browser_sdk("beacon", &["/beacon/v1/batch", "/sourceConfig/"]);
}
