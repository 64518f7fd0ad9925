//! The contract's traits for any database with transactions: the fence, the load records and the DDL, written once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use transload_schemas::names::short_hash;
use transload_schemas::own_tables::{self, FENCE, LOADS};
use transload_schemas::types::rows::Column;
use transload_schemas::types::value::Type;

use super::driver::{Driver, Purpose};
use super::load;
use super::transaction::DatabaseTransaction;
use crate::commit::own_rows::{self, TABLES_VERSION};
use crate::commit::retype;
use crate::dialect::{Statements, json_array, json_keys};
use crate::{
    Answer, Change, Error, ErrorKind, Fence, Group, Keys, Load, LoadRecord, Maintain, Read, Result, Retype,
    RetypeEffects, Right, Sample, Scan, Sql, Table, Tally, TextRow, Transaction,
};

pub(crate) struct Transactional<D> {
    pub driver: Arc<D>,
    /// For each statement.
    pub deadline: Duration,
}

impl<D: Driver> Transactional<D> {
    pub(super) async fn transaction<'a>(
        &'a self,
        namespace: &'a str,
        purpose: Purpose,
    ) -> Result<DatabaseTransaction<'a, D>> {
        DatabaseTransaction::begin(&*self.driver, self.deadline, namespace, purpose).await
    }

    pub(super) async fn read(&self, namespace: &str, sql: &str, parameter: Option<&str>) -> Result<Vec<TextRow>> {
        let mut transaction = self.transaction(namespace, Purpose::Read).await?;
        let rows = transaction.select(sql, parameter).await?;
        transaction.end("COMMIT").await.map(|()| rows)
    }

    /// Leaves the transaction open, with the fence row locked.
    async fn write_token<'a>(&'a self, fence: &'a Fence) -> Result<DatabaseTransaction<'a, D>> {
        let mut transaction = self.transaction(&fence.namespace, Purpose::Alter).await?;
        transaction.create_namespace().await?;
        let [text, int, time] = [Type::String, Type::Int, Type::Datetime].map(|of| self.driver.type_name(of));
        let fence_columns = format!("id {int} PRIMARY KEY, token {text} NOT NULL, version {int} NOT NULL");
        let loads_columns = format!(
            "file_id {key} NOT NULL, table_name {key} NOT NULL, row_count {int} NOT NULL, duplicates {text} NOT NULL, \
             rejected {text} NOT NULL, loaded_at {time} DEFAULT {now}, PRIMARY KEY (file_id, table_name)",
            key = self.driver.key_type_name(),
            now = D::NOW
        );
        let existing = transaction.describe(&[FENCE, LOADS]).await?;
        for (name, columns) in [(FENCE, fence_columns), (LOADS, loads_columns)] {
            if !existing.contains_key(name) {
                transaction
                    .execute(&format!(
                        "CREATE TABLE {} ({columns}){}",
                        transaction.table(name),
                        self.driver.table_options()
                    ))
                    .await?;
            }
        }
        let (table, token) = (transaction.table(FENCE), self.driver.literal(&fence.token));
        transaction.execute(&format!("UPDATE {table} SET token = {token}")).await?;
        match transaction.select(&format!("SELECT {} FROM {table}", D::result("version")), None).await?.concat().pop() {
            None => transaction.execute(&format!("INSERT INTO {table} VALUES (1, {token}, {TABLES_VERSION})")).await?,
            Some(Some(version)) if version == TABLES_VERSION.to_string() => {}
            Some(Some(version)) if version.parse().is_ok_and(|version: i64| version < TABLES_VERSION) => {
                transaction.execute(&format!("UPDATE {table} SET version = {TABLES_VERSION}")).await?
            }
            Some(_) => return Err(Error::newer()),
        }
        Ok(transaction)
    }

    /// `if_held` ends the statement that holds the tables.
    async fn begin_load<'a>(
        &'a self,
        fence: &'a Fence,
        tables: &[&Table],
        if_held: &str,
    ) -> Result<Box<dyn Transaction + 'a>> {
        let mut transaction = self.transaction(&fence.namespace, Purpose::Load).await?;
        transaction.require(fence).await?;
        // Values are encoded for the types that were described; a column retyped since could misread them.
        let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
        if let Some(hold) = D::hold_tables(&names.iter().map(|name| transaction.table(name)).collect::<Vec<_>>()) {
            transaction.execute(&(hold + if_held)).await?;
        }
        let current = transaction.describe(&names).await?;
        for table in tables {
            table.is_still(current.get(&table.name).filter(|now| now.indexed.len() >= table.indexed.len()))?;
        }
        Ok(Box::new(transaction))
    }

    async fn alter(&self, transaction: &mut DatabaseTransaction<'_, D>, change: &Change) -> Result<()> {
        let table = transaction.table(&change.table);
        let define =
            |column: &Column| format!("{} {}", self.driver.identifier(&column.name), self.driver.column_type(column));
        let definitions: Vec<_> = change.columns.iter().map(define).collect();
        let mut statements = Vec::new();
        if change.create {
            // In this order, as on MySQL the second commits the first.
            statements.push(format!(
                "DELETE FROM {} WHERE table_name = {}",
                transaction.table(LOADS),
                self.driver.literal(&change.table)
            ));
            statements.push(format!(
                "CREATE TABLE {table} ({}){}",
                definitions.join(", "),
                self.driver.table_options()
            ));
        } else if !definitions.is_empty() {
            statements.push(self.driver.add_columns(&table, &definitions));
        }
        statements.extend(self.driver.comments(transaction.namespace, change));
        for columns in change.indexes.chunks(1).chain(Some(&change.key[..]).filter(|key| !key.is_empty())) {
            // Indexes share their names with tables, and an index stays with a table that is renamed.
            let unique = uuid::Uuid::new_v4().to_string();
            let mut start = format!("{}_{}", change.table, columns[0].name);
            start.truncate(start.floor_char_boundary(48));
            let name = self.driver.identifier(&format!("{start}__{}_idx", short_hash(&unique)));
            let mut keys = Vec::from_iter(columns.iter().map(|column| self.driver.index_key(column, columns.len())));
            keys.extend(change.ordered_by.get(&columns[0].name).map(|second| self.driver.identifier(second)));
            statements.push(format!("CREATE INDEX {name} ON {table} ({})", keys.join(", ")));
        }
        transaction.execute(&statements.join("; ")).await
    }
}

