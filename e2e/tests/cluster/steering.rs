//! Not now, and not all at once: holds, windows, key filters, notify, the brake, the cap and the halt.

use std::time::Duration;

use e2e::kubelet::{BROKEN, START_MILLIS};
use e2e::prelude::*;
use e2e::wait::within;

const HOLD: &str = "operator-reloader.io/hold";
const WINDOW: &str = "operator-reloader.io/window";

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

fn start(hint: &str, workload: Value) -> (Namespace, Pods) {
    let ns = Namespace::new(hint);
    set(&ns, "0");
    let pods = ns.run(workload.auto().uses_secret("db"));
    (ns, pods)
}

fn annotate_namespace(ns: &Namespace, annotation: &str) {
    ns.kubectl(&["annotate", "--overwrite", "namespace", &ns.name, annotation]).ok();
}

/// An hour that lies half a day from now.
fn closed_window() -> String {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    format!("{hour:02}:00-{hour:02}:59")
}

#[test]
fn changes_behind_a_hold_survive_a_restart_and_give_one_rollout() {
    let (ns, pods) = start("hold", deployment("web", 2).annotated(HOLD, "true"));
    let controller = ns.controller().start();
    set(&ns, "1");
    ns.event("web", "ReloadHeld", "is on hold");
    set(&ns, "2");
    let controller = controller.kill().start();
    controller.settle();
    pods.assert_kept();

    ns.annotate("Deployment", "web", HOLD, None);
    pods.replaced_once(&controller).assert_data("db/password", "2");
}

#[test]
fn a_namespace_holds_and_has_a_window() {
    let (ns, pods) = start("namespace-hold", deployment("web", 1).annotated(HOLD, "false"));
    annotate_namespace(&ns, &format!("{HOLD}=true"));
    annotate_namespace(&ns, &format!("{WINDOW}={}", closed_window()));
    let controller = ns.controller().start();
    set(&ns, "1");
    ns.event("web", "ReloadHeld", "Hold: Namespace/");
    annotate_namespace(&ns, &format!("{HOLD}-"));
    ns.event("web", "ReloadHeld", "Window");
    pods.assert_kept();

    annotate_namespace(&ns, &format!("{WINDOW}=00:00-24:00 Asia/Tokyo"));
    pods.replaced_once(&controller);
}

