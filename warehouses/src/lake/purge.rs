//! Removing what an erasure has left in files that a table no longer reads.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use transload_schemas::types::rows::Column;
use transload_schemas::types::time::DAY;
use transload_schemas::types::value::Type;

use super::format::{DataFile, Doomed, Opened, is_ours};
use super::{Lake, ambient, files};
use crate::{Error, ErrorKind, Fence, Keys, Result};

/// Until then, a file that another engine has written may be on its way into a commit.
const UNCOMMITTED_FOR: i64 = 3 * DAY;

impl Lake {
    /// Deletes the files that are no longer part of the table, or never became so, and hold rows with one of `keys`;
    /// without keys, all such files. Versions of the table that had them can no longer be read. Call under a fence
    /// that has been taken.
    pub async fn purge(&self, fence: &Fence, name: &str, keys: Option<&[Keys<'_>]>) -> Result<()> {
        // A stale writer's plan never goes, but it may name the keys. Only a listing shows it.
        self.open_plans.forget(&fence.namespace);
        self.settle_for(fence, name, false).await?;
        self.format.prepare(self, fence, name).await?;
        let Some(table) = self.format.open(&fence.namespace, name).await? else { return Ok(()) };
        // A row that a delete file hides is still in its data file.
        self.apply_deletes(fence, &table, u64::MAX).await?;
        // In this order, so that a file which someone commits meanwhile is not taken for a dead one.
        let listed = table.place.list().await?;
        let live = self.format.files(&table, &[]).await?;
        if live.iter().any(|file| !file.deletes.is_empty()) {
            return Err(Error::new(ErrorKind::Busy, format!("another engine is deleting rows from {name}")));
        }
        let former = if keys.is_none() { self.format.former_files(&table).await? } else { HashSet::new() };
        let paths = HashSet::<_>::from_iter(live.iter().map(|file| file.path.as_str()));
        let ending = if self.format.is_atomic() { ".parquet" } else { ".waiting" };
        self.require(fence).await?;
        // A dead file may have the column under the id that it had before a retype.
        let field_ids = table.field_ids.as_ref().map(|ids| Arc::new(ids.with_dropped_columns()));
        let as_written = Opened { field_ids, ..table.clone() };
        let mut dead = Vec::new();
        for object in &listed {
            let path = object.path.as_str();
            if !path.ends_with(ending) || path.starts_with("_delta_log") || paths.contains(path) {
                continue;
            }
            let file = DataFile { path: path.to_owned(), size: object.size, ..DataFile::default() };
            let goes = match keys {
                Some(keys) => self.holds(&as_written, &file, keys).await?,
                None if !self.format.is_atomic() || is_ours(path) => true,
                None => former.contains(path) || object.modified_at < ambient::now() - UNCOMMITTED_FOR,
            };
            if goes {
                dead.push(file);
            }
        }
        self.format.release(&table, &dead, &listed).await?;
        table.place.delete(Vec::from_iter(dead.into_iter().map(|file| file.path))).await?;
        self.drop_spare_hashes(&table, &live, true).await
    }

    /// The path of a file of the table that has one of the keys, whose column the table itself may lack.
    pub async fn file_with(&self, namespace: &str, keys: Keys<'_>) -> Result<Option<String>> {
        let table = self.open(namespace, &keys.table.name).await?;
        for file in self.format.files(&table, &[]).await? {
            if self.holds(&table, &file, &[keys]).await? {
                return Ok(Some(table.path(&file)));
            }
        }
        Ok(None)
    }

    /// As text, since an old file may have the column in another type.
    async fn holds(&self, table: &Opened, file: &DataFile, all: &[Keys<'_>]) -> Result<bool> {
        for keys in all {
            let (rows, column) =
                (Doomed::new(Keys { within: &[], ..*keys }, &[]), Column::new(&keys.column.name, Type::String));
            let (finder, mut batches) = (rows.finder(), files::read(table, file, Some(&[column])).await?);
            while let Some(batch) = batches.try_next().await? {
                if finder(&batch)?.iter().any(Option::is_some) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
