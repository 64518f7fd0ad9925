//! From a backlog in Kafka to deduplicated PostgreSQL tables.

use anyhow::Result;

use crate::pipeline::Bench;
use crate::report::{Report, Target};
use crate::{Options, floors};

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    let deliveries = bench.send(0, options.events)? as f64;
    let [mut parse, mut stage, mut copy, mut load, mut staged_bytes] = [const { Vec::new() }; 5];
    for _ in 0..options.runs {
        parse.push(floors::parse_rate(options.events.min(300_000))?);
        let staging = bench.pipeline()?;
        stage.push(deliveries / staging.drain("stager")?.cpu_seconds);
        staged_bytes.push(staging.staged_bytes()? as f64 / deliveries);

        let whole = bench.pipeline()?;
        bench.psql("CHECKPOINT")?;
        load.push(deliveries / whole.drain("run")?.wall_seconds);
        whole.verify(options.events)?;
        copy.push(deliveries / floors::copy_seconds(bench, &whole)?);
    }
    report.row("`serde_json` parsing only, events a second", &parse, Target::None);
    report.row("Stager, events per CPU-second", &stage, Target::None);
    report.ratio("Stager against parsing", &stage, &parse, Target::AtLeast(0.6));
    report.row("One `psql` copying CSV, events a second", &copy, Target::None);
    report.row("`run --drain`, events a second", &load, Target::None);
    report.ratio("`run --drain` against `psql`", &load, &copy, Target::AtLeast(0.5));
    report.row("Staging bytes per event", &staged_bytes, Target::None);

    let mut sent = options.events;
    for events in [options.events, options.events * options.larger].into_iter().filter(|&events| events > 0) {
        bench.send(std::mem::replace(&mut sent, events), events)?;
        let pipeline = bench.pipeline()?;
        for (service, limit) in [("stager", 300.0), ("uploader", 500.0)] {
            let peak = pipeline.drain(service)?.peak_mebibytes;
            report.row(&format!("Peak MiB of the {service}, {events} events"), &[peak], Target::Under(limit));
        }
        pipeline.verify(events)?;
    }
    Ok(())
}
