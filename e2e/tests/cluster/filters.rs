//! Namespace and label filters, as labels change under a running controller.

use e2e::prelude::*;

/// A Deployment `name` that uses a Secret `name`.
fn user(ns: &Namespace, name: &str, label: Value) -> Pods {
    ns.apply(secret(name, &[("k", "1")]).with(json!({"metadata": {"labels": label}})));
    ns.run(deployment(name, 1).auto().uses_secret(name))
}

fn label(ns: &Namespace, kind: &str, name: &str, value: Option<&str>) {
    ns.patch(kind, name, json!({"metadata": {"labels": {"reload": value}}}));
}

fn change(ns: &Namespace, name: &str, value: &str) {
    ns.patch("Secret", name, json!({"data": secret(name, &[("k", value)])["data"]}));
}

#[test]
fn the_namespace_selector_follows_labels() {
    let [home, moving, ignored] = ["selector", "moving", "ignored"].map(Namespace::new);
    let select = |ns: &Namespace, on: bool| label(ns, "Namespace", &ns.name, on.then_some(home.name.as_str()));
    let (web, skipped) = (user(&moving, "web", json!({})), user(&ignored, "skipped", json!({})));
    select(&home, true);
    select(&ignored, true);
    // Reloader's chart wraps the selector in literal quotes, and `key:value` is its old syntax.
    let launch = home.controller().cluster_wide().arg(format!("--namespace-selector=\"reload:{}\"", home.name));
    let controller = launch.arg(format!("--namespaces-to-ignore=other,{}", ignored.name)).start();

    change(&moving, "web", "2");
    change(&ignored, "skipped", "2");
    controller.settle();
    select(&moving, true);
    controller.recorded("web");
    controller.settle();
    web.assert_kept();

    change(&moving, "web", "3");
    let web = web.replaced();
    moving.event("web", "Reloaded", "");

    select(&moving, false);
    controller.settle();
    change(&moving, "web", "4");
    controller.settle();
    web.assert_kept();
    skipped.assert_kept();
}

#[test]
fn gaining_or_losing_the_selected_label_is_no_change() {
    let ns = Namespace::new("labels");
    let (web, mut sentinel) = (user(&ns, "web", json!({})), user(&ns, "later", json!({"reload": "yes"})));
    let launch = ns.controller().arg("--resource-label-selector=reload=*").arg("--brake-reloads=0");
    let _controller = launch.arg("--reload-on-create=true").arg("--reload-on-delete=true").start();
    let mut settle = |value| {
        change(&ns, "later", value);
        sentinel = sentinel.gone();
    };

    change(&ns, "web", "2");
    settle("a");
    label(&ns, "Secret", "web", Some("yes"));
    settle("b");
    web.assert_kept();

    change(&ns, "web", "3");
    let web = web.replaced();
    ns.event("web", "Reloaded", "");

    label(&ns, "Secret", "web", None);
    settle("c");
    change(&ns, "web", "4");
    settle("d");
    web.assert_kept();
}

#[test]
fn reloaders_variable_limits_it_to_one_namespace() {
    let [ns, outside] = ["variable", "outside"].map(Namespace::new);
    let (web, other) = (user(&ns, "web", json!({})), user(&outside, "web", json!({})));
    let controller = ns.controller().without("--namespaces").env("KUBERNETES_NAMESPACE", &ns.name).start();
    change(&outside, "web", "2");
    change(&ns, "web", "2");
    web.replaced();
    controller.settle();
    other.assert_kept();
}
