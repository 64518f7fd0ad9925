//! Scripts and rules, each for its own destination.

use serde_json::json;

use crate::harness::*;

const SCRIPT: &str = r#"
export function transformEvent(event, metadata) {
  if (event.event === "Noise") return;
  if (event.event === "Broken") event.properties.missing.key = 1;
  if (event.event === "Spin") for (;;);
  if (event.event === "Order") return event.properties.items.map((item) => ({ ...event, event: "Item", properties: item }));
  if (event.event === "Half") return [event, { type: "teleport" }];
  if (event.event === "Old Name") event.event = "New Name";
  if (metadata(event).sourceId === "app") event.event = "App " + event.event;
  return event;
}
"#;

fn track(name: &str, properties: serde_json::Value) -> String {
    json!({"type": "track", "event": name, "messageId": name, "properties": properties}).to_string()
}

#[test]
fn a_script_changes_drops_and_fans_out_for_its_destination_alone() {
    let config =
        "sources: {web: {}, app: {}}\ndestinations: {main: {<<: *postgres, transform: t.js}, raw: {type: sqlite}}";
    let pipeline = Pipeline::new("", config);
    pipeline.run("run --drain").says(2, &["cannot load the script", "t.js"]);
    std::fs::write(pipeline.path("t.js"), SCRIPT).unwrap();
    let order = track("Order", json!({"items": [{"sku": 9007199254740993_u64}, {"sku": 2}]}));
    for _ in 0..2 {
        pipeline.send([order.clone()]);
    }
    pipeline.send(["Noise", "Broken", "Spin", "Half", "Old Name"].map(|name| track(name, json!({}))));
    pipeline.run_with(&["send", "-", "--source", "app"], track("Opened", json!({}))).ok();
    pipeline.run("run --drain").ok();

    let status = pipeline.status();
    assert_eq!(
        (&status["main"]["events"], &status["raw"]["events"]),
        (&counts([3, 1, 1, 3, 0]), &counts([7, 1, 0, 0, 0]))
    );
    assert_eq!(pipeline.sql("SELECT id, sku FROM item ORDER BY 1"), "Order|9007199254740993\nOrder-2|2");
    assert_eq!(pipeline.sql("SELECT id FROM new_name UNION ALL SELECT id FROM app_opened"), "Old Name\nOpened");
    let rejects = pipeline.sql("SELECT payload::json ->> 'event', reason FROM transload_rejects ORDER BY 1");
    for (line, want) in
        rejects.lines().zip(["of undefined (at t.js:4:", "Half|unknown event type", "more than 1s (at t.js:"])
    {
        assert!(line.contains(want), "{rejects}");
    }

    let arguments = ["map", "--warehouse", "postgres", "--transform", "t.js", "--source", "app"];
    assert_eq!(pipeline.run_with(&arguments, track("Opened", json!({}))).json()["rows"][1]["table"], "app_opened");
}

#[test]
fn rules_filter_events_and_keep_fields_out_of_the_warehouse() {
    let rules = "events: {allow: [Sold, Spam], deny: [Spam]}, \
        fields: {drop: [context.ip, properties.items.card], hash: ['*.email', userId], salt: pepper}";
    let pipeline = Pipeline::new(rules, "");
    let person = json!({"email": "mara@example.com", "items": [{"card": "4111", "n": 1}]});
    let sold =
        json!({"type": "track", "event": "Sold", "userId": 7, "properties": person, "context": {"ip": "192.0.2.1"}});
    let unusable = json!({"type": "teleport", "traits": {"email": "mara@example.com"}});
    pipeline.send([
        sold.to_string(),
        unusable.to_string(),
        track("Spam", json!({})),
        track("Other", json!({})),
        page("p"),
    ]);
    pipeline.run("run --drain").ok();
    assert_eq!(pipeline.events(), counts([2, 0, 2, 1, 0]));
    let hashed = "email = encode(sha256('peppermara@example.com'), 'hex'), user_id = encode(sha256('pepper7'), 'hex')";
    assert_eq!(
        pipeline.sql(&format!("SELECT {hashed}, items, s::text ~ '192.0.2.1' FROM sold AS s")),
        r#"t|t|[{"n":1}]|f"#
    );
    assert_eq!(pipeline.sql("SELECT payload ~ 'mara' FROM transload_rejects"), "f");
}
