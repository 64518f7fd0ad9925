//! The events that have been read and not yet flushed, by namespace.

use std::time::Instant;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use transload_platform::config::Config;
use transload_schemas::mapping::Position;
use transload_schemas::notice::OffsetRange;
use transload_schemas::staging::Batch;

use crate::decode::{Outage, Undecoded};
use crate::routes::{Route, Routes, Taken};
use crate::shape::Shaper;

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
    namespaces: Vec<String>,
    routes: Routes,
    shaper: Shaper,
    /// By the place of the namespace.
    open: Vec<Option<Buffer>>,
    size: usize,
    overhead: usize,
    since: Option<Instant>,
}

impl Buffers {
    /// Reads the destination's script and its sources' schema files.
    pub fn new(config: &Config, name: &str) -> Result<Self> {
        let destination = config.destination(name)?;
        let namespaces = Vec::from_iter(config.namespaces_of(destination));
        let (routes, shaper) = (Routes::new(config, name, destination, &namespaces)?, Shaper::new(name, destination)?);
        let open = namespaces.iter().map(|_| None).collect();
        Ok(Self { namespaces, routes, shaper, open, size: 0, overhead: 0, since: None })
    }

    /// After an outage the buffers lack a record that has been read, so they must be dropped.
    #[inline]
    pub fn add(&mut self, record: &BorrowedMessage) -> Result<(), Outage> {
        // A record without a timestamp gets 1970 rather than the clock, so that a replay gives the same row.
        let time = record.timestamp().to_millis().unwrap_or(0).saturating_mul(1000);
        let position = Position { topic: record.topic(), partition: record.partition(), offset: record.offset(), time };
        let route = self.routes.route(position.topic, record);
        // What has no namespace of its own is counted, or kept, in the first.
        let place = if let Route::Stage(taken, _) = &route { taken.namespace } else { 0 };
        let buffer = self.open[place].get_or_insert_with(|| Buffer {
            namespace: self.namespaces[place].clone(),
            batch: Batch::default(),
            offsets: Vec::new(),
            oldest_record_at: time,
        });
        buffer.cover(&position);

        let (batch, shaper) = (&mut buffer.batch, &mut self.shaper);
        let (size, overhead) = (batch.size(), batch.overhead());
        match (route, record.payload()) {
            (Route::Filter, _) | (_, None) => batch.filter(),
            (Route::Reject { reason, source }, Some(payload)) => {
                batch.reject(&mut shaper.mapper, payload, reason, source.as_deref(), &position)
            }
            (Route::Stage(Taken { source, metadata, decoder, .. }, rejected_for), Some(payload)) => {
                match decoder.decode(payload, record.key(), &position) {
                    Ok(event) => shaper.stage(batch, &event, (source, metadata), rejected_for.as_deref(), &position),
                    Err(Undecoded::Bad(reason)) => {
                        batch.reject(&mut shaper.mapper, payload, &reason, Some(&source.id), &position)
                    }
                    Err(Undecoded::Outage(outage)) => return Err(outage),
                }
            }
        }
        self.size += batch.size() - size;
        self.overhead += batch.overhead() - overhead;
        self.since.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// When the first of the buffered records was read.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    #[inline]
    pub fn is_full(&self, budget: usize) -> bool {
        self.size >= budget || self.overhead + self.shaper.mapper.cache_size() >= MAX_OVERHEAD
    }

    /// Empties the buffers.
    pub fn take(&mut self) -> Vec<Buffer> {
        for warning in self.shaper.mapper.take_warnings() {
            tracing::warn!("{warning}");
        }
        self.shaper.mapper.trim();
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
