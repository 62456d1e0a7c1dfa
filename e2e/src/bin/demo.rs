//! `cargo demo`: the problem and the cure, on a throwaway control plane.

use std::time::Duration;

use clap::Parser;
use e2e::kubelet::{BROKEN, START_MILLIS};
use e2e::owners::{prometheus, prometheus_kind};
use e2e::prelude::*;
use e2e::wait::{next_second, within};

const SECRET: &str = "remote-write-aws";
const KEY: &str = "AWS_SECRET_ACCESS_KEY";
const WORKLOAD: &str = "prometheus-main";
const REPLICAS: usize = 3;
const DATABASE: &str = "database";
/// Workloads, and their replicas.
const SHOP: [(&str, usize); 6] = [("api", 2), ("cart", 2), (DATABASE, 1), ("mailer", 2), ("search", 2), ("web", 2)];

/// Shows a direct edit leaving stale pods, scan finding them, operator-reloader replacing them all, and a bad value
/// being stopped. Needs no cluster.
#[derive(Parser)]
struct Args {
    /// Stay up afterwards, for kubectl, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() {
    let Args { keep } = Args::parse();
    println!("[1/8] Building operator-reloader");
    e2e::controller::binary();
    let ns = start_cluster().namespace_named("monitoring");
    deploy(&ns);
    edit_directly(&ns);
    scan(&ns);
    let controller = reload_through_the_owner(&ns);
    let shop = ns.cluster.namespace_named("shop");
    stop_a_bad_value(&shop, &controller);
    correct_the_value(&shop);
    if keep {
        stay_up(&ns, &controller);
    }
    println!("\nStopping everything. `cargo demo --keep` leaves it up for kubectl.");
}

fn start_cluster() -> Cluster {
    println!("[2/8] Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1");
    println!("      Those are real. The kubelet is simulated: it reads each pod's Secrets and runs no container.");
    let given = ["E2E_PROMETHEUS_OPERATOR", "E2E_CRDS"].iter().all(|variable| e2e::path_from_env(variable).is_some());
    if given {
        println!("      The operator is the real one in E2E_PROMETHEUS_OPERATOR.");
        return e2e::real::prometheus_operator();
    }
    println!("      The operator is a stand-in that, like prometheus-operator, reverts edits to its StatefulSet.");
    let cluster = Cluster::start().with_reports();
    cluster.operate(prometheus_kind());
    cluster
}

fn deploy(ns: &Namespace) {
    println!("\n[3/8] A Prometheus has the Secret {SECRET} in its environment, which it reads only at its start.");
    println!("      It carries {AUTO}: \"true\"");
    rotate(ns, "january");
    let container = json!({"name": "prometheus", "envFrom": [{"secretRef": {"name": SECRET}}]});
    let spec = json!({"containers": [container], "podMetadata": {"annotations": {START_MILLIS: "1000"}}});
    ns.apply(prometheus("main", REPLICAS).auto().with(json!({"spec": spec})));
    show(&ns.running(WORKLOAD, REPLICAS), "january");
}

fn edit_directly(ns: &Namespace) {
    println!("\n[4/8] Without operator-reloader: the key is rotated, and a tool restarts the StatefulSet");
    // Kubernetes dates in whole seconds, and a month is more than one.
    next_second();
    rotate(ns, "february");
    next_second();
    ns.patch("StatefulSet", WORKLOAD, json!({}).pod_annotated("example.com/restarted", "now"));
    let settled = eventually("the operator to revert the edit", || {
        let set = ns.get("StatefulSet", WORKLOAD);
        let (status, reverted) = (&set["status"], !set["spec"].to_string().contains("example.com/restarted"));
        let updated =
            status["observedGeneration"] == set["metadata"]["generation"] && status["updatedReplicas"] == REPLICAS;
        if reverted && updated && status["readyReplicas"] == REPLICAS {
            Ok(status.clone())
        } else {
            Err(status.to_string())
        }
    });
    println!(
        "      The operator reverted the edit. The StatefulSet says \"{} updated\", and yet:",
        settled["updatedReplicas"]
    );
    show(&ns.running(WORKLOAD, REPLICAS), "february");
}

fn scan(ns: &Namespace) {
    println!("\n[5/8] With nothing installed, scan finds them");
    let page = show_command(ns, &["scan", "-o", "wide"]);
    for pod in ns.pods(WORKLOAD) {
        assert_eq!(page.contains(&pod.name), pod.data[&format!("{SECRET}/{KEY}")] != "february", "{}", pod.name);
    }
}

