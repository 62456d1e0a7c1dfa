//! A pod whose container does what its value says, at the pace of the real kubelet.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// What a container does with a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Serves,
    /// Exits with this code after two seconds.
    Exits(i32),
    NeverReady,
    /// Serves for eight seconds, and then exits.
    ServesBriefly,
    Unmakeable,
}

/// By key. A value is a number that no earlier one had, with what it does to a container.
pub type Data = BTreeMap<&'static str, (u32, Behaviour)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unscheduled,
    Creating,
    Unmakeable,
    Running { behaviour: Behaviour, is_ready: bool },
    Exited(i32),
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub uid: u64,
    pub name: String,
    pub version: u64,
    pub created: Timestamp,
    pub stamp: Option<String>,
    /// What its container last started with.
    pub data: Data,
    pub state: State,
    /// When it entered that state.
    pub since: Timestamp,
    pub ready_changed: Timestamp,
    pub restarts: u32,
    pub deleted: Option<Timestamp>,
    /// How far its node's clock is ahead.
    pub skew: SignedDuration,
}

/// What a pod's kubelet goes by.
pub struct Setting {
    pub has_probe: bool,
    pub start: Duration,
    pub is_schedulable: bool,
    /// What a container that starts now reads, and does.
    pub data: Data,
    pub behaviour: Behaviour,
    /// Whether the running container can reach its server.
    pub has_server: bool,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Running { is_ready: true, .. })
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && self.deleted.is_none()
    }

    pub fn has_bad_value(&self) -> bool {
        self.data.values().any(|(_, behaviour)| *behaviour != Behaviour::Serves)
    }

    /// Lets the kubelet act, and says whether the status has changed.
    pub fn advance(&mut self, setting: &Setting, now: Timestamp) -> bool {
        let age = now.duration_since(self.since).unsigned_abs();
        let has_passed = |seconds: u64| age >= Duration::from_secs(seconds);
        let back_off = if self.restarts == 0 { 1 } else { (5 << self.restarts.min(6)).min(300) };
        let (was_ready, before) = (self.is_ready(), self.state);
        match self.state {
            _ if self.deleted.is_some() => {}
            State::Unscheduled if setting.is_schedulable => self.enter(State::Creating, now),
            State::Creating if has_passed(1) => self.start(setting, now),
            State::Unmakeable if has_passed(12) => self.start(setting, now),
            State::Exited(_) if has_passed(back_off) => {
                self.restarts += u32::from(setting.behaviour != Behaviour::Unmakeable);
                self.start(setting, now);
            }
            State::Running { behaviour: Behaviour::Exits(code), .. } if has_passed(2) => {
                self.enter(State::Exited(code), now)
            }
            State::Running { behaviour: Behaviour::ServesBriefly, .. } if has_passed(8) => {
                self.enter(State::Exited(1), now)
            }
            State::Running {
                behaviour: behaviour @ (Behaviour::Serves | Behaviour::ServesBriefly),
                is_ready: false,
            } if age >= setting.start && setting.has_server => {
                self.state = State::Running { behaviour, is_ready: true };
            }
            _ => {}
        }
        if self.is_ready() != was_ready {
            self.ready_changed = now;
        }
        self.state != before
    }

    fn enter(&mut self, state: State, now: Timestamp) {
        (self.state, self.since) = (state, now);
    }

    fn start(&mut self, setting: &Setting, now: Timestamp) {
        self.data = setting.data.clone();
        match setting.behaviour {
            Behaviour::Unmakeable => self.enter(State::Unmakeable, now),
            behaviour => self.enter(State::Running { behaviour, is_ready: !setting.has_probe }, now),
        }
    }

    pub fn status(&self) -> Value {
        let date = |time: Timestamp| Timestamp::from_second((time + self.skew).as_second()).unwrap();
        let (phase, state) = match self.state {
            State::Unscheduled => return json!({"phase": "Pending"}),
            State::Creating => ("Pending", json!({"waiting": {"reason": "ContainerCreating"}})),
            State::Unmakeable => ("Pending", json!({"waiting": {"reason": "CreateContainerError"}})),
            State::Running { .. } => ("Running", json!({"running": {"startedAt": date(self.since)}})),
            State::Exited(code) => {
                ("Running", json!({"terminated": {"exitCode": code, "startedAt": date(self.since)}}))
            }
        };
        let status = if self.is_ready() { "True" } else { "False" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": date(self.ready_changed)});
        let container = json!({"name": "app", "state": state, "restartCount": self.restarts, "ready": self.is_ready()});
        json!({"phase": phase, "conditions": [ready], "containerStatuses": [container]})
    }
}
