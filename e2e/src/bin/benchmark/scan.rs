//! What `scan -A` costs on a large cluster with no controller.

use std::io::{BufRead, BufReader};
use std::time::Instant;

use e2e::bulk::create_all;
use e2e::prelude::*;

use crate::contender::{Contender, only_ours};
use crate::load::{self, create_namespaces, random_secret, rotate};
use crate::results::{Measure, Results};

const WORKLOADS: usize = 1000;
const SECRETS: usize = 10_000;
const ROTATED: usize = 100;

pub fn scan(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let namespaces = create_namespaces(&cluster, 100);
    let home = |index: usize| namespaces[index % namespaces.len()].clone();
    let source = |index| format!("secret-{index}");
    eprintln!("Creating {SECRETS} Secrets, and {WORKLOADS} StatefulSets of two pods");
    create_all(&cluster, "Secret", (0..SECRETS).map(|index| (home(index), random_secret(&source(index), 10 * 1024))));
    let pods = (0..WORKLOADS).flat_map(|index| {
        let set = stateful_set(&format!("app-{index}"), 2).uses_secret(&source(index));
        let set = cluster.api().apply(&home(index), &set);
        let template = set["spec"]["template"].clone().with(json!({"spec": {"nodeName": "node"}}));
        [0, 1].map(|at| {
            (home(index), object("v1", "Pod", &format!("app-{index}-{at}")).with(template.clone()).owned_by(&set))
        })
    });
    create_all(&cluster, "Pod", pods.collect::<Vec<_>>());
    load::rest();
    let rotated: Vec<_> = (0..ROTATED).map(|index| (home(index), source(index))).collect();
    rotate(&cluster, rotated.iter().map(|(namespace, name)| (namespace.as_str(), name.as_str())));
    for ours in only_ours(turns) {
        load::rest();
        let (seconds, mib, rows) = measure(&cluster);
        let likely = items(&rows).iter().filter(|row| row["verdict"] == "likely").count();
        assert_eq!((items(&rows).len(), likely), (WORKLOADS, ROTATED), "the rows, and those that are likely");
        results.record(Measure::ScanTime, ours, seconds);
        results.record(Measure::ScanMemory, ours, mib);
    }
    results
}

/// The output is larger than a pipe holds, so the process is still there to be measured when its first byte comes.
fn measure(cluster: &Cluster) -> (f64, f64, Value) {
    let mut command = e2e::controller::command();
    command.args(["scan", "-A", "-o", "json"]).env("KUBECONFIG", cluster.kubeconfig());
    let started = Instant::now();
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().expect("start the scan");
    let mut output = BufReader::new(child.stdout.take().expect("its output"));
    output.fill_buf().expect("read its output");
    let (seconds, mib) = (started.elapsed().as_secs_f64(), e2e::process::memory_mib(child.id(), "VmHWM"));
    let rows = serde_json::from_reader(output).expect("JSON");
    assert!(child.wait().expect("its end").success());
    (seconds, mib, rows)
}
