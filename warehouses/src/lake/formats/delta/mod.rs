//! Delta Lake, through delta-rs: it keeps the log and its checkpoints, and we write the data files.

mod overwrites;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use deltalake_core::kernel::transaction::{CommitBuilder, CommitProperties, TransactionError};
use deltalake_core::kernel::{Action, Add, ArrayType, DataType, MetadataExt, StructField, StructType, Transaction};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::operations::vacuum::VacuumMode;
use deltalake_core::protocol::checkpoints::cleanup_metadata;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use deltalake_core::table::config::TablePropertiesExt;
use deltalake_core::{DeltaTable, DeltaTableError, TableProperty};
use futures::TryStreamExt;
use object_store::prefix::PrefixStore;
use overwrites::{Noted, Swap};
use serde_json::json;
use transload_platform::config;
use transload_platform::storage::{Bucket, StoreError};
use transload_schemas::layout::Layout;
use transload_schemas::types::rows::{Bounds, Column};
use transload_schemas::types::time;
use transload_schemas::types::value::Type;

use super::refuse_other_formats;
use crate::lake::format::{DataFile, Format, Opened, Step, is_ours};
use crate::lake::partition::Partition;
use crate::lake::place::Place;
use crate::lake::plan::Plan;
use crate::lake::{Lake, ambient, table_folder};
use crate::{Change, Error, ErrorKind, Fence, Result, Retype};

/// The partition column, as in [`Layout::daily`].
const DATE: &str = "dt";
const CHECKPOINT_EVERY: &str = "20";
/// So many commits of other writers may come between a look at the table and ours.
const ATTEMPTS: usize = 20;
/// Of all cached tables together.
const CACHED_FILES: u64 = 100_000;

pub(in crate::lake) struct Delta {
    bucket: Bucket,
    /// By folder, each with its [`IDENTITY`] as it was. Each use first reads what has been committed since.
    tables: moka::sync::Cache<String, (DeltaTable, Option<Bytes>)>,
    /// The files of the logs that have been found to be our commits, by their paths, sizes and times.
    confirmed: moka::sync::Cache<String, ()>,
}

fn error(error: DeltaTableError) -> Error {
    match error {
        DeltaTableError::Transaction { source: TransactionError::MaxCommitAttempts(_) } => {
            Error::new(ErrorKind::Busy, "another writer keeps committing to the Delta table")
        }
        other => anyhow::Error::new(StoreError::of_library(&other)).into(),
    }
}

/// We look at the table again ourselves, as we may find that the other commit was this very one. Cleaning the log up
/// means listing all of it, so that is left to the daily upkeep.
fn once() -> CommitProperties {
    CommitProperties::default().with_max_retries(0).with_cleanup_expired_logs(Some(false))
}

fn field(column: &Column) -> Result<StructField> {
    let plain = |of: Type| match of {
        Type::Boolean => DataType::BOOLEAN,
        Type::Int => DataType::LONG,
        Type::Float => DataType::DOUBLE,
        Type::Datetime => DataType::TIMESTAMP,
        _ => DataType::STRING,
    };
    let of = match (column.column_type, column.bounds) {
        (Type::Array(element), _) => ArrayType::new(plain(*element), true).into(),
        (_, Bounds::Digits(before, after)) => {
            DataType::decimal((before + after) as u8, after as u8).map_err(Error::other)?
        }
        (_, Bounds::Days(..)) => DataType::DATE,
        (_, Bounds::Binary(_)) => DataType::BINARY,
        (other, _) => plain(other),
    };
    Ok(StructField::nullable(&column.name, of))
}

