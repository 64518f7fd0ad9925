//! Reads the parts of a staging file back, a few rows at a time.

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::manifest::{Manifest, POSITION_COLUMNS};
use super::slice::{SLICE_BYTES, Slice};
use super::{ByteRange, FormatError, Part, PartColumn, StagingFile, VERSION, unpack};
use crate::notice::File;
use crate::types::rows::{Cells, Staged, StagedCells};

/// The parts listed in the bytes that `range` stands for.
pub fn read_manifest(bytes: &[u8], range: &ByteRange) -> Result<Vec<Part>, FormatError> {
    range.verify(bytes)?;
    Ok(parse_manifest(bytes)?.parts)
}

fn parse_manifest(bytes: &[u8]) -> Result<Manifest, FormatError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: i32,
    }
    match serde_json::from_slice::<Versioned>(bytes)?.version {
        ..=VERSION => Ok(serde_json::from_slice(bytes)?),
        newer => Err(FormatError::Newer(newer)),
    }
}

/// The parts of a whole file, once every checksum is found right and packed parts have unpacked.
pub fn verify(file: &Bytes, manifest: &ByteRange) -> Result<Vec<Part>, FormatError> {
    let parts = read_manifest(&manifest.slice_of(file), manifest)?;
    match parts.first().filter(|part| part.is_packed()) {
        // They share one entry, whose checksum unpacking checks.
        Some(packed) => _ = unpack(&parts, &packed.bytes.slice_of(file))?,
        None => parts.iter().try_for_each(|part| part.bytes.verify(&part.bytes.slice_of(file)))?,
    }
    Ok(parts)
}

/// A whole file that describes itself, so that it can be read without its notice.
pub struct WholeFile {
    bytes: Bytes,
    pub(super) manifest: Manifest,
    manifest_range: ByteRange,
    /// As it is stored, which may be packed.
    pub(super) length: usize,
}

impl WholeFile {
    pub fn open(bytes: Bytes) -> Result<Self, FormatError> {
        let last = tar::Archive::new(&bytes[..]).entries()?.try_fold(0..0, |_, entry| {
            entry.map(|entry| entry.raw_file_position() as usize..(entry.raw_file_position() + entry.size()) as usize)
        })?;
        let json = bytes.get(last.clone()).unwrap_or_default();
        let manifest_range = ByteRange::of(last.start, json);
        let mut whole = Self { manifest: parse_manifest(json)?, manifest_range, length: bytes.len(), bytes };
        if let Some(packed) = whole.manifest.parts.first().filter(|part| part.is_packed()) {
            let StagingFile { bytes, parts, .. } = unpack(&whole.manifest.parts, &packed.bytes.slice_of(&whole.bytes))?;
            (whole.bytes, whole.manifest.parts) = (bytes, parts);
        }
        Ok(whole)
    }

    pub fn parts(&self) -> impl Iterator<Item = Result<PartReader<'_>, FormatError>> {
        self.manifest.parts.iter().map(|part| PartReader::open(part, part.bytes.slice_of(&self.bytes)))
    }
}

/// What a notice would say of the file in `bytes`, if an erasure has rewritten it since it was `announced`.
pub fn as_rewritten(bytes: &Bytes, announced: &File) -> Option<File> {
    let length = bytes.len() as i64;
    let whole = (length != announced.length).then(|| WholeFile::open(bytes.clone()).ok())??;
    let (path, manifest) = (announced.path.clone(), whole.manifest_range);
    whole.manifest.is_rewritten.then_some(File { path, length, manifest, parts: whole.manifest.parts })
}

/// A part whose length, checksum and shape are as announced.
pub struct PartReader<'a> {
    pub part: &'a Part,
    pub(super) bytes: Bytes,
}

impl<'a> PartReader<'a> {
    /// `bytes` are those of the part's range.
    pub fn open(part: &'a Part, bytes: Bytes) -> Result<Self, FormatError> {
        part.bytes.verify(&bytes)?;
        Ok(Self { part, bytes })
    }

    pub(super) fn rows_per_slice(&self) -> usize {
        ((SLICE_BYTES as i64).saturating_mul(self.part.rows) / self.part.decoded_size.max(1)).clamp(1, 16_384) as usize
    }

    /// Decodes only the columns that are `wanted`.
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
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), metadata)
            .with_projection(mask)
            .with_batch_size(self.rows_per_slice())
            .build()?;

        Ok(batches.map(move |batch| {
            let batch = batch?;
            let cells = |kind, array| Cells::from_array(kind, array).ok_or(FormatError::Shape);
            let (positions, own) = batch.columns().split_at(POSITION_COLUMNS.len());
            let positions = POSITION_COLUMNS.iter().zip(positions).map(|(&(_, kind), array)| cells(kind, array));
            let own = columns.iter().zip(own).map(|(column, array)| {
                Ok(StagedCells { name: column.name.clone(), kind: column.kind, cells: cells(column.kind, array)? })
            });
            let staged = Staged { len: batch.num_rows(), columns: own.collect::<Result<_, FormatError>>()? };
            let size = staged.len * (part.decoded_size / part.rows.max(1)) as usize;
            Ok(Slice { size, staged, positions: positions.collect::<Result<_, _>>()? })
        }))
    }
}
