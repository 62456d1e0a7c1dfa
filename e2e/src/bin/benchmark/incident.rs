//! What long reloads cost the API server and the controller, at one size and at ten times that. No peer runs, since
//! none follows a reload beyond its patch.

use std::time::{Duration, Instant};

use e2e::api::Verb;
use e2e::bulk::{create_all, send_all};
use e2e::kubelet::CRASHING;
use e2e::prelude::*;
use e2e::proxy::{Proxy, Traffic};

use crate::contender::{Contender, only_ours};
use crate::load::{self, create_namespaces, random_secret, rotate, user_of};
use crate::results::{Measure, Results, Size};

/// How long the requests of a stalled controller are counted.
const WINDOW: Duration = Duration::from_secs(10);

/// The traffic since the last call, in MiB, of the paths that contain one of `parts`.
fn mib(proxy: &Proxy, parts: &[&str], bytes: fn(&Traffic) -> usize) -> f64 {
    let traffic = proxy.take_traffic();
    let matching = traffic.iter().filter(|(path, _)| parts.iter().any(|part| path.contains(part)));
    matching.map(|(_, traffic)| bytes(traffic)).sum::<usize>() as f64 / f64::from(1 << 20)
}

/// Decides what new pods do, as a database that is down would. It reloads nothing itself.
fn backend(state: &str) -> Value {
    config_map("backend", &[("state", state)]).annotated("reloader.stakater.com/ignore", "true")
}

/// Each namespace has a Secret of its own and one Deployment, whose new pod crashes.
pub fn stalled(turns: &[Contender]) -> Results {
    let mut results = Results::default();
    for ours in only_ours(turns) {
        for (size, count) in [(Size::Small, 200), (Size::Tenfold, 2000)] {
            let cluster = load::cluster_with_pods();
            let namespaces = create_namespaces(&cluster, count);
            let in_each = |kind, object: &dyn Fn(&str) -> Value| {
                create_all(&cluster, kind, namespaces.iter().map(|name| (name.clone(), object(name))));
            };
            in_each("Secret", &|name| random_secret(name, 16));
            in_each("ConfigMap", &|_| backend("up"));
            let one_pod = json!({"spec": {"replicas": 1}});
            in_each("Deployment", &|name| user_of("app", name).uses_config_map("backend").with(one_pod.clone()));
            for name in &namespaces {
                load::wait("the first pods", || cluster.kubelet().history(name, "app").iter().any(|pod| pod.ready));
            }
            let path = |name| format!("/api/v1/namespaces/{name}/configmaps/backend");
            send_all(cluster.api(), Verb::MergePatch, namespaces.iter().map(|name| (path(name), backend(CRASHING))));
            let proxy = Proxy::start(&cluster);
            let running = ours.start_with(&cluster, &proxy.url, &[]);

            proxy.take_traffic();
            let processor_before = running.processor_seconds();
            rotate(&cluster, namespaces.iter().map(|name| (name.as_str(), name.as_str())));
            load::wait("every target to stall", || running.stalled() == count);
            results.record(Measure::StalledProcessor(size), ours, running.processor_seconds() - processor_before);
            results.record(Measure::StalledLedger(size), ours, mib(&proxy, &["/configmaps"], |it| it.sent));

            // The last stalls are still being reported.
            load::rest();
            load::rest();
            let mut log = running.requests();
            std::thread::sleep(WINDOW);
            let requests = log.read().iter().filter(|request| request.resource != "leases").count();
            results.record(Measure::StalledRequests(size), ours, requests as f64 / WINDOW.as_secs_f64());

            let ns = cluster.namespace_named(&namespaces[count / 2]);
            ns.patch("ConfigMap", "backend", backend("up"));
            ns.delete("Pod", &ns.pods("app").last().expect("the crashing pod").name);
            until("a new pod to be ready", || ns.history("app").iter().skip(2).any(|pod| pod.ready));
            let recovered = Instant::now();
            load::look_every(Duration::from_millis(100), "the stall to end", || running.stalled() < count);
            results.record(Measure::Recovery(size), ours, recovered.elapsed().as_secs_f64());
        }
    }
    results
}

/// Deployments of one pod share a Secret.
pub fn long_rollout(turns: &[Contender]) -> Results {
    let mut results = Results::default();
    for ours in only_ours(turns) {
        let cluster = load::cluster_with_pods();
        for (size, count) in [(Size::Small, 100), (Size::Tenfold, 1000)] {
            let ns = cluster.namespace_named(&format!("rolling-{count}"));
            ns.apply(random_secret("shared", 16));
            let with_a_pod = |index| user_of(&format!("app-{index}"), "shared").with(json!({"spec": {"replicas": 1}}));
            create_all(&cluster, "Deployment", (0..count).map(|index| (ns.name.clone(), with_a_pod(index))));
            for index in 0..count {
                load::wait("the first pods", || ns.pods(&format!("app-{index}")).iter().any(|pod| pod.ready));
            }
            load::await_rollouts(&ns);
            let proxy = Proxy::start(&cluster);
            let running = ours.start_with(&cluster, &proxy.url, &[]);

            proxy.take_traffic();
            let (done, processor_before) = (running.reloads_done(), running.processor_seconds());
            rotate(&cluster, [(ns.name.as_str(), "shared")]);
            load::wait("every reload to be done", || running.reloads_done() >= done + count);
            results.record(Measure::RolloutProcessor(size), ours, running.processor_seconds() - processor_before);
            results.record(Measure::RolloutPods(size), ours, mib(&proxy, &["/pods", "/replicasets"], |it| it.received));
        }
    }
    results
}
