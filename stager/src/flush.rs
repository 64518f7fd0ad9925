//! Writes buffers to the bucket as staging files, and makes their notices.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use transload_platform::storage::Bucket;
use transload_schemas::notice::{self, File, Notice};
use transload_schemas::staging::{EncodedPart, PartBuilder, StagingFile};

use crate::buffers::Buffer;

const PARALLEL_FILES: usize = 16;

pub(crate) struct Flusher {
    pub destination: String,
    pub warehouse: String,
    pub bucket: Bucket,
    /// Whether to go on trying when the bucket is down.
    pub persistent: bool,
}

impl Flusher {
    /// When this returns, every file is durable.
    pub async fn write(&self, buffers: Vec<Buffer>) -> Result<Vec<Notice>> {
        let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
        stream::iter(buffers)
            .map(|buffer| self.write_one(buffer, &cores))
            .buffer_unordered(PARALLEL_FILES)
            .try_collect()
            .await
    }

    async fn write_one(&self, buffer: Buffer, cores: &Semaphore) -> Result<Notice> {
        let Buffer { namespace, batch, offsets, oldest_record_at } = buffer;
        let (id, staged_at, counts) = (uuid::Uuid::now_v7().to_string(), transload_platform::now(), batch.counts());
        let encode = async |part: PartBuilder| -> Result<EncodedPart> {
            let _core = cores.acquire().await?;
            Ok(tokio::task::spawn_blocking(|| part.encode()).await??)
        };
        let parts = futures::future::try_join_all(batch.into_parts().into_iter().map(encode)).await?;

        let mut file = None;
        if !parts.is_empty() {
            let StagingFile { bytes, parts, manifest } =
                tokio::task::spawn_blocking(move || StagingFile::pack(parts, staged_at)).await??;
            let date: String = transload_schemas::time::format(staged_at).chars().take(10).collect();
            let path = format!("{namespace}/rudder-warehouse-staging-logs/{}/{date}/{id}.tar", self.destination);
            let backoff = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(250))
                .with_max_delay(Duration::from_secs(30));
            (|| self.bucket.put(&path, bytes.clone()))
                .retry(if self.persistent { backoff.without_max_times() } else { backoff }.with_jitter())
                .notify(|error, _| tracing::warn!(destination = self.destination, "{error:#}; trying again"))
                .await?;
            file = Some(File { path, length: bytes.len() as i64, manifest, parts });
        }
        let (destination, warehouse) = (self.destination.clone(), self.warehouse.clone());
        Ok(Notice {
            version: notice::VERSION,
            id,
            destination,
            warehouse,
            namespace,
            staged_at,
            oldest_record_at,
            counts,
            offsets,
            file,
        })
    }
}
