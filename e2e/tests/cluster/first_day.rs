//! An install over Helm releases whose dates all raise a doubt.

use base64::prelude::*;
use e2e::prelude::*;
use e2e::process::scratch;
use e2e::user::{User, assert_says};

use crate::revocation::as_admin;

const TEMPLATE: &str = r#"
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {chart: v{{ .Values.chart }}}
data:
  password: {{ .Values.password | b64enc | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {chart: v{{ .Values.chart }}}
  annotations: {reloader.stakater.com/auto: "true"}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {checksum: {{ ternary (sha256sum .Values.password) "none" (eq .Release.Name "summed") | quote }}}
    spec:
      containers:
        - name: app
          image: app:1
          readinessProbe: {tcpSocket: {port: 80}}
          envFrom: [{secretRef: {name: {{ .Release.Name }}}}]
"#;
const OLD: &str = "old-7c1f09d2e4b8a6";
const NEW: &str = "new-35e0b9c7d1f4a2";

fn deploy(ns: &Namespace, release: &str, chart: u32, password: &str) {
    let folder = scratch();
    std::fs::create_dir(folder.path().join("templates")).unwrap();
    std::fs::write(folder.path().join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
    std::fs::write(folder.path().join("templates/app.yaml"), TEMPLATE).unwrap();
    let values = format!("--set=chart={chart},password={password}");
    ns.helm(&["upgrade", "--install", release, folder.path().to_str().unwrap(), &values]).ok();
}

fn names_with(verdict: &str, scan: Output) -> Vec<String> {
    let rows: Value = scan.ok().parse().unwrap();
    items(&rows).iter().filter(|row| row["verdict"] == verdict).map(|row| text(&row["name"]).to_owned()).collect()
}

#[test]
fn of_forty_releases_the_stale_are_named_on_one_screen_and_the_relabelled_are_fresh() {
    // `-A` must see no other test.
    let cluster = Cluster::start();
    let teams = ["a", "b", "c", "d"].map(|team| cluster.namespace_named(&format!("team-{team}")));
    let releases: Vec<_> = (0..40).map(|number| (&teams[number % 4], format!("app-{number:02}"))).collect();
    for (ns, name) in &releases {
        deploy(ns, name, 1, OLD);
    }
    let pods: Vec<Pods> = releases.iter().map(|(ns, name)| ns.running(name, 1)).collect();
    let_dates_differ();
    for (number, (ns, name)) in releases[..16].iter().enumerate() {
        deploy(ns, name, 2, if number < 8 { NEW } else { OLD });
    }
    let scan = |flags: &[&str]| as_admin(&teams[0], &[&["scan", "-A"], flags].concat());
    assert_eq!(names_with("unknown", scan(&["-o", "json"])).len(), 16, "by the dates alone");

    let controller = teams[0].controller().cluster_wide().arg("--log-level=trace").start();
    until("Helm's answers", || names_with("fresh", scan(&["-o", "json"])).len() == 32);
    let expected: Vec<_> = releases[..8].iter().map(|(_, name)| name.clone()).collect();
    eventually("the others to be stale", || {
        let mut stale = names_with("stale", scan(&["-o", "json"]));
        stale.sort();
        if stale == expected { Ok(()) } else { Err(format!("{stale:?}")) }
    });
    let page = scan(&[]).ok();
    assert!(page.lines().count() <= 24 && page.lines().all(|line| line.len() <= 100), "{page}");
    assert_says(&page, &["40 workloads: 8 stale, 32 fresh.", "restart deployment/app-07 -n team-d"]);
    controller.cli(&["status", "deploy/app-08", "--wait"]).ok();
    let refusal = controller.cli(&["status", "deploy/app-00", "--wait", "--timeout=1h"]).failed();
    assert_says(&refusal, &["Held (Notify)", "Helm", "restart deployment/app-00"]);
    assert!(controller.metric("operator_reloader_target_stale_seconds", &[r#"name="app-00""#]) > 0.0);
    pods.iter().for_each(Pods::assert_kept);
    assert_eq!(controller.writes(), [""; 0]);
    let kept = json!([controller.log(), controller.launch.state.list("ConfigMap")]).to_string();
    assert!([OLD, NEW].iter().all(|value| !kept.contains(value) && !kept.contains(&BASE64_STANDARD.encode(value))));

    let controller = controller.kill().start();
    controller.state("app-00", "Held/Notify");
    let reads = |release: &str| {
        let name = format!("sh.helm.release.v1.{release}.v1");
        controller.requests().iter().filter(|sent| sent.name == name).count()
    };
    assert_eq!([reads("app-00"), reads("app-08"), reads("app-20")], [2, 1, 0], "a release is read only for a doubt");
    controller.cli(&["restart", "deploy/app-00"]).ok();
    pods[0].replaced().assert_data("app-00/password", NEW);
    controller.state("app-00", "Current");
}

#[test]
fn each_pod_is_judged_by_its_own_revision_and_a_doubt_stays_where_helm_cannot_tell() {
    let ns = Namespace::new("helm-history");
    let names = ["edited", "pruned", "replaced", "summed"];
    let [edited, _, replaced, summed] = names.map(|name| {
        deploy(&ns, name, 1, OLD);
        ns.running(name, 1)
    });
    let_dates_differ();
    for name in ["pruned", "replaced", "summed"] {
        deploy(&ns, name, 1, NEW);
    }
    summed.replaced();
    let_dates_differ();
    replaced.delete();
    replaced.replaced();
    let_dates_differ();
    for name in names {
        deploy(&ns, name, 2, if name == "edited" { OLD } else { NEW });
    }
    ns.delete("Secret", "sh.helm.release.v1.pruned.v1");
    ns.kubectl(&["patch", "secret/edited", "--patch", r#"{"stringData": {"password": "by-hand"}}"#]).ok();

    let controller = ns.controller().start();
    for (name, state) in names.into_iter().zip(["Unknown/Unverified", "Unknown/Unverified", "Current", "Current"]) {
        controller.state(name, state);
    }
    assert_eq!(names_with("fresh", User::tenant(&ns).run(&["scan", "-o", "json"])), ["replaced", "summed"]);
    edited.assert_kept();
}
