//! What a database with transactions must supply to become a destination.

use async_trait::async_trait;
use transload_schemas::types::rows::{Bounds, Column, Rows};
use transload_schemas::types::value::Type;

use crate::dialect::{Dialect, Retyping, Statements};
use crate::{Answer, Limits, Result, Right, Table, TextRow};

/// A database's connections, and the statements that only this way to commit needs: those for locks, for the
/// catalogue, and for finding rows by a list of keys.
#[async_trait]
pub(crate) trait Driver: Dialect {
    type Connection: Connection;

    /// Ends a `SELECT` so that the row cannot change until the transaction ends.
    const SHARE_LOCK: &'static str;
    /// Ends the statement of [`Self::hold_tables`] so that it fails rather than wait.
    const NO_WAIT: &'static str = "";
    /// Stands for a statement's one parameter.
    const PARAMETER: &'static str = "$1";
    /// The time, as a column's default.
    const NOW: &'static str = "CURRENT_TIMESTAMP";

    /// A join in which the left side leads.
    const LEADING_JOIN: &'static str = "CROSS JOIN";
    /// Comes before a load's statement that finds rows by a column without an index.
    const BEFORE_SCAN: Option<&'static str> = None;
    /// A query with the columns `n`, counting from 0, and `v`, for the JSON array in the parameter.
    const KEYS: &'static str;

    /// DDL is part of a transaction, and does not commit it.
    const DDL_IN_TRANSACTION: bool = true;
    /// Ends any later statement of the transaction after a few seconds.
    const HURRY: Option<&'static str> = None;

    fn limits(&self) -> Limits;

    async fn connect(&self, namespace: &str) -> Result<Self::Connection>;

    /// Takes back a connection that has no transaction open. Any other is dropped, which closes it.
    async fn release(&self, connection: Self::Connection);

    /// As [`crate::Sql::query`].
    async fn query(&self, namespaces: &[String], sql: &str) -> Result<Answer>;

    /// As [`crate::Maintain::missing_rights`]. `table` is quoted.
    async fn missing_rights(_connection: &mut Self::Connection, _table: &str) -> Result<Vec<Right>> {
        Ok(Vec::new())
    }

    /// What a type that the catalogue names can hold.
    fn read_type(sql_type: &str) -> (Type, Bounds);

    /// Starts a transaction. Its settings must end with it, as a pooler may hand the session to someone else.
    fn begin(purpose: Purpose) -> String;

    /// A query with a row if the namespace exists, and the statement that creates it.
    fn namespace(namespace: &str) -> Option<(String, String)>;

    /// Ends the sessions that keep the fence table locked.
    fn evict(fence_table: &str) -> Option<String>;

    /// Keeps the tables' columns as they are until the transaction ends.
    fn hold_tables(tables: &[String]) -> Option<String>;

    /// A query for the names of the namespace's tables.
    fn list_tables(namespace: &str) -> String;

    /// A query over the tables in `names`, which is also the parameter as a JSON array, in the order of their columns: table,
    /// column, type, columns used by the table, and `1` if an index starts with the column.
    fn describe(namespace: &str, names: &[&str]) -> String;

    /// A key's text as a value that can be compared with `column`.
    fn key(text: &str, column: &Column) -> String;

    /// The text of one part of the composite key `k.v`, which is a JSON array.
    fn key_part(place: usize) -> String;

