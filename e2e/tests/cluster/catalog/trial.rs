//! The one test that every real operator goes through.

use std::process::Command;

use e2e::api::{Seen, Task, Verb};
use e2e::prelude::*;
use e2e::process::{Process, Run};
use e2e::webhooks::{self, Webhook};
use e2e::{isolation, real};

pub const NAMESPACE: &str = "trial";

/// The port of an application, and its answer to a path.
type Application = (u16, fn(&str) -> Value);

/// How to run an operator, and what it should do.
#[derive(Default)]
pub struct Trial {
    /// The API groups whose real CRDs it gets.
    pub groups: &'static [&'static str],
    /// Further kinds that it waits for, by `GROUP/VERSION`. No trial depends on their schemas.
    pub companions: Vec<(&'static str, &'static str)>,
    /// Split at spaces. It starts in the folder of the API server's certificate.
    pub args: &'static str,
    pub env: &'static [(&'static str, &'static str)],
    /// Files for that folder.
    pub files: &'static [(&'static str, &'static str)],
    /// The admission webhooks that it serves for each of its kinds among `objects`.
    pub webhooks: &'static [Webhook],
    /// What must be in the namespace `default` before it starts.
    pub settings: Vec<Value>,
    /// For an operator that calls its application.
    pub application: Option<Application>,
    /// Names under which it calls that application, separated by spaces.
    pub hosts: &'static str,
    /// Another program that it needs.
    pub dependency: Option<fn() -> Command>,
    /// A merge patch for each pod's status and labels, in place of what the application would bring about.
    pub pod_patch: Option<Value>,
    /// Those of each Secret, in place of `key`.
    pub keys: Option<&'static [&'static str]>,
    pub objects: Vec<Value>,
    /// Waits for an operator that rolls new pods once by itself.
    pub settled: Option<fn(&Namespace) -> bool>,
    pub steps: Vec<Step>,
    /// Takes the steps itself, for an operator whose workloads get new names.
    pub scenario: Option<fn(&Namespace) -> Controller>,
}

/// One Secret's change. It replaces the pods of these workloads, with one kind of write, and no others.
pub struct Step {
    pub secret: &'static str,
    pub workloads: Vec<(&'static str, usize)>,
    /// `None` where the pods are evicted.
    pub write: Option<&'static str>,
    /// The `SOURCE/KEY` of the operator's copy, if the pods see only that.
    pub copy: Option<&'static str>,
}

pub fn step(secret: &'static str, workload: &'static str, pods: usize, write: &'static str) -> Step {
    Step { secret, workloads: vec![(workload, pods)], write: Some(write), copy: None }
}

/// Several operators listen on every interface, and most call addresses that their pods would have. Some read their
/// namespace from a service account's files.
const ISOLATE: &str = r#"ip link set lo up && mount -t tmpfs none /var/run &&
    account=/var/run/secrets/kubernetes.io/serviceaccount && mkdir -p $account &&
    printf default > $account/namespace && exec "$@""#;

pub fn run(test: &str, variable: &str, trial: fn() -> Trial) {
    if !isolation::is_inside() {
        let mut wrapper = Command::new("unshare");
        return isolation::rerun(
            test,
            wrapper.args(["--map-root-user", "--net", "--mount", "sh", "-c", ISOLATE, "sh"]),
        );
    }
    let (trial, cluster) = (trial(), Cluster::start());
    let _dependency =
        trial.dependency.map(|command| Process::spawn(&mut command(), &cluster.logs().join("dependency.log")));
    resolve_to_loopback(trial.hosts);
    let (mut operator, _application) = (trial.start(&cluster, variable), trial.play_application(&cluster));
    let ns = cluster.namespace_named(NAMESPACE);
    for name in trial.steps.iter().map(|step| step.secret).chain(["unrelated"]) {
        ns.apply(trial.secret(name, "1"));
    }
    trial.each_webhook(|webhook, resource| webhook.register(&ns, resource));
    trial.objects.iter().for_each(|object| drop(ns.apply(object.clone())));
    until("the operator's first pods", || {
        operator.assert_running();
        !ns.pods(trial.steps[0].workloads[0].0).is_empty() && trial.settled.is_none_or(|settled| settled(&ns))
    });
    let controller = match trial.scenario {
        Some(scenario) => scenario(&ns),
        None => trial.assert_each_step_rolls_once(&ns),
    };
    trial.each_webhook(|webhook, resource| assert!(webhook.has_admitted(&ns, resource, "UPDATE"), "{resource}"));
    trial.assert_opting_out_works(&ns, &controller);
    for object in trial.resources() {
        assert_can_be_updated_and_deleted(&ns, object);
    }
    operator.assert_running();
}

/// Only this test's mount namespace sees the file.
fn resolve_to_loopback(hosts: &str) {
    std::fs::write("/var/run/hosts", format!("127.0.0.1 localhost {hosts}\n")).unwrap();
    Command::new("mount").args(["--bind", "/var/run/hosts", "/etc/hosts"]).run().ok();
}

impl Trial {
    fn keys(&self) -> &[&str] {
        self.keys.unwrap_or(&["key"])
    }

