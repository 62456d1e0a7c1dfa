//! What a target's new pods have shown of the changes that they started on.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    decide::{
        context::TargetContext,
        decision::Actions,
        trial::{KeyChange, Participation, Reads, Showing, Trier},
        workload::{WorkloadState, stale_since},
    },
    evidence::canary::{has_failed, has_lost_pods, has_soaked},
    index::Pod,
    ledger::{ChangedKey, Entry, Phase, PriorHealth, Reload},
    model::{Reason, SourceKind, later},
    plan::{Consumed, Tracking},
};

/// The most keys of one source that stand for a workload in a trial. A pod tries the others along with them.
const MOST_KEYS: usize = 64;

/// Keeps a trial's memory from growing with workloads times keys. The keys come source by source.
fn first_of_each_source<'k>(
    keys: impl Iterator<Item = ChangedKey<'k>>,
    read: impl Fn(&ChangedKey<'k>) -> Option<KeyChange>,
) -> impl Iterator<Item = (ChangedKey<'k>, KeyChange)> {
    let (mut source, mut count) = (None, 0);
    keys.filter_map(move |changed| {
        if source.replace(changed.source) != Some(changed.source) {
            count = 0;
        }
        if count == MOST_KEYS {
            return None;
        }
        let change = read(&changed)?;
        count += 1;
        Some((changed, change))
    })
}

fn key_change(changed: &ChangedKey<'_>, reads: Reads) -> KeyChange {
    let (id, source) = (changed.id(), changed.source.clone());
    // Only those who hold a credential can know its old and new values. A ConfigMap's can be guessed.
    let is_credential = source.kind == SourceKind::Secret && !source.is_foreign() && changed.new.is_some();
    let copy = if is_credential { changed.old.map(|old| id.mixed(old)) } else { None };
    KeyChange { id, key_id: changed.key_id(), source, copy, reads }
}

/// Each change once, with the surest way in which some workload reads it.
pub fn sorted(mut changes: Vec<KeyChange>) -> Vec<KeyChange> {
    changes.sort_by_key(|change| (change.id, std::cmp::Reverse(change.reads)));
    changes.dedup_by_key(|change| change.id);
    changes
}

impl WorkloadState<'_> {
    pub fn waiting_changes(&self) -> impl Iterator<Item = KeyChange> {
        self.read_changes(self.entry.waiting_keys()).map(|(_, change)| change)
    }

    /// Those of its reload whose keys have had no other value since.
    pub fn reloading_changes(&self) -> impl Iterator<Item = KeyChange> {
        self.read_changes(self.entry.current_reloading_keys()).map(|(_, change)| change)
    }

    fn read_changes<'k>(
        &self,
        keys: impl Iterator<Item = ChangedKey<'k>>,
    ) -> impl Iterator<Item = (ChangedKey<'k>, KeyChange)> {
        first_of_each_source(keys, |changed| self.as_read(changed))
    }

    /// `None` where a new pod would not read the key.
    fn as_read(&self, changed: &ChangedKey<'_>) -> Option<KeyChange> {
        let (candidate, _) = self.member.source(changed.source)?;
        let reads = match &candidate.consumed {
            Consumed::Template(keys) | Consumed::Earlier { current: keys, .. } if keys.covers(changed.key) => {
                Reads::BySpec
            }
            Consumed::Earlier { .. } if candidate.tracking != Tracking::Named => return None,
            _ if candidate.keys.covers(changed.key) => Reads::ByName,
            _ => return None,
        };
        Some(key_change(changed, reads))
    }

    /// Those of these keys that some pod has proven. Each pod must have started on their values.
    pub fn proven_by<'k>(&self, pods: &[&Pod], keys: impl Iterator<Item = ChangedKey<'k>>) -> Vec<KeyChange> {
        let soaked: Vec<&&Pod> = pods.iter().filter(|pod| has_soaked(pod, self.soak)).collect();
        if soaked.is_empty() {
            return Vec::new();
        }
        let mut proven = Vec::new();
        for (changed, change) in self.read_changes(keys) {
            let proves = |pod: &Pod| {
                let is_read = pod.use_of(changed.source).is_some_and(|used| used.keys.covers(changed.key));
                (is_read || change.reads == Reads::ByName) && self.outdated_by_cache(pod).all(|it| it != changed.source)
            };
            if soaked.iter().any(|pod| proves(pod)) {
                proven.push(change);
            }
        }
        proven
    }

    /// Asks for the pods as soon as one of these may have soaked.
    pub fn await_soak(&self, pods: &[&Pod], actions: &mut Actions) {
        if let Some(since) = pods.iter().filter(|pod| pod.ready).map(|pod| pod.since).min() {
            actions.list_pods(self.position, later(since, self.soak));
        }
    }
}

