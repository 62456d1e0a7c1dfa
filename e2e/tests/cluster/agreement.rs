//! Through random changes, `status`, `explain`, `scan`, the report and the metrics never contradict each other, nor
//! the data that the pods started with. Nor does `scan` call a password safe to revoke while a pod holds it.
//! `AGREEMENT_SEEDS=1..20` tries other seeds.

use std::collections::{BTreeMap, BTreeSet};

use e2e::prelude::*;
use e2e::user::User;

use crate::revocation::as_admin;

const WORKLOADS: [&str; 4] = ["a", "b", "c", "d"];
const SOURCES: [&str; 2] = ["one", "two"];
const STEPS: usize = 14;
const HOLD: &str = "operator-reloader.io/hold";

struct World {
    ns: Namespace,
    random: fastrand::Rng,
    /// What each source holds now.
    values: BTreeMap<&'static str, String>,
}

/// Each workload uses one source.
fn source_of(workload: &str) -> &'static str {
    SOURCES[usize::from(workload > "b")]
}

impl World {
    fn write(&mut self, source: &'static str, value: String) {
        self.ns.apply(secret(source, &[("k", &value)]).labelled("chart", &self.random.u16(..).to_string()));
        self.values.insert(source, value);
    }

    fn act(&mut self, user: &User) -> String {
        let workload = self.random.choice(WORKLOADS).unwrap();
        let source = source_of(workload);
        let action = self
            .random
            .choice(["rotate", "rotate", "relabel", "hold", "release", "delete a pod", "scale", "restart"])
            .unwrap();
        match action {
            "rotate" => {
                let value = self.random.u32(..).to_string();
                self.write(source, value);
            }
            "relabel" => self.write(source, self.values[source].clone()),
            "hold" => self.ns.annotate("Deployment", workload, HOLD, "true"),
            "release" => self.ns.annotate("Deployment", workload, HOLD, None),
            "delete a pod" => {
                if let Some(pod) = self.ns.pods(workload).first() {
                    self.ns.kubectl(&["delete", "pod", &pod.name, "--ignore-not-found", "--wait=false"]).ok();
                }
            }
            "scale" => {
                _ = self.ns.patch("Deployment", workload, json!({"spec": {"replicas": self.random.usize(1..3)}}))
            }
            _ => _ = user.run(&["restart", &format!("deploy/{workload}")]).ok(),
        }
        format!("{action} {workload}")
    }

    /// The pods that exist and started with other data than their source holds, by the kubelet's own record.
    fn stale_pods(&self, workload: &str) -> BTreeSet<String> {
        let (source, listed) = (source_of(workload), self.ns.list("Pod"));
        let mut pods = self.ns.pods(workload);
        pods.retain(|pod| listed.iter().any(|it| it["metadata"]["uid"] == pod.uid));
        pods.retain(|pod| pod.data.get(&format!("{source}/k")).is_some_and(|value| *value != self.values[source]));
        pods.into_iter().map(|pod| pod.name).collect()
    }
}

fn by_name(output: Output) -> BTreeMap<String, Value> {
    let rows: Value = output.ok().parse().expect("JSON");
    items(&rows).iter().map(|row| (text(&row["name"]).to_owned(), row.clone())).collect()
}

/// Holds at any moment, also straight after a change: nothing calls a stale pod's workload fine.
fn assert_no_false_success(world: &World, user: &User, story: &[String]) {
    let (status, scan) = (by_name(user.run(&["status", "-o", "json"])), by_name(user.run(&["scan", "-o", "json"])));
    for workload in WORKLOADS {
        let stale = world.stale_pods(workload);
        let is_called_fine = status[workload]["state"] == "Current" || scan[workload]["verdict"] == "fresh";
        assert!(
            stale.is_empty() || !is_called_fine,
            "{story:?}: {stale:?} are stale\n{}\n{}",
            status[workload],
            scan[workload]
        );
    }
}

