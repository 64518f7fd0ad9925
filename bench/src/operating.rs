//! A running pipeline: how fresh its tables are, what it costs when idle, and its memory at scale.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::ClientContext;
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use transload_schemas::sample;

use crate::pipeline::{Bench, Pipeline, Service};
use crate::report::{Report, Target};
use crate::{Options, SEED};

const RATE: u64 = 5000;
/// Between flushes, and between uploads.
const EVERY: &str = "200ms";
/// Tables and their columns are made in the first seconds, which are left out.
const WARM_UP: u64 = 10;
const MEASURED: u64 = 40;
/// One event in so many is watched for.
const WATCH_EVERY: usize = 25;
const POLL: Duration = Duration::from_millis(50);
/// Longer than the minute in which the lag is looked at.
const IDLE_TIME: Duration = Duration::from_secs(65);
const PATIENCE: Duration = Duration::from_secs(60);

/// The table and id of a watched event.
type Watched = Option<(&'static str, String)>;

/// When the broker acknowledged each watched event that has not been seen yet.
#[derive(Default)]
struct Acknowledged(Mutex<HashMap<String, (&'static str, Instant)>>);

impl ClientContext for Acknowledged {}

impl ProducerContext for Acknowledged {
    type DeliveryOpaque = Box<Watched>;

    fn delivery(&self, result: &DeliveryResult, watched: Box<Watched>) {
        if let (Ok(_), Some((table, id)), Ok(mut waiting)) = (result, *watched, self.0.lock()) {
            waiting.insert(id, (table, Instant::now()));
        }
    }
}

impl Service {
    /// User and system time, which Linux counts in hundredths.
    fn cpu_seconds(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks = stat.rsplit_once(") ").context("no stat")?.1.split(' ').skip(11).take(2);
        Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }
}

fn produce(producer: &ThreadedProducer<Acknowledged>, topic: &str) -> Result<()> {
    let started = Instant::now();
    for (index, sample) in sample::events(SEED, RATE * (WARM_UP + MEASURED)).enumerate() {
        if index % 50 == 0 {
            sleep(Duration::from_secs_f64(index as f64 / RATE as f64).saturating_sub(started.elapsed()));
        }
        let is_watched = index % WATCH_EVERY == 0 && !sample.is_resend && index as u64 >= RATE * WARM_UP;
        let watched = Box::new(is_watched.then_some((sample.table, sample.message_id)));
        let record = BaseRecord::with_opaque_to(topic, watched).key(&sample.user_id).payload(&sample.json);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    ensure!(started.elapsed().as_secs() <= WARM_UP + MEASURED + 1, "the producer could not keep its rate");
    Ok(producer.flush(PATIENCE)?)
}

/// Seconds from acknowledged to found by a query, sorted.
fn latencies(bench: &Bench, pipeline: &Pipeline) -> Result<Vec<f64>> {
    let producer: ThreadedProducer<_> = bench.producer_config().create_with_context(Acknowledged::default())?;
    let mut psql = Service(bench.psql_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (mut queries, answers) = (psql.0.stdin.take().context("no input")?, psql.0.stdout.take().context("no output")?);
    let (mut answers, mut seconds) = (BufReader::new(answers).lines().map_while(Result::ok), Vec::new());
    writeln!(queries, "SET enable_seqscan = off; SET jit = off;")?;
    std::thread::scope(|scope| {
        let producing = scope.spawn(|| produce(&producer, &format!("{}.events", bench.name)));
        loop {
            sleep(POLL);
            let (finished, waiting) =
                (producing.is_finished(), || producer.context().0.lock().map_err(|_| anyhow!("poisoned")));
            let mut by_table = HashMap::<_, Vec<_>>::new();
            for (id, (table, since)) in waiting()?.iter() {
                ensure!(since.elapsed() < PATIENCE, "an event has not arrived in a minute");
                by_table.entry(*table).or_default().push(id.clone());
            }
            if by_table.is_empty() && finished {
                return producing.join().map_err(|_| anyhow!("the producer panicked"))?;
            }
            for (table, ids) in by_table {
                writeln!(
                    queries,
                    "SELECT id FROM {}.{table} WHERE id = ANY ('{{{}}}');",
                    pipeline.name,
                    ids.join(",")
                )?;
            }
            writeln!(queries, "\\echo end")?;
            for id in answers.by_ref().take_while(|line| line != "end") {
                seconds.extend(waiting()?.remove(&id).map(|(_, since)| since.elapsed().as_secs_f64()));
            }
        }
    })?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds)
}

fn freshness_and_idling(bench: &Bench, report: &mut Report) -> Result<()> {
    let top = format!("sources: {{web: {{}}}}\nstaging: {{every: {EVERY}}}");
    let pipeline = bench.pipeline_with(&bench.kafka, &top, &format!("schedule: {{every: {EVERY}}}"))?;
    pipeline.drain("run")?;
    let service = Service(pipeline.transload(&["run"])?.spawn()?);
    let seconds = latencies(bench, &pipeline)?;
    let percentile = |percent| seconds.get(seconds.len() * percent / 100).copied().context("no event was watched");
    report.row("Acknowledged to queryable at 5,000 events a second, median, s", &[percentile(50)?], Target::None);
    report.row("The same, p99", &[percentile(99)?], Target::Under(0.8));
    sleep(Duration::from_secs(5));
    pipeline.verify(RATE * (WARM_UP + MEASURED))?;

    // A connection that is opened, or that runs a statement, shows a later time than this.
    let (before, since) = (service.cpu_seconds()?, bench.psql("SELECT now()")?);
    let (started, mut statements) = (Instant::now(), 0.0_f64);
    while started.elapsed() < IDLE_TIME {
        // Sooner than an idle connection is closed.
        sleep(Duration::from_secs(5));
        let used = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'transload' AND state_change > '{since}'"
        );
        statements = statements.max(bench.psql(&used)?.parse()?);
    }
    let share = 100.0 * (service.cpu_seconds()? - before) / started.elapsed().as_secs_f64();
    report.row("Idle `run`, percent of a core", &[share], Target::Under(1.0));
    report.row("Warehouse connections used while idle", &[statements], Target::Under(1.0));
    Ok(())
}

pub fn peaks(pipeline: &Pipeline, case: &str, report: &mut Report) -> Result<()> {
    for (service, limit) in [("stager", 300.0), ("uploader", 500.0)] {
        let usage = pipeline.drain(service)?;
        report.row(&format!("Peak MiB of the {service}, {case}"), &[usage.peak_mebibytes], Target::Under(limit));
        report.row("Its seconds", &[usage.wall_seconds], Target::None);
    }
    Ok(())
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    freshness_and_idling(bench, report)?;
    let mut wide = Bench::new(&options.services)?;
    wide.partitions = 64;
    wide.send(0, options.events)?;
    let pipeline = wide.pipeline()?;
    peaks(&pipeline, &format!("{} events behind on 64 partitions", options.events), report)?;
    pipeline.verify(options.events)
}
