//! Workloads that share a password, which turns bad and is corrected again and again while the faults go on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use e2e::fleet::{LOST_AFTER, Tally, Trouble};
use e2e::kubelet::{BROKEN, CRASHING, Pod, Shape};
use e2e::prelude::*;

/// Long enough for a canary to fail, and for anything that would wrongly follow it.
const BAD_FOR: Duration = Duration::from_secs(45);

/// The users of one Secret, or of its copies. A bad value may leave one of them without a good pod.
pub struct Group {
    secret: &'static str,
    pub namespaces: Vec<Namespace>,
    /// The workloads of each namespace, of one pod each.
    names: Vec<String>,
    bad_values: &'static [&'static str],
    phase: Phase,
    /// Bad values so far.
    pub cycles: usize,
    pub tally: Tally,
    /// The most workloads that one bad value left without a good pod.
    pub most_down: usize,
}

/// The life of one value.
struct Phase {
    value: String,
    is_bad: bool,
    began: Instant,
    /// How many pods each workload had ever had by then.
    pods_before: Vec<usize>,
    /// Kubernetes can create a pod twice while its API server restarts.
    may_have_twins: bool,
}

/// Mixed workloads with probes and without, and a single database in each of four namespaces.
pub fn groups(cluster: &Cluster) -> Vec<Group> {
    let recreated = deployment("recreated", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let mixed =
        [deployment("api", 1), deployment("cart", 1), stateful_set("db", 1), stateful_set("queue", 1), recreated];
    let namespaces = |hint, count| (0..count).map(|_| cluster.namespace(hint)).collect();
    vec![
        Group::new("probed", namespaces("probed", 1), &mixed, Shape::Probed, &[BROKEN, "serving-8", CRASHING]),
        Group::new("unprobed", namespaces("unprobed", 1), &mixed, Shape::Unprobed, &[CRASHING, "exiting-2"]),
        Group::new(
            "copied",
            namespaces("copy", 4),
            &[stateful_set("db", 1)],
            Shape::Probed,
            &[CRASHING, BROKEN, "serving-8"],
        ),
    ]
}

impl Group {
    fn new(
        secret: &'static str,
        namespaces: Vec<Namespace>,
        workloads: &[Value],
        shape: Shape,
        bad_values: &'static [&'static str],
    ) -> Self {
        let names = workloads.iter().map(|workload| text(&workload["metadata"]["name"]).to_owned()).collect();
        let phase = Phase::new(good_value(0), false, Vec::new());
        let mut group =
            Self { secret, namespaces, names, bad_values, phase, cycles: 0, tally: Tally::default(), most_down: 0 };
        group.begin(good_value(0), false);
        for ns in &group.namespaces {
            for workload in workloads {
                ns.run(shape.of(workload.clone().auto(), secret));
            }
        }
        group
    }

    /// Moves on to the next value if it is time. Call it before each round, so that its trouble meets the trial.
    pub fn step(&mut self, trouble: Trouble) {
        if self.advance() {
            let value = self.bad_values[self.cycles % self.bad_values.len()];
            self.count_pods();
            self.cycles += 1;
            self.begin(value.into(), true);
        }
        self.phase.may_have_twins |= trouble == Trouble::ApiServerRestart;
    }

    /// Sees the last bad value corrected.
    pub fn finish(&mut self) {
        while !self.advance() {
            std::thread::sleep(Duration::from_millis(200));
        }
        self.count_pods();
    }

    /// Corrects a bad value that has had its time. Says whether the good one has arrived everywhere, or is lost.
    fn advance(&mut self) -> bool {
        let age = self.phase.began.elapsed();
        if !self.phase.is_bad {
            return self.lacking(&self.phase.value) == 0 || age > LOST_AFTER;
        }
        if age > BAD_FOR {
            self.most_down = self.most_down.max(self.lacking(&good_value(self.cycles - 1)));
            self.count_pods();
            self.begin(good_value(self.cycles), false);
        }
        false
    }

    fn begin(&mut self, value: String, is_bad: bool) {
        self.phase = Phase::new(value, is_bad, self.histories().map(|history| history.len()).collect());
        for ns in &self.namespaces {
            ns.apply(secret(self.secret, &[("PASSWORD", &self.phase.value)]));
        }
    }

    /// A value may cost each workload one new pod. A good one must reach all, and a bad one must have been tried.
    fn count_pods(&mut self) {
        let mut created = Vec::new();
        for (history, before) in self.histories().zip(&self.phase.pods_before) {
            let new = &history[*before..];
            let stamps: HashSet<_> = new.iter().map(|pod| pod.annotations[STAMP].as_str()).collect();
            created.push(if self.phase.may_have_twins { stamps.len() } else { new.len() });
        }
        self.tally.spare += created.iter().map(|pods| pods.saturating_sub(1)).sum::<usize>();
        self.tally.lost += if self.phase.is_bad {
            usize::from(created.iter().all(|pods| *pods == 0))
        } else {
            self.lacking(&self.phase.value)
        };
    }

    /// The workloads with no ready pod on this value.
    fn lacking(&self, value: &str) -> usize {
        let serves = |pod: &Pod| !pod.gone && pod.ready && pod.data.values().any(|data| data == value);
        self.histories().filter(|history| !history.iter().any(serves)).count()
    }

    fn histories(&self) -> impl Iterator<Item = Vec<Pod>> {
        self.namespaces.iter().flat_map(|ns| self.names.iter().map(|name| ns.history(name)))
    }
}

impl Phase {
    fn new(value: String, is_bad: bool, pods_before: Vec<usize>) -> Self {
        Self { value, is_bad, began: Instant::now(), pods_before, may_have_twins: false }
    }
}

fn good_value(cycle: usize) -> String {
    format!("good{cycle}")
}
