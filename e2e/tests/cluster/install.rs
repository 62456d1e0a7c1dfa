//! The chart on a real API server: its three scopes, its objects, and its queries against our metrics.

use e2e::batch::{cron_job, job};
use e2e::chart;
use e2e::controller::Launch;
use e2e::identity::Identity;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::receiver::Receiver;

use crate::certificates::{EXPIRY, tls};

/// Applies the chart's RBAC, and prepares a controller with its account and its flags.
pub fn release(ns: &Namespace, values: Value) -> Launch {
    let launch = ns.controller().cluster_wide();
    let values = values.with(json!({"fullnameOverride": launch.instance, "settings": {"delay": "500ms"}}));
    let objects = chart::render("test", &launch.state.name, &values);
    let identity = Identity::new(&launch.state, &launch.instance);
    for object in objects.iter().filter(|object| text(&object["kind"]).contains("Role")) {
        ns.apply(object.clone());
    }
    until("the rights to be in force", || {
        identity.may("list", "", "pods", &ns.name) && identity.may("create", "", "configmaps", &launch.state.name)
    });
    with_flags_of(launch, chart::only(&objects, "Deployment")).identity(&identity)
}

pub fn with_flags_of(mut launch: Launch, deployment: &Value) -> Launch {
    for arg in items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).iter().map(text) {
        if !arg.starts_with("--metrics-addr")
            && !arg.starts_with("--metrics-token-file")
            && !arg.starts_with("--mappings-dir")
        {
            launch = launch.arg(arg);
        }
    }
    launch
}

/// Keeps a cluster-wide controller away from the other tests.
fn selecting(ns: &Namespace) -> Value {
    json!({"scope": {"namespaceSelector": format!("kubernetes.io/metadata.name={}", ns.name)}})
}

fn change(ns: &Namespace, value: &str) {
    ns.apply(config_map("app", &[("k", value)]));
}

/// An operator's workload and a plain one.
fn users(ns: &Namespace) -> [Pods; 2] {
    change(ns, "1");
    ns.apply(e2e::owners::prometheus("main", 2).annotated(RELOAD_CONFIG_MAP, "app"));
    ns.apply(deployment("web", 1).auto().uses_config_map("app"));
    [ns.running("prometheus-main", 2), ns.running("web", 1)]
}

fn reloads(ns: &Namespace, users: [Pods; 2]) {
    change(ns, "2");
    users.iter().for_each(|pods| _ = pods.replaced());
    ns.event("main", "Reloaded", "");
}

fn forbidden(controller: &Controller) -> Vec<String> {
    controller.requests().into_iter().filter(|sent| sent.code == 403).map(|sent| sent.uri).collect()
}

#[test]
fn the_cluster_scope_is_refused_nothing() {
    let ns = Namespace::new("cluster-scope");
    let users = users(&ns);
    let controller = release(&ns, selecting(&ns)).start();
    reloads(&ns, users);
    controller.settle();
    assert_eq!(forbidden(&controller), [""; 0]);
    assert!(!controller.identity.may("update", "", "configmaps", &ns.name));
}

