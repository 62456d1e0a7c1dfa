//! Jobs are recreated and CronJobs start a Job: once, whenever the controller crashes.

use e2e::batch::{cron_job, finish, job};
use e2e::cluster::Options;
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

/// Keeps a pod in existence after its deletion, as a long shutdown does, until the result is called.
fn lingering(ns: &Namespace, pods: &Pods) -> impl FnOnce() {
    let name = pods.pods[0].name.clone();
    let set = move |finalizers: Value| ns.patch("Pod", &name, json!({"metadata": {"finalizers": finalizers}}));
    set(json!(["batch.kubernetes.io/job-tracking", "example.com/shutting-down"]));
    move || _ = set(Value::Null)
}

#[track_caller]
fn await_shutdown(ns: &Namespace, pods: &Pods) {
    until("the old pod to be deleted", || {
        ns.get("Pod", &pods.pods[0].name)["metadata"]["deletionTimestamp"].is_string()
    });
}

#[test]
fn a_recreated_job_starts_only_when_the_old_pod_has_ended() {
    let ns = Namespace::new("job-overlap");
    ns.apply(secret("db", &[("k", "1")]));
    ns.apply(job("import").auto().uses_secret("db"));
    let import = ns.running("import", 1);
    let end = lingering(&ns, &import);
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    await_shutdown(&ns, &import);
    controller.settle();
    assert_eq!(import.created_since(), 0);

    end();
    import.replaced_once(&controller).assert_data("db/k", "2");
    jobs(&ns, 1);
    controller.state("import", "Current");
}

#[test]
fn indexed_jobs_with_long_names_are_recreated_and_started() {
    let ns = Namespace::new("indexed");
    ns.apply(secret("db", &[("k", "1")]));
    let spec = json!({"spec": {"completionMode": "Indexed", "completions": 1000}});
    let indexed = |name: &str| job(name).auto().uses_secret("db").with(spec.clone());
    ns.apply(indexed(&"j".repeat(52)));
    ns.apply(cron_job(indexed(&"c".repeat(52))));
    let pods = ns.running(&"j".repeat(52), 1);
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    pods.replaced().assert_data("db/k", "2");
    controller.state(&"c".repeat(52), "Current");
    jobs(&ns, 2);
}

