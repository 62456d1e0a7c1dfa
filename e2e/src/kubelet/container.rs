//! One simulated container: its states, when they change, and how the kubelet reports them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::program::Program;
use super::sources::{Data, Obstacle};
use super::status::date;

/// How soon the kubelet sees that a container has started or ended.
pub(super) const RELIST: Duration = Duration::from_secs(1);
/// How soon it looks again at a pod that it could not start. The real one adds up to five seconds at random.
const RESYNC: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    /// It has not run, for this reason.
    Waiting(&'static str),
    Running(Run),
    Exited(Exit),
    BackingOff(Exit),
    /// It has exited, and its restart policy leaves it so.
    Finished(Exit),
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    program: Program,
    since: Instant,
    started: Timestamp,
    is_serving: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub code: i32,
    started: Timestamp,
    finished: Timestamp,
}

pub(super) struct Container {
    pub spec: Value,
    pub role: Role,
    pub state: State,
    /// When its state changes next, if ever.
    pub due: Option<Instant>,
    /// What it last started with.
    pub data: Data,
    pub failed_creations: u32,
    restarts: u32,
    /// The exit before its present run.
    previous: Option<Exit>,
}

impl Container {
    pub fn new(spec: &Value, role: Role, reason: &'static str) -> Self {
        let (spec, state, data) = (spec.clone(), State::Waiting(reason), Data::new());
        Self { spec, role, state, due: None, data, failed_creations: 0, restarts: 0, previous: None }
    }

    /// Whether the next thing to happen to it is a start.
    pub fn starts_next(&self) -> bool {
        match self.state {
            State::Waiting(_) | State::BackingOff(_) => true,
            // The first restart comes at once.
            State::Exited(_) => self.restarts == 0,
            State::Running(_) | State::Finished(_) => false,
        }
    }

    pub fn start(&mut self, mut program: Program, data: Data) {
        if let State::Exited(exit) | State::BackingOff(exit) = self.state {
            self.restarts += 1;
            self.previous = Some(exit);
        }
        if self.role == Role::Init {
            program.exit = program.exit.or(program.serves_after.map(|time| (time, 0)));
        }
        let since = Instant::now();
        self.state = State::Running(Run { program, since, started: Timestamp::now(), is_serving: false });
        self.due = Some(since);
        self.data = data;
    }

    /// The real kubelet's retries leave no trace in the status.
    pub fn fail_to_start(&mut self, obstacle: Obstacle) {
        let reason = match obstacle {
            Obstacle::Unmounted => {
                self.due = Some(Instant::now() + Duration::from_millis(500));
                return;
            }
            Obstacle::MissingVariable => "CreateContainerConfigError",
            Obstacle::NotUtf8 => "CreateContainerError",
        };
        if let State::Waiting(_) = self.state {
            self.state = State::Waiting(reason);
        }
        self.due = Some(Instant::now() + if self.failed_creations == 0 { RELIST } else { RESYNC });
        self.failed_creations += 1;
    }

    /// Takes the step that is due, unless that is a start. `restart_policy` is the pod's.
    pub fn advance(&mut self, restart_policy: &str) {
        match &mut self.state {
            State::Running(run) => {
                let (age, Program { serves_after, exit, .. }) = (run.since.elapsed(), run.program);
                run.is_serving = serves_after.is_some_and(|time| time <= age);
                let times = serves_after.into_iter().chain(exit.map(|(time, _)| time));
                self.due = times.filter(|time| *time > age).min().map(|time| run.since + time);
                if let Some((_, code)) = exit.filter(|(time, _)| *time <= age) {
                    self.exit(code, restart_policy);
                }
            }
            State::Exited(exit) => {
                let back_off = (FIRST_BACK_OFF * (1 << (self.restarts - 1).min(5))).min(LONGEST_BACK_OFF);
                self.state = State::BackingOff(*exit);
                self.due = Some(Instant::now() + back_off + RELIST - RESYNC);
            }
            State::Waiting(_) | State::BackingOff(_) | State::Finished(_) => {}
        }
    }

    /// Ends its run, if it has one.
    pub fn exit(&mut self, code: i32, restart_policy: &str) {
        let State::Running(run) = self.state else { return };
        let exit = Exit { code, started: run.started, finished: Timestamp::now() };
        let is_restarted = match (self.role, restart_policy) {
            (Role::Sidecar, _) | (Role::Main, "Always") => true,
            (_, "Never") => false,
            _ => code != 0,
        };
        (self.state, self.due) = match is_restarted {
            true => (State::Exited(exit), Some(Instant::now() + if self.restarts == 0 { RELIST } else { RESYNC })),
            false => (State::Finished(exit), None),
        };
    }

    /// How long it takes to end once it is told to.
    pub fn ending(&self) -> Duration {
        if let State::Running(run) = self.state { run.program.ending } else { Duration::ZERO }
    }

    /// Whether the container after this init container or sidecar may start.
    pub fn lets_next_start(&self) -> bool {
        if self.role == Role::Sidecar { self.passes("startupProbe") } else { self.is_ready() }
    }

    pub fn is_ready(&self) -> bool {
        match self.role {
            Role::Init => matches!(self.state, State::Finished(Exit { code: 0, .. })),
            Role::Sidecar | Role::Main => self.passes("startupProbe") && self.passes("readinessProbe"),
        }
    }

    /// A container passes a probe that it lacks for as long as it runs.
    fn passes(&self, probe: &str) -> bool {
        matches!(self.state, State::Running(run) if run.is_serving || self.spec[probe].is_null())
    }

    pub fn status(&self) -> Value {
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let (state, last) = match self.state {
            State::Waiting(reason) => (waiting(reason), None),
            State::Running(run) => (json!({"running": {"startedAt": date(run.started)}}), self.previous),
            State::Exited(exit) | State::Finished(exit) => (exit.state(), self.previous),
            // A sidecar that exits with 0 backs off without saying so.
            State::BackingOff(exit) if self.role == Role::Sidecar && exit.code == 0 => (exit.state(), None),
            State::BackingOff(exit) => (waiting("CrashLoopBackOff"), Some(exit)),
        };
        json!({
            "name": self.spec["name"], "image": self.spec["image"], "imageID": "",
            "ready": self.is_ready(), "started": self.passes("startupProbe"), "restartCount": self.restarts,
            "state": state, "lastState": last.map_or(json!({}), Exit::state),
        })
    }
}

impl Exit {
    fn state(self) -> Value {
        let reason = if self.code == 0 { "Completed" } else { "Error" };
        let (started, finished) = (date(self.started), date(self.finished));
        json!({"terminated": {"exitCode": self.code, "reason": reason, "startedAt": started, "finishedAt": finished}})
    }
}
