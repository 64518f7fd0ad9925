//! Reads the parts of a staging file back, a few rows at a time.

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::{ByteRange, FormatError, Manifest, POSITION_COLUMNS, Part, PartColumn, VERSION};
use crate::mapping::Position;
use crate::rows::{Cells, Staged, StagedCells};
use crate::value::Value;

/// About how much memory one [`Slice`] takes.
const SLICE_BYTES: i64 = 4 << 20;

/// The parts listed in the bytes that `range` stands for.
pub fn read_manifest(bytes: &[u8], range: &ByteRange) -> Result<Vec<Part>, FormatError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: i32,
    }
    range.verify(bytes)?;
    match serde_json::from_slice::<Versioned>(bytes)?.version {
        ..=VERSION => Ok(serde_json::from_slice::<Manifest>(bytes)?.parts),
        newer => Err(FormatError::Newer(newer)),
    }
}

/// Consecutive rows of a part.
pub struct Slice {
    /// The place of the first in the part.
    pub start: usize,
    pub staged: Staged,
    positions: Vec<Cells>,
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

    pub fn position(&self, row: usize) -> Position<'_> {
        let topic = if let Some(Value::Text(topic)) = self.positions[1].get(row) { topic } else { "" };
        Position { topic, partition: self.int(2, row) as i32, offset: self.int(3, row), time: self.int(4, row) }
    }
}

/// A part whose length, checksum and shape are as announced.
pub struct PartReader<'a> {
    part: &'a Part,
    bytes: Bytes,
}

impl<'a> PartReader<'a> {
    /// `bytes` are those of the part's range.
    pub fn open(part: &'a Part, bytes: Bytes) -> Result<Self, FormatError> {
        part.bytes.verify(&bytes)?;
        Ok(Self { part, bytes })
    }

    /// Decodes only the columns that are `wanted`. Slices have the same rows whatever those are.
    pub fn read<F: Fn(&PartColumn) -> bool>(
        &self,
        wanted: F,
    ) -> Result<impl Iterator<Item = Result<Slice, FormatError>> + Send + use<'a, F>, FormatError> {
        let part = self.part;
        let metadata = ArrowReaderMetadata::load(&self.bytes, Default::default())?;
        if metadata.parquet_schema().num_columns() != POSITION_COLUMNS.len() + part.columns.len()
            || metadata.metadata().file_metadata().num_rows() != part.rows
        {
            return Err(FormatError::Shape);
        }
        let (indices, columns): (Vec<_>, Vec<_>) =
            (POSITION_COLUMNS.len()..).zip(&part.columns).filter(|(_, column)| wanted(column)).unzip();
        let mask = ProjectionMask::leaves(metadata.parquet_schema(), (0..POSITION_COLUMNS.len()).chain(indices));
        let rows_per_slice = (SLICE_BYTES.saturating_mul(part.rows) / part.decoded_size.max(1)).clamp(1, 16_384);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), metadata)
            .with_projection(mask)
            .with_batch_size(rows_per_slice as usize)
            .build()?;

        let mut next = 0;
        Ok(batches.map(move |batch| {
            let batch = batch?;
            let cells = |kind, array| Cells::from_array(kind, array).ok_or(FormatError::Shape);
            let (positions, own) = batch.columns().split_at(POSITION_COLUMNS.len());
            let positions = POSITION_COLUMNS.iter().zip(positions).map(|(&(_, kind), array)| cells(kind, array));
            let own = columns.iter().zip(own).map(|(column, array)| {
                Ok(StagedCells { name: column.name.clone(), kind: column.kind, cells: cells(column.kind, array)? })
            });
            let staged = Staged { len: batch.num_rows(), columns: own.collect::<Result<_, FormatError>>()? };
            let start = next;
            next += staged.len;
            Ok(Slice { start, staged, positions: positions.collect::<Result<_, _>>()? })
        }))
    }
}
