//! Which source a record is from, and which namespace it goes to.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use transload_platform::config::{Config, Destination};
use transload_platform::kafka::SOURCE_HEADER;
use transload_schemas::mapping::Source;

pub(crate) enum Route<'a> {
    Stage {
        source: &'a Source,
        namespace: usize,
    },
    /// Its source does not go to this destination.
    Filter,
    /// It has no source, and so no namespace of its own.
    Reject {
        reason: String,
        source: Option<String>,
    },
}

struct Entry {
    source: Source,
    /// `None` for the events topic.
    topic: Option<String>,
    namespace: Option<usize>,
}

pub(crate) struct Routes {
    pub namespaces: Vec<String>,
    /// Sorted by id.
    sources: Vec<Entry>,
    events_topic: String,
    /// The source of a record without a header.
    only: Option<usize>,
}

impl Routes {
    pub fn new(config: &Config, destination: &Destination) -> Self {
        let namespaces = Vec::from_iter(config.namespaces_of(destination));
        let sources = config.sources.iter().map(|(id, source)| Entry {
            source: Source {
                id: id.clone(),
                source_type: source.source_type.clone().unwrap_or_else(|| "Kafka".into()),
                category: source.category,
            },
            topic: source.topic.clone(),
            namespace: namespaces
                .binary_search(&destination.namespace_of(id, source))
                .ok()
                .filter(|_| destination.takes(id)),
        });
        let sources: Vec<_> = sources.collect();
        let mut on_events_topic = (0..sources.len()).filter(|&index| sources[index].topic.is_none());
        let only = on_events_topic.next().filter(|_| on_events_topic.next().is_none());
        Self { namespaces, sources, events_topic: config.kafka.events_topic(), only }
    }

    #[inline]
    pub fn route(&self, topic: &str, record: &BorrowedMessage) -> Route<'_> {
        let found = if topic == self.events_topic {
            match source_header(record) {
                Some(id) => {
                    self.sources.binary_search_by(|entry| entry.source.id.as_bytes().cmp(id)).map_err(|_| Some(id))
                }
                None => self.only.ok_or(None),
            }
        } else {
            self.sources.iter().position(|entry| entry.topic.as_deref() == Some(topic)).ok_or(None)
        };
        match found.map(|index| &self.sources[index]) {
            Ok(Entry { source, namespace: Some(namespace), .. }) => Route::Stage { source, namespace: *namespace },
            Ok(_) => Route::Filter,
            Err(Some(id)) => Route::Reject {
                reason: "unknown source: the record's `source` header names none of the configured sources".into(),
                source: Some(String::from_utf8_lossy(id).chars().take(256).collect()),
            },
            Err(None) => Route::Reject {
                reason: "the record has no `source` header, and there are several sources; set it to a source's id"
                    .into(),
                source: None,
            },
        }
    }
}

fn source_header<'a>(record: &'a BorrowedMessage) -> Option<&'a [u8]> {
    let headers = record.headers()?;
    // rdkafka panics on a header whose name is not UTF-8; one such record must not stop the stager.
    let header = |at| catch_unwind(AssertUnwindSafe(|| headers.try_get(at))).ok().flatten();
    (0..headers.count()).rev().filter_map(header).find(|header| header.key == SOURCE_HEADER)?.value
}
