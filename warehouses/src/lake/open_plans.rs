//! Which plans a process must reckon with, so that no load has to list them.
//!
//! A take-over meets every plan that may still go. Any later one is this process's own, or that of a stale writer, which
//! never goes, or that of a later writer, which has shut this one out.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Fence;

/// By namespace: the token of the process's latest take-over, and the paths of the plans that may be open under it.
#[derive(Default)]
pub(super) struct OpenPlans(Mutex<HashMap<String, (String, BTreeSet<String>)>>);

impl OpenPlans {
    fn all(&self) -> MutexGuard<'_, HashMap<String, (String, BTreeSet<String>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` unless the fence is that of the latest take-over.
    fn with<T>(&self, fence: &Fence, work: impl FnOnce(&mut BTreeSet<String>) -> T) -> Option<T> {
        let mut all = self.all();
        all.get_mut(&fence.namespace).filter(|(token, _)| *token == fence.token).map(|(_, paths)| work(paths))
    }

    /// From now until the next take-over, they must be listed.
    pub fn forget(&self, namespace: &str) {
        self.all().remove(namespace);
    }

    /// Call after a take-over, with the plans that it could not finish.
    pub fn start(&self, fence: &Fence, unfinished: BTreeSet<String>) {
        self.all().insert(fence.namespace.clone(), (fence.token.clone(), unfinished));
    }

    /// Call before the plan is written.
    pub fn add(&self, fence: &Fence, path: String) {
        self.with(fence, |paths| paths.insert(path));
    }

    pub fn remove(&self, fence: &Fence, path: &str) {
        self.with(fence, |paths| paths.remove(path));
    }

    /// `None` if they are not known, and must be listed.
    pub fn under(&self, fence: &Fence) -> Option<Vec<String>> {
        self.with(fence, |paths| paths.iter().cloned().collect())
    }
}
