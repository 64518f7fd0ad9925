//! The table of results.

use anyhow::{Result, ensure};

use crate::pipeline::Usage;

pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

pub struct Report {
    missed: usize,
}

impl Report {
    pub fn start() -> Self {
        println!("| Measure | Median (range) | Target |\n|---|---|---|");
        Self { missed: 0 }
    }

    pub fn row(&mut self, name: &str, values: &[f64], target: Target) {
        let mut values = values.to_vec();
        values.sort_by(f64::total_cmp);
        let (low, median, high) = (values[0], values[values.len() / 2], values[values.len() - 1]);
        let decimals = if median < 20.0 { 2 } else { 0 };
        let range = if values.len() > 1 { format!(" ({low:.decimals$} to {high:.decimals$})") } else { String::new() };
        let (target, met) = match target {
            Target::None => (String::new(), true),
            Target::AtLeast(least) => (format!("{least} or more"), median >= least),
            Target::AtMost(most) => (format!("at most {most}"), median <= most),
            Target::Under(limit) => (format!("under {limit}"), median < limit),
        };
        self.missed += usize::from(!met);
        println!("| {name} | {median:.decimals$}{range} | {target}{} |", if met { "" } else { ": missed" });
    }

    /// Each run's figure over the floor of the same run.
    pub fn ratio(&mut self, name: &str, ours: &[f64], floor: &[f64], target: Target) {
        self.row(name, &Vec::from_iter(ours.iter().zip(floor).map(|(ours, floor)| ours / floor)), target);
    }

    pub fn usage(&mut self, name: &str, runs: &[&Usage]) {
        let of = |figure: fn(&Usage) -> f64| Vec::from_iter(runs.iter().map(|usage| figure(usage)));
        self.row(&format!("{name}, wall seconds"), &of(|usage| usage.wall_seconds), Target::None);
        self.row(&format!("{name}, CPU-seconds"), &of(|usage| usage.cpu_seconds), Target::None);
        self.row(&format!("{name}, peak MiB"), &of(|usage| usage.peak_mebibytes), Target::None);
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.missed == 0, "{} targets were missed", self.missed);
        Ok(())
    }
}
