//! The contract's traits for any [`Engine`].

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use transload_platform::faults;
use transload_schemas::own_tables::{FENCE, WORK_PREFIX, may_name_people};
use transload_schemas::types::rows::{Column, Rows};
use transload_schemas::types::time;
use transload_schemas::types::value::{Type, Value};

use super::engine::Engine;
use super::own_tables::{in_pieces, load_records, loads_table, own_table, read_token, require};
use super::pending::{Batch, How, Pending, Removal, Write, canonical, find};
use crate::commit::own_rows;
use crate::commit::retype;
use crate::dialect::{ByKeys, Statements, in_runs};
use crate::{
    Answer, Change, Edit, Fence, FoundRow, Group, KeyPart, Keys, LatestTimes, Load, LoadRecord, Maintain, Read, Result,
    Retype, RetypeEffects, Sample, Scan, Sql, Table, Tally, TextRow, Transaction,
};

pub(crate) struct Batched<E> {
    pub engine: Arc<E>,
}

impl<E: Engine> Batched<E> {
    async fn look_up(
        &self,
        namespace: &str,
        keys: Keys<'_>,
        is_private: bool,
        statement: &ByKeys<'_>,
    ) -> Result<Vec<TextRow>> {
        let answer = match is_private {
            true => self.engine.look_up_privately(namespace, keys, statement).await?,
            false => self.engine.select(self.engine.with_keys(keys, statement)).await?,
        };
        Ok(answer.into_texts())
    }

    async fn stored(
        &self,
        namespace: &str,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>> {
        let (of, mut found) = (keys.column.column_type, HashMap::new());
        // Every upload looks up its events' own ids, which name nobody.
        let is_of_events =
            keys.column.name.eq_ignore_ascii_case("id") && !keys.table.name.eq_ignore_ascii_case("users");
        let is_private = may_name_people(&keys.table.name) && !is_of_events;
        for values in Vec::from_iter(in_runs(keys.values, E::KEY_BYTES)) {
            let keys = Keys { values, ..keys };
            let statement = |sets: &[String]| self.engine.latest(namespace, keys, &sets[0], columns, or_earlier);
            for mut row in self.look_up(namespace, keys, is_private, &statement).await? {
                let times =
                    row.split_off(row.len().min(1)).into_iter().map(|text| time::parse(&text?)).collect::<Vec<_>>();
                found.extend(row.pop().flatten().map(|key| (canonical(&key, of), times)));
            }
        }
        Ok(keys.values.iter().map(|key| found.get(&canonical(&key.to_string(), of)).cloned()).collect())
    }

    /// Deletes the load records that have one of these values in one of their columns.
    async fn remove_records(&self, fence: &Fence, column: usize, values: &[&str]) -> Result<()> {
        let (table, values) =
            (&loads_table(&*self.engine), &Vec::from_iter(values.iter().map(|value| Value::Text(value))));
        let removal = Removal::new(Keys { table, column: &table.columns[column], values, more: &[], within: &[] }, &[]);
        self.engine
            .commit(
                fence,
                E::Begun::default(),
                Batch { removals: vec![removal], writes: Vec::new(), ..Batch::default() },
                &[],
            )
            .await
    }

    async fn select(&self, sql: String) -> Result<Vec<TextRow>> {
        Ok(self.engine.select(sql.into()).await?.into_texts())
    }

    fn select_list(&self, table: &Table, columns: &[&str]) -> String {
        let export = |value: &str, column: Option<&Column>| {
            column.map_or_else(|| value.to_owned(), |column| self.engine.fetched(value, column))
        };
        self.engine.select_list(table, columns, export)
    }
}

#[async_trait]
impl<E: Engine> Load for Batched<E> {
    async fn take_over(&self, fence: &Fence) -> Result<()> {
        let columns = [("id", Type::Int), ("token", Type::String), ("version", Type::Int)]
            .map(|(name, of)| Column::new(name, of));
        let ours = [loads_table(&*self.engine), own_table(&*self.engine, FENCE, columns)];
        let existing = self.engine.existing(&fence.namespace, &[&ours[0].name, &ours[1].name]).await?;
        if existing.len() < ours.len() {
            self.engine.create_namespace(&fence.namespace).await?;
        }
        for Table { name, columns, .. } in ours.into_iter().filter(|table| !existing.contains(&table.name)) {
            self.engine
                .alter(&fence.namespace, &Change { indexes: columns[..1].to_vec(), ..Change::create(name, columns) })
                .await?;
        }
        read_token(&*self.engine, &fence.namespace).await?;
        self.engine.write_token(fence).await
    }

    async fn load_records(&self, namespace: &str, file_ids: &[&str]) -> Result<Vec<LoadRecord>> {
        load_records(&*self.engine, namespace, file_ids).await
    }

