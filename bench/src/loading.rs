//! From a backlog in Kafka to deduplicated PostgreSQL tables: Transload beside its floors and its peers.

use anyhow::Result;

use crate::peers::{self, Peer};
use crate::pipeline::{Bench, Usage};
use crate::report::{Report, Target};
use crate::workloads::Workload;
use crate::{Options, avro, floors};

/// So many events are enough for the floors that work from memory.
const IN_MEMORY: u64 = 200_000;

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    options.workloads.iter().try_for_each(|&workload| {
        let mut bench = Bench::new(&bench.services)?;
        bench.workload = workload;
        one_workload(&bench, options, report)
    })
}

/// One figure for each run.
#[derive(Default)]
struct Runs {
    parsed: Vec<f64>,
    sonic: Vec<f64>,
    read: Vec<f64>,
    staged: Vec<f64>,
    staged_bytes: Vec<f64>,
    copied: [Vec<f64>; 2],
    ours: Vec<Usage>,
    /// Each with the seconds of its start-up.
    peers: [Vec<(Usage, f64)>; 2],
}

fn one_workload(bench: &Bench, options: &Options, report: &mut Report) -> Result<()> {
    let (workload, name) = (bench.workload, format!("{:?}", bench.workload));
    let events = if workload == Workload::Duplicates { options.events / 2 } else { options.events };
    let (deliveries, in_memory) = (workload.deliveries(events), events.min(IN_MEMORY));
    let schema = match workload {
        Workload::Avro => Some(avro::send(bench, events)?),
        _ => bench.send(0, events).map(|_| None)?,
    };
    let pipeline = || schema.as_ref().map_or_else(|| bench.pipeline(), |schema| avro::pipeline(bench, schema));
    let topic = format!("{}.{}", bench.name, if schema.is_some() { "avro" } else { "events" });
    // The peers' programs read JSON.
    let peer_runs = if schema.is_some() { 0 } else { options.peer_runs };

    let (mut runs, count) = (Runs::default(), deliveries as f64);
    for run in 0..options.runs {
        runs.parsed.push(floors::parse_rate(workload, in_memory)?);
        runs.sonic.push(floors::sonic_rate(workload, in_memory)?);
        runs.read.push(count / floors::reading(bench, &topic, deliveries)?.cpu_seconds);
        let staging = pipeline()?;
        runs.staged.push(count / staging.drain("stager")?.cpu_seconds);
        runs.staged_bytes.push(staging.staged_bytes()? as f64 / count);
        drop(staging);

        let whole = pipeline()?;
        bench.psql("CHECKPOINT")?;
        runs.ours.push(whole.drain("run")?);
        whole.verify(events)?;
        runs.copied
            .iter_mut()
            .zip(floors::copy_seconds(bench, &whole)?)
            .for_each(|(all, seconds)| all.push(count / seconds));
        drop(whole);
        for (peer, all) in Peer::ALL.into_iter().zip(&mut runs.peers).filter(|_| run < peer_runs) {
            all.push(peer.run(bench, &topic, events)?);
        }
    }
    if peer_runs > 0 {
        peers::clean(bench, &topic)?;
    }
    runs.report(&name, workload, count, floors::gzipped_bytes_per_event(workload, in_memory)?, report);
    Ok(())
}

impl Runs {
    fn report(&self, name: &str, workload: Workload, count: f64, gzipped: f64, report: &mut Report) {
        let browser = |target| if workload == Workload::Browser { target } else { Target::None };
        let of = |what: &str| format!("{name}: {what}");
        report.row(&of("`serde_json` parsing only, events a second"), &self.parsed, Target::None);
        report.row(&of("sonic-rs parsing only, events a second"), &self.sonic, Target::None);
        report.row(&of("a consumer that only reads, events per CPU-second"), &self.read, Target::None);
        report.row(&of("stager, events per CPU-second"), &self.staged, Target::None);
        let [against_parsing, against_psql] = match workload {
            Workload::Browser => [Target::AtLeast(1.4), Target::AtLeast(1.1)],
            Workload::Small => [Target::AtLeast(0.7), Target::AtLeast(1.0)],
            Workload::Wide => [Target::AtLeast(0.8), Target::AtLeast(0.7)],
            Workload::Duplicates => [Target::None, Target::AtLeast(0.9)],
            Workload::Avro => [Target::None, Target::None],
        };
        report.ratio(&of("stager against `serde_json`"), &self.staged, &self.parsed, against_parsing);
        report.row(&of("staging bytes per event"), &self.staged_bytes, Target::None);
        let gzipped = vec![gzipped; self.staged_bytes.len()];
        report.ratio(
            &of("staging bytes against gzipped JSON"),
            &self.staged_bytes,
            &gzipped,
            browser(Target::Under(0.75)),
        );

        let rates = Vec::from_iter(self.ours.iter().map(|usage| count / usage.wall_seconds));
        report.usage(&of("Transload"), &Vec::from_iter(&self.ours));
        report.row(&of("`run --drain`, events a second"), &rates, Target::None);
        report.ratio(&of("`run --drain` against one `psql`"), &rates, &self.copied[0], against_psql);
        report.ratio(&of("`run --drain` against two"), &rates, &self.copied[1], Target::None);
        for (peer, runs) in Peer::ALL.into_iter().zip(&self.peers).filter(|(_, runs)| !runs.is_empty()) {
            let (theirs, called) = (Vec::from_iter(runs.iter().map(|(usage, _)| usage)), peer.name());
            report.usage(&of(called), &theirs);
            let ours = |figure: fn(&Usage) -> f64| Vec::from_iter(self.ours.iter().map(figure));
            // Its start-up is left out, and ours is not.
            let working = Vec::from_iter(runs.iter().map(|(usage, start_up)| usage.wall_seconds - start_up));
            let cpu = Vec::from_iter(theirs.iter().map(|usage| usage.cpu_seconds));
            let (speed, own_cpu) = match peer {
                Peer::Dlt => (Target::None, Target::None),
                Peer::Connect => (Target::AtLeast(3.0), Target::Under(0.1)),
            };
            report.ratio(
                &of(&format!("times as fast as {called}")),
                &working,
                &ours(|usage| usage.wall_seconds),
                browser(speed),
            );
            report.ratio(
                &of(&format!("own CPU per event against {called}'s")),
                &ours(|usage| usage.cpu_seconds),
                &cpu,
                browser(own_cpu),
            );
        }
    }
}
