//! Turns a load's edits into inserts and deletes that are safe to repeat.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use transload_schemas::types::rows::{Bounds, Column, Rows};
use transload_schemas::types::time;
use transload_schemas::types::value::{Type, Value};

use super::ClickHouse;
use super::dialect::{identifier, literal};
use super::driver::parquet;
use crate::commit::batched::{Batch, Clearing, Engine, How, Removal, Write};
use crate::dialect::{Dialect, Query, Statements, in_runs};
use crate::{Result, Table};

pub(super) const STAMP: &str = "uuid_ts";

/// Of the keys of one `DELETE`, which a replicated table keeps in a node of at most 1 MiB.
const DELETE_BYTES: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Insert {
        table: String,
        columns: Vec<String>,
        length: usize,
    },
    /// With `before`, only rows whose `uuid_ts` is earlier, which are not this load's nor a later one's. The
    /// time comes with that column's type, which may hold less of it.
    Delete {
        table: String,
        column: String,
        keys: Vec<String>,
        having: Vec<(String, String)>,
        before: Option<(i64, String)>,
        /// SQL that picks the rows, in place of `column` and `keys`. It is for keys that are not just one plain value.
        #[serde(default)]
        condition: Option<String>,
    },
}

/// A row is replaced by inserting the new one and then deleting the old, so that a reader never misses it.
pub(super) async fn steps(server: &ClickHouse, namespace: &str, mut batch: Batch) -> Result<(Vec<Step>, Vec<Bytes>)> {
    restamp(server, namespace, &mut batch).await?;
    let stamp = batch.writes.iter().find_map(|write| stamp_of(&write.rows));
    let mut steps = Vec::from_iter(batch.removals.iter().flat_map(|removal| deletes(removal, stamp)));
    let mut files = Vec::new();
    for Write { table, how, rows } in batch.writes {
        let stamp = stamp_of(&rows);
        let ((columns, file), replaced) = match how {
            How::Append => (parquet(rows).await?, None),
            How::Replace(removal) => (parquet(rows).await?, Some(removal)),
            How::Patch(column) => {
                // The batch has collapsed each patch into one set of rows.
                let patch = rows.into_iter().next().unwrap_or_default();
                let replaced = patched(&table, &column, &patch);
                (whole_rows(server, namespace, &table, &column, patch, &batch.clearings).await?, Some(replaced))
            }
        };
        steps.push(Step::Insert {
            table: table.name,
            columns: columns.into_iter().map(|column| column.name).collect(),
            length: file.len(),
        });
        files.push(file);
        // Without a stamp the two cannot be told apart, and the table's engine is left to replace the old one.
        steps.extend(replaced.iter().filter(|_| stamp.is_some()).flat_map(|removal| deletes(removal, stamp)));
    }
    Ok((steps, files))
}

/// The time of the load, if every row has it.
fn stamp_of(all: &[Rows]) -> Option<i64> {
    all.iter().flat_map(|rows| rows.times(STAMP)).min().flatten()
}

fn deletes(removal: &Removal, stamp: Option<i64>) -> Vec<Step> {
    let before = stamp.zip(removal.table.column(STAMP).map(|column| column.sql_type.clone()));
    let is_plain =
        |column: &Column| !matches!(column.bounds, Bounds::Binary(_) | Bounds::Days(..) | Bounds::Digits(..));
    if !matches!(removal.columns()[..], [only] if is_plain(only)) {
        let step = |condition| Step::Delete {
            table: removal.table.name.clone(),
            column: String::new(),
            keys: Vec::new(),
            having: removal.having.clone(),
            before: before.clone(),
            condition: Some(condition),
        };
        return conditions(&removal.keys).into_iter().map(step).collect();
    }
    let step = |keys: &[Value]| Step::Delete {
        table: removal.table.name.clone(),
        column: removal.column.name.clone(),
        keys: keys
            .iter()
            .map(|key| if let Value::Time(_) = key { key.to_string().replace('Z', "") } else { key.to_string() })
            .collect(),
        having: removal.having.clone(),
        before: before.clone(),
        condition: None,
    };
    in_runs(&removal.values(), DELETE_BYTES).map(step).collect()
}

/// That a row has one of the keys, each for as many as one `DELETE` takes.
fn conditions(keys: &Rows) -> Vec<String> {
    let spelled = |column: &Column, value: Value| match (value, column.bounds) {
        (Value::Text(digits), Bounds::Binary(_)) => format!("unhex('{digits}')"),
        (Value::Time(micros), Bounds::Days(..)) => literal(&time::format_date(micros)),
        (Value::Time(_), _) => literal(&value.to_string().replace('Z', "")),
        (Value::Text(text), _) => literal(text),
        (Value::Boolean(value), _) => u8::from(value).to_string(),
        (Value::Int(value), _) => value.to_string(),
    };
    let tuple = |row| {
        let values = keys.columns.iter().filter_map(|(column, cells)| Some(spelled(column, cells.get(row)?)));
        format!("({})", Vec::from_iter(values).join(", "))
    };
    let tuples = Vec::from_iter((0..keys.len).map(tuple));
    let tuples = Vec::from_iter(tuples.iter().map(|text| Value::Text(text)));
    let names = Vec::from_iter(keys.columns.iter().map(|(column, _)| identifier(&column.name))).join(", ");
    let condition =
        |run: &[Value]| format!("({names}) IN ({})", Vec::from_iter(run.iter().map(Value::to_string)).join(", "));
    in_runs(&tuples, DELETE_BYTES).map(condition).collect()
}

