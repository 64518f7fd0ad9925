//! Which source a record is from, and which namespace it goes to.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use transload_platform::config::{Config, Destination};
use transload_platform::kafka::{REJECT_HEADER, SOURCE_HEADER};
use transload_schemas::mapping::{Category, Source};

use crate::decode::Decoder;
use crate::script::Metadata;

pub(crate) enum Route<'a> {
    /// With the reason, if ingest has marked the record as unusable.
    Stage(&'a mut Taken, Option<Cow<'a, str>>),
    /// Its source does not go to this destination.
    Filter,
    /// It has no source, and so no namespace of its own.
    Reject { reason: &'static str, source: Option<String> },
}

/// A source that this destination takes.
pub(crate) struct Taken {
    pub source: Source,
    pub metadata: Metadata,
    pub decoder: Decoder,
    /// Its place in [`Routes::namespaces`].
    pub namespace: usize,
}

struct Entry {
    id: String,
    /// `None` for the events topic.
    topic: Option<String>,
    taken: Option<Taken>,
}

pub(crate) struct Routes {
    /// Sorted by id.
    sources: Vec<Entry>,
    events_topic: String,
    /// The source of a record without a header.
    only: Option<usize>,
}

impl Routes {
    /// `namespaces` are the destination's, sorted.
    pub fn new(config: &Config, name: &str, destination: &Destination, namespaces: &[String]) -> Result<Self> {
        let mut sources = Vec::new();
        for (id, source) in &config.sources {
            let take = || {
                let (namespace, source_type) = (destination.namespace_of(id, source), source.source_type.as_deref());
                let source_type = source_type.unwrap_or(if source.write_keys.is_empty() { "Kafka" } else { "HTTP" });
                let category = match source.category {
                    Category::Cloud => "cloud",
                    Category::SingerProtocol => "singer-protocol",
                    Category::Events => "",
                };
                let metadata = Metadata::new(&[
                    ("sourceId", id),
                    ("sourceName", source.name.as_ref().unwrap_or(id)),
                    ("sourceType", source_type),
                    ("sourceCategory", category),
                    ("destinationId", name),
                    ("destinationName", name),
                    ("destinationType", destination.flavour().destination_type()),
                    ("namespace", &namespace),
                ]);
                anyhow::Ok(Taken {
                    source: Source { id: id.clone(), source_type: source_type.to_owned(), category: source.category },
                    metadata,
                    decoder: Decoder::new(config, source)?,
                    namespace: namespaces.binary_search(&namespace).unwrap_or(0),
                })
            };
            sources.push(Entry {
                id: id.clone(),
                topic: source.topic.clone(),
                taken: destination.takes(id).then(take).transpose()?,
            });
        }
        let mut on_events_topic = (0..sources.len()).filter(|&index| sources[index].topic.is_none());
        let only = on_events_topic.next().filter(|_| on_events_topic.next().is_none());
        Ok(Self { sources, events_topic: config.kafka.events_topic(), only })
    }

    #[inline]
    pub fn route<'a>(&'a mut self, topic: &str, record: &'a BorrowedMessage) -> Route<'a> {
        let (source, rejected_for) = if topic == self.events_topic { own_headers(record) } else { (None, None) };
        let found = match source {
            Some(id) => self.sources.binary_search_by(|entry| entry.id.as_bytes().cmp(id)).ok(),
            None if topic == self.events_topic => self.only,
            None => self.sources.iter().position(|entry| entry.topic.as_deref() == Some(topic)),
        };
        match (found.map(|index| &mut self.sources[index].taken), source) {
            (Some(Some(taken)), _) => Route::Stage(taken, rejected_for.map(String::from_utf8_lossy)),
            (Some(None), _) => Route::Filter,
            (None, Some(id)) => Route::Reject {
                reason: "unknown source: the record's `source` header names none of the configured sources",
                source: Some(String::from_utf8_lossy(id).chars().take(256).collect()),
            },
            (None, None) => Route::Reject {
                reason: "the record has no `source` header, and there are several sources; set it to a source's id",
                source: None,
            },
        }
    }
}

/// The record's source, and why ingest rejected it.
fn own_headers<'a>(record: &'a BorrowedMessage) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
    let Some(headers) = record.headers() else { return (None, None) };
    // rdkafka panics on a header whose name is not UTF-8; one such record must not stop the stager.
    let header = |at| catch_unwind(AssertUnwindSafe(|| headers.try_get(at))).ok().flatten();
    (0..headers.count()).filter_map(header).fold((None, None), |found, header| match header.key {
        SOURCE_HEADER => (header.value, found.1),
        REJECT_HEADER => (found.0, header.value),
        _ => found,
    })
}
