//! An open destination, as the parts that it has.

use std::sync::Arc;
use std::time::Duration;

use crate::commit::batched::{Batched, Engine};
use crate::commit::transactional::{Driver, Transactional};
use crate::dialect::{Dialect, Upsert};
use crate::{Census, Lake, Limits, Load, Maintain, Read, Sql};

/// Its clones share their connections.
#[derive(Clone)]
pub struct Warehouse {
    pub limits: Arc<Limits>,
    pub load: Arc<dyn Load>,
    pub read: Arc<dyn Read>,
    pub maintain: Arc<dyn Maintain>,
    /// A lake has none.
    pub sql: Option<SqlAccess>,
    /// There if finding a row means a scan in SQL.
    pub census: Option<Arc<dyn Census>>,
    /// For what only a lake can do.
    pub lake: Option<Arc<Lake>>,
}

/// A SQL engine, and the way to write for it.
#[derive(Clone)]
pub struct SqlAccess {
    pub engine: Arc<dyn Sql>,
    pub dialect: Arc<dyn Dialect>,
}

/// A database that a sync writes to.
pub struct SyncTarget {
    pub read: Arc<dyn Read>,
    pub engine: Arc<dyn Sql>,
    pub dialect: Arc<dyn Upsert>,
}

impl Warehouse {
    fn of<W: Load + Read + Maintain + 'static>(all: &Arc<W>, limits: Limits) -> Self {
        Self {
            limits: limits.into(),
            load: all.clone(),
            read: all.clone(),
            maintain: all.clone(),
            sql: None,
            census: None,
            lake: None,
        }
    }

    pub(crate) fn transactional(driver: impl Driver, deadline: Duration) -> Self {
        let driver = Arc::new(driver);
        let all = Arc::new(Transactional { driver: driver.clone(), deadline });
        let parts = Self::of(&all, Limits { shares_transactions: true, ..driver.limits() });
        Self { sql: Some(SqlAccess { engine: all, dialect: driver }), ..parts }
    }

    pub(crate) fn batched(engine: impl Engine) -> Self {
        let engine = Arc::new(engine);
        let all = Arc::new(Batched { engine: engine.clone() });
        let parts = Self::of(&all, Limits { holds_rows: true, ..engine.limits() });
        let census = parts.limits.scans.then(|| all.clone() as Arc<dyn Census>);
        Self { sql: Some(SqlAccess { engine: all, dialect: engine }), census, ..parts }
    }

    pub(crate) fn of_lake(lake: Lake) -> Self {
        let lake = Arc::new(lake);
        let parts = Self::of(&lake, lake.limits());
        Self { lake: Some(lake), ..parts }
    }
}

impl SyncTarget {
    pub(crate) fn new(driver: impl Driver + Upsert, deadline: Duration) -> Self {
        let driver = Arc::new(driver);
        let all = Arc::new(Transactional { driver: driver.clone(), deadline });
        Self { read: all.clone(), engine: all, dialect: driver }
    }
}
