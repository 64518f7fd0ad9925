//! The `transload` binary: arguments and wiring.

mod allocator;
mod cli;
mod commands;
mod output;

use std::process::ExitCode;

use clap::Parser;
use transload_platform::config::UsageError;

#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    allocator::limit_heaps();
    // So that OpenSSL does not tear itself down at exit, under threads that are still ending.
    openssl_sys::init();
    let cli = cli::Cli::parse();
    let quiet = matches!(cli.command, cli::Command::Demo { .. });
    transload_platform::terminal::init_logs(if quiet { "warn" } else { "info" });
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(commands::run(cli));
        // A Kafka client that cannot reach its broker would take long to close.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}
