//! The staging files of a page, and which of their parts go to which table.

use std::collections::HashMap;
use std::fmt::Display;

use transload_platform::storage::Bucket;
use transload_schemas::notice::Notice;
use transload_schemas::staging::{self, Part, PartReader, Side};
use transload_warehouses::{Error, ErrorKind, Result};

/// A page ends once it has read this many bytes of manifests.
const MANIFEST_BYTES_PER_PAGE: i64 = 16 << 20;

pub(super) struct StagedFile {
    pub notice: Notice,
    pub parts: Vec<Part>,
}

/// One table's share of one part.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub file: usize,
    pub part: usize,
    pub side: Side,
}

impl Piece {
    pub fn part<'a>(&self, files: &'a [StagedFile]) -> &'a Part {
        &files[self.file].parts[self.part]
    }
}

fn unusable(notice: &Notice, cause: impl Display) -> Error {
    let path = notice.file.as_ref().map_or("", |file| &file.path);
    let offsets: Vec<_> = notice.offsets.iter().map(ToString::to_string).collect();
    Error::new(ErrorKind::Other, format!("the staging file {path} ({}) is unusable: {cause:#}", offsets.join(", ")))
}

/// At least the first file. The page ends before a later one whose manifest cannot be read.
pub(super) async fn list_parts(bucket: &Bucket, notices: Vec<Notice>) -> Result<Vec<StagedFile>> {
    let (mut files, mut manifest_bytes) = (Vec::new(), 0);
    for mut notice in notices {
        let mut parts = notice.file.as_mut().map(|file| std::mem::take(&mut file.parts)).unwrap_or_default();
        if let Some(file) = notice.file.as_ref().filter(|_| parts.is_empty()) {
            let read = async {
                let bytes = bucket.get_ranges(&file.path, &[file.manifest.range()]).await?.concat();
                anyhow::Ok(staging::read_manifest(&bytes, &file.manifest)?)
            };
            match read.await {
                Ok(listed) => parts = listed,
                Err(error) if files.is_empty() => return Err(unusable(&notice, error)),
                Err(_) => break,
            }
            manifest_bytes += file.manifest.length;
        }
        files.push(StagedFile { notice, parts });
        if manifest_bytes > MANIFEST_BYTES_PER_PAGE {
            break;
        }
    }
    Ok(files)
}

/// Each table's pieces, in the order of the files.
pub(super) fn by_table(files: &[StagedFile]) -> HashMap<String, Vec<Piece>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    for (file, staged) in files.iter().enumerate() {
        for (part, listed) in staged.parts.iter().enumerate() {
            listed
                .tables()
                .for_each(|(side, table)| tables.entry(table.to_owned()).or_default().push(Piece { file, part, side }));
        }
    }
    tables
}

/// Downloads and checks some pieces of one file.
pub(super) async fn fetch<'a>(
    bucket: &Bucket,
    files: &'a [StagedFile],
    pieces: &[Piece],
) -> Result<Vec<(Piece, PartReader<'a>)>> {
    let Some(notice) = pieces.first().map(|piece| &files[piece.file].notice) else { return Ok(Vec::new()) };
    let ranges: Vec<_> = pieces.iter().map(|piece| piece.part(files).bytes.range()).collect();
    let path = notice.file.as_ref().map_or("", |file| &file.path);
    let bytes = bucket.get_ranges(path, &ranges).await.map_err(|error| unusable(notice, error))?;
    let readers = pieces.iter().zip(bytes).map(|(piece, bytes)| {
        Ok((*piece, PartReader::open(piece.part(files), bytes).map_err(|error| unusable(notice, error))?))
    });
    readers.collect()
}