/// The pods that started on the changes of the workload's reload. A workload that only shares its target with those
/// that read them has none.
pub fn new_pods<'a>(state: &WorkloadState<'a>) -> impl Iterator<Item = &'a Pod> {
    let pods = if state.entry.reloading.is_empty() { &[] } else { state.listed_pods() };
    pods.iter().filter(|pod| !pod.terminating && !state.is_suspect_of_reload(pod))
}

/// A target that has failed is in the clear only when none of its new pods is in doubt.
fn is_failing(context: TargetContext<'_, '_>, reload: &Reload) -> bool {
    let pods = || context.states.iter().flat_map(|state| new_pods(state).map(|pod| (pod, state.soak)));
    if reload.health == PriorHealth::HasCrashed {
        return pods().next().is_none() || !pods().all(|(pod, soak)| has_soaked(pod, soak));
    }
    pods().any(|(pod, soak)| has_failed(pod, soak))
}

/// The changes of the reload that its own pods have proven.
pub fn proven(context: TargetContext<'_, '_>, reload: &Reload) -> Vec<KeyChange> {
    if is_failing(context, reload) {
        return Vec::new();
    }
    let of_state = |state: &WorkloadState<'_>| {
        state.proven_by(&Vec::from_iter(new_pods(state)), state.entry.current_reloading_keys())
    };
    context.states.iter().flat_map(of_state).collect()
}

/// Whether the reload's new pods have yet to show that its changes work. If so, it asks for them in good time.
/// Another target's proof will do, unless this one has been failing.
pub fn is_awaited(context: TargetContext<'_, '_>, reload: &Reload, actions: &mut Actions) -> bool {
    let mut is_awaited = false;
    for state in context.states {
        let pods: Vec<&Pod> = new_pods(state).collect();
        let unsoaked: Vec<&Pod> = pods.iter().copied().filter(|pod| !has_soaked(pod, state.soak)).collect();
        let is_proven = match reload.health {
            PriorHealth::HasCrashed => unsoaked.is_empty(),
            _ if pods.is_empty() || unsoaked.len() < pods.len() => true,
            PriorHealth::WasUnwell => state.reloading_changes().next().is_none(),
            PriorHealth::WasHealthy => state.reloading_changes().all(|change| context.facts.trial.is_proven(&change)),
        };
        if !is_proven {
            state.await_soak(&unsoaked, actions);
            is_awaited = true;
        }
    }
    is_awaited
}

