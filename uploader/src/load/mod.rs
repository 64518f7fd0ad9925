//! The load algorithm, the same for every warehouse.
//!
//! A page of files is loaded table by table, several tables at once. Columns that are too narrow are widened first.
//! Each table then gets its new columns, and takes the files in order, a chunk of whole files per transaction. The chunk's
//! load records commit with its rows, so the warehouse alone says what is left to do. Tables with few new rows may share
//! a transaction.

mod admission;
mod columns;
mod dry_run;
mod events;
mod fingerprints;
mod kept_files;
mod loader;
mod losers;
mod overflow;
mod page;
mod progress;
mod records;
mod resends;
mod small_tables;
mod survey;
mod table;
mod users;
mod winners;
mod work;
mod writer;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use admission::Admission;
use columns::Family;
pub use dry_run::{DryRun, Outcome, SchemaSnapshot, Written};
pub use loader::Loader;
use page::Page;
pub use progress::Progress;
pub use records::{accounted_for, are_later, forget_records};
use table::Finished;
use tokio::task::JoinSet;
use transload_ledger::Events;
use transload_schemas::notice::{Notice, Origin, list_offsets};
use transload_schemas::staging::overflow::TABLE as OVERFLOW;
use transload_warehouses::{Error, ErrorKind, Fence, LoadRecord, Meter, Result, Table};
use work::Work;
pub use writer::REFUSED;

use crate::staged::files::{self, Piece, StagedFile};
use crate::staged::tally;
use crate::tables::Tables;
use crate::tables::catalog::Catalog;

/// Loads the first of `notices`, and as many more as fit a page, under a fence that has been taken.
/// Returns what has become of each one's events. An error is one of the whole namespace.
pub async fn load(
    loader: &Arc<Loader>,
    fence: &Fence,
    notices: Vec<Notice>,
    progress: &mut Progress,
) -> Result<Vec<Events>> {
    let mut may_widen = !loader.is_trial;
    let events = loop {
        match load_page(loader, fence, notices.clone(), progress, may_widen).await? {
            Some(events) => break events,
            None => may_widen = false,
        }
    };
    if !loader.is_trial {
        loader.destination.warehouse.load.tidy(fence).await?;
    }
    Ok(events)
}

/// `None` if it has tried to widen a column instead, and must start again.
async fn load_page(
    loader: &Arc<Loader>,
    fence: &Fence,
    notices: Vec<Notice>,
    progress: &mut Progress,
    may_widen: bool,
) -> Result<Option<Vec<Events>>> {
    let tables = loader.destination.tables(&fence.namespace);
    let Tables { names, namespace, .. } = tables;
    let (people, erased_before) = tables.suppressed().await?;
    let mut files = files::list_parts(tables.bucket, notices, erased_before).await?;
    let ids = Vec::from_iter(files.iter().map(|file| file.notice.id.clone()));
    let mut records =
        tables.warehouse.load.load_records(namespace, &Vec::from_iter(ids.iter().map(String::as_str))).await?;
    let mut catalog = Catalog::open(tables).await?;
    files::name_tables(&mut catalog, &mut files).await?;
    let admission = expand(tables, &mut catalog, &mut files, &records).await?;

    let mut pieces = files::by_table(&files);
    let recorded = records.iter().filter(|record| record.rows > 0).map(|record| &record.table);
    let wanted = pieces.keys().chain(recorded).chain([&names.discards, &names.rejects]);
    let wanted = wanted.chain(pieces.contains_key(&names.users).then_some(&names.cleared));
    let wanted = BTreeSet::from_iter(wanted.map(String::as_str).filter(|name| *name != OVERFLOW));
    let mut existing = tables.warehouse.read.describe(namespace, &Vec::from_iter(wanted)).await?;
    // A table that has been dropped has lost its rows, whatever the records say.
    records.retain(|record| record.rows == 0 || existing.contains_key(&record.table));
    let done: HashSet<_> = records.iter().map(|record| (record.file_id.as_str(), record.table.as_str())).collect();
    warn_of_erased(&files, &done);
    pieces.retain(|table, pieces| {
        pieces.retain(|piece| !done.contains(&(ids[piece.file].as_str(), table.as_str())));
        // `users` is merged by what `identifies` holds, so it must never get ahead of that.
        !(pieces.is_empty()
            || progress.is_held(table)
            || (*table == names.users && progress.is_held(&names.identifies)))
    });
    if pieces.is_empty() {
        return Ok(Some(tally::settle(&files, &records, &names.rejects)));
    }
    if let Some(error) = files.iter().find_map(|file| file.unpacked.clone()?.err()) {
        if error.kind != ErrorKind::LostFile {
            return Err(error);
        }
        // As with any lost file, only its own tables wait.
        progress.errors.extend(pieces.into_keys().map(|table| (table, error.clone())));
        return Ok(Some(tally::settle(&files, &records, &names.rejects)));
    }

    if may_widen {
        catalog.find_earlier_losses(existing.get(&names.discards)).await?;
    }
    let discards = tables.evolve(fence, existing.remove(&names.discards), tables.planner.discards(names)).await?;
    let rejects = tables.evolve(fence, existing.remove(&names.rejects), tables.planner.rejects(names)).await?;
    existing.insert(names.rejects.clone(), rejects.clone());
    let overflowed = pieces.remove(OVERFLOW);
    let cleared = match pieces.contains_key(&names.users) {
        true => Some(tables.evolve(fence, existing.remove(&names.cleared), tables.planner.cleared(names)).await?),
        false => None,
    };
    let works = assign(tables, &files, pieces, existing, admission).await?;
    let families = name_columns(tables, fence, &mut catalog, &files, works, progress).await?;
    families.iter().for_each(|family| family.ask_to_widen(&mut catalog));
    if may_widen && catalog.widen(fence, &discards).await? {
        return Ok(None);
    }
    let works = Vec::from_iter(families.into_iter().map(|family| family.plan(&mut catalog)));
    catalog.save(fence).await?;
    // A file that was made again numbers its events anew.
    let restaged = |id: &str| files.iter().any(|file| file.notice.origin == Origin::Restage && file.notice.id == id);
    let earlier = records.iter().filter(|record| record.table == names.identifies && !restaged(&record.file_id));
    let (earlier, bar) = (Vec::from_iter(earlier.cloned()), progress.bar.clone());
    let page =
        Arc::new(Page { loader: loader.clone(), fence: fence.clone(), files, discards, rejects, cleared, people, bar });
    for finished in run(&page, works, earlier).await? {
        records.extend(progress.add(finished));
    }
    if let Some(mut pieces) = overflowed {
        let is_done = |file: &StagedFile| file.held.keys().all(|&part| !progress.is_held(&file.parts[part].table));
        pieces.retain(|piece| is_done(&page.files[piece.file]));
        let work = Work { name: OVERFLOW.to_owned(), pieces, ..Work::default() };
        let finished = table::reject_overflow(&page, work).await;
        records.extend(progress.add(Finished { table: names.rejects.clone(), ..finished }));
    }
    Ok(Some(tally::settle(&page.files, &records, &names.rejects)))
}

