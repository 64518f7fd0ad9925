//! The staging files of a page, and which of their parts go to which table.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use tokio::sync::OnceCell;
use transload_platform::storage::Bucket;
use transload_schemas::notice::{self, Notice, list_offsets};
use transload_schemas::staged_name::{NameOrigin, StagedName};
use transload_schemas::staging::{self, ByteRange, FormatError, Part, PartReader, Side, overflow};
use transload_schemas::{own_tables, paths};
use transload_warehouses::{Error, ErrorKind, Result};

use crate::tables::catalog::Catalog;

/// A page ends once it has read this many bytes of manifests and unpacked files.
const MANIFEST_BYTES_PER_PAGE: i64 = 16 << 20;
/// Or once its overflow parts, which it holds whole, take this much memory.
const OVERFLOW_BYTES_PER_PAGE: i64 = 32 << 20;
/// A file no larger is downloaded once for all its tables, as long as the page's such files take no more than the second.
const SMALL_FILE_BYTES: i64 = 256 << 10;
const SMALL_BYTES_PER_PAGE: i64 = 8 << 20;

pub struct StagedFile {
    pub notice: Notice,
    pub parts: Vec<Part>,
    /// By their place, the parts that were made of its overflow parts, and come after its own.
    pub held: HashMap<usize, Held>,
    /// By their numbers, the events of its overflow parts whose tables may not be made: the table, and why not.
    pub refusals: HashMap<i64, (String, &'static str)>,
    /// An erasure of the first release has deleted it, so its parts are not known or cannot be read.
    pub is_erased: bool,
    /// Of a packed file: the one that it stands for, or why that cannot be had.
    pub unpacked: Option<Result<Bytes>>,
    /// Of a small file: all its bytes or why they cannot be had, once a table has needed some.
    whole: Option<OnceCell<Result<Bytes>>>,
}

pub struct Held {
    pub bytes: Bytes,
    /// Those of its rows' events in the file.
    pub numbers: Vec<i64>,
}

impl StagedFile {
    /// A file of the first release does not say which keys its names were made of.
    pub fn has_keys(&self) -> bool {
        self.notice.version > notice::FIRST_VERSION
    }

    /// The [`StagedName`] of a table that one of its rows names.
    pub fn staged_table(&self, name: &str) -> String {
        let is_plain = self.has_keys() || own_tables::is_standard(name);
        if is_plain { name.to_owned() } else { StagedName { name, origin: NameOrigin::Unknown }.write() }
    }

    /// Gives a part of this file its table, and its columns the spelling of the current version.
    pub fn settle(&self, part: &mut Part, table: String) {
        part.table = table;
        for column in part.columns.iter_mut().filter(|_| !self.has_keys()) {
            column.name = StagedName::of_unknown_key(&column.name);
        }
    }

    pub fn unpacked_size(&self) -> i64 {
        self.unpacked.iter().flatten().map(|bytes| bytes.len() as i64).sum()
    }

    pub fn has_overflow(&self) -> bool {
        self.parts.iter().any(|part| part.table == overflow::TABLE)
    }

    /// The number of the event that gave a row of a part.
    pub fn events_of(&self, part: usize) -> impl Iterator<Item = i64> + Send {
        let (held, Part { first_event, rows, .. }) = (self.held.get(&part), &self.parts[part]);
        (0..*rows).map(move |row| held.map_or(first_event + row, |held| held.numbers[row as usize]))
    }
}

/// One table's share of one part.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub file: usize,
    pub part: usize,
    pub side: Side,
}

impl Piece {
    pub fn part<'a>(&self, files: &'a [StagedFile]) -> &'a Part {
        &files[self.file].parts[self.part]
    }
}

fn unusable(notice: &Notice, kind: ErrorKind, cause: impl Display) -> Error {
    let (path, offsets) = (notice.file.as_ref().map_or("", |file| &file.path), list_offsets(&notice.offsets));
    Error::new(kind, format!("the staging file {path} ({offsets}) is unusable: {cause:#}"))
}

fn damaged(notice: &Notice, error: FormatError) -> Error {
    unusable(notice, if matches!(error, FormatError::Newer(_)) { ErrorKind::Other } else { ErrorKind::LostFile }, error)
}