/// The stored rows with the patch over them, which the server puts together so that every type comes through whole.
async fn whole_rows(
    server: &ClickHouse,
    namespace: &str,
    table: &Table,
    key: &Column,
    patch: Rows,
    clearings: &[Clearing],
) -> Result<(Vec<Column>, Bytes)> {
    let clearings = Vec::from_iter(clearings.iter().filter(|clearing| clearing.rows.table.name == table.name));
    let columns = Vec::from_iter(table.columns.iter().filter(|column| column.bounds != Bounds::Generated).cloned());
    let value = |column: &Column| {
        let (name, cast) =
            (identifier(&column.name), |value| format!("accurateCastOrNull({value}, {})", literal(&column.sql_type)));
        let lists = (1..).zip(&clearings).filter(|(_, clearing)| clearing.columns.contains(&column.name));
        let is_cleared = Vec::from_iter(
            lists.map(|(list, _)| format!("p.{0} IN (SELECT {0} FROM list{list})", identifier(&key.name))),
        );
        let stored = match column.column_type {
            _ if is_cleared.is_empty() => format!("t.{name}"),
            Type::Array(_) => format!("if({}, [], t.{name})", is_cleared.join(" OR ")),
            _ => format!("if({}, NULL, t.{name})", is_cleared.join(" OR ")),
        };
        let value = match (patch.cells(&column.name), column.column_type, column.bounds) {
            (None, ..) => stored,
            (_, Type::Array(_), _) => format!("if(empty(p.{name}), {stored}, p.{name})"),
            (_, _, Bounds::Uuid | Bounds::Digits(..)) => format!("coalesce({}, {stored})", cast(format!("p.{name}"))),
            _ => format!("coalesce(p.{name}, {stored})"),
        };
        format!("{value} AS {name}")
    };
    let (stored, key) = (server.table(namespace, &table.name), identifier(&key.name));
    let text = format!(
        "SELECT {} FROM list0 AS p LEFT JOIN (SELECT * FROM {stored} WHERE {key} IN (SELECT {key} FROM list0) \
         ORDER BY received_at DESC, uuid_ts DESC LIMIT 1 BY {key}) AS t ON t.{key} = p.{key} FORMAT Parquet",
        Vec::from_iter(columns.iter().map(value)).join(", ")
    );
    let settings = [
        ("final", "1"),
        ("join_use_nulls", "1"),
        ("prefer_column_name_to_alias", "1"),
        ("output_format_parquet_compression_method", "zstd"),
    ];
    let lists = [patch].into_iter().chain(clearings.iter().map(|clearing| clearing.rows.keys.clone())).collect();
    Ok((columns, server.ask(Query { text, lists }, &settings).await?))
}

/// Gives the rows the time of the load, which tells them from those that they replace. So it comes from the server's
/// clock, and is later than that of any row which is to go, whichever clock stamped that.
async fn restamp(server: &ClickHouse, namespace: &str, batch: &mut Batch) -> Result<()> {
    if batch.writes.iter().all(|write| stamp_of(&write.rows).is_none()) {
        return Ok(());
    }
    let mut outgoing = batch.removals.clone();
    for Write { table, how, rows } in &batch.writes {
        match how {
            How::Append => {}
            How::Replace(removal) => outgoing.push(removal.clone()),
            How::Patch(key) => outgoing.extend(rows.iter().map(|patch| patched(table, key, patch))),
        }
    }
    let (mut lists, mut times) = (Vec::new(), vec!["now64(3, 'UTC')".to_owned()]);
    for removal in &outgoing {
        let Some(stamp) = removal.table.column(STAMP) else { continue };
        let tick =
            if stamp.sql_type.contains("DateTime64(6") { "toIntervalMillisecond(1)" } else { "toIntervalSecond(1)" };
        // The first column of a composite key picks more rows, which can only make the time later.
        let (table, key) = (server.table(namespace, &removal.table.name), identifier(&removal.column.name));
        let keys = server.any_key_set(&removal.column, &removal.values(), &mut lists);
        times
            .push(format!("(SELECT toDateTime64(max({STAMP}), 6, 'UTC') + {tick} FROM {table} WHERE {key} IN {keys})"));
    }
    let times =
        server.select(Query { text: format!("SELECT {}", times.join(", ")), lists }).await?.into_texts().concat();
    let stamp = times.iter().filter_map(|text| time::parse(text.as_deref()?)).max().unwrap_or_default();
    for rows in batch.writes.iter_mut().flat_map(|write| &mut write.rows) {
        if let Some((column, _)) = rows.columns.extract_if(.., |(column, _)| column.name == STAMP).last() {
            rows.columns.extend(Rows::of_values(&column, &vec![Value::Time(stamp); rows.len]).columns);
        }
    }
    Ok(())
}

/// The stored rows that a patch takes the place of.
fn patched(table: &Table, key: &Column, patch: &Rows) -> Removal {
    let keys = Rows { len: patch.len, columns: patch.columns.iter().filter(|(own, _)| own == key).cloned().collect() };
    Removal { table: table.clone(), column: key.clone(), keys, having: Vec::new(), within: Vec::new() }
}
