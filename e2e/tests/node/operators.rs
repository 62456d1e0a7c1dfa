//! A real operator runs the real program, which reads a credential only at its start. A receiver sees it change.

use std::io::{Read, Write};
use std::process::Command;

use e2e::prelude::*;
use e2e::process::Process;
use e2e::real;
use e2e::receiver::Receiver;
use e2e::wait::within;

use crate::journal::Journal;
use crate::node::{self, NODE_ADDRESS};
use crate::release::Release;
use crate::{SLOW, is_serving, pods, uids};

const MONITORING: &str = "monitoring.coreos.com/v1";
/// Has the program scrape itself, so that it has something to send.
const SCRAPE: &str = "[{job_name: self, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:PORT']}]}]";

#[test]
#[ignore = "needs a node, E2E_CRDS, and the binaries of Prometheus, its operator and its config reloader"]
fn prometheus_signs_with_a_rotated_key_and_keeps_a_replica_ready() {
    node::run(|cluster| {
        let _operator = prometheus_operator(cluster);
        let (release, ns, receiver) = prepare(cluster);
        let set_proxy = |value| ns.apply(secret("proxy", &[("PROXY_PASSWORD", value)]));
        set_proxy("first");
        set_aws_key(&ns, "JANUARY");
        ns.apply(secret("scrape", &[("jobs", &SCRAPE.replace("PORT", "9090"))]));
        // The delay stands for the replay of a long log.
        let container = json!({"name": "prometheus", "envFrom": [{"secretRef": {"name": "aws"}}, {"secretRef": {"name": "proxy"}}],
                               "readinessProbe": {"initialDelaySeconds": 25}});
        let remote = json!({"url": url(&receiver), "sigv4": {"region": "eu-west-1"}, "queueConfig": {"batchSendDeadline": "1s"}});
        let spec = json!({"replicas": 2, "containers": [container], "remoteWrite": [remote], "serviceMonitorSelector": {},
                          "additionalScrapeConfigs": {"name": "scrape", "key": "jobs"}});
        ns.apply(
            object(MONITORING, "Prometheus", "main").auto().with(json!({"spec": spec.with(program("prometheus"))})),
        );
        let first = serving(&release, &ns, "prometheus", 2, &[]);
        assert_receives(&receiver, "Credential=JANUARY/", 4);
        let journal = Journal::start(&ns);

        set_aws_key(&ns, "FEBRUARY");
        let second = serving(&release, &ns, "prometheus", 2, &first);
        assert_receives(&receiver, "Credential=FEBRUARY/", 4);
        assert_eq!(journal.pods("prometheus").len(), 4, "each pod is replaced once");

        set_aws_key(&ns, "MARCH");
        // The lowest ordinal is replaced last, and the next rollout would begin with the other.
        let halfway = within(SLOW, "the last replica to replay its log", || {
            let pods = pods(&ns, "prometheus");
            let is_running = pods.len() == 2 && pods.iter().all(|pod| pod["status"]["phase"] == "Running");
            if is_running && uids(&pods).is_disjoint(&uids(&second)) { Ok(pods) } else { Err("it does not") }
        });
        assert!(!is_serving(&halfway[0]) && is_serving(&halfway[1]));
        set_proxy("second");
        serving(&release, &ns, "prometheus", 2, &halfway);
        assert_receives(&receiver, "Credential=MARCH/", 4);
        assert_eq!(journal.fewest_serving("prometheus", 2), 1);
    });
}

#[test]
#[ignore = "needs a node, E2E_CRDS, and the binaries of Alertmanager, its operator and its config reloader"]
fn alertmanager_signs_with_a_rotated_key() {
    node::run(|cluster| {
        let _operator = prometheus_operator(cluster);
        let (release, ns, receiver) = prepare(cluster);
        set_aws_key(&ns, "JANUARY");
        let topic = json!({"api_url": url(&receiver), "sigv4": {"region": "eu-west-1"}, "topic_arn": "arn:aws:sns:eu-west-1:1:pager"});
        let settings = json!({"route": {"receiver": "pager", "group_wait": "0s"},
                              "receivers": [{"name": "pager", "sns_configs": [topic]}]});
        ns.apply(secret("alertmanager-main", &[("alertmanager.yaml", &settings.to_string())]));
        let spec = json!({"containers": [{"name": "alertmanager", "envFrom": [{"secretRef": {"name": "aws"}}]}]});
        ns.apply(
            object(MONITORING, "Alertmanager", "main").auto().with(json!({"spec": spec.with(program("alertmanager"))})),
        );
        let first = serving(&release, &ns, "alertmanager", 1, &[]);
        fire_alert(&first[0]);
        until("the first key", || {
            receiver.posts().iter().any(|post| post.authorization.contains("Credential=JANUARY/"))
        });
        let journal = Journal::start(&ns);

        set_aws_key(&ns, "FEBRUARY");
        let second = serving(&release, &ns, "alertmanager", 1, &first);
        let earlier = receiver.posts().len();
        fire_alert(&second[0]);
        assert_receives_after(&receiver, earlier, "Credential=FEBRUARY/", 1);
        assert_eq!(journal.pods("alertmanager").len(), 2, "the pod is replaced once");
    });
}

