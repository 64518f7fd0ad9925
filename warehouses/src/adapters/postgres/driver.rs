//! What a load asks of PostgreSQL: its locks, its catalogue, and rows by their keys.

use async_trait::async_trait;
use transload_schemas::types::declared::NativeTypes;
use transload_schemas::types::rows::{Bounds, Column};
use transload_schemas::types::value::Type;

use super::connection::Postgres;
use super::dialect::{identifier, literal, read_type};
use super::rights;
use super::session::Session;
use crate::clients::pool::{self, Held};
use crate::clients::postgres_wire::answer;
use crate::commit::transactional::{Driver, Purpose};
use crate::dialect::Retyping;
use crate::{Answer, Limits, Result, Right};

#[async_trait]
impl Driver for Postgres {
    type Connection = Held<Session>;

    const SHARE_LOCK: &'static str = "FOR SHARE";

    const NO_WAIT: &'static str = " NOWAIT";

    const BEFORE_SCAN: Option<&'static str> = Some("SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on");

    const KEYS: &'static str =
        "SELECT n - 1 AS n, v FROM json_array_elements_text($1::json) WITH ORDINALITY AS e (v, n)";

    const HURRY: Option<&'static str> = Some("SET LOCAL statement_timeout = '5s'");

    fn limits(&self) -> Limits {
        Limits {
            columns_per_table: 1600,
            system_columns: ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].map(String::from).into(),
            // Its `float` is `numeric`.
            rounds_integers: false,
            native_types: NativeTypes { decimal: (1000, 1000), lists: true, not_finite: true },
            orders_histories: true,
            shows_rights: true,
            ..Limits::default()
        }
    }

    async fn connect(&self, _namespace: &str) -> Result<Self::Connection> {
        self.pool.take(self.open()).await
    }

    async fn release(&self, connection: Self::Connection) {
        self.pool.release(connection);
    }

    async fn query(&self, namespaces: &[String], sql: &str) -> Result<Answer> {
        // A connection of its own, since the user's SQL can leave it in any state.
        let mut session = self.open().await?;
        let path: String = namespaces.iter().map(|namespace| identifier(namespace) + ", ").collect();
        let search =
            format!("SELECT set_config('search_path', {} || current_setting('search_path'), false)", literal(&path));
        let rows = session.query(&search, sql).await?;
        pool::close(session).await;
        Ok(answer(&rows))
    }

    async fn missing_rights(connection: &mut Self::Connection, table: &str) -> Result<Vec<Right>> {
        rights::missing(connection, table).await
    }

    fn read_type(sql_type: &str) -> (Type, Bounds) {
        read_type(sql_type)
    }

    fn begin(purpose: Purpose) -> String {
        let own: &[_] = match purpose {
            Purpose::Read | Purpose::Alter => &[],
            // A table that has just been filled has no statistics, and the planner would then scan it
            // for every chunk. Every look-up of a load has an index, so it is told to use that.
            Purpose::Load => &[
                ("enable_seqscan", "off"),
                ("enable_bitmapscan", "off"),
                ("enable_hashjoin", "off"),
                ("enable_mergejoin", "off"),
                ("work_mem", "32MB"),
            ],
        };
        // The idle limit ends the transaction of a frozen writer, and with it its hold on the fence.
        // While DDL waits for its lock, every reader waits behind it; while a load waits, so does its namespace.
        let common = [
            ("lock_timeout", "3s"),
            ("idle_in_transaction_session_timeout", "60s"),
            ("jit", "off"),
            ("standard_conforming_strings", "on"),
        ];
        let settings = common.iter().chain(own).map(|(name, value)| format!("set_config('{name}', '{value}', true)"));
        // A deferred constraint would refuse a row only at COMMIT, too late to tell which.
        let constraints = if purpose == Purpose::Read { "" } else { "SET CONSTRAINTS ALL IMMEDIATE; " };
        format!("BEGIN ISOLATION LEVEL READ COMMITTED; {constraints}SELECT {}", Vec::from_iter(settings).join(", "))
    }

    fn namespace(namespace: &str) -> Option<(String, String)> {
        let exists = format!("SELECT nspname::text FROM pg_namespace WHERE nspname = {}", literal(namespace));
        Some((exists, format!("CREATE SCHEMA {}", identifier(namespace))))
    }

    fn evict(fence_table: &str) -> Option<String> {
        // `FOR SHARE` takes a RowShareLock, which plain readers such as pg_dump do not.
        Some(format!(
            "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE usename = session_user AND pid IN (
                 SELECT pid FROM pg_locks WHERE relation = to_regclass({}) AND mode IN ('RowShareLock', 'RowExclusiveLock')
             ) AND datname = current_database() AND xact_start < now() - interval '3s'",
            literal(fence_table)
        ))
    }

    fn hold_tables(tables: &[String]) -> Option<String> {
        Some(format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", tables.join(", ")))
    }

    fn prefers_shadow(retyping: &Retyping) -> Option<String> {
        Some(format!("WITH {}\n{}", target(retyping, true), include_str!("prefers_shadow.sql")))
    }

    fn hold_for_retype(table: &str) -> Option<String> {
        Some(format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE"))
    }

    fn list_dependents(retyping: &Retyping, by_shadow: bool) -> Option<String> {
        Some(format!("WITH RECURSIVE {},\n{}", target(retyping, by_shadow), include_str!("dependents.sql")))
    }

    fn list_tables(namespace: &str) -> String {
        format!(
            "SELECT relname::text FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
             WHERE nspname = {} AND relkind IN ('r', 'p') AND NOT relispartition",
            literal(namespace)
        )
    }

    fn describe(namespace: &str, _names: &[&str]) -> String {
        // A domain stands for its base type.
        format!(
            "SELECT c.relname::text, a.attname::text,
                 CASE WHEN a.attgenerated <> '' THEN 'generated'
                      WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod)
                      ELSE format_type(a.atttypid, a.atttypmod) END,
                 c.relnatts::text,
                 (SELECT '1' FROM pg_index AS i JOIN pg_class AS ic ON ic.oid = i.indexrelid JOIN pg_am AS am ON am.oid = ic.relam
                  WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum AND i.indisvalid AND i.indpred IS NULL
                      AND am.amname IN ('btree', 'hash') AND i.indcollation[0] = a.attcollation LIMIT 1)
             FROM pg_class AS c
             LEFT JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             LEFT JOIN pg_type AS t ON t.oid = a.atttypid
             WHERE c.relname = ANY (ARRAY(SELECT json_array_elements_text($1::json)::name)) AND c.relkind IN ('r', 'p')
                 AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = {})
             ORDER BY c.oid, a.attnum",
            literal(namespace)
        )
    }

    fn temporary(&self, _namespace: &str, name: &str) -> (String, String) {
        (name.to_owned(), format!("DROP TABLE IF EXISTS pg_temp.{name}"))
    }

    fn key(text: &str, column: &Column) -> String {
        match column.bounds {
            Bounds::Binary(_) => format!("decode({text}, 'hex')"),
            _ => format!("CAST({text} AS {})", column.sql_type),
        }
    }

    /// `OFFSET` keeps the planner from merging the subquery into the join.
    fn key_by_key(rows: String) -> String {
        format!("LATERAL (SELECT * FROM {rows} OFFSET 0) AS t")
    }

    fn key_part(place: usize) -> String {
        format!("(CAST(k.v AS json) ->> {place})")
    }

    fn stored_result(value: &str, column: &Column) -> String {
        match (column.column_type, column.bounds) {
            (Type::Array(_), _) => Self::result(&format!("to_json({value})")),
            (_, Bounds::Binary(_)) => format!("encode({value}, 'hex')"),
            _ => Self::result(value),
        }
    }
}

/// The query `target`, which the files of SQL in this folder start from: the column's row of `pg_attribute`.
fn target(retyping: &Retyping, by_shadow: bool) -> String {
    let [table, column, shadow] =
        [&retyping.table, &retyping.retype.column.name, &retyping.shadow_name].map(|name| literal(name));
    format!(
        "target AS (SELECT attrelid, attnum, attname, attnotnull, attacl, attidentity, {table} AS table_name, {shadow} AS shadow, \
         {by_shadow} AS by_shadow FROM pg_attribute WHERE attrelid = CAST({table} AS regclass) AND attname = {column})"
    )
}
