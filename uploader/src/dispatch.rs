//! Starts the uploads that are due.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::watch;
use tokio::task::{self, JoinSet};
use transload_ledger::{Backlog, History, Target};
use transload_platform::storage::Bucket;

use crate::intake::Standing;
use crate::load::Loader;
use crate::schedule::{self, Reach};
use crate::upload::{Job, Outcome};
use crate::{Uploader, open_warehouse};

/// For each destination, so that a dead warehouse takes no turn from another.
const PARALLEL_UPLOADS: usize = 8;
/// What the loads of one process may hold between them.
const MEMORY_BUDGET: usize = 256 << 20;
const TICK: Duration = Duration::from_millis(100);
/// The ledger is read this often even without news, as other processes write to it too.
const REFRESH: Duration = Duration::from_secs(5);
/// How long a namespace is left alone when another process has its lease, or the ledger fails.
const STAND_BACK: Duration = Duration::from_millis(500);

struct Dispatcher<'a> {
    uploader: &'a Uploader,
    loaders: HashMap<&'a str, Arc<Loader>>,
    /// One for each target with work for this process, oldest first.
    backlogs: Vec<Backlog>,
    histories: BTreeMap<Target, History>,
    tasks: JoinSet<Result<Outcome>>,
    running: HashMap<task::Id, Backlog>,
    not_before: HashMap<Target, Instant>,
    /// In a drain: the newest file that a failed target was tried with, and why it failed.
    failed: BTreeMap<Target, (i64, anyhow::Error)>,
    unknown_destinations: HashSet<String>,
}

/// Returns the targets that a drain could not load.
pub(crate) async fn run(uploader: &Uploader, mut standing: watch::Receiver<Standing>) -> Result<Vec<anyhow::Error>> {
    let mut dispatcher = Dispatcher::new(uploader)?;
    let (mut view, mut refreshed_at) = (Standing::default(), None::<Instant>);
    while !uploader.stop.is_cancelled() {
        if refreshed_at.is_none_or(|at| at.elapsed() >= REFRESH) {
            // Read before the ledger, so that a drain cannot miss its last notices.
            view = standing.borrow_and_update().clone();
            match dispatcher.refresh(&view).await {
                Err(error) if uploader.drain.is_none() => tracing::error!("{error:#}"),
                refreshed => refreshed?,
            }
            refreshed_at = Some(Instant::now());
        }
        let unfinished = dispatcher.start_due(&view);
        if view.drained && !unfinished {
            return Ok(dispatcher.failed.into_values().map(|(_, error)| error).collect());
        }
        tokio::select! {
            Some(joined) = dispatcher.tasks.join_next_with_id() => {
                dispatcher.finished(joined);
                refreshed_at = None;
            }
            Ok(()) = standing.changed() => refreshed_at = None,
            () = tokio::time::sleep(if dispatcher.backlogs.is_empty() { REFRESH } else { TICK }) => {}
            () = uploader.stop.cancelled() => {}
        }
    }
    while dispatcher.tasks.join_next().await.is_some() {}
    if uploader.drain.is_some() {
        bail!("stopped before everything was loaded");
    }
    Ok(Vec::new())
}

