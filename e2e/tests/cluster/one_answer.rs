//! The commands say what the controller says, to everyone, and read nothing of its key, its ledger or a Secret's data.

use e2e::chart;
use e2e::cluster::{Nodes, Options};
use e2e::kubelet::BROKEN;
use e2e::noisy;
use e2e::operator::OwnerKind;
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::proxy::{Fault, Proxy};
use e2e::user::{User, assert_says};

const HOLD: &str = "operator-reloader.io/hold";

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value)]));
}

fn rows(output: Output) -> Vec<Value> {
    items(&output.ok().parse().expect("JSON")).to_vec()
}

fn reported(ns: &Namespace) -> Vec<Value> {
    ns.list("ReloadReport").iter().flat_map(|page| items(&page["status"]["targets"]).to_vec()).collect()
}

#[test]
fn a_cap_that_another_namespace_fills_shows_the_same_everywhere() {
    let [ns, other] = ["queued", "filler"].map(Namespace::new);
    for ns in [&ns, &other] {
        set(ns, "db", "1");
        ns.run(deployment("web", 1).auto().uses_secret("db"));
    }
    let launch = ns.controller().arg(format!("--namespaces={},{}", ns.name, other.name));
    let controller = launch.arg("--max-concurrent-rollouts=1").start();
    set(&other, "db", BROKEN);
    until("the slot to be taken", || other.history("web").len() == 2);
    set(&ns, "db", "2");

    controller.state("web", "Held/Queued");
    assert_says(&controller.cli(&["explain", "deploy/web"]).ok(), &["Held (Queued)"]);
    assert_says(&User::tenant(&ns).run(&["status"]).ok(), &["Queued"]);
    assert_eq!(reported(&ns)[0]["reason"], "Queued");
    let series = [&format!("namespace={:?}", ns.name), r#"name="web""#, r#"reason="Queued""#];
    assert!(controller.metric("operator_reloader_target_stale_seconds", &series) > 0.0);
}

#[test]
fn a_wait_for_a_source_counts_a_failed_user_and_names_the_holders_that_it_does_not_cover() {
    let ns = Namespace::new("failed-user");
    set(&ns, "db", "1");
    set(&ns, "ca", "1");
    // The garbage collector leaves a reference alone while it does not know the version.
    let gone = prometheus("gone", 0)
        .with(json!({"apiVersion": "monitoring.coreos.com/v0", "metadata": {"uid": "0".repeat(36)}}));
    ns.run(deployment("orphan", 1).auto().uses_secret("db").owned_by(&gone));
    let web = ns.run(deployment("web", 1).auto().uses_secret("db").uses_secret("ca"));
    ns.run(deployment("plain", 1).uses_secret("ca"));
    let controller = ns.controller().start();
    controller.state("gone", "Failed");
    set(&ns, "db", "2");
    web.replaced();

    assert_says(
        &controller.cli(&["status", "secret/db", "--wait", "--timeout=3s"]).failed(),
        &["Prometheus/gone is Failed"],
    );
    let covered = controller.cli(&["status", "secret/ca", "--wait"]);
    assert_says(&covered.stderr, &["also held by Deployment/plain", "safe to revoke", "scan -n", "secret/ca --wait"]);
    covered.ok();
}

#[test]
fn an_opt_in_on_an_owner_that_the_controller_may_not_read_names_the_missing_right() {
    let ns = Namespace::new("unread-owner");
    let kind = OwnerKind::new("unread.example.com", "Widget");
    ns.cluster.install_crd(&kind.crd());
    set(&ns, "db", "1");
    let owner = ns.apply(kind.named("main").auto().annotated("operator-reloader.io/strategy", "evict"));
    ns.run(deployment("web", 1).uses_secret("db").owned_by(&owner));
    let controller = crate::install::release(&ns, json!({"scope": {"namespaces": [ns.name]}})).start();
    until("a report", || !ns.list("ReloadReport").is_empty());
    let_dates_differ();
    set(&ns, "db", "2");

    let (tenant, right) = (User::tenant(&ns), ["may not list Widget.unread.example.com", "grant that permission"]);
    assert_says(&controller.cli(&["status", "--wait"]).failed(), &right);
    assert_says(&tenant.run(&["status", "--wait"]).failed(), &right);
    let scanned = tenant.run(&["scan", "-o", "json"]);
    assert_says(&scanned.stderr, &right);
    assert_eq!(rows(scanned)[0]["optedIn"], false);
}

#[test]
fn a_components_failure_does_not_show_on_its_siblings() {
    let ns = Namespace::new("siblings");
    let kind = OwnerKind::new("siblings.example.com", "Suite");
    ns.cluster.install_crd(&kind.crd());
    set(&ns, "db", "1");
    let owner = ns.apply(kind.named("main").auto().with(json!({"spec": {"api": {}}})));
    for part in ["api", "unknown"] {
        ns.run(deployment(part, 1).uses_secret("db").labelled("part", part).owned_by(&owner));
    }
    let rules = json!({"rules": [{"workload": {"labels": {"part": "api"}}, "path": "spec.api.annotations"}]});
    let controller = ns.controller().mapping("suite.json", kind.mapping().with(rules)).start();

    assert_says(&controller.cli(&["status", "deploy/unknown", "--wait", "--timeout=3s"]).failed(), &["NoRule"]);
    let sibling = rows(controller.cli(&["status", "deploy/api", "--wait", "-o", "json"]));
    assert!(sibling.len() == 1 && sibling[0]["state"] == "Current", "{sibling:?}");
    let explained = controller.cli(&["explain", "deploy/api"]).ok();
    assert!(explained.contains("Current") && !explained.contains("NoRule"), "{explained}");
}

#[test]
fn a_new_label_on_a_tracked_secret_is_no_finding() {
    let ns = Namespace::new("relabelled");
    let version = |label| ns.apply(secret("db", &[("password", "1")]).labelled("chart", label));
    version("1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.run(deployment("plain", 1).uses_secret("db"));
    let controller = ns.controller().start();
    let_dates_differ();
    version("2");

    let page = controller.cli(&["scan", "deploy/web", "--fail-on=unknown"]).ok();
    assert!(!page.contains("restart"), "{page}");
    let by_dates = rows(controller.cli(&["scan", "deploy/plain", "-o", "json"])).remove(0);
    assert_says(text(&by_dates["findings"][0]["why"]), &["may stand for a label"]);
}

#[test]
fn explain_takes_several_sources_and_pods_and_serves_the_view_role() {
    let ns = Namespace::new("explain-all");
    set(&ns, "db", "1");
    set(&ns, "ca", "1");
    let web = ns.run(deployment("web", 1).auto().uses_secret("db").annotated(HOLD, "true"));
    ns.run(deployment("web-proxy", 1).auto().uses_secret("ca"));
    let controller = ns.controller().start();
    set(&ns, "db", "2");
    controller.state("web", "Held");
    let both = controller.cli(&["explain", "secret/db", "secret/ca"]).ok();
    assert_says(&both, &["/db\n", "Deployment/web ", "/ca\n", "Deployment/web-proxy"]);
    let pod = &web.pods[0].name;
    for name in [format!("pod/{pod}"), pod.clone()] {
        until("the pod to be called stale", || controller.cli(&["explain", &name]).ok().contains("It is stale"));
    }
    assert_says(
        &controller.cli(&["explain", "po/web-proxy-gone"]).ok(),
        &["no running Pod", "fits Deployment/web-proxy"],
    );

    let readable = json!([
        "configmaps",
        "pods",
        "deployments",
        "statefulsets",
        "daemonsets",
        "replicasets",
        "jobs",
        "cronjobs",
        "reloadreports"
    ]);
    let viewer = User::with_role(
        &ns,
        "viewer",
        json!([{"apiGroups": ["", "apps", "batch", "operator-reloader.io"], "resources": readable, "verbs": ["list"]}]),
    );
    let page = viewer.run(&["explain", "secret/db"]).ok();
    assert_says(&page, &["Deployment/web", "Held (Hold)", "may not list Secrets", "could not be checked"]);
    assert!(!page.contains("does not exist"), "{page}");
    assert_says(
        &viewer.run(&["status", "deploy/web-proxy", "--wait"]).failed(),
        &["may not list Secrets", "cannot tell"],
    );
    assert_says(
        &controller.cli(&["explain", "secret/db", "--as", viewer.username(), "--as-group=system:authenticated"]).ok(),
        &["may not list Secrets"],
    );
    assert_says(&controller.cli(&["status", "--as-group=a"]).failed(), &["add --as"]);
}

#[test]
fn no_command_reads_the_key_the_ledger_or_a_secrets_data() {
    let ns = Namespace::new("no-data");
    set(&ns, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    let (admin, proxy) = (e2e::identity::Identity::new(&ns, "admin"), Proxy::start(&ns.cluster));
    admin.grant_everything();
    let (folder, launch) = (e2e::process::scratch(), &controller.launch);
    let file = folder.path().join("kubeconfig");
    std::fs::write(&file, admin.kubeconfig(&proxy.url).to_string()).unwrap();
    // An answer with a Secret's data would fail the command.
    proxy.inject(|call| (call.path.contains("/secrets") && !call.metadata_only).then_some(Fault::Reset));
    set(&ns, "db", "2");
    for args in [
        &["status", "--wait"][..],
        &["status", "deploy/web", "--wait"],
        &["explain", "secret/db"],
        &["scan", "secret/db", "--wait"],
        &["restart", "deploy/web"],
    ] {
        let mut command = e2e::controller::command();
        command.env("KUBECONFIG", &file).args(args).args(["--state-namespace", &launch.state.name]).run().ok();
    }
    assert_eq!(proxy.injected().len(), 0);
    for request in ns.cluster.requests_by(&admin.user).iter().filter(|request| request.namespace == launch.state.name) {
        let is_public =
            ["settings", "report"].iter().any(|component| request.uri.contains(&format!("component%3D{component}")));
        assert!(is_public || request.resource == "leases", "{request:?}");
    }
}

#[test]
fn a_selector_chooses_by_label_and_passes_no_wait_by_choosing_nothing() {
    let ns = Namespace::new("by-label");
    set(&ns, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db").labelled("team", "a"));
    ns.run(deployment("other", 1).auto().uses_secret("db"));
    ns.run(deployment("plain", 1).uses_secret("db").labelled("team", "b"));
    let controller = ns.controller().start();

    let selected = rows(controller.cli(&["status", "-l", "team=a", "--wait", "-o", "json"]));
    assert!(selected.len() == 1 && selected[0]["name"] == "web", "{selected:?}");
    assert_says(
        &controller.cli(&["status", "-l", "team=c", "--wait"]).failed(),
        &["no workload", "check the selector"],
    );
    assert_says(&controller.cli(&["status", "-l", "team=b", "--wait"]).failed(), &["deployment/plain has no state"]);
    assert_eq!(controller.cli(&["explain", "-l", "team=a"]).ok(), controller.cli(&["explain", "deploy/web"]).ok());
}

#[test]
fn a_tenants_wait_fails_while_no_controller_leads() {
    let ns = Namespace::new("tenant-leaderless");
    set(&ns, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let (controller, tenant) = (ns.controller().arg("--lease-duration=6s").start(), User::tenant(&ns));
    tenant.run(&["status", "--wait"]).ok();
    controller.kill();
    let wait = || tenant.run(&["status", "--wait", "--timeout=0s"]);
    until("the Lease to lapse", || wait().stderr.contains("holds its Lease"));
    wait().failed();
}

#[test]
fn a_tenant_whose_writes_hang_freezes_no_report() {
    let [ns, slow] = ["prompt", "slow"].map(Namespace::new);
    set(&ns, "db", "1");
    set(&slow, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db").annotated(HOLD, "true"));
    noisy::create(
        &slow,
        "Deployment",
        (0..40).map(|index| deployment(&format!("slow-{index}"), 0).auto().uses_secret("db")),
    );
    let proxy = Proxy::start(&ns.cluster);
    let launch = ns.controller().arg(format!("--namespaces={},{}", ns.name, slow.name));
    let controller = launch.server(&proxy.url).arg("--request-timeout=10m").start();
    proxy.inject(|call| call.patches("deployments").then_some(Fault::Hang));
    set(&slow, "db", "2");
    until("writes to wait for a slot", || controller.metric("reloader_workqueue_depth", &[]) > 0.0);

    set(&ns, "db", "2");
    until("the neighbour's report", || reported(&ns).iter().any(|row| row["reason"] == "Hold"));
    until("the slow tenant's own", || reported(&slow).iter().any(|row| row["reason"] == "Stamping"));
}

/// On a control plane of its own, which starts without the CRD and runs no controllers for the Deployments.
#[test]
fn five_thousand_targets_are_all_reported_with_and_without_the_crd_and_one_costs_no_more_than_among_ten() {
    let cluster = Cluster::start_with(&Options { nodes: Nodes::Absent, ..Options::default() });
    let (large, small) = (cluster.namespace("large"), cluster.namespace("small"));
    for (ns, count) in [(&large, 5000), (&small, 10)] {
        set(ns, "db", "1");
        noisy::create(
            ns,
            "Deployment",
            (0..count).map(|index| deployment(&format!("app-{index}"), 0).auto().uses_secret("db")),
        );
    }
    let controller = large.controller().arg(format!("--namespaces={},{}", large.name, small.name)).start();
    let assert_whole = |output: Output| {
        let rows = rows(output);
        assert!(rows.len() == 5000 && rows.iter().all(|row| row["state"] == "Current"), "{} rows", rows.len());
    };
    assert_whole(controller.cli(&["status", "--wait", "-o", "json"]));
    let in_config_maps = || {
        controller.launch.state.list("ConfigMap").iter().any(|map| text(&map["metadata"]["name"]).contains("-report."))
    };
    assert!(in_config_maps());

    cluster.install_crd(&chart::documents(&chart::file("files/reloadreports.yaml"))[0]);
    until("the reports to move", || !in_config_maps());
    assert_whole(User::tenant(&large).run(&["status", "--wait", "-o", "json"]));
    let [among_many, among_ten] = [&large, &small].map(|ns| {
        let user = User::with_role(ns, "one", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]));
        let started = std::time::Instant::now();
        assert_says(&user.run(&["status", "deployment/app-7", "--wait"]).ok(), &["deployment/app-7", "Current"]);
        println!("one target in {} took {:?}", ns.name, started.elapsed());
        user.requests().len()
    });
    println!("{among_many} requests among 5,000, and {among_ten} among ten");
    assert!(among_many <= among_ten);
}

#[test]
fn a_misspelt_name_is_pointed_out_and_its_correction_is_not_current_before_the_controller_has_seen_it() {
    let ns = Namespace::new("reannotated");
    set(&ns, "billing", "old");
    ns.run(deployment("web", 1).annotated(RELOAD_SECRET, "biling").uses_secret("billing"));
    let mut controller = ns.controller().start();
    let_dates_differ();
    set(&ns, "billing", "new");
    controller.state("web", "Current");
    assert_says(&controller.cli(&["status"]).stderr, &["Secret/biling", "did you mean billing?"]);

    controller.process.signal("STOP");
    ns.annotate("Deployment", "web", RELOAD_SECRET, "billing");
    controller.cli(&["status", "--wait", "--timeout=2s"]).failed();
    controller.process.signal("CONT");
    controller.state("web", "Unknown/Unverified");
}
