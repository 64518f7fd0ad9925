//! Patching stored rows. A lake cannot update a row, so each is read, laid under its patches, and written anew.
//!
//! A table can have thousands of columns, and in memory a NULL takes as much room as a number. So the stored rows pass
//! through a batch at a time.

use arrow_array::{Array, RecordBatch};
use futures::TryStreamExt;
use transload_schemas::types::layers::Layer;
use transload_schemas::types::rows::{Column, Rows};

use super::cells::{cells, keep};
use super::format::{DataFile, Doomed, Opened};
use super::{Lake, files};
use crate::commit::batched::Clearing;
use crate::{KeyPart, Keys, Result};

/// Patched rows are written once they take so much memory.
const HELD_BYTES: usize = 32 << 20;

pub(super) struct Patch<'a> {
    pub key: &'a Column,
    /// Of two with one key, the later lies on top.
    pub rows: &'a [Rows],
    /// They apply to the stored rows.
    pub clearings: Vec<&'a Clearing>,
}

/// Takes rows, and writes them as files whenever it has enough.
struct Output<'a> {
    lake: &'a Lake,
    table: &'a Opened,
    held: Vec<Rows>,
    held_bytes: usize,
    files: Vec<DataFile>,
}

impl Output<'_> {
    async fn add(&mut self, rows: Rows) -> Result<()> {
        self.held_bytes += rows.size();
        self.held.extend((rows.len > 0).then_some(rows));
        if self.held_bytes >= HELD_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        self.held_bytes = 0;
        self.files.extend(self.lake.write_rows(self.table, std::mem::take(&mut self.held)).await?);
        Ok(())
    }
}

impl Patch<'_> {
    /// The batch's rows that are `wanted`, once they are cleared, without the columns in which they have nothing.
    fn stored_rows(&self, table: &Opened, batch: &RecordBatch, wanted: impl Iterator<Item = bool>) -> Result<Rows> {
        let some = keep(batch, wanted)?;
        let all = table.table.columns.iter().zip(some.columns());
        let filled = all.filter(|(_, array)| array.null_count() < array.len());
        let columns = filled.map(|(column, array)| Ok((column.clone(), cells(array)?))).collect::<Result<_>>()?;
        let mut rows = Rows { len: some.num_rows(), columns };
        self.clearings.iter().for_each(|clearing| clearing.apply(std::slice::from_mut(&mut rows)));
        Ok(rows)
    }
}

impl Lake {
    /// Returns the files with the patched rows, and the stored rows whose place they take.
    pub(super) async fn write_patched(&self, table: &Opened, patch: Patch<'_>) -> Result<(Vec<DataFile>, Doomed)> {
        let mut stacks = Rows::stacks_by_key(patch.rows, &patch.key.name);
        let key_of = |stack: &Vec<Layer>| patch.rows[stack[0].0].value(&patch.key.name, stack[0].1);
        let keys = [KeyPart { column: patch.key, values: stacks.iter().filter_map(key_of).collect() }];
        let old = Doomed::new(Keys::of_parts(&table.table, &keys), &[]);
        let stored_files = self.format.files(table, &[]).await?;
        let candidates = self.candidates(table, &stored_files, &old).await?;
        let counts = Self::count_by_key(table, &candidates, &old).await?;
        let mut output = Output { lake: self, table, held: Vec::new(), held_bytes: 0, files: Vec::new() };

        // Only another writer leaves several rows with one key. They wait until all of them have been read.
        let mut repeated = Vec::new();
        let finder = old.finder();
        for file in candidates {
            let mut batches = files::read(table, file, Some(&table.table.columns)).await?;
            while let Some(batch) = batches.try_next().await? {
                let places = finder(&batch)?;
                let (single, several): (Vec<usize>, Vec<usize>) =
                    places.iter().flatten().partition(|place| counts[**place] == 1);
                let picks = |is_single| {
                    let counts = &counts;
                    places.iter().map(move |place| place.is_some_and(|place| (counts[place] == 1) == is_single))
                };
                if !several.is_empty() {
                    repeated.push((patch.stored_rows(table, &batch, picks(false))?, several));
                }
                if !single.is_empty() {
                    let stored = patch.stored_rows(table, &batch, picks(true))?;
                    let sources = Vec::from_iter(patch.rows.iter().chain([&stored]));
                    let own = single.iter().enumerate().map(|(row, &place)| {
                        std::mem::take(&mut stacks[place]).into_iter().chain([(patch.rows.len(), row)])
                    });
                    let patched = Rows::layered(&sources, own);
                    output.add(patched).await?;
                }
            }
        }
        drop(finder);

        for (number, (_, places)) in repeated.iter().enumerate().rev() {
            for (row, &place) in places.iter().enumerate().rev() {
                stacks[place].push((patch.rows.len() + number, row));
            }
        }
        stacks.retain(|stack| !stack.is_empty());
        let sources = Vec::from_iter(patch.rows.iter().chain(repeated.iter().map(|(rows, _)| rows)));
        for some in stacks.chunks(files::batch_rows(table.table.columns.len())) {
            let rows = Rows::layered(&sources, some.iter().map(|stack| stack.iter().copied()));
            output.add(rows).await?;
        }
        output.flush().await?;
        Ok((output.files, old))
    }
}
