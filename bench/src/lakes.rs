//! From Kafka to a deduplicated local lake, and the `csv.gz` files that other warehouses load.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use transload_schemas::flavour::Flavour;
use transload_schemas::input::position::Position;
use transload_schemas::mapping::{Mapper, Source};
use transload_schemas::staging::{Batch, PartReader, Side, StagingFile};
use transload_schemas::types::coerce;
use transload_schemas::types::rows::{Column, Rows};
use transload_schemas::{load_file, sample};

use crate::pipeline::{Bench, Pipeline, Usage, output};
use crate::report::{Report, Target};
use crate::{Options, SEED, floors, growth, peers};

const DUCKDB_EVENTS: u64 = 600_000;
const CSV_EVENTS: u64 = 20_000;
const CSV_REPEATS: usize = 10;

/// The requests and their answers are at the head of `lake_reader.py`.
pub fn ask_reader(request: &Value) -> Result<Value> {
    let reader = std::env::var("TRANSLOAD_TEST_LAKE").context("use bench/run")?;
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "--data-binary", "@-", &reader]);
    let answer = output(&mut curl, &request.to_string())?;
    serde_json::from_str(&answer).with_context(|| format!("the lake's reader says: {answer}"))
}

/// With `|` between its values.
pub fn first_row(mut answer: Value) -> Result<String> {
    Ok(serde_json::from_value::<Vec<String>>(answer["rows"][0].take())?.join("|"))
}

/// Those that hold events.
pub fn count_tables(pipeline: &Pipeline) -> Result<usize> {
    let folders = std::fs::read_dir(pipeline.folder().join("lake/rudder-datalake").join(&pipeline.name))?.flatten();
    let tables = folders.filter(|folder| {
        !["transload", "discards"].iter().any(|ours| folder.file_name().to_string_lossy().contains(ours))
    });
    Ok(tables.count())
}

/// The first row of the answer: through DuckDB, and for Delta through Python's deltalake.
pub fn query(pipeline: &Pipeline, format: &str, sql: &str) -> Result<String> {
    let url = format!("file://{}", pipeline.folder().join("lake").display());
    let sql = sql.replace(&format!("{}.", pipeline.name), "");
    first_row(ask_reader(&json!({"url": url, "namespace": pipeline.name, "format": format, "sql": sql}))?)
}

pub fn verify(pipeline: &Pipeline, format: &str, events: u64) -> Result<()> {
    pipeline.verify_with(events, count_tables(pipeline)?, |sql| query(pipeline, format, sql))
}

/// The workload's rows as a load has them, in every table but `users`.
fn fitted_rows() -> Result<Vec<Rows>> {
    let (mut mapper, mut batch) = (Mapper::new(Flavour::Redshift, "main", Default::default()), Batch::default());
    for (sample, offset) in sample::events(SEED, CSV_EVENTS).zip(0..) {
        batch.stage(
            &mut mapper,
            sample.json.as_bytes(),
            &Source::default(),
            &Position { topic: "events", generation: 0, partition: 0, offset, time: 0 },
        );
    }
    let file =
        StagingFile::pack(batch.into_parts().into_iter().map(|part| part.encode()).collect::<Result<_, _>>()?, 0)?;
    let mut all = Vec::new();
    for part in &file.parts {
        let columns = Vec::from_iter(
            part.columns.iter().filter_map(|column| Some(Column::new(&column.name, column.kind.column_type()?))),
        );
        let reader = PartReader::open(part, part.bytes.slice_of(&file.bytes))?;
        for slice in reader.read(|column| column.is_in(Side::Main))? {
            all.push(coerce::fit(&slice?.staged, |name| columns.iter().find(|column| column.name == name)).0);
        }
    }
    Ok(all)
}

/// One thread does nothing else, so its time is its CPU time.
fn csv_rate(all: &[Rows]) -> Result<f64> {
    let started = Instant::now();
    for rows in std::iter::repeat_n(all, CSV_REPEATS).flatten() {
        let names = Vec::from_iter(rows.columns.iter().map(|(column, _)| column.name.clone()));
        std::hint::black_box(load_file::gzip(|out| load_file::csv(rows, &names, out))?);
    }
    Ok((CSV_REPEATS * all.iter().map(|rows| rows.len).sum::<usize>()) as f64 / started.elapsed().as_secs_f64())
}

/// DuckDB gets the same events in a file.
fn beside_duckdb(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("events.jsonl");
    let mut lines = BufWriter::new(File::create(&file)?);
    bench.workload.events(DUCKDB_EVENTS).try_for_each(|sample| writeln!(lines, "{}", sample.json))?;
    lines.into_inner()?.sync_all()?;
    bench.send(0, DUCKDB_EVENTS)?;

    let peers = [("latest", Target::AtLeast(1.2)), ("any", Target::None)];
    let (mut ours, mut theirs) = (Vec::new(), [const { Vec::new() }; 2]);
    for _ in 0..options.runs {
        let pipeline = bench.pipeline_with(&bench.kafka, "sources: {web: {}}", "type: datalake, url: 'file://lake'")?;
        ours.push(pipeline.drain("run")?);
        verify(&pipeline, "parquet", DUCKDB_EVENTS)?;
        for ((keeps, _), runs) in peers.iter().zip(&mut theirs) {
            runs.push(peers::load_with_duckdb(bench, &file, keeps, DUCKDB_EVENTS)?);
        }
    }
    let seconds = |runs: &[Usage]| Vec::from_iter(runs.iter().map(|usage| usage.wall_seconds));
    report.usage(&format!("Transload, {DUCKDB_EVENTS} events to Parquet"), &Vec::from_iter(&ours));
    for ((keeps, target), runs) in peers.into_iter().zip(theirs) {
        report.usage(&format!("DuckDB, keeping {keeps} copy"), &Vec::from_iter(&runs));
        report.ratio("Our rate against that", &seconds(&runs), &seconds(&ours), target);
    }
    Ok(())
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    if options.peer_runs > 0 {
        beside_duckdb(bench, options, report)?;
    }
    for format in ["parquet", "delta"] {
        let (bench, keys) =
            (Bench::new(&options.services)?, format!("type: datalake, url: 'file://lake', table_format: {format}"));
        let new = || bench.pipeline_with(&bench.kafka, "sources: {web: {}}", &keys);
        let sent = growth::measure(format, &bench, &new()?, options, report)?;
        let [mut parse, mut rates, mut peaks] = [const { Vec::new() }; 3];
        for _ in 0..options.runs {
            parse.push(floors::parse_rate(bench.workload, sent.min(300_000))?);
            let pipeline = new()?;
            let usage = pipeline.drain("run")?;
            verify(&pipeline, format, sent)?;
            rates.push(sample::deliveries(sent) as f64 / usage.cpu_seconds);
            peaks.push(usage.peak_mebibytes);
        }
        report.row(&format!("{format}: `run --drain`, events per CPU-second"), &rates, Target::None);
        report.ratio(&format!("{format}: against parsing"), &rates, &parse, Target::AtLeast(0.4));
        report.row(&format!("{format}: peak MiB"), &peaks, Target::Under(500.0));
    }
    let rows = fitted_rows()?;
    let rates = (0..options.runs).map(|_| csv_rate(&rows)).collect::<Result<Vec<_>>>()?;
    report.row("Writing `csv.gz`, rows per CPU-second", &rates, Target::AtLeast(100_000.0));
    Ok(())
}
