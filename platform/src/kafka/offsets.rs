//! Where topics end and how far groups have got, asked without joining a group.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Cluster;
use super::logs::Observer;
use super::member::exact;
use crate::config::StartFrom;

/// A topic and a partition of it.
pub type Partition = (String, i32);
/// For each partition, the next offset to read.
pub type Offsets = BTreeMap<Partition, i64>;

pub fn to_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        list.add_partition_offset(topic, *partition, offset)?;
    }
    Ok(list)
}

/// The partitions that have a real offset. An error on any of them is an error, not "no offset".
pub fn from_list(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((element.topic().to_owned(), element.partition()), offset);
        }
    }
    Ok(offsets)
}

/// What some topics held at one moment, open transactions included.
#[derive(Clone, Debug, Default)]
pub struct Watermarks {
    pub starts: Offsets,
    pub ends: Offsets,
}

impl Watermarks {
    /// How many offsets of a partition lie at or after `reached`. Transaction markers use up offsets too.
    pub fn left_in(&self, partition: &Partition, reached: &Offsets) -> i64 {
        let get = |offsets: &Offsets| offsets.get(partition).copied().unwrap_or(0);
        (get(&self.ends) - get(reached).max(get(&self.starts))).max(0)
    }

    pub fn left(&self, reached: &Offsets) -> i64 {
        self.ends.keys().map(|partition| self.left_in(partition, reached)).sum()
    }
}

impl Cluster {
    /// The offsets that `wanted` stands for in every partition of those `topics` that exist.
    fn list_offsets(&self, consumer: &Observer, topics: &[String], wanted: Offset) -> Result<Offsets> {
        let mut partitions = Vec::new();
        for topic in topics {
            let ids = self.partitions(consumer, topic)?.unwrap_or_default();
            partitions.extend(ids.into_iter().map(|id| (topic.clone(), id)));
        }
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let ask =
            || from_list(&consumer.offsets_for_times(to_list(partitions.iter().map(|p| (p, wanted)))?, self.timeout)?);
        self.patiently(ask).map_err(|error| self.failure("read offsets from", error))
    }

    /// A new topic or group is refused for a moment, until its leader or coordinator is ready.
    fn patiently<T>(&self, ask: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match ask() {
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
                answer => return answer,
            }
        }
    }

    pub fn watermarks(&self, topics: &[String]) -> Result<Watermarks> {
        let consumer = self.observer(&self.settings.uploader_group(), &[("isolation.level", "read_uncommitted")])?;
        let starts = self.list_offsets(&consumer, topics, Offset::Beginning)?;
        Ok(Watermarks { starts, ends: self.list_offsets(&consumer, topics, Offset::End)? })
    }

    /// What `group` has committed in the partitions of `marks`.
    pub fn committed(&self, group: &str, marks: &Watermarks) -> Result<Offsets> {
        if marks.ends.is_empty() {
            return Ok(Offsets::new());
        }
        let consumer = self.observer(group, &[("isolation.level", "read_uncommitted")])?;
        let list = || to_list(marks.ends.keys().map(|partition| (partition, Offset::Invalid)));
        self.patiently(|| from_list(&consumer.committed_offsets(list()?, self.timeout)?))
            .map_err(|error| self.failure(&format!("read the offsets of the group {group} from"), error))
    }

    /// Commits where a new group begins, so that a restart does not move that point.
    pub fn start_group(&self, group: &str, topics: &[String], from: StartFrom) -> Result<()> {
        if from == StartFrom::Earliest {
            return Ok(());
        }
        let marks = self.watermarks(topics)?;
        if !self.committed(group, &marks)?.is_empty() {
            return Ok(());
        }
        let consumer = self.observer(group, &[])?;
        let mut starts = marks.ends;
        if let StartFrom::Time(micros) = from {
            starts.extend(self.list_offsets(&consumer, topics, Offset::Offset((micros / 1000).max(0)))?);
        }
        consumer
            .commit(&exact(&starts)?, CommitMode::Sync)
            .map_err(|error| self.failure("set where to start on", error))
    }

    /// An error, which is also logged, if retention has deleted records that `group` had yet to read. The
    /// group goes on from the oldest that is left, so each loss is reported once.
    pub fn pass_expired(&self, group: &str, marks: &Watermarks, committed: &Offsets) -> Result<()> {
        let (mut losses, mut starts) = (Vec::new(), Offsets::new());
        for (partition, &next) in committed {
            if let Some(&start) = marks.starts.get(partition).filter(|&&start| start > next) {
                metrics::counter!("transload_expired_offsets_total").increment((start - next) as u64);
                losses.push(format!(
                    "{} of {} partition {} ({next} to {})",
                    start - next,
                    partition.0,
                    partition.1,
                    start - 1
                ));
                starts.insert(partition.clone(), start);
            }
        }
        if losses.is_empty() {
            return Ok(());
        }
        // Refused while the group has members, which then move on by themselves.
        _ = self.observer(group, &[]).and_then(|consumer| Ok(consumer.commit(&exact(&starts)?, CommitMode::Sync)?));
        let error = anyhow!(
            "Kafka deleted offsets before {group} read them: {}; raise the topic's retention",
            losses.join(", ")
        );
        tracing::error!("{error}");
        Err(error)
    }

    /// Hands `each` the committed records of one topic from `from` to its end, committing nothing.
    pub fn peek(&self, topic: &str, from: &Offsets, mut each: impl FnMut(&[u8])) -> Result<()> {
        let marks = self.watermarks(&[topic.to_owned()])?;
        let mut open: Vec<_> = marks.ends.keys().filter(|partition| marks.left_in(partition, from) > 0).collect();
        if open.is_empty() {
            return Ok(());
        }
        let overrides = [("enable.partition.eof", "true"), ("fetch.wait.max.ms", "10")];
        let consumer = self.observer(&self.settings.uploader_group(), &overrides)?;
        let start = |partition| from.get(partition).map_or(Offset::Beginning, |&offset| Offset::Offset(offset));
        consumer.assign(&to_list(open.iter().map(|&partition| (partition, start(partition))))?)?;
        while !open.is_empty() {
            match consumer.poll(self.timeout) {
                Some(Ok(message)) => each(message.payload().unwrap_or_default()),
                Some(Err(KafkaError::PartitionEOF(ended))) => open.retain(|partition| partition.1 != ended),
                Some(Err(error)) => return Err(self.failure("read from", error)),
                None => bail!("Kafka at {} stopped answering", self.brokers),
            }
        }
        Ok(())
    }
}
