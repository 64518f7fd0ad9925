//! Counts each event once, however many tables it goes to.
//!
//! A load record lists the events that its table found to be duplicates or rejected, by their number
//! in the file. An event is rejected if any of its tables says so, otherwise a duplicate if any does.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use transload_ledger::Events;
use transload_warehouses::LoadRecord;

use super::files::StagedFile;

/// Ascending numbers as runs: `3,7-9`.
pub(super) fn to_runs(numbers: impl Iterator<Item = i64>) -> String {
    let numbers: Vec<_> = numbers.collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

pub(super) fn from_runs(text: &str) -> impl Iterator<Item = RangeInclusive<i64>> {
    text.split(',').filter_map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Loaded,
    Duplicate,
    Rejected,
    Waiting,
}

/// What has become of each file's events, given the records that are committed.
pub(super) fn settle(files: &[StagedFile], records: &[LoadRecord], rejects_table: &str) -> Vec<Events> {
    let mut by_file = HashMap::<_, HashMap<_, _>>::new();
    for record in records {
        by_file.entry(record.file_id.as_str()).or_default().insert(record.table.as_str(), record);
    }
    let settle_file = |file: &StagedFile| {
        let records = by_file.remove(file.notice.id.as_str()).unwrap_or_default();
        let mut outcomes = Vec::new();
        for part in &file.parts {
            let outcome = match () {
                () if part.tables().any(|(_, table)| !records.contains_key(table)) => Outcome::Waiting,
                () if part.table == rejects_table => Outcome::Rejected,
                () => Outcome::Loaded,
            };
            outcomes.extend((0..part.rows).map(|_| outcome));
        }
        for record in records.values() {
            for (runs, at_least) in [(&record.duplicates, Outcome::Duplicate), (&record.rejected, Outcome::Rejected)] {
                for run in from_runs(runs) {
                    let events = outcomes.get_mut(*run.start() as usize..=*run.end() as usize).unwrap_or_default();
                    events.iter_mut().for_each(|outcome| *outcome = at_least.max(*outcome));
                }
            }
        }
        // A record counts by its first event. Which record a further event is from is not kept, so while one waits, all do.
        let is_further = file.parts.iter().flat_map(|part| (0..part.rows).map(|_| part.further));
        let (further, first): (Vec<_>, Vec<_>) =
            outcomes.into_iter().zip(is_further).partition(|(_, further)| *further);
        let at_least = if further.contains(&(Outcome::Waiting, true)) { Outcome::Waiting } else { Outcome::Loaded };
        let count = |wanted| first.iter().filter(|(outcome, _)| at_least.max(*outcome) == wanted).count() as i64;
        Events {
            loaded: count(Outcome::Loaded),
            duplicate: count(Outcome::Duplicate),
            rejected: count(Outcome::Rejected),
            waiting: count(Outcome::Waiting),
            ..Events::staged(&file.notice)
        }
    };
    files.iter().map(settle_file).collect()
}
