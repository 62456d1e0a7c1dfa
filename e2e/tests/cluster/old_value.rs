//! `scan --old-value-file`: where a password still lives.

use std::io::{Read, Write};

use base64::prelude::*;
use e2e::batch::{cron_job, job};
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::user::{User, assert_says};
use flate2::{Compression, read::GzEncoder};
use tempfile::NamedTempFile;

use crate::deploy_tools::helm_upgrade;
use crate::revocation::{as_admin, refusal};

const OLD: &str = "0ld/p@ssw0rd";
const NEW: &str = "n3w/p@ssw0rd";

pub fn old_value_file(value: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "{value}").unwrap();
    file
}

fn search(ns: &Namespace, flags: &[&str]) -> Output {
    let file = old_value_file(OLD);
    let args = ["scan", "secret/db", "-n", &ns.name, "--old-value-file", file.path().to_str().unwrap()];
    as_admin(ns, &[&args[..], flags].concat())
}

fn url(password: &str) -> Value {
    let password = password.replace('/', "%2F").replace('@', "%40");
    secret("dsn", &[("url", &format!("postgres://app:{password}@db/shop"))])
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::best()).read_to_end(&mut packed).unwrap();
    packed
}

fn binary(name: &str, bytes: &[u8]) -> Value {
    object("v1", "Secret", name).with(json!({"data": {"config.gz": BASE64_STANDARD.encode(bytes)}}))
}

#[test]
fn a_password_in_a_url_under_another_name_is_followed_until_its_last_pod_has_gone() {
    let ns = Namespace::new("old-url");
    // Helm's record of the first release keeps the old value for ever.
    helm_upgrade(&ns, &[secret("db", &[("password", OLD)])]);
    ns.apply(url(OLD));
    let pods = ns.run(deployment("web", 1).uses_secret("dsn"));
    assert_says(&refusal(search(&ns, &[])), &["/db: holds the old value in password"]);
    let_dates_differ();
    helm_upgrade(&ns, &[secret("db", &[("password", NEW)])]);
    let said = refusal(search(&ns, &["--fail-on=stale"]));
    assert_says(&said, &["/dsn: holds the old value in url", "/web: 1 of 1 pod", "/db: does not hold"]);
    assert!(!said.contains("restart"), "a restart would bring the old value again: {said}");

    ns.apply(url(NEW));
    assert_says(&refusal(search(&ns, &[])), &["/dsn: contains a current value", "likely Deployment", "restart"]);
    User::tenant(&ns).run(&["restart", "deploy/web"]).ok();
    search(&ns, &["--wait", "--timeout=90s"]).ok();
    assert_eq!(pods.left(), 0);
}

#[test]
fn every_place_and_form_is_searched_and_a_value_that_is_nowhere_needs_no_holder() {
    let ns = Namespace::new("old-places");
    ns.apply(secret("db", &[("password", NEW)]));
    search(&ns, &[]).ok();

    let literal =
        |workload: Value| workload.push("/spec/template/spec/containers/0", "env", json!({"name": "P", "value": OLD}));
    let auth = BASE64_STANDARD.encode(format!("app:{OLD}"));
    let packed = gzip(format!("password: {OLD}").as_bytes());
    ns.apply(secret("registry", &[("config.json", &json!({"auths": {"r": {"auth": auth}}}).to_string())]));
    ns.apply(binary("packed", &packed));
    ns.apply(config_map("text", &[("config", &BASE64_STANDARD.encode(&packed))]));
    ns.apply(cron_job(literal(job("nightly"))));
    ns.apply(object("v1", "Pod", "debug").with(literal(deployment("debug", 1))["spec"]["template"].clone()));

    let (file, user) = (old_value_file(OLD), User::tenant(&ns));
    let mut piped = user.command(&["scan", "--old-value-file=-", "-o", "json"]);
    let output = piped.stdin(file.reopen().unwrap()).run();
    let rows: Value = output.stdout.parse().unwrap();
    let stale = items(&rows).iter().filter(|row| row["verdict"] == "stale");
    let mut stale: Vec<_> = stale.map(|row| format!("{}/{}", text(&row["kind"]), text(&row["name"]))).collect();
    stale.sort();
    assert_eq!(stale, ["ConfigMap/text", "CronJob/nightly", "Pod/debug", "Secret/packed", "Secret/registry"]);
    output.failed();
    assert_eq!(user.writes(), [""; 0]);
}

