//! Samples, kept between runs so that the rows can be measured one at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    FanOut,
    Unrelated,
    Rollouts,
    RolloutsAtOnce,
    /// By its position in `bad_values::CASES`.
    BadValue(usize),
    StalledRequests(Size),
    StalledLedger(Size),
    StalledProcessor(Size),
    Recovery(Size),
    RolloutPods(Size),
    RolloutProcessor(Size),
    Namespaces,
    Single,
    Shared,
    SharedReads,
    Memory,
    MemoryWithHelm,
    Ready,
    History,
    IdleRequests,
    TenthReady,
    TenthMemory,
    ScaleReady,
    ScaleMemory,
    UnusedSecret,
    RestartReady,
    RestartReads,
    RestartMemory,
    LargestShard,
    StatusTime,
    StatusRequests,
    FewStatusRequests,
    HoldTime,
    ResumeTime,
    AcceptTime,
    HistoryTime,
    CheckTime,
    ImmutableMemory,
    FirstPodLists,
    QuietNeighbour,
    NoisyNeighbour,
    NoisySlowest,
    NoisyMemory,
    ScanTime,
    ScanMemory,
    SearchTime,
    SearchMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Size {
    Small,
    Tenfold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Column {
    Ours,
    Reloader,
    Wave,
    Floor,
}

type Samples = BTreeMap<Column, Vec<f64>>;

#[derive(Default)]
pub struct Results(BTreeMap<Measure, Samples>);

pub struct Summary {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (least, most, runs) = (*sorted.first()?, *sorted.last()?, sorted.len());
        Some(Self { median: sorted[(runs - 1) / 2].midpoint(sorted[runs / 2]), least, most })
    }
}

fn file() -> PathBuf {
    e2e::repository().join("target/benchmark.json")
}

impl Results {
    pub fn load() -> anyhow::Result<Self> {
        let Ok(json) = std::fs::read_to_string(file()) else { return Ok(Self::default()) };
        let rows: Vec<(Measure, Samples)> = serde_json::from_str(&json)
            .with_context(|| format!("cannot read {}: delete it to start afresh", file().display()))?;
        Ok(Self(rows.into_iter().collect()))
    }

    /// Measures each item on a thread of its own.
    pub fn side_by_side<T: Sync>(items: &[T], measure: impl Fn(&T) -> Self + Sync) -> Self {
        let mut all = Self::default();
        std::thread::scope(|scope| {
            let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| measure(item))).collect();
            for (measure, samples) in threads.into_iter().flat_map(|thread| thread.join().expect("its figures").0) {
                for (column, samples) in samples {
                    all.0.entry(measure).or_default().entry(column).or_default().extend(samples);
                }
            }
        });
        all
    }

    /// Replaces whole rows, so that the columns of a row always come from one run.
    pub fn update(&mut self, newer: Self) -> anyhow::Result<()> {
        self.0.extend(newer.0);
        std::fs::write(file(), serde_json::to_string_pretty(&Vec::from_iter(&self.0))?)
            .with_context(|| format!("cannot write {}", file().display()))
    }

    pub fn record(&mut self, measure: Measure, column: impl Into<Column>, sample: f64) {
        let column = column.into();
        eprintln!("{measure:?}, {column:?}: {sample:.4}");
        self.0.entry(measure).or_default().entry(column).or_default().push(sample);
    }

    pub fn summary(&self, measure: Measure, column: Column) -> Option<Summary> {
        Summary::of(self.0.get(&measure)?.get(&column)?)
    }

    pub fn median(&self, measure: Measure, column: Column) -> Option<f64> {
        self.summary(measure, column).map(|summary| summary.median)
    }
}
