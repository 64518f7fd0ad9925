//! Loading several tables that each have few new rows in one transaction, which saves most of their statements.
//!
//! It is only ever a short cut. If anything goes wrong before the commit, the tables are handed back and each is loaded
//! by itself, so that one table's trouble holds up no other.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use transload_platform::{faults, now};
use transload_schemas::staging::Part;
use transload_warehouses::{Error, ErrorKind, Result, Table, shadow};

use super::events;
use super::page::Page;
use super::table::{self, Finished, Uncommitted};
use super::work::Work;
use super::writer::Writer;

/// Each table takes a subtransaction, and PostgreSQL slows down for every session once one has more than 64.
const MOST_TABLES: usize = 32;
/// The rows and their decoded bytes in one transaction. Past these, its statements are a small part of its time.
const MOST: Size = Size { rows: 8000, bytes: 16 << 20 };
/// A table is small if it fills no more than one part in so many of a transaction.
const FEWEST_TABLES: i64 = 4;

#[derive(Clone, Copy, Default)]
struct Size {
    rows: i64,
    bytes: i64,
}

impl Size {
    fn of(page: &Page, work: &Work) -> Self {
        let sum = |of: fn(&Part) -> i64| work.pieces.iter().map(|piece| of(piece.part(&page.files))).sum();
        Self { rows: sum(|part| part.rows), bytes: sum(|part| part.decoded_size) }
    }

    fn plus(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }

    fn fits(self, times: i64) -> bool {
        self.rows * times <= MOST.rows && self.bytes * times <= MOST.bytes
    }
}

/// Whether it is a plain table of events with few new rows, and nothing slow is to be done to it.
fn is_small(page: &Page, work: &Work) -> bool {
    let mut columns = work.existing.iter().flat_map(|table| &table.columns);
    let indexes_old_rows = work.change.as_ref().is_some_and(|change| !change.create && !change.indexes.is_empty());
    work.plan.is_none()
        && !indexes_old_rows
        && work.refusal.is_none()
        && work.name != page.rejects.name
        && !work.pieces.is_empty()
        && !columns.any(|column| shadow::is_leftover(&column.name))
        && Size::of(page, work).fits(FEWEST_TABLES)
}

/// Takes the small tables out of `families`, and returns them in groups that each fit a transaction.
pub(super) fn take_groups(page: &Page, families: &mut Vec<Vec<Work>>) -> Vec<Vec<Work>> {
    if !page.tables().warehouse.limits.shares_transactions {
        return Vec::new();
    }
    let small = families.extract_if(.., |works| matches!(&works[..], [only] if is_small(page, only)));
    let (mut groups, mut filled) = (Vec::<Vec<Work>>::new(), Size::default());
    for work in small.flatten() {
        let size = Size::of(page, &work);
        filled = filled.plus(size);
        match groups.last_mut().filter(|group| group.len() < MOST_TABLES && filled.fits(1)) {
            Some(group) => group.push(work),
            None => {
                groups.push(vec![work]);
                filled = size;
            }
        }
    }
    families.extend(groups.extract_if(.., |group| group.len() == 1));
    groups
}

/// Returns the tables that it is done with, and those that must be loaded one by one.
pub(super) async fn load(page: Arc<Page>, mut works: Vec<Work>) -> (Vec<Finished>, Vec<Work>) {
    if let Err((place, error)) = alter(&page, &mut works).await {
        let failed = Finished { table: works.remove(place).name, error: Some(error), ..Finished::default() };
        return (vec![failed], works);
    }
    let loaded = async {
        let tables = describe(&page, &works).await?;
        load_together(&page, &works, &tables).await
    };
    match loaded.await {
        Ok(finished) => (finished, Vec::new()),
        Err(error) => {
            tracing::debug!(namespace = page.fence.namespace, "{error}; loading {} tables one by one", works.len());
            (Vec::new(), works)
        }
    }
}

/// A table that has been altered is left with no change, and no description. An error comes with its table's place.
async fn alter(page: &Page, works: &mut [Work]) -> std::result::Result<(), (usize, Error)> {
    for (place, work) in works.iter_mut().enumerate() {
        if let Some(change) = work.change.take() {
            page.tables().apply(&page.fence, &change).await.map_err(|error| (place, error))?;
            work.existing = None;
        }
    }
    Ok(())
}

/// The tables as they are now.
async fn describe(page: &Page, works: &[Work]) -> Result<Vec<Table>> {
    let altered = Vec::from_iter(works.iter().filter(|work| work.existing.is_none()).map(|work| work.name.as_str()));
    let mut described = page.tables().warehouse.read.describe(&page.fence.namespace, &altered).await?;
    let dropped = || Error::new(ErrorKind::SchemaChanged, "a table was dropped during the upload");
    let tables = works.iter().map(|work| work.existing.clone().or_else(|| described.remove(&work.name)));
    let tables = tables.collect::<Option<Vec<_>>>().ok_or_else(dropped)?;
    tables.iter().for_each(|table| page.tables().note_fullness(table));
    Ok(tables)
}

/// An error means that nothing is committed. That of a commit whose outcome is unknown is each table's own.
async fn load_together(page: &Page, works: &[Work], tables: &[Table]) -> Result<Vec<Finished>> {
    // Nothing is waited for once the transaction is open.
    let _memory = page.loader.reserve(works.iter().map(|work| table::memory_for_all(page, work)).sum()).await;
    let fetches = Vec::from_iter(works.iter().map(|work| table::fetch_all(page, work)));
    // Each table downloads from several files at once.
    let at_once = table::PARALLEL_DOWNLOADS.div_ceil(page.files.len());
    let chunks: Vec<_> = stream::iter(fetches).buffered(at_once).try_collect().await?;
    faults::point("uploader.chunk_read");

    let edited = Vec::from_iter(tables.iter().chain([&page.rejects, &page.discards]));
    let mut transaction = page.tables().warehouse.load.begin_shared(&page.fence, &edited).await?;
    let (mut written, mut durations) = (Vec::new(), Vec::new());
    for ((work, table), mut chunk) in works.iter().zip(tables).zip(chunks) {
        let started_at = now();
        let mut writer = Writer::new(page, work, &page.files[work.pieces[0].file].notice.id, transaction);
        events::load(&mut writer, &mut chunk, table, None).await?;
        written.push(Uncommitted::of(&writer, &chunk));
        durations.push(now() - started_at);
        transaction = writer.transaction;
    }
    let committed = match table::commit(transaction, &written).await {
        // A deferred constraint of one table has refused it.
        Err(error) if error.kind.is_about_a_row() => return Err(error),
        committed => committed,
    };

    let finished = works.iter().zip(written).zip(durations).map(|((work, written), duration)| {
        let mut finished = Finished { table: work.name.clone(), error: committed.clone().err(), ..Finished::default() };
        finished.outcome.duration = duration;
        if committed.is_ok() {
            finished.add(page, written);
        }
        finished
    });
    Ok(finished.collect())
}
