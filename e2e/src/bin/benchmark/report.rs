//! The table of each row's figures.

use anyhow::{Context, bail};

use crate::bad_values::CASES;
use crate::results::{Column, Measure, Results, Size, Summary};

const BEGIN: &str = "<!-- begin: written by `cargo benchmark --publish` -->\n";
const END: &str = "<!-- end -->";
const COLUMNS: [Column; 4] = [Column::Ours, Column::Reloader, Column::Wave, Column::Floor];

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    MiB,
    KiB,
    Bytes,
    Count,
}

pub struct Row {
    pub measure: Measure,
    pub work: &'static str,
    pub unit: Unit,
}

const fn row(measure: Measure, work: &'static str, unit: Unit) -> Row {
    Row { measure, work, unit }
}

pub const ROWS: &[Row] = {
    use {Measure::*, Size::*, Unit::*};
    &[
        row(Rollouts, "One Secret, 200 Deployments of two pods, until all are replaced", Seconds),
        row(RolloutsAtOnce, "The same, with `--canary=false` and `--delay=0s`", Seconds),
        row(FanOut, "One Secret, 200 Deployments without pods, to the last patch", Seconds),
        row(Unrelated, "An unrelated change during that", Seconds),
        row(Namespaces, "200 Secrets in 200 namespaces", Seconds),
        row(Shared, "One shared Secret, 1,000 Deployments in 200 namespaces", Seconds),
        row(SharedReads, "Reads of that Secret", Count),
        row(Single, "One change, in a namespace of 200 workloads", Seconds),
        row(StalledRequests(Small), "Requests a second while 200 namespaces, with a target each, are stalled", Count),
        row(StalledRequests(Tenfold), "The same with 2,000", Count),
        row(Recovery(Small), "From a recovery among those 200 until its target is no longer stalled", Seconds),
        row(Recovery(Tenfold), "The same with 2,000", Seconds),
        row(StalledLedger(Small), "Ledger written until those 200 have stalled", MiB),
        row(StalledLedger(Tenfold), "The same with 2,000", MiB),
        row(StalledProcessor(Small), "The controller's CPU until those 200 have stalled", Seconds),
        row(StalledProcessor(Tenfold), "The same with 2,000", Seconds),
        row(RolloutPods(Small), "Pods and ReplicaSets received for one rollout of 100 workloads in a namespace", MiB),
        row(RolloutPods(Tenfold), "The same with 1,000", MiB),
        row(RolloutProcessor(Small), "The controller's CPU for that rollout of 100", Seconds),
        row(RolloutProcessor(Tenfold), "The same with 1,000", Seconds),
        row(Memory, "Peak memory: 10,000 Secrets of 10 KiB, 1,000 Deployments", MiB),
        row(MemoryWithHelm, "The same, with 500 Helm releases of 200 KiB", MiB),
        row(Ready, "Time to ready, on that cluster", Seconds),
        row(History, "Memory that three past reloads of each workload add there", MiB),
        row(IdleRequests, "Requests while idle, besides watches and the Lease", Count),
        row(UnusedSecret, "Memory for each unused Secret", Bytes),
        row(TenthReady, "Time to ready: 10,000 small Secrets, 1,000 workloads, 100 owners", Seconds),
        row(ScaleReady, "Time to ready: ten times those", Seconds),
        row(RestartReady, "Time to ready: a restart there", Seconds),
        row(RestartReads, "Reads of unchanged sources in that restart", Count),
        row(TenthMemory, "Peak memory: 10,000 small Secrets, 1,000 workloads, 100 owners", MiB),
        row(ScaleMemory, "Peak memory: ten times those", MiB),
        row(RestartMemory, "Peak memory: a restart there", MiB),
        row(LargestShard, "The largest ledger shard there", KiB),
        row(StatusTime, "`status deployment/NAME --wait` there", Seconds),
        row(StatusRequests, "Its requests", Count),
        row(FewStatusRequests, "Its requests among ten workloads", Count),
        row(HoldTime, "`hold secret/NAME` among those 10,000 workloads, in a namespace of 100", Seconds),
        row(ResumeTime, "`resume secret/NAME` there", Seconds),
        row(AcceptTime, "`accept` there", Seconds),
        row(HistoryTime, "`history` there, after each has reloaded", Seconds),
        row(CheckTime, "`check` there", Seconds),
        row(ImmutableMemory, "Peak memory: an immutable Secret of 4,000 pods is recreated", MiB),
        row(FirstPodLists, "Pod lists at a first start there, in one namespace", Count),
        row(QuietNeighbour, "One change on a quiet cluster", Seconds),
        row(NoisyNeighbour, "The same beside noisy tenants", Seconds),
        row(NoisySlowest, "The slowest of those changes", Seconds),
        row(NoisyMemory, "Peak memory with those tenants", MiB),
        row(ScanTime, "`scan -A`: 1,000 workloads, 2,000 pods, 10,000 Secrets of 10 KiB", Seconds),
        row(ScanMemory, "Its peak memory", MiB),
        row(
            SearchTime,
            "`scan secret/NAME -A --old-value-file`: those Secrets and 100 holders, beside a bare paged list",
            Seconds,
        ),
        row(SearchMemory, "The search's peak memory", MiB),
    ]
};

