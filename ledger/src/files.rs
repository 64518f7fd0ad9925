//! The notices that have been read, and what became of their events.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use transload_schemas::notice::Notice;

use crate::{Ledger, Target};

/// Deliveries from Kafka. `received` is the sum of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Events {
    pub received: i64,
    pub loaded: i64,
    pub duplicate: i64,
    pub filtered: i64,
    pub rejected: i64,
    pub waiting: i64,
}

impl Events {
    /// The events of a file that is staged and no more. A reject waits too, until it is in its table.
    pub fn staged(notice: &Notice) -> Self {
        let (received, filtered) = (notice.counts.received, notice.counts.filtered);
        Self { received, filtered, waiting: received - filtered, ..Self::default() }
    }
}

/// All that a destination has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub events: Events,
    /// The earliest Kafka timestamp in a file that is waiting.
    pub oldest_waiting: Option<i64>,
}

impl Totals {
    /// Counts a notice that is not in the ledger yet.
    pub fn add_staged(&mut self, notice: &Notice) {
        let staged = Events::staged(notice);
        self.events.received += staged.received;
        self.events.filtered += staged.filtered;
        self.events.waiting += staged.waiting;
        if staged.waiting > 0 {
            self.oldest_waiting = Some(self.oldest_waiting.unwrap_or(i64::MAX).min(notice.oldest_record_at));
        }
    }
}

/// A notice as it came from Kafka.
pub struct ReadNotice {
    pub partition: i32,
    pub offset: i64,
    pub notice: Notice,
    pub bytes: Vec<u8>,
}

/// The waiting files of one target that were announced on one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    pub target: Target,
    pub partition: i32,
    pub events: i64,
    pub newest_seq: i64,
    pub oldest_record_at: i64,
}

pub struct QueuedFile {
    /// Files are loaded in this order: that in which their notices were first read.
    pub seq: i64,
    pub notice: Notice,
    times_read: i64,
}

