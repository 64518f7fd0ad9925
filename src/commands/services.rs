//! `run`, `stager` and `uploader`.

use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use transload_platform::config::Config;
use transload_platform::kafka::{Cluster, Embedded};
use transload_platform::{admin, shutdown};
use transload_stager::Stagers;
use transload_uploader::Uploader;

pub struct Roles {
    pub stager: bool,
    pub uploader: bool,
}

pub async fn run(config: Config, roles: Roles, drain: bool) -> Result<()> {
    let stop = shutdown::on_signal()?;
    let (cluster, _embedded) = match Cluster::new(&config) {
        Ok(cluster) => (cluster, None),
        Err(_) if roles.stager && roles.uploader => {
            Embedded::start(&config).map(|broker| (broker.cluster.clone(), Some(broker)))?
        }
        Err(error) => return Err(error.into()),
    };
    let health = admin::serve(config.http.admin.as_ref(), drain).await?;
    let ledger = if roles.uploader { Some(super::open_ledger(&config).await?) } else { None };
    let (config, staged) = (Arc::new(config), CancellationToken::new());

    let stagers =
        Stagers { config: config.clone(), cluster: cluster.clone(), health: health.clone(), stop: stop.clone(), drain };
    let staging = async {
        let _ended = staged.drop_guard_ref();
        if roles.stager { stagers.run().await } else { Vec::new() }
    };
    let loading = async {
        let Some(ledger) = ledger else { return Vec::new() };
        let errors =
            Uploader { config, cluster, ledger, health, stop: stop.clone(), drain: drain.then(|| staged.clone()) }
                .run()
                .await;
        // A service that cannot load should not go on looking healthy.
        if !drain {
            stop.cancel();
        }
        errors
    };
    let (staging, loading) = tokio::join!(staging, loading);
    super::fail_with(staging.into_iter().chain(loading))
}
