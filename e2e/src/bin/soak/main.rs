//! `cargo soak`: rotates Secrets through fault after fault, and counts lost and spare restarts from the pods.

mod bad_values;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use e2e::fleet::{Fleet, Tally, Trouble};
use e2e::prelude::*;

const DENIED: Trouble = Trouble::Denied(Duration::from_secs(2));
/// The first fifth of the rounds.
const FATAL: &[Trouble] = &[Trouble::Kill, Trouble::Failover];
/// The rest, which one process lives through, so that its memory means something.
const SURVIVABLE: &[Trouble] =
    &[Trouble::Conflicts, Trouble::BadNetwork, DENIED, Trouble::Conflicts, Trouble::ApiServerRestart];
/// How far the memory may rise between the second and the last quarter of that process's life.
const FLAT: f64 = 1.10;

/// A rotation is one new value of one Secret. A round rotates every Secret while one fault is injected.
#[derive(Parser)]
struct Args {
    /// Rotations in all
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    rotations: u32,
    /// Secrets, and so rotations in each round
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
    secrets: u32,
    /// Deployments on each Secret
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    deployments: u32,
}

fn main() -> ExitCode {
    let Args { rotations, secrets, deployments } = Args::parse();
    let rounds = rotations.div_ceil(secrets) as usize;
    if rounds < 5 || secrets * deployments < 6 {
        eprintln!("every fault needs at least 5 rounds and 6 Deployments: raise --rotations or --deployments");
        return ExitCode::FAILURE;
    }
    let cluster = Cluster::start();
    println!("{rounds} rounds of {secrets} rotations; logs are in {}", cluster.logs().display());
    let mut groups = bad_values::groups(&cluster);
    let home = cluster.namespace("soak");
    let watched: Vec<_> =
        groups.iter().flat_map(|group| &group.namespaces).chain([&home]).map(|ns| &*ns.name).collect();
    let launch = home.controller().without("--canary-soak").arg(format!("--namespaces={}", watched.join(",")));
    let mut fleet = Fleet::start_with(launch, secrets as usize, deployments as usize);
    let troubles = FATAL.iter().cycle().take(rounds / 5).chain(SURVIVABLE.iter().cycle()).take(rounds);

    let (mut total, mut memory) = (Tally::default(), Vec::new());
    for (round, trouble) in troubles.enumerate() {
        let started = Instant::now();
        groups.iter_mut().for_each(|group| group.step(*trouble));
        let Tally { lost, spare } = fleet.rotate_through(*trouble);
        total = Tally { lost: total.lost + lost, spare };
        memory.push(fleet.controller.process.memory_mib("VmRSS"));
        let (trouble, seconds) = (format!("{trouble:?}"), started.elapsed().as_secs_f64());
        println!("{:>4}  {trouble:<17} {seconds:>5.1} s  {:>5.1} MiB  {total:?}", round + 1, memory[round]);
    }

    let life = &memory[rounds / 5..];
    let quarter = life.len() / 4;
    let [early, late] = [&life[quarter..2 * quarter], &life[life.len() - quarter..]]
        .map(|part| part.iter().sum::<f64>() / quarter as f64);
    let done = rounds * secrets as usize;
    println!("{done} rotations: {} lost, {} spare; memory {early:.1} MiB, then {late:.1} MiB", total.lost, total.spare);
    println!("Kubernetes made {} pods twice from one template while its API server restarted", fleet.twins);
    let mut are_bad_values_contained = true;
    for group in &mut groups {
        group.finish();
        let Tally { lost, spare } = group.tally;
        let (name, cycles, down) = (&group.namespaces[0].name, group.cycles, group.most_down);
        println!(
            "{name}: {cycles} bad values, corrected: {lost} lost, {spare} spare; at most {down} left with no good pod"
        );
        are_bad_values_contained &= group.tally == Tally::default() && down <= 1;
    }
    if total == Tally::default() && are_bad_values_contained && late <= early * FLAT {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