impl Ledger {
    /// Queues `notices`, also those seen before, and notes in the same transaction how far each partition has been read.
    pub async fn record(&self, notices: &[ReadNotice], next_offsets: &BTreeMap<i32, i64>) -> Result<()> {
        let mut transaction = self.pool.begin_with(self.begin).await?;
        for ReadNotice { partition, offset, notice, bytes } in notices {
            let events = Events::staged(notice);
            sqlx::query(
                "INSERT INTO transload_files (pipeline, file_id, destination, namespace, notice_partition, notice_offset,
                     notice, notice_size, oldest_record_at, received, filtered, waiting, times_read, loaded, duplicate, rejected)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 1, 0, 0, 0)
                 ON CONFLICT (pipeline, file_id) DO UPDATE SET times_read = transload_files.times_read + 1,
                     notice_partition = excluded.notice_partition, notice_offset = excluded.notice_offset,
                     waiting = excluded.waiting, loaded = 0, duplicate = 0, rejected = 0",
            )
            .bind(&self.pipeline)
            .bind(&notice.id)
            .bind(&notice.destination)
            .bind(&notice.namespace)
            .bind(i64::from(*partition))
            .bind(offset)
            .bind(bytes)
            .bind(bytes.len() as i64)
            .bind(notice.oldest_record_at)
            .bind(events.received)
            .bind(events.filtered)
            .bind(events.waiting)
            .execute(&mut *transaction)
            .await?;
        }
        for (&partition, offset) in next_offsets {
            sqlx::query(
                "INSERT INTO transload_offsets VALUES ($1, $2, $3)
                 ON CONFLICT (pipeline, notice_partition) DO UPDATE SET next_offset = excluded.next_offset",
            )
            .bind(&self.pipeline)
            .bind(i64::from(partition))
            .bind(offset)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// By partition of the notices topic, the first offset that has not been copied.
    pub async fn next_offsets(&self) -> Result<BTreeMap<i32, i64>> {
        let query = sqlx::query_as("SELECT notice_partition, next_offset FROM transload_offsets WHERE pipeline = $1");
        let rows: Vec<(i64, i64)> = query.bind(&self.pipeline).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(partition, offset)| (partition as i32, offset)).collect())
    }

    pub async fn has_file(&self, file_id: &str) -> Result<bool> {
        let query = sqlx::query("SELECT seq FROM transload_files WHERE pipeline = $1 AND file_id = $2");
        Ok(query.bind(&self.pipeline).bind(file_id).fetch_optional(&self.pool).await?.is_some())
    }

    /// Everything that waits, oldest first.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let rows: Vec<(String, String, i64, i64, i64, i64)> = sqlx::query_as(
            "SELECT destination, namespace, notice_partition, CAST(SUM(waiting) AS BIGINT), MAX(seq), MIN(oldest_record_at)
             FROM transload_files WHERE pipeline = $1 AND waiting > 0
             GROUP BY destination, namespace, notice_partition ORDER BY MIN(seq)",
        )
        .bind(&self.pipeline)
        .fetch_all(&self.pool)
        .await?;
        let backlogs =
            rows.into_iter().map(|(destination, namespace, partition, events, newest_seq, oldest_record_at)| Backlog {
                target: Target { destination, namespace },
                partition: partition as i32,
                events,
                newest_seq,
                oldest_record_at,
            });
        Ok(backlogs.collect())
    }

    /// The first waiting files whose `seq` is above `after` and at most `through`: no more than
    /// `max_files`, and no more than `max_bytes` of notices unless one alone is larger.
    pub async fn waiting_files(
        &self,
        target: &Target,
        (after, through): (i64, i64),
        max_files: usize,
        max_bytes: usize,
    ) -> Result<Vec<QueuedFile>> {
        let rows: Vec<(i64, i64, Vec<u8>)> = sqlx::query_as(
            "SELECT seq, times_read, notice FROM transload_files WHERE seq IN (
                 SELECT seq FROM (
                     SELECT seq, SUM(notice_size) OVER (ORDER BY seq) - notice_size AS bytes_before FROM transload_files
                     WHERE pipeline = $1 AND destination = $2 AND namespace = $3 AND waiting > 0 AND seq > $4 AND seq <= $5
                     ORDER BY seq LIMIT $6
                 ) AS page WHERE bytes_before < $7
             ) ORDER BY seq",
        )
        .bind(&self.pipeline)
        .bind(&target.destination)
        .bind(&target.namespace)
        .bind(after)
        .bind(through)
        .bind(max_files as i64)
        .bind(max_bytes as i64)
        .fetch_all(&self.pool)
        .await?;
        rows.into_iter()
            .map(|(seq, times_read, bytes)| Ok(QueuedFile { seq, times_read, notice: Notice::decode(&bytes)? }))
            .collect()
    }

    /// Records what the warehouse holds of each file. A file whose notice was read again meanwhile stays queued.
    pub async fn settle(&self, files: &[(&QueuedFile, Events)]) -> Result<()> {
        let mut transaction = self.pool.begin_with(self.begin).await?;
        for (file, events) in files {
            sqlx::query(
                "UPDATE transload_files SET loaded = $1, duplicate = $2, rejected = $3, waiting = $4
                 WHERE seq = $5 AND times_read = $6 AND waiting > 0",
            )
            .bind(events.loaded)
            .bind(events.duplicate)
            .bind(events.rejected)
            .bind(events.waiting)
            .bind(file.seq)
            .bind(file.times_read)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// By destination.
    pub async fn totals(&self) -> Result<BTreeMap<String, Totals>> {
        type Row = (String, i64, i64, i64, i64, i64, i64, Option<i64>);
        let rows: Vec<Row> = sqlx::query_as(
            "SELECT destination, CAST(SUM(received) AS BIGINT), CAST(SUM(loaded) AS BIGINT), CAST(SUM(duplicate) AS BIGINT),
                 CAST(SUM(filtered) AS BIGINT), CAST(SUM(rejected) AS BIGINT), CAST(SUM(waiting) AS BIGINT),
                 MIN(CASE WHEN waiting > 0 THEN oldest_record_at END)
             FROM transload_files WHERE pipeline = $1 GROUP BY destination",
        )
        .bind(&self.pipeline)
        .fetch_all(&self.pool)
        .await?;
        let totals =
            rows.into_iter().map(|(name, received, loaded, duplicate, filtered, rejected, waiting, oldest_waiting)| {
                (
                    name,
                    Totals {
                        events: Events { received, loaded, duplicate, filtered, rejected, waiting },
                        oldest_waiting,
                    },
                )
            });
        Ok(totals.collect())
    }
}
