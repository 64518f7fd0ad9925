//! `map`.

use std::io::{self, BufRead};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};
use transload_platform::config::UsageError;
use transload_schemas::mapping::{Mapper, Position, Source};
use transload_schemas::preview;

use crate::output;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Rows(Vec<preview::Row>),
    Error(String),
}

pub fn run(warehouse: &str, options: &str) -> Result<()> {
    let flavour =
        serde_json::from_value(warehouse.into()).map_err(|error| UsageError(format!("--warehouse: {error}")))?;
    let read_options = || {
        let mut options: Map<String, Value> = serde_json::from_str(options)?;
        let category: Option<_> = serde_json::from_value(options.remove("source_category").unwrap_or_default())?;
        serde_json::Result::Ok((serde_json::from_value(options.into())?, category.unwrap_or_default()))
    };
    let (options, category) = read_options().map_err(|error| UsageError(format!("--options: {error}")))?;
    let mut mapper = Mapper::new(flavour, "map", options);
    let source = Source { id: "map".into(), source_type: "map".into(), category };

    for (offset, line) in (0..).zip(transload_ingest::open(Box::new(io::stdin()))?.split(b'\n')) {
        let line = line?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let position = Position { topic: "map", partition: 0, offset, time: transload_platform::now() / 1000 * 1000 };
        let rows = preview::rows(&mut mapper, &line, &source, &position);
        output::json(&rows.map_or_else(|error| Answer::Error(error.to_string()), Answer::Rows))?;
        mapper.take_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(())
}
