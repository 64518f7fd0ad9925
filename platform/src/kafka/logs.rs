//! What becomes of librdkafka's logs and connection errors.

use std::sync::{Mutex, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

/// It only follows the errors that say why.
fn is_summary(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown)
}

/// Passes them on to our log.
pub(super) struct Logs;

impl ClientContext for Logs {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // One set of properties serves producers and consumers, so each has some that it ignores. A failed
        // connection is also reported as an error, and a producer's id is asked for until it comes.
        if !matches!(facility, "CONFWARN" | "FAIL" | "GETPID") {
            tracing::warn!("Kafka: {}", message.split_once("]: ").map_or(message, |(_, rest)| rest));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !is_summary(&error) {
            tracing::warn!("Kafka: {reason}");
        }
    }
}

/// A short-lived consumer that only asks questions.
pub(super) type Observer = BaseConsumer<LastError>;

/// Keeps the last error, for the message of a request that fails.
#[derive(Default)]
pub(super) struct LastError(Mutex<Option<String>>);

impl LastError {
    pub fn last_error(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if !is_summary(&error) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastError {}