fn add(file: &DataFile, data_change: bool) -> Action {
    // Readers take these as cut to milliseconds.
    let time = |micros: i64| json!({"received_at": time::format(micros.div_euclid(1000) * 1000)});
    let stats = file.stats.map(|(rows, first, last)| match first <= last {
        true => json!({"numRecords": rows, "minValues": time(first), "maxValues": time(last + 999)}),
        false => json!({"numRecords": rows}),
    });
    Action::Add(Add {
        path: file.path.clone(),
        partition_values: [(DATE.to_owned(), file.partition.folder.split_once('=').map(|(_, day)| day.to_owned()))]
            .into(),
        size: file.size as i64,
        modification_time: ambient::now() / 1000,
        data_change,
        stats: stats.map(|stats| stats.to_string()),
        ..Add::default()
    })
}

fn files_of(table: &DeltaTable, meets: impl Fn(&str) -> bool) -> Result<Vec<DataFile>> {
    let files = table.snapshot().map_err(error)?.log_data().into_iter().filter_map(|file| {
        let partition = format!("{DATE}={}", file.partition_values_map().remove(DATE)??);
        meets(&partition).then(|| DataFile {
            path: file.path().into_owned(),
            partition: Partition { folder: partition, tuple: None },
            size: file.size() as u64,
            ..DataFile::default()
        })
    });
    Ok(files.collect())
}

impl Lake {
    /// A lake of Delta tables.
    pub(crate) fn delta(bucket: Bucket, settings: &config::Lake, workers: usize) -> Result<Self> {
        Self::new(bucket.clone(), Box::new(Delta::new(bucket)), Layout::daily(), settings, workers)
    }
}

impl Delta {
    pub fn new(bucket: Bucket) -> Self {
        let weight = |_: &String, (table, _): &(DeltaTable, _)| {
            100 + table.snapshot().map_or(0, |state| state.log_data().num_files() as u32)
        };
        let tables = moka::sync::Cache::builder().max_capacity(CACHED_FILES).weigher(weight).build();
        Self { bucket, tables, confirmed: moka::sync::Cache::new(10_000) }
    }

