//! The contract's traits for a lake.

use std::cmp::Reverse;
use std::collections::HashMap;

use async_trait::async_trait;
use transload_schemas::types::time;

use super::{Lake, all, list, load, own_folder, takes_table};
use crate::{
    Change, Error, ErrorKind, Fence, Group, Keys, Load, LoadRecord, Maintain, Read, Result, Retype, RetypeEffects,
    Sample, Scan, Table, Tally, TextRow, Transaction,
};

#[async_trait]
impl Load for Lake {
    async fn take_over(&self, fence: &Fence) -> Result<()> {
        self.open_plans.forget(&fence.namespace);
        self.write_token(fence).await?;
        self.open_plans.start(fence, self.settle_all(&fence.namespace).await?);
        Ok(())
    }

    async fn load_records(&self, namespace: &str, file_ids: &[&str]) -> Result<Vec<LoadRecord>> {
        self.read_records(namespace, file_ids).await
    }

    async fn forget(&self, fence: &Fence, file_ids: &[&str]) -> Result<()> {
        self.require(fence).await?;
        self.forget_files(&fence.namespace, file_ids).await
    }

    /// A stale writer that gets past the check only adds what is empty.
    async fn evolve(&self, fence: &Fence, change: &Change) -> Result<()> {
        if change.create {
            self.format.check(&fence.namespace).await?;
            self.forget_table(fence, &change.table).await?;
        } else {
            self.open(&fence.namespace, &change.table).await?;
            self.require(fence).await?;
        }
        self.format.alter(&fence.namespace, change, &self.layout).await?;
        self.register(&fence.namespace, &change.table, &[]).await
    }

    async fn begin<'a>(&'a self, fence: &'a Fence, tables: &[&Table]) -> Result<Box<dyn Transaction + 'a>> {
        Ok(Box::new(load::Gathering::begin(self, fence, tables.first().map_or("", |table| &table.name)).await?))
    }

    async fn tidy(&self, fence: &Fence) -> Result<()> {
        self.keep_up(fence).await
    }
}

#[async_trait]
impl Read for Lake {
    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        self.format.tables(self, namespace).await
    }

    async fn describe(&self, namespace: &str, tables: &[&str]) -> Result<HashMap<String, Table>> {
        let describe = async |name: &str| match self.format.open(namespace, name).await {
            // One that we cannot write fails when it is to be given its columns, and so fails alone.
            Err(error) if error.kind == ErrorKind::Other => {
                Ok(Some(Table { name: name.to_owned(), ..Table::default() }))
            }
            opened => Ok(opened?.map(|opened| opened.table)),
        };
        let found =
            all(Vec::from_iter(tables.iter().filter(|name| takes_table(name)).map(|name| describe(name)))).await?;
        Ok(found.into_iter().flatten().map(|table| (table.name.clone(), table)).collect())
    }

    async fn present(&self, namespace: &str, keys: Keys<'_>) -> Result<Vec<bool>> {
        Ok(self
            .stored(&self.open(namespace, &keys.table.name).await?, keys, &[], None)
            .await?
            .iter()
            .map(Option::is_some)
            .collect())
    }

    async fn scan(&self, namespace: &str, scan: Scan<'_>) -> Result<Vec<TextRow>> {
        self.page(&self.open(namespace, &scan.table.name).await?, scan).await
    }

    async fn fetch(&self, namespace: &str, keys: Keys<'_>, columns: &[&str]) -> Result<Vec<TextRow>> {
        self.fetch_texts(&self.open(namespace, &keys.table.name).await?, keys, columns, |_| {}).await
    }

    async fn newest(&self, namespace: &str, keys: Keys<'_>, columns: &[&str], limit: usize) -> Result<Vec<TextRow>> {
        let place = columns.iter().position(|name| *name == "received_at");
        let keep_latest = |rows: &mut Vec<TextRow>| {
            rows.sort_by_cached_key(|row| Reverse(place.and_then(|place| time::parse(row[place].as_deref()?))));
            rows.truncate(limit);
        };
        self.fetch_texts(&self.open(namespace, &keys.table.name).await?, keys, columns, keep_latest).await
    }

    async fn sample(&self, namespace: &str, sample: Sample<'_>) -> Result<Vec<TextRow>> {
        self.some_rows(&self.open(namespace, &sample.table.name).await?, sample).await
    }

    async fn tally(&self, namespace: &str, tally: Tally<'_>) -> Result<Vec<Group>> {
        self.count(&self.open(namespace, &tally.table.name).await?, tally).await
    }
}

#[async_trait]
impl Maintain for Lake {
    async fn check(&self, namespace: &str) -> Result<()> {
        let folder = format!("{}/check-{}", own_folder(namespace), uuid::Uuid::new_v4().simple());
        let path = format!("{folder}/object");
        let created = [self.bucket.create(&path, "1".into()).await?, self.bucket.create(&path, "2".into()).await?];
        let listed = list(&self.bucket, &folder).await?.len();
        self.bucket.delete(&path).await?;
        if (created, listed) != ([true, false], 1) {
            return Err(Error::other("this store lacks conditional writes or consistent listings, which a lake needs"));
        }
        self.format.check(namespace).await?;
        self.check_glue(namespace).await
    }

    async fn drop_table(&self, namespace: &str, table: &str) -> Result<()> {
        self.format.drop_table(self, namespace, table).await?;
        self.unregister(namespace, table).await
    }

    async fn retype(&self, fence: &Fence, retype: Retype<'_>) -> Result<()> {
        self.settle_for(fence, &retype.table.name, false).await?;
        self.format.prepare(self, fence, &retype.table.name).await?;
        let table = self.open(&fence.namespace, &retype.table.name).await?;
        self.format.retype(self, fence, &table, retype).await?;
        self.register(&fence.namespace, &retype.table.name, &[]).await
    }

    async fn retype_effects(&self, _namespace: &str, _table: &str) -> Result<RetypeEffects> {
        Ok(RetypeEffects::default())
    }

    /// A lake rewrites its files, and so never has a shadow.
    async fn finish_retypes(&self, _fence: &Fence, _table: &Table, _columns: &[&str]) -> Result<()> {
        Ok(())
    }

    async fn refresh_views(&self, _namespace: &str, _table: &str) -> Result<()> {
        Ok(())
    }
}
