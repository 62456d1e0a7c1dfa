//! `cargo benchmark`: the release binary on the real control plane, beside Reloader and beside bare patches.

mod bad_values;
mod chart;
mod commands;
mod contender;
mod footprint;
mod immutable;
mod incident;
mod load;
mod neighbour;
mod report;
mod results;
mod scan;
mod speed;

use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use e2e::tools;

use contender::{Contender, PEERS};
use results::Results;

/// Set in the copy of this program that runs inside the network namespace.
const ISOLATED: &str = "E2E_BENCHMARK_ISOLATED";

/// Rows that share a cluster.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Rows {
    /// One Secret with 200 Deployments, and an unrelated change during that
    FanOut,
    /// The same with two pods each, until all are replaced, with our defaults and without the canary
    Rollouts,
    /// The workloads that each of six bad values leaves with no good pod
    BadValues,
    /// Requests, ledger and CPU while 200 namespaces stall, and 2,000
    Stalled,
    /// Pods received and CPU for a rollout of 100 workloads, and of 1,000
    LongRollout,
    /// 200 Secrets in 200 namespaces
    Namespaces,
    /// One Secret that 1,000 Deployments in 200 other namespaces name
    Shared,
    /// One change, in a namespace of 200 workloads
    Single,
    /// Peak memory and time to ready with 10,000 Secrets, then with 500 Helm releases more
    Memory,
    /// Requests while idle and while unused sources change
    Idle,
    /// Peak memory with 2,000 unused Secrets, and with 20,000
    Unused,
    /// An immutable Secret is recreated under 1,000 Deployments of four pods
    Immutable,
    /// 100,000 Secrets, 10,000 workloads and 1,000 owners, beside a tenth of that, a restart there, and the commands
    Scale,
    /// A neighbour's reload, and peak memory, beside every hostile input at once
    Noisy,
    /// `scan -A` of 1,000 workloads and 10,000 Secrets
    Scan,
}

impl Rows {
    fn measure(self, turns: &[Contender]) -> Results {
        match self {
            Self::FanOut => speed::fan_out(turns),
            Self::Rollouts => speed::rollouts(turns),
            Self::BadValues => bad_values::bad_values(turns),
            Self::Stalled => incident::stalled(turns),
            Self::LongRollout => incident::long_rollout(turns),
            Self::Namespaces => speed::many_namespaces(turns),
            Self::Single => speed::single_change(turns),
            Self::Memory => footprint::memory(turns),
            Self::Idle => footprint::idle(turns),
            Self::Shared => speed::shared_source(turns),
            Self::Unused => footprint::unused(turns),
            Self::Immutable => immutable::recreated(turns),
            Self::Scale => footprint::scale(turns),
            Self::Noisy => neighbour::noisy(turns),
            Self::Scan => scan::scan(turns),
        }
    }

    /// The other rows only count or weigh, so they share the machine.
    fn is_timed(self) -> bool {
        !matches!(self, Self::BadValues | Self::Idle | Self::Unused | Self::Immutable)
    }

    /// Whether one turn takes more than about ten seconds.
    fn is_slow(self, contender: Contender) -> bool {
        match self {
            Self::FanOut => contender == Contender::Reloader,
            Self::Namespaces | Self::Single | Self::Shared | Self::Scan => false,
            _ => true,
        }
    }
}

/// Set E2E_RELOADER or E2E_WAVE to that peer's binary to measure it in the same run. Needs Linux.
#[derive(Parser)]
struct Args {
    /// What to measure; the other rows keep their last figures [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Rows>,
    /// Runs of each row, for each contender; 0 only prints the last figures
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// At most this many where one run takes more than about ten seconds
    #[arg(long, default_value = "1")]
    slow_runs: NonZeroUsize,
    /// Write the table and the chart of docs/performance.md, and the README's table of bad values
    #[arg(long)]
    publish: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut contenders = vec![Contender::Ours];
    contenders.extend(PEERS.into_iter().filter_map(|(peer, variable)| e2e::path_from_env(variable).map(|_| peer)));
    if args.runs > 0 && contenders.len() > 1 {
        isolate()?;
    }
    let mut results = Results::load()?;
    let chosen = |rows: &Rows| args.runs > 0 && (args.rows.is_empty() || args.rows.contains(rows));
    let (timed, untimed): (Vec<Rows>, _) =
        Rows::value_variants().iter().copied().filter(chosen).partition(|rows| rows.is_timed());
    let measure = |rows: &Rows| {
        let runs = |contender| if rows.is_slow(contender) { args.slow_runs.get().min(args.runs) } else { args.runs };
        let round = |run| contenders.iter().copied().filter(move |contender| run < runs(*contender));
        let started = Instant::now();
        let figures = rows.measure(&(0..args.runs).flat_map(round).collect::<Vec<_>>());
        eprintln!("{rows:?} took {} s", started.elapsed().as_secs());
        figures
    };
    for rows in &timed {
        results.update(measure(rows))?;
    }
    results.update(Results::side_by_side(&untimed, measure))?;
    println!("{}\n{}", report::table(&results), report::bad_value_table(&results));
    if args.publish {
        report::publish(&results, chart::svg(&results))?;
    }
    Ok(())
}

/// The peers listen on every interface, so go on in a network namespace that has only loopback.
fn isolate() -> anyhow::Result<()> {
    if std::env::var_os(ISOLATED).is_some() {
        return Ok(());
    }
    // Whatever needs the network comes first.
    let binary = e2e::controller::binary();
    for tool in [tools::ETCD, tools::API_SERVER] {
        tool.path();
    }
    let unshare = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--net", "--map-root-user", "sh", "-c", script, "sh"]);
        command
    };
    ensure!(
        unshare("ip link set lo up").status().is_ok_and(|status| status.success()),
        "cannot make a network namespace for the peers: install unshare and ip and allow user namespaces, or unset E2E_RELOADER and E2E_WAVE"
    );
    let mut again = unshare(r#"ip link set lo up && exec "$@""#);
    again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(ISOLATED, "1").env("E2E_BINARY", binary);
    Err(again.exec()).context("cannot run unshare")
}
