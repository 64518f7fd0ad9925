//! The settings that every client of the cluster gets.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use transload_schemas::paths::Tag;

use super::closing::Client;
use super::login::{self, is_login_property};
use super::logs::{LastError, Observer};
use crate::config::{self, UsageError};

/// How long a request may take before the brokers count as unreachable.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// How long a member may go without polling before its group goes on without it. A rebalance waits as long for it.
pub(super) const POLL_LIMIT: Duration = Duration::from_secs(60);
const INSTANCE_ID: &str = "group.instance.id";
/// Under the consumer protocol the brokers decide these, and librdkafka refuses them.
const OF_THE_BROKERS: [&str; 3] = ["partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms"];
/// Azure's Event Hubs drops a connection that has been idle for four minutes, and says nothing. See
/// <https://learn.microsoft.com/azure/event-hubs/apache-kafka-configurations>.
const EVENT_HUBS: [(&str, &str); 2] = [("socket.keepalive.enable", "true"), ("connections.max.idle.ms", "180000")];

/// A Kafka cluster, and the names and settings that we use on it.
#[derive(Clone)]
pub struct Cluster {
    pub settings: config::Kafka,
    pub(super) brokers: String,
    pub(super) embedded: bool,
    pub(super) timeout: Duration,
}

impl Cluster {
    /// The configured brokers, or else the embedded one of a `transload run` that shares the `data_dir`.
    pub fn new(settings: &config::Kafka) -> Result<Self, UsageError> {
        match &settings.brokers {
            Some(brokers) => {
                login::set_up(settings);
                Ok(Self { settings: settings.clone(), brokers: brokers.clone(), embedded: false, timeout: TIMEOUT })
            }
            None => {
                let fix = "set it, or start `transload run`, which has a broker for trying things out";
                Self::find_embedded(settings).ok_or_else(|| UsageError(format!("kafka.brokers is not set; {fix}")))
            }
        }
    }

    /// Fails if no client can be made with these settings, as when a certificate is missing. It connects to nothing.
    pub fn check_settings(settings: &config::Kafka) -> Result<()> {
        if settings.brokers.is_none() {
            return Ok(());
        }
        let nowhere = Self { settings: settings.clone(), brokers: String::new(), embedded: false, timeout: TIMEOUT };
        let mut config = nowhere.client_config(&[]);
        config.remove("bootstrap.servers").remove(INSTANCE_ID);
        let client: Result<BaseConsumer<_>, _> = config.create_with_context(LastError::default());
        client.map(drop).map_err(|error| Self::setup_failure(&error))
    }

    pub(super) fn of_embedded(settings: &config::Kafka, brokers: String) -> Self {
        let settings =
            config::Kafka { transactions: false, properties: Default::default(), msk_iam: None, ..settings.clone() };
        Self { settings, brokers, embedded: true, timeout: TIMEOUT }
    }

