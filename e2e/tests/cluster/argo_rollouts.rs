//! Releases that Argo Rollouts has paused or aborted, and borrowed templates. Each scenario runs against the stand-in,
//! for which the test writes the status, and against the real controller.

use std::sync::LazyLock;
use std::time::Instant;

use e2e::controller::Launch;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::process::Process;
use e2e::real;
use e2e::rollouts::{StandIn, open_rollout_crd, rollout};

struct Argo {
    ns: Namespace,
    stand_in: Option<StandIn>,
}

impl Argo {
    fn stand_in() -> Self {
        let ns = Namespace::new("argo");
        Self { stand_in: Some(StandIn::start(&ns, &open_rollout_crd())), ns }
    }

    fn real() -> Self {
        static REAL: LazyLock<(Cluster, Process)> = LazyLock::new(|| {
            let cluster = Cluster::start();
            let rollouts =
                real::crds("argoproj.io").into_iter().filter(|crd| crd["spec"]["names"]["kind"] == "Rollout");
            // It waits for these at its start. No scenario uses one.
            let companions = ["AnalysisRun", "AnalysisTemplate", "ClusterAnalysisTemplate", "Experiment"]
                .map(|kind| OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", kind) }.crd());
            rollouts.chain(companions).for_each(|crd| cluster.install_crd(&crd));
            let args = ["--leader-elect=false", "--metricsPort=0", "--healthzPort=0"];
            let process = real::spawn(&cluster, "E2E_ARGO_ROLLOUTS", &args);
            (cluster, process)
        });
        Self { ns: REAL.0.namespace("argo"), stand_in: None }
    }

    fn controller(&self) -> Launch {
        self.ns.controller()
    }

    fn rotate(&self, value: &str) {
        self.ns.apply(secret("db", &[("k", value)]));
    }

    fn set_status(&self, status: Value) {
        self.ns.patch("Rollout", "web/status", json!({"status": status}));
    }

    /// Runs a Rollout of two pods. With `borrowed` its template is that of a Deployment, which is opted in too.
    fn run(&self, steps: Value, borrowed: bool) -> Pods {
        self.rotate("1");
        let mut web = rollout("web", 2)
            .auto()
            .uses_secret("db")
            .with(json!({"spec": {"strategy": {"canary": {"steps": steps}}}}));
        if borrowed {
            self.ns.apply(deployment("web", 0).auto().uses_secret("db"));
            let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
            web = web.with(json!({"spec": {"template": null, "workloadRef": reference}}));
        }
        let pods = self.ns.run(web);
        if self.stand_in.is_none() {
            until("the first release", || self.status()["phase"] == "Healthy");
        }
        pods
    }

    fn status(&self) -> Value {
        self.ns.get("Rollout", "web")["status"].take()
    }

    fn await_pause(&self) {
        if self.stand_in.is_some() {
            return self.set_status(json!({"pauseConditions": [{"reason": "CanaryPauseStep"}]}));
        }
        // It misses a write that comes between two of its own, so wait until it has no more to say.
        let mut last = (Value::Null, Instant::now());
        until("the pause", || {
            let status = self.status();
            if status != last.0 {
                last = (status, Instant::now());
            }
            last.0["pauseConditions"][0].is_object() && last.1.elapsed().as_secs() >= 1
        });
    }

    /// As `kubectl argo rollouts abort` does. Gives the stable pods.
    fn abort(&self) -> Pods {
        if self.stand_in.is_some() {
            self.set_status(json!({"abort": true, "pauseConditions": null}));
        } else {
            self.set_status(json!({"abort": true}));
            until("the abort", || self.status()["phase"] == "Degraded");
        }
        self.ns.running("web", 2)
    }
}

fn with_a_pause() -> Value {
    json!([{"setWeight": 10}, {"pause": {}}])
}

fn an_aborted_version_stays_aborted(argo: &Argo, borrowed: bool) {
    let (ns, holder) = (&argo.ns, if borrowed { "Deployment" } else { "Rollout" });
    let first = argo.run(with_a_pause(), borrowed);
    ns.patch(holder, "web", json!({}).pod_annotated("version", "bad"));
    until("the bad version", || first.created_since() > 0);
    argo.await_pause();
    let stable = argo.abort();
    let template = ns.get(holder, "web")["spec"]["template"].take();
    let controller = argo.controller().start();

    argo.rotate("2");
    let restarted = stable.replaced_once(&controller);
    restarted.assert_data("db/k", "2");
    assert!(restarted.pods.iter().all(|pod| pod.annotations["version"] == stable.pods[0].annotations["version"]));
    assert_eq!(ns.get(holder, "web")["spec"]["template"], template);
    assert_eq!(ns.get("Rollout", "web")["status"]["abort"], true);
}

fn a_borrowed_template_gives_one_rollout(argo: &Argo) {
    let pods = argo.run(Value::Null, true);
    let controller = argo.controller().start();
    argo.rotate("2");
    pods.replaced_once(&controller).assert_data("db/k", "2");
    controller.cli(&["status", "--wait"]).ok();
    assert_eq!(controller.writes(), ["rollouts/web"]);
}

#[test]
fn an_aborted_rollout_is_restarted_and_not_stamped() {
    [false, true].into_iter().for_each(|borrowed| an_aborted_version_stays_aborted(&Argo::stand_in(), borrowed));
}

#[test]
fn a_rollout_and_the_deployment_that_it_refers_to_give_one_rollout() {
    a_borrowed_template_gives_one_rollout(&Argo::stand_in());
}

#[test]
fn the_template_of_an_aborted_rollout_is_not_stamped_in_the_deployment_either() {
    let argo = Argo::stand_in();
    let pods = argo.run(with_a_pause(), true);
    argo.ns.annotate("Rollout", "web", AUTO, None);
    argo.abort();
    let controller = argo.controller().start();
    argo.rotate("2");
    controller.state("web", "Held/Aborted");
    argo.set_status(json!({"abort": null}));
    pods.replaced().assert_data("db/k", "2");
}

#[test]
fn a_rollout_that_is_paused_at_a_step_is_held() {
    let argo = Argo::stand_in();
    let pods = argo.run(with_a_pause(), false);
    argo.await_pause();
    let controller = argo.controller().start();
    argo.rotate("2");
    controller.state("web", "Held/Paused");
    argo.set_status(json!({"pauseConditions": null}));
    pods.replaced().assert_data("db/k", "2");
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_argo_rollouts)), ignore = "needs E2E_CRDS and E2E_ARGO_ROLLOUTS")]
fn real_an_aborted_rollout_is_restarted_and_not_stamped() {
    [false, true].into_iter().for_each(|borrowed| an_aborted_version_stays_aborted(&Argo::real(), borrowed));
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_argo_rollouts)), ignore = "needs E2E_CRDS and E2E_ARGO_ROLLOUTS")]
fn real_a_rollout_and_the_deployment_that_it_refers_to_give_one_rollout() {
    a_borrowed_template_gives_one_rollout(&Argo::real());
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_argo_rollouts)), ignore = "needs E2E_CRDS and E2E_ARGO_ROLLOUTS")]
fn real_a_canary_that_is_paused_at_a_step_waits_for_its_promotion() {
    let argo = Argo::real();
    let pods = argo.run(with_a_pause(), false);
    let controller = argo.controller().arg("--rollout-timeout=6s").start();
    argo.rotate("2");
    argo.await_pause();
    controller.state("web", "Held/Paused");
    controller.settle_after("7s");
    assert!(argo.ns.events("web").iter().all(|event| !text(&event["note"]).contains("delete")));

    // As `kubectl argo rollouts promote` does.
    argo.set_status(json!({"pauseConditions": null}));
    pods.replaced_once(&controller).assert_data("db/k", "2");
    controller.cli(&["status", "--wait"]).ok();
    assert_eq!(controller.writes(), ["rollouts/web"]);
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_argo_rollouts)), ignore = "needs E2E_CRDS and E2E_ARGO_ROLLOUTS")]
fn real_aborting_the_canary_of_a_change_keeps_that_change_from_the_stable_pods() {
    let argo = Argo::real();
    argo.run(with_a_pause(), false);
    let controller = argo.controller().start();
    argo.rotate("doubtful");
    argo.await_pause();
    let stable = argo.abort();
    controller.state("web", "Held/Aborted");
    controller.settle();
    stable.assert_data("db/k", "1").assert_kept();

    argo.rotate("good");
    stable.replaced().assert_data("db/k", "good");
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_argo_rollouts)), ignore = "needs E2E_CRDS and E2E_ARGO_ROLLOUTS")]
fn real_a_rollout_is_replaced_once_while_its_deployment_still_runs_pods() {
    let argo = Argo::real();
    argo.ns.apply(secret("db", &[("k", "1")]));
    let lender = argo.ns.run(deployment("lender", 1).auto().uses_secret("db"));
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "lender"});
    let spec = json!({"template": null, "selector": {"matchLabels": {"app": "lender"}}, "workloadRef": reference});
    let web = argo.ns.run(rollout("web", 2).auto().with(json!({"spec": spec})));
    let controller = argo.controller().start();
    argo.rotate("2");
    lender.replaced();
    web.replaced_once(&controller).assert_data("db/k", "2");
    controller.cli(&["status", "--wait"]).ok();
    assert_eq!(controller.writes(), ["deployments/lender"]);
}
