//! Measures Transload beside two floors in one run. `docs/performance.md` has the method and the figures.

mod floors;
mod pipeline;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use pipeline::{Bench, Usage};

const SEED: u64 = 7;
const MIB: f64 = (1 << 20) as f64;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// Distinct events in the backlog; 1% more are sent as resends
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// How often to repeat the timed runs; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Memory is measured again on a backlog so many times as large; 0 leaves that out
    #[arg(long, default_value_t = 5)]
    larger: u64,
    /// The path of tests/services
    #[arg(long)]
    services: PathBuf,
}

/// The median, and the range that it comes from.
fn spread(mut values: Vec<f64>, decimals: usize) -> (f64, String) {
    values.sort_by(f64::total_cmp);
    let (low, median, high) = (values[0], values[values.len() / 2], values[values.len() - 1]);
    (median, format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})"))
}

/// Stages and loads a backlog in separate processes.
fn memory(bench: &Bench, events: u64) -> Result<[Usage; 2]> {
    let pipeline = bench.pipeline()?;
    let usage = [pipeline.drain("stager")?, pipeline.drain("uploader")?];
    pipeline.verify(events)?;
    Ok(usage)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let bench = Bench::new(&options.services)?;
    eprintln!("sending {} events", options.events);
    let (deliveries, json_bytes) = bench.send(0, options.events)?;
    let per = |seconds: f64| deliveries as f64 / seconds;

    let [mut parse, mut stage, mut copy, mut load, mut staged_bytes] = [const { Vec::new() }; 5];
    for run in 1..=options.runs {
        eprintln!("run {run} of {}", options.runs);
        parse.push(floors::parse_rate(options.events.min(300_000))?);
        let staging = bench.pipeline()?;
        stage.push(per(staging.drain("stager")?.cpu_seconds));
        staged_bytes.push(staging.staged_bytes()? as f64 / deliveries as f64);

        let whole = bench.pipeline()?;
        bench.psql("CHECKPOINT")?;
        load.push(per(whole.drain("run")?.wall_seconds));
        whole.verify(options.events)?;
        copy.push(per(floors::copy_seconds(&bench, &whole)?));
    }
    let ratios =
        |ours: &[f64], floor: &[f64]| spread(ours.iter().zip(floor).map(|(ours, floor)| ours / floor).collect(), 2);
    let (stage_ratio, load_ratio) = (ratios(&stage, &parse), ratios(&load, &copy));

    println!(
        "{deliveries} deliveries of {} bytes on average, each figure from {} runs\n",
        json_bytes / deliveries,
        options.runs
    );
    println!("| Measure | Result | Target |\n|---|---|---|");
    let mut met = true;
    let mut row = |name: &str, result: &str, target: &str, holds: bool| {
        println!("| {name} | {result} | {target}{} |", if holds { "" } else { ": MISSED" });
        met &= holds;
    };
    row("`serde_json` parsing only, events per second", &spread(parse, 0).1, "", true);
    row("Stager, events per CPU-second", &spread(stage, 0).1, "", true);
    row("Stager against parsing", &stage_ratio.1, "0.6 or more", stage_ratio.0 >= 0.6);
    row("One `psql` copying CSV, events per second", &spread(copy, 0).1, "", true);
    row("`run --drain`, events per second", &spread(load, 0).1, "", true);
    row("`run --drain` against `psql`", &load_ratio.1, "0.5 or more", load_ratio.0 >= 0.5);
    row("Staging bytes per event", &spread(staged_bytes, 0).1, "", true);

    let mut sent = options.events;
    for events in
        [options.events, options.events * options.larger].into_iter().filter(|&events| events >= options.events)
    {
        bench.send(sent, events)?;
        sent = events;
        for ((name, limit), usage) in [("Stager", 300.0), ("Uploader", 500.0)].into_iter().zip(memory(&bench, events)?)
        {
            let peak = usage.peak_bytes as f64 / MIB;
            let result = format!("{peak:.0} MiB, in {:.1} s ({:.1} s of CPU)", usage.wall_seconds, usage.cpu_seconds);
            row(
                &format!("{name}'s peak memory, {events} events"),
                &result,
                &format!("under {limit} MiB"),
                peak < limit,
            );
        }
    }
    ensure!(met, "a target was missed");
    Ok(())
}