    fn unread(&self, folder: &str) -> Result<DeltaTable> {
        let (store, path) = self.bucket.store_at(folder)?;
        // Only the path counts, but for that a folder's listing is not in order.
        let mut url =
            url::Url::parse(if self.bucket.is_folder() { "file:///" } else { "memory:///" }).map_err(Error::other)?;
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut parts| _ = parts.pop_if_empty().extend(path.parts()).push(""));
        Ok(DeltaTable::new(default_logstore(
            Arc::new(PrefixStore::new(store.clone(), path)),
            store,
            &url,
            &StorageConfig::default(),
        )))
    }

    /// `None` if there is no such table.
    async fn read(&self, folder: &str) -> Result<Option<DeltaTable>> {
        // A table that was deleted and made anew would be read as a sequel of the old one.
        let path = format!("{folder}/_delta_log/{IDENTITY}");
        let mut identity = self.bucket.get(&path).await?;
        let cached = self.tables.get(folder).filter(|(_, known)| identity.is_some() && *known == identity);
        let mut table = match cached {
            Some((table, _)) => table,
            None if identity.is_none() && !self.has_log(folder).await? => return Ok(None),
            None => self.unread(folder)?,
        };
        table.update_state().await.map_err(error)?;
        let id = table.snapshot().map_err(error)?.metadata().id().to_owned();
        if !identity.as_ref().is_some_and(|identity| identity.starts_with(id.as_bytes())) {
            // Only a cache depends on it.
            identity = self.bucket.put(&path, id.clone().into()).await.ok().map(|()| id.into());
        }
        self.tables.insert(folder.to_owned(), (table.clone(), identity));
        Ok(Some(table))
    }

    async fn has_log(&self, folder: &str) -> Result<bool> {
        Ok(self.bucket.list_folder(&format!("{folder}/_delta_log"))?.try_next().await?.is_some())
    }

    async fn reread(&self, table: &Opened) -> Result<DeltaTable> {
        let same = |delta: &DeltaTable| delta.snapshot().is_ok_and(|state| state.metadata().id() == table.id);
        let dropped =
            || Error::new(ErrorKind::SchemaChanged, format!("{} was dropped during the upload", table.table.name));
        self.read(&table.place.folder).await?.filter(same).ok_or_else(dropped)
    }

    /// For a commit that has been made. `earlier` are those that were noted before it.
    async fn finish(&self, folder: &str, earlier: Vec<Noted>, commit: Noted) -> Result<()> {
        // delta-rs does not wait for a local disk.
        self.bucket.sync(&log_path(folder, commit.version)).await?;
        self.note(folder, earlier, commit).await
    }

    /// Commits on top of exactly that version, and gives the new one. `None` if it lacks one of the removed files.
    async fn swap(
        &self,
        lake: &Lake,
        delta: &DeltaTable,
        swap: &Swap,
        properties: CommitProperties,
    ) -> Result<Option<u64>> {
        let (state, is_merge) = (delta.snapshot().map_err(error)?, swap.is_merge);
        let paths = HashSet::<_>::from_iter(swap.removed.iter().map(String::as_str));
        let gone = state.log_data().into_iter().filter(|file| !paths.is_empty() && paths.contains(&*file.path()));
        let mut actions = Vec::from_iter(gone.map(|file| Action::Remove(file.remove_action(!is_merge))));
        if actions.len() < paths.len() {
            return Ok(None);
        }
        actions.extend(swap.added.iter().map(|file| add(file, !is_merge)));
        let operation = match (is_merge, paths.is_empty()) {
            (true, _) => DeltaOperation::Optimize { predicate: None, target_size: lake.target_size as i64 },
            (_, true) => {
                DeltaOperation::Write { mode: SaveMode::Append, partition_by: Some(vec![DATE.into()]), predicate: None }
            }
            (_, false) => DeltaOperation::Update { predicate: None },
        };
        let commit =
            CommitBuilder::from(properties).with_actions(actions).build(Some(state), delta.log_store(), operation);
        Ok(Some(commit.await.map_err(error)?.version()))
    }

    /// One try, on top of exactly the version that it has read.
    async fn commit(&self, lake: &Lake, table: &Opened, plan: &Plan, step: &Step) -> Result<()> {
        let (earlier, _) = self.mend(lake, &table.place.folder).await?;
        let delta = self.reread(table).await?;
        let (state, writer) = (delta.snapshot().map_err(error)?, format!("transload/{}", plan.owner));
        // While the plan is open its owner starts no other, so the log's last word of that owner settles it.
        // Finding that word means reading the log back to a checkpoint, which a log that has not grown is spared.
        let last = match step.made_on.is_some_and(|version| delta.version() == Some(version)) {
            true => None,
            false => state.transaction_version(delta.log_store().as_ref(), &writer).await.map_err(error)?,
        };
        if last == Some(plan.number) || !lake.is_open(plan).await? {
            return Ok(());
        }
        let (mut added, mut removed) = (step.added.clone(), step.removed.clone());
        if !step.doomed.is_empty() {
            lake.rewrite(table, &files_of(&delta, |_| true)?, &step.doomed, (&mut added, &mut removed)).await?;
        }
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let removed = removed.into_iter().map(|file| file.path).collect();
        let swap =
            Swap { added, removed, is_merge: !step.removed.is_empty(), writer: writer.clone(), plan: plan.number };
        let files = Vec::from_iter(plan.records.iter().map(|record| &record.file_id));
        let (properties, mark) = marked(json!({"fence": plan.token, "staging_files": files}));
        let properties = properties.with_application_transaction(Transaction::new(writer, plan.number));
        // Someone else may have merged some of the same files.
        let Some(version) = self.swap(lake, &delta, &swap, properties).await? else { return Ok(()) };
        self.finish(&table.place.folder, earlier, Noted::new(&table.id, version, mark, Some(swap))).await
    }
}

fn log_path(folder: &str, version: u64) -> String {
    format!("{folder}/_delta_log/{version:020}.json")
}

