//! Measures Transload beside its floors and its peers in one run. `docs/performance.md` has the method and the figures.

mod avro;
mod changes;
mod console;
mod cost;
mod destinations;
mod extremes;
mod floors;
mod growth;
mod iceberg;
mod ingest;
mod lakes;
mod loading;
mod operating;
mod peers;
mod pipeline;
mod protobuf;
mod records;
mod report;
mod scaling;
mod shapes;
mod simulation;
#[path = "../../tests/support/sink.rs"]
mod sink;
mod small_uploads;
#[path = "../../tests/support/statements.rs"]
mod statements;
mod syncs;
mod tenants;
mod updates;
mod upkeep;
mod uploads;
mod warehouses;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use pipeline::Bench;
use report::Report;
use workloads::Workload;

const SEED: u64 = 7;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Kafka to PostgreSQL, beside the floors, dlt and Kafka Connect
    Loading,
    /// Ten times the backlog, and two stagers
    Scaling,
    /// Events that each have a new name and a new key
    Flood,
    /// The same events in few namespaces and in many
    Tenants,
    /// Sparse rows, very large events, many tables and long histories
    Extremes,
    /// The statements and bucket requests of an upload of a few events
    SmallUploads,
    /// One stager for ten destinations
    Destinations,
    /// The console with a long history, and the cost of a tail
    Console,
    /// The HTTP API
    Ingest,
    /// Staging with a script, and from Avro
    Shapes,
    /// Staging the same records as JSON, Avro and Protobuf
    Records,
    /// Debezium's changes to PostgreSQL, beside its JDBC sink
    Changes,
    /// Latency, memory at scale, and idle cost
    Operating,
    /// The uploader into MySQL and ClickHouse
    Warehouses,
    /// Kafka to a local lake, beside DuckDB, and writing load files
    Lakes,
    /// Kafka to Iceberg, beside plain Parquet and Apache's sink
    Iceberg,
    /// Updates to 1% of a keyed Iceberg table
    Updates,
    /// The requests and bytes of a small upload, as a lake grows
    Upkeep,
    /// Seeded simulations of the lakes' protocols
    Simulation,
    /// Statements and bills of the cloud warehouses, on their stand-ins
    Cost,
    /// Reverse ETL from PostgreSQL
    Syncs,
}

#[derive(Parser)]
#[command(about)]
struct Options {
    /// What to measure
    #[arg(default_values = ["loading", "scaling", "flood", "tenants", "extremes", "small-uploads", "destinations", "console", "ingest", "shapes", "records", "changes", "operating", "warehouses", "lakes", "iceberg", "updates", "upkeep", "simulation", "cost", "syncs"])]
    parts: Vec<Part>,
    /// Distinct events in the backlog
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// How often to repeat the timed runs; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// In how many of those runs the peers take part; 0 leaves them out
    #[arg(long, default_value_t = 3)]
    peer_runs: u32,
    /// For `loading`
    #[arg(long, value_delimiter = ',', default_value = "browser,small,wide,avro,duplicates")]
    workloads: Vec<Workload>,
    /// For `updates`: the rows of each table
    #[arg(long, value_delimiter = ',', default_value = "1000000,10000000")]
    #[arg(value_parser = clap::value_parser!(u32).range(100..))]
    rows: Vec<u32>,
    /// A sync's memory is measured again on a model so many times as large; 0 leaves that out
    #[arg(long, default_value_t = 10)]
    larger: u64,
    /// For `upkeep`: after how many uploads the cost is measured again
    #[arg(long, default_value_t = 3000)]
    uploads: u64,
    /// For `simulation`: how many seeds plain Parquet gets. Iceberg gets a quarter, and Delta a fiftieth
    #[arg(long, default_value_t = 2000)]
    seeds: u64,
    /// For `simulation`: the seed to start from
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    /// The path of tests/services
    #[arg(long)]
    services: PathBuf,
}

fn main() -> Result<()> {
    if let Ok(task) = std::env::var(floors::READ) {
        return floors::only_read(&task);
    }
    let (options, mut report) = (Options::parse(), Report::start());
    for part in &options.parts {
        let measure = match part {
            Part::Loading => loading::measure,
            Part::Scaling => scaling::backlog,
            Part::Flood => scaling::flood,
            Part::Tenants => tenants::measure,
            Part::Extremes => extremes::measure,
            Part::SmallUploads => small_uploads::measure,
            Part::Destinations => destinations::measure,
            Part::Console => console::measure,
            Part::Ingest => ingest::measure,
            Part::Shapes => shapes::measure,
            Part::Records => records::measure,
            Part::Changes => changes::measure,
            Part::Operating => operating::measure,
            Part::Warehouses => warehouses::measure,
            Part::Lakes => lakes::measure,
            Part::Iceberg => iceberg::measure,
            Part::Updates => updates::measure,
            Part::Syncs => syncs::measure,
            // These need no Kafka.
            Part::Cost => {
                cost::measure(&options, &mut report)?;
                continue;
            }
            Part::Upkeep => {
                upkeep::measure(&options, &mut report)?;
                continue;
            }
            Part::Simulation => {
                simulation::measure(&options, &mut report)?;
                continue;
            }
        };
        measure(&Bench::new(&options.services)?, &options, &mut report)?;
    }
    report.finish()
}
