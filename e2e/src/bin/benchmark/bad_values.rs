//! How many workloads a bad value leaves with no good pod.

use std::time::Duration;

use e2e::kubelet::{BROKEN, CRASHING, Shape};
use e2e::prelude::*;

use crate::contender::Contender;
use crate::load;
use crate::results::{Measure, Results};

/// Past the two minutes after which ours lets another workload try.
const OBSERVED: Duration = Duration::from_secs(150);

pub struct Case {
    pub title: &'static str,
    /// One letter for each workload of one pod: a Deployment that surges, a StatefulSet, or a Deployment with `Recreate`.
    pub workloads: &'static str,
    shape: Shape,
    good: &'static str,
    bad: &'static str,
}

const fn case(title: &'static str, workloads: &'static str, bad: &'static str) -> Case {
    Case { title, workloads, shape: Shape::Probed, good: "good", bad }
}

pub const CASES: [Case; 6] = [
    case("Exits after 2 s, behind a probe", "DDDDSR", CRASHING),
    Case { shape: Shape::Unprobed, ..case("The same, with no probe", "DDDDSR", CRASHING) },
    case("Runs, and never gets ready", "DDDSSR", BROKEN),
    case("Serves for 8 s, then exits", "DDDSSR", "serving-8"),
    Case { good: "ending-35", ..case("Exits after 2 s; old pods take 35 s to end", "SSSSS", CRASHING) },
    case("Exits after 2 s", "SD", CRASHING),
];

impl Case {
    fn names(&self) -> impl Iterator<Item = (String, char)> {
        self.workloads.chars().enumerate().map(|(index, letter)| (format!("app-{index}"), letter))
    }

    /// Secrets of one name in several namespaces would pass for copies, so each is named after its namespace.
    fn set(&self, ns: &Namespace, value: &str) {
        ns.apply(secret(&ns.name, &[("PASSWORD", value)]));
    }

    fn create(&self, ns: &Namespace) {
        self.set(ns, self.good);
        for (name, letter) in self.names() {
            let workload = match letter {
                'D' => deployment(&name, 1),
                'S' => stateful_set(&name, 1),
                _ => deployment(&name, 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
            };
            ns.apply(load::opted_in(self.shape.of(workload, &ns.name)));
        }
    }

    fn left_with_no_good_pod(&self, ns: &Namespace) -> usize {
        let has_pod_on = |name: &str, value: &str| {
            ns.history(name).iter().any(|pod| !pod.gone && pod.ready && pod.data.values().any(|data| data == value))
        };
        let was_tried = |name: &str| ns.history(name).iter().any(|pod| pod.data.values().any(|data| data == self.bad));
        assert!(self.names().any(|(name, _)| was_tried(&name)), "no pod got the value that {}", self.title);
        self.names().filter(|(name, _)| !has_pod_on(name, self.good)).count()
    }
}

/// Nothing is timed, so the turns run side by side, each on a cluster of its own.
pub fn bad_values(turns: &[Contender]) -> Results {
    Results::side_by_side(turns, |&contender| {
        let (cluster, mut results) = (load::cluster_with_pods(), Results::default());
        let namespaces: Vec<_> =
            (0..CASES.len()).map(|index| cluster.namespace_named(&format!("case-{index}"))).collect();
        let cases = || CASES.iter().zip(&namespaces);
        cases().for_each(|(case, ns)| case.create(ns));
        namespaces.iter().for_each(load::await_rollouts);
        let _running = contender.start_with(&cluster, &cluster.url(), &[]);
        // Wave restarts every workload when it is installed.
        namespaces.iter().for_each(load::await_rollouts);

        cases().for_each(|(case, ns)| case.set(ns, case.bad));
        std::thread::sleep(OBSERVED);
        for (index, (case, ns)) in cases().enumerate() {
            results.record(Measure::BadValue(index), contender, case.left_with_no_good_pod(ns) as f64);
        }
        results
    })
}
