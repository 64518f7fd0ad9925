//! A member of a consumer group.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Message, Offset};
use transload_schemas::notice::OffsetRange;

use super::bookmarks::{self, Bookmark, Bookmarks};
use super::closing::Client;
use super::membership::{Membership, StartHook, partitions};
use super::{Cluster, Offsets, Partition, TIMEOUT, TopicIds, from_list, native, to_list};
use crate::Fatal;

/// A member that brokers have kept waiting for longer than any rebalance takes is given up for a new one.
const JOIN_LIMIT: Duration = Duration::from_secs(75);

/// The next offset of a partition has expired, or its log has been truncated or made anew. A member that joins anew
/// finds out which.
#[derive(Debug, thiserror::Error)]
#[error("Kafka no longer has the next offset of a partition")]
pub struct OutOfRange;

/// Rebalances happen only inside a [`Member::poll`] that gives no record, so between two polls the partitions stay the
/// same.
pub struct Member {
    consumer: Client<BaseConsumer<Membership>>,
    /// When it was last seen in its group, or without a broker.
    excused_at: Cell<Instant>,
}

impl Member {
    pub fn join(cluster: &Cluster, group: &str, topics: &[String], start: Option<StartHook>) -> Result<Self> {
        let mut config = cluster.consumer_config(group);
        // See `Membership::log`.
        let debug = Vec::from_iter(config.get("debug").into_iter().chain(["metadata"])).join(",");
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        let consumer: BaseConsumer<_> = config
            .create_with_context(Membership::new(cluster, start))
            .map_err(|error| Cluster::setup_failure(&error))?;
        super::login::log_in(consumer.client())?;
        let member = Self { consumer: Client::new(consumer), excused_at: Instant::now().into() };
        member.subscribe(topics).map(|()| member)
    }

    /// In place of those that it had.
    pub fn subscribe(&self, topics: &[String]) -> Result<()> {
        let context = self.consumer.context();
        for (topic, id) in context.cluster.topic_ids(self.consumer.client(), topics)? {
            context.news().meet(&topic, id);
        }
        let topics = Vec::from_iter(topics.iter().map(String::as_str));
        self.consumer.subscribe(&topics).map_err(|error| Cluster::setup_failure(&error))
    }

    /// Every record that it hands out is from the topic with that id.
    pub fn topic_ids(&self) -> TopicIds {
        self.consumer.context().news().ids.clone()
    }

