//! The events that have been read and not yet flushed, by namespace.

use std::time::Instant;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use transload_schemas::mapping::{Mapper, Position};
use transload_schemas::notice::OffsetRange;
use transload_schemas::staging::Batch;

use crate::routes::{Route, Routes};

/// What names and columns may take beside the values. Only a flood of new keys or event names gets there.
const MAX_OVERHEAD: usize = 48 << 20;

/// What becomes one staging file and its notice.
pub(crate) struct Buffer {
    pub namespace: String,
    pub batch: Batch,
    pub offsets: Vec<OffsetRange>,
    pub oldest_record_at: i64,
}

pub(crate) struct Buffers {
    routes: Routes,
    mapper: Mapper,
    /// By the namespace's place in `routes`.
    open: Vec<Option<Buffer>>,
    size: usize,
    overhead: usize,
    since: Option<Instant>,
}

impl Buffers {
    pub fn new(routes: Routes, mapper: Mapper) -> Self {
        let open = routes.namespaces.iter().map(|_| None).collect();
        Self { routes, mapper, open, size: 0, overhead: 0, since: None }
    }

    #[inline]
    pub fn add(&mut self, record: &BorrowedMessage) {
        // A record without a timestamp gets 1970 rather than the clock, so that a replay gives the same row.
        let time = record.timestamp().to_millis().unwrap_or(0).saturating_mul(1000);
        let position = Position { topic: record.topic(), partition: record.partition(), offset: record.offset(), time };
        let route = self.routes.route(position.topic, record);
        // What has no namespace of its own is counted, or kept, in the first.
        let place = if let Route::Stage { namespace, .. } = route { namespace } else { 0 };
        let buffer = self.open[place].get_or_insert_with(|| Buffer {
            namespace: self.routes.namespaces[place].clone(),
            batch: Batch::default(),
            offsets: Vec::new(),
            oldest_record_at: time,
        });
        buffer.cover(&position);

        let (size, overhead) = (buffer.batch.size(), buffer.batch.overhead());
        match (route, record.payload()) {
            (Route::Filter, _) | (_, None) => buffer.batch.filter(),
            (Route::Stage { source, .. }, Some(payload)) => {
                buffer.batch.stage(&mut self.mapper, payload, source, &position)
            }
            (Route::Reject { reason, source }, Some(payload)) => {
                buffer.batch.reject(&mut self.mapper, payload, &reason, source.as_deref(), &position);
            }
        }
        self.size += buffer.batch.size() - size;
        self.overhead += buffer.batch.overhead() - overhead;
        self.since.get_or_insert_with(Instant::now);
    }

    /// When the first of the buffered records was read.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    #[inline]
    pub fn is_full(&self, budget: usize) -> bool {
        self.size >= budget || self.overhead + self.mapper.cache_size() >= MAX_OVERHEAD
    }

    /// Empties the buffers.
    pub fn take(&mut self) -> Vec<Buffer> {
        for warning in self.mapper.take_warnings() {
            tracing::warn!("{warning}");
        }
        self.mapper.trim();
        (self.size, self.overhead, self.since) = (0, 0, None);
        self.open.iter_mut().filter_map(Option::take).collect()
    }
}

impl Buffer {
    #[inline]
    fn cover(&mut self, position: &Position) {
        let &Position { topic, partition, offset, time } = position;
        self.oldest_record_at = self.oldest_record_at.min(time);
        match self.offsets.iter_mut().find(|range| range.partition == partition && range.topic == topic) {
            Some(range) => range.last = offset,
            None => self.offsets.push(OffsetRange { topic: topic.to_owned(), partition, first: offset, last: offset }),
        }
    }
}