fn reload_through_the_owner(ns: &Namespace) -> Controller {
    println!("\n[6/8] With operator-reloader: the key is rotated again");
    let with_defaults = ns.controller().cluster_wide().without("--delay").without("--canary-soak");
    let controller = with_defaults.instance("operator-reloader").start();
    let old = ns.running(WORKLOAD, REPLICAS);
    rotate(ns, "march");
    println!("      Event Reloading: {}", ns.event("main", "Reloading", ""));
    let new = old.replaced();
    println!("      Event Reloaded: {}", ns.event("main", "Reloaded", ""));
    show(new.assert_data(&format!("{SECRET}/{KEY}"), "march"), "march");
    println!("      What it wrote, from the API server's audit log: {}", controller.writes().join(", "));
    controller
}

fn stop_a_bad_value(shop: &Namespace, controller: &Controller) {
    println!("\n[7/8] Five Deployments and a database with one pod share the Secret db.");
    println!("      It gets a password with which a pod runs, but never gets ready.");
    set_password(shop, "first");
    let before = SHOP.map(|(name, replicas)| {
        let workload = if name == DATABASE { stateful_set(name, replicas) } else { deployment(name, replicas) };
        shop.run(workload.auto().uses_secret("db"))
    });
    for (name, _) in SHOP {
        controller.recorded(name);
    }
    next_second();
    set_password(shop, BROKEN);
    let tried = || before.iter().filter(|pods| pods.created_since() > 0).count();
    let rows = |reason: &str| {
        let page = run(shop, &["status"]).stdout;
        page.lines().filter(|line| line.split_whitespace().nth(2) == Some(reason)).count()
    };
    until("one workload to try the password", || tried() == 1 && rows("Canary") == SHOP.len() - 1);
    println!("      One Deployment tries it beside its old pods, and the others wait.");
    println!("      The new pod may only be slow, so it gets two minutes before anyone is told...");
    within(Duration::from_secs(300), "the others to be held", || {
        if tried() == 2 && rows("Unproven") == SHOP.len() - 2 { Ok(()) } else { Err("they are not") }
    });
    show_command(shop, &["status"]);

    let serving: usize = before.iter().map(Pods::left).sum();
    let all: usize = before.iter().map(|pods| pods.pods.len()).sum();
    println!("      {} Deployments tried the bad value. {serving} of {all} old pods still serve.", tried());
    assert_eq!(serving, all);
    assert!(matches!(&shop.history(DATABASE)[..], [only] if only.ready));
    println!("      The database was never restarted.");
}

fn correct_the_value(shop: &Namespace) {
    println!("\n[8/8] The password is corrected. Once a pod has stayed ready on it for 15 s, the others follow.");
    set_password(shop, "corrected");
    let corrected = SHOP.map(|(name, pods)| shop.running_with(name, pods, "db/password", "corrected").pods.len());
    show_command(shop, &["status", "--wait"]);
    println!("      All {} pods have the corrected password.", corrected.iter().sum::<usize>());
}

fn set_password(shop: &Namespace, password: &str) {
    shop.apply(secret("db", &[("password", password)]));
}

fn run(ns: &Namespace, args: &[&str]) -> Output {
    e2e::controller::command().env("KUBECONFIG", ns.cluster.kubeconfig()).args(args).args(["-n", &ns.name]).run()
}

/// Prints a command and its output, and returns that output.
fn show_command(ns: &Namespace, args: &[&str]) -> String {
    let page = run(ns, args).ok();
    println!("\n      $ operator-reloader {} -n {}", args.join(" "), ns.name);
    for line in page.lines() {
        println!("      {line}");
    }
    println!();
    page
}

fn rotate(ns: &Namespace, key: &str) {
    ns.apply(secret(SECRET, &[(KEY, key)]));
}

fn show(running: &Pods, current: &str) {
    let mut pods = running.pods.clone();
    pods.sort_by(|a, b| a.name.cmp(&b.name));
    let mut stale = 0;
    for pod in &pods {
        let key = &pod.data[&format!("{SECRET}/{KEY}")];
        stale += usize::from(key != current);
        let verdict = if key == current { "current" } else { "STALE" };
        println!("        {}  uid {}  key {key:<8}  {verdict}", pod.name, &pod.uid[..8]);
    }
    println!("      {stale} of {} pods are stale.", pods.len());
}

fn stay_up(ns: &Namespace, controller: &Controller) -> ! {
    let folder = |program: &std::path::Path| program.parent().expect("a program's folder").display().to_string();
    println!("\nStill running; Ctrl-C stops everything. In another terminal:\n");
    println!("  export KUBECONFIG='{}'", ns.cluster.kubeconfig().display());
    println!(
        "  export PATH='{}':'{}':\"$PATH\"",
        folder(&e2e::tools::KUBECTL.path()),
        folder(e2e::controller::binary())
    );
    println!(r#"  kubectl -n monitoring patch secret {SECRET} -p '{{"stringData":{{"{KEY}":"april"}}}}'"#);
    println!("  kubectl -n monitoring get pods,events");
    println!("  operator-reloader status -n monitoring");
    println!("  curl http://127.0.0.1:{}/metrics", controller.port);
    loop {
        std::thread::sleep(Duration::MAX);
    }
}
