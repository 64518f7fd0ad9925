//! What an upload of a few events asks of PostgreSQL, and of a lake's bucket.

use anyhow::{Result, ensure};
use serde_json::json;
use transload_platform::config::TableFormat;

use crate::pipeline::Bench;
use crate::report::{Report, Target};
use crate::statements::Statements;
use crate::{Options, upkeep};

const TABLES: u64 = 100;
const EVENTS_PER_TABLE: u64 = 5;

/// Those of an upload that makes the tables, and of one into the same tables, each by a new process.
fn statements(options: &Options) -> Result<[f64; 2]> {
    let bench = Bench::new(&options.services)?;
    let counter = Statements::of(&bench.postgres)?;
    let pipeline = bench.pipeline_with(&bench.kafka, "sources: {web: {}}", &format!("url: '{}'", counter.url))?;
    let (events, mut counts) = (TABLES * EVENTS_PER_TABLE, [0.0; 2]);
    for (upload, count) in (0..).zip(&mut counts) {
        bench.send_lines((upload * events..(upload + 1) * events).map(|id| {
            let name = format!("table_{}", id % TABLES);
            json!({"type": "track", "event": name, "messageId": id, "userId": "u", "properties": {"n": id}}).to_string()
        }))?;
        pipeline.drain("stager")?;
        counter.take();
        pipeline.drain("uploader")?;
        *count = counter.take() as f64;
    }
    ensure!(pipeline.tables()?.len() as u64 == TABLES + 1, "some tables are missing");
    ensure!(pipeline.counts()?["loaded"] == 2 * events, "not every event was loaded");
    Ok(counts)
}

pub fn measure(_bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    // `tracks` is one more.
    let [new, existing] = statements(options)?.map(|count| count / (TABLES + 1) as f64);
    report.row("PostgreSQL's statements for each existing table", &[existing], Target::AtMost(6.0));
    report.row("The same for each new table", &[new], Target::AtMost(15.0));
    for (format, target) in [
        (TableFormat::Parquet, Target::AtMost(40.0)),
        (TableFormat::Delta, Target::AtMost(60.0)),
        (TableFormat::Iceberg, Target::None),
    ] {
        let name = format!("{format:?}: bucket requests of a warm upload of 24 events in 4 tables");
        report.row(&name, &[upkeep::warm_requests(format)?], target);
    }
    Ok(())
}