/// Two sessions that create the same thing at once collide in the catalogue, which looks like a refused row.
fn as_ddl_error(error: Error) -> Error {
    if error.kind.is_about_a_row() { Error { kind: ErrorKind::SchemaChanged, ..error } } else { error }
}

#[async_trait]
impl<D: Driver> Load for Transactional<D> {
    async fn take_over(&self, fence: &Fence) -> Result<()> {
        let mut written = self.write_token(fence).await;
        // A writer that froze inside a bulk load is not idle, so the server would wait for it for ever.
        if written.as_ref().is_err_and(|error| error.kind == ErrorKind::Busy)
            && let Some(evict) = D::evict(&self.driver.table(&fence.namespace, FENCE))
        {
            self.read(&fence.namespace, &evict, None).await?;
            written = self.write_token(fence).await;
        }
        written.map_err(as_ddl_error)?.end("COMMIT").await
    }

    async fn load_records(&self, namespace: &str, file_ids: &[&str]) -> Result<Vec<LoadRecord>> {
        let sql = format!(
            "SELECT file_id, table_name, {}, duplicates, rejected FROM ({}) AS k JOIN {} AS t ON t.file_id = k.v",
            D::result("row_count"),
            D::KEYS,
            self.driver.table(namespace, LOADS)
        );
        let rows = self.read(namespace, &sql, Some(&serde_json::Value::from(file_ids).to_string())).await?;
        Ok(rows.into_iter().filter_map(own_rows::load_record).collect())
    }

    async fn forget(&self, fence: &Fence, file_ids: &[&str]) -> Result<()> {
        let mut transaction = self.transaction(&fence.namespace, Purpose::Load).await?;
        transaction.require(fence).await?;
        let file_id =
            Column { sql_type: self.driver.key_type_name().to_owned(), ..Column::new("file_id", Type::String) };
        let sql = self.driver.delete(&transaction.table(LOADS), &[&file_id]);
        transaction.select(&sql, Some(&serde_json::Value::from(file_ids).to_string())).await?;
        transaction.end("COMMIT").await
    }

