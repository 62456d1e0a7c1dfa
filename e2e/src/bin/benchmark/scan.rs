//! What `scan -A`, and its search for an old value, cost on a large cluster with no controller.

use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

use e2e::api::runtime;
use e2e::bulk::create_all;
use e2e::prelude::*;
use http_body_util::BodyExt;

use crate::contender::{Contender, only_ours};
use crate::load::{self, create_namespaces, random_secret, rotate};
use crate::results::{Column, Measure, Results};

const NAMESPACES: usize = 100;
const WORKLOADS: usize = 1000;
const SECRETS: usize = 10_000;
const ROTATED: usize = 100;
const OLD_VALUE: &str = "0ld/p@ssw0rd-7c1f09d2";

fn home(index: usize) -> String {
    format!("team-{}", index % NAMESPACES)
}

fn source(index: usize) -> String {
    format!("secret-{index}")
}

pub fn scan(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    create_namespaces(&cluster, NAMESPACES);
    eprintln!("Creating {SECRETS} Secrets, and {WORKLOADS} StatefulSets of two pods");
    create_all(&cluster, "Secret", (0..SECRETS).map(|index| (home(index), random_secret(&source(index), 10 * 1024))));
    // The holders of the Secrets that get one new value are all in the first namespace.
    let rotated: Vec<usize> = (0..ROTATED).map(|number| number * NAMESPACES).collect();
    create_workloads(&cluster, rotated.iter().copied());
    load::rest();
    let names: Vec<_> = rotated.iter().map(|index| (home(*index), source(*index))).collect();
    rotate(&cluster, names.iter().map(|(namespace, name)| (namespace.as_str(), name.as_str())));
    cluster.api().apply(&home(1), &secret("url", &[("url", &format!("postgres://app:{OLD_VALUE}@db"))]));
    let mut file = tempfile::NamedTempFile::new().expect("a file");
    writeln!(file, "{OLD_VALUE}").expect("write the old value");
    let search = ["secret/secret-0", "--old-value-file", file.path().to_str().expect("a plain path")];
    let with = |verdict: &str, rows: &Value| items(rows).iter().filter(|row| row["verdict"] == verdict).count();
    for ours in only_ours(turns) {
        load::rest();
        let (seconds, mib, rows) = measure(&cluster, &search);
        assert_eq!((with("stale", &rows), with("likely", &rows)), (1, ROTATED), "the old copy, and the holders");
        results.record(Measure::SearchTime, ours, seconds);
        results.record(Measure::SearchMemory, ours, mib);
        load::rest();
        results.record(Measure::SearchTime, Column::Floor, bare_list(&cluster));
    }

    create_workloads(&cluster, (0..SECRETS).filter(|index| !rotated.contains(index)).take(WORKLOADS - ROTATED));
    for ours in only_ours(turns) {
        load::rest();
        let (seconds, mib, rows) = measure(&cluster, &[]);
        assert_eq!((items(&rows).len(), with("likely", &rows)), (WORKLOADS, ROTATED), "the rows, and the likely");
        results.record(Measure::ScanTime, ours, seconds);
        results.record(Measure::ScanMemory, ours, mib);
    }
    results
}

/// For each of these Secrets, a StatefulSet and its two pods.
fn create_workloads(cluster: &Cluster, indexes: impl Iterator<Item = usize>) {
    let pods = indexes.flat_map(|index| {
        let set = stateful_set(&format!("app-{index}"), 2).uses_secret(&source(index));
        let set = cluster.api().apply(&home(index), &set);
        let template = set["spec"]["template"].clone().with(json!({"spec": {"nodeName": "node"}}));
        [0, 1].map(|at| {
            (home(index), object("v1", "Pod", &format!("app-{index}-{at}")).with(template.clone()).owned_by(&set))
        })
    });
    create_all(cluster, "Pod", pods.collect::<Vec<_>>());
}

/// The output is larger than a pipe holds, so the process is still there to be measured when its first byte comes.
fn measure(cluster: &Cluster, args: &[&str]) -> (f64, f64, Value) {
    let mut command = e2e::controller::command();
    command.args(["scan", "-A", "-o", "json"]).args(args).env("KUBECONFIG", cluster.kubeconfig());
    let started = Instant::now();
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().expect("start the scan");
    let mut output = BufReader::new(child.stdout.take().expect("its output"));
    output.fill_buf().expect("read its output");
    let (seconds, mib) = (started.elapsed().as_secs_f64(), e2e::process::memory_mib(child.id(), "VmHWM"));
    let rows = serde_json::from_reader(output).expect("JSON");
    child.wait().expect("its end");
    (seconds, mib, rows)
}

/// The seconds that it takes to fetch every Secret in pages of 500, and read nothing but each page's token.
fn bare_list(cluster: &Cluster) -> f64 {
    let (client, started, mut token) = (cluster.api().client(), Instant::now(), String::new());
    loop {
        let request = http::Request::get(format!("/api/v1/secrets?limit=500&continue={token}"));
        let page = runtime().block_on(async {
            let response = client.send(request.body(Vec::new().into()).expect("a request")).await.expect("a page");
            assert!(response.status().is_success(), "{}", response.status());
            let mut body = response.into_body();
            let mut head = Vec::new();
            while let Some(frame) = body.frame().await {
                let data = frame.expect("the whole page").into_data().unwrap_or_default();
                head.extend(data.iter().take(1024 - head.len()));
            }
            String::from_utf8_lossy(&head).into_owned()
        });
        match page.split_once(r#""continue":""#).and_then(|(_, rest)| rest.split_once('"')) {
            Some((next, _)) => token = next.into(),
            None => return started.elapsed().as_secs_f64(),
        }
    }
}
