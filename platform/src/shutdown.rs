//! Stopping on SIGTERM or Ctrl-C, within a deadline.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Well inside the 30 seconds that Kubernetes allows by default.
pub const DEADLINE: Duration = Duration::from_secs(15);

/// A token that the first signal cancels. The process ends at a second signal or at the deadline;
/// nothing unfinished has been committed by then, so the next start does it again.
pub fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        tracing::info!("stopping");
        stop.cancel();
        _ = tokio::time::timeout(DEADLINE, next()).await;
        tracing::error!("stopped before finishing; what was under way will be done again at the next start");
        std::process::exit(1);
    });
    Ok(token)
}
