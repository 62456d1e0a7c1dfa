//! One table of Reloader's behaviour, run against our binary and against Reloader's own.

mod case;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use case::{Case, Kind, Source};
use e2e::controller::http_get;
use e2e::prelude::*;
use e2e::process::Process;
use e2e::rollouts::{StandIn, open_rollout_crd};
use e2e::wait::{PATIENCE, next_second};
use e2e::{batch, isolation};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Batch {
    flags: Vec<String>,
    /// Flags that Reloader does not have.
    #[serde(default)]
    our_flags: Vec<String>,
    /// A case that reloads under these flags, if the usual one does not.
    sentinel: Option<Case>,
    /// The kinds of source that are watched under these flags, if not both.
    sentinels: Option<Vec<Source>>,
    cases: BTreeMap<String, Case>,
}

fn table() -> BTreeMap<String, Batch> {
    let mut table: BTreeMap<String, Batch> = serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
    for (index, case) in table.values_mut().flat_map(|batch| batch.cases.values_mut()).enumerate() {
        case.id = format!("case{index:03}");
    }
    table
}

#[test]
fn we_reload_as_the_table_says() {
    let wrong = std::thread::scope(|scope| {
        let run = |(name, batch): (String, Batch)| {
            scope.spawn(move || {
                let scene = Scene::set(Namespace::new("compat"), &batch);
                let flags = batch.flags.iter().chain(&batch.our_flags);
                let _controller = flags.fold(scene.namespace.controller(), |launch, flag| launch.arg(flag)).start();
                scene.play(&name, |case| case.reloads)
            })
        };
        let batches: Vec<_> = table().into_iter().map(run).collect();
        batches.into_iter().flat_map(|batch| batch.join().unwrap()).collect::<Vec<_>>()
    });
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[cfg_attr(not(e2e_reloader), ignore = "needs E2E_RELOADER")]
fn reloader_reloads_as_the_table_says() {
    // Reloader listens on port 9090 of every interface.
    if !isolation::is_inside() {
        let mut wrapper = Command::new("unshare");
        wrapper.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
        return isolation::rerun("compat::reloader_reloads_as_the_table_says", &mut wrapper);
    }
    let mut wrong = Vec::new();
    for (name, batch) in table() {
        let scene = Scene::set(Namespace::new("compat"), &batch);
        let _reloader = start_reloader(&scene, &batch.flags);
        wrong.extend(scene.play(&name, |case| case.reloads != case.differs.is_some()));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_difference_is_in_the_migration_guide() {
    let guide = std::fs::read_to_string(e2e::repository().join("docs/migrating.md")).unwrap();
    for difference in table().values().flat_map(|batch| batch.cases.values()).filter_map(|case| case.differs.as_ref()) {
        assert!(guide.contains(&format!("\n| {difference} |")), "docs/migrating.md has no row {difference:?}");
    }
}

fn start_reloader(scene: &Scene, flags: &[String]) -> Process {
    let Namespace { cluster, name } = &scene.namespace;
    let mut command = Command::new(e2e::path_from_env("E2E_RELOADER").unwrap());
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig()).env("KUBERNETES_NAMESPACE", name).args(flags);
    // Its `restartAt` is rounded down, and so spares a pod that was created in the same second.
    next_second();
    let mut reloader = Process::spawn(&mut command, &cluster.logs().join(format!("reloader-{name}.log")));
    until("Reloader to list the sources", || {
        reloader.assert_running();
        let metrics = http_get(9090, "/metrics").unwrap_or_default().1;
        metrics.matches(r#"reloader_events_received_total{event_type="add""#).count() >= scene.sentinels.len()
    });
    // It drops creations and deletions until its workers run.
    scene.reload_sentinels("started");
    reloader
}

/// One batch's workloads, running.
struct Scene<'a> {
    namespace: Namespace,
    cases: &'a BTreeMap<String, Case>,
    sentinels: Vec<Case>,
    _stand_in: StandIn,
}

impl<'a> Scene<'a> {
    fn set(namespace: Namespace, batch: &'a Batch) -> Self {
        let sentinel = |(index, source): (usize, &Source)| {
            let usual = || serde_json::from_value(json!({"on": {AUTO: "true"}})).unwrap();
            let mut sentinel: Case = batch.sentinel.clone().unwrap_or_else(usual);
            (sentinel.id, sentinel.source) = (format!("sentinel{index}"), *source);
            sentinel
        };
        let sources = batch.sentinels.as_deref().unwrap_or(&[Source::ConfigMap, Source::Secret]);
        let sentinels: Vec<_> = sources.iter().enumerate().map(sentinel).collect();
        let _stand_in = StandIn::start(&namespace, &open_rollout_crd());
        batch.cases.values().chain(&sentinels).for_each(|case| case.create(&namespace));
        for case in batch.cases.values().chain(&sentinels) {
            namespace.running(&case.id, case.pods());
            if case.kind == Kind::FinishedJob {
                batch::finish(&namespace, &case.id);
            }
        }
        Self { namespace, cases: &batch.cases, sentinels, _stand_in }
    }

    /// Makes every change, and describes each case that did not get one new set of pods, or none, as expected.
    fn play(&self, batch: &str, reloads: impl Fn(&Case) -> bool) -> Vec<String> {
        let wanted = |case: &Case| if reloads(case) { case.pods().max(1) } else { 0 };
        self.cases.values().for_each(|case| case.change(&self.namespace));
        // Running out of time is no failure yet: the comparison names every case that is behind.
        let started = Instant::now();
        while started.elapsed() < PATIENCE && self.cases.values().any(|case| self.new_pods(case) < wanted(case)) {
            std::thread::sleep(Duration::from_millis(200));
        }
        self.reload_sentinels("finished");
        let judge = |(name, case): (&String, &Case)| {
            let (seen, wanted) = (self.new_pods(case), wanted(case));
            (seen != wanted).then(|| format!("{batch}: {name} ({}): {seen} new pods, not {wanted}", case.id))
        };
        self.cases.iter().filter_map(judge).collect()
    }

    fn new_pods(&self, case: &Case) -> usize {
        let mut workloads = BTreeSet::from([case.id.clone()]);
        if case.pods() == 0 {
            let jobs = self.namespace.list("Job");
            let its_own = jobs.iter().filter(|job| job["metadata"]["ownerReferences"][0]["name"] == case.id);
            workloads.extend(its_own.map(|job| text(&job["metadata"]["name"]).to_owned()));
        }
        workloads.iter().map(|workload| self.namespace.history(workload).len()).sum::<usize>() - case.pods()
    }

    fn reload_sentinels(&self, value: &str) {
        for sentinel in &self.sentinels {
            let pods = self.namespace.running(&sentinel.id, 1);
            sentinel.write(&self.namespace, &[("used", value)]);
            pods.gone();
        }
    }
}