/// What tells a commit from any other: its properties, and a text that is then in its file.
fn marked(mut about: serde_json::Value) -> (CommitProperties, String) {
    let mark = ambient::random_id().simple().to_string();
    about["mark"] = json!(mark);
    (once().with_metadata(HashMap::from([("transload".to_owned(), about)])), mark)
}

/// In the log's folder, so that it goes with the log. It starts with the table's id, and changes when a log that has been
/// read must be read anew.
const IDENTITY: &str = ".transload";

#[async_trait]
impl Format for Delta {
    fn is_atomic(&self) -> bool {
        true
    }

    async fn open(&self, namespace: &str, name: &str) -> Result<Option<Opened>> {
        let Some(delta) = self.read(&table_folder(namespace, name)).await? else { return Ok(None) };
        let state = delta.snapshot().map_err(error)?;
        let (protocol, schema) = (state.protocol(), state.schema());
        if protocol.min_reader_version() > 1
            || protocol.min_writer_version() > 2
            || state.metadata().partition_columns() != [DATE]
        {
            let needs = "partitioned by `dt` alone, and have no table features such as deletion vectors or constraints";
            return Err(Error::other(format!(
                "the Delta table {name} must be {needs}; drop the feature, or use another namespace"
            )));
        }
        let fields = || schema.fields().filter(|field| field.name() != DATE);
        let columns = fields().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
        let (place, id) = (Place::of_table(&self.bucket, namespace, name), state.metadata().id().to_owned());
        let mut opened = Opened::new(place, namespace, name, id, Layout::daily(), columns)?;
        opened.version = delta.version();
        opened.table.required =
            fields().filter(|field| !field.is_nullable()).map(|field| field.name().clone()).collect();
        Ok(Some(opened))
    }

    async fn alter(&self, namespace: &str, change: &Change, _layout: &Layout) -> Result<()> {
        let folder = table_folder(namespace, &change.table);
        let with_comment = |column: &Column| {
            let comment = change.comments.get(&column.name).map(|text| ("comment", text.clone()));
            Ok(field(column)?.with_metadata(comment))
        };
        let mut fields = change.columns.iter().map(with_comment).collect::<Result<Vec<_>>>()?;
        let ((properties, mark), mut earlier) = (marked(json!({})), Vec::new());
        let altered = match self.read(&folder).await? {
            Some(table) => {
                earlier = self.noted(&folder, &table).await?;
                let schema = table.snapshot().map_err(error)?.schema();
                fields.retain(|field| schema.field(field.name()).is_none());
                table.add_columns().with_fields(fields).with_commit_properties(properties).await
            }
            None => {
                refuse_other_formats(&self.bucket, &folder, config::TableFormat::Delta).await?;
                fields.push(StructField::nullable(DATE, DataType::DATE));
                let table = self.unread(&folder)?.create().with_columns(fields).with_partition_columns([DATE]);
                table
                    .with_configuration_property(TableProperty::CheckpointInterval, Some(CHECKPOINT_EVERY))
                    .with_commit_properties(properties)
                    .await
            }
        };
        let altered = altered.map_err(error)?;
        let commit =
            Noted::new(altered.snapshot().map_err(error)?.metadata().id(), altered.version().unwrap_or(0), mark, None);
        self.finish(&folder, earlier, commit).await
    }

    async fn files(&self, table: &Opened, within: &[RangeInclusive<i64>]) -> Result<Vec<DataFile>> {
        files_of(&self.reread(table).await?, table.layout.meets(within))
    }

    async fn prepare(&self, lake: &Lake, fence: &Fence, table: &str) -> Result<()> {
        let (_, has_changed) = self.mend(lake, &table_folder(&fence.namespace, table)).await?;
        let changed =
            || Error::new(ErrorKind::SchemaChanged, format!("a lost commit to {table} had to be made again first"));
        (!has_changed).then_some(()).ok_or_else(changed)
    }