/// The reload as a try of its changes. `None` where its pods can say nothing of them.
pub fn reload(context: TargetContext<'_, '_>) -> Option<Trier> {
    let reload = context.reload().filter(|reload| reload.health != PriorHealth::WasUnwell)?;
    let changes = context.states.iter().flat_map(WorkloadState::reloading_changes).collect();
    let pods: Vec<(&WorkloadState<'_>, &Pod)> =
        context.states.iter().flat_map(|state| new_pods(state).map(move |pod| (state, pod))).collect();
    let mut trier = trier(context, changes, reload.started, &pods, WorkloadState::is_suspect_of_reload)?;
    trier.has_begun |= !matches!(reload.phase, Phase::Stamping { .. });
    if is_failing(context, reload) {
        // A value that has been replaced since may be the cause.
        let is_in_doubt = context.states.iter().any(|state| state.entry.has_superseded_key());
        trier.showing = if is_in_doubt { Showing::Faltering } else { Showing::Failed };
    } else if reload.trouble == Some(Reason::NodeCache)
        || reload.trouble.is_some() && pods.is_empty() && !trier.has_lost_pods
    {
        trier.showing = Showing::Stuck;
    }
    Some(trier)
}

/// Someone else's rollout tries the changes that it delivers, as well as any of ours would.
pub fn delivery(context: TargetContext<'_, '_>, since: Timestamp) -> Option<Trier> {
    let (mut changes, mut pods) = (Vec::new(), Vec::new());
    for state in context.states.iter().filter(|state| state.entry.change.is_some()) {
        changes.extend(state.waiting_changes());
        pods.extend(state.delivered_pods().into_iter().map(|pod| (state, pod)));
    }
    let mut trier = trier(context, changes, since, &pods, WorkloadState::is_suspect_of_change)?;
    if pods.iter().any(|(_, pod)| pod.lacks_image()) {
        trier.showing = Showing::Stuck;
    }
    Some(Trier { has_begun: true, ..trier })
}

/// The changes that someone else's rollout has brought to every pod, while a later change waits beside them.
pub fn finished_delivery(context: TargetContext<'_, '_>) -> Option<Trier> {
    let delivered = |state: &WorkloadState<'_>| {
        Vec::from_iter(state.waiting_changes().filter(|change| state.is_delivered(&change.source)))
    };
    let since = stale_since(context.states)?;
    trier(context, context.states.iter().flat_map(delivered).collect(), since, &[], WorkloadState::is_suspect_of_change)
}

