//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;

use crate::config::Address;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8081";
/// A loop that has been silent this long is stuck.
const SILENCE: Duration = Duration::from_secs(90);

/// What the loops of this process last said about themselves.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<String, Report>>>);

struct Report {
    at: Instant,
    trouble: Option<&'static str>,
}

impl Health {
    /// Call on every turn of a loop, with the reason if it cannot work.
    pub fn report(&self, name: &str, trouble: Option<&'static str>) {
        let report = Report { at: Instant::now(), trouble };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), report);
    }

    /// Liveness fails only for a stuck loop, as a restart does not cure an outage.
    fn answer(&self, readiness: bool) -> (StatusCode, String) {
        let reports = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let troubles = reports.iter().filter_map(|(name, report)| {
            let stuck = (report.at.elapsed() > SILENCE).then_some("stuck");
            Some(format!("{name}: {}\n", stuck.or(report.trouble.filter(|_| readiness))?))
        });
        match troubles.collect::<String>() {
            _ if readiness && reports.is_empty() => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
            troubles if troubles.is_empty() => (StatusCode::OK, "ok\n".into()),
            troubles => (StatusCode::SERVICE_UNAVAILABLE, troubles),
        }
    }
}

/// Serves in the background. If the address is taken, a free port stands in for the default one, or
/// for any when the process is a `visitor` that may run beside a service with the same config.
pub async fn serve(address: Option<&Address>, visitor: bool) -> Result<Health> {
    let wanted = address.map_or(DEFAULT_ADDRESS, |address| &address.0);
    let listener = match TcpListener::bind(wanted).await {
        Err(_) if visitor || address.is_none() => TcpListener::bind("127.0.0.1:0").await,
        bound => bound,
    }
    .with_context(|| {
        format!("cannot listen on {wanted}; set http.admin to another address (port 0 picks a free one)")
    })?;
    tracing::info!("health and metrics at http://{}", listener.local_addr()?);

    let metrics = PrometheusBuilder::new().install_recorder()?;
    let health = Health::default();
    let answer = |readiness| {
        let health = health.clone();
        get(move || std::future::ready(health.answer(readiness)))
    };
    let routes = Router::new()
        .route("/healthz", answer(false))
        .route("/readyz", answer(true))
        .route("/metrics", get(move || std::future::ready(metrics.render())));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(health)
}