    /// The objects of the operator's own kinds.
    fn resources(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| text(&object["apiVersion"]).contains('.'))
    }

    fn each_webhook(&self, action: impl Fn(Webhook, &Value)) {
        for resource in self.resources() {
            self.webhooks.iter().for_each(|webhook| action(*webhook, resource));
        }
    }

    fn secret(&self, name: &str, value: &str) -> Value {
        secret(name, &Vec::from_iter(self.keys().iter().map(|key| (*key, value))))
    }

    fn start(&self, cluster: &Cluster, variable: &str) -> Process {
        real::install(cluster, self.groups, &self.companions);
        self.settings.iter().for_each(|object| drop(cluster.api().apply("default", object)));
        let kubeconfig = cluster.kubeconfig();
        let folder = kubeconfig.parent().unwrap();
        for (file, content) in self.files.iter().map(|(name, content)| (folder.join(name), content)) {
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(&file, content)).unwrap();
        }
        webhooks::lend_certificate(folder);
        let mut command = real::command(cluster, variable);
        command.env("TMPDIR", folder);
        command.current_dir(folder).args(self.args.split_whitespace()).envs(self.env.iter().copied());
        Process::spawn(&mut command, &cluster.logs().join("operator.log"))
    }

    fn play_application(&self, cluster: &Cluster) -> Vec<Task> {
        let server = self.application.map(|(port, answer)| {
            let app = axum::Router::new().fallback(move |uri: http::Uri| async move { answer(uri.path()).to_string() });
            Task::spawn(async move {
                axum::serve(tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap(), app).await.unwrap();
            })
        });
        let (api, pods) = (cluster.api().clone(), cluster.api().resource("Pod"));
        let patches = self.pod_patch.clone().map(|patch| {
            cluster.api().watch(&pods.clone(), move |seen| {
                let Seen::Applied(pod) = seen else { return };
                if pod.clone().with(patch.clone()) != pod {
                    let path = pods.path(text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
                    let (api, patch) = (api.clone(), patch.clone());
                    tokio::spawn(async move { api.send(Verb::MergePatch, &format!("{path}/status"), &patch).await });
                }
            })
        });
        server.into_iter().chain(patches).collect()
    }

    fn assert_each_step_rolls_once(&self, ns: &Namespace) -> Controller {
        let running = |step: &Step| step.workloads.iter().map(|(name, count)| ns.running(name, *count)).collect();
        let mut pods: Vec<Vec<Pods>> = self.steps.iter().map(running).collect();
        // The brake would take the sentinel, which changes after every step, for a loop.
        let controller = ns.controller().arg("--brake-reloads=0").start();
        ns.apply(self.secret("unrelated", "2"));
        controller.settle();
        pods.iter().flatten().for_each(Pods::assert_kept);
        for (position, step) in self.steps.iter().enumerate() {
            ns.apply(self.secret(step.secret, "2"));
            pods[position] = pods[position].iter().map(Pods::replaced).collect();
            let own_key = format!("{}/{}", step.secret, self.keys()[0]);
            pods[position][0].assert_data(step.copy.unwrap_or(&own_key), "2");
            controller.settle();
            pods.iter().flatten().for_each(Pods::assert_kept);
        }
        until("every target to be current", || {
            let targets = |labels| controller.metric("operator_reloader_targets", labels);
            targets(&[]) == targets(&["state=\"Current\""])
        });
        let mut wanted: Vec<&str> = self.steps.iter().filter_map(|step| step.write).collect();
        let mut written = controller.writes();
        if wanted.len() < self.steps.len() {
            written.retain(|write| !write.starts_with("pods/"));
        }
        written.dedup();
        wanted.dedup();
        assert_eq!(written, wanted);
        controller
    }

    /// Whatever copies of the opt-in the operator has made.
    fn assert_opting_out_works(&self, ns: &Namespace, controller: &Controller) {
        for object in self.objects.iter().filter(|object| object["metadata"]["annotations"][AUTO].is_string()) {
            ns.api().request(
                Verb::MergePatch,
                &path_of(ns, object),
                &json!({"metadata": {"annotations": {AUTO: null}}}),
            );
        }
        until("only the sentinel to be a target", || controller.metric("operator_reloader_targets", &[]) == 1.0);
    }
}

/// By its author's next apply, and through the operator's finalizers.
fn assert_can_be_updated_and_deleted(ns: &Namespace, object: &Value) {
    let path = path_of(ns, object);
    ns.api().request(
        Verb::Apply,
        &format!("{path}?fieldManager=e2e&force=true"),
        &object.clone().labelled("updated", "yes"),
    );
    ns.api().request(Verb::Delete, &path, &Value::Null);
    until(&format!("{path} to be gone"), || ns.api().attempt(Verb::Get, &path, &Value::Null).is_err());
}

fn path_of(ns: &Namespace, object: &Value) -> String {
    ns.api().resource_of(object).path(&ns.name, text(&object["metadata"]["name"]))
}
