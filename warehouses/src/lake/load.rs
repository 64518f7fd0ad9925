//! One load: its edits are gathered, and become a plan when it commits.

use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;
use transload_platform::faults;

use super::format::{Doomed, Opened, Step};
use super::patch::Patch;
use super::plan::Plan;
use super::upkeep::LookUp;
use super::{Lake, table_folder};
use crate::commit::batched::{Batch, How, Pending, Removal, Write, find};
use crate::{Edit, Fence, FoundRow, KeyPart, Keys, LatestTimes, LoadRecord, Result, Transaction};

pub(super) struct Gathering<'a> {
    lake: &'a Lake,
    fence: &'a Fence,
    /// The table that the load is about.
    owner: String,
    pending: Pending,
    look_ups: Vec<LookUp>,
    /// Rows that have no table of their own all go to the rejects, and would take each other's plans for leftovers.
    _turn: OwnedMutexGuard<()>,
}

fn doomed(removal: &Removal) -> Doomed {
    let parts = KeyPart::all_of(&removal.keys);
    Doomed::new(Keys { within: &removal.within, ..Keys::of_parts(&removal.table, &parts) }, &removal.having)
}

impl<'a> Gathering<'a> {
    pub async fn begin(lake: &'a Lake, fence: &'a Fence, owner: &str) -> Result<Self> {
        let _turn = lake.turns.take(&table_folder(&fence.namespace, owner)).await;
        lake.settle_for(fence, owner, true).await?;
        lake.format.prepare(lake, fence, owner).await?;
        Ok(Self { lake, fence, owner: owner.to_owned(), pending: Pending::default(), look_ups: Vec::new(), _turn })
    }

    fn note(&mut self, keys: Keys) {
        let columns = keys.columns().into_iter().map(|column| column.name.clone()).collect();
        self.look_ups.push(LookUp { table: keys.table.name.clone(), columns, within: keys.within.to_vec() });
    }

    /// Writes the new files, and says for each table what is to be added and what is to go.
    async fn steps(&self, Batch { removals, clearings, writes }: Batch) -> Result<BTreeMap<String, (Opened, Step)>> {
        let mut steps = BTreeMap::new();
        for table in removals.iter().map(|removal| &removal.table).chain(writes.iter().map(|write| &write.table)) {
            if !steps.contains_key(&table.name) {
                let opened = self.lake.open(&self.fence.namespace, &table.name).await?;
                // Values were fitted to the types that were described.
                table.is_still(Some(&opened.table))?;
                let mut step = Step::of(&opened);
                step.doomed.extend(removals.iter().filter(|removal| removal.table.name == table.name).map(doomed));
                steps.insert(table.name.clone(), (opened, step));
            }
        }
        for Write { table, how, rows } in writes {
            let Some((opened, step)) = steps.get_mut(&table.name) else { continue };
            match how {
                How::Append => {}
                How::Replace(removal) => step.doomed.push(doomed(&removal)),
                How::Patch(key) => {
                    let clearings =
                        clearings.iter().filter(|clearing| clearing.rows.table.name == table.name).collect();
                    let (files, old) =
                        self.lake.write_patched(opened, Patch { key: &key, rows: &rows, clearings }).await?;
                    step.added = files;
                    step.doomed.push(old);
                    continue;
                }
            }
            step.added = self.lake.write_rows(opened, rows).await?;
        }
        Ok(steps)
    }
}

#[async_trait]
impl Transaction for Gathering<'_> {
    async fn latest(
        &mut self,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>> {
        if keys.values.is_empty() {
            return Ok(Vec::new());
        }
        self.note(keys);
        let mut found = self
            .lake
            .stored(&self.lake.open(&self.fence.namespace, &keys.table.name).await?, keys, columns, or_earlier)
            .await?;
        self.pending.add_to_latest(keys, columns, ("received_at", or_earlier), &mut found);
        Ok(found)
    }

    async fn find(&mut self, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<FoundRow>> {
        self.note(keys);
        find(self.lake, &self.fence.namespace, keys, columns).await
    }

    async fn apply(&mut self, edits: &[Edit<'_>]) -> Result<()> {
        edits.iter().try_for_each(Edit::check_required)?;
        edits.iter().for_each(|edit| self.pending.add(edit));
        Ok(())
    }

    async fn commit(mut self: Box<Self>, records: &[LoadRecord]) -> Result<()> {
        let (lake, fence, batch) = (self.lake, self.fence, std::mem::take(&mut self.pending).finish());
        let (mut steps, mut turns) = (Vec::new(), Vec::new());
        for (name, (table, mut step)) in self.steps(batch).await? {
            self.look_ups.extend(step.doomed.iter().map(|rows| LookUp {
                table: name.clone(),
                columns: rows.key_names().into_iter().map(String::from).collect(),
                within: rows.within.clone(),
            }));
            // Without a log, no file may be rewritten while another plan that adds or rewrites it is open.
            if !lake.format.is_atomic() {
                turns.push(lake.turns.take(&format!("files of {}", table.id)).await);
            }
            if !lake.format.is_atomic() && !step.doomed.is_empty() {
                lake.settle_for(fence, &name, false).await?;
                let within = step.doomed_within();
                let doomed = std::mem::take(&mut step.doomed);
                lake.rewrite(
                    &table,
                    &lake.format.files(&table, &within).await?,
                    &doomed,
                    (&mut step.added, &mut step.removed),
                )
                .await?;
            }
            steps.push(step);
        }
        faults::point("uploader.rows_before_records");
        let plan = Plan::new(fence, &self.owner, steps, records);
        lake.carry_out(fence, &plan).await?;
        lake.loaded.note(&fence.namespace, &self.owner, &plan.steps, self.look_ups);
        Ok(())
    }
}
