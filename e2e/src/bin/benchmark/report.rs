//! The table of each row's figures.

use anyhow::{Context, bail};

use crate::results::{Column, Measure, Results, Summary};

const BEGIN: &str = "<!-- begin: written by `cargo benchmark --publish` -->\n";
const END: &str = "<!-- end -->";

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
    use {Measure::*, Unit::*};
    &[
        row(FanOut, "One Secret, 200 Deployments, to the last patch", Seconds),
        row(Unrelated, "An unrelated change during that", Seconds),
        row(Rollouts, "200 Deployments of two pods, canary first, until all are done", Seconds),
        row(PodLists, "Pod lists during that", Count),
        row(Namespaces, "200 Secrets in 200 namespaces", Seconds),
        row(Shared, "One shared Secret, 1,000 Deployments in 200 namespaces", Seconds),
        row(SharedReads, "Reads of that Secret", Count),
        row(Single, "One change, in a namespace of 200 workloads", Seconds),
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
        row(ImmutableMemory, "Peak memory: an immutable Secret of 4,000 pods is recreated", MiB),
        row(FirstPodLists, "Pod lists at a first start there, in one namespace", Count),
        row(QuietNeighbour, "One change on a quiet cluster", Seconds),
        row(NoisyNeighbour, "The same beside noisy tenants", Seconds),
        row(NoisySlowest, "The slowest of those changes", Seconds),
        row(NoisyMemory, "Peak memory with those tenants", MiB),
        row(ScanTime, "`scan -A`: 1,000 workloads, 2,000 pods, 10,000 Secrets of 10 KiB", Seconds),
        row(ScanMemory, "Its peak memory", MiB),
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

pub fn table(results: &Results) -> String {
    let line = |row: &Row| {
        results.summary(row.measure, Column::Ours)?;
        let cell = |column| {
            results.summary(row.measure, column).map(|summary| row.unit.show_spread(&summary)).unwrap_or_default()
        };
        let figures = [Column::Ours, Column::Reloader, Column::Wave, Column::Floor].map(cell).join(" | ");
        Some(format!("| {} | {figures} |\n", row.work))
    };
    let head = "| Work | operator-reloader | Reloader | Wave | Floor |\n|---|---|---|---|---|\n";
    ROWS.iter().filter_map(line).fold(head.into(), |table, line| table + &line)
}

pub fn publish(results: &Results, chart: Option<String>) -> anyhow::Result<()> {
    if let Some(row) = ROWS.iter().find(|row| results.summary(row.measure, Column::Ours).is_none()) {
        bail!("the page would lose the row {:?}, which has no figures here: run without --rows", row.work);
    }
    let chart = chart.context("the chart needs Reloader's figures: run with E2E_RELOADER")?;
    let docs = e2e::repository().join("docs");
    let page = std::fs::read_to_string(docs.join("performance.md")).context("cannot read docs/performance.md")?;
    let parts = page.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        parts.with_context(|| format!("docs/performance.md needs the lines {BEGIN:?} and {END:?}"))?;
    std::fs::write(docs.join("performance.md"), format!("{before}{BEGIN}\n{}\n{END}{after}", table(results)))?;
    Ok(std::fs::write(docs.join("performance.svg"), chart)?)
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
        assert!(publish(&results, None).unwrap_err().to_string().contains("An unrelated change"));
    }
}
