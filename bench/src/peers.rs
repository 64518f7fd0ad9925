//! Runs the other loaders, whose programs are in `bench/peers`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::pipeline::{Bench, Usage, output, verify_rows};

#[derive(Clone, Copy)]
pub enum Peer {
    Dlt,
    Connect,
}

fn command(bench: &Bench, verb: &str, topic: &str) -> Command {
    let mut command = Command::new(bench.services.with_file_name("../bench/peers/run"));
    command.args([verb, "--brokers", &bench.kafka, "--topic", topic]);
    command
}

/// Deletes the topics of flat records that were made for Kafka Connect.
pub fn clean(bench: &Bench, topic: &str) -> Result<()> {
    output(&mut command(bench, "clean", topic), "").map(drop)
}

impl Peer {
    pub const ALL: [Self; 2] = [Self::Dlt, Self::Connect];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dlt => "dlt",
            Self::Connect => "Kafka Connect",
        }
    }

    /// Delivers the topic and checks the rows. Also returns the seconds before its first poll.
    pub fn run(self, bench: &Bench, topic: &str, events: u64) -> Result<(Usage, f64)> {
        // Only for a schema's name, which it drops again.
        let schema = bench.pipeline()?;
        let mut command = command(bench, if let Self::Dlt = self { "dlt" } else { "connect" }, topic);
        bench.psql("CHECKPOINT")?;
        let printed = output(command.args(["--postgres", &bench.postgres, "--schema", &schema.name]), "")?;
        verify_rows(&schema.name, &bench.expected_rows(events, false), |sql| bench.psql(sql)).context(self.name())?;
        usage(&printed)
    }
}

fn last_line(printed: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(printed.lines().last().unwrap_or_default())?)
}

/// What a peer has used, and the seconds before its first poll.
fn usage(printed: &str) -> Result<(Usage, f64)> {
    let figures = last_line(printed)?;
    let figure = |name: &str| figures[name].as_f64().with_context(|| format!("the peer gave no {name}"));
    let (wall_seconds, cpu_seconds) = (figure("wall_seconds")?, figure("cpu_seconds")?);
    let peak_mebibytes = figure("peak_bytes")? / f64::from(1 << 20);
    Ok((Usage { wall_seconds, cpu_seconds, peak_mebibytes }, figure("startup_seconds")?))
}

/// Has Apache's Iceberg sink load the events into an empty folder. Also returns the seconds before its first poll.
pub fn load_iceberg(bench: &Bench, topic: &str, lake: &Path) -> Result<(Usage, f64)> {
    usage(&output(command(bench, "connect-iceberg", topic).arg("--lake").arg(lake), "")?)
}

/// Has DuckDB turn a file of so many distinct events into one Parquet table beside it. Of an event's copies it `keeps` the
/// `latest`, or `any`.
pub fn load_with_duckdb(bench: &Bench, file: &Path, keeps: &str, events: u64) -> Result<Usage> {
    let mut command = Command::new(std::env::var("TRANSLOAD_TEST_LAKE_PYTHON").context("use bench/run")?);
    command.arg("-B").arg(bench.services.with_file_name("../bench/peers/duckdb_lake.py"));
    let printed = output(command.arg(keeps).arg(file).arg(file.with_extension("parquet")), "")?;
    let found = &last_line(&printed)?["rows_and_ids"];
    ensure!(*found == serde_json::json!([events, events]), "DuckDB's table has {found} rows and ids");
    usage(&printed).map(|(usage, _)| usage)
}

/// Makes a topic of Debezium's changes. Returns how many rows their table has in the end, and the sum of its totals.
pub fn fill_changes(bench: &Bench, topic: &str, changes: u64) -> Result<[String; 2]> {
    let figures =
        last_line(&output(command(bench, "fill-changes", topic).args(["--changes", &changes.to_string()]), "")?)?;
    Ok(["rows", "total_cents"].map(|name| figures[name].to_string()))
}

/// Has Debezium's JDBC sink load them, and checks the table.
pub fn load_changes(bench: &Bench, topic: &str, [rows, cents]: &[String; 2]) -> Result<(Usage, f64)> {
    let (schema, mut command) = (bench.pipeline()?, command(bench, "connect-changes", topic));
    command.args(["--postgres", &bench.postgres, "--schema", &schema.name, "--rows", rows, "--total-cents", cents]);
    bench.psql("CHECKPOINT")?;
    usage(&output(&mut command, "")?)
}
