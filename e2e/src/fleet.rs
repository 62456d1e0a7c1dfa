//! Many Deployments whose Secrets are rotated while something goes wrong. The fault tests and the soak share it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::admission::Denial;
use crate::api::Verb;
use crate::controller::{Controlled, Controller, Launch, Start};
use crate::namespace::Namespace;
use crate::objects::{Edit, STAMP, deployment, secret};
use crate::pods::Workloads;
use crate::proxy::{Fault, Interruption, Proxy};
use crate::wait::until;

/// Longer than the controller's longest back-off plus a crowded machine's rollouts.
pub const LOST_AFTER: Duration = Duration::from_secs(180);
const NETWORK_FAULTS: [Fault; 5] =
    [Fault::Throttle(1), Fault::ServerError, Fault::Reset, Fault::LostAnswer, Fault::Hang];

/// What goes wrong during a fan-out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// `kill -9` after a third of the patches, and a restart.
    Kill,
    /// `kill -9` of the leader at that point, with a standby waiting.
    Failover,
    /// `kill -9` of the API server at that point, and a restart.
    ApiServerRestart,
    /// Every first patch and some other requests meet a 429, a 500, a reset, a lost answer or a hang.
    BadNetwork,
    /// A second writer keeps updating the Deployments.
    Conflicts,
    /// An admission policy denies every patch for this long.
    Denied(Duration),
}

/// Counted from the pods.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    /// Deployments that do not run the latest value.
    pub lost: usize,
    /// Pods created beyond one for each rotation, [`Fleet::twins`] aside.
    pub spare: usize,
}

pub struct Fleet {
    namespace: Namespace,
    proxy: Proxy,
    pub controller: Controller,
    secrets: Vec<String>,
    /// Each Deployment and its Secret.
    members: Vec<(String, String)>,
    round: usize,
    /// Second pods from one template, made while the API server restarted. The ReplicaSet controller repeats a
    /// creation whose answer it lost; that is no restart.
    pub twins: usize,
}

impl Fleet {
    /// `secrets` Secrets, each used by `users` Deployments of one pod, and a controller behind a proxy.
    pub fn start(namespace: &Namespace, secrets: usize, users: usize) -> Self {
        Self::start_with(namespace.controller(), secrets, users)
    }

    /// The fleet runs in the launch's namespace.
    pub fn start_with(launch: Launch, secrets: usize, users: usize) -> Self {
        let namespace = launch.namespace.clone();
        let secrets: Vec<_> = (0..secrets).map(|index| format!("secret-{index}")).collect();
        let mut members = Vec::new();
        for name in &secrets {
            namespace.apply(secret(name, &[("token", "0")]));
            for _ in 0..users {
                let member = format!("member-{}", members.len());
                namespace.apply(
                    deployment(&member, 1).auto().uses_secret(name).with(json!({"spec": {"revisionHistoryLimit": 1}})),
                );
                members.push((member, name.clone()));
            }
        }
        for (member, _) in &members {
            namespace.running(member, 1);
        }
        let proxy = Proxy::start(&namespace.cluster);
        let launch = launch.server(&proxy.url).arg("--lease-duration=6s").arg("--request-timeout=3s");
        let controller = launch.arg("--brake-reloads=0").start();
        Self { namespace, proxy, controller, secrets, members, round: 0, twins: 0 }
    }

    /// Gives every Secret a new value through `trouble`. Spare pods are counted from the fleet's start.
    pub fn rotate_through(&mut self, trouble: Trouble) -> Tally {
        self.round += 1;
        match trouble {
            Trouble::Kill => self.replace_controller(None),
            Trouble::Failover => self.replace_controller(Some(self.controller.replica().start())),
            Trouble::ApiServerRestart => {
                self.rotate_until_midway();
                self.namespace.cluster.restart_api_server(|| self.proxy.heal());
            }
            Trouble::BadNetwork => self.rotate_on_a_bad_network(),
            Trouble::Conflicts => self.rotate_beside_another_writer(),
            Trouble::Denied(duration) => {
                let denial = Denial::new(&self.controller, &self.namespace, "Deployment", "member-");
                self.rotate();
                std::thread::sleep(duration);
                assert_eq!(self.stale(), self.members.len(), "the policy let a patch through");
                denial.lift();
            }
        }
        self.converge(|| std::thread::sleep(Duration::from_millis(200)));
        self.proxy.heal();
        self.controller.settle();
        let (pods, stamps) = self.surplus();
        if trouble == Trouble::ApiServerRestart {
            self.twins = pods - stamps;
        }
        Tally { lost: self.stale(), spare: pods - self.twins }
    }