    async fn evolve(&self, fence: &Fence, change: &Change) -> Result<()> {
        // New columns keep readers out until they are committed, and building an index can take long.
        if !change.create && !change.columns.is_empty() && change.indexes.len() + change.key.len() > 0 {
            self.evolve(fence, &Change { indexes: Vec::new(), key: Vec::new(), ..change.clone() }).await?;
            return self.evolve(fence, &Change { columns: Vec::new(), ..change.clone() }).await;
        }
        let mut transaction = self.transaction(&fence.namespace, Purpose::Alter).await?;
        transaction.require(fence).await?;
        self.alter(&mut transaction, change).await.map_err(as_ddl_error)?;
        transaction.end("COMMIT").await
    }

    async fn begin<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>> {
        self.begin_load(fence, tables, "").await
    }

    async fn begin_shared<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>> {
        self.begin_load(fence, tables, D::NO_WAIT).await
    }
}

#[async_trait]
impl<D: Driver> Read for Transactional<D> {
    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        Ok(self.read(namespace, &D::list_tables(namespace), None).await?.into_iter().flatten().flatten().collect())
    }

    async fn describe(&self, namespace: &str, tables: &[&str]) -> Result<HashMap<String, Table>> {
        if tables.is_empty() {
            return Ok(HashMap::new());
        }
        let mut transaction = self.transaction(namespace, Purpose::Read).await?;
        let tables = transaction.describe(tables).await?;
        transaction.end("COMMIT").await.map(|()| tables)
    }

    async fn present(&self, namespace: &str, keys: Keys<'_>) -> Result<Vec<bool>> {
        let mut present = vec![false; keys.values.len()];
        if !present.is_empty() {
            let (table, has_key) =
                (self.driver.table(namespace, &keys.table.name), self.driver.has_key(&[keys.column]));
            let sql =
                format!("SELECT DISTINCT {} FROM ({}) AS k JOIN {table} AS t ON {has_key}", D::result("k.n"), D::KEYS);
            for place in
                self.read(namespace, &sql, Some(&json_array(keys.values))).await?.into_iter().flatten().flatten()
            {
                place
                    .parse()
                    .ok()
                    .and_then(|place: usize| present.get_mut(place))
                    .into_iter()
                    .for_each(|found| *found = true);
            }
        }
        Ok(present)
    }

    async fn fetch(&self, namespace: &str, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<TextRow>> {
        if keys.values.is_empty() {
            return Ok(Vec::new());
        }
        let (columns, table) =
            (self.driver.stored_results(keys.table, columns), self.driver.table(namespace, &keys.table.name));
        let sql = format!(
            "SELECT {columns} FROM ({}) AS k JOIN {table} AS t ON {}",
            D::KEYS,
            self.driver.has_key(&keys.columns())
        );
        self.read(namespace, &sql, Some(&json_keys(keys))).await
    }

    async fn newest(&self, namespace: &str, keys: Keys<'_>, columns: &[&str], limit: usize) -> Result<Vec<TextRow>> {
        let table = self.driver.table(namespace, &keys.table.name);
        let rows = format!("FROM ({}) AS k JOIN {table} AS t ON {}", D::KEYS, self.driver.has_key(&keys.columns()));
        let sql = self.driver.newest(&self.driver.stored_results(keys.table, columns), &rows, limit);
        self.read(namespace, &sql, Some(&json_keys(keys))).await
    }

    async fn sample(&self, namespace: &str, sample: Sample<'_>) -> Result<Vec<TextRow>> {
        let sql = self.driver.sample(namespace, sample, &self.driver.stored_results(sample.table, sample.columns));
        self.read(namespace, &sql, None).await
    }

    async fn scan(&self, namespace: &str, scan: Scan<'_>) -> Result<Vec<TextRow>> {
        let sql =
            self.driver.scan(namespace, scan, &self.driver.stored_results(scan.table, scan.columns), D::PARAMETER);
        self.read(namespace, &sql, Some(scan.after.unwrap_or_default())).await
    }

    async fn tally(&self, namespace: &str, tally: Tally<'_>) -> Result<Vec<Group>> {
        let rows = self.read(namespace, &self.driver.tally(namespace, tally, D::result), None).await?;
        Ok(rows.into_iter().map(Group::read).collect())
    }
}

