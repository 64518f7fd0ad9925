//! The upkeep that looks at a whole table, and so is done only once a day or for an operator.

use serde::{Deserialize, Serialize};
use transload_schemas::types::time::DAY;

use super::choose::Effort;
use super::merge::LEAST_COST;
use super::{COPIES, log_failure};
use crate::lake::format::Opened;
use crate::lake::{Lake, ambient, own_folder, read_json, table_folder, to_json};
use crate::{ErrorKind, Fence, Result};

/// Of one upload. The next goes on from there.
const TABLES_AT_A_TIME: usize = 8;
/// The bytes of a table that a day's merges may read, in times the target size.
const DAILY_TARGETS: u64 = 4;

#[derive(Debug, Default, Serialize)]
pub struct Compacted {
    pub files_before: usize,
    pub files_after: usize,
}

/// When a namespace is swept next.
#[derive(Serialize, Deserialize)]
struct Turn {
    due_at: i64,
    /// The last table that this sweep has done.
    after: Option<String>,
}

impl Lake {
    /// False if it has failed for some table.
    pub(super) async fn sweep_if_due(&self, fence: &Fence) -> Result<bool> {
        let (path, now) = (format!("{}/sweep.json", own_folder(&fence.namespace)), ambient::now());
        let mut tables = Vec::new();
        let turn = match read_json::<Turn>(&self.bucket, &path).await {
            // A damaged one is written anew.
            Err(error) if error.kind == ErrorKind::Other => None,
            turn => turn?,
        };
        match turn {
            Some(turn) if (now + 1..=now + 2 * DAY).contains(&turn.due_at) => return Ok(true),
            Some(turn) => {
                tables = self.format.tables(self, &fence.namespace).await?;
                tables.retain(|name| Some(name) > turn.after.as_ref());
                tables.sort();
            }
            None => {}
        }
        // It is noted first, so that a table on which a process dies is not tried at every upload.
        let after = tables.get(TABLES_AT_A_TIME - 1).filter(|_| tables.len() > TABLES_AT_A_TIME).cloned();
        let due_at = if after.is_some() { now } else { now + DAY };
        self.bucket.put(&path, to_json(&Turn { due_at, after })?).await?;
        let (busy, mut has_failed) = (self.tables_in(self.plans(&fence.namespace).await?).await?, false);
        for name in tables.iter().take(TABLES_AT_A_TIME).filter(|name| !busy.contains(*name)) {
            let _turn = self.turns.take(&table_folder(&fence.namespace, name)).await;
            has_failed |= log_failure(name, self.sweep(fence, name, Effort::Daily).await.map(drop));
        }
        Ok(!has_failed)
    }

    /// Merges all that it can, and deletes what crashes and earlier merges have left. `None` if there is no such table.
    /// Call under a fence that has been taken.
    pub async fn compact(&self, fence: &Fence, name: &str) -> Result<Option<Compacted>> {
        let _turn = self.turns.take(&table_folder(&fence.namespace, name)).await;
        self.settle_for(fence, name, true).await?;
        self.settle_for(fence, name, false).await?;
        let compacted = self.sweep(fence, name, Effort::Most).await?;
        self.format.empty_trash(&fence.namespace).await?;
        Ok(compacted)
    }

    /// Call with the table's turn, while no plan of it is open.
    async fn sweep(&self, fence: &Fence, name: &str, effort: Effort) -> Result<Option<Compacted>> {
        self.format.prepare(self, fence, name).await?;
        let Some(table) = self.format.open(&fence.namespace, name).await? else { return Ok(None) };
        let before = self.format.files(&table, &[]).await?;
        if self.auto_compact || effort == Effort::Most {
            let own_size: u64 = before.iter().map(|file| file.size + LEAST_COST).sum();
            let budget = if effort == Effort::Most { COPIES * own_size } else { DAILY_TARGETS * self.target_size };
            self.apply_deletes(fence, &table, budget).await?;
            // Nothing here tells whether the table is keyed, so each day's merges keep files as small as if it were.
            let rule = self.rule(&table, effort, effort == Effort::Daily);
            self.merge(fence, &table, self.format.files(&table, &[]).await?, &rule, |_| true, budget).await?;
        }
        let after = self.format.files(&table, &[]).await?;
        self.drop_spare_hashes(&table, &after, false).await?;
        self.format.expire(&table).await?;
        self.remove_orphans(fence, &table).await?;
        Ok(Some(Compacted { files_before: before.len(), files_after: after.len() }))
    }

    /// The fence is looked at after the search, so none of the files belongs to a later writer's plan.
    async fn remove_orphans(&self, fence: &Fence, table: &Opened) -> Result<()> {
        if self.tables_in(self.plans(&fence.namespace).await?).await?.contains(&table.table.name) {
            return Ok(());
        }
        let orphans = self.format.orphans(table).await?;
        self.require(fence).await?;
        self.format.discard(table, orphans).await
    }
}