#[test]
fn a_forbidden_namespace_is_reported_and_the_others_work() {
    let [first, second, closed] = ["listed", "listed", "closed"].map(Namespace::new);
    let (in_first, in_second, in_closed) = (users(&first), users(&second), users(&closed));
    let launch = release(&first, json!({"scope": {"namespaces": [first.name, second.name, closed.name]}}));
    let binding = closed.list("RoleBinding").remove(0);
    closed.delete("RoleBinding", text(&binding["metadata"]["name"]));
    let controller = launch.start();
    assert!(!controller.identity.may("list", "", "configmaps", ""));

    reloads(&first, in_first);
    reloads(&second, in_second);
    controller.logged(&[&closed.name, "forbidden"]);
    let series = [&format!("namespace={:?}", closed.name), r#"kind="ConfigMap""#];
    let up = || controller.metric("operator_reloader_watch_up", &series);
    assert!(controller.metrics().contains(series[0]) && up() == 0.0);

    closed.apply(object("rbac.authorization.k8s.io/v1", "RoleBinding", "restored").with(json!({
        "roleRef": binding["roleRef"], "subjects": binding["subjects"],
    })));
    until("the ledger to record both workloads of the reopened namespace", || {
        json!(controller.ledger()).to_string().matches(&closed.name).count() >= in_closed.len()
    });
    // The watches return one by one, and a source is first recorded when its own has.
    until("every watch of that namespace to be up", || {
        let is_down = |line: &str| {
            line.starts_with("operator_reloader_watch_up") && line.contains(series[0]) && line.ends_with(" 0")
        };
        !controller.metrics().lines().any(is_down)
    });
    controller.settle();
    reloads(&closed, in_closed);
}

#[test]
fn a_hold_on_a_namespace_holds_under_roles_whether_it_may_be_watched_or_only_read() {
    const HOLD: &str = "operator-reloader.io/hold";
    for may_watch in [true, false] {
        let ns = Namespace::new("role-hold");
        change(&ns, "1");
        let pods = ns.run(deployment("web", 1).auto().uses_config_map("app").annotated(DELAY, "4s"));
        let launch = release(&ns, json!({"scope": {"namespaces": [ns.name]}}));
        let role = ns.list("Role").remove(0);
        assert_eq!(role["rules"][0]["resources"], json!(["namespaces"]));
        if !may_watch {
            let mut rules = role["rules"].clone();
            rules[0]["verbs"] = json!(["get"]);
            ns.patch("Role", text(&role["metadata"]["name"]), json!({"rules": rules}));
        }
        let controller = launch.start();
        assert!(!controller.identity.may("list", "", "namespaces", ""));

        ns.annotate("Namespace", &ns.name, HOLD, "true");
        change(&ns, "2");
        controller.state("web", "Held/Hold");
        pods.assert_kept();
        ns.annotate("Namespace", &ns.name, HOLD, None);
        pods.replaced().assert_data("app/k", "2");
        let reads = controller.requests().into_iter().filter(|sent| {
            sent.uri.ends_with(&format!("/namespaces/{}?", ns.name))
                || sent.uri.ends_with(&format!("/namespaces/{}", ns.name))
        });
        assert_eq!(reads.count() == 1, may_watch);
    }
}

#[test]
fn config_maps_only_asks_for_no_secret_of_a_user() {
    let ns = Namespace::new("no-secrets");
    ns.apply(secret("db", &[("k", "1")]));
    ns.apply(deployment("both", 1).auto().uses_secret("db").uses_config_map("app"));
    let (users, both) = (users(&ns), ns.running("both", 1));
    let controller = release(&ns, selecting(&ns).with(json!({"scope": {"secrets": false}}))).start();
    reloads(&ns, users);
    both.replaced();
    assert_eq!(forbidden(&controller), [""; 0]);
    for (verb, namespace) in [("get", &ns.name), ("list", &ns.name), ("list", &controller.launch.state.name)] {
        assert!(!controller.identity.may(verb, "", "secrets", namespace));
    }
}

#[test]
fn without_the_right_to_applications_it_says_so_once_and_reloads() {
    let ns = Namespace::new("narrow");
    let kind = OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", "Application") };
    ns.cluster.install_crd(&kind.crd());
    ns.apply(kind.named("unread").with(json!({"operation": {"sync": {}}})));
    let owned = |object: Value| ns.apply(object.labelled("app.kubernetes.io/instance", "unread"));
    owned(config_map("app", &[("k", "0")]));
    owned(deployment("web", 1).auto().uses_config_map("app"));
    let replacing = json!({"spec": {"concurrencyPolicy": "Replace"}});
    ns.apply(cron_job(job("report").auto().uses_config_map("app")).with(replacing));
    let mut web = ns.running("web", 1);
    let controller = release(&ns, json!({"scope": {"namespaces": [ns.name], "jobs": false}})).start();

    for changes in 1..=3 {
        owned(config_map("app", &[("k", &changes.to_string())]));
        web = web.replaced();
        let jobs = || controller.writes().iter().filter(|write| write.starts_with("jobs/")).count();
        until("a Job for each change, in place of the last", || jobs() == 2 * changes - 1 && ns.list("Job").len() == 1);
    }
    assert_eq!(controller.log().matches("going without Application").count(), 1);
}

#[test]
fn without_the_right_to_evict_a_target_fails_and_names_the_chart_value() {
    let ns = Namespace::new("no-evictions");
    change(&ns, "1");
    let web = deployment("web", 2).annotated("operator-reloader.io/strategy", "evict");
    let pods = ns.run(web.auto().uses_config_map("app"));
    let controller = release(&ns, selecting(&ns).with(json!({"evictions": {"enabled": false}}))).start();
    change(&ns, "2");
    controller.state("web", "Failed/WriteFailed");
    ns.event("web", "ReloadFail", "evictions.enabled");
    until("three refusals", || forbidden(&controller).iter().filter(|uri| uri.contains("/eviction")).count() >= 3);
    assert_eq!(ns.events("web").iter().filter(|event| event["reason"] == "ReloadFail").count(), 1);
    pods.assert_kept();
}

/// Runs `helm install` on the chart.
pub fn install(ns: &Namespace, values: &Value, flags: &[&str]) -> Output {
    let folder = e2e::process::scratch();
    let (chart, file) = (chart::folder(), folder.path().join("values.json"));
    std::fs::write(&file, values.to_string()).unwrap();
    ns.helm(&[&["install", "test", chart.to_str().unwrap(), "--values", file.to_str().unwrap()], flags].concat())
}

#[test]
fn the_admin_of_one_namespace_installs_it_with_the_documented_values() {
    let ns = Namespace::new("team");
    let admin = Identity::new(&ns, "admin");
    ns.kubectl(&["create", "rolebinding", "admin", "--clusterrole=admin", "--user", &admin.user]).ok();
    until("the rights to be in force", || admin.may("create", "apps", "deployments", &ns.name));
    let guide = std::fs::read_to_string(e2e::repository().join("docs/install.md")).unwrap();
    let example = guide.split_once("## As the admin of one namespace").unwrap().1.split("```").nth(1).unwrap();
    let values = chart::documents(&example.replace("yaml\n#", "#").replace("shop", &ns.name)).remove(0);
    install(&ns, &values.with(json!({"fullnameOverride": "ours"})), &["--kube-token", &admin.token]).ok();

    change(&ns, "1");
    let web = ns.run(deployment("web", 1).auto().uses_config_map("app"));
    let mut launch = ns.controller().instance("ours").identity(&Identity::new(&ns, "ours"));
    launch.state = ns.clone();
    let controller = with_flags_of(launch, &ns.get("Deployment", "ours")).start();
    change(&ns, "2");
    web.replaced().assert_data("app/k", "2");
    ns.event("web", "Reloaded", "");
    controller.state("web", "Current");
}

#[test]
fn an_operators_own_chart_grants_its_kinds_with_a_label() {
    let ns = Namespace::new("aggregated");
    let rules = json!([{"apiGroups": ["aggregated.example.com"], "resources": ["gizmos"], "verbs": ["list"]}]);
    let launch = release(&ns, selecting(&ns));
    let may_list =
        || Identity::new(&launch.state, &launch.instance).may("list", "aggregated.example.com", "gizmos", "");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &ns.name).with(json!({"rules": rules}));
    ns.apply(role.clone());
    assert!(!may_list());
    ns.apply(role.labelled("operator-reloader.io/aggregate-to-controller", "true"));
    until("the right to be aggregated", may_list);
}

