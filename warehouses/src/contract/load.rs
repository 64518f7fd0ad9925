//! Loading: the fence, the load records, and transactions that write rows together with those records.

use async_trait::async_trait;
use transload_schemas::types::rows::{Column, Rows};

use super::error::{Error, ErrorKind, Result};
use super::read::TextRow;
use super::table::{Change, Keys, Table};

/// The writing side of a destination.
///
/// An upload makes these calls, in this order:
///
/// 1. [`take_over`](Self::take_over), once, with a new fence.
/// 2. [`load_records`](Self::load_records), to learn which files each table has taken already.
/// 3. For each table, several at a time: [`evolve`](Self::evolve) if it lacks something, and then
///    [`begin`](Self::begin) for each chunk of files. One table's loads never overlap.
/// 4. [`tidy`](Self::tidy), once no load is under way.
/// 5. [`forget`](Self::forget), for files that Kafka can no longer announce.
///
/// Two promises rest on this trait. Nothing is doubled, because rows and their load records become visible together.
/// And a process that was frozen changes nothing, because every write fails with [`ErrorKind::Fenced`] unless its
/// fence is the latest.
///
/// A destination without transactions keeps both by first recording each load as a plan, whose steps are safe to
/// repeat. Whoever comes next finishes a plan that is left. `adapters/clickhouse/plan.rs` is an example.
#[async_trait]
pub trait Load: Send + Sync {
    /// Makes `fence` the only one that can write to its namespace. Creates the namespace, and our own tables in it, if
    /// they are missing. Fails if a newer Transload has written there.
    ///
    /// When this returns, each earlier load has been committed, or is a recorded plan, or can never be committed. It
    /// must not wait for ever for a frozen writer: it may end that writer's session. After an error the fence may be
    /// the old one or the new, and the call is safe to repeat.
    async fn take_over(&self, fence: &Fence) -> Result<()>;

    /// The committed records of these files, in any order. It must see every commit that ended before the latest
    /// take-over, whichever process made it. A namespace that was never taken over may give an error.
    async fn load_records(&self, namespace: &str, file_ids: &[&str]) -> Result<Vec<LoadRecord>>;

    /// Deletes the records of files that can never be queued again. Safe to repeat.
    async fn forget(&self, fence: &Fence, file_ids: &[&str]) -> Result<()>;

    /// Creates a table, or adds columns and indexes to it. Before it creates one, it deletes the load records of any
    /// earlier table of that name.
    ///
    /// It need not be atomic: after an error some of the additions may be there, and the caller describes the table
    /// again. A stale writer may get past the fence, as it can only add what is empty. It gives up quickly with
    /// [`ErrorKind::Busy`] if a reader holds the table, since waiting would hold up all other readers.
    async fn evolve(&self, fence: &Fence, change: &Change) -> Result<()>;

    /// Starts a load that may edit `tables`. The first is the one that the load is about, and the others, such as
    /// `rudder_discards`, may be edited by other loads at the same time.
    ///
    /// This call or the commit fails with [`ErrorKind::SchemaChanged`] if a column is no longer as `tables` describes
    /// it. It fails so too after finishing another's plan, since the caller's load records are then out of date.
    async fn begin<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>>;

    /// Likewise for a load that is about several of `tables`, where
    /// [`Limits::shares_transactions`](crate::Limits::shares_transactions). It should fail rather than wait for one table
    /// while it holds others, which could deadlock with a user's transaction.
    async fn begin_shared<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>> {
        self.begin(fence, tables).await
    }

    /// Keeps the namespace's tables quick to load and to read, where the destination does not do so itself. It changes no
    /// row, and its work is in proportion to what has been loaded. What fails is logged, and left for a later call.
    /// An error means that the namespace should be taken over again soon.
    async fn tidy(&self, _fence: &Fence) -> Result<()> {
        Ok(())
    }
}

/// Edits that become visible together with their load records, or never. Dropping it abandons them.
#[async_trait]
pub trait Transaction: Send {
    /// For each key, in order: `None` if no row has it, and otherwise its [`LatestTimes`] for `columns`. It sees the
    /// rows that this load has written. A row's time is its `received_at`, or that in the column `or_earlier` if it is earlier.
    async fn latest(
        &mut self,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>>;

    /// The rows that have exactly one of the keys, with their values as [`Read::fetch`](crate::Read::fetch) gives them.
    /// It need not see what this load has written, and may give rows that have been replaced beside their successors.
    async fn find(&mut self, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<FoundRow>>;

    /// Applies the edits in order, all of them or none.
    ///
    /// If the warehouse would refuse a row, this is the call that must say so, with [`ErrorKind::BadRow`] or
    /// [`ErrorKind::WideRow`]. The load
    /// then goes on, and the caller finds the row by halving. After any other error the load can only be dropped.
    async fn apply(&mut self, edits: &[Edit<'_>]) -> Result<()>;

    /// Makes the edits and `records` durable, if the fence is still the latest. `records` is empty for a repair, whose
    /// edits are safe to make again.
    ///
    /// After an error the outcome is unknown, as only the reply may have been lost. The next upload learns it from
    /// the load records.
    async fn commit(self: Box<Self>, records: &[LoadRecord]) -> Result<()>;
}

pub struct FoundRow {
    /// The place of its key among those that were asked for.
    pub key: usize,
    pub values: TextRow,
}

/// For each column that was asked about, the latest time among a key's rows in which it is not NULL.
pub type LatestTimes = Vec<Option<i64>>;

/// The right to write to a namespace, until another upload takes it over.
#[derive(Clone, Debug)]
pub struct Fence {
    pub namespace: String,
    pub token: String,
}

impl Fence {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), token: uuid::Uuid::new_v4().to_string() }
    }
}

/// That one table has taken its rows from one staging file.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LoadRecord {
    pub file_id: String,
    pub table: String,
    pub rows: i64,
    /// The numbers of the file's events whose id was already there, as runs: `3,7-9`. After a `;` come those of
    /// people who have been erased, if there are any.
    pub duplicates: String,
    /// Likewise for those that went to `transload_rejects`.
    pub rejected: String,
}

pub enum Edit<'a> {
    /// Removes the rows that have one of the keys, and the given text in each of the given columns.
    Delete {
        keys: Keys<'a>,
        having: &'a [(&'a str, &'a str)],
    },
    Insert {
        table: &'a Table,
        rows: &'a Rows,
    },
    /// Sets these columns of the rows to NULL. A `Patch` of the same rows must follow in the same load.
    Clear {
        keys: Keys<'a>,
        columns: &'a [&'a str],
    },
    /// Writes the cells that are not NULL over those of the stored row with the same `key`.
    Patch {
        table: &'a Table,
        key: &'a Column,
        rows: &'a Rows,
    },
}

impl Edit<'_> {
    pub(crate) fn check_required(&self) -> Result<()> {
        let lacking = match self {
            Self::Insert { table, rows } => {
                table.required.iter().find(|name| (0..rows.len).any(|row| rows.value(name, row).is_none()))
            }
            Self::Clear { keys, columns } => keys.table.required.iter().find(|name| columns.contains(&name.as_str())),
            Self::Delete { .. } | Self::Patch { .. } => None,
        };
        lacking.map_or(Ok(()), |name| Err(Error::new(ErrorKind::BadRow, format!("{name} may not be NULL"))))
    }
}
