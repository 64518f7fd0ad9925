//! Finding rows by their keys, and reading whole tables for an operator.

use std::collections::BTreeMap;

use arrow_array::{Array, RecordBatch, StringArray};
use foldhash::HashMap;
use futures::TryStreamExt;
use transload_schemas::types::rows::Column;
use transload_schemas::types::value::Type;

use super::Lake;
use super::cells::{keep, keys_of, texts};
use super::files::{self, times, times_in};
use super::format::{DataFile, Doomed, Opened};
use crate::{Group, Keys, LatestTimes, Result, Sample, Scan, Tally, TextRow};

/// A count keeps no more groups than this, and passes over the rows of further ones.
const MAX_GROUPS: usize = 100_000;

impl Doomed {
    pub fn new(keys: Keys, having: &[(String, String)]) -> Self {
        Self {
            column: keys.column.name.clone(),
            more: keys.more.iter().map(|part| part.column.name.clone()).collect(),
            keys: (0..keys.values.len()).map(|place| keys.text(place)).collect(),
            having: having.to_vec(),
            within: keys.within.to_vec(),
        }
    }

    pub fn key_names(&self) -> Vec<&str> {
        [&self.column].into_iter().chain(&self.more).map(String::as_str).collect()
    }

    /// Those that telling its rows takes, and `more`.
    fn columns(&self, table: &Opened, more: &[&str]) -> Vec<Column> {
        let is_needed = |name: &str| {
            name == "received_at"
                || self.key_names().contains(&name)
                || more.contains(&name)
                || self.having.iter().any(|(column, _)| column == name)
        };
        table.table.columns.iter().filter(|column| is_needed(&column.name)).cloned().collect()
    }

    /// Gives for each row of a batch the place of its key, if it is one of these rows.
    pub fn finder(&self) -> impl Fn(&RecordBatch) -> Result<Vec<Option<usize>>> + Send + Sync {
        let places = HashMap::from_iter(self.keys.iter().map(String::as_str).zip(0..));
        move |batch| {
            let column =
                |name: &str| batch.column_by_name(name).map_or(Ok(StringArray::new_null(batch.num_rows())), texts);
            let having =
                self.having.iter().map(|(name, text)| Ok((column(name)?, text))).collect::<Result<Vec<_>>>()?;
            let has = |row| having.iter().all(|(values, text)| values.is_valid(row) && values.value(row) == *text);
            let is_within = |time: Option<i64>| {
                self.within.is_empty() || self.within.iter().any(|range| time.is_some_and(|time| range.contains(&time)))
            };
            let keys = keys_of(batch, &self.key_names())?;
            let rows = keys.iter().zip(times(batch)).enumerate();
            Ok(rows
                .map(|(row, (key, time))| places.get(key?).copied().filter(|_| is_within(time) && has(row)))
                .collect())
        }
    }
}

impl Lake {
    /// Shows `visit` each batch that has some of the rows, and for each of its rows the place of the key.
    async fn find(
        &self,
        table: &Opened,
        rows: &Doomed,
        more: &[&str],
        mut visit: impl FnMut(&RecordBatch, &[Option<usize>]) -> Result<()> + Send,
    ) -> Result<()> {
        let (files, columns, finder) =
            (self.format.files(table, &rows.within).await?, rows.columns(table, more), rows.finder());
        for file in self.candidates(table, &files, rows).await? {
            let mut batches = files::read(table, file, Some(&columns)).await?;
            while let Some(batch) = batches.try_next().await? {
                let places = finder(&batch)?;
                if places.iter().any(Option::is_some) {
                    visit(&batch, &places)?;
                }
            }
        }
        Ok(())
    }

