//! One table's share of a page: its new columns, then its chunks in order.

use std::sync::Arc;

use futures::{StreamExt, stream};
use transload_ledger::TableOutcome;
use transload_platform::faults;
use transload_schemas::staging::PartReader;
use transload_warehouses::{Error, LoadRecord, Result, Table, Transaction};

use super::page::Page;
use super::survey::Survey;
use super::work::Work;
use super::writer::Writer;
use super::{events, overflow, records, users};
use crate::staged::chunk::Chunk;
use crate::staged::files::{self, Piece};

/// A chunk ends with the file that takes it past this, or past the loader's number of rows. A file is never split, so
/// that a load record says it all.
const CHUNK_DECODED_BYTES: i64 = 64 << 20;
/// What a wide table's writer takes comes out of that, down to this.
const LEAST_DECODED_BYTES: i64 = 16 << 20;
/// Besides its downloaded bytes, a chunk holds this for each row's key, and a few slices.
const BYTES_PER_KEY: i64 = 300;
const BYTES_PER_CHANGE: i64 = 1500;
/// Where rows are held, they are then written as a file, whose writer takes this for each column of the table.
const BYTES_PER_COLUMN: i64 = 8 << 10;
const SLICES_BYTES: i64 = 16 << 20;
/// Each slice of `users` is looked up by itself. Where that means a scan, slices are joined up to this size.
const SCANNED_SLICE_BYTES: usize = 32 << 20;
pub(super) const PARALLEL_DOWNLOADS: usize = 8;

#[derive(Default)]
pub(super) struct Finished {
    pub table: String,
    /// Those that were committed, even if a later chunk failed.
    pub records: Vec<LoadRecord>,
    pub outcome: TableOutcome,
    pub error: Option<Error>,
}

impl Finished {
    /// Call once it is committed.
    pub fn add(&mut self, page: &Page, written: Uncommitted) {
        page.bar.inc(written.events);
        self.outcome.rows += written.records.iter().map(|record| record.rows).sum::<i64>();
        self.outcome.discards += written.discards;
        self.records.extend(written.records);
    }
}

/// What a table has taken of a chunk, in a transaction that is yet to be committed.
pub(super) struct Uncommitted {
    records: Vec<LoadRecord>,
    discards: i64,
    events: u64,
}

impl Uncommitted {
    pub fn of(writer: &Writer, chunk: &Chunk) -> Self {
        Self { records: chunk.records(writer.table), discards: writer.discards, events: chunk.own_events() }
    }
}

/// The files of a chunk that is yet to be downloaded.
#[derive(Default)]
pub(super) struct Share<'a> {
    /// The table's pieces of each.
    pub files: Vec<&'a [Piece]>,
    pub rows: i64,
    /// Its bytes in the bucket, and in memory.
    pub stored: i64,
    decoded: i64,
}

impl Share<'_> {
    pub fn last_file(&self) -> usize {
        self.files.last().map_or(0, |pieces| pieces[0].file)
    }

    /// What loading it takes, in slices of the usual size or else of `slice_bytes`.
    fn memory(&self, page: &Page, work: &Work, slice_bytes: Option<usize>) -> i64 {
        let holds_rows = page.tables().warehouse.limits.holds_rows;
        let held = if holds_rows { 3 * self.decoded / 2 + writer_bytes(page, work) } else { 0 };
        let per_key = if work.plan.is_some() { BYTES_PER_CHANGE } else { BYTES_PER_KEY };
        let slices = slice_bytes.map_or(SLICES_BYTES, |bytes| 4 * bytes as i64).min(4 * self.decoded);
        self.stored + self.rows * per_key + slices + held
    }
}

fn writer_bytes(page: &Page, work: &Work) -> i64 {
    if page.tables().warehouse.limits.holds_rows { BYTES_PER_COLUMN * work.columns() as i64 } else { 0 }
}