#[test]
fn an_invalid_window_holds_its_own_workload_only() {
    let (ns, pods) = start("bad-window", deployment("web", 1).annotated(WINDOW, "at night"));
    let other = ns.run(deployment("other", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    set(&ns, "1");
    other.replaced();
    ns.event("web", "ReloadHeld", "at night");
    ns.annotate("Deployment", "web", WINDOW, closed_window().as_str());
    ns.event("web", "ReloadHeld", "Window");
    pods.assert_kept();
    assert_eq!(ns.events("web").iter().filter(|event| event["reason"] == "InvalidAnnotation").count(), 1);

    ns.annotate("Deployment", "web", WINDOW, None);
    pods.replaced_once(&controller);
}

#[test]
fn only_the_keys_named_count() {
    let ns = Namespace::new("keys");
    let tls = |certificate, notes| secret("tls", &[("tls.crt", certificate), ("notes", notes)]);
    ns.apply(tls("1", "1"));
    let pods =
        ns.run(deployment("web", 1).auto().uses_secret("tls").annotated("operator-reloader.io/keys", "tls/*.crt"));
    let controller = ns.controller().start();
    ns.apply(tls("1", "2"));
    controller.settle();
    pods.assert_kept();
    ns.apply(tls("2", "2"));
    pods.replaced_once(&controller);
}

#[test]
fn notify_reports_stale_pods_until_someone_replaces_them() {
    let (ns, pods) = start("notify", deployment("web", 1).annotated("operator-reloader.io/strategy", "notify"));
    let controller = ns.controller().start();
    set(&ns, "1");
    ns.event("web", "ReloadHeld", "Notify");
    assert_eq!(controller.state("web", "Held")["stalePods"], json!([ns.pods("web")[0].name]));
    pods.assert_kept();

    ns.kubectl(&["rollout", "restart", "deployment/web"]).ok();
    controller.state("web", "Current");
    pods.replaced().assert_data("db/password", "1");
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn forty_changes_in_sixteen_seconds_give_at_most_six_rollouts() {
    let (ns, _) = start("brake", deployment("web", 1));
    let controller = ns.controller().arg("--delay=0s").start();
    let started = std::time::Instant::now();
    for change in 1..=40 {
        // The pace is the input here, not a wait for something.
        std::thread::sleep((Duration::from_millis(400) * change).saturating_sub(started.elapsed()));
        set(&ns, &change.to_string());
    }
    ns.event("web", "ReloadHeld", "Secret/db keeps changing, last written by");
    ns.running_with("web", 1, "db/password", "40");
    assert!(controller.writes().len() <= 6, "{:?}", controller.writes());
}

/// Deployments of one pod on the Secret.
fn apps(ns: &Namespace, numbers: std::ops::Range<usize>, start_millis: &str) -> Vec<(String, Pods)> {
    set(ns, "0");
    let names: Vec<String> = numbers.map(|number| format!("app-{number:02}")).collect();
    let template = json!({"spec": {"template": {"metadata": {"annotations": {START_MILLIS: start_millis}}}}});
    for name in &names {
        ns.apply(deployment(name, 1).auto().uses_secret("db").with(template.clone()));
    }
    names.into_iter().map(|name| (name.clone(), ns.running(&name, 1))).collect()
}

/// A Deployment of one pod has two from the start of its rollout to the end. One list shows them at one instant.
fn rolling(ns: &Namespace) -> usize {
    ns.list("Pod").len().saturating_sub(30)
}

#[test]
fn a_cap_of_three_holds_through_a_failover_and_around_one_that_never_gets_ready() {
    let ns = Namespace::new("cap");
    let apps = apps(&ns, 1..30, "300");
    // The next pod of this one starts with a value that nothing tracks, and never gets ready.
    let trap = |value| config_map("trap", &[("mode", value)]).annotated("reloader.stakater.com/ignore", "true");
    ns.apply(trap("fine"));
    let stuck = deployment("app-00", 1).annotated("operator-reloader.io/canary", "false");
    let stuck = ns.run(stuck.auto().uses_secret("db").uses_config_map("trap"));
    ns.apply(trap(BROKEN));
    let mut controller = Some(ns.controller().arg("--max-concurrent-rollouts=3").start());
    set(&ns, "1");

    let mut most = 0;
    let mut successor = None;
    within(Duration::from_secs(240), "29 to be replaced", || {
        most = most.max(rolling(&ns));
        let done = apps.iter().filter(|(_, pods)| pods.left() == 0).count();
        if let Some(leader) = controller.take_if(|_| done >= 10) {
            successor = Some(leader.kill().spawn());
        }
        if done == 29 { Ok(()) } else { Err(format!("{done} are")) }
    });
    assert!((2..=3).contains(&most), "{most} were rolling at once");
    assert_eq!((stuck.left(), stuck.created_since()), (1, 1));
    for (_, pods) in &apps {
        assert_eq!(pods.created_since(), 1);
    }
}

#[test]
fn namespaces_take_turns_under_a_cap() {
    let (busy, quiet) = (Namespace::new("turns-busy"), Namespace::new("turns-quiet"));
    let template = json!({"spec": {"template": {"metadata": {"annotations": {START_MILLIS: "500"}}}}});
    let run = |ns: &Namespace, name: &str| ns.run(deployment(name, 1).auto().uses_secret("db").with(template.clone()));
    set(&busy, "0");
    set(&quiet, "0");
    let many: Vec<Pods> = (0..6).map(|number| run(&busy, &format!("app-{number}"))).collect();
    let one = run(&quiet, "web");
    let scope = format!("--namespaces={},{}", busy.name, quiet.name);
    let _controller = busy.controller().arg(scope).arg("--max-concurrent-rollouts=1").start();
    set(&busy, "1");
    set(&quiet, "1");
    one.gone();
    assert!(many.iter().filter(|pods| pods.created_since() == 0).count() >= 2);
    many.iter().for_each(|pods| drop(pods.replaced()));
}

#[test]
fn a_halt_breaks_two_of_thirty_and_the_fix_reaches_all() {
    let ns = Namespace::new("halt");
    let apps = apps(&ns, 0..30, "0");
    let launch = ns.controller().arg("--halt-after-failures=2").arg("--max-concurrent-rollouts=2");
    let controller = launch.arg("--rollout-timeout=8s").arg("--canary=false").start();
    set(&ns, BROKEN);
    let halted = || controller.metric("operator_reloader_targets", &[r#"reason="Halted""#]);
    let stalled = || controller.metric("operator_reloader_targets", &[r#"state="Stalled""#]);
    until("two to stall and the rest to be halted", || (stalled(), halted()) == (2.0, 28.0));
    until("two broken pods", || apps.iter().filter(|(_, pods)| pods.created_since() > 0).count() >= 2);
    assert_eq!(apps.iter().filter(|(_, pods)| pods.created_since() == 0 && pods.left() == 1).count(), 28);

    set(&ns, "fixed");
    for (name, _) in &apps {
        ns.running_with(name, 1, "db/password", "fixed");
    }
}

#[test]
fn a_halt_is_released_by_annotating_the_source() {
    let (ns, first) = start("release", deployment("a", 1));
    let second = ns.run(deployment("b", 1).auto().uses_secret("db"));
    let launch = ns.controller().arg("--halt-after-failures=1").arg("--max-concurrent-rollouts=1");
    let controller = launch.arg("--rollout-timeout=2s").start();
    set(&ns, BROKEN);
    until("one to be halted", || controller.metric("operator_reloader_targets", &[r#"reason="Halted""#]) == 1.0);
    assert!(first.created_since() + second.created_since() <= 1);

    ns.annotate("Secret", "db", "operator-reloader.io/release", "1");
    until("both to have started", || first.created_since() == 1 && second.created_since() == 1);
}