    async fn publish(&self, lake: &Lake, table: &Opened, plan: &Plan, step: &Step) -> Result<()> {
        // Every table's loads commit to the discards.
        let _turn = lake.turns.take(&format!("log of {}", table.id)).await;
        for _ in 1..ATTEMPTS {
            match self.commit(lake, table, plan, step).await {
                Err(error) if error.kind == ErrorKind::Busy => {}
                committed => return committed,
            }
        }
        self.commit(lake, table, plan, step).await
    }

    /// It commits on top of exactly the version that it has read, so a stale writer overwrites no one's rows.
    async fn retype(&self, lake: &Lake, fence: &Fence, table: &Opened, retype: Retype<'_>) -> Result<()> {
        let delta = self.reread(table).await?;
        let (state, files) = (delta.snapshot().map_err(error)?, files_of(&delta, |_| true)?);
        let mut actions =
            Vec::from_iter(state.log_data().into_iter().map(|file| Action::Remove(file.remove_action(true))));
        if actions.len() != files.len() {
            return Err(Error::other(format!("{} has files whose `{DATE}` is NULL; remove those", table.table.name)));
        }
        for file in &files {
            actions.extend(lake.retyped_copy(table, file, retype).await?.map(|copy| add(&copy, true)));
        }
        let (schema, name) = (state.schema(), &retype.column.name);
        let new = field(&retype.column_named(name))?;
        let fields = schema.fields().map(|old| {
            if old.name() == name { new.clone().with_metadata(old.metadata().clone()) } else { old.clone() }
        });
        let schema = StructType::try_new(Vec::from_iter(fields)).map_err(Error::other)?;
        actions.push(Action::Metadata(state.metadata().clone().with_schema(&schema).map_err(Error::other)?));
        transload_platform::faults::point("retype.before_step");
        lake.require(fence).await?;
        let operation =
            DeltaOperation::Write { mode: SaveMode::Overwrite, partition_by: Some(vec![DATE.into()]), predicate: None };
        let ((properties, mark), earlier) = (marked(json!({})), self.noted(&table.place.folder, &delta).await?);
        let commit =
            CommitBuilder::from(properties).with_actions(actions).build(Some(state), delta.log_store(), operation);
        let commit = Noted::new(&table.id, commit.await.map_err(error)?.version(), mark, None);
        self.finish(&table.place.folder, earlier, commit).await
    }

    /// By the table's own retention, 30 days unless it says otherwise.
    async fn expire(&self, table: &Opened) -> Result<()> {
        let delta = self.reread(table).await?;
        if delta.snapshot().map_err(error)?.table_config().enable_expired_log_cleanup() {
            cleanup_metadata(&delta, None).await.map_err(error)?;
        }
        Ok(())
    }

    async fn former_files(&self, table: &Opened) -> Result<HashSet<String>> {
        let removed = self.reread(table).await?.vacuum().with_mode(VacuumMode::Lite).with_dry_run(true);
        // A file that was removed in this very millisecond counts too.
        let all = removed.with_retention_period(chrono::Duration::days(-1)).with_enforce_retention_duration(false);
        Ok(HashSet::from_iter(all.await.map_err(error)?.1.files_deleted))
    }

    /// By the table's own retention, a week unless it says otherwise. A file that the log has never had may be another
    /// loader's, and stays unless it is named like ours.
    async fn orphans(&self, table: &Opened) -> Result<Vec<String>> {
        let (delta, mut orphans) = (self.reread(table).await?, BTreeSet::new());
        for mode in [VacuumMode::Lite, VacuumMode::Full] {
            let was_in_log = mode == VacuumMode::Lite;
            let (_, found) = delta.clone().vacuum().with_mode(mode).with_dry_run(true).await.map_err(error)?;
            orphans.extend(found.files_deleted.into_iter().filter(|path| was_in_log || is_ours(path)));
        }
        Ok(Vec::from_iter(orphans))
    }
}
