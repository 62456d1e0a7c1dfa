//! Runs one pod: binds it, takes its containers through their states, reports them, and ends it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::container::{Container, RELIST, Role, State};
use super::history::History;
use super::program::{BROKEN, Program};
use super::sources::{Obstacle, Sources};
use super::status::status;
use crate::api::{Api, Verb};
use crate::objects::{items, text};

/// A pod annotation: with any value, the pod's programs never serve.
pub const UNREADY: &str = "e2e.test/unready";
/// A pod annotation: how many milliseconds the pod takes to start.
pub const START_MILLIS: &str = "e2e.test/start-millis";
/// A pod annotation: how many tries to create each container end in `CreateContainerConfigError`, as when the node's
/// cache is slow. The second try comes after one second, and each later one after ten.
pub const CONFIG_ERRORS: &str = "e2e.test/config-errors";

/// After a request that failed.
const RETRY: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub(super) struct Worker {
    api: Api,
    history: History,
    sources: Sources,
    pod: Value,
    progress: Arc<Mutex<Progress>>,
}

struct Progress {
    /// In the order in which they start.
    containers: Vec<Container>,
    reported: Value,
}

impl Worker {
    pub fn new(api: Api, history: History, sources: Sources, pod: &Value) -> Self {
        let (init, main) = (items(&pod["spec"]["initContainers"]), items(&pod["spec"]["containers"]));
        let reason = if init.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let role = |spec: &Value| if spec["restartPolicy"] == "Always" { Role::Sidecar } else { Role::Init };
        let init = init.iter().map(|spec| Container::new(spec, role(spec), reason));
        let containers = init.chain(main.iter().map(|spec| Container::new(spec, Role::Main, reason))).collect();
        let progress = Arc::new(Mutex::new(Progress { containers, reported: Value::Null }));
        Self { api, history, sources, pod: pod.clone(), progress }
    }

    pub async fn start(self, node: String) {
        let metadata = &self.pod["metadata"];
        let binding = json!({"metadata": {"name": metadata["name"], "uid": metadata["uid"]}, "target": {"name": node}});
        let path = format!("{}/binding", self.path());
        // A conflict says that it has a node already.
        while self.api.send(Verb::Create, &path, &binding).await.is_err_and(|refusal| refusal.code != 409) {
            sleep(RETRY).await;
        }
        sleep(Duration::from_millis(self.number(START_MILLIS))).await;
        self.run().await;
    }

    /// Returns when nothing more will happen to the containers.
    pub async fn run(self) {
        while let Some(due) = self.sync().await {
            sleep_until(due).await;
        }
    }

    /// Makes the running containers exit and start again, in one report.
    pub async fn restart_containers(&self) {
        for container in &mut self.progress.lock().await.containers {
            if let State::Running(_) = container.state {
                container.exit(1, "Always");
                self.create(container).await;
            }
        }
        self.sync().await;
    }

    /// Takes every step that is due, reports the result, and says when the next is due.
    async fn sync(&self) -> Option<Instant> {
        let mut progress = self.progress.lock().await;
        // When the containers before this one let it start.
        let mut turn = Some(Instant::now());
        for container in &mut progress.containers {
            if matches!(container.state, State::Waiting(_)) && container.due.is_none() {
                container.due = turn;
            }
            while container.due.is_some_and(|due| due <= Instant::now()) {
                if container.starts_next() {
                    self.create(container).await;
                } else {
                    container.advance(text(&self.pod["spec"]["restartPolicy"]));
                }
            }
            if container.role != Role::Main && !container.lets_next_start() {
                turn = None;
            } else if container.role == Role::Sidecar {
                turn = turn.map(|_| Instant::now() + RELIST);
            }
        }
        let data = progress.containers.iter().flat_map(|container| container.data.clone()).collect();
        self.history.note(&self.pod, |record| record.data = data);
        self.report(&mut progress).await;
        progress.containers.iter().filter_map(|container| container.due).min()
    }

    async fn create(&self, container: &mut Container) {
        if container.spec["image"] == BROKEN {
            (container.state, container.due) = (State::Waiting("ImagePullBackOff"), None);
            return;
        }
        if u64::from(container.failed_creations) < self.number(CONFIG_ERRORS) {
            return container.fail_to_start(Obstacle::MissingVariable);
        }
        match self.sources.read(&self.api, &self.pod, &container.spec).await {
            Ok(data) if self.pod["metadata"]["annotations"][UNREADY].is_string() => {
                container.start(Program { serves_after: None, ..Program::choose(data.values()) }, data);
            }
            Ok(data) => container.start(Program::choose(data.values()), data),
            Err(obstacle) => container.fail_to_start(obstacle),
        }
    }

    async fn report(&self, progress: &mut Progress) {
        let status = status(&progress.containers, &progress.reported);
        if status == progress.reported {
            return;
        }
        let patch = json!({"metadata": {"uid": self.pod["metadata"]["uid"]}, "status": status});
        while self.api.send(Verb::MergePatch, &format!("{}/status", self.path()), &patch).await.is_err() {
            sleep(RETRY).await;
        }
        progress.reported = status;
    }

    /// A pod stays ready while it ends. One that ends at once goes without a last status.
    pub async fn terminate(self, grace: Duration) {
        let mut progress = self.progress.lock().await;
        let ending = progress.containers.iter().map(Container::ending).max().unwrap_or_default();
        if !ending.is_zero() {
            sleep(ending.min(grace)).await;
            for container in &mut progress.containers {
                container.exit(if container.ending() > grace { 137 } else { 0 }, "Never");
            }
            self.report(&mut progress).await;
        }
        // The StatefulSet controller needs this time to store its status, or it may recreate a pod from the old template.
        if self.pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet" {
            sleep(Duration::from_millis(700)).await;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.pod["metadata"]["uid"]}});
        while self.api.send(Verb::Delete, &self.path(), &options).await.is_err() {
            sleep(RETRY).await;
        }
    }

    /// The number in an annotation of the pod, or 0.
    fn number(&self, annotation: &str) -> u64 {
        text(&self.pod["metadata"]["annotations"][annotation]).parse().unwrap_or(0)
    }

    fn path(&self) -> String {
        let metadata = &self.pod["metadata"];
        format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]))
    }
}
