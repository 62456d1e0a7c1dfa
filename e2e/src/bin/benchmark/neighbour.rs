//! What noisy tenants cost the controller, and a neighbour.

use std::process::Command;
use std::time::Duration;

use e2e::noisy::{self, DeadWebhook};
use e2e::prelude::*;

use crate::contender::{Contender, Running, only_ours};
use crate::load::{self, Patches, random_secret, rotate, user_of};
use crate::results::{Measure, Results, Summary};

const CHANGES: usize = 25;
const BEHIND_WEBHOOK: usize = 40;
const CAP_BYTES: usize = 64 << 20;

fn names(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |index| format!("{prefix}-{index}"))
}

/// Deployments that each have a Secret of their own name.
fn add_workloads(ns: &Namespace, prefix: &str, count: usize) {
    noisy::create(ns, "Secret", names(prefix, count).map(|name| random_secret(&name, 16)));
    noisy::create(ns, "Deployment", names(prefix, count).map(|name| user_of(&name, &name)));
}

/// The seconds from a change to its patch, for each of the neighbour's workloads with this prefix.
fn changes(ns: &Namespace, running: &mut Running, prefix: &str) -> Summary {
    let change = |name: String| {
        std::thread::sleep(Duration::from_millis(500));
        running.process.assert_running();
        let mut patches = Patches::by(&ns.cluster, &running.identity.user);
        let started = rotate(&ns.cluster, [(ns.name.as_str(), name.as_str())]);
        patches.seconds_until(started, &name, 1)
    };
    Summary::of(&names(prefix, CHANGES).map(change).collect::<Vec<_>>()).expect("some changes")
}

/// Compares the controller with itself, so no peer runs. Each run needs a cluster that is quiet at first.
pub fn noisy(turns: &[Contender]) -> Results {
    let mut results = Results::default();
    for ours in only_ours(turns) {
        let cluster = load::cluster();
        let [calm, keys, patterns, greedy, wide, orphans, slow] =
            ["calm", "keys", "patterns", "greedy", "wide", "orphans", "slow"].map(|name| cluster.namespace_named(name));
        ["before", "during"].into_iter().for_each(|prefix| add_workloads(&calm, prefix, CHANGES));
        let mut running = ours.start(&cluster);
        // Past this, an allocation fails and the process aborts.
        Command::new("prlimit")
            .args([format!("--pid={}", running.process.id()), format!("--data={CAP_BYTES}")])
            .run()
            .ok();
        results.record(Measure::QuietNeighbour, ours, changes(&calm, &mut running, "before").median);

        add_workloads(&slow, "slow", BEHIND_WEBHOOK);
        let _webhook = DeadWebhook::new(&slow, &running.identity, "slow-0");
        patterns.apply(random_secret("any", 16));
        noisy::many_secrets(&greedy);
        noisy::wide_secret(&wide);
        noisy::long_keys(&keys);
        noisy::huge_patterns(&patterns, "patterns", 1000);
        noisy::invented_owners(&orphans, 150);
        let mut patches = Patches::by(&cluster, &running.identity.user);
        let slow_names: Vec<_> = names("slow", BEHIND_WEBHOOK).collect();
        rotate(&cluster, slow_names.iter().map(|name| ("slow", name.as_str())));
        noisy::greedy_workloads(&greedy);

        let during = std::thread::scope(|scope| {
            scope.spawn(|| {
                // A change from before a workload's first record restarts nothing, so this goes on until none is left.
                for (ns, secret, prefix, count) in [("wide", "wide", "wide-", 100), ("greedy", "many-0", "greedy-", 30)]
                {
                    until("the noisy tenants' own reloads", || {
                        rotate(&cluster, [(ns, secret)]);
                        std::thread::sleep(Duration::from_secs(3));
                        patches.times(prefix).len() == count
                    });
                }
            });
            changes(&calm, &mut running, "during")
        });
        patches.seconds_until(jiff::Timestamp::now(), "slow-", BEHIND_WEBHOOK);
        load::rest();
        running.process.assert_running();
        results.record(Measure::NoisyNeighbour, ours, during.median);
        results.record(Measure::NoisySlowest, ours, during.most);
        results.record(Measure::NoisyMemory, ours, running.process.memory_mib("VmHWM"));
    }
    results
}