    async fn forget(&self, fence: &Fence, file_ids: &[&str]) -> Result<()> {
        self.remove_records(fence, 0, file_ids).await
    }

    /// DDL cannot be in a transaction with the fence. A stale writer that gets past the check only adds what is empty.
    async fn evolve(&self, fence: &Fence, change: &Change) -> Result<()> {
        require(&*self.engine, fence).await?;
        let (loads, name) = (loads_table(&*self.engine), [Value::Text(&change.table)]);
        let keys = Keys { table: &loads, column: &loads.columns[1], values: &name, more: &[], within: &[] };
        if change.create {
            self.engine.abandon(fence, &change.table).await?;
            if self.present(&fence.namespace, keys).await? == [true] {
                self.remove_records(fence, 1, &[&change.table]).await?;
            }
        }
        self.engine.alter(&fence.namespace, change).await?;
        for statement in self.engine.comments(&fence.namespace, change) {
            // The column is there, and a second try would not come back to its comment.
            if let Err(error) = self.engine.reshape(&[statement]).await {
                tracing::warn!("cannot comment on a column of {}: {error}", change.table);
            }
        }
        Ok(())
    }

    async fn begin<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>> {
        let begun = match tables.first() {
            Some(table) => self.engine.begin(fence, table).await?,
            None => E::Begun::default(),
        };
        Ok(Box::new(Gathering { warehouse: self, fence, begun, pending: Pending::default() }))
    }
}

#[async_trait]
impl<E: Engine> Read for Batched<E> {
    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        self.engine.tables(namespace).await
    }

    async fn describe(&self, namespace: &str, tables: &[&str]) -> Result<HashMap<String, Table>> {
        if tables.is_empty() {
            return Ok(HashMap::new());
        }
        let mut tables = self.engine.describe(namespace, tables).await?;
        for table in tables.values_mut() {
            table.columns_used += table.columns.len();
            table.indexed.extend(table.columns.iter().filter(|_| !E::INDEXES).map(|column| column.name.clone()));
        }
        Ok(tables)
    }

    async fn present(&self, namespace: &str, keys: Keys<'_>) -> Result<Vec<bool>> {
        Ok(self.stored(namespace, keys, &[], None).await?.iter().map(Option::is_some).collect())
    }

    async fn scan(&self, namespace: &str, scan: Scan<'_>) -> Result<Vec<TextRow>> {
        let page = |after: &str| self.engine.scan(namespace, scan, &self.select_list(scan.table, scan.columns), after);
        let is_private = may_name_people(&scan.table.name) && self.engine.only_key("").is_some();
        let Some(after) = scan.after.filter(|_| is_private) else {
            return self.select(page(&self.engine.literal(scan.after.unwrap_or_default()))).await;
        };
        let (column, values) = (&Column::new(scan.key, Type::String), &[Value::Text(after)]);
        let keys = Keys { table: scan.table, column, values, more: &[], within: &[] };
        self.look_up(namespace, keys, true, &|sets| page(&self.engine.only_key(&sets[0]).unwrap_or_default())).await
    }

    async fn fetch(&self, namespace: &str, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<TextRow>> {
        let select_list = self.select_list(keys.table, columns);
        let mut rows = Vec::new();
        let mut start = 0;
        for values in Vec::from_iter(in_runs(keys.values, E::KEY_BYTES / (1 + 4 * keys.more.len()))) {
            let run = start..start + values.len();
            start = run.end;
            let more =
                keys.more.iter().map(|part| KeyPart { column: part.column, values: part.values[run.clone()].to_vec() });
            let more = Vec::from_iter(more);
            let keys = Keys { values, more: &more, ..keys };
            let statement = |sets: &[String]| self.engine.fetch(namespace, keys, sets, &select_list);
            rows.extend(self.look_up(namespace, keys, may_name_people(&keys.table.name), &statement).await?);
        }
        Ok(rows)
    }

    async fn newest(&self, namespace: &str, keys: Keys<'_>, columns: &[&str], limit: usize) -> Result<Vec<TextRow>> {
        let select_list = self.select_list(keys.table, columns);
        let statement = |sets: &[String]| {
            self.engine.newest(&select_list, &self.engine.rows_with_keys(namespace, keys, sets), limit)
        };
        self.look_up(namespace, keys, may_name_people(&keys.table.name), &statement).await
    }

    async fn sample(&self, namespace: &str, sample: Sample<'_>) -> Result<Vec<TextRow>> {
        self.select(self.engine.sample(namespace, sample, &self.select_list(sample.table, sample.columns))).await
    }

    async fn tally(&self, namespace: &str, tally: Tally<'_>) -> Result<Vec<Group>> {
        let rows = self.select(self.engine.tally(namespace, tally, str::to_owned)).await?;
        Ok(rows.into_iter().map(Group::read).collect())
    }
}

#[async_trait]
impl<E: Engine> Maintain for Batched<E> {
    async fn check(&self, namespace: &str) -> Result<()> {
        self.engine.create_namespace(namespace).await?;
        let Table { name, columns, .. } = own_table(
            &*self.engine,
            &format!("{WORK_PREFIX}check_{}", uuid::Uuid::new_v4().simple()),
            [Column::new("id", Type::String)],
        );
        self.engine.alter(namespace, &Change::create(&name, columns)).await?;
        let read =
            self.engine.select(format!("SELECT COUNT(*) FROM {}", self.engine.table(namespace, &name)).into()).await;
        read.and(self.engine.drop_table(namespace, &name).await)
    }

