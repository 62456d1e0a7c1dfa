//! A StatefulSet's pods recover, and no rollout takes the last that is ready.

use e2e::kubelet::BROKEN;
use e2e::prelude::*;

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password)]));
}

fn database(hint: &str) -> (Namespace, Pods) {
    let ns = Namespace::new(hint);
    rotate(&ns, "old");
    let pods = ns.run(stateful_set("db", 3).auto().uses_secret("db"));
    (ns, pods)
}

fn evicted(controller: &Controller) -> Vec<String> {
    controller.writes().into_iter().filter(|write| write.starts_with("pods")).collect()
}

#[test]
fn pods_that_a_revoked_password_has_left_unready_are_replaced_from_the_lowest_ordinal() {
    let (ns, pods) = database("revoked");
    let controller = ns.controller().start();
    pods.pods.iter().for_each(|pod| ns.set_ready(&pod.name, false));

    rotate(&ns, "new");
    pods.replaced().assert_data("db/password", "new").stay_current(&controller);
    assert_eq!(evicted(&controller), ["pods/eviction/db-0", "pods/eviction/db-1", "pods/eviction/db-2"]);
}

#[test]
fn a_corrected_value_replaces_the_pod_that_the_bad_one_left_unready() {
    let (ns, pods) = database("corrected");
    let controller = ns.controller().start();
    rotate(&ns, BROKEN);
    until("a pod on that value", || ns.pods("db").iter().any(|pod| pod.data.values().any(|value| value == BROKEN)));

    rotate(&ns, "corrected");
    pods.gone().assert_data("db/password", "corrected").stay_current(&controller);
    assert_eq!((pods.created_since(), evicted(&controller)), (4, vec!["pods/eviction/db-2".to_owned()]));
}

#[test]
fn where_a_budget_forbids_that_eviction_the_message_has_the_command() {
    let (ns, pods) = database("blocked-budget");
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "db"}}});
    ns.apply(object("policy/v1", "PodDisruptionBudget", "db").with(json!({"spec": spec})));
    let controller = ns.controller().start();
    ns.set_ready("db-1", false);

    rotate(&ns, "new");
    let message = controller.state("db", "Held/DisruptionBudget")["message"].take();
    e2e::user::assert_says(text(&message), &[&format!("kubectl delete pod -n {} db-1", ns.name)]);
    pods.assert_kept();
    ns.delete("Pod", "db-1");
    ns.running_with("db", 3, "db/password", "new");
}
