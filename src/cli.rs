//! The commands and their arguments.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(
    name = "transload",
    version,
    about,
    after_help = "Exit codes: 0 done, 1 the work failed, 2 bad arguments or config."
)]
pub struct Cli {
    /// The config file [default: transload.yaml, if there is one]
    #[arg(long, short, global = true, env = "TRANSLOAD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run sample events, or a file of your own, through the whole pipeline, with no server
    Demo {
        /// A file of events, a folder or a bucket prefix of them, or `-` for standard input
        file: Option<PathBuf>,
    },
    /// Write a commented config to start from
    Init,
    /// Check the config, and every connection and its permissions
    Check,
    /// Run all services in one process
    Run(Service),
    /// Take events from SDKs over HTTP
    Ingest,
    /// Turn the events topic into staging files and notices
    Stager(Service),
    /// Load staging files into the warehouses
    Uploader(Service),
    /// Produce a file of events to Kafka
    Send {
        /// A file of events, a folder or a bucket prefix of them, or `-` for standard input
        file: PathBuf,
        /// The source's id; optional when there is only one
        #[arg(long, value_name = "ID")]
        source: Option<String>,
    },
    /// Print the rows that each line of standard input becomes; needs no config
    Map {
        /// postgres, redshift, snowflake, bigquery, clickhouse, mssql, synapse, deltalake, datalake, mysql or sqlite
        #[arg(long, value_name = "NAME")]
        warehouse: String,
        /// Mapping options and `source_category`, such as '{"skip_tracks_table": true}'
        #[arg(long, value_name = "JSON", default_value = "{}")]
        options: String,
        /// A JavaScript transformation to run first
        #[arg(long, value_name = "FILE")]
        transform: Option<PathBuf>,
        /// The source's id, as the script sees it
        #[arg(long, value_name = "ID", default_value = "map")]
        source: String,
    },
    /// Run a query on a destination
    Sql {
        destination: String,
        #[arg(allow_hyphen_values = true)]
        query: String,
    },
    /// Show what has become of the events of each destination
    Status,
}

#[derive(Args)]
pub struct Service {
    /// Do all that is waiting now, whatever the schedule, and exit
    #[arg(long)]
    pub drain: bool,
}