/// Three significant digits, or all that come before the point.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

impl Unit {
    /// The factor and the suffix that suit figures of this size.
    fn scale(self, size: f64) -> (f64, &'static str) {
        match self {
            Self::Seconds if size < 1.0 => (1000.0, " ms"),
            Self::Seconds => (1.0, " s"),
            Self::MiB => (1.0, " MiB"),
            Self::KiB => (1.0, " KiB"),
            Self::Bytes => (1.0, " bytes"),
            Self::Count => (1.0, ""),
        }
    }

    fn number(self, value: f64) -> String {
        if matches!(self, Self::Count) { value.to_string() } else { rounded(value) }
    }

    pub fn show(self, value: f64) -> String {
        let (factor, suffix) = self.scale(value);
        self.number(value * factor) + suffix
    }

    fn show_spread(self, summary: &Summary) -> String {
        if summary.least == summary.most {
            return self.show(summary.median);
        }
        let (factor, _) = self.scale(summary.median);
        format!(
            "{} ({}–{})",
            self.show(summary.median),
            self.number(summary.least * factor),
            self.number(summary.most * factor)
        )
    }
}

/// `None` for a row that has not been measured.
fn figures(results: &Results, measure: Measure, unit: Unit, columns: &[Column]) -> Option<String> {
    results.summary(measure, Column::Ours)?;
    let cell = |column: &Column| results.summary(measure, *column).map(|it| unit.show_spread(&it)).unwrap_or_default();
    Some(columns.iter().map(cell).collect::<Vec<_>>().join(" | "))
}

pub fn bad_value_table(results: &Results) -> String {
    let mut table =
        "| With the value, a pod | Workloads | operator-reloader | Reloader | Wave |\n|---|---|---|---|---|\n"
            .to_owned();
    for (index, case) in CASES.iter().enumerate() {
        if let Some(figures) = figures(results, Measure::BadValue(index), Unit::Count, &COLUMNS[..3]) {
            table += &format!("| {} | {} | {figures} |\n", case.title, case.workloads);
        }
    }
    table
}

pub fn table(results: &Results) -> String {
    let line = |row: &Row| Some(format!("| {} | {} |\n", row.work, figures(results, row.measure, row.unit, &COLUMNS)?));
    let head = "| Work | operator-reloader | Reloader | Wave | Floor |\n|---|---|---|---|---|\n";
    ROWS.iter().filter_map(line).fold(head.into(), |table, line| table + &line)
}

pub fn publish(results: &Results, chart: Option<String>) -> anyhow::Result<()> {
    if let Some(row) = ROWS.iter().find(|row| results.summary(row.measure, Column::Ours).is_none()) {
        bail!("the page would lose the row {:?}, which has no figures here: run without --rows", row.work);
    }
    if results.summary(Measure::BadValue(0), Column::Ours).is_none() {
        bail!("the README would lose its table of bad values, which has no figures here: run without --rows");
    }
    let chart = chart.context("the chart needs Reloader's figures: run with E2E_RELOADER")?;
    write_table("docs/performance.md", &table(results))?;
    write_table("README.md", &bad_value_table(results))?;
    Ok(std::fs::write(e2e::repository().join("docs/performance.svg"), chart)?)
}

fn write_table(name: &str, table: &str) -> anyhow::Result<()> {
    let path = e2e::repository().join(name);
    let page = std::fs::read_to_string(&path).with_context(|| format!("cannot read {name}"))?;
    let parts = page.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = parts.with_context(|| format!("{name} needs the lines {BEGIN:?} and {END:?}"))?;
    Ok(std::fs::write(path, format!("{before}{BEGIN}\n{table}\n{END}{after}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_shows_each_median_and_its_spread() {
        let mut results = Results::default();
        let samples = [
            (Column::Ours, [0.9, 0.5, 0.6]),
            (Column::Reloader, [36.0, 39.0, 33.0]),
            (Column::Floor, [0.2, 0.25, 0.3]),
        ];
        for (column, runs) in samples {
            runs.iter().for_each(|sample| results.record(Measure::FanOut, column, *sample));
        }
        let expected = "| 600 ms (500–900) | 36.0 s (33.0–39.0) |  | 250 ms (200–300) |\n";
        assert!(table(&results).ends_with(expected), "{}", table(&results));
    }

    #[test]
    fn figures_with_a_row_missing_are_not_published() {
        let mut results = Results::default();
        results.record(Measure::FanOut, Column::Ours, 0.5);
        assert!(publish(&results, None).unwrap_err().to_string().contains("until all are replaced"));
    }
}
