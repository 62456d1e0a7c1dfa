//! The simulated kubelet reports what the real one does.
//!
//! The real one skips a status that is brief, and adds some while a container starts, so the two lists are not equal.
//! Each status of the real one must be among the simulated, and each lasting one of those among the real, in order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use e2e::api::{Seen, Task};
use e2e::kubelet::Shape;
use e2e::prelude::*;
use e2e::wait::within;

use crate::node;

const STEADY: [&str; 4] = ["good", "broken", "starting-8", "ending-8"];
const EXITING: [&str; 3] = ["crashing-5", "exiting-5", "serving-8"];
/// Names of Secrets whose value is not UTF-8, and comes after the pods.
const BINARY: &str = "binary";
const LATE: &str = "late";
/// The real kubelet misses no status that lasts this long.
const LASTING: Duration = Duration::from_secs(4);

#[test]
#[ignore = "needs root, containerd and buildah"]
fn the_simulated_kubelet_reports_what_the_real_one_does() {
    node::run(|cluster| {
        let simulated = Cluster::start();
        let [real, simulated] = std::thread::scope(|scope| {
            [cluster, &simulated].map(|cluster| scope.spawn(|| observe(cluster))).map(|run| run.join().unwrap())
        });
        assert_eq!(real.len(), Shape::ALL.len() * (STEADY.len() + EXITING.len() + 2));
        for (pod, real) in &real {
            let simulated = &simulated[pod];
            let story = format!("{pod}\nreal: {real:#?}\nsimulated: {simulated:#?}");
            let statuses = |steps: &[Step]| Vec::from_iter(steps.iter().map(|step| step.status.clone()));
            let (all_real, all_simulated) = (statuses(real), statuses(simulated));
            let settled = all_real.iter().filter(|status| !is_on_its_way(status, &all_simulated));
            assert!(is_in_order(settled, &all_simulated), "the simulated kubelet lacks a status of {story}");
            let lasting = simulated.iter().filter(|step| step.lasted >= LASTING).map(|step| &step.status);
            assert!(is_in_order(lasting, &all_real), "the real kubelet lacks a status of {story}");
        }
    });
}

/// What a pod's status says of the container `app`, without dates.
#[derive(Clone, Debug, PartialEq)]
struct Status {
    state: String,
    last_state: String,
    restarts: u64,
    is_ready: bool,
    is_pod_ready: bool,
    phase: String,
    is_terminating: bool,
}

#[derive(Clone, Debug)]
struct Step {
    status: Status,
    since: Instant,
    /// The last step lasts for ever.
    lasted: Duration,
}

type Steps = BTreeMap<String, Vec<Step>>;

/// Runs each value in each shape, until a container's third start or for good, and returns each pod's statuses.
fn observe(cluster: &Cluster) -> Steps {
    let ns = node::namespace(cluster, "compared");
    let (steps, _watch) = record(&ns);
    let names = |value: &str| Shape::ALL.map(|shape| format!("{value}-{shape:?}").to_lowercase());
    let reach = |value: &str, what: &str, wanted: fn(&Status) -> bool| {
        for pod in names(value) {
            within(crate::SLOW, &format!("{pod} to be {what}"), || {
                let seen = steps.lock().unwrap().get(&pod).cloned().unwrap_or_default();
                if seen.iter().any(|step| wanted(&step.status)) { Ok(()) } else { Err(format!("{seen:#?}")) }
            });
        }
    };
    for value in EXITING.into_iter().chain(STEADY).chain([BINARY, LATE]) {
        ns.apply(match value {
            BINARY => secret(value, &[]).with(json!({"data": {"PASSWORD": "//79"}})),
            LATE => secret(value, &[]),
            _ => secret(value, &[("PASSWORD", value)]),
        });
        for (shape, pod) in Shape::ALL.into_iter().zip(names(value)) {
            ns.apply(object("v1", "Pod", &pod).with(json!({"spec": shape.pod_spec(value)})));
        }
        // All at once, they would keep the real kubelet too busy to report each step.
        reach(value, "tried", |status| !status.is_creating());
    }
    ns.apply(secret(LATE, &[("PASSWORD", "good")]));
    for value in ["good", "starting-8", "ending-8", LATE] {
        reach(value, "ready", |status| status.is_pod_ready);
    }
    for pod in names("ending-8") {
        ns.delete("Pod", &pod);
    }
    reach("ending-8", "ended", |status| status.phase == "Succeeded");
    for value in EXITING {
        reach(value, "past its third start", |status| status.restarts >= 2 && status.state != "running");
    }

    let mut steps = steps.lock().unwrap().clone();
    for (pod, steps) in &mut steps {
        steps.retain(|step| step.status.restarts < 2 || (step.status.restarts == 2 && step.status.state == "running"));
        assert_waits(pod, steps);
    }
    steps
}

