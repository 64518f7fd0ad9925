//! Plain Parquet: a table is the files in its folders, and a numbered schema beside them.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use transload_platform::config::TableFormat;
use transload_platform::storage::{Bucket, Listed};
use transload_platform::{config, faults};
use transload_schemas::layout::Layout;

use super::refuse_other_formats;
use crate::lake::format::{DataFile, Format, Opened, Step, type_name};
use crate::lake::partition::Partition;
use crate::lake::place::Place;
use crate::lake::plan::Plan;
use crate::lake::{Lake, all, ambient, list, read_json, table_folder, to_json, writing};
use crate::{Change, Error, ErrorKind, Fence, Result, Retype};

/// Readers pass over names that start with `_`.
pub(in crate::lake) const SCHEMAS: &str = "_transload_schema";
const WAITING: &str = "_transload_waiting";
/// No load takes as long between writing a file and recording its plan.
const ABANDONED_AFTER: i64 = 86_400_000_000;

/// Of all cached schemas together.
const CACHED_COLUMNS: u64 = 100_000;

struct Plain {
    bucket: Bucket,
    /// By the path of their object, and what a listing says of it.
    schemas: moka::sync::Cache<String, Schema>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Schema {
    id: String,
    layout: Layout,
    columns: Vec<(String, String)>,
}

impl Lake {
    /// A lake of plain Parquet.
    pub(crate) fn plain(bucket: Bucket, settings: &config::Lake, workers: usize) -> Result<Self> {
        let layout = settings.layout.clone().unwrap_or_else(Layout::hourly);
        Self::new(bucket.clone(), Box::new(Plain::new(bucket)), layout, settings, workers)
    }
}

/// DuckDB cannot make a view of a table that has no file. So each has one without rows, which has folders like the
/// others, and a name that no other reader looks for.
fn columns_file(table: &Opened) -> String {
    table.place.in_bucket(&format!("_transload_empty/{}/columns.parque_", table.layout.folder(0)))
}

/// Writes that file for a table that lacks it.
pub(in crate::lake) async fn keep_columns_file(table: &Opened) -> Result<()> {
    if table.place.bucket.size(&columns_file(table)).await?.is_none() {
        table.place.bucket.put(&columns_file(table), writing::without_rows(table)?).await?;
    }
    Ok(())
}

/// The innermost that holds both, with its slash.
fn common_folder<'a>(path: &'a str, other: &str) -> Option<&'a str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..=end]).find(|folder| other.starts_with(folder))
}

impl Plain {
    fn new(bucket: Bucket) -> Self {
        let weight = |_: &String, schema: &Schema| 10 + schema.columns.len() as u32;
        Self { bucket, schemas: moka::sync::Cache::builder().max_capacity(CACHED_COLUMNS).weigher(weight).build() }
    }

    fn opened(&self, namespace: &str, name: &str, Schema { id, layout, columns }: Schema) -> Result<Opened> {
        Opened::new(Place::of_table(&self.bucket, namespace, name), namespace, name, id, layout, columns)
    }

    /// All objects of the days that meet `within`, and perhaps more. The days up to today and after it take few listings.
    async fn list_days(&self, table: &Opened, within: &[RangeInclusive<i64>]) -> Result<Vec<Listed>> {
        let mut days = table.layout.prefixes(within);
        let since = within.iter().filter(|times| *times.end() >= ambient::now()).map(|times| *times.start()).min();
        let first = since.and_then(|since| table.layout.prefixes(&[since..=since]).pop());
        let latest = days.split_off(first.map_or(days.len(), |first| days.partition_point(|day| *day < first)));
        // Our own folders start with `_`. They would come after a folder that starts with a digit, and be listed too.
        let go_together = |a: &String, b: &String| a.as_str() > "_" || common_folder(a, b).is_some();
        let runs = days.chunks(1).chain(latest.chunk_by(go_together));
        let folder = |day: &str| table.place.in_bucket(day).trim_end_matches('/').to_owned();
        let listings = runs.map(async |run| {
            let [first, .., last] = run else { return list(&self.bucket, &folder(&run.concat())).await };
            let parent = common_folder(first, last).unwrap_or_default();
            Ok(self.bucket.list_after(&folder(parent), Some(&first[parent.len()..]))?.try_collect().await?)
        });
        let listed = all(Vec::from_iter(listings)).await?;
        Ok(listed.into_iter().flatten().collect())
    }

    /// The latest, and how many there have been.
    async fn schema(&self, folder: &str) -> Result<(Option<Schema>, usize)> {
        let all = list(&self.bucket, &format!("{folder}/{SCHEMAS}")).await?;
        let Some(Listed { path, modified_at, etag, .. }) = all.iter().max_by_key(|object| &object.path) else {
            return Ok((None, 0));
        };
        // A table that is made anew has the same paths.
        let key = etag.as_ref().map(|etag| format!("{path} {modified_at} {etag}"));
        if let Some(schema) = key.as_ref().and_then(|key| self.schemas.get(key)) {
            return Ok((Some(schema), all.len()));
        }
        let schema = read_json::<Schema>(&self.bucket, path).await?;
        if let Some((key, schema)) = key.zip(schema.clone()) {
            self.schemas.insert(key, schema);
        }
        Ok((schema, all.len()))
    }