#[test]
fn a_job_that_blocks_its_owners_deletion_is_recreated_where_that_takes_a_right() {
    // As on OpenShift.
    let api_server_args = vec!["--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into()];
    let ns = Cluster::start_with(&Options { api_server_args, ..Options::default() }).namespace("owned-job");
    ns.apply(secret("db", &[("k", "1")]));
    let owner = owner_reference(&ns.apply(config_map("owner", &[])));
    let blocking = owner.clone().with(json!({"blockOwnerDeletion": true}));
    ns.apply(job("import").auto().uses_secret("db").push("/metadata", "ownerReferences", blocking));
    let import = ns.running("import", 1);
    let _controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    import.replaced().assert_data("db/k", "2");
    assert_eq!(ns.get("Job", "import")["metadata"]["ownerReferences"][0]["uid"], owner["uid"]);
}

/// A CronJob with this `concurrencyPolicy`, and the pod of a Job that it runs.
fn busy_cron_job(ns: &Namespace, policy: &str) -> Pods {
    ns.apply(secret("db", &[("k", "1")]));
    ns.apply(cron_job(job("report").auto().uses_secret("db")).with(json!({"spec": {"concurrencyPolicy": policy}})));
    ns.kubectl(&["create", "job", "first", "--from=cronjob/report"]).ok();
    ns.running("first", 1)
}

#[track_caller]
fn next_run(ns: &Namespace) -> Pods {
    let name = eventually("another Job", || {
        let mut names = ns.list("Job").into_iter().map(|job| text(&job["metadata"]["name"]).to_owned());
        names.find(|name| name != "first").ok_or("there is none".into())
    });
    ns.running(&name, 1)
}

#[test]
fn a_cron_job_that_forbids_concurrency_waits_for_its_running_job() {
    let ns = Namespace::new("forbid");
    let first = busy_cron_job(&ns, "Forbid");
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    controller.state("report", "Held/JobRunning");
    assert_eq!(ns.list("Job").len(), 1);
    first.assert_kept();

    finish(&ns, "first");
    next_run(&ns).assert_data("db/k", "2");
    controller.state("report", "Current");
    assert_eq!(ns.list("Job").len(), 2);
}

#[test]
fn cron_jobs_that_forbid_concurrency_share_their_lists_and_still_see_their_own_runs() {
    const COUNT: usize = 30;
    let ns = Namespace::new("forbid-many");
    ns.apply(secret("db", &[("k", "1")]));
    for index in 0..COUNT {
        let report = cron_job(job(&format!("report-{index}")).auto().uses_secret("db"));
        ns.apply(report.with(json!({"spec": {"concurrencyPolicy": "Forbid"}})));
    }
    let controller = ns.controller().start();
    let lists = || controller.requests().iter().filter(|sent| sent.verb == "list" && sent.resource == "jobs").count();

    ns.apply(secret("db", &[("k", "2")]));
    jobs(&ns, COUNT);
    assert!(lists() < COUNT / 2, "{} lists", lists());

    ns.apply(secret("db", &[("k", "3")]));
    controller.state("report-0", "Held/JobRunning");
    controller.settle();
    assert_eq!(ns.list("Job").len(), COUNT);
}

#[test]
fn a_cron_job_that_replaces_ends_its_running_job_first() {
    let ns = Namespace::new("replace");
    let first = busy_cron_job(&ns, "Replace");
    let end = lingering(&ns, &first);
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    controller.settle();
    assert_eq!(ns.list("Job").len(), 1);
    await_shutdown(&ns, &first);

    end();
    let second = next_run(&ns);
    controller.state("report", "Current");
    second.assert_data("db/k", "2").assert_kept();
    assert_eq!(ns.list("Job").len(), 1);
}

#[test]
fn a_copy_of_a_job_is_acted_on_only_within_the_scope() {
    let [inside, ignored, unselected] = ["copies", "ignored", "unselected"].map(Namespace::new);
    let copied = |ns: &Namespace| {
        let original = ns.apply(job("import"));
        let pods = ns.running("import", 1);
        let replaces = format!("import/{}", text(&original["metadata"]["uid"]));
        ns.apply(
            job("copy").annotated("operator-reloader.io/replaces", &replaces).with(json!({"spec": {"suspend": true}})),
        );
        pods
    };
    let outside = [&ignored, &unselected].map(copied);
    let selector = format!("--namespace-selector=kubernetes.io/metadata.name in ({},{})", inside.name, ignored.name);
    let ignoring = format!("--namespaces-to-ignore={}", ignored.name);
    let controller = inside.controller().cluster_wide().arg(selector).arg(ignoring).start();

    copied(&inside).replaced();
    outside.iter().for_each(Pods::assert_kept);
    let is_stray =
        |sent: &e2e::audit::Request| sent.is_write() && sent.resource == "jobs" && sent.namespace != inside.name;
    assert!(!controller.requests().iter().any(is_stray));
}

const RERUN: &str = "operator-reloader.io/rerun";

#[test]
fn a_finished_job_and_a_suspended_cron_job_run_at_each_change_only_with_rerun() {
    let ns = Namespace::new("rerun");
    let rotate = |value: &str| ns.apply(secret("db", &[("k", value)]));
    rotate("1");
    ns.apply(job("migrate").auto().uses_secret("db"));
    finish(&ns, "migrate");
    ns.apply(cron_job(job("report").auto().uses_secret("db")).with(json!({"spec": {"suspend": true}})));
    let controller = ns.controller().start();
    for name in ["migrate", "report"] {
        ns.event(name, "InvalidAnnotation", RERUN);
    }
    rotate("2");
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);

    ns.annotate("Job", "migrate", RERUN, "true");
    ns.annotate("CronJob", "report", RERUN, "true");
    for name in ["migrate", "report"] {
        controller.recorded(name);
    }
    for (value, count) in [("3", 2), ("4", 3)] {
        let before = ns.history("migrate").len();
        rotate(value);
        until("the Job to run again", || ns.history("migrate").len() > before);
        ns.running_with("migrate", 1, "db/k", value);
        finish(&ns, "migrate");
        controller.settle();
        assert_eq!((ns.history("migrate").len(), ns.list("Job").len()), (count, count));
    }
    assert_eq!(ns.get("CronJob", "report")["spec"]["suspend"], true);
}

#[test]
fn helm_can_still_change_a_job_that_was_rerun() {
    let ns = Namespace::new("helm-job");
    let release = |version: &str| {
        let migrate = job("migrate").auto().annotated(RERUN, "true").uses_secret("db");
        crate::deploy_tools::helm_upgrade(&ns, &[migrate.labelled("version", version)]);
    };
    ns.apply(secret("db", &[("k", "1")]));
    release("1");
    let mut pods = ns.running("migrate", 1);
    let controller = ns.controller().start();

    for value in ["2", "3"] {
        ns.apply(secret("db", &[("k", value)]));
        pods = pods.replaced();
        jobs(&ns, 1);
    }
    release("2");

    assert_eq!(ns.get("Job", "migrate")["metadata"]["labels"]["version"], "2");
    controller.settle();
    pods.assert_kept();
}

#[test]
fn a_running_job_that_only_inherited_auto_is_left_to_finish() {
    let ns = Namespace::new("inherited");
    let kind = e2e::operator::OwnerKind::new("scaled.e2e.test", "ScaledJob");
    ns.cluster.install_crd(&kind.crd());
    ns.apply(secret("db", &[("k", "1")]));
    let owner = ns.apply(kind.named("queue").auto());
    // KEDA creates each Job with its ScaledJob's annotations. The second is annotated by a person.
    ns.apply(job("inherited").auto().uses_secret("db").owned_by(&owner));
    ns.apply(job("chosen").uses_secret("db").owned_by(&owner));
    ns.kubectl(&["annotate", "job/chosen", &format!("{AUTO}=true")]).ok();
    let [inherited, chosen] = ["inherited", "chosen"].map(|name| ns.running(name, 1));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    chosen.replaced().assert_data("db/k", "2");
    controller.settle();
    inherited.assert_kept();
}
