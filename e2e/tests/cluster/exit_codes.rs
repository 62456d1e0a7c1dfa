//! A command exits with 0 only for something that it has seen.

use e2e::batch::job;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

/// The exit code of a command whose output and errors go to a pipe that nobody reads.
fn into_closed_pipe(user: &User, args: &[&str]) -> Option<i32> {
    let (_, pipe) = std::io::pipe().unwrap();
    user.command(args).stdout(pipe.try_clone().unwrap()).stderr(pipe).status().unwrap().code()
}

#[test]
fn a_closed_pipe_changes_neither_what_a_command_does_nor_its_exit_code() {
    let ns = Namespace::new("closed-pipe");
    set(&ns, "1");
    let held = |name| deployment(name, 1).auto().uses_secret("db").annotated("operator-reloader.io/hold", "true");
    let all = ["a", "b"].map(|name| ns.run(held(name)));
    let (controller, user) = (ns.controller().start(), User::tenant(&ns));
    set(&ns, "2");
    controller.state("a", "Held");

    assert_eq!(into_closed_pipe(&user, &["status", "--wait", "--timeout=1s"]), Some(1));
    assert_eq!(into_closed_pipe(&user, &["scan", "secret/db", "--wait", "--timeout=1s"]), Some(1));
    assert_eq!(into_closed_pipe(&user, &["scan", "--fail-on=stale"]), Some(1));
    assert_eq!(into_closed_pipe(&user, &["status", "--watch"]), Some(0));
    assert_eq!(into_closed_pipe(&user, &["restart", "deploy/a", "deploy/b"]), Some(0));
    // The two patches are sent at once.
    let mut writes = user.writes();
    writes.sort();
    assert_eq!(writes, ["deployments/a", "deployments/b"]);
    for pods in all {
        pods.replaced().assert_data("db/password", "2");
    }
}

#[test]
fn a_wait_for_nothing_fails() {
    let ns = Namespace::new("no-targets");
    set(&ns, "1");
    let controller = ns.controller().start();
    assert_says(&controller.cli(&["status", "--wait", "--timeout=0s"]).failed(), &["no target to wait for"]);
    assert_says(&controller.cli(&["scan", "--wait"]).failed(), &["there is no workload"]);
    controller.cli(&["status"]).ok();
    controller.cli(&["scan"]).ok();
}

#[test]
fn a_job_is_waited_for_while_its_old_pod_ends() {
    let ns = Namespace::new("ending-job");
    set(&ns, "1");
    let web = ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.apply(job("migrate").auto().uses_secret("db").annotated("operator-reloader.io/rerun", "true"));
    let old = ns.running("migrate", 1);
    let finalize = |finalizers| ns.patch("Pod", &old.pods[0].name, json!({"metadata": {"finalizers": finalizers}}));
    finalize(json!(["e2e.test/slow"]));
    let controller = ns.controller().start();

    set(&ns, "2");
    web.replaced();
    controller.state("web", "Current");
    until("the Job's deletion", || ns.get("Job", "migrate")["metadata"]["deletionTimestamp"].is_string());
    for named in [&[][..], &["secret/db"]] {
        let waited = controller.cli(&[&["status", "--wait", "--timeout=2s"], named].concat());
        assert_says(&waited.failed(), &["Job/migrate is Rolling"]);
    }

    finalize(json!([]));
    controller.cli(&["status", "--wait"]).ok();
    ns.running_with("migrate", 1, "db/password", "2");
}

#[test]
fn an_old_pod_counts_until_it_has_ended_even_if_its_workload_is_being_deleted() {
    let ns = Namespace::new("ending-pod");
    set(&ns, "1");
    let old = ns.run(deployment("web", 1).uses_secret("db"));
    ns.run(deployment("other", 1));
    ns.patch("Pod", &old.pods[0].name, json!({"metadata": {"finalizers": ["e2e.test/slow"]}}));
    let_dates_differ();
    set(&ns, "2");
    ns.kubectl(&["delete", "deploy/web", "--cascade=foreground", "--wait=false"]).ok();
    until("the pod's deletion", || ns.get("Pod", &old.pods[0].name)["metadata"]["deletionTimestamp"].is_string());

    let user = User::tenant(&ns);
    assert_says(&user.run(&["scan", "--wait", "--timeout=0s"]).failed(), &["/web"]);
    ns.patch("Pod", &old.pods[0].name, json!({"metadata": {"finalizers": []}}));
    user.run(&["scan", "--wait"]).ok();
}
