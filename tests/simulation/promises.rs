//! What the controller may do, judged by the cluster alone: by what was changed, and by the data that each pod holds.

use std::time::Duration;

use jiff::Timestamp;

use crate::cluster::{Cluster, Data, Pod, Reference};

/// A reload that has not stalled by now keeps its slot. It is well below every `--rollout-timeout` in use.
const SURELY_ROLLING: Duration = Duration::from_secs(25);
/// A list of pods that is older than this excuses nothing.
const OLDEST_LIST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Promises {
    pub cap: usize,
    pub targets: [Account; 3],
}

/// Of one target.
#[derive(Default)]
pub struct Account {
    pub stamps: usize,
    pub stage: Option<u32>,
    /// How many more stamps the changes and reverts since it was last current can justify.
    allowance: usize,
    /// The controller has seen a hold, a closed window or a pause, and nothing was on its way.
    pub is_barred: bool,
    evictions: Evictions,
    turn: Turn,
    /// The pods that the first change since its last stamp left stale. The next reload cannot end while one is.
    owed: Option<Vec<u32>>,
    /// When it was stamped, and what was owed then.
    rollout: Option<(Timestamp, Vec<u32>)>,
}

/// What its first restart since it was current has to wait for.
#[derive(Default)]
enum Turn {
    Current,
    /// Only this source has changed, and it left these pods of lower stages stale.
    After(usize, Vec<u32>),
    #[default]
    Unknown,
}

/// Since the last change.
#[derive(Clone, Copy, Default)]
enum Evictions {
    /// Any that comes may be for an earlier change.
    #[default]
    Unseen,
    Seen,
    /// Only the pods up to this UID existed at the first.
    Began(u32),
}

/// It runs with other data than its sources hold. The data of a deleted source is nobody's to compare.
fn is_stale(cluster: &Cluster, pod: &Pod, counts: impl Fn(usize) -> bool) -> bool {
    let held = pod.container.iter().flat_map(|container| container.data.iter().zip(pod.references()));
    let mut comparable = held.filter(|(_, reference)| cluster.objects.sources[reference.source].data.is_some());
    comparable.any(|(data, reference)| counts(reference.source) && *data != cluster.read(*reference))
}

pub fn stale_pods(cluster: &Cluster, target: usize) -> Vec<u32> {
    cluster.pods_under(target).filter(|pod| is_stale(cluster, pod, |_| true)).map(|pod| pod.meta.uid).collect()
}

/// What the target's pods, and any that its templates could make, would read now.
pub fn consumed(cluster: &Cluster, target: usize) -> Vec<(Reference, Option<Data>)> {
    let of_workload = |workload: usize| {
        cluster.objects.workloads[workload].template.references.iter().chain(&cluster.injected[workload])
    };
    let references =
        cluster.workloads_of(target).flat_map(of_workload).chain(cluster.pods_under(target).flat_map(Pod::references));
    references.map(|reference| (*reference, cluster.read(*reference))).collect()
}

impl Account {
    /// For a change, and for whatever lets a reload be tried again.
    pub fn allow_one_more(&mut self) {
        self.allowance += 1;
        self.evictions = Evictions::Unseen;
    }

    /// Its reload may have given up its slot.
    pub fn interrupt(&mut self) {
        self.rollout = None;
    }
}

impl Promises {
    /// For a change of data that the target consumes.
    pub fn change(&mut self, cluster: &Cluster, target: usize, source: usize) {
        let own = self.targets[target].stage;
        let lower = (0..self.targets.len()).filter(|other| self.targets[*other].stage.is_some_and(|it| Some(it) < own));
        let ahead =
            lower.flat_map(|other| cluster.pods_under(other)).filter(|pod| is_stale(cluster, pod, |it| it == source));
        let ahead = ahead.map(|pod| pod.meta.uid).collect();
        let account = &mut self.targets[target];
        account.allow_one_more();
        account.owed.get_or_insert_with(|| stale_pods(cluster, target));
        match account.turn {
            Turn::Current => account.turn = Turn::After(source, ahead),
            Turn::After(first, _) if first == source => {}
            _ => account.turn = Turn::Unknown,
        }
    }

