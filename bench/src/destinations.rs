//! What ten destinations cost one stager, and what they could save if they read and parsed each event only once.

use anyhow::{Context, Result, ensure};

use crate::pipeline::{Bench, Usage};
use crate::report::{Report, Target};
use crate::{Options, floors};

const DESTINATIONS: usize = 10;
const EVENTS: u64 = 200_000;

fn stage(bench: &Bench, destinations: usize) -> Result<Usage> {
    let pipeline = bench.pipeline()?;
    let file = pipeline.folder().join("transload.yaml");
    let more = (1..destinations).map(|number| format!("d{number}: {{type: sqlite, url: 'sqlite://{number}.db'}}, "));
    let all = format!("destinations: {{{}", String::from_iter(more));
    std::fs::write(&file, std::fs::read_to_string(&file)?.replace("destinations: {", &all))?;
    let usage = pipeline.drain("stager")?;
    let waiting = pipeline.counts()?["waiting"].as_u64().context("`status` has no count")?;
    ensure!(waiting == bench.workload.deliveries(EVENTS), "not every event was staged");
    Ok(usage)
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    let deliveries = bench.send(0, EVENTS)?;
    let [mut one, mut all, mut peaks, mut shares] = [const { Vec::new() }; 4];
    for _ in 0..options.runs {
        one.push(stage(bench, 1)?.cpu_seconds);
        let usage = stage(bench, DESTINATIONS)?;
        // Mapping depends on the destination, so only these two steps could be shared.
        let reading = floors::reading(bench, &format!("{}.events", bench.name), deliveries)?.cpu_seconds;
        let parsing = deliveries as f64 / floors::sonic_rate(bench.workload, EVENTS)?;
        shares.push((DESTINATIONS - 1) as f64 * (reading + parsing) / usage.cpu_seconds);
        all.push(usage.cpu_seconds);
        peaks.push(usage.peak_mebibytes);
    }
    report.ratio("Stager's CPU for ten destinations, against one", &all, &one, Target::None);
    report.row("Its peak MiB", &peaks, Target::None);
    report.row("The share of that CPU which reading and parsing once would save", &shares, Target::None);
    Ok(())
}