    async fn drop_table(&self, namespace: &str, table: &str) -> Result<()> {
        self.engine.drop_table(namespace, table).await
    }

    async fn retype(&self, fence: &Fence, retype: Retype<'_>) -> Result<()> {
        self.change_type(fence, retype).await
    }

    async fn retype_effects(&self, namespace: &str, table: &str) -> Result<RetypeEffects> {
        Ok(RetypeEffects { maps_columns: self.engine.prepare_retype(namespace, table).await?.is_some() })
    }

    async fn finish_retypes(&self, fence: &Fence, table: &Table, columns: &[&str]) -> Result<()> {
        self.prepare_retype(fence, &table.name).await?;
        retype::finish(self, fence, table, columns).await
    }

    async fn refresh_views(&self, namespace: &str, table: &str) -> Result<()> {
        for statement in self.engine.view_refreshes(namespace, table).await? {
            self.engine.reshape(&[statement]).await?;
        }
        self.engine.check_views(namespace, table).await
    }
}

#[async_trait]
impl<E: Engine> Sql for Batched<E> {
    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.engine.create_namespace(namespace).await
    }

    async fn query(&self, namespaces: &[String], sql: &str) -> Result<Answer> {
        self.engine.query(namespaces, sql).await
    }

    async fn execute(&self, namespaces: &[String], statements: &[String]) -> Result<()> {
        self.engine.query_each(namespaces, &self.engine.atomically(statements)).await.map(drop)
    }
}

/// Values were fitted to the types that were described, and a column that has been retyped since could misread them.
pub(crate) async fn check_tables(engine: &impl Engine, namespace: &str, tables: &[Table]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let current = engine.describe(namespace, &Vec::from_iter(tables.iter().map(|table| table.name.as_str()))).await?;
    tables.iter().try_for_each(|table| table.is_still(current.get(&table.name)))
}

struct Gathering<'a, E: Engine> {
    warehouse: &'a Batched<E>,
    fence: &'a Fence,
    begun: E::Begun,
    pending: Pending,
}

#[async_trait]
impl<E: Engine> Transaction for Gathering<'_, E> {
    async fn latest(
        &mut self,
        keys: Keys<'_>,
        columns: &[&str],
        or_earlier: Option<&str>,
    ) -> Result<Vec<Option<LatestTimes>>> {
        let mut found = self.warehouse.stored(&self.fence.namespace, keys, columns, or_earlier).await?;
        self.pending.add_to_latest(
            keys,
            columns,
            (&self.warehouse.engine.flavour().cased("received_at"), or_earlier),
            &mut found,
        );
        Ok(found)
    }

    async fn find(&mut self, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<FoundRow>> {
        find(self.warehouse, &self.fence.namespace, keys, columns).await
    }

    async fn apply(&mut self, edits: &[Edit<'_>]) -> Result<()> {
        for edit in edits {
            edit.check_required()?;
            if let Edit::Insert { table, rows } | Edit::Patch { table, rows, .. } = edit {
                self.warehouse.engine.vet(&self.begun, &self.fence.namespace, table, rows).await?;
            }
        }
        edits.iter().for_each(|edit| self.pending.add(edit));
        Ok(())
    }

    async fn commit(self: Box<Self>, records: &[LoadRecord]) -> Result<()> {
        let (engine, mut batch) = (&self.warehouse.engine, self.pending.finish());
        batch.collapse_patches();
        if !E::CHECKS_TABLES {
            check_tables(&**engine, &self.fence.namespace, &batch.written_tables()).await?;
        }
        if !records.is_empty() {
            let table = loads_table(&**engine);
            let pieces = Vec::from_iter(records.iter().flat_map(|record| in_pieces(record, E::RECORD_BYTES)));
            let (mut rows, now) =
                (own_rows::load_rows(&pieces, &table.columns), Value::Time(transload_platform::now_in_whole_millis()));
            rows.columns.extend(Rows::of_values(&table.columns[5], &vec![now; rows.len]).columns);
            batch.writes.push(Write { table, how: How::Append, rows: vec![rows] });
        }
        faults::point("uploader.rows_before_records");
        engine.commit(self.fence, self.begun, batch, records).await
    }
}
