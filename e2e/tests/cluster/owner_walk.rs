//! Which owner is the target, and what happens when that cannot be told.

use e2e::identity::Identity;
use e2e::operator::OwnerKind;
use e2e::owners::{prometheus, prometheus_kind};
use e2e::prelude::*;

/// A namespace with the Secret `db`, and a kind that belongs to this test alone.
fn with_kind(hint: &str) -> (Namespace, OwnerKind) {
    let ns = Namespace::new(hint);
    ns.apply(secret("db", &[("token", "old")]));
    let kind = OwnerKind::new(&format!("{}.e2e.test", ns.name), "Widget");
    (ns, kind)
}

fn web() -> Value {
    deployment("web", 1).uses_secret("db")
}

fn rotate(ns: &Namespace) {
    ns.apply(secret("db", &[("token", "new")]));
}

#[test]
fn a_crd_that_is_installed_later_is_picked_up() {
    let (ns, kind) = with_kind("late-crd");
    let controller = ns.controller().mapping("widget.yaml", kind.mapping()).start();
    assert!(!controller.log().contains("ERROR"), "{}", controller.log());

    ns.cluster.operate(kind.clone());
    ns.apply(kind.owning("main", web()).auto());
    let pods = ns.running("web", 1);
    controller.recorded("web");
    rotate(&ns);

    pods.replaced_once(&controller);
    assert_eq!(controller.writes(), ["widgets/main"]);
}

#[test]
fn with_default_scope_a_late_operator_is_served_beside_a_broken_api_service() {
    let ns = Cluster::start().namespace("aggregated");
    let absent = json!({"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
                        "service": {"namespace": ns.name, "name": "absent"}});
    ns.apply(object("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io").with(json!({"spec": absent})));
    until("discovery to fail", || {
        ns.api()
            .attempt(e2e::api::Verb::Get, "/apis/metrics.k8s.io/v1beta1", &Value::Null)
            .is_err_and(|refusal| refusal.code == 503)
    });
    let controller = ns.controller().cluster_wide().start();

    ns.cluster.operate(prometheus_kind());
    ns.apply(secret("db", &[("token", "old")]));
    ns.apply(prometheus("main", 2).auto().with(json!({"spec": {"secrets": ["db"]}})));
    let pods = ns.running("prometheus-main", 2);
    controller.recorded("prometheus-main");
    rotate(&ns);

    pods.replaced_once(&controller);
}

#[test]
fn the_topmost_mapped_owner_is_the_target() {
    fn render_widget(stack: &Value) -> Vec<Value> {
        vec![object(text(&stack["apiVersion"]), "Widget", "inner").with(json!({"spec": stack["spec"]}))]
    }
    let (ns, widget) = with_kind("topmost");
    let stack = OwnerKind { render: render_widget, ..OwnerKind::new(&widget.group, "Stack") };
    ns.cluster.operate(widget.clone());
    ns.cluster.operate(stack.clone());
    ns.apply(stack.owning("outer", web()).auto());
    let pods = ns.running("web", 1);
    let controller =
        ns.controller().mapping("widget.yaml", widget.mapping()).mapping("stack.yaml", stack.mapping()).start();

    rotate(&ns);

    pods.replaced_once(&controller);
    assert_eq!(controller.writes(), ["stacks/outer"]);
}

