//! Kafka clients, set up so that nothing is committed or acknowledged ahead of the work.

mod bookmarks;
mod closing;
mod cluster;
mod delivery;
mod embedded;
mod groups;
mod login;
mod logs;
mod member;
mod membership;
mod msk;
mod native;
mod offsets;
mod producer;
mod reader;
mod requests;
mod retention;
mod topics;

pub use bookmarks::{Bookmark, Bookmarks, Waiting};
pub(crate) use cluster::describe;
pub use cluster::{Cluster, TIMEOUT};
pub use delivery::{Deliveries, REJECT_HEADER, SOURCE_HEADER};
pub use embedded::Embedded;
pub(crate) use login::{check_login, is_login_property};
pub use member::{Member, OutOfRange, after};
pub use membership::StartHook;
pub use native::TopicIds;
pub use offsets::{Offsets, Partition, Watermarks, from_list, to_list};
pub use producer::Producer;
pub use reader::Spans;
pub use requests::RequestProducer;
pub use retention::Lag;
