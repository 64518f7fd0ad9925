//! An idempotent producer whose every record is accounted for.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use super::closing::{Client, Close};
use super::logs::Logs;
use super::{Bookmarks, Cluster, Member, TIMEOUT, bookmarks};
use crate::faults;

const FIRST_CONTACT: Duration = Duration::from_millis(500);

/// Keeps the first delivery that failed.
#[derive(Default)]
struct Deliveries(Mutex<Option<KafkaError>>);

impl ClientContext for Deliveries {
    super::login::renews_tokens!();

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logs.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logs.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| error.clone());
        }
    }
}

impl Close for ThreadedProducer<Deliveries> {}

pub struct Producer {
    producer: Client<ThreadedProducer<Deliveries>>,
    transactional: bool,
}

impl Producer {
    /// With a `transactional_id`, this also ends any transaction left open under that id.
    pub fn new(cluster: &Cluster, transactional_id: Option<&str>) -> Result<Self> {
        let transactional_id = transactional_id.filter(|_| !faults::skips("guard.kafka_transaction"));
        let linger = if transactional_id.is_some() { "1" } else { "10" };
        let mut config = cluster.producer_config(&[("linger.ms", linger), ("message.timeout.ms", "30000")]);
        if let Some(id) = transactional_id {
            // Short, because an open transaction hides every later notice of its partitions.
            config.set("transactional.id", id).set("transaction.timeout.ms", TIMEOUT.as_millis().to_string());
            config.remove("message.timeout.ms").remove("delivery.timeout.ms");
        }
        let producer: ThreadedProducer<_> =
            config.create_with_context(Deliveries::default()).map_err(|error| Cluster::setup_failure(&error))?;
        super::login::log_in(producer.client())?;
        if transactional_id.is_some() {
            // If no broker is connected yet, librdkafka waits half a second before it looks for the coordinator again.
            _ = producer.client().fetch_metadata(Some(&cluster.settings.notices_topic()), FIRST_CONTACT);
            let advice = "if these brokers have no transactions, set kafka.transactions: false";
            producer
                .init_transactions(2 * TIMEOUT)
                .with_context(|| format!("cannot start Kafka transactions ({advice})"))?;
        }
        Ok(Self { producer: Client::new(producer), transactional: transactional_id.is_some() })
    }

    /// Queues a record, waiting for room. It counts as sent only once [`Producer::flush`] succeeds.
    pub fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> KafkaResult<()> {
        loop {
            self.check_deliveries()?;
            match self.producer.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => record = returned,
                sent => return sent.map_err(|(error, _)| error),
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits until the brokers have acknowledged every record, or one has failed.
    pub fn flush(&self) -> KafkaResult<()> {
        // Every record ends within its own timeout. The library's `flush` would poll in steps of 100 ms.
        let started = Instant::now();
        while self.producer.in_flight_count() > 0 {
            // A transaction is long dead by then, whatever becomes of its records.
            if self.transactional && started.elapsed() > 2 * TIMEOUT {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.check_deliveries()
    }

    fn check_deliveries(&self) -> KafkaResult<()> {
        // Wrapped, so that it is not taken for a refusal of the record at hand.
        let failed = self.producer.context().0.lock().unwrap_or_else(PoisonError::into_inner);
        failed.as_ref().map_or(Ok(()), |error| {
            Err(KafkaError::Flush(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)))
        })
    }

    /// Sends `records` and commits `offsets` for `member`: both or neither if this producer is
    /// transactional, otherwise in that order. After an error the outcome is unknown and the producer
    /// must be replaced.
    pub fn send_and_commit<'a>(
        &self,
        records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>,
        member: &Member,
        offsets: &Bookmarks,
    ) -> Result<()> {
        if self.transactional {
            self.producer.begin_transaction()?;
        }
        records.into_iter().try_for_each(|record| self.send(record))?;
        self.flush()?;
        faults::point("stager.notices_sent");
        if !self.transactional {
            return Ok(member.commit_bookmarks(offsets)?);
        }
        let group = member.group_metadata().context("the consumer is in no group")?;
        self.producer.send_offsets_to_transaction(&bookmarks::write(offsets)?, &group, TIMEOUT)?;
        faults::point("stager.offsets_sent");
        Ok(self.producer.commit_transaction(TIMEOUT)?)
    }
}