fn trier<'a>(
    context: TargetContext<'_, 'a>,
    changes: Vec<KeyChange>,
    since: Timestamp,
    pods: &[(&WorkloadState<'a>, &Pod)],
    is_stale: fn(&WorkloadState<'a>, &Pod) -> bool,
) -> Option<Trier> {
    if changes.is_empty() || !context.method.replaces_pods() {
        return None;
    }
    let pods: Vec<(&Pod, Duration)> = pods.iter().map(|(state, pod)| (*pod, state.soak)).collect();
    let mut changed = context.states.iter().filter(|it| !it.entry.reloading.is_empty() || it.entry.change.is_some());
    let has_lost_pods = changed.any(|state| {
        let old = state.listed_pods().iter().filter(|pod| is_stale(state, pod));
        has_lost_pods(state.member.workload, old, state.soak)
    });
    let is_refused = context.facts.members.iter().any(|member| member.workload.rollout.is_refused);
    Some(Trier { has_lost_pods, ..Trier::of(sorted(changes), since, &pods, is_refused) })
}

impl Participation {
    /// How a target takes part while it cannot be decided. Nothing is known of its pods, so it keeps its turn.
    pub fn of_stored<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let (mut changes, mut since, mut stage) = (Vec::new(), None, None);
        for entry in entries {
            let read = |changed: &ChangedKey<'_>| Some(key_change(changed, Reads::BySpec));
            if let Some(kept) = &entry.kept_turn {
                let keys = entry.waiting_keys().chain(entry.current_reloading_keys());
                changes.extend(keys.filter(|key| kept.changes.contains(&key.id())).filter_map(|key| read(&key)));
                (since, stage) = (Some(kept.since), entry.stage);
            }
            if let Some(reload) = &entry.reload
                && reload.health == PriorHealth::WasHealthy
                && !matches!(reload.phase, Phase::Stamping { .. })
            {
                changes.extend(first_of_each_source(entry.current_reloading_keys(), read).map(|(_, change)| change));
                (since, stage) = (Some(reload.started), entry.stage);
            }
        }
        let trier = since.map(|since| Trier::unseen(sorted(changes), since));
        Self { stage, trier, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn only_a_pod_that_stays_ready_proves_a_change() {
        let soaking = |steps: &str| format!("--canary-soak=15s; set db a=2; {steps}");
        #[rustfmt::skip]
        check(&[
            ("not yet", &soaking("roll; wait 14"), "Stamped stamp: stay ready"),
            ("now", &soaking("roll; wait 15"), "UpToDate stamp"),
            ("a restart begins the soak again", &soaking("roll; wait 10; restart n1; restart n2; wait 14"), "Stamped stamp"),
            ("so does a new leader", &soaking("roll; wait 10; crash; wait 14"), "Stamped stamp"),
            ("one pod is still restarting", &soaking("roll; wait 10; restart n1; wait 10"), "Stamped stamp"),
            ("a crash loop is ready at each start", &soaking("roll; crashing n1; crashing n2; ready n1; ready n2; wait 14"), "PodsFailing stamp"),
            ("until it stays up", &soaking("roll; crashing n1; ready n1; wait 15"), "UpToDate stamp"),
            ("canaries are off", &soaking("--canary=false; roll"), "UpToDate stamp"),
            ("minReadySeconds is longer", &format!(r#"spec {{"minReadySeconds":60}}; {}"#, soaking("roll; wait 59")), "Stamped stamp"),
            ("a deploy brought it", &soaking("--delay=2s; template 2 db; roll; wait 14"), "TemplateChanged"),
            ("and its pods stay up", &soaking("--delay=2s; template 2 db; roll; wait 15"), "UpToDate"),
            ("one pod is evicted for it", &format!("annotate ~/strategy=evict; {}", soaking("start n1; wait 14")), "Evicting p1"),
            ("and then the rest", &format!("annotate ~/strategy=evict; {}", soaking("start n1; wait 15")), "Evicting p1 p2"),
        ]);
    }

    #[test]
    fn the_new_pods_say_how_a_change_does() {
        #[rustfmt::skip]
        check(&[
            ("nothing, however long", "set db a=2; pending n1; wait 600", "Stamped stamp: Nothing"),
            ("it gets no node", "set db a=2; unscheduled n1; wait 60", "Stamped stamp: Stuck"),
            ("it has had to restart", "set db a=2; pending n1; restart n1", "Stamped stamp: Faltering"),
            ("the kubelet's cache is slow", "set db a=2; pending n1; unmakeable n1; wait 19", "Stamped stamp: Faltering"),
            ("it cannot be made at all", "set db a=2; pending n1; unmakeable n1; wait 20", "PodsFailing stamp: CreateContainerError"),
            ("it crashes", "set db a=2; pending n1; crashing n1; wait 10",
                r#"PodsFailing stamp: (key a, written by "someone"), and the new pod n1 fails: its container "app" keeps crashing with exit code 3"#),
            ("which counts", "set db a=2; pending n1; crashing n1; wait 10; gone n1; crash", "Stamped stamp: Failed"),
            ("also with one unready pod before", "unready p1; set db a=2; pending n1; crashing n1", "PodsFailing stamp: Failed"),
            ("but not if it was failing", "crashing p1; crashing p2; set db a=2; pending n1; crashing n1", "PodsFailing stamp: trier: None"),
            ("it has recovered, so the next pod is no failure",
                "--canary-soak=15s; set db a=2; pending n1; crashing n1; wait 10; ready n1; wait 15; pending n2", "Stamped stamp: Faltering"),
            ("an old pod's crash says nothing", "set db a=2; crashing p1; wait 10", "Stamped stamp: Nothing"),
            ("a deploy brought it", "--delay=2s; set db a=2; template 2 db; pending n1; crashing n1; wait 10", "PodsFailing: Failed"),
        ]);
    }
}
