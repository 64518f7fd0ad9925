//! Closing clients without waiting for the `rdkafka` crate, which takes 100 ms to drop each one.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::TIMEOUT;
use super::membership::Membership;

const POLL_WHILE_LEAVING: Duration = Duration::from_millis(1);

/// A client that is closed on a thread of its own.
pub(super) struct Client<T: Close> {
    client: Arc<T>,
    /// It comes after `client`, and so is the last to hold it.
    _closer: Closer<T>,
}

pub(super) trait Close: Send + Sync + 'static {
    /// What must be done before the process goes on. It is waited for only so long, as librdkafka itself can wait for a
    /// rebalance, or for a broker that has fallen silent.
    fn take_leave(&self) {}
}

impl Close for BaseConsumer<Membership> {
    /// Its group would otherwise wait until its session has ended.
    fn take_leave(&self) {
        self.context().leaving.store(true, Relaxed);
        if self.close_queue().is_ok() {
            while !self.closed() {
                self.poll(POLL_WHILE_LEAVING);
            }
        }
    }
}

impl<T: Close> Client<T> {
    pub fn new(client: T) -> Self {
        let client = Arc::new(client);
        Self { _closer: Closer(Some(client.clone())), client }
    }
}

impl<T: Close> Deref for Client<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.client
    }
}

struct Closer<T: Close>(Option<Arc<T>>);

impl<T: Close> Drop for Closer<T> {
    fn drop(&mut self) {
        let Some(client) = self.0.take() else { return };
        let (leaving, has_left) = mpsc::channel::<()>();
        _ = std::thread::Builder::new().spawn(move || {
            client.take_leave();
            drop(leaving);
        });
        _ = has_left.recv_timeout(TIMEOUT);
    }
}