/// Tells a file that is lost from a bucket that is down.
async fn read(bucket: &Bucket, notice: &Notice, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let Some(file) = &notice.file else { return Ok(Vec::new()) };
    let error = match bucket.get_ranges(&file.path, ranges).await {
        Ok(bytes) => return Ok(bytes),
        Err(error) => error,
    };
    Err(match bucket.size(&file.path).await {
        Ok(None) => unusable(notice, ErrorKind::LostFile, format_args!("it is not in {}", bucket.name())),
        Ok(Some(size)) if size != file.length as u64 => {
            damaged(notice, FormatError::Length { found: size as usize, expected: file.length })
        }
        _ => unusable(notice, ErrorKind::Bucket, error),
    })
}

/// Has the notice describe its file as an erasure has left it. Returns whether the file is gone, as the first release's
/// erasures deleted files.
async fn follow_erasures(bucket: &Bucket, notice: &mut Notice) -> Result<bool> {
    let Some(file) = &notice.file else { return Ok(false) };
    let is_down = |error| unusable(notice, ErrorKind::Bucket, error);
    match bucket.size(&file.path).await.map_err(is_down)? {
        None => return Ok(bucket.size(&paths::erased_marker(&file.path)).await.map_err(is_down)?.is_some()),
        Some(size) if size == file.length as u64 => {}
        Some(_) => {
            let bytes = bucket.get(&file.path).await.map_err(is_down)?.unwrap_or_default();
            notice.file = staging::as_rewritten(&bytes, file).or(notice.file.clone());
        }
    }
    Ok(false)
}

/// Puts the parts of the file that they stand for in place of packed ones, and gives that file.
async fn unpack(bucket: &Bucket, notice: &Notice, parts: &mut Vec<Part>) -> Result<Bytes> {
    let entry = read(bucket, notice, &[parts[0].bytes.range()]).await?.concat();
    let packed = parts.clone();
    let file = tokio::task::spawn_blocking(move || staging::unpack(&packed, &entry)).await;
    let file =
        file.map_err(|panic| unusable(notice, ErrorKind::Other, panic))?.map_err(|error| damaged(notice, error))?;
    *parts = file.parts;
    Ok(file.bytes)
}

/// At least the first file. The page ends before a later one whose manifest cannot be read.
/// Of files staged before `erased_before`, it asks whether an erasure has changed them.
pub async fn list_parts(bucket: &Bucket, notices: Vec<Notice>, erased_before: i64) -> Result<Vec<StagedFile>> {
    let (mut files, mut manifest_bytes, mut overflow_bytes) = (Vec::new(), 0, 0);
    let mut small_bytes = 0;
    for mut notice in notices {
        let is_erased = notice.staged_at < erased_before && follow_erasures(bucket, &mut notice).await?;
        let mut parts = notice.file.as_mut().map(|file| std::mem::take(&mut file.parts)).unwrap_or_default();
        if let Some(file) = notice.file.as_ref().filter(|_| parts.is_empty() && !is_erased) {
            let bytes = read(bucket, &notice, &[file.manifest.range()]).await;
            match bytes.and_then(|bytes| {
                staging::read_manifest(&bytes.concat(), &file.manifest).map_err(|error| damaged(&notice, error))
            }) {
                Ok(listed) => parts = listed,
                Err(error) if files.is_empty() => return Err(error),
                Err(_) => break,
            }
            manifest_bytes += file.manifest.length;
        }
        overflow_bytes +=
            parts.iter().filter(|part| part.table == overflow::TABLE).map(|part| part.decoded_size).sum::<i64>();
        let unpacked = match parts.first() {
            Some(part) if part.is_packed() && !is_erased => Some(unpack(bucket, &notice, &mut parts).await),
            _ => None,
        };
        // One that cannot be unpacked gets a page of its own, as it may have been deleted once it was loaded.
        let is_unread = matches!(unpacked, Some(Err(_)));
        if is_unread && !files.is_empty() {
            break;
        }
        let length = notice.file.as_ref().map(|file| file.length).filter(|length| *length <= SMALL_FILE_BYTES);
        small_bytes += length.unwrap_or(0);
        let whole = (length.is_some() && small_bytes <= SMALL_BYTES_PER_PAGE).then(OnceCell::new);
        let file =
            StagedFile { notice, parts, held: HashMap::new(), refusals: HashMap::new(), is_erased, unpacked, whole };
        manifest_bytes += file.unpacked_size();
        files.push(file);
        if is_unread || manifest_bytes > MANIFEST_BYTES_PER_PAGE || overflow_bytes > OVERFLOW_BYTES_PER_PAGE {
            break;
        }
    }
    Ok(files)
}