/// Regroups the files' overflow parts, if they have any. The page ends before a later file whose cannot be read.
async fn expand<'a>(
    tables: Tables<'a>,
    catalog: &mut Catalog<'_>,
    files: &mut Vec<StagedFile>,
    records: &[LoadRecord],
) -> Result<Option<Admission<'a>>> {
    if !files.iter().any(StagedFile::has_overflow) {
        return Ok(None);
    }
    let mut admission = Admission::read(tables).await?;
    for (place, file) in files.iter_mut().enumerate().filter(|(_, file)| !file.is_erased) {
        let own = file.parts.iter().flat_map(|part| part.tables()).filter(|(_, table)| *table != OVERFLOW);
        own.for_each(|(_, table)| _ = admission.refusal(table));
        if file.has_overflow()
            && let Err(error) = overflow::expand(tables, catalog, file, records, &mut admission).await
        {
            if place == 0 {
                return Err(error);
            }
            files.truncate(place);
            break;
        }
    }
    Ok(Some(admission))
}

/// One piece of work for each table, the largest first. New tables are admitted in the order of their first rows.
async fn assign(
    tables: Tables<'_>,
    files: &[StagedFile],
    pieces: HashMap<String, Vec<Piece>>,
    mut existing: HashMap<String, Table>,
    admission: Option<Admission<'_>>,
) -> Result<Vec<Work>> {
    // `users` needs `identifies` even when that has nothing left to load.
    let identifies = pieces.contains_key(&tables.names.users).then(|| (tables.names.identifies.clone(), Vec::new()));
    let pieces: HashMap<_, _> = identifies.into_iter().chain(pieces).collect();
    let works = pieces.into_iter().map(|(name, pieces)| Work {
        existing: existing.remove(&name),
        name,
        pieces,
        ..Work::default()
    });
    let mut works: Vec<_> = works.collect();

    if works.iter().any(|work| work.existing.is_none()) {
        let mut admission = match admission {
            Some(admission) => admission,
            None => Admission::read(tables).await?,
        };
        works.sort_by_key(|work| work.pieces.first().map(|piece| (piece.file, piece.part, work.name.clone())));
        for work in works.iter_mut().filter(|work| work.existing.is_none()) {
            work.refusal = admission.refusal(&work.name);
        }
    }
    works.sort_by_cached_key(|work| -work.pieces.iter().map(|piece| piece.part(files).rows).sum::<i64>());
    Ok(works)
}