    /// The pods, and the different stamps on them, beyond one for each Deployment and rotation.
    fn surplus(&self) -> (usize, usize) {
        self.members.iter().fold((0, 0), |(pods, stamps), (member, _)| {
            let history = self.namespace.history(member);
            let different: HashSet<_> = history.iter().map(|pod| pod.annotations[STAMP].as_str()).collect();
            let beyond = |count: usize| count.saturating_sub(self.round + 1);
            (pods + beyond(history.len()), stamps + beyond(different.len()))
        })
    }

    fn rotate(&self) {
        for name in &self.secrets {
            self.namespace.apply(secret(name, &[("token", &self.round.to_string())]));
        }
    }

    fn stale(&self) -> usize {
        let current = |(member, source): &(String, String)| match self.namespace.pods(member).as_slice() {
            [pod] => pod.ready && pod.data.get(&format!("{source}/token")) == Some(&self.round.to_string()),
            _ => false,
        };
        self.members.iter().filter(|member| !current(member)).count()
    }

    fn converge(&self, mut meanwhile: impl FnMut()) {
        let started = Instant::now();
        while self.stale() > 0 && started.elapsed() < LOST_AFTER {
            meanwhile();
        }
    }

    /// Returns with a third of the patches answered, two more applied unknown to the controller, and the rest hanging.
    fn rotate_until_midway(&self) {
        let (mut patches, third) = (0, self.members.len() / 3);
        self.proxy.inject(move |call| {
            patches += usize::from(call.patches("deployments"));
            let fault = if patches <= third + 2 { Fault::LostAnswer } else { Fault::Hang };
            (call.patches("deployments") && patches > third).then_some(fault)
        });
        self.rotate();
        until("the middle of the fan-out", || {
            self.proxy.injected().contains(&Fault::Hang) && self.stale() < self.members.len()
        });
    }

    fn replace_controller(&mut self, standby: Option<Controller>) {
        self.rotate_until_midway();
        self.controller.process.kill();
        assert!(self.stale() > 0, "the fan-out ended before the kill");
        self.proxy.heal();
        self.controller = standby.unwrap_or_else(|| self.controller.launch.clone().start());
    }

    fn rotate_on_a_bad_network(&self) {
        let (mut tried, mut random) = (HashSet::new(), fastrand::Rng::with_seed(self.round as u64));
        self.proxy.inject(move |call| {
            if call.patches("deployments") && tried.insert(call.path.to_owned()) {
                return Some(NETWORK_FAULTS[tried.len() % NETWORK_FAULTS.len()]);
            }
            random.choice(NETWORK_FAULTS).filter(|_| random.u8(..100) < 10)
        });
        self.proxy.interrupt("", Interruption::Reset);
        self.rotate();
        self.converge(|| std::thread::sleep(Duration::from_millis(200)));
        let injected = self.proxy.injected();
        assert!(
            self.stale() > 0 || NETWORK_FAULTS.iter().all(|fault| injected.contains(fault)),
            "injected only {injected:?}"
        );
    }

    /// The other writer reads, edits and writes back, as `kubectl edit` does. None of its edits may be undone.
    fn rotate_beside_another_writer(&self) {
        let mut edits = vec![Value::Null; self.members.len()];
        self.rotate();
        self.converge(|| {
            for ((member, _), edit) in self.members.iter().zip(&mut edits) {
                let live = self.namespace.get("Deployment", member);
                assert!(
                    edit.is_null() || live["metadata"]["labels"]["edit"] == *edit,
                    "an edit of {member} was undone"
                );
                let edited = live.labelled("edit", &fastrand::u32(..).to_string());
                match self.namespace.api().attempt(Verb::Replace, &self.namespace.path("Deployment", member), &edited) {
                    Ok(stored) => *edit = stored["metadata"]["labels"]["edit"].clone(),
                    Err(refusal) => assert_eq!(refusal.code, 409, "{refusal}"),
                }
            }
        });
    }
}
