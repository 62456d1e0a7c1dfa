//! The trials of OpenKruise and Knative, whose kinds take the place of a Deployment.

use e2e::prelude::*;

use super::super::stand_in::set;
use super::super::trial::{Step, Trial, step};
use super::{resource, template};

/// Its webhook configurations are empty, so their defaults are written out.
pub fn open_kruise() -> Trial {
    let workload = |kind, name, policy| {
        let labels = json!({"app": name});
        let update = json!({"podUpdatePolicy": policy, "maxUnavailable": 1, "partition": 0});
        let spec = json!({"replicas": 2, "revisionHistoryLimit": 10, "selector": {"matchLabels": labels},
                          "template": template("app", name).with(json!({"metadata": {"labels": labels}})),
                          "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": update}});
        resource("apps.kruise.io/v1beta1", kind, name, spec)
    };
    let webhooks = |kind: &str| {
        let name = format!("kruise-{}-webhook-configuration", kind.to_lowercase());
        object("admissionregistration.k8s.io/v1", &format!("{kind}WebhookConfiguration"), &name)
    };
    Trial {
        groups: &["apps.kruise.io", "policy.kruise.io"],
        args: "--enable-leader-election=false --enable-pprof=false",
        env: &[("POD_NAMESPACE", "default"), ("WEBHOOK_HOST", "localhost"), ("WEBHOOK_CERT_DIR", "/var/run/kruise")],
        settings: vec![webhooks("Mutating"), webhooks("Validating")],
        objects: vec![
            workload("CloneSet", "clones", "ReCreate"),
            workload("StatefulSet", "ordered", "ReCreate"),
            workload("CloneSet", "in-place", "InPlaceIfPossible"),
        ],
        steps: vec![
            step("clones", "clones", 2, "clonesets/clones"),
            step("ordered", "ordered", 2, "statefulsets/ordered"),
            Step { write: None, ..step("in-place", "in-place", 2, "") },
        ],
        ..Trial::default()
    }
}

/// Only the controller runs. Without the autoscaler, an earlier Revision keeps its pod.
pub fn knative() -> Trial {
    let mut settings: Vec<Value> =
        "autoscaler certmanager defaults domain features gc logging network observability tracing"
            .split(' ')
            .map(|name| config_map(&format!("config-{name}"), &[]))
            .collect();
    settings.push(config_map("config-deployment", &[("queue-sidecar-image", "dev.local/queue:1")]));
    let resource =
        |kind, name| resource("serving.knative.dev/v1", kind, name, json!({"template": template("app", name)}));
    Trial {
        groups: &["serving.knative.dev", "autoscaling.internal.knative.dev"],
        companions: vec![
            ("networking.internal.knative.dev/v1alpha1", "Certificate ClusterDomainClaim Ingress ServerlessService"),
            ("caching.internal.knative.dev/v1alpha1", "Image"),
        ],
        env: &[("SYSTEM_NAMESPACE", "default"), ("POD_NAME", "controller"), ("METRICS_DOMAIN", "knative.dev")],
        settings,
        objects: vec![resource("Service", "hello"), resource("Configuration", "bare")],
        steps: vec![
            step("hello", "hello-00001-deployment", 1, "services/hello"),
            step("bare", "bare-00001-deployment", 1, "configurations/bare"),
        ],
        scenario: Some(each_change_makes_one_revision),
        ..Trial::default()
    }
}

fn each_change_makes_one_revision(ns: &Namespace) -> Controller {
    ns.running("bare-00001-deployment", 1);
    ns.running("hello-00001-deployment", 1);
    let controller = ns.controller().arg("--brake-reloads=0").start();
    set(ns, "unrelated", "2");
    controller.settle();
    for name in ["hello", "bare"] {
        set(ns, name, "2");
        ns.running(&format!("{name}-00002-deployment"), 1).assert_data(&format!("{name}/key"), "2");
        // The autoscaler would do this.
        let earlier = format!("{name}-00001-deployment");
        ns.patch("Deployment", &earlier, json!({"spec": {"replicas": 0}}));
        ns.event(name, "Reloaded", "");
    }
    controller.settle();
    assert_eq!(ns.list("Revision").len(), 4);
    assert_eq!(controller.writes(), ["services/hello", "configurations/bare"]);
    controller
}
