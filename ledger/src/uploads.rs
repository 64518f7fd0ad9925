//! Uploads, their tables, and what the last one means for the next.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{Ledger, Target};

/// One attempt to load what a target has waiting.
pub struct Upload {
    pub id: String,
    pub target: Target,
    /// 1, unless the attempts before it failed.
    pub attempt: u32,
    pub started_at: i64,
}

/// What one upload did to one table.
#[derive(Clone, Debug, Default)]
pub struct TableOutcome {
    pub rows: i64,
    pub discards: i64,
    /// Microseconds.
    pub duration: i64,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// When the last upload that ran to its end began.
    pub started_at: Option<i64>,
    pub failure: Option<Failure>,
}

/// A run of failed uploads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub attempts: u32,
    pub since: i64,
    pub retry_at: i64,
    /// It has gone on for longer than `give_up_after`.
    pub aborted: bool,
    pub error: String,
    /// The tables that failed; none if the whole namespace did.
    pub tables: BTreeSet<String>,
    /// All other tables have had the files up to this one.
    pub through_seq: i64,
}

impl Failure {
    pub fn state(&self) -> &'static str {
        if self.aborted { "aborted" } else { "failed" }
    }
}

impl Ledger {
    /// Call with the namespace's lease, as any upload of the target that still counts as running is then dead.
    pub async fn start_upload(&self, upload: &Upload) -> Result<()> {
        let mut transaction = self.pool.begin_with(self.begin).await?;
        let interrupt = sqlx::query(
            "UPDATE transload_uploads SET state = 'interrupted'
             WHERE pipeline = $1 AND destination = $2 AND namespace = $3 AND state = 'running'",
        );
        self.bind(interrupt, &upload.target).execute(&mut *transaction).await?;
        let insert = sqlx::query(
            "INSERT INTO transload_uploads (pipeline, destination, namespace, upload_id, attempt, started_at, state)
             VALUES ($1, $2, $3, $4, $5, $6, 'running')",
        );
        let insert = self.bind(insert, &upload.target).bind(&upload.id).bind(i64::from(upload.attempt));
        insert.bind(upload.started_at).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// `failure` is what still fails in the namespace, which ends a run of failures if it is nothing.
    pub async fn finish_upload(
        &self,
        upload: &Upload,
        now: i64,
        tables: &BTreeMap<String, TableOutcome>,
        failure: Option<&Failure>,
    ) -> Result<()> {
        let mut transaction = self.pool.begin_with(self.begin).await?;
        let state = failure.map_or("loaded", Failure::state);
        sqlx::query("UPDATE transload_uploads SET state = $1, finished_at = $2, error = $3 WHERE upload_id = $4")
            .bind(state)
            .bind(now)
            .bind(failure.map(|failure| failure.error.as_str()))
            .bind(&upload.id)
            .execute(&mut *transaction)
            .await?;
        for (table, outcome) in tables {
            sqlx::query("INSERT INTO transload_upload_tables VALUES ($1, $2, $3, $4, $5, $6)")
                .bind(&upload.id)
                .bind(table)
                .bind(outcome.rows)
                .bind(outcome.discards)
                .bind(outcome.duration)
                .bind(outcome.error.as_deref())
                .execute(&mut *transaction)
                .await?;
        }
        let history = sqlx::query(
            "INSERT INTO transload_namespaces VALUES ($1, $2, $3, $4, $5) ON CONFLICT (pipeline, destination, namespace)
             DO UPDATE SET started_at = excluded.started_at, failure = excluded.failure",
        );
        let failure = failure.map(serde_json::to_string).transpose()?;
        self.bind(history, &upload.target).bind(upload.started_at).bind(failure).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// For every target that has had an upload.
    pub async fn histories(&self) -> Result<BTreeMap<Target, History>> {
        let query = sqlx::query_as(
            "SELECT destination, namespace, started_at, failure FROM transload_namespaces WHERE pipeline = $1",
        );
        let rows: Vec<(String, String, Option<i64>, Option<String>)> =
            query.bind(&self.pipeline).fetch_all(&self.pool).await?;
        let histories = rows.into_iter().map(|(destination, namespace, started_at, failure)| {
            let failure = failure.as_deref().map(serde_json::from_str).transpose()?;
            Ok((Target { destination, namespace }, History { started_at, failure }))
        });
        histories.collect()
    }

    fn bind<'q>(&self, query: Query<'q>, target: &Target) -> Query<'q> {
        query.bind(&self.pipeline).bind(&target.destination).bind(&target.namespace)
    }
}

type Query<'q> = sqlx::query::Query<'q, sqlx::Any, sqlx::any::AnyArguments>;
