//! Loading once, with nothing but objects that are written whole or only if they are absent.
//!
//! A load writes its files where no reader looks, and then a plan that names them. If the fence is then still its own,
//! it asks for the verdict `go`; a writer that takes over first writes the fence, and then asks for `stop` on each plan
//! that it finds. The first verdict stands. A plan that may go is finished by anyone, in steps that are safe to repeat,
//! and then deleted. So every load of a stale writer is either stopped, or finished before its table takes another.

use std::collections::{BTreeSet, HashSet};
use std::sync::PoisonError;

use serde::{Deserialize, Serialize};
use transload_platform::faults;
use transload_schemas::names::short_hash;

use super::format::Step;
use super::{Lake, ambient, list, own_folder, read_json, to_json};
use crate::{Error, ErrorKind, Fence, LoadRecord, Result};

const GO: &str = "go";
const STOP: &str = "stop";

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub namespace: String,
    /// The table that the load is about, which has one plan at a time.
    pub owner: String,
    /// Unlike any other of its owner.
    pub number: i64,
    pub token: String,
    pub steps: Vec<Step>,
    pub records: Vec<LoadRecord>,
}

#[derive(Serialize, Deserialize)]
struct Token {
    token: String,
}

impl Plan {
    pub fn new(fence: &Fence, owner: &str, steps: Vec<Step>, records: &[LoadRecord]) -> Self {
        let number = (ambient::random_id().as_u64_pair().0 >> 11) as i64;
        let Fence { namespace, token } = fence.clone();
        Self { namespace, owner: owner.to_owned(), number, token, steps, records: records.to_vec() }
    }

    pub fn path(&self) -> String {
        format!("{}/plans/{}-{}.json", own_folder(&self.namespace), short_hash(&self.owner), self.number)
    }
}

fn verdict_path(plan: &str) -> String {
    let (folder, name) = plan.rsplit_once("/plans/").unwrap_or_default();
    format!("{folder}/verdicts/{}", name.trim_end_matches(".json"))
}

fn fence_path(namespace: &str) -> String {
    format!("{}/fence.json", own_folder(namespace))
}

impl Lake {
    pub(super) async fn write_token(&self, fence: &Fence) -> Result<()> {
        read_json::<Token>(&self.bucket, &fence_path(&fence.namespace)).await?;
        Ok(self.bucket.put(&fence_path(&fence.namespace), to_json(&Token { token: fence.token.clone() })?).await?)
    }

    pub(super) async fn require(&self, fence: &Fence) -> Result<()> {
        let current = read_json::<Token>(&self.bucket, &fence_path(&fence.namespace)).await?;
        current.filter(|current| current.token == fence.token).map(drop).ok_or_else(|| Error::fenced(&fence.namespace))
    }

    pub(super) async fn is_open(&self, plan: &Plan) -> Result<bool> {
        Ok(self.bucket.size(&plan.path()).await?.is_some())
    }

    /// Returns whether the plan may go, whatever the wish.
    async fn decide(&self, plan: &str, wish: &'static str) -> Result<bool> {
        while !self.bucket.create(&verdict_path(plan), wish.into()).await? {
            // It is gone again if the plan has been finished just now.
            if let Some(verdict) = self.bucket.get(&verdict_path(plan)).await? {
                return Ok(verdict == GO);
            }
        }
        Ok(wish == GO)
    }

    pub(super) async fn carry_out(&self, fence: &Fence, plan: &Plan) -> Result<()> {
        self.open_plans.add(fence, plan.path());
        self.bucket.put(&plan.path(), to_json(plan)?).await?;
        faults::point("lake.plan_recorded");
        if let Err(error) = self.require(fence).await {
            // This writer will never ask for `go`, so its plan needs no verdict.
            if error.kind == ErrorKind::Fenced && self.settle(&plan.path()).await.is_ok() {
                _ = self.bucket.delete_only(&verdict_path(&plan.path())).await;
            }
            return Err(error);
        }
        if !self.decide(&plan.path(), GO).await? {
            return Err(Error::fenced(&fence.namespace));
        }
        faults::point("lake.plan_decided");
        self.finish(plan).await?;
        self.open_plans.remove(fence, &plan.path());
        Ok(())
    }

