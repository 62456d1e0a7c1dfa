//! Jobs are recreated and CronJobs start a Job: once, whenever the controller crashes.

use e2e::batch::{cron_job, finish, job};
use e2e::prelude::*;

const INSTANTIATE: &str = "cronjob.kubernetes.io/instantiate";

#[test]
fn a_running_job_is_recreated_as_it_was_and_a_finished_one_is_left() {
    let ns = Namespace::new("jobs");
    ns.apply(secret("db", &[("k", "1")]));
    let details = json!({"spec": {"backoffLimit": 2, "activeDeadlineSeconds": 3600}});
    let before = ns.apply(job("import").auto().uses_secret("db").labelled("team", "data").with(details));
    let import = ns.running("import", 1);
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    import.replaced().assert_data("db/k", "2");
    let after = ns.get("Job", "import");
    for kept in ["/metadata/labels/team", "/spec/backoffLimit", "/spec/activeDeadlineSeconds", "/spec/template/spec"] {
        assert_eq!(after.pointer(kept), before.pointer(kept), "{kept}");
    }

    finish(&ns, "import");
    ns.apply(secret("db", &[("k", "3")]));
    controller.settle();
    assert_eq!(ns.get("Job", "import")["metadata"]["uid"], after["metadata"]["uid"]);
}

#[test]
fn a_cron_job_starts_one_job_for_each_change_and_its_jobs_are_not_rerun() {
    let ns = Namespace::new("cron");
    ns.apply(secret("db", &[("k", "1")]));
    // Its Jobs inherit the opt-in, in both places where one is read.
    let metadata = json!({"labels": {"team": "data"}, "annotations": {AUTO: "true"}});
    let report = cron_job(job("report").auto().uses_secret("db").pod_annotated(AUTO, "true"));
    let report = ns.apply(report.with(json!({"spec": {"jobTemplate": {"metadata": metadata}}})));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    let first = jobs(&ns, 1).remove(0)["metadata"].take();
    assert_eq!([&first["labels"]["team"], &first["annotations"][INSTANTIATE]], ["data", "manual"]);
    assert_eq!(first["ownerReferences"][0]["uid"], report["metadata"]["uid"]);
    let pods = ns.running(text(&first["name"]), 1);

    ns.apply(secret("db", &[("k", "3")]));
    jobs(&ns, 2);
    controller.settle();
    assert_eq!(ns.list("Job").len(), 2);
    pods.assert_data("db/k", "2").assert_kept();
    assert_eq!(ns.get("CronJob", "report")["metadata"]["generation"], 1);
}

#[track_caller]
fn jobs(ns: &Namespace, count: usize) -> Vec<Value> {
    until(&format!("{count} Jobs"), || ns.list("Job").len() == count);
    ns.list("Job")
}

/// Crashes the controller before its Job is created, and again before the ledger has noted that it was.
fn survives_both_crashes(ns: &Namespace, workload: Value, pods_before: usize) {
    ns.apply(secret("db", &[("k", "1")]));
    ns.apply(workload);
    ns.running("work", pods_before);
    let controller = ns.controller().start();
    let identity = controller.identity.clone();
    identity.grant(json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "update", "patch", "delete"]},
        {"apiGroups": ["", "events.k8s.io", "coordination.k8s.io"], "resources": ["*"], "verbs": ["create"]},
    ]));
    until("creating Jobs to be forbidden", || !identity.may("create", "batch", "jobs", &ns.name));

    ns.apply(secret("db", &[("k", "2")]));
    until("a refused Job", || controller.requests().iter().any(|sent| sent.resource == "jobs" && sent.code == 403));
    let ledger = controller.ledger();
    let launch = controller.kill();
    identity.grant_everything();

    let controller = launch.start();
    let name = eventually("a Job that runs with the new value", || {
        let names = ns.list("Job").into_iter().map(|job| text(&job["metadata"]["name"]).to_owned());
        let current = |name: &String| ns.pods(name).iter().any(|pod| pod.data.get("db/k").is_some_and(|k| k == "2"));
        names.into_iter().find(current).ok_or_else(|| "there is none".to_owned())
    });
    let pods = ns.running(&name, 1);
    let launch = controller.kill();
    for shard in ledger {
        launch.state.patch("ConfigMap", text(&shard["metadata"]["name"]), json!({"data": shard["data"]}));
    }

    let controller = launch.start();
    controller.state("work", "Current");
    controller.settle();
    assert_eq!(ns.list("Job").len(), 1);
    pods.assert_kept();
}

#[test]
fn a_crash_neither_loses_a_job_nor_runs_it_twice() {
    survives_both_crashes(&Namespace::new("job-crash"), job("work").auto().uses_secret("db"), 1);
}

#[test]
fn a_crash_neither_loses_the_run_of_a_cron_job_nor_repeats_it() {
    survives_both_crashes(&Namespace::new("cron-crash"), cron_job(job("work").auto().uses_secret("db")), 0);
}
