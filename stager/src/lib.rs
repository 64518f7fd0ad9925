//! Turns the events topic into staging files, and announces them on the notices topic.
//!
//! Files are written first. One Kafka transaction then holds their notices and the consumed offsets,
//! so a crash leaves at most a file that nobody has heard of.

mod buffers;
mod flush;
mod routes;
mod worker;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use transload_platform::admin::Health;
use transload_platform::config::Config;
use transload_platform::kafka::Cluster;

/// What the stagers of one process share.
#[derive(Clone)]
pub struct Stagers {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub health: Health,
    pub stop: CancellationToken,
    /// Stage what the topics hold now, and then return.
    pub drain: bool,
}

impl Stagers {
    /// Runs a stager for each destination until stopped or drained. Only a drain gives up on a
    /// destination; the reasons are returned.
    pub async fn run(self) -> Vec<anyhow::Error> {
        let destinations = self.config.destinations.iter();
        let names: Vec<_> =
            destinations.filter(|(_, to)| self.config.sources_of(to).next().is_some()).map(|(name, _)| name).collect();
        let budget = self.config.staging.max_size / names.len().max(1);
        let workers = names.into_iter().map(|name| {
            let (stagers, destination) = (self.clone(), name.clone());
            async move {
                let worker = tokio::task::spawn_blocking(move || worker::run(&stagers, &destination, budget));
                let result: Result<()> = async { worker.await? }.await;
                result.with_context(|| format!("cannot stage events for {name}")).err()
            }
        });
        futures::future::join_all(workers).await.into_iter().flatten().collect()
    }
}
