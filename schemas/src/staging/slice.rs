//! A few megabytes of staged rows: the unit in which they are fitted and written.

use foldhash::HashMap;

use super::manifest::POSITION_COLUMNS;
use crate::input::position::Position;
use crate::types::rows::{Cells, CellsBuilder, Staged, StagedCells};
use crate::types::value::{Kind, Value};

/// About how much memory a slice takes.
pub(super) const SLICE_BYTES: usize = 4 << 20;

/// Consecutive rows.
pub struct Slice {
    pub staged: Staged,
    pub(super) positions: Vec<Cells>,
    /// Roughly the memory that these rows take with all their columns.
    pub(super) size: usize,
}

impl Slice {
    fn int(&self, column: usize, row: usize) -> i64 {
        match self.positions[column].get(row) {
            Some(Value::Int(value) | Value::Time(value)) => value,
            _ => 0,
        }
    }

    /// The order in which the events of a file were staged.
    pub fn seq(&self, row: usize) -> i64 {
        self.int(0, row)
    }

    /// An erasure has left nothing of the row but its place among the others.
    pub fn is_blank(&self, row: usize) -> bool {
        self.positions[1].get(row).is_none()
    }

    /// Only a change keeps its generation, in a cell of its own.
    pub fn position(&self, row: usize) -> Position<'_> {
        let topic = if let Some(Value::Text(topic)) = self.positions[1].get(row) { topic } else { "" };
        Position {
            topic,
            generation: 0,
            partition: self.int(2, row) as i32,
            offset: self.int(3, row),
            time: self.int(4, row),
        }
    }
}

/// Joins runs of small slices, keeping the order of the rows, so that many small files cost the
/// warehouse no more statements than one large one. With `up_to`, slices of any size are joined, to about so many bytes.
pub fn coalesce<E>(
    slices: impl Iterator<Item = Result<Slice, E>>,
    up_to: Option<usize>,
) -> impl Iterator<Item = Result<Slice, E>> {
    let mut slices = slices.peekable();
    let (small, full) = up_to.map_or((SLICE_BYTES / 8, SLICE_BYTES), |bytes| (bytes, bytes));
    let is_small = move |slice: &Result<Slice, E>| slice.as_ref().is_ok_and(|slice| slice.size < small);
    std::iter::from_fn(move || {
        let first = slices.next()?;
        if !is_small(&first) || !slices.peek().is_some_and(is_small) {
            return Some(first);
        }
        Some(first.map(|first| {
            let mut joined = Joined::new();
            joined.push(&first);
            while let Some(Ok(next)) = slices.next_if(|next| is_small(next) && joined.size() < full) {
                joined.push(&next);
            }
            joined.finish()
        }))
    })
}

struct Joined {
    len: usize,
    size: usize,
    positions: [CellsBuilder; POSITION_COLUMNS.len()],
    columns: Vec<(String, Kind, CellsBuilder)>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Joined {
    fn new() -> Self {
        let positions = POSITION_COLUMNS.map(|(_, kind)| CellsBuilder::for_kind(kind));
        Self { len: 0, size: 0, positions, columns: Vec::new(), by_name: HashMap::default() }
    }

    /// Slices with different columns fill each other's with NULLs.
    fn size(&self) -> usize {
        self.size.max(6 * self.len * self.columns.len())
    }

    fn push(&mut self, slice: &Slice) {
        let (start, len) = (self.len, slice.staged.len);
        self.positions.iter_mut().zip(&slice.positions).for_each(|(builder, cells)| builder.extend_at(start, cells));
        for StagedCells { name, kind, cells } in &slice.staged.columns {
            let places = self.by_name.entry(name.clone()).or_default();
            let is_free = |&place: &usize| self.columns[place].1 == *kind && self.columns[place].2.len() <= start;
            let place = places.iter().copied().find(is_free).unwrap_or(self.columns.len());
            if place == self.columns.len() {
                places.push(place);
                self.columns.push((name.clone(), *kind, CellsBuilder::for_kind(*kind)));
            }
            self.columns[place].2.extend_at(start, cells);
        }
        self.len += len;
        self.size += slice.size;
    }

    fn finish(self) -> Slice {
        let (size, len) = (self.size(), self.len);
        let columns = self.columns.into_iter().map(|(name, kind, builder)| StagedCells {
            name,
            kind,
            cells: builder.finish_at(len),
        });
        let positions = self.positions.map(CellsBuilder::finish).into();
        Slice { staged: Staged { len, columns: columns.collect() }, positions, size }
    }
}
