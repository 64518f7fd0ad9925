//! What librdkafka can do and the `rdkafka` crate does not offer: topics' ids, leader epochs, and a setting of its broker.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList};

/// The id of each topic, by its name. Brokers before Kafka 2.8 have none, nor do some other services.
pub type TopicIds = BTreeMap<String, String>;

/// What brokers without ids give.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// From librdkafka's spelling to that of Kafka's own tools.
pub(super) fn topic_id(base64: &str) -> Option<String> {
    (base64 != NO_ID).then(|| base64.replace('+', "-").replace('/', "_"))
}

/// A topic that does not exist is left out.
pub(super) fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    topics: &[String],
    timeout: Duration,
) -> KafkaResult<TopicIds> {
    let Some(first) = topics.first() else { return Ok(TopicIds::new()) };
    // librdkafka would ask the controller, which may be out of reach while the topics' leaders are not.
    let metadata = client.fetch_metadata(Some(first), timeout)?;
    let leaders = metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.leader());
    let others = metadata.brokers().iter().map(|broker| broker.id());
    let broker = [metadata.orig_broker_id()].into_iter().chain(leaders).chain(others).find(|&id| id >= 0);
    let names = topics.iter().map(|topic| CString::new(topic.as_str())).collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    let mut unused = [0; 128];
    // SAFETY: the client and the names outlive the request, and each object that is made here is destroyed once, after
    // its last use.
    unsafe {
        let client = client.native_ptr();
        let collection = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        c::rd_kafka_AdminOptions_set_request_timeout(options, millis, unused.as_mut_ptr(), unused.len());
        c::rd_kafka_AdminOptions_set_broker(options, broker.unwrap_or(0), unused.as_mut_ptr(), unused.len());
        let queue = c::rd_kafka_queue_new(client);
        c::rd_kafka_DescribeTopics(client, collection, options, queue);
        let event = c::rd_kafka_queue_poll(queue, millis.saturating_mul(2));
        let ids = if event.is_null() {
            Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut))
        } else {
            let ids = described(event);
            c::rd_kafka_event_destroy(event);
            ids
        };
        c::rd_kafka_queue_destroy(queue);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_TopicCollection_destroy(collection);
        ids
    }
}

/// # Safety
///
/// `event` must be the live answer to `rd_kafka_DescribeTopics`.
unsafe fn described(event: *mut c::rd_kafka_event_t) -> KafkaResult<TopicIds> {
    // SAFETY: all that is read belongs to the event, and is copied.
    unsafe {
        let code = RDKafkaErrorCode::from(c::rd_kafka_event_error(event));
        if code != RDKafkaErrorCode::NoError {
            return Err(KafkaError::MetadataFetch(code));
        }
        let mut count = 0;
        let all = c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event), &mut count);
        let mut ids = TopicIds::new();
        for topic in (0..count).map(|place| *all.add(place)) {
            if !c::rd_kafka_TopicDescription_error(topic).is_null() {
                continue;
            }
            let name = CStr::from_ptr(c::rd_kafka_TopicDescription_name(topic)).to_string_lossy();
            let id = c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(topic));
            let id = (!id.is_null()).then(|| CStr::from_ptr(id).to_string_lossy());
            ids.extend(id.and_then(|id| topic_id(&id)).map(|id| (name.into_owned(), id)));
        }
        Ok(ids)
    }
}

/// Sets `group.initial.rebalance.delay.ms` of the in-memory broker that runs inside this client, if one does.
pub(super) fn set_join_delay<C: ClientContext>(client: &Client<C>, delay: Duration) {
    // SAFETY: the broker lives as long as its client.
    unsafe {
        let broker = c::rd_kafka_handle_mock_cluster(client.native_ptr());
        if !broker.is_null() {
            c::rd_kafka_mock_group_initial_rebalance_delay_ms(broker, delay.as_millis() as i32);
        }
    }
}

/// `None` past the end of the list.
fn element(list: &TopicPartitionList, place: usize) -> Option<*mut c::rd_kafka_topic_partition_t> {
    // SAFETY: the list has this many elements.
    (place < list.count()).then(|| unsafe { (*list.ptr()).elems.add(place) })
}

/// Of the list's element at this place.
pub(super) fn epoch(list: &TopicPartitionList, place: usize) -> Option<i32> {
    // SAFETY: the element lives as long as the list.
    let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch(element(list, place)?) };
    (epoch >= 0).then_some(epoch)
}

pub(super) fn set_epoch(list: &TopicPartitionList, place: usize, epoch: Option<i32>) {
    if let Some(element) = element(list, place) {
        // SAFETY: the element lives as long as the list, and no reference to its epoch is held.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch(element, epoch.unwrap_or(-1)) };
    }
}

/// What was committed beside an offset. The crate's own function panics unless that is UTF-8.
pub(super) fn metadata(list: &TopicPartitionList, place: usize) -> &[u8] {
    // SAFETY: the element and its metadata, which has this size, live as long as the list.
    unsafe {
        match element(list, place).map(|element| &*element) {
            Some(element) if !element.metadata.is_null() => {
                std::slice::from_raw_parts(element.metadata.cast(), element.metadata_size)
            }
            _ => &[],
        }
    }
}
