//! Where every event is: not yet staged, waiting, or settled.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use transload_ledger::{Events, Ledger, Totals};
use transload_platform::config::Config;
use transload_platform::kafka::{Cluster, Offsets};
use transload_schemas::notice::Notice;
use transload_schemas::time;

const KAFKA_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct Status {
    pub destinations: BTreeMap<String, DestinationStatus>,
}

#[derive(Debug, Serialize)]
pub struct DestinationStatus {
    pub events: Events,
    pub oldest_waiting_seconds: Option<f64>,
    /// Offsets in Kafka that are not staged yet; unknown if Kafka does not answer.
    pub lag: Option<i64>,
    pub failures: Vec<FailureStatus>,
}

#[derive(Debug, Serialize)]
pub struct FailureStatus {
    pub namespace: String,
    pub state: &'static str,
    pub attempts: u32,
    pub retry_at: String,
    pub error: String,
}

/// Asks the ledger and Kafka, and never a warehouse. Without Kafka, it reports what the ledger knows.
pub async fn status(config: &Config, ledger: &Ledger) -> Result<Status> {
    let (mut lags, mut uncopied) = Default::default();
    if let Ok(cluster) = Cluster::new(config) {
        let (config, copied) = (config.clone(), ledger.next_offsets().await?);
        match tokio::task::spawn_blocking(move || ask_kafka(&config, &cluster.with_timeout(KAFKA_TIMEOUT), &copied))
            .await?
        {
            Ok(answer) => (lags, uncopied) = answer,
            Err(error) => tracing::warn!("{error:#}; showing only what the uploaders have seen"),
        }
    }
    let (totals, histories) = (totals(ledger, &uncopied).await?, ledger.histories().await?);
    let destinations = config.destinations.keys().map(|name| {
        let Totals { events, oldest_waiting } = totals.get(name).copied().unwrap_or_default();
        let failures =
            histories.iter().filter(|(target, _)| target.destination == *name).filter_map(|(target, history)| {
                let failure = history.failure.as_ref()?;
                Some(FailureStatus {
                    namespace: target.namespace.clone(),
                    state: failure.state(),
                    attempts: failure.attempts,
                    retry_at: time::format(failure.retry_at / 1000 * 1000),
                    error: failure.error.clone(),
                })
            });
        let age = |since: i64| (transload_platform::now().saturating_sub(since).max(0) / 1000) as f64 / 1000.0;
        let (oldest_waiting_seconds, lag) = (oldest_waiting.map(age), lags.get(name).copied());
        (name.clone(), DestinationStatus { events, oldest_waiting_seconds, lag, failures: failures.collect() })
    });
    Ok(Status { destinations: destinations.collect() })
}

/// Each destination's lag, and the notices that no uploader has copied yet. In that order, so that an
/// event staged meanwhile shows in one or both, and never in neither.
fn ask_kafka(
    config: &Config,
    cluster: &Cluster,
    copied: &BTreeMap<i32, i64>,
) -> Result<(BTreeMap<String, i64>, Vec<Notice>)> {
    let mut lags = BTreeMap::new();
    for (name, destination) in &config.destinations {
        let marks = cluster.watermarks(&Vec::from_iter(config.topics_of(destination)))?;
        lags.insert(name.clone(), marks.left(&cluster.committed(&cluster.settings.stager_group(name), &marks)?));
    }
    let topic = cluster.settings.notices_topic();
    let from: Offsets = copied.iter().map(|(&partition, &offset)| ((topic.clone(), partition), offset)).collect();
    let (mut notices, mut seen) = (Vec::new(), HashSet::new());
    cluster.peek(&topic, &from, |bytes| {
        let notice = Notice::decode(bytes).ok().filter(|notice| seen.insert(notice.id.clone()));
        notices.extend(notice.map(|notice| Notice { file: None, offsets: Vec::new(), ..notice }));
    })?;
    Ok((lags, notices))
}

async fn totals(ledger: &Ledger, uncopied: &[Notice]) -> Result<BTreeMap<String, Totals>> {
    let mut new: Vec<_> = uncopied.iter().collect();
    // An uploader may copy one of them while we look, so look until none has been.
    loop {
        let (mut totals, before) = (ledger.totals().await?, std::mem::take(&mut new));
        for &notice in &before {
            if !ledger.has_file(&notice.id).await? {
                new.push(notice);
            }
        }
        if new.len() == before.len() {
            new.iter().for_each(|notice| totals.entry(notice.destination.clone()).or_default().add_staged(notice));
            return Ok(totals);
        }
    }
}
