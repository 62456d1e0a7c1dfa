//! A blocking client that speaks plain JSON, so that a scenario can use any kind.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures::StreamExt;
use http_body_util::BodyExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::objects::{items, text};
use crate::wait::eventually;

/// Runs the clients, the simulated kubelet and the fault proxy.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("start the runtime"));
    &RUNTIME
}

/// Background work that ends when dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime().spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// An HTTP method, with the patch type where there is one.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Get,
    Create,
    Replace,
    Delete,
    Apply,
    MergePatch,
    JsonPatch,
    StrategicPatch,
}

impl Verb {
    fn method_and_type(self) -> (&'static str, &'static str) {
        match self {
            Self::Get => ("GET", "application/json"),
            Self::Create => ("POST", "application/json"),
            Self::Replace => ("PUT", "application/json"),
            Self::Delete => ("DELETE", "application/json"),
            Self::Apply => ("PATCH", "application/apply-patch+yaml"),
            Self::MergePatch => ("PATCH", "application/merge-patch+json"),
            Self::JsonPatch => ("PATCH", "application/json-patch+json"),
            Self::StrategicPatch => ("PATCH", "application/strategic-merge-patch+json"),
        }
    }
}

/// A failed request. Code 0 means that no answer came.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.message)
    }
}

/// Where a kind is served.
#[derive(Clone, Debug)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// The path of the collection; of every namespace's when `namespace` is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        format!("{}{scope}/{}", version_path(&self.api_version), self.plural)
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }
}

fn version_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// What a watch saw.
pub enum Seen {
    Applied(Value),
    Deleted(Value),
    /// A list has ended: an object whose UID is not here is gone.
    Listed(Vec<String>),
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    resources: Arc<Mutex<HashMap<String, Resource>>>,
}

impl Api {
    /// Connects as a kubeconfig says. `agent` becomes the field manager of what is written.
    pub fn new(kubeconfig: &Value, agent: &str) -> Self {
        let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig.clone()).expect("a valid kubeconfig");
        let client = runtime().block_on(async {
            let options = KubeConfigOptions::default();
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.expect("a usable kubeconfig");
            config.default_retry = false;
            config.proxy_url = None;
            config.headers.push((http::header::USER_AGENT, agent.parse().expect("a valid agent name")));
            kube::Client::try_from(config).expect("build a client")
        });
        Self { client, resources: Arc::default() }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// One request, from asynchronous code. An answer that is not JSON comes back as a string.
    pub async fn send(&self, verb: Verb, path: &str, body: &Value) -> Result<Value, Refusal> {
        let unanswered = |error: &dyn fmt::Display| Refusal { code: 0, message: error.to_string() };
        let (method, content_type) = verb.method_and_type();
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.into()).map_err(|error| unanswered(&error))?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head.status, body.collect().await?.to_bytes()))
        };
        let answer =
            tokio::time::timeout(Duration::from_secs(60), exchange).await.map_err(|error| unanswered(&error))?;
        let (status, bytes) = answer.map_err(|error| unanswered(&error))?;
        let value: Value = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        if status.is_success() {
            return Ok(value);
        }
        Err(Refusal { code: status.as_u16(), message: value.get("message").unwrap_or(&value).to_string() })
    }

    /// One request, whose refusal the caller expects.
    pub fn attempt(&self, verb: Verb, path: &str, body: &Value) -> Result<Value, Refusal> {
        runtime().block_on(self.send(verb, path, body))
    }

    /// A request that must succeed. It is repeated while the server is away or busy.
    #[track_caller]
    pub fn request(&self, verb: Verb, path: &str, body: &Value) -> Value {
        let answer = eventually(path, || match self.attempt(verb, path, body) {
            Err(refusal) if matches!(refusal.code, 0 | 429 | 503 | 504) => Err(refusal.to_string()),
            answer => Ok(answer),
        });
        match answer {
            Ok(value) => value,
            Err(refusal) => panic!("{verb:?} {path}: {refusal}"),
        }
    }

    /// Looks up `Kind`, or `Kind.group` where two groups have that kind.
    #[track_caller]
    pub fn resource(&self, kind: &str) -> Resource {
        self.discover(kind, || {
            let groups = self.request(Verb::Get, "/apis", &Value::Null);
            let preferred =
                items(&groups["groups"]).iter().map(|group| text(&group["preferredVersion"]["groupVersion"]));
            std::iter::once("v1").chain(preferred).map(String::from).collect()
        })
    }

    /// Looks up an object's own `apiVersion` and `kind`.
    #[track_caller]
    pub fn resource_of(&self, object: &Value) -> Resource {
        let api_version = text(&object["apiVersion"]);
        self.discover(&format!("{api_version}/{}", text(&object["kind"])), || vec![api_version.to_owned()])
    }

    #[track_caller]
    fn discover(&self, key: &str, api_versions: impl Fn() -> Vec<String>) -> Resource {
        let known = || self.resources.lock().unwrap().get(key).cloned();
        eventually(&format!("the server to serve {key}"), || {
            known()
                .or_else(|| {
                    api_versions().iter().find_map(|version| {
                        self.learn(version);
                        known()
                    })
                })
                .ok_or_else(|| "not in discovery".into())
        })
    }

    fn learn(&self, api_version: &str) {
        let Ok(list) = self.attempt(Verb::Get, &version_path(api_version), &Value::Null) else { return };
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        for entry in items(&list["resources"]).iter().filter(|entry| !text(&entry["name"]).contains('/')) {
            let (kind, plural) = (text(&entry["kind"]), text(&entry["name"]).to_owned());
            let resource = Resource {
                api_version: api_version.into(),
                kind: kind.into(),
                plural,
                namespaced: entry["namespaced"] == true,
            };
            for key in [kind.to_owned(), format!("{kind}.{group}"), format!("{api_version}/{kind}")] {
                self.resources.lock().unwrap().entry(key).or_insert_with(|| resource.clone());
            }
        }
    }

    /// Server-side apply. `namespace` counts only for a namespaced object that names none.
    #[track_caller]
    pub fn apply(&self, namespace: &str, object: &Value) -> Value {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(namespace);
        let path = self.resource_of(object).path(namespace, text(&object["metadata"]["name"]));
        self.request(Verb::Apply, &format!("{path}?fieldManager=e2e&force=true"), object)
    }

    /// Watches a kind in every namespace, across restarts of the server.
    pub fn watch(&self, resource: &Resource, mut handle: impl FnMut(Seen) + Send + 'static) -> Task {
        let (group, version) = resource.api_version.rsplit_once('/').unwrap_or(("", &resource.api_version));
        let kind =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &resource.kind), &resource.plural);
        let api = kube::Api::<DynamicObject>::all_with(self.client(), &kind);
        Task::spawn(async move {
            let json = |mut object: DynamicObject| {
                object.data["metadata"] = serde_json::json!(object.metadata);
                object.data["apiVersion"] = kind.api_version.as_str().into();
                object.data["kind"] = kind.kind.as_str().into();
                object.data
            };
            let mut events = watcher(api, watcher::Config::default()).boxed();
            let mut listed = Vec::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => listed.clear(),
                    Ok(watcher::Event::InitApply(object)) => {
                        listed.extend(object.metadata.uid.clone());
                        handle(Seen::Applied(json(object)));
                    }
                    Ok(watcher::Event::InitDone) => handle(Seen::Listed(std::mem::take(&mut listed))),
                    Ok(watcher::Event::Apply(object)) => handle(Seen::Applied(json(object))),
                    Ok(watcher::Event::Delete(object)) => handle(Seen::Deleted(json(object))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(250)).await,
                }
            }
        })
    }
}