impl<'a> Dispatcher<'a> {
    fn new(uploader: &'a Uploader) -> Result<Self> {
        let config = &uploader.config;
        let loaders = config.destinations.iter().map(|(name, destination)| {
            let open = || {
                let (warehouse, bucket) =
                    (open_warehouse(destination)?, Bucket::open(&config.storage_of(destination))?);
                anyhow::Ok(Loader::new(warehouse, bucket, destination, MEMORY_BUDGET / config.destinations.len()))
            };
            Ok((name.as_str(), Arc::new(open().with_context(|| format!("cannot set up the destination {name}"))?)))
        });
        Ok(Self {
            uploader,
            loaders: loaders.collect::<Result<_>>()?,
            backlogs: Vec::new(),
            histories: BTreeMap::new(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            not_before: HashMap::new(),
            failed: BTreeMap::new(),
            unknown_destinations: HashSet::new(),
        })
    }

    async fn refresh(&mut self, standing: &Standing) -> Result<()> {
        self.backlogs.clear();
        let ledger = &self.uploader.ledger;
        let read = async { anyhow::Ok((ledger.backlogs().await?, ledger.histories().await?)) };
        let (all, histories) = read.await.context("cannot read the ledger")?;
        self.histories = histories;

        let mut places = HashMap::new();
        let mut ours = HashSet::new();
        for backlog in all {
            let name = &backlog.target.destination;
            if !self.loaders.contains_key(name.as_str()) {
                if self.unknown_destinations.insert(name.clone()) {
                    tracing::warn!("files are waiting for the destination {name}, which is not in this config");
                }
                continue;
            }
            // A drain also takes what a running uploader would leave until its schedule says so.
            if self.uploader.drain.is_some() || standing.partitions.contains(&backlog.partition) {
                ours.insert(backlog.target.clone());
            }
            // A target is on several partitions once the topic has grown.
            let place = *places.entry(backlog.target.clone()).or_insert(self.backlogs.len());
            match self.backlogs.get_mut(place) {
                Some(known) => {
                    known.events += backlog.events;
                    known.newest_seq = known.newest_seq.max(backlog.newest_seq);
                }
                None => self.backlogs.push(backlog),
            }
        }
        self.backlogs.retain(|backlog| ours.contains(&backlog.target));
        self.failed.retain(|target, _| ours.contains(target));
        self.report_ages();
        Ok(())
    }

    fn report_ages(&self) {
        let now = transload_platform::now();
        for &name in self.loaders.keys() {
            let own = self.backlogs.iter().filter(|backlog| backlog.target.destination == name);
            let oldest = own.map(|backlog| backlog.oldest_record_at).min().unwrap_or(now);
            let age = now.saturating_sub(oldest).max(0) as f64 / 1e6;
            metrics::gauge!("transload_oldest_waiting_seconds", "destination" => name.to_owned()).set(age);
        }
    }

    /// Returns whether a drain has anything left to try.
    fn start_due(&mut self, standing: &Standing) -> bool {
        let (now, draining) = (transload_platform::now(), self.uploader.drain.is_some());
        let mut unfinished = !self.running.is_empty();
        for backlog in &self.backlogs {
            let target = &backlog.target;
            let (Some(loader), history) = (self.loaders.get(target.destination.as_str()), self.histories.get(target))
            else {
                continue;
            };
            let history = history.cloned().unwrap_or_default();
            let reach = match self.failed.get(target) {
                // Once more at the end, for the tables that do work.
                Some((tried, _)) => (standing.drained && backlog.newest_seq > *tried).then_some(Reach::Everything),
                None if draining => Some(Reach::Everything),
                None if standing.behind => None,
                None => schedule::due(&loader.destination.schedule, &history, backlog.newest_seq, now),
            };
            let Some(reach) = reach else { continue };
            unfinished = true;
            let peers = self.running.values().filter(|running| running.target.destination == target.destination);
            if peers.clone().count() < PARALLEL_UPLOADS
                && peers.clone().all(|running| running.target != *target)
                && self.not_before.get(target).is_none_or(|&at| Instant::now() >= at)
            {
                let (uploader, loader) = (self.uploader.clone(), loader.clone());
                let job = Job { uploader, loader, backlog: backlog.clone(), reach, failure: history.failure };
                self.running.insert(self.tasks.spawn(job.run()).id(), backlog.clone());
            }
        }
        unfinished
    }

    fn finished(&mut self, joined: Result<(task::Id, Result<Outcome>), task::JoinError>) {
        let (id, outcome) = joined.unwrap_or_else(|error| (error.id(), Err(error.into())));
        let Some(Backlog { target, newest_seq, .. }) = self.running.remove(&id) else { return };
        let error = match outcome {
            Ok(Outcome::Loaded) => {
                self.failed.remove(&target);
                return;
            }
            Ok(Outcome::NotOurs) => None,
            Ok(Outcome::Failed(reason)) => Some(anyhow!(reason)),
            Err(error) => {
                tracing::error!(destination = target.destination, namespace = target.namespace, "{error:#}");
                Some(error.context("cannot use the ledger"))
            }
        };
        self.not_before.insert(target.clone(), Instant::now() + STAND_BACK);
        if let Some(error) = error.filter(|_| self.uploader.drain.is_some()) {
            let error =
                error.context(format!("cannot load the namespace {} of {}", target.namespace, target.destination));
            self.failed.insert(target, (newest_seq, error));
        }
    }
}
