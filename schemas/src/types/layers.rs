//! Laying rows over one another, so that each cell shows the topmost value that is not NULL.

use foldhash::HashMap;

use super::rows::{CellsBuilder, Column, Rows};

/// The place of some [`Rows`] in a list, and the number of one of their rows.
pub type Layer = (usize, usize);

impl Rows {
    /// One row for each stack of layers, the topmost first. Columns that would have no value are left out.
    pub fn layered(sources: &[&Self], stacks: impl Iterator<Item = impl Iterator<Item = Layer>>) -> Self {
        let (mut builders, mut by_name) = (Vec::<(&Column, CellsBuilder)>::new(), HashMap::default());
        // For each column of each source, the place of its builder.
        let mut places = Vec::from_iter(sources.iter().map(|rows| vec![None; rows.columns.len()]));
        let mut len = 0;
        for stack in stacks {
            for (source, row) in stack {
                for ((column, cells), place) in sources[source].columns.iter().zip(&mut places[source]) {
                    let Some(value) = cells.get(row) else { continue };
                    let place = *place.get_or_insert_with(|| {
                        *by_name.entry(&column.name).or_insert_with(|| {
                            builders.push((column, CellsBuilder::for_type(column.column_type)));
                            builders.len() - 1
                        })
                    });
                    let builder = &mut builders[place].1;
                    if builder.len() <= len {
                        builder.push_nulls(len - builder.len());
                        builder.push(Some(value));
                    }
                }
            }
            len += 1;
        }
        let columns = builders.into_iter().map(|(column, builder)| (column.clone(), builder.finish_at(len)));
        Self { len, columns: columns.collect() }
    }

    /// For each value of `key`, the rows that have it, the last one first. The values keep the order of their first rows.
    pub fn stacks_by_key(all: &[Self], key: &str) -> Vec<Vec<Layer>> {
        let (mut stacks, mut places) = (Vec::<Vec<Layer>>::new(), HashMap::default());
        for (source, rows) in all.iter().enumerate() {
            let Some(keys) = rows.cells(key) else { continue };
            for (row, value) in (0..rows.len).filter_map(|row| Some((row, keys.get(row)?))) {
                let place = *places.entry(value).or_insert(stacks.len());
                stacks.resize_with(stacks.len().max(place + 1), Vec::new);
                stacks[place].push((source, row));
            }
        }
        stacks.iter_mut().for_each(|stack| stack.reverse());
        stacks
    }

    /// One row for each value of `key`, with the last value of each column that is not NULL. It has all their columns.
    pub fn collapse(all: &[Self], key: &str) -> Self {
        let stacks = Self::stacks_by_key(all, key).into_iter().map(Vec::into_iter);
        let Self { len, columns } = Self::layered(&Vec::from_iter(all), stacks);
        let mut filled = HashMap::from_iter(columns.into_iter().map(|(column, cells)| (column.name, cells)));
        let columns = Self::columns_of(all).into_iter().map(|column| {
            let nulls = || CellsBuilder::for_type(column.column_type).finish_at(len);
            let cells = filled.remove(&column.name).unwrap_or_else(nulls);
            (column, cells)
        });
        Self { len, columns: columns.collect() }
    }
}
