//! A StatefulSet whose unready pod blocks Kubernetes' own rolling update still gets a good value.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use e2e::api::{Task, runtime};
use e2e::kubelet::{BROKEN, CRASHING, Shape};
use e2e::prelude::*;
use e2e::wait::within;

use crate::journal::Journal;
use crate::node::{self, NODE_ADDRESS};
use crate::release::Release;
use crate::{SLOW, app_status, is_serving, pods, printing, set_password, spawn};

const REPLICAS: usize = 3;

#[test]
#[ignore = "needs root, containerd and buildah"]
fn unready_stateful_pods_get_a_good_value() {
    node::run(|cluster| {
        let release = &Release::install(cluster, json!({}));
        std::thread::scope(|scope| {
            spawn(scope, "revoked", || the_old_password_is_revoked_first(release));
            spawn(scope, BROKEN, || a_bad_value_is_corrected(release, BROKEN, |app| app["started"] == true));
            // After its fifth exit, the kubelet backs off for 80 seconds.
            let backs_off = |app: &Value| app["restartCount"] == 4 && app["started"] == false;
            spawn(scope, CRASHING, move || a_bad_value_is_corrected(release, CRASHING, backs_off));
        });
    });
}

fn the_old_password_is_revoked_first(release: &Release) {
    let accepted = Arc::new(Mutex::new("/first"));
    let (port, _server) = password_server(accepted.clone());
    let login = format!("busybox wget -q -O /dev/null http://{NODE_ADDRESS}:{port}/$PASSWORD");
    let mut workload = Shape::Probed.of(stateful_set("db", REPLICAS), "db");
    workload["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["sh", "-c", login]}, "periodSeconds": 2, "timeoutSeconds": 30});
    let (ns, journal) = deploy(release, "revoked", workload);

    *accepted.lock().unwrap() = "/second";
    until("every pod to be unready", || !pods(&ns, "db").iter().any(is_serving));
    set_password(&ns, "second");

    printing(&ns, "db", "second");
    release.await_current(&ns, 1);
    assert_eq!(journal.pods("db").len(), 2 * REPLICAS, "each pod is replaced once");
    assert_eq!(journal.fewest_present("db", REPLICAS), REPLICAS - 1, "an unready pod may still vote in a quorum");
}

/// `is_stuck` judges the status of the container that got the bad value.
fn a_bad_value_is_corrected(release: &Release, value: &str, is_stuck: fn(&Value) -> bool) {
    let (ns, journal) = deploy(release, value, Shape::Probed.of(stateful_set("db", REPLICAS), "db"));
    let good = journal.pods("db");
    set_password(&ns, value);
    let stuck = within(SLOW, "a new pod to be stuck", || {
        let pod = ns.find("Pod", "db-2").ok_or("it is missing")?;
        let uid = text(&pod["metadata"]["uid"]);
        if !good.contains(uid) && is_stuck(app_status(&pod)) { Ok(uid.to_owned()) } else { Err("it is not") }
    });

    set_password(&ns, "corrected");
    printing(&ns, "db", "corrected");
    release.await_current(&ns, 1);
    assert!(!journal.has_served(&stuck), "the pod was left to wait out its back-off");
    assert_eq!(journal.pods("db").len(), 2 * REPLICAS + 1, "each pod is replaced once for the corrected value");
    assert_eq!(journal.fewest_serving("db", REPLICAS), REPLICAS - 1);
}

fn deploy(release: &Release, namespace: &str, workload: Value) -> (Namespace, Journal) {
    let ns = node::namespace(&release.home.cluster, namespace);
    set_password(&ns, "first");
    ns.apply(workload.auto());
    printing(&ns, "db", "first");
    release.await_current(&ns, 1);
    let journal = Journal::start(&ns);
    (ns, journal)
}

/// Refuses every path but the accepted one.
fn password_server(accepted: Arc<Mutex<&'static str>>) -> (u16, Task) {
    let listener = runtime().block_on(tokio::net::TcpListener::bind((NODE_ADDRESS, 0))).unwrap();
    let app = axum::Router::new().fallback(move |uri: Uri| async move {
        if uri.path() == *accepted.lock().unwrap() { StatusCode::OK } else { StatusCode::FORBIDDEN }
    });
    (listener.local_addr().unwrap().port(), Task::spawn(async { axum::serve(listener, app).await.unwrap() }))
}
