//! What a small upload asks of a lake's bucket, as the lake grows. The bucket is in memory.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use transload_platform::config::{Config, TableFormat};
use transload_uploader::load::Loader;
use transload_uploader::tables::OpenDestination;
use transload_warehouses::simulation::{Cost, Metered};
use transload_warehouses::{Fence, Tally};

use crate::report::{Report, Target};
use crate::uploads::{Stager, upload};
use crate::{Options, SEED};

const NAMESPACE: &str = "web";
const SMALL: u64 = 24;
const FEW_UPLOADS: u64 = 30;
/// The costs are means over so many uploads, since every few of them also merge files.
const MEASURED: u64 = 40;
const FEW_ROWS: u64 = 50_000;

struct Lake {
    metered: Metered,
    stager: Stager,
    _folder: tempfile::TempDir,
    random: fastrand::Rng,
    events: u64,
}

impl Lake {
    fn new(format: TableFormat) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let yaml = "kafka: {brokers: unused}\ndestinations: {main: {type: datalake}}";
        let config = Config::parse(yaml, folder.path(), &|_| None)?;
        let stager = Stager::new(config.destinations.named("main")?)?;
        Ok(Self {
            metered: Metered::new(format),
            stager,
            _folder: folder,
            random: fastrand::Rng::with_seed(SEED),
            events: 0,
        })
    }

    /// A page, or one of two kinds of track, so that the events go to four tables.
    fn event(&mut self) -> String {
        let properties = Value::from_iter((0..12).map(|key| (format!("p{key}"), json!(self.random.u32(..1000)))));
        let id = uuid::Uuid::from_u128(self.random.u128(..)).to_string();
        let (kind, name) = [("page", ""), ("track", "viewed"), ("track", "ordered")][self.events as usize % 3];
        self.events += 1;
        json!({"type": kind, "event": name, "messageId": id, "anonymousId": self.random.u16(..), "properties": properties})
            .to_string()
    }

    fn new_process(&self) -> Result<Arc<Loader>> {
        Ok(Arc::new(Loader::new(OpenDestination::over(self.metered.open()?, &self.stager.destination)?, 256 << 20)))
    }

    async fn upload(&mut self, loader: &Arc<Loader>, events: u64) -> Result<()> {
        let texts = Vec::from_iter((0..events).map(|_| self.event()));
        let file = self.stager.stage("staged.tar".into(), &texts).await?;
        ensure!(upload(loader, &Fence::new(NAMESPACE), vec![file]).await? == events as i64, "events are missing");
        Ok(())
    }

    async fn grow(&mut self, uploads: u64, events: u64) -> Result<()> {
        let loader = self.new_process()?;
        for _ in 0..uploads {
            self.upload(&loader, events).await?;
        }
        Ok(())
    }

    /// The mean requests and KiB of an upload by a new process. It also checks the rows.
    async fn cost(&mut self) -> Result<[f64; 2]> {
        self.metered.take_cost();
        for _ in 0..MEASURED {
            self.upload(&self.new_process()?, SMALL).await?;
        }
        self.mean_cost().await
    }

    /// Of the last [`MEASURED`] uploads.
    async fn mean_cost(&self) -> Result<[f64; 2]> {
        let Cost { requests, bytes } = self.metered.take_cost();
        let read = self.metered.open()?.read;
        let table = read.describe(NAMESPACE, &["pages"]).await?.remove("pages").context("there are no pages")?;
        let rows = read.tally(NAMESPACE, Tally { table: &table, by: &[], example: "id", limit: 1 }).await?[0].rows;
        ensure!(rows as u64 == self.events.div_ceil(3), "`pages` has {rows} rows after {} events", self.events);
        Ok([requests as f64, bytes as f64 / 1024.0].map(|sum| sum / MEASURED as f64))
    }
}

/// The mean requests of a small upload by a process that has made many.
pub fn warm_requests(format: TableFormat) -> Result<f64> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut lake = Lake::new(format)?;
        let loader = lake.new_process()?;
        for uploads in [FEW_UPLOADS, MEASURED] {
            lake.metered.take_cost();
            for _ in 0..uploads {
                lake.upload(&loader, SMALL).await?;
            }
        }
        lake.mean_cost().await.map(|[requests, _]| requests)
    })
}

fn compare(report: &mut Report, what: &str, [before, after]: [[f64; 2]; 2]) {
    for (place, unit) in ["requests", "KiB"].into_iter().enumerate() {
        let name = format!("{what}: {unit}, {:.0} and {:.0}", before[place], after[place]);
        report.row(&name, &[after[place] / before[place]], Target::Under(2.0));
    }
}

pub fn measure(options: &Options, report: &mut Report) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        for format in [TableFormat::Parquet, TableFormat::Iceberg, TableFormat::Delta] {
            let mut lake = Lake::new(format)?;
            lake.grow(FEW_UPLOADS, SMALL).await?;
            let early = lake.cost().await?;
            lake.grow(options.uploads.saturating_sub(FEW_UPLOADS + MEASURED), SMALL).await?;
            let what = format!("{format:?}, after {FEW_UPLOADS} and {} uploads", options.uploads);
            compare(report, &what, [early, lake.cost().await?]);

            let mut costs = [[0.0; 2]; 2];
            for (cost, rows) in costs.iter_mut().zip([FEW_ROWS, 10 * FEW_ROWS]) {
                let mut lake = Lake::new(format)?;
                lake.grow(FEW_UPLOADS, rows / FEW_UPLOADS).await?;
                *cost = lake.cost().await?;
            }
            compare(report, &format!("{format:?}, with {FEW_ROWS} events and ten times as many"), costs);
        }
        Ok(())
    })
}
