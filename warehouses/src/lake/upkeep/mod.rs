//! Keeping a lake quick to load and to read: after each upload for the tables that it has loaded, once a day for all,
//! and when an operator asks.

mod choose;
mod merge;
mod sweep;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use choose::Effort;
pub use sweep::Compacted;
use transload_schemas::types::time::DAY;

use super::format::Step;
use super::partition::Partition;
use super::{Lake, all, ambient, table_folder};
use crate::{Error, ErrorKind, Fence, Result};

/// The merges after an upload may read so many times the bytes that it has written, and in any case these.
const COPIES: u64 = 32;
const LEAST_BUDGET: u64 = 2 << 20;
/// The hashes of so many days stay in their packs while older events are replayed.
const RECENT_DAYS: i64 = 8;
/// Past so many ranges of time, the whole table counts.
const MOST_RANGES: usize = 200;

/// A table that this process has tidied is left alone until it has so many new files, or bytes, since looking costs requests
/// and a merge or a pack needs several files. Loads that only search it count as files do.
const DUE_FILES: usize = 4;
const DUE_BYTES: u64 = 256 << 10;

/// A search of a table by some columns.
pub(super) struct LookUp {
    pub table: String,
    pub columns: Vec<String>,
    /// None, if it is in all of the table.
    pub within: Vec<RangeInclusive<i64>>,
}

/// What loads have done to a table.
#[derive(Default)]
struct Traces {
    partitions: BTreeSet<Partition>,
    files: usize,
    look_ups: usize,
    bytes: u64,
    keys: BTreeSet<Vec<String>>,
    /// The days that they have written or searched, unless it is `is_everywhere`.
    days: BTreeSet<(i64, i64)>,
    is_everywhere: bool,
    /// Rows of any age have been replaced, or might have been.
    is_keyed: bool,
}

impl Traces {
    fn add_times(&mut self, times: &[RangeInclusive<i64>]) {
        self.days.extend(times.iter().map(|times| (times.start().div_euclid(DAY), times.end().div_euclid(DAY))));
        self.is_everywhere |= times.is_empty() || self.days.len() > MOST_RANGES;
        if self.is_everywhere {
            self.days.clear();
        }
    }

    fn within(&self) -> Vec<RangeInclusive<i64>> {
        let today = ambient::now().div_euclid(DAY);
        let recent = (!self.is_everywhere && !self.keys.is_empty()).then_some((today - RECENT_DAYS, today));
        let days = self.days.iter().copied().chain(recent);
        days.map(|(first, last)| first.saturating_mul(DAY)..=last.saturating_mul(DAY).saturating_add(DAY - 1)).collect()
    }
}

#[derive(Default)]
struct Namespace {
    /// By table, since each was last tidied.
    traces: BTreeMap<String, Traces>,
    /// The tables that this process has tidied.
    tidied: HashSet<String>,
    /// Whether there has been a load since the last upkeep.
    has_news: bool,
}

/// By the namespace's name.
#[derive(Default)]
pub(super) struct Loaded(Mutex<HashMap<String, Namespace>>);

impl Loaded {
    /// For a load of `owner` that has been committed.
    pub fn note(&self, namespace: &str, owner: &str, steps: &[Step], look_ups: Vec<LookUp>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Namespace { traces: tables, has_news, .. } = all.entry(namespace.to_owned()).or_default();
        *has_news = true;
        for step in steps {
            let traces = tables.entry(step.table.clone()).or_default();
            for file in &step.added {
                traces.partitions.insert(file.partition.clone());
                traces.files += 1;
                traces.bytes += file.size;
                let times = file.stats.map(|(_, first, last)| first..=last).filter(|times| !times.is_empty());
                traces.add_times(times.as_slice());
            }
        }
        for LookUp { table, columns, within } in look_ups {
            let is_keyed = within.is_empty() && table == owner;
            let traces = tables.entry(table).or_default();
            traces.look_ups += 1;
            traces.is_keyed |= is_keyed;
            traces.keys.insert(columns);
            traces.add_times(&within);
        }
    }

    /// The tables that are to be tidied now. `None` if nothing has been loaded.
    fn take_due(&self, namespace: &str) -> Option<BTreeMap<String, Traces>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Namespace { traces, tidied, has_news } = all.get_mut(namespace).filter(|own| own.has_news)?;
        *has_news = false;
        let is_due = |name: &String, own: &mut Traces| {
            tidied.insert(name.clone()) || own.files.max(own.look_ups) >= DUE_FILES || own.bytes >= DUE_BYTES
        };
        Some(traces.extract_if(.., is_due).collect())
    }
}

/// The rows are in, whatever comes of upkeep. Returns whether it has failed.
fn log_failure(what: &str, outcome: Result<()>) -> bool {
    let error = outcome.err().filter(|error| error.kind != ErrorKind::Fenced);
    error.map(|error| tracing::warn!("cannot tidy {what}: {error}")).is_some()
}

impl Lake {
    /// As [`crate::Load::tidy`].
    pub(super) async fn keep_up(&self, fence: &Fence) -> Result<()> {
        let namespace = &fence.namespace;
        let Some(mut loaded) = self.loaded.take_due(namespace) else { return Ok(()) };
        let busy = self.tables_in(self.plans_under(fence).await?).await?;
        loaded.retain(|name, _| !busy.contains(name));
        let tidy =
            loaded.iter().map(async |(name, traces)| Ok(log_failure(name, self.tidy_table(fence, name, traces).await)));
        let mut has_failed = all(Vec::from_iter(tidy)).await?.contains(&true);
        match self.sweep_if_due(fence).await {
            Ok(is_whole) => has_failed |= !is_whole,
            Err(error) => _ = log_failure(namespace, Err(error)),
        }
        log_failure(namespace, self.format.empty_trash(namespace).await);
        // Without a log, a merge that is half done shows its rows twice. The upload is tried again, and that finishes it.
        if has_failed
            && !self.format.is_atomic()
            && let Some(table) = self.tables_in(self.plans_under(fence).await?).await?.difference(&busy).next()
        {
            return Err(Error::new(ErrorKind::Unavailable, format!("a merge of the files of {table} was cut short")));
        }
        Ok(())
    }

    async fn tidy_table(&self, fence: &Fence, name: &str, traces: &Traces) -> Result<()> {
        let _turn = self.turns.take(&table_folder(&fence.namespace, name)).await;
        let Some(table) = self.format.open(&fence.namespace, name).await? else { return Ok(()) };
        let mut files = self.format.files(&table, &traces.within()).await?;
        if self.auto_compact {
            let rule = self.rule(&table, Effort::Least, traces.is_keyed);
            let budget = LEAST_BUDGET.max(COPIES * traces.bytes);
            files = self.merge(fence, &table, files, &rule, |own| traces.partitions.contains(own), budget).await?;
        }
        for columns in &traces.keys {
            self.pack_hashes(&table, &Vec::from_iter(columns.iter().map(String::as_str)), &files).await?;
        }
        Ok(())
    }
}
