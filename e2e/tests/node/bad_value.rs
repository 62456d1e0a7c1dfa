//! A value that makes real containers exit is stopped at two of six workloads, with the chart's defaults.

use std::collections::BTreeSet;

use e2e::prelude::*;

use crate::{logs, pods, printer, printing, status, uids};

const SCRIPT: &str = r#"echo $PASSWORD; [ $PASSWORD != wrong ] || { sleep 1; exit 3; }; : > /dev/shm/up; sleep 3600"#;

/// Without a probe, a container is ready for as long as it runs, so Kubernetes drops a canary's old pod for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Probed,
    Unprobed,
}

pub fn stop_and_correct(home: &Namespace, ns: &Namespace, readiness: Readiness) {
    let change = |value: &str| ns.apply(secret("db", &[("PASSWORD", value)]));
    change("first");
    // The first two by name would go fully down on a bad value.
    let recreating = deployment("a", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let others = ["c", "d", "e", "f"].map(|name| deployment(name, 1));
    let workloads: Vec<Value> = [recreating, stateful_set("b", 1)].into_iter().chain(others).collect();
    for workload in &workloads {
        let mut workload = printer(workload.clone(), "db").auto();
        let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
        container["command"][2] = SCRIPT.into();
        if readiness == Readiness::Probed {
            let check = json!({"command": ["sh", "-c", "[ -e /dev/shm/up ]"]});
            container["readinessProbe"] = json!({"exec": check, "periodSeconds": 1, "timeoutSeconds": 30});
        }
        ns.apply(workload);
    }
    let names: Vec<&str> = workloads.iter().map(|workload| text(&workload["metadata"]["name"])).collect();
    until("six pods to serve", || serving(ns).len() == 6);
    targets(home, ns, &[("UpToDate", 6)]);
    let before = serving(ns);

    change("wrong");
    let rows = targets(home, ns, &[("PodsFailing", 2), ("Halted", 4)]);
    if readiness == Readiness::Probed {
        assert!(serving(ns).is_superset(&before), "a serving pod was lost");
    }
    for row in &rows {
        let name = text(&row["name"]);
        if row["reason"] == "PodsFailing" {
            assert_eq!(row["state"], "Stalled");
            e2e::user::assert_says(text(&row["message"]), &["exit code 3", "Secret/db", "key PASSWORD"]);
            until("its new pod to print the bad value", || logs(ns, &pods(ns, name)).contains(&json!("wrong\n")));
        } else {
            let kept = uids(&pods(ns, name));
            assert!(kept.is_subset(&before), "{name} got the bad value");
            assert!(!kept.is_disjoint(&serving(ns)), "{name} lost its serving pod");
        }
    }

    change("second");
    for name in names {
        printing(ns, name, "second");
    }
    targets(home, ns, &[("UpToDate", 6)]);

    for workload in &workloads {
        ns.delete(text(&workload["kind"]), text(&workload["metadata"]["name"]));
    }
    until("their pods to end", || ns.list("Pod").is_empty());
}

/// The UIDs of the pods that a Service would send requests to.
fn serving(ns: &Namespace) -> BTreeSet<String> {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let mut pods = ns.list("Pod");
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods.retain(|pod| items(&pod["status"]["conditions"]).iter().any(is_ready));
    uids(&pods)
}

/// Waits until so many of the namespace's targets have each reason, and returns them all.
#[track_caller]
fn targets(home: &Namespace, ns: &Namespace, wanted: &[(&str, usize)]) -> Vec<Value> {
    eventually(&format!("targets with the reasons {wanted:?}"), || {
        let mut rows = status(home);
        rows.retain(|row| row["namespace"] == ns.name);
        let count = |reason: &str| rows.iter().filter(|row| row["reason"] == reason).count();
        if wanted.iter().all(|(reason, many)| count(reason) == *many) { Ok(rows) } else { Err(json!(rows).to_string()) }
    })
}