#[test]
fn two_releases_of_one_name_install_in_different_namespaces() {
    // Another test could otherwise create it between the chart's lookup and Helm's check.
    Cluster::shared().install_crd(&chart::documents(&chart::file("files/reloadreports.yaml"))[0]);
    for ns in ["twin", "twin"].map(Namespace::new) {
        install(&ns, &json!({"fullnameOverride": "twin", "replicaCount": 0}), &[]).ok();
        let account = Identity::new(&ns, "twin");
        until("the rights to be in force", || account.may("list", "", "pods", ""));
    }
}

#[test]
fn the_server_accepts_every_object_and_the_binary_every_flag() {
    let ns = Namespace::new("everything");
    ns.patch("Namespace", &ns.name, json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}));
    let built_in = |object: &Value| !text(&object["apiVersion"]).starts_with("monitoring.coreos.com");
    let objects: Value = chart::render("test", &ns.name, &chart::everything()).into_iter().filter(built_in).collect();
    apply_strictly(&ns, objects);
    release(&ns, chart::everything().with(selecting(&ns))).start();
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn the_real_crds_accept_the_monitors_and_the_rules() {
    let ns = Namespace::new("monitors");
    for crd in e2e::real::crds("monitoring.coreos.com") {
        if ["ServiceMonitor", "PodMonitor", "PrometheusRule"].contains(&text(&crd["spec"]["names"]["kind"])) {
            ns.cluster.install_crd(&crd);
        }
    }
    for values in [chart::everything(), json!({"podMonitor": {"enabled": true}})] {
        apply_strictly(&ns, chart::render("test", &ns.name, &values).into());
    }
}

