//! Ways into the events topic.

mod reader;
mod send;

pub use reader::open;
pub use send::{Sender, Sent};