#[test]
fn an_owner_that_no_rule_matches_fails_and_the_workload_is_left_alone() {
    let (ns, kind) = with_kind("no-rule");
    ns.cluster.operate(kind.clone());
    ns.apply(kind.owning("main", web().auto()));
    ns.running("web", 1);
    let rules = json!({"rules": [{"workload": {"kind": "StatefulSet"}, "path": "$.spec.podAnnotations"}]});
    let controller = ns.controller().mapping("widget.yaml", kind.mapping().with(rules)).start();

    rotate(&ns);

    until("the failure", || controller.metric("operator_reloader_targets", &[r#"reason="NoRule""#]) == 1.0);
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_forbidden_kind_fails_only_its_own_targets_until_it_is_granted() {
    let (ns, kind) = with_kind("forbidden");
    ns.cluster.operate(kind.clone());
    ns.apply(kind.owning("main", web().auto()));
    let pods = ns.running("web", 1);
    let identity = Identity::new(&ns, "partial");
    let groups = ["", "apps", "events.k8s.io", "coordination.k8s.io", "apiextensions.k8s.io"];
    // Neither Widgets nor Jobs.
    identity.grant(json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]));
    let controller = ns.controller().identity(&identity).mapping("widget.yaml", kind.mapping()).spawn();
    controller.settle();

    let_dates_differ();
    rotate(&ns);
    until("the failure", || controller.metric("operator_reloader_targets", &[r#"reason="OwnerUnreadable""#]) == 1.0);
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);

    // No digest could be recorded before the change, so only its date speaks against the pod.
    identity.grant_everything();
    controller.state("main", "Unknown/Unverified");
    ns.apply(secret("db", &[("token", "newest")]));
    pods.replaced_once(&controller);
    assert_eq!(controller.writes(), ["widgets/main"]);
}

#[test]
fn a_malformed_owner_and_a_cycle_of_owners_stop_nothing_else() {
    let (ns, kind) = with_kind("malformed");
    ns.cluster.operate(kind.clone());
    let odd = json!({"spec": {"podAnnotations": "not a map"}, "status": 7});
    ns.apply(kind.owning("odd", deployment("odd", 1).uses_secret("db")).auto().with(odd));
    let [first, second] = ["first", "second"].map(|name| ns.apply(kind.named(name)));
    ns.apply(kind.named("first").owned_by(&second));
    ns.apply(kind.named("second").owned_by(&first));
    ns.run(deployment("cyclic", 1).auto().uses_secret("db").owned_by(&first));
    ns.apply(kind.owning("main", web()).auto());
    let (odd, pods) = (ns.running("odd", 1), ns.running("web", 1));
    let controller = ns.controller().mapping("widget.yaml", kind.mapping()).start();

    rotate(&ns);

    pods.replaced_once(&controller);
    ns.event("odd", "ReloadFail", "");
    odd.assert_kept();
    assert_eq!(ns.get(&format!("Widget.{}", kind.group), "odd")["spec"]["podAnnotations"], "not a map");
}

#[test]
fn a_workload_cannot_borrow_a_cluster_scoped_owner() {
    let (ns, kind) = with_kind("forged");
    let kind = OwnerKind { namespaced: false, ..kind };
    ns.cluster.install_crd(&kind.crd());
    let owner = ns.apply(kind.named("global"));
    ns.run(web().auto().owned_by(&owner));
    let controller =
        ns.controller().cluster_wide().arg(format!("--namespace-selector=kubernetes.io/metadata.name={}", ns.name));
    let controller = controller.mapping("widget.yaml", kind.mapping()).start();

    rotate(&ns);

    until("the refusal", || controller.metric("operator_reloader_targets", &[r#"reason="UntrustedOwner""#]) == 1.0);
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn an_object_past_a_limit_is_refused_alone() {
    let (ns, kind) = with_kind("limits");
    ns.cluster.install_crd(&kind.crd());
    let top = ns.apply(kind.named("level-0"));
    let bottom = (1..40).fold(top, |owner, level| ns.apply(kind.named(&format!("level-{level}")).owned_by(&owner)));
    let names: Vec<_> = (0..10_000).map(|index| format!("name-{index}")).collect();
    ns.apply(deployment("deep", 0).auto().uses_secret("db").owned_by(&bottom));
    ns.apply(deployment("many-names", 0).annotated(RELOAD_SECRET, &names.join(",")));
    ns.apply(deployment("huge-pattern", 0).annotated(RELOAD_SECRET, "((a{100}){100}){100}"));
    let pods = ns.run(web().auto());
    let controller = ns.controller().mapping("widget.yaml", kind.mapping()).start();

    rotate(&ns);

    pods.replaced_once(&controller);
    controller.state("deep", "Failed/LimitExceeded");
    for refused in ["many-names", "huge-pattern"] {
        ns.event(refused, "InvalidAnnotation", RELOAD_SECRET);
    }
    assert_eq!(controller.writes(), ["deployments/web"]);
}
