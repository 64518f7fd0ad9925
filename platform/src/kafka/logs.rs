//! What becomes of librdkafka's logs and connection errors.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use super::closing::{Client, Close};

/// In an outage every client reports every attempt to connect. The process logs one in this time.
const QUIET_TIME: Duration = Duration::from_secs(10);
static LAST_CONNECTION_ERROR: Mutex<Option<Instant>> = Mutex::new(None);

fn without_thread(message: &str) -> &str {
    message.split_once("]: ").map_or(message, |(_, rest)| rest)
}

/// Passes them on to our log.
pub(super) struct Logs;

impl ClientContext for Logs {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if level as i32 > RDKafkaLogLevel::Warning as i32 {
            return tracing::debug!(target: "librdkafka", "{facility} {message}");
        }
        // One set of properties serves producers and consumers, so each has some that it ignores. A failed
        // connection is also reported as an error, and a producer's id is asked for until it comes.
        if !matches!(facility, "CONFWARN" | "FAIL" | "GETPID") {
            tracing::warn!("Kafka: {}", without_thread(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, BrokerTransportFailure, Resolve, SSL};
        match error.rdkafka_error_code() {
            Some(AllBrokersDown) => {}
            Some(BrokerTransportFailure | Resolve | SSL | Authentication) => warn_now_and_then(reason),
            _ => tracing::warn!("Kafka: {reason}"),
        }
    }
}

/// For errors that come in floods.
pub(super) fn warn_now_and_then(error: impl std::fmt::Display) {
    let mut last = LAST_CONNECTION_ERROR.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_none_or(|at| at.elapsed() >= QUIET_TIME) {
        *last = Some(Instant::now());
        tracing::warn!("Kafka: {error}");
    }
}

/// A short-lived consumer that only asks questions.
pub(super) type Observer = Client<BaseConsumer<LastError>>;

impl Close for BaseConsumer<LastError> {}

/// Keeps why the last connection failed, for the message of a request that times out.
#[derive(Default)]
pub(super) struct LastError(Mutex<Option<String>>);

impl LastError {
    pub fn last_error(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl ClientContext for LastError {
    super::login::renews_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "FAIL" {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(without_thread(message).to_owned());
        }
    }

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for LastError {}
