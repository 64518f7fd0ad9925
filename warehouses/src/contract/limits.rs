//! How destinations differ in ways that their callers must respect.

use transload_schemas::types::declared::NativeTypes;
use transload_schemas::types::value::Type;

#[derive(Clone, Debug)]
pub struct Limits {
    pub columns_per_table: usize,
    /// The share of a row's room that a column of a type takes, where that runs out before the columns do.
    pub row_share: fn(Type) -> f64,
    /// How many tables an upload loads at once, unless tuning says otherwise.
    pub usual_parallel_tables: usize,
    /// The most that tuning may ask for.
    pub most_parallel_tables: usize,
    /// Names that no column may have, even quoted. One that ends in `*` is a prefix.
    pub system_columns: Vec<String>,
    /// Whether a table can have this name.
    pub takes_table: fn(&str) -> bool,
    /// One load may be about several tables, and is then cheaper than one for each.
    pub shares_transactions: bool,
    /// A load keeps all its rows in memory until it commits.
    pub holds_rows: bool,
    /// Finding a row means reading the table, so it is only looked for within the dedup window.
    pub scans: bool,
    /// Its index on `user_id` is ordered by `received_at`, so a look-up need not read a user's earlier rows.
    pub orders_histories: bool,
    /// It carries out [`Change::widen`](crate::Change::widen).
    pub widens: bool,
    /// Readers would see a replaced row twice for a moment. So of the copies of an event the first stays, and only
    /// users and records are updated.
    pub first_stays: bool,
    /// An [`Edit::Patch`](crate::Edit::Patch) leaves one row of several that share a key.
    pub patch_collapses: bool,
    /// A commit that was cut short may be finished as late as the table's next [`Load::begin`](crate::Load::begin).
    pub finishes_late: bool,
    /// A table's `id` can be retyped. It cannot where the table's distribution depends on it for good. There
    /// [`Maintain::retype`](crate::Maintain::retype) also refuses the column that a table of records is distributed by.
    pub retypes_keys: bool,
    /// Its `float` is binary, and so rounds whole numbers past 2^53.
    pub rounds_integers: bool,
    /// Its JSON keeps a number that is no 64-bit integer as a double.
    pub rounds_json: bool,
    pub native_types: NativeTypes,
    /// It tells a row from the one that it replaces or repeats by `uuid_ts`, so every table needs that column.
    pub needs_load_time: bool,
    /// It carries out [`Maintain::missing_rights`](crate::Maintain::missing_rights).
    pub shows_rights: bool,
    /// Where deleted rows linger, as `erase` tells the operator.
    pub remnants: Option<&'static str>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            columns_per_table: 1000,
            row_share: |_| 0.0,
            usual_parallel_tables: 8,
            most_parallel_tables: usize::MAX,
            system_columns: Vec::new(),
            takes_table: |_| true,
            shares_transactions: false,
            holds_rows: false,
            scans: false,
            orders_histories: false,
            widens: false,
            first_stays: false,
            patch_collapses: false,
            finishes_late: false,
            retypes_keys: true,
            rounds_integers: true,
            rounds_json: false,
            native_types: NativeTypes { decimal: (38, 37), lists: false, not_finite: false },
            needs_load_time: false,
            shows_rights: false,
            remnants: Some("deleted rows stay in the database's free pages and logs until those are used again"),
        }
    }
}
