//! librdkafka's in-process broker, for trying things out. It lives in memory, keeps only the last
//! 5 MB or so of a partition, and ignores offsets sent in a transaction.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;

use super::cluster::{Cluster, embedded_address_file};
use super::logs::LastError;
use super::native;
use crate::config::Kafka;

/// How long a new group waits for further members. The broker's own default is 3 seconds, and one process has no more.
const JOIN_DELAY: Duration = Duration::from_millis(10);

/// The broker runs until this is dropped.
pub struct Embedded {
    pub cluster: Cluster,
    /// The client inside which the broker runs.
    host: BaseConsumer<LastError>,
    topics: BTreeSet<String>,
    /// Holds the broker's address, and is locked for as long as that is good.
    address: File,
}

fn broker_of(host: &BaseConsumer<LastError>) -> Result<MockCluster<'_, LastError>> {
    host.client().mock_cluster().context("cannot start the in-memory broker")
}

impl Embedded {
    /// It has our own two topics, and the `others`.
    pub fn start(settings: &Kafka, others: impl IntoIterator<Item = String>) -> Result<Self> {
        let path = embedded_address_file(settings);
        let address = fs::create_dir_all(&settings.data_dir)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .with_context(|| {
                format!("cannot write in {}; set data_dir to a folder of yours", settings.data_dir.display())
            })?;
        address.try_lock().ok().context("another `transload run` is using this data_dir; stop it first")?;
        address.set_len(0)?;

        let mut config = ClientConfig::new();
        config.set("test.mock.num.brokers", "1").set("enable.metrics.push", "false");
        let host: BaseConsumer<_> = config.create_with_context(LastError::default())?;
        native::set_join_delay(host.client(), JOIN_DELAY);
        let cluster = Cluster::of_embedded(settings, broker_of(&host)?.bootstrap_servers());
        let mut embedded = Self { cluster, host, topics: BTreeSet::new(), address };
        embedded.add_topics([settings.events_topic(), settings.notices_topic()].into_iter().chain(others))?;
        embedded.address.write_all(embedded.cluster.brokers().as_bytes())?;
        tracing::warn!("kafka.brokers is not set: using an in-memory broker, which is for trying things out");
        Ok(embedded)
    }

    /// Creates those that it lacks.
    pub fn add_topics(&mut self, topics: impl IntoIterator<Item = String>) -> Result<()> {
        for topic in topics.into_iter().filter(|topic| self.topics.insert(topic.clone())) {
            let created = broker_of(&self.host)?.create_topic(&topic, self.cluster.settings.partitions.into(), 1);
            created.with_context(|| format!("cannot create the topic {topic} in the in-memory broker"))?;
        }
        Ok(())
    }
}
