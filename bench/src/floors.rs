//! What Transload is compared with.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use transload_schemas::sample;

use crate::pipeline::{Bench, Pipeline};

/// Events a second that one thread parses into `serde_json::Value`s, from memory, with nothing else running.
pub fn parse_rate(count: u64) -> Result<f64> {
    let (mut events, mut parsed, mut seconds) = (sample::events(crate::SEED, count).peekable(), 0, 0.0);
    while events.peek().is_some() {
        // In batches, as a child's peak memory is never reported as less than ours.
        let batch: Vec<_> = events.by_ref().take(2000).map(|sample| sample.json).collect();
        let started = Instant::now();
        for event in &batch {
            black_box(serde_json::from_slice::<serde_json::Value>(event.as_bytes())?);
        }
        (parsed, seconds) = (parsed + batch.len(), seconds + started.elapsed().as_secs_f64());
    }
    Ok(parsed as f64 / seconds)
}

/// How long one `psql` takes to copy the rows that `loaded` holds, as ready-made CSV, into the same
/// tables, emptied, with the same indexes.
pub fn copy_seconds(bench: &Bench, loaded: &Pipeline) -> Result<f64> {
    let mut script = String::new();
    for table in loaded.tables()? {
        let (file, table) = (loaded.folder().join(format!("{table}.csv")), format!("{}.{table}", loaded.name));
        bench.psql(&format!("\\copy {table} TO '{}' CSV\nTRUNCATE {table};", file.display()))?;
        script += &format!("\\copy {table} FROM '{}' CSV\n", file.display());
        // Or the floor would pay for writing its own input to the disk.
        std::fs::File::open(file)?.sync_all()?;
    }
    bench.psql("CHECKPOINT")?;
    let started = Instant::now();
    bench.psql(&script)?;
    Ok(started.elapsed().as_secs_f64())
}
