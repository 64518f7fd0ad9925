//! The HTTP API under load from one thread, on the same cores as the server and the broker.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use transload_schemas::sample;

use crate::Options;
use crate::pipeline::{Bench, Usage};
use crate::report::{Report, Target};

const RUN_TIME: Duration = Duration::from_secs(4);
/// Long enough for Kafka's queue to fill, time out and fill again.
const OUTAGE_TIME: Duration = Duration::from_secs(16);
const BATCH: usize = 100;

fn post(path: &str, body: &str) -> Vec<u8> {
    format!(
        "POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Basic S0VZOg==\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .into_bytes()
}

/// The milliseconds that each request took. Every answer must have `status`.
async fn client(
    address: String,
    requests: Arc<Vec<Vec<u8>>>,
    first: usize,
    until: Instant,
    status: &str,
) -> Result<Vec<f64>> {
    let (mut latencies, mut line) = (Vec::new(), String::new());
    let mut stream = tokio::io::BufReader::new(TcpStream::connect(&address).await?);
    for request in requests.iter().cycle().skip(first).take_while(|_| Instant::now() < until) {
        let (started, mut length) = (Instant::now(), 0);
        let exchange = async {
            stream.write_all(request).await?;
            line.clear();
            stream.read_line(&mut line).await?;
            ensure!(line.contains(status), "the server answered {line:?}");
            while line != "\r\n" {
                line.clear();
                ensure!(stream.read_line(&mut line).await? > 0, "the answer was cut short");
                length = line.strip_prefix("content-length: ").map_or(Ok(length), |text| text.trim().parse())?;
            }
            Ok(stream.read_exact(&mut vec![0; length]).await?)
        };
        match exchange.await {
            Ok(_) => latencies.push(started.elapsed().as_secs_f64() * 1000.0),
            // A server that refuses a request before reading it closes the connection.
            Err(_) if status != "200" && !line.contains("200") => {
                stream = tokio::io::BufReader::new(TcpStream::connect(&address).await?)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(latencies)
}

/// Requests a second, and their p99 in milliseconds.
fn load(
    address: &str,
    requests: &Arc<Vec<Vec<u8>>>,
    connections: usize,
    time: Duration,
    status: &'static str,
) -> Result<(f64, f64)> {
    let started = Instant::now();
    let all = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let clients = (0..connections)
            .map(|first| client(address.to_owned(), requests.clone(), first * 7, started + time, status));
        tokio::task::JoinSet::from_iter(clients).join_all().await
    });
    let mut latencies = all.into_iter().collect::<Result<Vec<_>>>()?.concat();
    latencies.sort_by(f64::total_cmp);
    Ok((
        latencies.len() as f64 / started.elapsed().as_secs_f64(),
        *latencies.get(latencies.len() * 99 / 100).context("no answers")?,
    ))
}

/// Runs `work` against an `ingest` of these brokers.
fn serving(bench: &Bench, brokers: &str, work: impl FnOnce(&str) -> Result<()>) -> Result<Usage> {
    let pipeline = bench.pipeline_with(brokers, "sources: {web: {write_keys: [KEY]}}", "")?;
    let started = Instant::now();
    let mut server = pipeline.transload(&["ingest"])?.env("TRANSLOAD_LOG", "info").stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(server.stderr.take().context("no log")?).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("taking events at http://")?.1.to_owned()));
    std::thread::spawn(move || log.count());
    let worked = address.context("ingest did not start").and_then(|address| work(&address));
    server.kill()?;
    let usage = Usage::of(server, started)?.0;
    worked.map(|()| usage)
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    let events = Vec::from_iter(sample::events(crate::SEED, 3000).map(|sample| sample.json));
    let batches = Arc::new(
        events
            .chunks_exact(BATCH)
            .map(|some| post("/v1/batch", &format!("{{\"batch\":[{}]}}", some.join(","))))
            .collect(),
    );
    let singles = Arc::new(events.iter().map(|event| post("/v1/track", event)).collect());
    let health = Arc::new(vec![b"GET /healthz HTTP/1.1\r\nHost: bench\r\n\r\n".to_vec()]);

    bench.send(0, 1)?;
    let [mut batched, mut batch_p99, mut single, mut single_p99, mut floor] = [const { Vec::new() }; 5];
    serving(bench, &bench.kafka, |address| {
        // For the broker's compiler.
        load(address, &batches, 16, RUN_TIME, "200")?;
        for _ in 0..options.runs {
            let (rate, p99) = load(address, &batches, 16, RUN_TIME, "200")?;
            batched.push(rate * BATCH as f64);
            batch_p99.push(p99);
            let (rate, p99) = load(address, &singles, 256, RUN_TIME, "200")?;
            single.push(rate);
            single_p99.push(p99);
            floor.push(load(address, &health, 256, RUN_TIME, "200")?.0);
        }
        Ok(())
    })?;
    report.row("Batches of 100 on 16 connections, events acknowledged a second", &batched, Target::AtLeast(50_000.0));
    report.row("Their p99, ms", &batch_p99, Target::None);
    report.row("Single events on 256 connections, a second", &single, Target::None);
    report.row("Their p99, ms", &single_p99, Target::None);
    report.ratio("Single events against `/healthz`", &single, &floor, Target::AtLeast(0.25));

    let silent_broker = TcpListener::bind("127.0.0.1:0")?;
    let usage = serving(bench, &silent_broker.local_addr()?.to_string(), |address| {
        load(address, &batches, 256, OUTAGE_TIME, "503").map(drop)
    })?;
    report.row(
        "Peak MiB of ingest with Kafka down, batches on 256 connections",
        &[usage.peak_mebibytes],
        Target::Under(200.0),
    );
    Ok(())
}
