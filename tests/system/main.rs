//! The `transload` binary against real Kafka and PostgreSQL. Run with `tests/run`.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod bad_input;
mod commands;
mod delivery;
mod harness;
mod ingest;
mod operations;
mod own_topics;
mod sdks;
mod transforms;