    async fn finish(&self, plan: &Plan) -> Result<()> {
        let mut is_void = false;
        for step in &plan.steps {
            // If the table has been made anew since, there is nothing to finish.
            match self.format.open(&plan.namespace, &step.table).await?.filter(|table| table.id == step.table_id) {
                Some(table) => {
                    self.format.publish(self, &table, plan, step).await?;
                    self.register(&plan.namespace, &step.table, &step.added).await?;
                }
                None => is_void |= step.table == plan.owner,
            }
            faults::point("lake.step_done");
        }
        if !is_void {
            self.write_records(plan).await?;
        }
        faults::point("lake.records_written");
        // In this order, so that a plan which is there has the verdict that it was given.
        self.bucket.delete_only(&plan.path()).await?;
        self.bucket.delete_only(&verdict_path(&plan.path())).await?;
        if is_void {
            Err(Error::new(ErrorKind::SchemaChanged, format!("{} was dropped during the upload", plan.owner)))
        } else {
            Ok(())
        }
    }

    /// Finishes or removes someone else's plan. The verdict `stop` stays, as its writer may still wake up.
    async fn settle(&self, path: &str) -> Result<()> {
        let may_go = self.decide(path, STOP).await?;
        let Some(plan) = read_json::<Plan>(&self.bucket, path).await? else { return Ok(()) };
        if may_go {
            return self.finish(&plan).await;
        }
        for step in &plan.steps {
            let Some(table) = self.format.open(&plan.namespace, &step.table).await? else { continue };
            table.place.delete(Vec::from_iter(step.added.iter().map(|file| self.format.waiting_path(file)))).await?;
            self.bucket
                .delete_all(step.added.iter().filter_map(|file| Self::hashes_path(&table, file)).collect())
                .await?;
        }
        Ok(self.bucket.delete_only(path).await?)
    }

    pub(super) async fn plans(&self, namespace: &str) -> Result<Vec<String>> {
        Ok(list(&self.bucket, &format!("{}/plans", own_folder(namespace)))
            .await?
            .into_iter()
            .map(|plan| plan.path)
            .collect())
    }

    /// Those that could take effect while the fence is the latest, and perhaps some that have ended.
    pub(super) async fn plans_under(&self, fence: &Fence) -> Result<Vec<String>> {
        match self.open_plans.under(fence) {
            Some(paths) => Ok(paths),
            None => self.plans(&fence.namespace).await,
        }
    }

    /// Those that one of the plans is about, or changes, if it is still open.
    pub(super) async fn tables_in(&self, plans: Vec<String>) -> Result<HashSet<String>> {
        let mut tables = HashSet::new();
        for path in plans {
            if let Some(plan) = read_json::<Plan>(&self.bucket, &path).await? {
                tables.extend(plan.steps.into_iter().map(|step| step.table).chain([plan.owner]));
            }
        }
        Ok(tables)
    }

    /// Each gets its verdict. One that cannot be finished holds up only the tables that meet it again, and is returned.
    pub(super) async fn settle_all(&self, namespace: &str) -> Result<BTreeSet<String>> {
        let (plans, mut left) = (self.plans(namespace).await?, BTreeSet::new());
        if !plans.is_empty() {
            // Under the wrong catalog, each would seem to be for a table that has been dropped.
            self.format.check(namespace).await?;
        }
        for path in plans {
            self.decide(&path, STOP).await?;
            if let Err(error) = self.settle(&path).await {
                tracing::warn!("cannot finish {path}: {error}");
                self.unfinished.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone());
                left.insert(path);
            }
        }
        Ok(left)
    }

    /// The plans that the table owns, or all that touch it; call with the turn that keeps this process from making such.
    /// The load that meets a plan must start again, as what it has read is out of date.
    pub(super) async fn settle_for(&self, fence: &Fence, table: &str, as_owner: bool) -> Result<()> {
        let (mut found, start) = (false, format!("/plans/{}-", short_hash(table)));
        for path in self.plans_under(fence).await?.into_iter().filter(|path| !as_owner || path.contains(&start)) {
            let Some(plan) = read_json::<Plan>(&self.bucket, &path).await? else { continue };
            if if as_owner { plan.owner == table } else { plan.steps.iter().any(|step| step.table == table) } {
                self.require(fence).await?;
                self.settle(&path).await?;
                found = true;
            }
        }
        // Its own writer may have finished it since.
        let is_ours =
            |path: &String| as_owner && path.starts_with(&own_folder(&fence.namespace)) && path.contains(&start);
        found |= self.unfinished.lock().unwrap_or_else(PoisonError::into_inner).extract_if(is_ours).count() > 0;
        let finished =
            || Error::new(ErrorKind::SchemaChanged, format!("an unfinished load of {table} had to be finished first"));
        (!found).then_some(()).ok_or_else(finished)
    }
}