fn shares<'a>(page: &Page, work: &'a Work) -> Vec<Share<'a>> {
    let most_decoded = (CHUNK_DECODED_BYTES - writer_bytes(page, work)).max(LEAST_DECODED_BYTES);
    let mut shares = Vec::<Share>::new();
    for pieces in work.pieces.chunk_by(|a, b| a.file == b.file) {
        let has_room = |share: &mut Share| share.rows < page.loader.chunk_rows && share.decoded < most_decoded;
        let mut share = shares.pop_if(has_room).unwrap_or_default();
        for part in pieces.iter().map(|piece| piece.part(&page.files)) {
            share.rows += part.rows;
            share.stored += part.bytes.length;
            share.decoded += part.decoded_size;
        }
        share.files.push(pieces);
        shares.push(share);
    }
    shares
}

/// What loading all of a table's pieces at once takes.
pub(super) fn memory_for_all(page: &Page, work: &Work) -> i64 {
    shares(page, work).iter().map(|share| share.memory(page, work, None)).sum()
}

/// How a table takes its rows.
enum Method<'a> {
    Events(Table),
    Users(users::Targets<'a>),
    Records(records::Targets<'a>),
    RejectAll(&'static str),
    Overflow,
}

/// Loads one table, or `identifies` and then `users`, which waits if that fails.
pub(super) async fn load(page: Arc<Page>, works: Vec<Work>, mut identifies_records: Vec<LoadRecord>) -> Vec<Finished> {
    let (tables, mut finished, mut identifies) = (page.tables(), Vec::<Finished>::new(), None);
    for work in &works {
        if finished.iter().any(|first| first.error.is_some()) {
            break;
        }
        if let Some(reason) = work.refusal {
            finished.push(load_chunks(&page, work, Ok(Method::RejectAll(reason))).await);
            continue;
        }
        if let Some(plan) = &work.plan {
            let method = records::Targets::open(&page, work, plan).await.map(Method::Records);
            finished.push(load_chunks(&page, work, method).await);
            continue;
        }
        let table = tables.carry_out(&page.fence, &work.name, work.existing.clone(), work.change.as_ref()).await;
        let method = table.clone().map(|table| match (&identifies, &page.cleared) {
            (Some(identifies), Some(cleared)) => Method::Users(users::Targets {
                users: table,
                identifies,
                cleared,
                identifies_records: &identifies_records,
            }),
            _ => Method::Events(table),
        });
        let done = load_chunks(&page, work, method).await;
        identifies_records.extend(done.records.iter().filter(|_| works.len() > 1 && identifies.is_none()).cloned());
        identifies = table.ok();
        finished.push(done);
    }
    finished
}

pub(super) async fn reject_overflow(page: &Page, work: Work) -> Finished {
    load_chunks(page, &work, Ok(Method::Overflow)).await
}

async fn load_chunks(page: &Page, work: &Work, method: Result<Method<'_>>) -> Finished {
    let started_at = transload_platform::now();
    let mut finished = Finished { table: work.name.clone(), ..Finished::default() };
    let load = async {
        let method = method?;
        let shares = shares(page, work);
        let mut survey =
            if let Method::Events(table) = &method { Survey::open(page, work, table).await? } else { None };
        for (place, share) in shares.iter().enumerate() {
            if let Some(survey) = &mut survey {
                survey.look_ahead(work, &shares[place..]).await?;
            }
            let _memory = page.loader.reserve(share.memory(page, work, slice_bytes(page, &method))).await;
            load_chunk(page, work, &method, survey.as_mut(), &share.files, &mut finished).await?;
        }
        Ok(())
    };
    finished.error = load.await.err();
    finished.outcome.duration = transload_platform::now() - started_at;
    finished
}

fn slice_bytes(page: &Page, method: &Method) -> Option<usize> {
    (matches!(method, Method::Users(_)) && page.tables().warehouse.census.is_some()).then_some(SCANNED_SLICE_BYTES)
}

/// Downloads the files up to one that cannot be read, and gives that one's error.
pub(super) async fn fetch<'a>(page: &'a Page, files: &[&[Piece]]) -> (Vec<(Piece, PartReader<'a>)>, Option<Error>) {
    let fetches: Vec<_> = files.iter().map(|pieces| files::fetch(page.tables().bucket, &page.files, pieces)).collect();
    let mut fetches = stream::iter(fetches).buffered(PARALLEL_DOWNLOADS);
    let (mut readers, mut unreadable) = (Vec::new(), None);
    while unreadable.is_none()
        && let Some(fetched) = fetches.next().await
    {
        unreadable = fetched.map(|fetched| readers.extend(fetched)).err();
    }
    (readers, unreadable)
}

/// All of a table's pieces as one chunk.
pub(super) async fn fetch_all<'a>(page: &'a Page, work: &'a Work) -> Result<Chunk<'a>> {
    match fetch(page, &Vec::from_iter(work.pieces.chunk_by(|a, b| a.file == b.file))).await {
        (readers, None) => open_chunk(page, work, readers),
        (_, Some(error)) => Err(error),
    }
}

fn open_chunk<'a>(page: &'a Page, work: &'a Work, readers: Vec<(Piece, PartReader<'a>)>) -> Result<Chunk<'a>> {
    let mut chunk = Chunk::new(&page.files, readers);
    chunk.source.column_names = Some(&work.column_names);
    chunk.suppress(&work.name, &page.people).map(|()| chunk)
}

