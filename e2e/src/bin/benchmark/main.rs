//! `cargo benchmark`: the release binary on the real control plane, beside Reloader and beside bare patches.

mod chart;
mod contender;
mod footprint;
mod immutable;
mod load;
mod neighbour;
mod report;
mod results;
mod scan;
mod speed;

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use e2e::tools;

use contender::{Contender, PEERS};
use results::Results;

/// Set in the copy of this program that runs inside the network namespace.
const ISOLATED: &str = "E2E_BENCHMARK_ISOLATED";

/// Rows that share a cluster.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Rows {
    /// One Secret with 200 Deployments, and an unrelated change during that
    FanOut,
    /// The same with two pods each, until every reload is done
    Rollouts,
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
    /// 100,000 Secrets, 10,000 workloads and 1,000 owners, beside a tenth of that, and a restart there
    Scale,
    /// A neighbour's reload, and peak memory, beside every hostile input at once
    Noisy,
    /// `scan -A` of 1,000 workloads and 10,000 Secrets
    Scan,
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
    /// Write the table and the chart of docs/performance.md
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
    let chosen = |rows: &&Rows| args.runs > 0 && (args.rows.is_empty() || args.rows.contains(rows));
    for rows in Rows::value_variants().iter().filter(chosen) {
        let measure = match rows {
            Rows::FanOut => speed::fan_out,
            Rows::Rollouts => speed::rollouts,
            Rows::Namespaces => speed::many_namespaces,
            Rows::Single => speed::single_change,
            Rows::Memory => footprint::memory,
            Rows::Idle => footprint::idle,
            Rows::Shared => speed::shared_source,
            Rows::Unused => footprint::unused,
            Rows::Immutable => immutable::recreated,
            Rows::Scale => footprint::scale,
            Rows::Noisy => neighbour::noisy,
            Rows::Scan => scan::scan,
        };
        let turns: Vec<_> = contenders.iter().copied().cycle().take(contenders.len() * args.runs).collect();
        results.update(measure(&turns))?;
    }
    println!("{}", report::table(&results));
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
