//! A data lake: tables of Parquet files in a bucket, plain, under a Delta log, or as Iceberg tables.
//!
//! Everything that loading needs lies in the lake: the schemas beside the tables, and under a namespace's `_transload`
//! the fence, the plans and the load records. `docs/formats.md` shows the layout.

mod adopt;
mod ambient;
mod catalogue;
mod cells;
#[cfg_attr(not(feature = "iceberg"), allow(dead_code))]
mod deletes;
mod error;
mod field_ids;
mod files;
mod format;
mod formats;
mod glue;
mod index;
mod load;
mod lookup;
mod metrics;
mod open_plans;
#[cfg_attr(not(feature = "iceberg"), allow(dead_code))]
mod partition;
mod patch;
mod place;
mod plan;
mod purge;
mod records;
mod retype;
#[cfg(feature = "simulation")]
pub mod simulation;
mod sorting;
mod upkeep;
mod warehouse;
mod writing;

use format::{Format, Opened};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use transload_platform::config;
use transload_platform::storage::{Bucket, Listed};
use transload_schemas::layout::Layout;
use transload_schemas::types::declared::NativeTypes;

use crate::commit::batched::Turns;
use crate::{Error, ErrorKind, Limits, Result};

pub use catalogue::Catalogue;
pub use upkeep::Compacted;

const ROOT: &str = "rudder-datalake";
const PARALLEL_REQUESTS: usize = 8;

pub struct Lake {
    bucket: Bucket,
    format: Box<dyn Format>,
    /// Of new tables.
    layout: Layout,
    target_size: u64,
    auto_compact: bool,
    glue: Option<glue::Glue>,
    index: index::Index,
    /// What has been loaded since each namespace was last tidied.
    loaded: upkeep::Loaded,
    turns: Turns,
    open_plans: open_plans::OpenPlans,
    /// The paths of plans that were still open when a take-over ended.
    unfinished: std::sync::Mutex<std::collections::HashSet<String>>,
    workers: Semaphore,
    /// A rewrite holds a whole file, so there is one at a time.
    rewriter: Semaphore,
}

fn own_folder(namespace: &str) -> String {
    format!("{ROOT}/{namespace}/_transload")
}

/// Names that a folder cannot have, and their stand-ins. The mapping gives no `-`, and no other sign than these.
const RESPELLED: [(&str, &str); 2] = [("\\", "-5C"), ("_transload", "-5Ftransload")];

fn table_folder(namespace: &str, table: &str) -> String {
    let [(sign, spelled), (own, other)] = RESPELLED;
    format!("{ROOT}/{namespace}/{}", if table == own { other.to_owned() } else { table.replace(sign, spelled) })
}

/// As long as a folder's name can be, on a disk and in Glue.
fn takes_table(table: &str) -> bool {
    table.len() + 2 * table.matches('\\').count() <= 255
}

async fn list(bucket: &Bucket, folder: &str) -> Result<Vec<Listed>> {
    Ok(bucket.list_folder(folder)?.try_collect().await?)
}

/// Several at a time; the results keep their order.
async fn all<T>(work: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(Vec::from_iter(work)).buffered(PARALLEL_REQUESTS).try_collect().await
}

/// One of our own JSON objects, each of which has a `version`. `None` if it is gone.
async fn read_json<T: serde::de::DeserializeOwned>(bucket: &Bucket, path: &str) -> Result<Option<T>> {
    let Some(bytes) = bucket.get(path).await? else { return Ok(None) };
    let damaged = |error| Error::other(format!("{path} in {} is damaged: {error}", bucket.name()));
    let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match json["version"].as_u64() {
        Some(1..=VERSION) => serde_json::from_value(json).map_err(damaged),
        _ => Err(Error::newer()),
    }
}

/// Of all our objects in a lake.
const VERSION: u64 = 2;

fn to_json(content: &impl serde::Serialize) -> Result<bytes::Bytes> {
    let mut json = serde_json::to_value(content).map_err(Error::other)?;
    json["version"] = VERSION.into();
    Ok(json.to_string().into())
}

impl Lake {
    /// `workers` files are encoded at once.
    fn new(
        bucket: Bucket,
        format: Box<dyn Format>,
        layout: Layout,
        settings: &config::Lake,
        workers: usize,
    ) -> Result<Self> {
        Ok(Self {
            auto_compact: settings.auto_compact.unwrap_or(true),
            glue: settings.glue.clone().map(glue::Glue::new).transpose()?,
            target_size: settings.target_file_size as u64,
            bucket,
            format,
            layout,
            index: index::Index::new(),
            loaded: Default::default(),
            turns: Turns::default(),
            open_plans: Default::default(),
            unfinished: Default::default(),
            workers: Semaphore::new(workers),
            rewriter: Semaphore::new(1),
        })
    }

    pub(crate) fn limits(&self) -> Limits {
        let folders = self.layout.keys().map(|(name, _)| name);
        Limits {
            columns_per_table: 10_000,
            system_columns: folders.map(String::from).chain(self.format.partition_fields()).collect(),
            takes_table,
            holds_rows: true,
            scans: true,
            native_types: NativeTypes { decimal: (38, 38), lists: true, not_finite: true },
            first_stays: !self.format.is_atomic(),
            patch_collapses: true,
            remnants: self.format.remnants(),
            ..Limits::default()
        }
    }

    async fn open(&self, namespace: &str, table: &str) -> Result<Opened> {
        let dropped = || Error::new(ErrorKind::SchemaChanged, format!("{table} was dropped during the upload"));
        self.format.open(namespace, table).await?.ok_or_else(dropped)
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        self.bucket
            .delete_all(list(&self.bucket, folder).await?.into_iter().map(|object| object.path).collect())
            .await?;
        self.bucket.prune(folder).await;
        Ok(())
    }
}
