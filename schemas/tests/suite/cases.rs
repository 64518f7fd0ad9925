//! The rows that RudderStack's transformer gives for the same events.

use std::collections::HashMap;

use serde_json::Value;

fn by_table(rows: Value) -> Vec<Value> {
    let mut rows = rows.as_array().unwrap().clone();
    rows.sort_by_key(|row| row["table"].to_string());
    rows
}

#[test]
fn every_case_gives_rudderstacks_rows() {
    // Cases with the same options share a mapper, as events share a stager's, so its caches are tested too.
    let mut mappers = HashMap::new();
    let mut count = 0;
    for line in include_str!("../cases/mapping.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let warehouse = case["warehouse"].as_str().unwrap();
        let mapper = mappers
            .entry((warehouse.to_owned(), case["options"].to_string()))
            .or_insert_with(|| crate::mapper(warehouse, case["options"].clone()));
        for event in [case["event"].to_string(), serde_json::to_string_pretty(&case["event"]).unwrap()] {
            match crate::map(mapper, event.as_bytes()) {
                Ok(rows) => {
                    assert!(case["error"].is_null(), "{} should be an error", case["name"]);
                    let rows = serde_json::from_str(&serde_json::to_string(&rows).unwrap()).unwrap();
                    assert_eq!(by_table(rows), by_table(case["rows"].clone()), "{}", case["name"]);
                }
                Err(error) => assert!(case["error"] == true, "{}: {error}", case["name"]),
            }
        }
        count += 1;
    }
    assert_eq!(count, 245);
}
