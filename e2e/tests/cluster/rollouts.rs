//! Argo Rollouts and OpenShift DeploymentConfigs.

use e2e::prelude::*;
use e2e::rollouts::{StandIn, deployment_config, open_rollout_crd, rollout};

fn each_kind_of_rollout_reloads_once(ns: &Namespace, crd: &Value) {
    let _stand_in = StandIn::start(ns, crd);
    ns.apply(secret("db", &[("k", "1")]));
    let user = |name| rollout(name, 2).auto().uses_secret("db");
    ns.apply(user("canary"));
    ns.apply(user("restarted").annotated("reloader.stakater.com/rollout-strategy", "restart"));
    ns.apply(deployment("lender", 0).uses_secret("db"));
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "lender"});
    let spec = json!({"template": null, "selector": {"matchLabels": {"app": "lender"}}, "workloadRef": reference});
    ns.apply(user("borrower").with(json!({"spec": spec})));
    let names = ["canary", "restarted", "borrower"];
    let (pods, before) =
        (names.map(|name| ns.running(name, 2)), names.map(|name| ns.get("Rollout", name)["spec"].take()));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    let pods = pods.map(|pods| pods.replaced());
    for name in names {
        controller.state(name, "Current");
    }
    controller.settle();
    pods.iter().for_each(|pods| pods.assert_data("db/k", "2").assert_kept());

    let [canary, restarted, borrower] = names.map(|name| ns.get("Rollout", name)["spec"].take());
    let unstamped = canary.with(json!({"template": {"metadata": {"annotations": null}}}));
    let [restarted, borrower] = [restarted, borrower].map(|spec| spec.with(json!({"restartAt": null})));
    assert_eq!([unstamped, restarted, borrower], before);
    assert_eq!(ns.get("Deployment", "lender")["metadata"]["generation"], 1);
}

#[test]
fn rollouts_reload_by_template_by_restart_and_through_a_workload_ref() {
    each_kind_of_rollout_reloads_once(&Namespace::new("rollouts"), &open_rollout_crd());
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn rollouts_reload_under_their_real_crd() {
    let crd = e2e::real::crds("argoproj.io").into_iter().find(|crd| crd["spec"]["names"]["kind"] == "Rollout").unwrap();
    each_kind_of_rollout_reloads_once(&Cluster::start().namespace("rollouts"), &crd);
}

#[test]
fn a_deployment_config_reloads_unless_openshift_is_off() {
    let ns = Namespace::new("openshift");
    let _stand_in = StandIn::start(&ns, &open_rollout_crd());
    ns.apply(config_map("app", &[("k", "1")]));
    let web = ns.run(deployment_config("web", 2).auto().uses_config_map("app"));
    let controller = ns.controller().start();

    ns.apply(config_map("app", &[("k", "2")]));
    let web = web.replaced();
    ns.event("web", "Reloaded", "");

    let controller = controller.stop().arg("--is-openshift=false").start();
    ns.apply(config_map("app", &[("k", "3")]));
    controller.settle();
    web.assert_data("app/k", "2").assert_kept();
}