/// Gives each key its column. A table whose retype was cut short is put right first, or else fails alone.
async fn name_columns<'a>(
    tables: Tables<'a>,
    fence: &Fence,
    catalog: &mut Catalog<'_>,
    files: &'a [StagedFile],
    mut works: Vec<Work>,
    progress: &mut Progress,
) -> Result<Vec<Family<'a>>> {
    catalog.read(Vec::from_iter(works.iter().map(|work| work.name.clone()))).await?;
    let mut users = works.extract_if(.., |work| work.name == tables.names.users).next();
    let mut families = Vec::new();
    'families: for work in works {
        let users = users.take_if(|_| work.name == tables.names.identifies);
        let users = users.map(|users| Work { refusal: users.refusal.or(work.refusal), ..users });
        let mut family = Family::new(tables, catalog, files, [work].into_iter().chain(users).collect());
        let staged = family.column_names();
        for work in &mut family.works {
            let Some(table) = work.existing.take() else { continue };
            let known = catalog.entries_of(&work.name).map(|(column, _)| column);
            let columns = Vec::from_iter(staged.iter().map(String::as_str).chain(known));
            match tables.finish_retypes(fence, table, &columns).await {
                Ok(table) => work.existing = Some(table),
                Err(error) => {
                    progress.errors.insert(work.name.clone(), error);
                    continue 'families;
                }
            }
        }
        families.push(family);
    }
    Ok(families)
}

/// `identifies_records` are those that earlier uploads committed for this page's files.
async fn run(
    page: &Arc<Page>,
    mut families: Vec<Vec<Work>>,
    mut identifies_records: Vec<LoadRecord>,
) -> Result<Vec<Finished>> {
    count_rows(page, &mut families).await?;
    let Tables { spec, warehouse, names, .. } = page.tables();
    let parallel = spec.tuning.parallel_tables().unwrap_or(warehouse.limits.usual_parallel_tables);
    let parallel = parallel.min(warehouse.limits.most_parallel_tables);
    let groups = small_tables::take_groups(page, &mut families).into_iter().map(Task::SmallTables);
    let mut waiting = VecDeque::from_iter(families.into_iter().map(Task::Family).chain(groups));
    let (mut running, mut finished) = (JoinSet::new(), Vec::new());
    loop {
        while running.len() < parallel
            && let Some(task) = waiting.pop_front()
        {
            let is_identifies = matches!(&task, Task::Family(works) if works[0].name == names.identifies);
            let records = if is_identifies { std::mem::take(&mut identifies_records) } else { Vec::new() };
            running.spawn(Meter::current().during(task.run(page.clone(), records)));
        }
        let Some(joined) = running.join_next().await else { return Ok(finished) };
        let (done, handed_back) = joined.map_err(|panic| Error::new(ErrorKind::Other, panic.to_string()))?;
        finished.extend(done);
        waiting.extend(handed_back.into_iter().map(|work| Task::Family(vec![work])));
    }
}

/// What runs beside the other tables' loads.
enum Task {
    /// One table, or `identifies` and `users`.
    Family(Vec<Work>),
    SmallTables(Vec<Work>),
}

impl Task {
    /// Also returns the tables that are still to be loaded, each by itself.
    async fn run(self, page: Arc<Page>, identifies_records: Vec<LoadRecord>) -> (Vec<Finished>, Vec<Work>) {
        match self {
            Self::Family(works) => (table::load(page, works, identifies_records).await, Vec::new()),
            Self::SmallTables(works) => small_tables::load(page, works).await,
        }
    }
}

/// In one query for all the surveys. If it is refused, each asks for itself, so that one table holds up no other.
async fn count_rows(page: &Page, families: &mut [Vec<Work>]) -> Result<()> {
    let Some(census) = &page.tables().warehouse.census else { return Ok(()) };
    let works = families.iter_mut().flatten().filter(|work| work.existing.is_some() && work.takes_survey(page));
    let works = Vec::from_iter(works);
    let names = Vec::from_iter(works.iter().map(|work| work.name.as_str()));
    match census.count_rows(&page.fence.namespace, &names).await {
        Ok(counts) => works.into_iter().zip(counts).for_each(|(work, rows)| work.counted = Some(rows)),
        Err(error) if error.kind.is_refusal() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// It happens only when the notices are read again, for a table that has lost its rows.
fn warn_of_erased(files: &[StagedFile], done: &HashSet<(&str, &str)>) {
    for StagedFile { notice, parts, .. } in files.iter().filter(|file| file.is_erased) {
        let mut tables = parts.iter().flat_map(|part| part.tables());
        if tables.any(|(_, table)| !done.contains(&(notice.id.as_str(), table)))
            || !done.iter().any(|(id, _)| *id == notice.id)
        {
            tracing::warn!(
                namespace = notice.namespace,
                "an erasure has deleted the staging file of {}; to load its other events again, `transload replay` those",
                list_offsets(&notice.offsets)
            );
        }
    }
}
