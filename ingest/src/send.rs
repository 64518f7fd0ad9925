//! Produces a file of events, one record for each.

use std::io::{BufRead, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::types::RDKafkaErrorCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use transload_platform::config::Config;
use transload_platform::kafka::{Cluster, Producer, SOURCE_HEADER};
use transload_platform::terminal::{self, ProgressBar};

/// A longer line is skipped without being held in memory. Kafka's own limit is usually 1 MB.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// How far ahead of the stagers we may get on the embedded broker, which forgets all but the last 5 MB.
const EMBEDDED_WINDOW: usize = 4 << 20;
const EMBEDDED_PATIENCE: Duration = Duration::from_secs(120);
/// After so many complaints about lines, further ones are only counted.
const MAX_COMPLAINTS: u64 = 100;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sent {
    /// Acknowledged by Kafka.
    pub sent: u64,
    /// Among those sent: not JSON objects, and so bound for `transload_rejects`.
    pub unreadable: u64,
    /// Too large for Kafka.
    pub not_sent: u64,
}

/// What keeps one person's events in one partition, and so in order.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    #[serde(borrow)]
    user_id: Option<&'a RawValue>,
    anonymous_id: Option<&'a RawValue>,
    record_id: Option<&'a RawValue>,
    message_id: Option<&'a RawValue>,
}

impl<'a> Identity<'a> {
    fn key(&self) -> Option<&'a [u8]> {
        let ids = [self.user_id, self.anonymous_id, self.record_id, self.message_id].into_iter().flatten();
        ids.map(|id| id.get().trim_matches('"').as_bytes()).find(|id| (1..1024).contains(&id.len()))
    }
}

/// Sends the events of one source.
pub struct Sender<'a> {
    cluster: &'a Cluster,
    producer: Producer,
    source_id: &'a str,
    topic: String,
    /// The stagers' groups to wait for, on the embedded broker.
    groups: Vec<String>,
    bytes_ahead: usize,
    counts: Sent,
    bar: ProgressBar,
}

impl<'a> Sender<'a> {
    /// Creates the source's topic if it is missing.
    pub fn new(config: &Config, cluster: &'a Cluster, source_id: &'a str) -> Result<Self> {
        let topic = config.topic_of(config.source(source_id)?);
        cluster.ensure_topics([topic.clone()])?;
        let readers =
            config.destinations.iter().filter(|(_, to)| cluster.is_embedded() && config.topics_of(to).contains(&topic));
        Ok(Self {
            cluster,
            producer: Producer::new(cluster, None)?,
            source_id,
            groups: readers.map(|(name, _)| cluster.settings.stager_group(name)).collect(),
            topic,
            bytes_ahead: 0,
            counts: Sent::default(),
            bar: terminal::progress("sending", None),
        })
    }

    /// Sends each line that is not blank, unchanged. `name` is what messages call the input.
    pub fn send_lines(&mut self, name: &str, mut input: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        for number in 1_u64.. {
            line.clear();
            let unreadable = || format!("cannot read {name} at line {number}");
            match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(unreadable)? as u64 {
                0 => break,
                MAX_LINE_BYTES if !line.ends_with(b"\n") => {
                    input.skip_until(b'\n').with_context(unreadable)?;
                    self.too_large(name, number);
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => self.send(line.trim_ascii(), name, number)?,
            }
        }
        Ok(())
    }

    /// Sends one event, which is at `line` of `name`.
    pub fn send(&mut self, event: &[u8], name: &str, line: u64) -> Result<()> {
        let identity = serde_json::from_slice::<Identity>(event).ok().filter(|_| event.starts_with(b"{"));
        let headers =
            OwnedHeaders::new_with_capacity(1).insert(Header { key: SOURCE_HEADER, value: Some(self.source_id) });
        let mut record = BaseRecord::to(&self.topic).payload(event).headers(headers);
        record.key = identity.as_ref().and_then(Identity::key);
        match self.producer.send(record) {
            Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge)) => {
                self.too_large(name, line);
                return Ok(());
            }
            sent => sent.map_err(|error| self.failure(&error))?,
        }
        // A key given twice is refused above, but is no obstacle to loading.
        if identity.is_none() && !(event.starts_with(b"{") && serde_json::from_slice::<&RawValue>(event).is_ok()) {
            self.counts.unreadable += 1;
            self.complain(name, line, "not a JSON object; it will be kept in transload_rejects");
        }
        self.counts.sent += 1;
        self.bar.inc(1);
        self.bytes_ahead += event.len() + 100;
        if self.bytes_ahead > EMBEDDED_WINDOW && !self.groups.is_empty() {
            self.wait()?;
        }
        Ok(())
    }

    /// Returns once Kafka has acknowledged every event and, on the embedded broker, once they are staged.
    pub fn finish(mut self) -> Result<Sent> {
        self.wait().map(|()| self.counts)
    }

    fn wait(&mut self) -> Result<()> {
        self.producer.flush().map_err(|error| self.failure(&error))?;
        self.bytes_ahead = 0;
        let started = Instant::now();
        for group in &self.groups {
            let marks = self.cluster.watermarks(std::slice::from_ref(&self.topic))?;
            while marks.left(&self.cluster.committed(group, &marks)?) > 0 {
                ensure!(
                    started.elapsed() < EMBEDDED_PATIENCE,
                    "the events are not being staged; see the log of `transload run`"
                );
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        Ok(())
    }

    fn failure(&self, error: &KafkaError) -> anyhow::Error {
        let again = "some events were not acknowledged; send the file again, as events with a messageId load only once";
        self.cluster.failure("send to", error).context(again)
    }

    fn too_large(&mut self, name: &str, line: u64) {
        self.counts.not_sent += 1;
        let fix = "raise message.max.bytes in kafka.properties and on the topic";
        self.complain(name, line, &format!("not sent, as it is larger than a Kafka message may be; {fix}"));
    }

    fn complain(&self, name: &str, line: u64, what: &str) {
        if self.counts.unreadable + self.counts.not_sent <= MAX_COMPLAINTS {
            tracing::warn!("{name}, line {line}: {what}");
        }
    }
}