    /// The controller has seen everything, and says this of the target.
    pub fn caught_up(&mut self, cluster: &Cluster, target: usize, is_current: bool) {
        let account = &mut self.targets[target];
        if let Evictions::Unseen = account.evictions {
            account.evictions = Evictions::Seen;
        }
        if is_current {
            let stale = stale_pods(cluster, target);
            assert!(stale.is_empty(), "target {target} is Current over the stale pods {stale:?}");
            (account.allowance, account.owed, account.turn) = (0, None, Turn::Current);
        }
    }

    fn restart(&mut self, cluster: &Cluster, target: usize) {
        if let Turn::After(source, ahead) = std::mem::take(&mut self.targets[target].turn) {
            let pods = (0..self.targets.len()).flat_map(|other| cluster.pods_under(other));
            let mut stale = pods.filter(|pod| is_stale(cluster, pod, |it| it == source)).map(|pod| pod.meta.uid);
            let left = stale.find(|pod| ahead.contains(pod));
            assert!(left.is_none(), "target {target} is restarted before pod {left:?} of a lower stage");
        }
        assert!(self.targets[target].allowance > 0, "target {target} is restarted without a change, or twice for one");
        assert!(!self.targets[target].is_barred, "target {target} is restarted while it is held");
    }

    pub fn stamp(&mut self, cluster: &Cluster, target: usize) {
        println!("{}   target {target} is stamped", cluster.now);
        self.restart(cluster, target);
        let is_rolling = |other: &usize| {
            self.targets[*other].rollout.as_ref().is_some_and(|(stamped, stale)| {
                cluster.now < *stamped + SURELY_ROLLING
                    && stale_pods(cluster, *other).iter().any(|pod| stale.contains(pod))
            })
        };
        let others = (0..self.targets.len()).filter(|other| *other != target).filter(is_rolling).count();
        assert!(self.cap == 0 || others < self.cap, "target {target} starts beside {others} others, past the cap");
        let account = &mut self.targets[target];
        (account.allowance, account.stamps) = (account.allowance - 1, account.stamps + 1);
        account.rollout = Some((cluster.now, account.owed.take().unwrap_or_default()));
        // A change of strategy ends a reload, also one whose stamp was on its way.
        if cluster.objects.targets[target].annotations.values().any(|value| value == "evict" || value == "notify") {
            account.interrupt();
        }
    }

    /// `listed` is when the pods were as the controller last saw them.
    pub fn eviction(&mut self, cluster: &Cluster, pod: &Pod, listed: Timestamp) {
        let (target, uid) = (cluster.objects.workloads[pod.workload.0].target, pod.meta.uid);
        println!("{}   pod {uid} of target {target} is evicted", cluster.now);
        self.restart(cluster, target);
        match self.targets[target].evictions {
            Evictions::Unseen => {}
            Evictions::Seen => self.targets[target].evictions = Evictions::Began(cluster.last_uid),
            Evictions::Began(last) => assert!(uid <= last, "pod {uid} is evicted, though it replaced an evicted pod"),
        }
        let wanted: usize = cluster.workloads_of(target).map(|index| cluster.objects.workloads[index].replicas).sum();
        let available = cluster.pods_under(target).filter(|pod| pod.is_available()).count();
        let known_until = listed.max(cluster.now - OLDEST_LIST);
        let unknown = cluster.losses.iter().filter(|(its, at)| *its == target && *at >= known_until).count();
        assert!(
            !pod.is_available() || available + unknown >= wanted,
            "pod {uid} is evicted while only {available} of the {wanted} pods of target {target} are available"
        );
    }
}