    /// The embedded broker of a running process.
    fn find_embedded(settings: &config::Kafka) -> Option<Self> {
        let path = embedded_address_file(settings);
        let running = matches!(File::open(&path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        let brokers = fs::read_to_string(path).ok().filter(|brokers| running && !brokers.is_empty())?;
        Some(Self::of_embedded(settings, brokers))
    }

    /// The same brokers, with the login and the other settings of a config that has been reloaded.
    pub fn with_settings(self, settings: &config::Kafka) -> Self {
        if self.embedded {
            return Self::of_embedded(settings, self.brokers);
        }
        login::set_up(settings);
        Self { settings: settings.clone(), ..self }
    }

    /// For questions that are not worth a long wait.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a process that runs beside a service with the same config, whose static membership it must not take.
    pub fn as_visitor(mut self) -> Self {
        self.settings.properties.remove(INSTANCE_ID);
        self
    }

    /// What marks this pipeline's staging files.
    pub fn tag(&self) -> Tag {
        Tag::new(if self.embedded { "" } else { &self.brokers }, &self.settings.notices_topic())
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// The embedded broker has no transactions and keeps only the last few megabytes of a partition.
    pub fn is_embedded(&self) -> bool {
        self.embedded
    }

    fn is_event_hubs(&self) -> bool {
        self.brokers.contains(".servicebus.")
    }

    /// That of KIP-848.
    fn has_consumer_protocol(&self) -> bool {
        self.settings
            .properties
            .get("group.protocol")
            .is_some_and(|name| name.expose().eq_ignore_ascii_case("consumer"))
    }

    /// The user's properties override `defaults`, but not what is set afterwards.
    pub(super) fn client_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        let common = [
            ("client.id", "transload"),
            ("enable.metrics.push", "false"),
            ("socket.nagle.disable", "true"),
            // A new client waits half of this before its second connection. It doubles with each failure.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
        ];
        let properties = self.settings.properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let properties = properties.filter(|(key, _)| !is_login_property(key));
        let msk = [("security.protocol", "SASL_SSL"), ("sasl.mechanisms", "OAUTHBEARER")];
        let msk = msk.iter().filter(|_| self.settings.msk_iam.is_some());
        let event_hubs = EVENT_HUBS.iter().filter(|_| self.is_event_hubs());
        let defaults =
            defaults.iter().filter(|(key, _)| !(self.has_consumer_protocol() && OF_THE_BROKERS.contains(key)));
        for (key, value) in common.iter().chain(msk).chain(defaults).chain(event_hubs).copied().chain(properties) {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers).set_log_level(RDKafkaLogLevel::Warning);
        config
    }

    pub(super) fn producer_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let common = [
            // Event Hubs takes no lz4, and its Standard tier no compression at all.
            ("compression.type", if self.is_event_hubs() { "none" } else { "lz4" }),
            // Java's, so that a key has the same partition whoever produces it.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "32768"),
            ("queue.buffering.max.messages", "50000"),
            ("retry.backoff.ms", "20"),
            // On a new partition a broker can take a second batch before the first, which it then
            // acknowledges as a duplicate and drops (KAFKA-15591).
            ("max.in.flight.requests.per.connection", "1"),
            // Topics get our settings, not the brokers' defaults.
            ("allow.auto.create.topics", "false"),
        ];
        let mut config = self.client_config(&[&common, defaults].concat());
        config.set("enable.idempotence", "true").set("acks", "all");
        config
    }

    /// The largest record that our producers send.
    pub fn max_message_bytes(&self) -> usize {
        self.settings
            .properties
            .get("message.max.bytes")
            .and_then(|bytes| bytes.expose().parse().ok())
            .unwrap_or(1_000_000)
    }

    pub(super) fn consumer_config(&self, group: &str) -> ClientConfig {
        let session = self.settings.properties.get("session.timeout.ms").and_then(|ms| ms.expose().parse().ok());
        // librdkafka wants it no shorter than the session.
        let poll_limit = POLL_LIMIT.as_millis().max(session.unwrap_or(0)).to_string();
        let mut config = self.client_config(&[
            ("max.poll.interval.ms", &poll_limit),
            ("partition.assignment.strategy", "cooperative-sticky"),
            // How long the partitions of a killed process stay unread. A static member is given time to come back.
            ("session.timeout.ms", if self.settings.properties.contains_key(INSTANCE_ID) { "45000" } else { "10000" }),
            ("heartbeat.interval.ms", "1000"),
            // How long a fetch waits on a connection that has fallen silent.
            ("socket.timeout.ms", "20000"),
            ("topic.metadata.refresh.interval.ms", "30000"),
            // Prefetch is bounded for the whole consumer, however many partitions it has. A fetch
            // is kept small because it is counted before it is decompressed.
            ("queued.max.messages.kbytes", "16384"),
            ("queued.min.messages", "50000"),
            ("fetch.max.bytes", "262144"),
            ("fetch.queue.backoff.ms", "5"),
        ]);
        // To a consumer this bounds only its own requests, yet librdkafka wants fetches no smaller.
        config.set("message.max.bytes", "131072");
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Every partition is given its start, so a reset could only skip what has expired.
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed");
        config
    }

    /// A consumer that can ask about `group` without joining it. Without a group it needs no right to one.
    pub(super) fn observer(&self, group: Option<&str>, overrides: &[(&str, &str)]) -> Result<Observer> {
        let mut config = self.consumer_config(group.unwrap_or_default());
        config.remove(INSTANCE_ID);
        if group.is_none() {
            config.remove("group.id");
        }
        overrides.iter().for_each(|&(key, value)| _ = config.set(key, value));
        let observer = config.create_with_context(LastError::default()).map_err(|error| Self::setup_failure(&error))?;
        let observer: Observer = Client::new(observer);
        login::log_in(observer.client()).map(|()| observer)
    }

    /// `doing` reads as in "cannot … Kafka".
    pub fn failure(&self, doing: &str, cause: impl std::fmt::Display) -> anyhow::Error {
        let advice = "check that it is up, and kafka.brokers and kafka.properties";
        anyhow!("cannot {doing} Kafka at {}: {cause}; {advice}", self.brokers)
    }

    pub(super) fn setup_failure(error: &KafkaError) -> anyhow::Error {
        anyhow!("cannot set up a Kafka client: {}; check kafka.properties", describe(error))
    }
}

pub(super) fn embedded_address_file(settings: &config::Kafka) -> PathBuf {
    settings.data_dir.join("embedded-broker")
}

/// The error without the value of a property, which may be a password.
pub(crate) fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, ..) => description.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn event_hubs_gets_no_compression_unless_it_is_asked_for() {
        let settings = |keys: &str| {
            let config = Config::parse(
                &format!("kafka: {{{keys}}}\ndestinations: {{main: {{type: sqlite}}}}"),
                "/".as_ref(),
                &|_| None,
            )
            .unwrap();
            let producer = Cluster::new(&config.kafka).unwrap().producer_config(&[]);
            ["compression.type", "connections.max.idle.ms"].map(|key| producer.get(key).unwrap_or("-")).join(" ")
        };
        let event_hubs = "brokers: 'shop.servicebus.windows.net:9093'";
        assert_eq!(settings("brokers: 'kafka:9092'"), "lz4 -");
        assert_eq!(settings(event_hubs), "none 180000");
        assert_eq!(settings(&format!("{event_hubs}, properties: {{compression.type: gzip}}")), "gzip 180000");
    }
}
