//! A pod uses what its own template named, whatever the workload's template says by now.

use e2e::kubelet::BROKEN;
use e2e::prelude::*;
use e2e::wait::next_second;

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("value", value)]));
}

fn with_image(mut workload: Value, image: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    workload
}

#[test]
fn a_change_during_a_deploy_that_is_undone_reaches_the_pods_that_stayed() {
    let ns = Namespace::new("undone-deploy");
    set(&ns, "first", "old");
    set(&ns, "second", "old");
    let pods = ns.run(deployment("web", 2).auto().uses_secret("first"));
    let controller = ns.controller().start();
    ns.apply(with_image(deployment("web", 2).auto().uses_secret("second"), BROKEN));
    until("the pod that cannot start", || pods.created_since() == 1);
    controller.settle();

    set(&ns, "first", "new");
    controller.settle();
    assert_eq!((pods.left(), controller.writes()), (2, vec![]), "no stamp goes into the deploy");
    ns.kubectl(&["rollout", "undo", "deployment/web"]).ok();

    ns.running_with("web", 2, "first/value", "new").stay_current(&controller);
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn the_source_of_an_earlier_template_no_longer_counts_once_its_pods_are_gone() {
    let ns = Namespace::new("moved-on");
    set(&ns, "first", "old");
    set(&ns, "second", "old");
    let pods = ns.run(deployment("web", 2).auto().uses_secret("first"));
    let controller = ns.controller().start();
    ns.apply(deployment("web", 2).auto().uses_secret("second"));
    let pods = pods.replaced();

    set(&ns, "first", "new");
    pods.stay_current(&controller);
    ns.delete("Secret", "first");
    set(&ns, "second", "new");
    pods.replaced().assert_data("second/value", "new").stay_current(&controller);
}

#[test]
fn a_source_that_was_added_while_no_controller_ran_is_judged_by_the_dates() {
    let ns = Namespace::new("added-unseen");
    set(&ns, "added", "old");
    // A write in the second of the creation would pass for the creation, which every pod must have waited for.
    next_second();
    let [before, after] = ["before", "after"].map(|name| ns.run(deployment(name, 2).auto()));
    let launch = ns.controller().start().stop();
    let add = |pods: Pods| {
        ns.apply(deployment(&pods.workload, 2).auto().uses_secret("added"));
        pods.replaced()
    };

    let before = add(before);
    set(&ns, "added", "new");
    let_dates_differ();
    let after = add(after);
    let controller = launch.start();

    before.replaced().assert_data("added/value", "new").stay_current(&controller);
    after.assert_data("added/value", "new").stay_current(&controller);
}

#[test]
fn a_rollback_of_the_source_and_the_template_in_one_second_gives_one_rollout() {
    let ns = Namespace::new("rollback");
    let release = |number: &str| {
        ns.apply(config_map("app", &[("release", number)]));
        let web = deployment("web", 2).auto().annotated(DELAY, "10s").uses_config_map("app");
        ns.apply(with_image(web, &format!("app:{number}")));
    };
    release("1");
    let first = ns.running("web", 2);
    let controller = ns.controller().start();
    release("2");
    let second = first.replaced();
    second.stay_current(&controller);

    until("the start of a second", || jiff::Timestamp::now().subsec_millisecond() < 400);
    release("1");

    second.replaced().assert_data("app/release", "1").stay_current(&controller);
    assert_eq!(controller.writes(), [""; 0]);
}