#[test]
fn what_cannot_be_searched_is_no_pass() {
    let ns = Namespace::new("old-limits");
    ns.apply(secret("db", &[("password", NEW)]));
    ns.run(deployment("web", 1).uses_secret("db"));
    let run = |user: &User, value| {
        refusal(user.run(&[
            "scan",
            "secret/db",
            "--wait",
            "--old-value-file",
            old_value_file(value).path().to_str().unwrap(),
        ]))
    };
    let tenant = User::tenant(&ns);
    assert_says(&run(&tenant, "short"), &["too short", "8 bytes"]);

    let resources = ["secrets", "pods", "deployments", "replicasets"];
    let rules = json!([{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["list"]}]);
    assert_says(&run(&User::with_role(&ns, "partial", rules), OLD), &["you may not list ConfigMap"]);

    ns.apply(binary("large", &gzip(&vec![0; 1 << 20]).repeat(33)));
    assert_says(&run(&tenant, OLD), &["\"config.gz\" of Secret", "/large was not searched", "more than 32 MiB"]);
    search(&ns, &["--fail-on=likely"]).ok();
}

#[test]
fn a_pod_that_started_before_the_old_key_was_removed_is_not_called_fresh() {
    let ns = Namespace::new("old-key");
    ns.apply(secret("db", &[("password", NEW), ("previous", OLD)]));
    let_dates_differ();
    let pods = ns.run(deployment("web", 1).uses_secret("db"));
    ns.kubectl(&["patch", "secret/db", "--patch", r#"{"data": {"previous": null}}"#]).ok();
    assert_says(&refusal(search(&ns, &[])), &["perhaps to remove a key"]);
    pods.delete();
    pods.gone();
    search(&ns, &[]).ok();
}

#[test]
#[cfg_attr(not(e2e_prometheus_operator), ignore = "needs E2E_PROMETHEUS_OPERATOR and E2E_CRDS")]
fn a_password_is_found_in_the_real_prometheus_operators_configuration_until_that_is_rendered_again() {
    let ns = e2e::real::prometheus_operator().namespace("old-rendered");
    let set = |password| ns.apply(secret("db", &[("user", "app"), ("password", password)]));
    set(OLD);
    let [username, password] = ["user", "password"].map(|key| json!({"name": "db", "key": key}));
    let remote_write =
        json!([{"url": "http://127.0.0.1:9", "basicAuth": {"username": username, "password": password}}]);
    let spec = json!({"serviceMonitorSelector": {}, "remoteWrite": remote_write});
    ns.apply(prometheus("main", 1).with(json!({"spec": spec})));
    let pods = ns.running("prometheus-main", 1);
    ns.patch("Prometheus", "main", json!({"spec": {"paused": true}}));
    let_dates_differ();

    set(NEW);
    assert_says(&refusal(as_admin(&ns, &["scan", "secret/db", "-n", &ns.name, "--wait"])), &["--old-value-file"]);
    assert_says(&refusal(search(&ns, &[])), &["/prometheus-main: holds the old value in prometheus.yaml.gz"]);

    ns.patch("Prometheus", "main", json!({"spec": {"paused": false}}));
    let page = search(&ns, &["--wait", "--timeout=90s"]).ok();
    assert_says(&page, &["StatefulSet/prometheus-main (rereads it)"]);
    pods.assert_kept();
}