/// Puts the names of the parts' real tables in place of the staged ones. Their columns keep staged names.
pub async fn name_tables(catalog: &mut Catalog<'_>, files: &mut [StagedFile]) -> Result<()> {
    let is_of_events =
        |part: &Part| part.table != overflow::TABLE && !part.table.eq_ignore_ascii_case(own_tables::REJECTS);
    let mut distinct = HashSet::new();
    let staged = files.iter().flat_map(|file| {
        file.parts.iter().filter(|part| is_of_events(part)).map(|part| file.staged_table(&part.table))
    });
    let staged = Vec::from_iter(staged.filter(|name| distinct.insert(name.clone())));
    let staged = Vec::from_iter(staged.iter().map(String::as_str));
    catalog.read_soon(files.iter().flat_map(|file| &file.parts).filter_map(|part| part.twin.clone()));
    let names = HashMap::<_, _>::from_iter(staged.iter().copied().zip(catalog.name_tables(&staged).await?));
    for file in files {
        let mut parts = std::mem::take(&mut file.parts);
        for part in &mut parts {
            if is_of_events(part) {
                file.settle(part, names[file.staged_table(&part.table).as_str()].clone());
            } else if part.table == overflow::TABLE {
                file.settle(part, overflow::TABLE.to_owned());
            }
        }
        file.parts = parts;
    }
    Ok(())
}

/// Each table's pieces, in the order of the files.
pub fn by_table(files: &[StagedFile]) -> HashMap<String, Vec<Piece>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    for (file, staged) in files.iter().enumerate().filter(|(_, file)| !file.is_erased) {
        for (part, listed) in staged.parts.iter().enumerate() {
            listed
                .tables()
                .for_each(|(side, table)| tables.entry(table.to_owned()).or_default().push(Piece { file, part, side }));
        }
    }
    tables
}

/// Downloads and checks some pieces of one file.
pub async fn fetch<'a>(
    bucket: &Bucket,
    files: &'a [StagedFile],
    pieces: &[Piece],
) -> Result<Vec<(Piece, PartReader<'a>)>> {
    let Some(StagedFile { notice, held, unpacked, whole, .. }) = pieces.first().map(|piece| &files[piece.file]) else {
        return Ok(Vec::new());
    };
    let stored = pieces.iter().filter(|piece| !held.contains_key(&piece.part));
    let ranges = Vec::from_iter(stored.map(|piece| piece.part(files).bytes));
    let read_whole = async || {
        let all = 0..notice.file.as_ref().map_or(0, |file| file.length as u64);
        read(bucket, notice, std::slice::from_ref(&all)).await.map(|mut bytes| bytes.pop().unwrap_or_default())
    };
    let cut = |file: &Bytes| Vec::from_iter(ranges.iter().map(|range| range.slice_of(file)));
    let stored = match (unpacked.clone().transpose()?, whole) {
        (Some(file), _) => cut(&file),
        _ if ranges.is_empty() => Vec::new(),
        (None, Some(whole)) => cut(&whole.get_or_init(read_whole).await.clone()?),
        (None, None) => read(bucket, notice, &Vec::from_iter(ranges.iter().map(ByteRange::range))).await?,
    };
    let mut stored = stored.into_iter();
    let readers = pieces.iter().map(|piece| {
        let bytes = held.get(&piece.part).map(|held| held.bytes.clone()).or_else(|| stored.next()).unwrap_or_default();
        Ok((*piece, PartReader::open(piece.part(files), bytes).map_err(|error| damaged(notice, error))?))
    });
    readers.collect()
}