#[test]
fn the_plain_manifest_applies_and_its_pod_is_admitted() {
    let ns = Namespace { cluster: Cluster::shared(), name: "operator-reloader".into() };
    let folder = e2e::repository().join("charts/manifests");
    ns.kubectl(&["apply", "--warnings-as-errors", "--kustomize", folder.to_str().unwrap()]).ok();
    ns.running("operator-reloader", 1);
}

fn apply_strictly(ns: &Namespace, objects: Value) {
    let folder = e2e::process::scratch();
    let file = folder.path().join("objects.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    let strictly = ["--dry-run=server", "--server-side", "--validate=strict", "--warnings-as-errors"];
    ns.kubectl(&[&["apply", "--filename", file.to_str().unwrap()], &strictly[..]].concat()).ok();
}

#[test]
fn the_dashboard_and_the_rules_use_only_metrics_and_labels_that_are_served() {
    let ns = Namespace::new("queries");
    let (users, receiver) = (users(&ns), Receiver::start(&[]));
    ns.apply(tls("tls", "rsa.crt", "rsa.key"));
    ns.run(deployment("held", 1).auto().annotated("operator-reloader.io/hold", "true").uses_secret("tls"));
    let controller = ns.controller().env("ALERT_ON_RELOAD", "true").env("ALERT_WEBHOOK_URL", &receiver.url()).start();
    reloads(&ns, users);
    until("an alert to be counted", || controller.metric("operator_reloader_alerts_total", &[]) > 0.0);
    // Its expiry is served only while stale pods hold a certificate.
    ns.apply(tls("tls", "ecdsa.crt", "ecdsa.key"));
    until("a stale certificate", || controller.metric(EXPIRY, &[]) > 0.0);
    let metrics = controller.metrics();

    let rules = chart::documents(&chart::file("files/alerts.yaml")).remove(0);
    let mut queries = chart::dashboard_queries();
    queries.extend(items(&rules["rules"]).iter().map(|rule| text(&rule["expr"]).to_owned()));
    for query in queries {
        let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("operator_reloader_")).collect();
        assert!(!names.is_empty(), "{query} names no metric");
        for name in names {
            let series = metrics.lines().find(|line| line.split(['{', ' ']).next() == Some(name));
            let series = series.unwrap_or_else(|| panic!("{name} is not served"));
            for label in labels_in(&query).filter(|label| *label != "job") {
                assert!(series.contains(&format!("{label}=\"")), "{query} needs the label {label}: {series}");
            }
        }
    }
}

/// The labels that a query groups by or matches on.
fn labels_in(query: &str) -> impl Iterator<Item = &str> {
    let between = |open, close| query.split(open).skip(1).filter_map(move |rest: &str| rest.split(close).next());
    let lists = between("by (", ')').chain(between("{", '}'));
    lists.flat_map(|list| list.split(',')).filter_map(|item| item.trim().split(['=', '!']).next())
}
