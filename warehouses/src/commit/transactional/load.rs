//! Look-ups and edits inside a load's transaction.

use async_trait::async_trait;
use transload_platform::faults;
use transload_schemas::own_tables::LOADS;
use transload_schemas::types::rows::{Column, Rows};
use transload_schemas::types::time;
use transload_schemas::types::value::Value;

use super::driver::Driver;
use super::transaction::DatabaseTransaction;
use crate::commit::own_rows;
use crate::dialect::{Expressions, Statements, json_array, json_keys};
use crate::{Edit, Error, FoundRow, Keys, LatestTimes, LoadRecord, Result, Table, Transaction};

/// The temporary table that holds a patch. No event's table has such a name.
pub(super) const PATCH: &str = "transload__patch";

/// The places of the keys, roughly as an index has them. Neighbours share its pages, which halves the time of a look-up.
fn index_order(keys: Keys) -> Vec<usize> {
    let mut order = Vec::from_iter(0..keys.values.len());
    if keys.more.is_empty() {
        order.sort_unstable_by_key(|&place| if let Value::Text(text) = keys.values[place] { text } else { "" });
    }
    order
}

impl<D: Driver> DatabaseTransaction<'_, D> {
    async fn edit(&mut self, edit: &Edit<'_>) -> Result<()> {
        match *edit {
            Edit::Delete { keys: Keys { values: [], .. }, .. } => Ok(()),
            Edit::Insert { rows, .. } | Edit::Patch { rows, .. } if rows.len == 0 => Ok(()),
            Edit::Delete { keys, having } => {
                let is_indexed = |(column, _): (&Column, _)| keys.table.indexed.contains(&column.name);
                if let Some(settings) = D::BEFORE_SCAN.filter(|_| !keys.parts().any(is_indexed)) {
                    self.execute(settings).await?;
                }
                let sql = self.driver.delete(&self.table(&keys.table.name), &keys.columns())
                    + &self.driver.conditions(|name| self.driver.stored(name), having, &[]);
                self.select(&sql, Some(&json_keys(keys))).await.map(drop)
            }
            Edit::Clear { keys, columns } => {
                let assignments = Vec::from_iter(columns.iter().map(|name| (self.driver.identifier(name), "NULL")));
                let sql = self.driver.update(&self.table(&keys.table.name), keys.column, &assignments);
                self.select(&sql, Some(&json_array(keys.values))).await.map(drop)
            }
            Edit::Insert { table, rows } => self.insert(&self.table(&table.name), rows).await,
            Edit::Patch { table, key, rows } => self.patch(table, key, rows).await,
        }
    }

    /// Joins the keys to their rows, and selects something of those.
    async fn look_up(&mut self, keys: Keys<'_>, select_list: &str, grouping: &str) -> Result<Vec<FoundRow>> {
        if keys.values.is_empty() {
            return Ok(Vec::new());
        }
        let (table, has_key) = (self.table(&keys.table.name), self.driver.has_key(&keys.columns()));
        let is_within = self.driver.conditions::<&str>(|name| self.driver.stored(name), &[], keys.within);
        let rows = format!("{table} AS t WHERE {has_key}{is_within}");
        let rows = if keys.within.is_empty() { rows } else { D::key_by_key(rows) };
        let sql = format!(
            "SELECT {select_list}, {} FROM ({}) AS k {} {rows}{grouping}",
            D::result("k.n"),
            D::KEYS,
            D::LEADING_JOIN
        );
        let order = index_order(keys);
        let values = &Vec::from_iter(order.iter().map(|&place| keys.values[place]));
        let found =
            self.select(&sql, Some(&json_keys(Keys { values, ..keys }))).await?.into_iter().map(|mut values| {
                let key = values.pop().flatten().and_then(|turn| order.get(turn.parse::<usize>().ok()?).copied());
                Ok(FoundRow {
                    key: key.ok_or_else(|| Error::other("a look-up returned a key that was not asked for"))?,
                    values,
                })
            });
        found.collect()
    }

    /// An update, so that columns which the user added keep their values.
    async fn patch(&mut self, table: &Table, key: &Column, rows: &Rows) -> Result<()> {
        let table = self.table(&table.name);
        let (patch, drop) = self.driver.temporary(self.namespace, PATCH);
        let columns = Vec::from_iter(rows.columns.iter().map(|(column, _)| self.driver.identifier(&column.name)));
        self.execute(&format!(
            "{drop}; CREATE TEMPORARY TABLE {patch} AS SELECT {} FROM {table} LIMIT 0",
            columns.join(", ")
        ))
        .await?;
        self.insert(&patch, rows).await?;

        self.execute(&format!("{}; {drop}", self.driver.patch(&table, &patch, key, &columns))).await
    }
}

#[async_trait]
impl<D: Driver> Transaction for DatabaseTransaction<'_, D> {
    async fn latest(
        &mut self,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>> {
        let time =
            keys.table.column("received_at").map_or("NULL".into(), |at| self.driver.row_time(&at.name, or_earlier));
        let latest = |column: &&str| {
            D::result(&format!("MAX(CASE WHEN {} IS NOT NULL THEN {time} END)", self.driver.stored(column)))
        };
        let (select_list, mut found) =
            (Vec::from_iter(columns.iter().map(latest)).join(", "), vec![None; keys.values.len()]);
        for FoundRow { key, values } in self.look_up(keys, &select_list, " GROUP BY k.n").await? {
            found[key] = Some(values.iter().map(|text| time::parse(text.as_deref()?)).collect());
        }
        Ok(found)
    }

    async fn find(&mut self, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<FoundRow>> {
        self.look_up(keys, &self.driver.stored_results(keys.table, columns), "").await
    }

    async fn apply(&mut self, edits: &[Edit<'_>]) -> Result<()> {
        self.execute("SAVEPOINT edits").await?;
        for edit in edits {
            if let Err(error) = self.edit(edit).await {
                if error.kind.is_about_a_row() {
                    self.execute("ROLLBACK TO SAVEPOINT edits; RELEASE SAVEPOINT edits").await?;
                }
                return Err(error);
            }
        }
        self.execute("RELEASE SAVEPOINT edits").await
    }

    async fn commit(mut self: Box<Self>, records: &[LoadRecord]) -> Result<()> {
        if faults::skips("guard.warehouse_transaction") {
            self.execute("COMMIT; BEGIN").await?;
        }
        faults::point("uploader.rows_before_records");
        if !records.is_empty() {
            let columns = own_rows::load_columns()
                .map(|column| Column { sql_type: self.driver.type_name(column.column_type).to_owned(), ..column });
            self.insert(&self.table(LOADS), &own_rows::load_rows(records, &columns)).await?;
        }
        self.end("COMMIT").await
    }
}
