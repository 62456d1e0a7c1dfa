//! With the chart's defaults, a bad value costs at most one workload its pods, and a good one is not kept waiting.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use e2e::kubelet::{BROKEN, CRASHING, Shape};
use e2e::prelude::*;
use e2e::wait::within;

use crate::journal::Journal;
use crate::release::Release;
use crate::{SLOW, app_status, is_serving, node, pods, printing, set_password, spawn, uids};

/// A bad value, and what it may do.
struct Case {
    namespace: &'static str,
    /// Each has one pod. D is a Deployment that surges, R one that uses `Recreate`, and S a StatefulSet.
    workloads: &'static str,
    shape: Shape,
    before: Option<&'static str>,
    value: &'static str,
    /// How many workloads get the value, and how many of those may lose their pod.
    tries: usize,
    losses: usize,
}

const PROBED: Case =
    Case { namespace: "", workloads: "", shape: Shape::Probed, before: None, value: CRASHING, tries: 1, losses: 0 };

const CASES: [Case; 8] = [
    Case { namespace: "crashes", workloads: "RSDDDD", tries: 2, ..PROBED },
    Case { namespace: "crashes-unprobed", workloads: "RSDDDD", shape: Shape::Unprobed, losses: 1, ..PROBED },
    Case { namespace: "never-ready", workloads: "RSSDDD", value: BROKEN, tries: 2, ..PROBED },
    Case { namespace: "serves-first", workloads: "RSSDDD", value: "serving-8", losses: 1, ..PROBED },
    Case { namespace: "ends-slowly", workloads: "SSSSS", before: Some("ending-35"), losses: 1, ..PROBED },
    Case { namespace: "pair", workloads: "SD", ..PROBED },
    Case { namespace: "sidecar-crashes", workloads: "SD", shape: Shape::ProbedSidecar, ..PROBED },
    Case {
        namespace: "sidecar-completes",
        workloads: "SDD",
        shape: Shape::UnprobedSidecar,
        value: "exiting-2",
        losses: 1,
        ..PROBED
    },
];

#[test]
#[ignore = "needs root, containerd and buildah"]
fn a_bad_value_costs_one_workload_at_most_and_a_good_one_reaches_all() {
    node::run(|cluster| {
        let release = &Release::install(cluster, json!({}));
        // This one is timed, so it has the node to itself.
        a_good_value_arrives_soon(release);
        std::thread::scope(|scope| {
            spawn(scope, "slow-start", || a_slow_start_raises_no_alarm(release));
            for case in &CASES {
                spawn(scope, case.namespace, || stop_and_correct(release, case));
            }
        });
    });
}

fn a_good_value_arrives_soon(release: &Release) {
    let (ns, names) = deploy(release, &Case { namespace: "good", workloads: "RSSDDD", ..PROBED });
    let took = deliver(release, &ns, &names, "second");
    println!("a good value reached six workloads in {took:.1?}");
    assert!(took <= Duration::from_secs(35), "a good value took {took:?}");
}

fn a_slow_start_raises_no_alarm(release: &Release) {
    let (ns, names) = deploy(release, &Case { namespace: "slow-start", workloads: "RSD", ..PROBED });
    deliver(release, &ns, &names, "starting-40");
    for name in &names {
        ns.event(name, "Reloaded", "");
        let warnings = Vec::from_iter(ns.events(name).into_iter().filter(|event| event["type"] == "Warning"));
        assert!(warnings.is_empty(), "{}", json!(warnings));
    }
}

fn stop_and_correct(release: &Release, case: &Case) {
    let (ns, names) = deploy(release, case);
    let before = uids(&ns.list("Pod"));
    set_password(&ns, case.value);
    let rows = within(SLOW, "the value to be stopped", || stopped(release, &ns, case, &before));
    for row in rows.iter().filter(|row| row["state"] != "Held" && case.value != BROKEN) {
        assert_eq!((text(&row["state"]), text(&row["reason"])), ("Stalled", "PodsFailing"), "{row}");
        e2e::user::assert_says(text(&row["message"]), &["Secret/db", "PASSWORD"]);
    }
    let took = deliver(release, &ns, &names, &format!("corrected-{}", case.namespace));
    println!("{}: the corrected value reached every workload in {took:.1?}", case.namespace);
}

/// The targets, once all but the canaries are held. Each call asserts that the value has cost no more than it may.
fn stopped(release: &Release, ns: &Namespace, case: &Case, before: &BTreeSet<String>) -> Result<Vec<Value>, String> {
    let is_old = |pod: &Value| before.contains(text(&pod["metadata"]["uid"]));
    let (old, new): (Vec<Value>, Vec<Value>) = ns.list("Pod").into_iter().partition(is_old);
    let lost = before.len() - old.iter().filter(|pod| is_serving(pod)).count();
    assert!(lost <= case.losses, "{lost} workloads lost their pod: {}", json!(release.targets(ns)));
    assert!(new.len() <= case.tries, "{} workloads got the value: {}", new.len(), json!(release.targets(ns)));

    // A container without a probe is ready at each restart, and the halt must outlast that.
    let has_shown_itself = |pod: &&Value| match case.value {
        BROKEN => app_status(pod)["started"] == true,
        _ => app_status(pod)["restartCount"].as_u64() >= Some(3),
    };
    if new.iter().filter(has_shown_itself).count() < case.tries {
        return Err(format!("the new pods show {}", Value::from_iter(new.iter().map(|pod| app_status(pod).clone()))));
    }
    let (rows, reason) = (release.targets(ns), if case.value == BROKEN { "Unproven" } else { "Halted" });
    let held = rows.iter().filter(|row| row["state"] == "Held" && row["reason"] == reason).count();
    if held == before.len() - case.tries { Ok(rows) } else { Err(json!(rows).to_string()) }
}

/// Starts the workloads, and returns their names. Those that have most to lose come first by name.
fn deploy(release: &Release, case: &Case) -> (Namespace, Vec<String>) {
    let ns = node::namespace(&release.home.cluster, case.namespace);
    // Namespaces whose Secrets make the same change would share one trial.
    let before = case.before.unwrap_or(case.namespace);
    set_password(&ns, before);
    let mut names = Vec::new();
    for (kind, name) in case.workloads.chars().zip('a'..) {
        let name = name.to_string();
        let workload = match kind {
            'D' => deployment(&name, 1),
            'R' => deployment(&name, 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
            _ => stateful_set(&name, 1),
        };
        ns.apply(case.shape.of(workload, "db").auto());
        names.push(name);
    }
    for name in &names {
        printing(&ns, name, before);
    }
    release.await_current(&ns, names.len());
    (ns, names)
}

/// Writes a good value, and says how long it took to serve everywhere. No workload may get two new pods for it.
fn deliver(release: &Release, ns: &Namespace, names: &[String], value: &str) -> Duration {
    let journal = Journal::start(ns);
    let before = Vec::from_iter(names.iter().map(|name| uids(&pods(ns, name))));
    let started = Instant::now();
    set_password(ns, value);
    for name in names {
        printing(ns, name, value);
    }
    let took = started.elapsed();
    release.await_current(ns, names.len());
    for (name, before) in names.iter().zip(before) {
        assert!(journal.pods(name).difference(&before).count() <= 1, "{name} was replaced twice for {value}");
    }
    took
}