    /// An error means that this member cannot go on. librdkafka retries and logs all others itself.
    #[inline]
    pub fn poll(&self, timeout: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        let polled = self.consumer.poll(timeout);
        let mut news = self.consumer.context().news();
        // Partitions that could not be given their start must not be read from anywhere else.
        if let Some(error) = news.failure.take() {
            return Err(error);
        }
        if !news.replaced.is_empty() {
            // The position has moved past this record, so one of another topic must still be handed out.
            let record = polled.and_then(Result::ok).filter(|record| !news.replaced.contains(record.topic()));
            return record.map(Some).ok_or_else(|| OutOfRange.into());
        }
        match polled {
            Some(Ok(message)) => Ok(Some(message)),
            Some(Err(error)) => match error.rdkafka_error_code() {
                _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                    match self.consumer.client().fatal_error() {
                        Some((RDKafkaErrorCode::FencedInstanceId, _)) => {
                            Err(Fatal("another process has this group.instance.id; give each its own".into()).into())
                        }
                        _ => Err(error.into()),
                    }
                }
                Some(RDKafkaErrorCode::GroupAuthorizationFailed | RDKafkaErrorCode::TopicAuthorizationFailed) => {
                    Err(anyhow!("{error}; allow this client to read the topic and to use the group"))
                }
                Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::LogTruncation) => Err(OutOfRange.into()),
                _ => Ok(None),
            },
            None => Ok(None),
        }
    }

    /// Fails if a topic has been made anew. Call after each turn of polling, as other topics may keep [`Member::poll`] busy.
    pub fn check_topics(&self) -> Result<(), OutOfRange> {
        if self.consumer.context().news().replaced.is_empty() { Ok(()) } else { Err(OutOfRange) }
    }

    /// Whether a partition has been taken away since the last call.
    #[inline]
    pub fn take_loss(&self) -> bool {
        let lost_any = &self.consumer.context().lost_any;
        lost_any.load(Relaxed) && lost_any.swap(false, Relaxed)
    }

    /// Whether the group has given this member its share, which may be no partition at all.
    pub fn has_joined(&self) -> bool {
        self.consumer.context().joined.load(Relaxed)
    }

    /// Why this member cannot read at the moment. An error means that it cannot go on.
    pub fn trouble(&self) -> Result<Option<&'static str>> {
        let connected = &self.consumer.context().connected;
        if !connected.load(Relaxed) {
            let timeout = Duration::from_millis(500);
            let topic = self.assignment().ok().and_then(|mut held| held.pop_first()).map(|(topic, _)| topic);
            connected.store(self.consumer.fetch_metadata(topic.as_deref(), timeout).is_ok(), Relaxed);
        }
        if connected.load(Relaxed) && !self.has_joined() {
            let is_in_time = self.excused_at.get().elapsed() < JOIN_LIMIT;
            ensure!(is_in_time, "its consumer group has not let it in for {JOIN_LIMIT:?}");
            return Ok(Some("not in its consumer group"));
        }
        self.excused_at.set(Instant::now());
        Ok((!connected.load(Relaxed)).then_some("no broker answers"))
    }

    pub fn assignment(&self) -> KafkaResult<BTreeSet<Partition>> {
        Ok(partitions(&self.consumer.assignment()?))
    }

    /// The bookmarks of the partitions that it has been given since the last call. Reading goes on at their starts.
    pub fn take_assigned(&self) -> Bookmarks {
        std::mem::take(&mut self.consumer.context().news().assigned)
    }

    /// Commits the start of new partitions, as only a committed offset shows later that records have expired.
    /// Call after each turn of polling, before anything else is committed.
    pub fn mark_starts(&self) -> KafkaResult<()> {
        let mut starts = std::mem::take(&mut self.consumer.context().news().uncommitted);
        if !starts.is_empty() {
            let held = self.assignment()?;
            starts.retain(|partition, _| held.contains(partition));
            // Refused during a rebalance, and then left to the first flush.
            _ = self.commit_bookmarks(&starts);
        }
        Ok(())
    }

    /// What Kafka had deleted unread when partitions were assigned, since the last call. Reading goes on after it.
    pub fn take_expired(&self) -> KafkaResult<Vec<OffsetRange>> {
        let mut expired = std::mem::take(&mut self.consumer.context().news().expired);
        if !expired.is_empty() {
            let held = self.assignment()?;
            expired.retain(|range| held.contains(&(range.topic.clone(), range.partition)));
        }
        Ok(expired)
    }

    /// How far it has read each partition that it has read at all, transaction markers included.
    pub fn positions(&self) -> KafkaResult<Offsets> {
        from_list(&self.consumer.position()?)
    }

    /// What to commit for these offsets. A topic that has been made anew is left out, as they are not from it.
    pub fn bookmarks(&self, offsets: &Offsets) -> KafkaResult<Bookmarks> {
        let positions = bookmarks::read(&self.consumer.position()?)?;
        let news = self.consumer.context().news();
        let valid = offsets.iter().filter(|((topic, _), _)| !news.replaced.contains(topic));
        let bookmarks = valid.map(|(partition, &offset)| {
            let epoch = positions.get(partition).filter(|read| read.offset == offset).and_then(|read| read.epoch);
            let topic_id = news.ids.get(&partition.0).cloned();
            (partition.clone(), Bookmark { offset, epoch, topic_id, ..Bookmark::default() })
        });
        Ok(bookmarks.collect())
    }

    /// The group's bookmarks, once any transaction that holds some has ended.
    fn committed_bookmarks<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>) -> KafkaResult<Bookmarks> {
        let list = to_list(partitions.into_iter().map(|partition| (partition, Offset::Invalid)))?;
        if list.count() == 0 {
            return Ok(Bookmarks::new());
        }
        let mut committed = bookmarks::read(&self.consumer.committed_offsets(list, 2 * TIMEOUT)?)?;
        for (partition, (stale, valid)) in &self.consumer.context().news().corrections {
            if let Some(bookmark) = committed.get_mut(partition).filter(|bookmark| *bookmark == stale) {
                *bookmark = valid.clone();
            }
        }
        Ok(committed)
    }

    /// How far the group has got. Records that another member lets wait are that one's affair, and count as passed.
    pub fn committed<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>) -> KafkaResult<Offsets> {
        let held = self.assignment()?;
        let reached = self.committed_bookmarks(partitions)?.into_iter().map(|(partition, bookmark)| {
            let offset = if held.contains(&partition) { bookmark.start() } else { bookmark.offset };
            (partition, offset)
        });
        Ok(reached.collect())
    }

    pub fn commit(&self, offsets: &Offsets) -> KafkaResult<()> {
        self.commit_bookmarks(&self.bookmarks(offsets)?)
    }

    pub(super) fn commit_bookmarks(&self, bookmarks: &Bookmarks) -> KafkaResult<()> {
        if bookmarks.is_empty() {
            Ok(())
        } else {
            self.consumer.commit(&bookmarks::write(bookmarks)?, CommitMode::Sync)
        }
    }

    /// Goes back to the start of the committed bookmark in every partition that it has read from. Returns the bookmarks of
    /// all its partitions.
    pub fn rewind(&self) -> KafkaResult<Bookmarks> {
        let read = self.positions()?;
        let committed = self.committed_bookmarks(&self.assignment()?)?;
        if !read.is_empty() {
            let start =
                |partition| committed.get(partition).map_or(Offset::Beginning, |its| Offset::Offset(its.start()));
            let list = to_list(read.keys().map(|partition| (partition, start(partition))))?;
            for (place, partition) in read.keys().enumerate() {
                let exact = committed.get(partition).filter(|bookmark| bookmark.start() == bookmark.offset);
                native::set_epoch(&list, place, exact.and_then(|bookmark| bookmark.epoch));
            }
            from_list(&self.consumer.seek_partitions(list, TIMEOUT)?)?;
        }
        Ok(committed)
    }

    /// Pauses the partitions of some topics and resumes the rest. Polling keeps the membership alive meanwhile.
    pub fn pause_only(&self, is_paused: impl Fn(&str) -> bool) -> KafkaResult<()> {
        let held = self.assignment()?;
        let list = |paused| {
            to_list(held.iter().filter(|(topic, _)| is_paused(topic) == paused).map(|held| (held, Offset::Invalid)))
        };
        self.consumer.pause(&list(true)?)?;
        self.consumer.resume(&list(false)?)
    }

    pub(super) fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        self.consumer.group_metadata()
    }
}

/// The offsets that follow `ranges`.
pub fn after(ranges: &[OffsetRange]) -> Offsets {
    ranges.iter().map(|range| ((range.topic.clone(), range.partition), range.last + 1)).collect()
}
