//! Finds the sources' topics, and creates our own if they are missing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaErrorCode;

use super::Cluster;
use super::closing::{Client, Close};
use super::logs::{Logs, Observer};
use crate::config::Source;

impl Close for AdminClient<Logs> {}

impl Cluster {
    /// Of one topic, or of all.
    fn metadata(&self, observer: &Observer, topic: Option<&str>) -> Result<Metadata> {
        observer.fetch_metadata(topic, self.timeout).map_err(|error| {
            // The request only times out. Why, be it a refused connection, TLS or a login, waits in the queue.
            (0..100).for_each(|_| _ = observer.poll(Duration::ZERO));
            self.failure("reach", observer.context().last_error().unwrap_or_else(|| error.to_string()))
        })
    }

    /// `None` if the topic does not exist, or has no leaders yet.
    pub(super) fn partitions(&self, observer: &Observer, topic: &str) -> Result<Option<Vec<i32>>> {
        let metadata = self.metadata(observer, Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().iter().map(|partition| partition.id()).collect())),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable) => Ok(None),
            Some(code) => bail!("cannot use the topic {topic}: {code}; check this client's rights on it"),
        }
    }

    /// The topics that these sources name, and those that their patterns match now. Sorted.
    pub fn topics_of<'a>(&self, sources: impl IntoIterator<Item = &'a Source>) -> Result<Vec<String>> {
        let sources = Vec::from_iter(sources);
        let mut topics = BTreeSet::from_iter(sources.iter().flat_map(|source| source.topics.clone()));
        if sources.iter().any(|source| source.pattern.is_some()) {
            topics.extend(
                self.list_topics()?.into_iter().filter(|topic| sources.iter().any(|source| source.reads(topic))),
            );
        }
        Ok(Vec::from_iter(topics))
    }

    /// All that this client may see.
    pub fn list_topics(&self) -> Result<BTreeSet<String>> {
        let metadata = self.metadata(&self.observer(None, &[])?, None)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Those of `topics` that do not exist.
    pub fn missing_topics(&self, topics: &[String]) -> Result<Vec<String>> {
        let observer = self.observer(None, &[])?;
        let if_missing =
            |topic: &String| self.partitions(&observer, topic).map(|ids| ids.is_none().then(|| topic.clone()));
        topics.iter().filter_map(|topic| if_missing(topic).transpose()).collect()
    }

    pub fn is_own_topic(&self, topic: &str) -> bool {
        topic == self.settings.events_topic() || topic == self.settings.notices_topic()
    }

    /// Those of `topics` that are missing. Fails unless they are our own, and could be created.
    pub fn check_topics(&self, topics: &[String]) -> Result<Vec<String>> {
        let missing = self.missing_topics(topics)?;
        missing.iter().try_for_each(|topic| self.create(topic, true)).map(|()| missing)
    }

    /// Creates those of `topics` that are missing, and waits until they can be used. Fails if one is not our own.
    pub fn ensure_topics(&self, topics: impl IntoIterator<Item = String>) -> Result<()> {
        if self.embedded {
            return Ok(());
        }
        let observer = self.observer(None, &[])?;
        for topic in topics {
            if self.partitions(&observer, &topic)?.is_some() {
                continue;
            }
            self.create(&topic, false)?;
            let deadline = Instant::now() + self.timeout;
            while self.partitions(&observer, &topic)?.is_none() {
                if Instant::now() > deadline {
                    bail!("the topic {topic} was created but the brokers do not list it yet; try again");
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }

    pub(super) fn admin(&self) -> Result<Client<AdminClient<Logs>>> {
        let admin = self.client_config(&[]).create_with_context(Logs);
        let admin: AdminClient<_> = admin.map_err(|error| Self::setup_failure(&error))?;
        super::login::log_in(admin.inner()).map(|()| Client::new(admin))
    }

    /// What the config says, which holds for a topic that we create.
    pub(super) fn configured_retention(&self, topic: &str) -> Option<Duration> {
        let settings = &self.settings;
        if topic == settings.notices_topic() { Some(settings.notices_retention) } else { settings.events_retention }
    }

    fn create(&self, topic: &str, only_ask: bool) -> Result<()> {
        if !self.is_own_topic(topic) {
            bail!("the topic {topic} does not exist; create it, or correct its name");
        }
        let (admin, settings) = (self.admin()?, &self.settings);
        let retention = self.configured_retention(topic).map(|retention| retention.as_millis().to_string());
        // -1 is the brokers' own default.
        let replication = TopicReplication::Fixed(settings.replication.map_or(-1, |factor| factor.get().into()));
        // Compaction would drop all but a namespace's latest notice.
        let mut new = NewTopic::new(topic, settings.partitions.into(), replication).set("cleanup.policy", "delete");
        if let Some(retention) = &retention {
            new = new.set("retention.ms", retention);
        }
        let options = AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout));
        let options = options.validate_only(only_ask);
        let create = |new: &NewTopic| {
            let results = futures::executor::block_on(admin.create_topics([new], &options));
            results.map(|mut results| results.pop()).map_err(|error| self.failure("create a topic on", error))
        };
        // An unclean election loses acknowledged records. Some services allow it by default, and some refuse the setting.
        new = new.set("unclean.leader.election.enable", "false");
        let mut result = create(&new)?;
        if let Some(Err((_, RDKafkaErrorCode::InvalidConfig | RDKafkaErrorCode::PolicyViolation))) = result {
            new.config.pop();
            result = create(&new)?;
        }
        match result {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Ok(_)) if only_ask => {}
            Some(Err((_, code))) => {
                bail!("cannot create the topic {topic}: {code}; create it yourself, or allow this client to")
            }
            _ => tracing::info!("created the topic {topic} with {} partitions", settings.partitions),
        }
        Ok(())
    }
}