#[test]
#[ignore = "needs a node, E2E_CRDS, and the binaries of vmagent, its operator and its config reloader"]
fn vmagent_sends_a_rotated_token() {
    node::run(|cluster| {
        real::install(cluster, &["operator.victoriametrics.com"], real::VM_COMPANIONS);
        let mut command = real::command(cluster, "E2E_VM_OPERATOR");
        command.env("VM_CONFIG_RELOADER_IMAGE", node::import("vm-config-reloader"));
        let _operator = Process::spawn(&mut command, &cluster.logs().join("operator.log"));
        let (release, ns, receiver) = prepare(cluster);
        let set_token = |token| ns.apply(secret("remote", &[("token", token)]));
        set_token("january");
        let token = json!({"name": "remoteWrite_bearerToken", "valueFrom": {"secretKeyRef": {"name": "remote", "key": "token"}}});
        let image = node::import("vmagent");
        let (repository, tag) = image.split_once(':').unwrap();
        let spec = json!({"image": {"repository": repository, "tag": tag}, "replicaCount": 2, "useDefaultResources": false,
                          "extraEnvs": [token], "remoteWrite": [{"url": url(&receiver)}],
                          "inlineScrapeConfig": SCRAPE.replace("PORT", "8429")});
        ns.apply(object("operator.victoriametrics.com/v1beta1", "VMAgent", "main").auto().with(json!({"spec": spec})));
        let first = serving(&release, &ns, "vmagent", 2, &[]);
        assert_receives(&receiver, "Bearer january", 4);
        let journal = Journal::start(&ns);

        set_token("february");
        serving(&release, &ns, "vmagent", 2, &first);
        assert_receives(&receiver, "Bearer february", 4);
        assert_eq!(journal.pods("vmagent").len(), 4, "each pod is replaced once");
        assert_eq!(journal.fewest_serving("vmagent", 2), 2);
    });
}

fn prometheus_operator(cluster: &Cluster) -> Process {
    real::install(cluster, &["monitoring.coreos.com"], &[]);
    let reloader = format!("--prometheus-config-reloader={}", node::import("prometheus-config-reloader"));
    real::spawn(cluster, "E2E_PROMETHEUS_OPERATOR", &[&reloader])
}

fn prepare(cluster: &Cluster) -> (Release, Namespace, Receiver) {
    let release = Release::install(cluster, json!({}));
    (release, node::namespace(cluster, "monitoring"), Receiver::start_on(NODE_ADDRESS, &[]))
}

fn url(receiver: &Receiver) -> String {
    format!("http://{NODE_ADDRESS}:{}/", receiver.port)
}

/// The `image` and `version` for prometheus-operator, which chooses the program's flags by the latter.
fn program(name: &str) -> Value {
    let printed = Command::new(node::program(name)).arg("--version").run().ok();
    let version = printed.split_whitespace().skip_while(|word| *word != "version").nth(1).expect("a version");
    json!({"image": node::import(name), "version": version})
}

fn set_aws_key(ns: &Namespace, id: &str) {
    let keys = [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", "secret"), ("AWS_EC2_METADATA_DISABLED", "true")];
    ns.apply(secret("aws", &keys));
}

/// Waits until the workload is `Current` with just so many pods, all serving and none of `old`, and returns them.
#[track_caller]
fn serving(release: &Release, ns: &Namespace, workload: &str, count: usize, old: &[Value]) -> Vec<Value> {
    let settled = || {
        let pods = pods(ns, workload);
        if pods.len() == count && pods.iter().all(is_serving) && uids(&pods).is_disjoint(&uids(old)) {
            return Ok(pods);
        }
        Err(Value::from_iter(pods.iter().map(|pod| pod["status"]["containerStatuses"].clone())))
    };
    within(SLOW, &format!("{count} new pods of {workload} to serve"), settled);
    release.await_current(ns, 1);
    within(SLOW, &format!("the pods of {workload} to stay"), settled)
}

/// Asserts that the next `count` requests carry the credential.
#[track_caller]
fn assert_receives(receiver: &Receiver, credential: &str, count: usize) {
    assert_receives_after(receiver, receiver.posts().len(), credential, count);
}

#[track_caller]
fn assert_receives_after(receiver: &Receiver, earlier: usize, credential: &str, count: usize) {
    until("the receiver to get requests", || receiver.posts().len() >= earlier + count);
    for post in &receiver.posts()[earlier..] {
        assert!(post.authorization.contains(credential), "{:?} lacks {credential}", post.authorization);
    }
}

fn fire_alert(alertmanager: &Value) {
    let body = json!([{"labels": {"alertname": "Down"}}]).to_string();
    let head =
        format!("POST /api/v2/alerts HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    let mut stream = std::net::TcpStream::connect((text(&alertmanager["status"]["podIP"]), 9093)).unwrap();
    let mut answer = String::new();
    write!(stream, "{head}\r\n\r\n{body}").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
}