/// Once nothing moves, all five give the same answer. They are asked one after another, so it is tried until then.
fn agree(world: &World, controller: &Controller, user: &User) -> Result<(), String> {
    let status = by_name(user.run(&["status", "-o", "json"]));
    if let Some(moving) = status.values().find(|row| row["state"] != "Current" && row["reason"] != "Hold") {
        return Err(format!("still moving: {moving}"));
    }
    let (as_admin, scan) =
        (by_name(controller.cli(&["status", "-o", "json"])), by_name(user.run(&["scan", "-o", "json"])));
    let explained = user.run(&["explain", "deploy", "a", "b", "c", "d"]).ok();
    let explained: Vec<&str> = explained.lines().filter_map(|line| Some(line.strip_prefix("State:")?.trim())).collect();
    let (report, metrics) = (world.ns.list("ReloadReport").remove(0), controller.metrics());
    for (position, workload) in WORKLOADS.into_iter().enumerate() {
        let row = &status[workload];
        let (is_held, state) = (row["state"] == "Held", format!("{} ({})", text(&row["state"]), text(&row["reason"])));
        let names = |list: &Value| items(list).iter().map(|name| text(name).to_owned()).collect::<BTreeSet<_>>();
        let reported = items(&report["status"]["targets"]).iter().find(|it| it["name"] == workload).unwrap();
        let series = format!(r#"name="{workload}",state="Held",reason="Hold""#);
        for (what, agrees) in [
            ("the administrator's status", as_admin[workload] == *row),
            ("explain", explained[position] == state),
            ("the report", reported["reason"] == row["reason"] && reported["stalePods"] == row["stalePods"]),
            (
                "scan",
                (scan[workload]["verdict"] == "stale") == is_held && (is_held || scan[workload]["verdict"] == "fresh"),
            ),
            ("scan's pods", names(&row["stalePods"]).is_subset(&names(&scan[workload]["pods"]))),
            ("the metrics", metrics.contains(&series) == is_held),
            ("the kubelet", world.stale_pods(workload).is_subset(&names(&row["stalePods"]))),
        ] {
            if !agrees {
                return Err(format!("{what} contradicts {row}\nscan: {}", scan[workload]));
            }
        }
    }
    Ok(())
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("AGREEMENT_SEEDS").unwrap_or("1..2".into());
    let (from, to) = seeds.split_once("..").expect("a range like 1..20");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_way_to_ask_gives_one_answer() {
    for seed in seeds() {
        let mut world =
            World { ns: Namespace::new("agreement"), random: fastrand::Rng::with_seed(seed), values: BTreeMap::new() };
        for source in SOURCES {
            world.write(source, "0".into());
        }
        for workload in WORKLOADS {
            let hold = (workload == "a").to_string();
            world.ns.run(deployment(workload, 1).auto().uses_secret(source_of(workload)).annotated(HOLD, &hold));
        }
        let (controller, user) = (world.ns.controller().arg("--brake-reloads=0").start(), User::tenant(&world.ns));
        user.run(&["status", "--wait"]).ok();
        let mut story = vec![format!("seed {seed}")];
        for step in 1..=STEPS {
            story.push(world.act(&user));
            assert_no_false_success(&world, &user, &story);
            if step % 2 == 0 {
                eventually(&format!("agreement after {story:?}"), || agree(&world, &controller, &user));
            }
        }
    }
}

/// One Secret is copied to three namespaces. The last is not opted in, so that only dates speak for it.
#[test]
fn the_gate_opens_once_no_pod_holds_the_old_value_and_never_before() {
    for seed in seeds() {
        let (mut random, all) = (fastrand::Rng::with_seed(seed), ["gate"; 3].map(Namespace::new));
        let (name, mut values) = (format!("db-{}", all[0].name), ["old"; 3]);
        let write = |copy: usize, value: &str, label: u16| {
            let plain = secret(&name, &[("k", value)]);
            all[copy].apply(if copy < 2 { plain.labelled("chart", &label.to_string()) } else { plain });
        };
        for (copy, ns) in all.iter().enumerate() {
            write(copy, "old", 0);
            ns.run(deployment("web", 1).uses_secret(&name).annotated(AUTO, &(copy < 2).to_string()));
        }
        let watched = all.each_ref().map(|ns| ns.name.as_str()).join(",");
        let _controller = all[0].controller().arg(format!("--namespaces={watched}")).start();
        let_dates_differ();
        let scan = |timeout: &str| {
            as_admin(&all[0], &["scan", &format!("secret/{name}"), "-A", "--wait", "--timeout", timeout])
        };
        let old_pods = || {
            let mut old = Vec::new();
            for ns in &all {
                let listed = ns.list("Pod");
                let pods =
                    ns.pods("web").into_iter().filter(|pod| listed.iter().any(|it| it["metadata"]["uid"] == pod.uid));
                old.extend(pods.filter(|pod| pod.data.values().any(|value| value == "old")).map(|pod| pod.name));
            }
            old
        };
        // One copy is rotated at once, one late, and one never while the steps last.
        let mut order = [0, 1, 2];
        random.shuffle(&mut order);
        let (rotations, mut story) = ([0, random.usize(1..STEPS / 2), STEPS], vec![format!("seed {seed}")]);
        for step in 0..STEPS + 3 {
            let due = rotations.iter().position(|due| *due == step);
            let copy = due.map_or(random.usize(..3), |position| order[position]);
            let actions = ["relabel", "hold", "release", "scale", "restart", "restart"];
            let (ns, action) = (&all[copy], if due.is_some() { "rotate" } else { random.choice(actions).unwrap() });
            match action {
                "rotate" | "relabel" => {
                    if action == "rotate" {
                        values[copy] = "new";
                    }
                    write(copy, values[copy], random.u16(1..));
                }
                "hold" => ns.annotate("Deployment", "web", HOLD, "true"),
                "release" => ns.annotate("Deployment", "web", HOLD, None),
                "scale" => _ = ns.patch("Deployment", "web", json!({"spec": {"replicas": random.usize(1..3)}})),
                _ => _ = as_admin(&all[0], &["restart", "deploy/web", "-n", &ns.name, "--force"]).ok(),
            }
            story.push(format!("{action} {copy}"));
            let gate = scan("1s");
            let is_safe = || values == ["new"; 3] && old_pods().is_empty();
            assert!(!gate.status.success() || is_safe(), "{story:?}: {:?} are old\n{}", old_pods(), gate.stdout);
        }
        for ns in &all {
            ns.annotate("Deployment", "web", HOLD, None);
        }
        as_admin(&all[0], &["restart", &format!("secret/{name}"), "-n", &all[2].name]).ok();
        scan("90s").ok();
        assert_eq!(old_pods(), [""; 0], "{story:?}");
    }
}