/// Load can only lengthen these.
fn assert_waits(pod: &str, steps: &[Step]) {
    let time_in = |wanted: fn(&Status) -> bool| -> Duration {
        steps.iter().filter(|step| wanted(&step.status)).map(|step| step.lasted).sum()
    };
    if EXITING.iter().any(|value| pod.starts_with(value)) {
        let back_off = time_in(|status| status.restarts == 1 && status.state != "running");
        assert!(back_off >= Duration::from_secs(6), "{pod} did not back off: {steps:#?}");
    }
    if pod.starts_with("ending") {
        let ending = time_in(|status| status.is_terminating && status.state == "running");
        assert!(ending >= Duration::from_secs(6), "{pod} ended at once: {steps:#?}");
    }
}

fn record(ns: &Namespace) -> (Arc<Mutex<Steps>>, Task) {
    let steps = Arc::<Mutex<Steps>>::default();
    let recorded = steps.clone();
    let watch = ns.api().watch(&ns.api().resource("Pod"), move |seen| {
        let (Seen::Applied(pod) | Seen::Deleted(pod)) = seen else { return };
        let Some(status) = Status::of(&pod) else { return };
        let mut recorded = recorded.lock().unwrap();
        let steps = recorded.entry(text(&pod["metadata"]["name"]).into()).or_default();
        if let Some(last) = steps.last_mut() {
            if last.status == status {
                return;
            }
            last.lasted = last.since.elapsed();
        }
        steps.push(Step { status, since: Instant::now(), lasted: Duration::MAX });
    });
    (steps, watch)
}

impl Status {
    fn of(pod: &Value) -> Option<Self> {
        let app = crate::app_status(pod);
        let describe = |state: &Value| match state.as_object().and_then(|state| state.iter().next()) {
            Some((name, _)) if name == "running" => name.clone(),
            Some((name, details)) => format!("{name} {} {}", text(&details["reason"]), details["exitCode"]),
            None => String::new(),
        };
        Some(Self {
            state: describe(&app["state"]),
            last_state: describe(&app["lastState"]),
            restarts: app["restartCount"].as_u64()?,
            is_ready: app["ready"] == true,
            is_pod_ready: crate::is_ready(pod),
            phase: text(&pod["status"]["phase"]).into(),
            is_terminating: pod["metadata"]["deletionTimestamp"].is_string(),
        })
    }

    fn is_creating(&self) -> bool {
        self.state.contains("ContainerCreating") || self.state.contains("PodInitializing")
    }
}

/// Whether the real kubelet has yet to make the container, or to probe one that the simulated kubelet shows as ready.
fn is_on_its_way(status: &Status, simulated: &[Status]) -> bool {
    let probed = Status { is_ready: true, is_pod_ready: true, phase: "Running".into(), ..status.clone() };
    status.is_creating() || (!status.is_pod_ready && simulated.contains(&probed))
}

fn is_in_order<'a>(mut some: impl Iterator<Item = &'a Status>, all: &[Status]) -> bool {
    let mut rest = all.iter();
    some.all(|wanted| rest.any(|status| status == wanted))
}
