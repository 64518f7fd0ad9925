//! Merging a partition's files.

use std::collections::BTreeMap;

use super::choose::{Effort, Rule};
use crate::lake::Lake;
use crate::lake::format::{DataFile, Opened, Step, is_ours};
use crate::lake::metrics::key_range;
use crate::lake::partition::Partition;
use crate::lake::plan::Plan;
use crate::{ErrorKind, Fence, Result};

/// A file of events is left alone from this share of the target size on. It is also the size of a keyed table's files,
/// since an update rewrites a whole file.
const SHARE: u64 = 16;
/// A merge in order reads so many columns of files at once.
const OPEN_COLUMNS: usize = 2000;
/// Against a budget, a merge counts as at least so many bytes.
pub(super) const LEAST_COST: u64 = 256 << 10;

impl Lake {
    pub(in crate::lake) fn keyed_size(&self) -> u64 {
        self.target_size / SHARE
    }

    /// `is_keyed` says that the table's rows may be replaced however old they are.
    pub(super) fn rule(&self, table: &Opened, effort: Effort, is_keyed: bool) -> Rule {
        let is_clustered = !table.clustered_by.is_empty();
        let target = if is_keyed || is_clustered { self.keyed_size() } else { self.target_size };
        let small = if effort == Effort::Most { target * 3 / 4 } else { self.keyed_size().min(target / 4) };
        let rule = Rule::new(effort, small, target);
        if is_clustered {
            Rule { most_files: (OPEN_COLUMNS / table.table.columns.len()).clamp(4, 16), ..rule }
        } else {
            rule
        }
    }

    /// Only in a clustered table may there be several copies, each of up to `limit` bytes.
    async fn copy(&self, table: &Opened, files: &[DataFile], limit: u64) -> Result<Vec<DataFile>> {
        match table.clustered_by.is_empty() {
            true => self.copy_rows(table, files, table, Ok).await.map(Vec::from_iter),
            false => self.copy_in_order(table, files, limit).await,
        }
    }

    /// Each swap is a plan of its own. So without a log a reader sees few rows twice, and briefly.
    async fn swap(&self, fence: &Fence, table: &Opened, removed: Vec<DataFile>, added: &[DataFile]) -> Result<()> {
        let hashes = Vec::from_iter(removed.iter().filter_map(|file| Self::hashes_path(table, file)));
        let step = Step { added: added.to_vec(), removed, ..Step::of(table) };
        self.carry_out(fence, &Plan::new(fence, &table.table.name, vec![step], &[])).await?;
        Ok(self.bucket.delete_all(hashes).await?)
    }

    /// The places of the files that are next, and the most bytes that a copy may have.
    fn next_merge(table: &Opened, rule: &Rule, files: &[DataFile], budget: u64) -> Option<(Vec<usize>, u64)> {
        // A small upload leaves a large merge to a larger upload, or to the daily upkeep.
        let most_bytes = if rule.effort == Effort::Least { budget } else { u64::MAX };
        let small = rule.small_files(&Vec::from_iter(files.iter().map(|file| file.size)), most_bytes);
        if !small.is_empty() || table.clustered_by.is_empty() {
            return (!small.is_empty()).then_some((small, u64::MAX));
        }
        let large = files.iter().enumerate().filter(|(_, file)| file.size >= rule.target / 4);
        let (places, ranges): (Vec<_>, Vec<_>) =
            large.filter_map(|(place, file)| Some((place, key_range(table, file)?))).unzip();
        let mut picked = Vec::from_iter(rule.overlapping_files(&ranges).into_iter().map(|at| places[at]));
        picked.sort_unstable();
        let bytes: u64 = picked.iter().map(|place| files[*place].size).sum();
        (!picked.is_empty() && bytes <= most_bytes).then_some((picked, rule.target))
    }

    /// Merges files of the `wanted` partitions until `budget` bytes are read. Returns what `files` have become. Call with
    /// the table's turn, while no plan of it is open.
    pub(super) async fn merge(
        &self,
        fence: &Fence,
        table: &Opened,
        files: Vec<DataFile>,
        rule: &Rule,
        wanted: impl Fn(&Partition) -> bool + Send,
        mut budget: u64,
    ) -> Result<Vec<DataFile>> {
        // Without a log, a file may be one that another loader still counts on.
        let may_merge_any = self.format.is_atomic() || rule.effort == Effort::Most;
        let (mut partitions, mut after) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for file in files {
            match wanted(&file.partition) && (may_merge_any || is_ours(&file.path)) {
                true => partitions.entry(file.partition.clone()).or_default().push(file),
                false => after.push(file),
            }
        }
        for mut files in partitions.into_values() {
            files.sort_by(|a, b| a.path.cmp(&b.path));
            while let Some((picked, limit)) = Self::next_merge(table, rule, &files, budget).filter(|_| budget > 0) {
                let mut removed = Vec::from_iter(picked.into_iter().rev().map(|place| files.remove(place)));
                removed.reverse();
                budget = budget.saturating_sub(LEAST_COST.max(removed.iter().map(|file| file.size).sum()));
                match self.copy(table, &removed, limit).await {
                    // A file that cannot be copied holds up only those that were picked with it.
                    Err(error) if error.kind == ErrorKind::Other && rule.effort != Effort::Most => {
                        tracing::warn!("cannot merge some files of {}: {error}", table.table.name);
                        after.extend(removed);
                    }
                    copies => {
                        let copies = copies?;
                        self.swap(fence, table, removed, &copies).await?;
                        files.extend(copies);
                    }
                }
            }
            after.extend(files);
        }
        Ok(after)
    }

    /// Rewrites files without the rows that delete files hide, until `budget` bytes are read. The delete files then go.
    pub(in crate::lake) async fn apply_deletes(&self, fence: &Fence, table: &Opened, mut budget: u64) -> Result<()> {
        if table.field_ids.is_none() {
            return Ok(());
        }
        for file in self.format.files(table, &[]).await? {
            if !file.deletes.is_empty() && budget > 0 {
                budget = budget.saturating_sub(LEAST_COST.max(file.size));
                let removed = vec![file];
                let copies = self.copy(table, &removed, self.keyed_size()).await?;
                self.swap(fence, table, removed, &copies).await?;
            }
        }
        Ok(())
    }
}