/// Makes the rows durable, together with their load records.
pub(super) async fn commit(transaction: Box<dyn Transaction + '_>, written: &[Uncommitted]) -> Result<()> {
    let records = Vec::from_iter(written.iter().flat_map(|written| written.records.iter().cloned()));
    faults::point("uploader.chunk_written");
    transaction.commit(&records).await?;
    faults::point("uploader.chunk_committed");
    Ok(())
}

/// If a file cannot be read, those before it are loaded and then its error is returned.
async fn load_chunk(
    page: &Page,
    work: &Work,
    method: &Method<'_>,
    survey: Option<&mut Survey<'_>>,
    files: &[&[Piece]],
    finished: &mut Finished,
) -> Result<()> {
    let (readers, unreadable) = fetch(page, files).await;
    if !readers.is_empty() {
        let mut chunk = open_chunk(page, work, readers)?;
        chunk.source.slice_bytes = slice_bytes(page, method);
        let mut tables = Vec::new();
        match method {
            Method::Events(table) => tables.extend((table.name != page.rejects.name).then_some(table)),
            Method::Users(targets) => tables.extend([&targets.users, targets.identifies, targets.cleared]),
            Method::Records(targets) => tables.extend(targets.table.iter().chain(&targets.versions)),
            Method::RejectAll(_) | Method::Overflow => {}
        }
        tables.extend([&page.rejects, &page.discards]);
        faults::point("uploader.chunk_read");
        let (tables, first_file) = (&tables, &page.files[files[0][0].file].notice.id);
        let begin = || async move {
            let transaction = page.tables().warehouse.load.begin(&page.fence, tables).await?;
            Ok(Writer::new(page, work, first_file, transaction))
        };
        let mut claims = records::Claims::default();
        if let Method::Records(targets) = method {
            claims = records::Claims::read(&chunk, targets)?;
            records::sweep(targets, &claims, begin).await?;
        }
        let mut writer = begin().await?;
        match method {
            Method::Events(table) => events::load(&mut writer, &mut chunk, table, survey).await?,
            Method::Users(targets) => users::merge(&mut writer, &mut chunk, targets).await?,
            Method::Records(targets) => records::load(&mut writer, &mut chunk, targets, claims).await?,
            Method::RejectAll(reason) => events::reject_all(&mut writer, &mut chunk, reason).await?,
            Method::Overflow => overflow::reject(&mut writer, &mut chunk).await?,
        }
        let written = Uncommitted::of(&writer, &chunk);
        commit(writer.transaction, std::slice::from_ref(&written)).await?;
        finished.add(page, written);
    }
    unreadable.map_or(Ok(()), Err)
}
