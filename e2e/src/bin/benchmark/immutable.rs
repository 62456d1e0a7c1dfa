//! An immutable Secret is recreated, so every node that runs one of its pods has to be remembered.

use e2e::bulk::create_all;
use e2e::prelude::*;

use crate::contender::{Contender, only_ours};
use crate::load::{self, user_of};
use crate::results::{Measure, Results};

const WORKLOADS: usize = 1000;
const PODS: usize = 4;

pub fn recreated(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let ns = cluster.namespace_named("busy");
    let shared = secret("shared", &[("token", "same")]).with(json!({"immutable": true}));
    ns.apply(shared.clone());
    eprintln!("Creating {WORKLOADS} Deployments of {PODS} pods");
    let pods: Vec<Value> = (0..WORKLOADS).flat_map(|index| add_workload(&ns, index)).collect();
    create_all(&cluster, "Pod", pods.into_iter().map(|pod| (ns.name.clone(), pod)));

    for ours in only_ours(turns) {
        let running = ours.start(&cluster);
        // A list has a request for each page, and only the first has no token.
        let mut log = cluster.audit(&running.identity.user);
        let mut pod_lists = || {
            let requests = log.read().into_iter().filter(|it| it.resource == "pods" && it.namespace == ns.name);
            requests.filter(|request| !request.uri.contains("continue=")).count()
        };
        results.record(Measure::FirstPodLists, ours, pod_lists() as f64);

        ns.delete("Secret", "shared");
        load::rest();
        ns.apply(shared.clone());
        load::rest();
        load::rest();
        results.record(Measure::ImmutableMemory, ours, running.process.memory_mib("VmHWM"));
    }
    results
}

/// Creates a Deployment and its ReplicaSet, and gives their pods. Each is on a node of its own, the worst case.
fn add_workload(ns: &Namespace, index: usize) -> Vec<Value> {
    let name = format!("app-{index}");
    let deployment = ns.apply(user_of(&name, "shared").with(json!({"spec": {"replicas": PODS}})));
    let template = &deployment["spec"]["template"];
    let spec = json!({"replicas": PODS, "selector": deployment["spec"]["selector"], "template": template});
    let set = object("apps/v1", "ReplicaSet", &format!("{name}-1")).with(json!({"spec": spec}));
    let set = ns.apply(set.with(json!({"metadata": template["metadata"]})).owned_by(&deployment));
    let pod = |at: usize| {
        let node = json!({"spec": {"nodeName": format!("node-{}", index * PODS + at)}});
        object("v1", "Pod", &format!("{name}-1-{at}")).with(template.clone()).with(node).owned_by(&set)
    };
    (0..PODS).map(pod).collect()
}
