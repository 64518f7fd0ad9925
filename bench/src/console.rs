//! How fast the console answers with a long history, and what an open tail costs the stager.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::pipeline::{Bench, Pipeline, Service, output};
use crate::report::{Report, Target};

const UPLOADS: u32 = 100_000;
/// All that the pages ask for when they open.
const REQUESTS: [&str; 12] = [
    "overview",
    "charts?hours=24",
    "charts?hours=168",
    "uploads?limit=50",
    "uploads?limit=50&state=loaded&destination=main",
    "uploads?limit=50&state=interrupted",
    "uploads/u500",
    "tail",
    "events?id=none",
    "schema",
    "rejects",
    "syncs",
];

/// An upload every 25 seconds, each of one file and three tables, copied from the one that has really run.
fn history(pipeline: &str) -> [String; 3] {
    let numbers = format!("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {UPLOADS}) ");
    let (ago, own) = ("- CAST(i AS BIGINT) * 25000000", format!("WHERE pipeline = '{pipeline}' LIMIT 1) AS one"));
    [
        format!(
            "{numbers} INSERT INTO transload_uploads (upload_id, pipeline, destination, namespace, attempt, state,
                 started_at, finished_at, error, files, events)
             SELECT 'u' || i, pipeline, destination, namespace, attempt, state, started_at {ago},
             finished_at {ago}, error, files, events FROM n, (SELECT * FROM transload_uploads {own}"
        ),
        format!(
            "{numbers} INSERT INTO transload_upload_tables SELECT 'u' || i, name, 100, 0, 50000, NULL
             FROM n, (SELECT 'tracks' AS name UNION ALL SELECT 'pages' UNION ALL SELECT 'users') AS t"
        ),
        format!(
            "{numbers} INSERT INTO transload_files (pipeline, file_id, destination, namespace, notice_partition, notice_offset, notice,
                 notice_size, times_read, oldest_record_at, received, filtered, loaded, duplicate, rejected, waiting, staged_at, settled_at)
             SELECT pipeline, 'f' || i, destination, namespace, 0, 0, notice, notice_size, 1, oldest_record_at {ago}, received, 0,
                 received, 0, 0, 0, staged_at {ago}, settled_at {ago} FROM n, (SELECT * FROM transload_files {own}"
        ),
    ]
}

/// A console, and its address.
fn start(pipeline: &Pipeline) -> Result<(Service, String)> {
    let log = pipeline.folder().join("console.log");
    let mut command = pipeline.transload(&["console"])?;
    let console = Service(
        command.env("TRANSLOAD_LOG", "info").stderr(std::fs::File::create(&log)?).stdout(Stdio::null()).spawn()?,
    );
    for _ in 0..300 {
        sleep(Duration::from_millis(100));
        if let Some((_, rest)) = std::fs::read_to_string(&log)?.split_once("the console is at ") {
            return Ok((console, rest.lines().next().unwrap_or_default().to_owned()));
        }
    }
    anyhow::bail!("the console did not start")
}

/// Milliseconds, and the answer.
fn get(address: &str, request: &str) -> Result<(f64, String)> {
    let options = ["-sS", "--fail-with-body", "--noproxy", "*", "-w", "\n%{time_total}"];
    let printed = output(Command::new("curl").args(options).arg(format!("{address}api/v1/{request}")), "")?;
    let (answer, seconds) = printed.rsplit_once('\n').context("curl gave no time")?;
    Ok((seconds.parse::<f64>()? * 1000.0, answer.to_owned()))
}

fn pages(bench: &Bench, on_postgres: bool, options: &Options, report: &mut Report) -> Result<()> {
    let database = format!("{}_ledger", bench.name);
    let url = format!("{}/{database}?sslmode=disable", bench.postgres.rsplit_once('/').context("no database")?.0);
    let ledger = if on_postgres {
        bench.psql(&format!("CREATE DATABASE {database}")).map(|_| url)?
    } else {
        "sqlite://ledger.db".into()
    };
    let pipeline = bench.pipeline_with(&bench.kafka, &format!("sources: {{web: {{}}}}\nledger: '{ledger}'"), "")?;
    pipeline.drain("run")?;
    let statements = history(&format!("{}.{}.staged", bench.name, pipeline.name)).join(";\n");
    if on_postgres {
        bench.psql(&format!("\\connect {database}\n{statements}; VACUUM ANALYZE"))?;
    } else {
        std::fs::write(
            pipeline.folder().join("as-warehouse.yaml"),
            "destinations: {ledger: {type: sqlite, url: 'sqlite://ledger.db'}}",
        )?;
        output(&mut pipeline.transload(&["sql", "ledger", &statements, "--config", "as-warehouse.yaml"])?, "")?;
    }
    let (console, address) = start(&pipeline)?;
    ensure!(get(&address, "uploads/u99999")?.1.contains("tracks"), "the ledger has not been filled");
    let mut slowest = (0.0, "");
    for request in REQUESTS {
        let times = (0..options.runs).map(|_| Ok(get(&address, request)?.0)).collect::<Result<Vec<_>>>()?;
        let worst = times.iter().copied().fold(0.0, f64::max);
        if worst > slowest.0 {
            slowest = (worst, request);
        }
    }
    let kind = if on_postgres { "PostgreSQL" } else { "SQLite" };
    let name = format!("Milliseconds for the slowest of all requests (`{}`), {UPLOADS} uploads in {kind}", slowest.1);
    report.row(&name, &[slowest.0], Target::Under(200.0));
    drop(console);
    bench.psql(&format!("DROP DATABASE IF EXISTS {database} WITH (FORCE)")).map(drop)
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    bench.send(0, 5000)?;
    for on_postgres in [false, true] {
        pages(bench, on_postgres, options, report)?;
    }
    bench.send(5000, 2 * options.events)?;
    let (mut alone, mut tailed) = (Vec::new(), Vec::new());
    for _ in 0..options.runs {
        alone.push(bench.pipeline()?.drain("stager")?.wall_seconds);
        let (pipeline, is_done) = (bench.pipeline()?, AtomicBool::new(false));
        let (_console, address) = start(&pipeline)?;
        std::thread::scope(|scope| {
            // Without a cursor every turn is a full one, as under heavy traffic.
            let tail = scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    let started = Instant::now();
                    ensure!(get(&address, "tail")?.1.contains("\"rows\""), "the tail showed no rows");
                    sleep(Duration::from_secs(1).saturating_sub(started.elapsed()));
                }
                Ok(())
            });
            let staged = pipeline.drain("stager");
            is_done.store(true, Relaxed);
            tailed.push(staged?.wall_seconds);
            tail.join().ok().context("it panicked")?
        })?;
    }
    report.ratio("Time to stage with a tail open, against none", &tailed, &alone, Target::Under(1.05));
    Ok(())
}