    /// As [`crate::Transaction::latest`].
    pub(super) async fn stored(
        &self,
        table: &Opened,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>> {
        let (rows, mut found) = (Doomed::new(keys, &[]), vec![None; keys.values.len()]);
        let note = |batch: &RecordBatch, places: &[Option<usize>]| {
            let arrays = Vec::from_iter(columns.iter().map(|name| batch.column_by_name(name)));
            let others = times_in(batch, or_earlier.unwrap_or_default());
            let own_times = times(batch)
                .zip(others)
                .map(|(at, other)| Some(other.map_or(at?, |other| at.map_or(other, |at| other.min(at)))));
            for (row, (place, time)) in places.iter().zip(own_times).enumerate() {
                let Some(place) = *place else { continue };
                for (latest, array) in
                    found[place].get_or_insert_with(|| vec![None; columns.len()]).iter_mut().zip(&arrays)
                {
                    *latest = time.filter(|_| array.is_some_and(|array| array.is_valid(row))).max(*latest);
                }
            }
            Ok(())
        };
        if !keys.values.is_empty() {
            self.find(table, &rows, &[columns, or_earlier.as_slice()].concat(), note).await?;
        }
        Ok(found)
    }

    /// As [`crate::Read::fetch`]. After each batch, `trim` may drop some of the rows.
    pub(super) async fn fetch_texts(
        &self,
        table: &Opened,
        keys: Keys<'_>,
        columns: &[&str],
        trim: impl Fn(&mut Vec<TextRow>) + Sync,
    ) -> Result<Vec<TextRow>> {
        let mut found = Vec::new();
        let take = |batch: &RecordBatch, places: &[Option<usize>]| {
            let some = keep(batch, places.iter().map(Option::is_some))?;
            let arrays = columns.iter().map(|name| some.column_by_name(name).map(texts).transpose());
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            found.extend((0..some.num_rows()).map(|row| {
                let values = arrays.iter().map(|array| array.as_ref().filter(|array| array.is_valid(row)));
                Vec::from_iter(values.map(|array| array.map(|array| array.value(row).to_owned())))
            }));
            trim(&mut found);
            Ok(())
        };
        self.find(table, &Doomed::new(keys, &[]), columns, take).await.map(|()| found)
    }

    /// For each of the keys, how many rows of these files have it.
    pub(super) async fn count_by_key(table: &Opened, files: &[&DataFile], rows: &Doomed) -> Result<Vec<usize>> {
        let (columns, finder) = (rows.columns(table, &[]), rows.finder());
        let mut counts = vec![0; rows.keys.len()];
        for file in files {
            let mut batches = files::read(table, file, Some(&columns)).await?;
            while let Some(batch) = batches.try_next().await? {
                finder(&batch)?.into_iter().flatten().for_each(|place| counts[place] += 1);
            }
        }
        Ok(counts)
    }

    /// Copies each of `files` that has doomed rows without them, and notes the copy and the original.
    pub(super) async fn rewrite(
        &self,
        table: &Opened,
        files: &[DataFile],
        doomed: &[Doomed],
        (added, removed): (&mut Vec<DataFile>, &mut Vec<DataFile>),
    ) -> Result<()> {
        let (finders, mut touched) = (Vec::from_iter(doomed.iter().map(Doomed::finder)), BTreeMap::new());
        for (rows, finder) in doomed.iter().zip(&finders) {
            for file in self.candidates(table, files, rows).await? {
                let mut batches = files::read(table, file, Some(&rows.columns(table, &[]))).await?;
                while !touched.contains_key(&file.path)
                    && let Some(batch) = batches.try_next().await?
                {
                    touched.extend(finder(&batch)?.iter().any(Option::is_some).then_some((&file.path, file)));
                }
            }
        }
        let without = |batch| {
            finders.iter().try_fold(batch, |batch, finder| keep(&batch, finder(&batch)?.iter().map(Option::is_none)))
        };
        for file in touched.into_values() {
            added.extend(self.copy_rows(table, std::slice::from_ref(file), table, without).await?);
            removed.push(file.clone());
        }
        Ok(())
    }

    /// As [`crate::Read::tally`].
    pub(super) async fn count(&self, table: &Opened, tally: Tally<'_>) -> Result<Vec<Group>> {
        let columns =
            Vec::from_iter(tally.by.iter().chain([&tally.example]).map(|name| Column::new(*name, Type::String)));
        let mut groups = BTreeMap::<Vec<Option<String>>, (i64, Option<String>)>::new();
        for file in self.format.files(table, &[]).await? {
            let mut batches = files::read(table, &file, Some(&columns)).await?;
            while let Some(batch) = batches.try_next().await? {
                let arrays = batch.columns().iter().map(texts).collect::<Result<Vec<_>>>()?;
                for row in 0..batch.num_rows() {
                    let mut values = arrays.iter().map(|array| array.is_valid(row).then(|| array.value(row)));
                    let example = values.next_back().flatten().map(|text| text.chars().take(Group::EXAMPLE_LENGTH));
                    let values = Vec::from_iter(values.map(|value| value.map(String::from)));
                    if groups.len() < MAX_GROUPS || groups.contains_key(&values) {
                        groups.entry(values).or_insert_with(|| (0, example.map(String::from_iter))).0 += 1;
                    }
                }
            }
        }
        let mut groups =
            Vec::from_iter(groups.into_iter().map(|(values, (rows, example))| Group { values, example, rows }));
        groups.sort_by_key(|group| -group.rows);
        groups.truncate(tally.limit);
        Ok(groups)
    }

    /// As [`crate::Read::sample`].
    pub(super) async fn some_rows(&self, table: &Opened, sample: Sample<'_>) -> Result<Vec<TextRow>> {
        let conditions =
            sample.having.iter().map(|&(name, text)| (name, Some(text))).chain(sample.lacking.map(|name| (name, None)));
        let names = conditions.clone().map(|(name, _)| name).chain(sample.columns.iter().copied());
        let column = |name| table.table.column(name).cloned().unwrap_or(Column::new(name, Type::String));
        let (columns, mut found) = (Vec::from_iter(names.map(column)), Vec::new());
        for file in self.format.files(table, &[]).await? {
            let mut batches = files::read(table, &file, Some(&columns)).await?;
            while let Some(batch) = batches.try_next().await? {
                let arrays = batch.columns().iter().map(texts).collect::<Result<Vec<_>>>()?;
                for row in 0..batch.num_rows() {
                    let mut values = arrays.iter().map(|array| array.is_valid(row).then(|| array.value(row)));
                    if conditions.clone().all(|(_, wanted)| values.next() == Some(wanted)) {
                        found.push(values.map(|value| value.map(String::from)).collect());
                    }
                    if found.len() == sample.limit {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// As [`crate::Read::scan`]. It reads the whole table.
    pub(super) async fn page(&self, table: &Opened, scan: Scan<'_>) -> Result<Vec<TextRow>> {
        let names = Vec::from_iter(
            [scan.key].into_iter().chain(scan.having.iter().map(|(name, _)| *name)).chain(scan.columns.iter().copied()),
        );
        let columns = Vec::from_iter(
            names.iter().map(|name| table.table.column(name).cloned().unwrap_or(Column::new(*name, Type::String))),
        );
        let mut page = BTreeMap::new();
        for (number, file) in self.format.files(table, &[]).await?.iter().enumerate() {
            let (mut batches, mut count) = (files::read(table, file, Some(&columns)).await?, 0);
            while let Some(batch) = batches.try_next().await? {
                let arrays = batch.columns().iter().map(texts).collect::<Result<Vec<_>>>()?;
                for row in 0..batch.num_rows() {
                    let mut values = arrays.iter().map(|array| array.is_valid(row).then(|| array.value(row)));
                    let key = values.next().flatten().filter(|key| *key > scan.after.unwrap_or_default());
                    if let Some(key) =
                        key.filter(|_| scan.having.iter().all(|(_, text)| values.next() == Some(Some(text))))
                    {
                        count += 1;
                        page.insert(
                            (key.to_owned(), number, count),
                            values.map(|value| value.map(String::from)).collect(),
                        );
                        _ = (page.len() > scan.limit).then(|| page.pop_last());
                    }
                }
            }
        }
        Ok(page.into_values().collect())
    }
}