    /// Fails if someone else has added a schema since there were `count`.
    async fn add_schema(&self, namespace: &str, name: &str, schema: Schema, count: usize) -> Result<()> {
        let (folder, json) = (table_folder(namespace, name), to_json(&schema)?);
        let table = self.opened(namespace, name, schema)?;
        if !self.bucket.create(&format!("{folder}/{SCHEMAS}/{:06}.json", count + 1), json).await? {
            return Err(Error::new(ErrorKind::SchemaChanged, format!("{folder} was altered during the upload")));
        }
        Ok(self.bucket.put(&columns_file(&table), writing::without_rows(&table)?).await?)
    }

    /// The plan is looked at after the schema, so that a late repeat cannot undo a later retype.
    async fn note_type(&self, lake: &Lake, table: &Opened, plan: &Plan, (name, to): &(String, String)) -> Result<()> {
        let (Some(mut schema), count) = self.schema(&table.place.folder).await? else { return Ok(()) };
        match schema.columns.iter_mut().find(|(column, from)| column == name && from != to) {
            Some((_, of)) if lake.is_open(plan).await? => of.clone_from(to),
            _ => return Ok(()),
        }
        self.add_schema(&table.namespace, &table.table.name, schema, count).await
    }
}

#[async_trait]
impl Format for Plain {
    fn is_atomic(&self) -> bool {
        false
    }

    async fn open(&self, namespace: &str, table: &str) -> Result<Option<Opened>> {
        let (schema, _) = self.schema(&table_folder(namespace, table)).await?;
        schema.map(|schema| self.opened(namespace, table, schema)).transpose()
    }

    async fn alter(&self, namespace: &str, change: &Change, layout: &Layout) -> Result<()> {
        let folder = table_folder(namespace, &change.table);
        let (schema, count) = self.schema(&folder).await?;
        if schema.is_none() {
            refuse_other_formats(&self.bucket, &folder, TableFormat::Parquet).await?;
        }
        let new = || Schema { id: ambient::random_id().to_string(), layout: layout.clone(), columns: Vec::new() };
        let mut schema = schema.unwrap_or_else(new);
        let had = std::collections::HashSet::<_>::from_iter(schema.columns.iter().map(|(name, _)| name.clone()));
        let added = change.columns.iter().filter(|column| !had.contains(&column.name));
        schema.columns.extend(added.map(|column| (column.name.clone(), type_name(column))));
        self.add_schema(namespace, &change.table, schema, count).await
    }

    async fn files(&self, table: &Opened, within: &[RangeInclusive<i64>]) -> Result<Vec<DataFile>> {
        let meets = table.layout.meets(within);
        let files = self.list_days(table, within).await?.into_iter().filter_map(|object| {
            let path = object.path.get(table.place.folder.len() + 1..)?;
            let (partition, is_hidden) =
                (path.rsplit_once('/')?.0, path.split('/').any(|name| name.starts_with(['_', '.'])));
            let file = || DataFile {
                path: path.to_owned(),
                partition: Partition { folder: partition.to_owned(), tuple: None },
                size: object.size,
                ..DataFile::default()
            };
            (!is_hidden && path.ends_with(".parquet") && meets(partition)).then(file)
        });
        Ok(files.collect())
    }

    fn waiting_path(&self, file: &DataFile) -> String {
        format!("{WAITING}/{}.waiting", file.name())
    }

    /// A file that has been moved cannot be moved again, so a late repeat brings back none that has since been merged.
    async fn publish(&self, lake: &Lake, table: &Opened, plan: &Plan, step: &Step) -> Result<()> {
        let moves = step.added.iter().map(async |file| {
            let (waiting, path) = (table.place.in_bucket(&self.waiting_path(file)), table.path(file));
            if self.bucket.rename(&waiting, &path, file.size).await?
                || self.bucket.size(&path).await?.is_some()
                || !lake.is_open(plan).await?
            {
                return Ok(());
            }
            Err(Error::other(format!(
                "{waiting} is gone; restore it, or delete {} to load its rows again",
                plan.path()
            )))
        });
        all(Vec::from_iter(moves)).await?;
        faults::point("lake.files_added");
        table.place.delete(Vec::from_iter(step.removed.iter().map(|file| file.path.clone()))).await?;
        match &step.retyped {
            Some(retyped) => self.note_type(lake, table, plan, retyped).await,
            None => Ok(()),
        }
    }

    /// The copies wait until all are written, so readers meet both types only while files are moved.
    async fn retype(&self, lake: &Lake, fence: &Fence, table: &Opened, retype: Retype<'_>) -> Result<()> {
        lake.retype_by_plan(fence, table, retype).await
    }

    async fn orphans(&self, table: &Opened) -> Result<Vec<String>> {
        let mut waiting = list(&self.bucket, &table.place.in_bucket(WAITING)).await?;
        waiting.retain(|object| object.modified_at < ambient::now() - ABANDONED_AFTER);
        Ok(waiting.into_iter().map(|object| object.path[table.place.folder.len() + 1..].to_owned()).collect())
    }
}