#[async_trait]
impl<D: Driver> Maintain for Transactional<D> {
    async fn check(&self, namespace: &str) -> Result<()> {
        // It must not wait for, or take, the fence of a running upload.
        let mut transaction = self.transaction(namespace, Purpose::Alter).await?;
        transaction.create_namespace().await?;
        // Where rights cannot be revoked on one table, as on MySQL, those on this one stand for all.
        // MySQL cannot roll DDL back, so the table has a name of its own and is dropped.
        let name = format!("transload__check_{}", uuid::Uuid::new_v4().simple());
        let scratch = transaction.table(&name);
        let (temporary, drop) = self.driver.temporary(namespace, load::PATCH);
        let mut statements = vec![
            format!("CREATE TABLE {scratch} (id BIGINT); INSERT INTO {scratch} VALUES (1)"),
            format!("ALTER TABLE {scratch} ADD COLUMN n BIGINT; CREATE INDEX {name}_id ON {scratch} (id)"),
            format!("UPDATE {scratch} SET n = id; DELETE FROM {scratch}"),
            format!(
                "{drop}; CREATE TEMPORARY TABLE {temporary} AS SELECT * FROM {scratch}; {drop}; DROP TABLE {scratch}"
            ),
        ];
        let ours = transaction.describe(&own_tables::ALL).await?;
        statements.extend(ours.keys().map(|name| format!("DELETE FROM {} WHERE 1 = 0", transaction.table(name))));
        let tried = transaction.execute(&statements.join("; ")).await;
        if !D::DDL_IN_TRANSACTION && tried.as_ref().is_err_and(|error| error.kind.is_refusal()) {
            _ = transaction.execute(&format!("DROP TABLE IF EXISTS {scratch}")).await;
        }
        tried?;
        transaction.end("ROLLBACK").await
    }

    async fn missing_rights(&self, namespace: &str, table: &str) -> Result<Vec<Right>> {
        let mut transaction = self.transaction(namespace, Purpose::Read).await?;
        let missing = transaction.missing_rights(table).await?;
        transaction.end("ROLLBACK").await.map(|()| missing)
    }

    async fn drop_table(&self, namespace: &str, table: &str) -> Result<()> {
        let mut transaction = self.transaction(namespace, Purpose::Alter).await?;
        transaction.execute(&format!("DROP TABLE IF EXISTS {}", transaction.table(table))).await?;
        transaction.end("COMMIT").await
    }

    async fn retype(&self, fence: &Fence, retype: Retype<'_>) -> Result<()> {
        if D::DDL_IN_TRANSACTION {
            self.retype_in_transaction(fence, retype).await
        } else {
            self.retype_in_steps(fence, retype).await
        }
    }

    async fn retype_effects(&self, _namespace: &str, _table: &str) -> Result<RetypeEffects> {
        Ok(RetypeEffects::default())
    }

    async fn finish_retypes(&self, fence: &Fence, table: &Table, columns: &[&str]) -> Result<()> {
        retype::finish(self, fence, table, columns).await
    }

    /// These databases' views either follow their tables, or are made again by the retype.
    async fn refresh_views(&self, _namespace: &str, _table: &str) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl<D: Driver> Sql for Transactional<D> {
    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let mut transaction = self.transaction(namespace, Purpose::Alter).await?;
        transaction.create_namespace().await?;
        transaction.end("COMMIT").await
    }

    async fn query(&self, namespaces: &[String], sql: &str) -> Result<Answer> {
        self.driver.query(namespaces, sql).await
    }

    async fn execute(&self, namespaces: &[String], statements: &[String]) -> Result<()> {
        self.driver.query(namespaces, &self.driver.atomically(statements).join(";\n")).await.map(drop)
    }
}