    /// Each column of the key, and the text of its part of `k.v`.
    fn key_texts<'c>(columns: &[&'c Column]) -> Vec<(&'c Column, String)> {
        let text = |place| if columns.len() == 1 { "k.v".to_owned() } else { Self::key_part(place) };
        columns.iter().enumerate().map(|(place, column)| (*column, text(place))).collect()
    }

    /// That the row `t` has the key `k.v`.
    fn has_key(&self, columns: &[&Column]) -> String {
        let parts = Self::key_texts(columns).into_iter().map(|(column, text)| self.has_key_part(&text, column));
        Vec::from_iter(parts).join(" AND ")
    }

    fn has_key_part(&self, text: &str, column: &Column) -> String {
        format!("t.{} = {}", self.identifier(&column.name), Self::key(text, column))
    }

    /// `rows` are the rows `t` of the key `k` at some times. This has them found by the key, and not by the times.
    fn key_by_key(rows: String) -> String {
        rows
    }

    /// A value as a result's column, which the connection reads as text.
    fn result(value: &str) -> String {
        format!("CAST({value} AS TEXT)")
    }

    /// A stored value as a result's column, with nothing lost.
    fn stored_result(value: &str, _column: &Column) -> String {
        Self::result(value)
    }

    /// Columns of the rows `t`, as [`crate::Read::fetch`] gives them.
    fn stored_results(&self, table: &Table, columns: &[&str]) -> String {
        let export = |value: &str, column: Option<&Column>| {
            column.map_or_else(|| Self::result(value), |column| Self::stored_result(value, column))
        };
        self.select_list(table, columns, export)
    }

    /// A column in an index of so many.
    fn index_key(&self, column: &Column, _of: usize) -> String {
        self.identifier(&column.name)
    }

    /// Deletes the rows `t` that have one of the parameter's keys. It ends inside its `WHERE`.
    fn delete(&self, table: &str, columns: &[&Column]) -> String {
        let stored = columns.iter().map(|column| format!("t.{}", self.identifier(&column.name)));
        let sought = Self::key_texts(columns).into_iter().map(|(column, text)| Self::key(&text, column));
        format!(
            "DELETE FROM {table} AS t WHERE ({}) IN (SELECT {} FROM ({}) AS k)",
            Vec::from_iter(stored).join(", "),
            Vec::from_iter(sought).join(", "),
            Self::KEYS
        )
    }

    /// Makes the `assignments` to the rows that have one of the parameter's keys.
    fn update(&self, table: &str, column: &Column, assignments: &[(String, &str)]) -> String {
        let assignments =
            Vec::from_iter(assignments.iter().map(|(name, value)| format!("{name} = {value}"))).join(", ");
        format!(
            "UPDATE {table} AS t SET {assignments} WHERE t.{} IN (SELECT {} FROM ({}) AS k)",
            self.identifier(&column.name),
            Self::key("k.v", column),
            Self::KEYS
        )
    }

    /// A query for a column's comment and its rules, where a retype would not keep them by itself.
    fn read_column_notes(_namespace: &str, _table: &str, _column: &str) -> Option<String> {
        None
    }

    /// A query with a row if readers would wait long for a retype in place, and a shadow can serve instead.
    fn prefers_shadow(_retyping: &Retyping) -> Option<String> {
        None
    }

    /// Keeps other writers out of the table until the transaction ends, and lets readers in.
    fn hold_for_retype(_table: &str) -> Option<String> {
        None
    }

    /// A query for the [`Dependents`](crate::dialect::Dependents) of a column: in order, `prepare`, `detach` or `reattach`,
    /// and a statement.
    fn list_dependents(_retyping: &Retyping, _by_shadow: bool) -> Option<String> {
        None
    }

    /// A temporary table as statements name it, and the statement that drops it if it is there.
    fn temporary(&self, _namespace: &str, name: &str) -> (String, String) {
        (name.to_owned(), format!("DROP TABLE IF EXISTS {name}"))
    }

    /// Sets `columns` of the rows `t` to those of the rows `p` of `patch` that have the same `key` and are not NULL.
    fn patch(&self, table: &str, patch: &str, key: &Column, columns: &[String]) -> String {
        let assignments = Vec::from_iter(columns.iter().map(|name| format!("{name} = COALESCE(p.{name}, t.{name})")));
        format!(
            "UPDATE {table} AS t SET {} FROM {patch} AS p WHERE t.{key} = p.{key}",
            assignments.join(", "),
            key = self.identifier(&key.name)
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Read,
    /// Changing the fence or a table.
    Alter,
    Load,
}

/// A statement whose connection goes silent must fail, and must leave no lock on the server for long.
#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs the statements that start a transaction.
    async fn begin(&mut self, sql: &str) -> Result<()> {
        self.execute(sql).await
    }

    /// One or more statements.
    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// One statement, whose parameter and columns are all text.
    async fn select(&mut self, sql: &str, parameter: Option<&str>) -> Result<Vec<TextRow>>;

    /// The fastest way that the database has.
    async fn insert(&mut self, table: &str, rows: &Rows) -> Result<()>;
}
