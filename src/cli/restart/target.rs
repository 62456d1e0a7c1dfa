//! One target's restart: writing its stamp, and following its pods by the rules that the controller goes by.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cli::{canaries::TrialEntry, kube_context::KubeContext, state::live_objects::LiveObjects, terminal},
    config::{annotation::Strategy, mapping::StampSite},
    decide::trial::{KeyChange, Showing, Trier},
    evidence::{Eviction, PodCounts, canary, is_available},
    index::{Object, Pod, Workload},
    model::ObjectKey,
    plan::{Cluster, Outcome, Plan, RestartMethod, TargetKey, resolve_by_hand},
};

/// A patch that loses a race is made again from the new object.
const TRIES: u32 = 4;

pub struct ManualRestart {
    context: KubeContext,
    pub key: TargetKey,
    method: RestartMethod,
    strategy: Option<Strategy>,
    /// All that share the target, named or not.
    workloads: Vec<ObjectKey>,
    pub warnings: Vec<String>,
    /// The target's place in a trial, if it has one, and what it would try there.
    pub entry: Option<TrialEntry>,
    pub changes: Vec<KeyChange>,
    /// What its new pods have shown of those changes.
    pub trier: Option<Trier>,
    pub has_proof: bool,
    /// Others wait to see how its new pods do.
    pub is_canary: bool,
    /// The pods as they were last listed, whose conditions go on being timed.
    seen: BTreeMap<ObjectKey, Vec<Pod>>,
    /// The UIDs of the pods that ran before the restart.
    old: BTreeSet<Box<str>>,
    /// What the first stamp replaced.
    earlier: Option<Value>,
    /// How many stamps have been written or pods evicted, and when the last was.
    writes: u32,
    last_write: Option<Timestamp>,
    /// What keeps it from being done.
    outstanding: String,
    news: String,
    told: String,
}

pub enum RestartStep {
    Waiting,
    /// New pods keep failing, as this says.
    Failing(String),
    Done,
}

/// Fails for a workload that cannot be restarted now.
pub fn plan(
    cluster: &Cluster<'_>,
    context: &KubeContext,
    workload: &ObjectKey,
    strategy: Option<Strategy>,
) -> Result<Plan> {
    let why = match cluster.index.object(workload).map(|object| resolve_by_hand(cluster, object, strategy)) {
        Some(Outcome::Planned(plan)) => match &plan.paused {
            Some(paused) => format!("{} is paused; unpause it first", paused.short()),
            None => return Ok(*plan),
        },
        Some(Outcome::Blocked { status, .. }) => status.message,
        Some(Outcome::Ignored(why)) => why.to_string(),
        Some(Outcome::NeedsPods) => "its pods cannot be listed".into(),
        _ => "it is being deleted, or its owner or template is not there yet; try again".into(),
    };
    bail!("cannot restart {}: {why}", context.name(workload))
}

/// The pods of each workload of these restarts, from one list in each namespace.
async fn pods_of(
    restarts: impl Iterator<Item = &ManualRestart>,
    live_objects: &LiveObjects,
) -> Result<BTreeMap<ObjectKey, Vec<Pod>>> {
    let mut workloads: Vec<ObjectKey> = restarts.flat_map(|restart| restart.workloads.clone()).collect();
    workloads.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    let mut all = BTreeMap::new();
    for workloads in workloads.chunk_by(|a, b| a.namespace == b.namespace) {
        let (pods, namespace) = (live_objects.pods(workloads).await, &workloads[0].namespace);
        all.extend(pods.map_err(|error| anyhow!("cannot list the pods in namespace {namespace}: {error}"))?);
    }
    Ok(all)
}

impl ManualRestart {
    pub fn new(
        context: KubeContext,
        key: TargetKey,
        method: RestartMethod,
        strategy: Option<Strategy>,
        workloads: Vec<ObjectKey>,
        warnings: Vec<String>,
    ) -> Self {
        Self {
            context,
            key,
            method,
            strategy,
            workloads,
            warnings,
            entry: None,
            changes: Vec::new(),
            trier: None,
            has_proof: false,
            is_canary: false,
            seen: BTreeMap::new(),
            old: Default::default(),
            earlier: Default::default(),
            writes: 0,
            last_write: None,
            outstanding: Default::default(),
            news: Default::default(),
            told: Default::default(),
        }
    }

    pub fn evicts(&self) -> bool {
        self.method == RestartMethod::Evict
    }

    pub fn deed(&self) -> String {
        match &self.method {
            RestartMethod::Evict => "restarted by evicting one pod at a time".into(),
            method => format!("patched at {}", method.path()),
        }
    }

    pub fn tell(&self, news: &str) -> Result<()> {
        self.context.tell(&self.namespace(), &self.key.object, news)
    }

    pub fn name(&self) -> String {
        self.context.name(&self.key.object)
    }

    /// That of its workloads, since a cluster-scoped owner has none.
    pub fn namespace(&self) -> Arc<str> {
        self.workloads[0].namespace.clone()
    }

    pub fn unfinished(&self) -> String {
        format!("{} has {}", self.name(), self.outstanding)
    }

    /// The progress, if it has not been told yet.
    pub fn take_news(&mut self) -> Option<String> {
        (self.news != self.told).then(|| {
            self.told.clone_from(&self.news);
            self.news.clone()
        })
    }

    /// Notes the pods that run before the restart.
    pub async fn note_pods(restarts: Vec<&mut Self>, live_objects: &LiveObjects) -> Result<()> {
        let mut pods = pods_of(restarts.iter().map(|restart| &**restart), live_objects).await?;
        for restart in restarts {
            restart.old =
                restart.workloads.iter().filter_map(|key| pods.remove(key)).flatten().map(|pod| pod.uid).collect();
        }
        Ok(())
    }

    pub async fn stamp(&mut self, live_objects: &mut LiveObjects) -> Result<()> {
        for _ in 0..TRIES {
            if self.try_stamp(live_objects).await? {
                return Ok(());
            }
            live_objects.reread([&self.key.object]).await?;
        }
        bail!("cannot restart {}: it changed during each of {TRIES} tries. Try again", self.name())
    }

    /// Gives `false` if the target has changed since it was read, so that nothing was written.
    pub async fn try_stamp(&mut self, live_objects: &LiveObjects) -> Result<bool> {
        let (site, target) = (self.site(live_objects)?, self.object(live_objects)?);
        let stamp = site.successor(&format!("{:016x}", fastrand::u64(..)), Timestamp::now());
        let patch = site.patch(&target.uid, &target.seen.version.to_string(), &stamp);
        if self.writes == 0 {
            self.earlier = site.current().filter(|earlier| **earlier != stamp).cloned();
        }
        match live_objects.api().stamp_by_hand(&self.key, &target.uid, &site, patch).await {
            Ok(()) => self.note_write(live_objects).await.map(|()| true),
            Err(error) if error.is_outdated() => Ok(false),
            Err(error) => bail!("cannot restart {}: {error}", self.name()),
        }
    }

    /// The first write leaves an Event, so that whoever wonders later finds the cause.
    async fn note_write(&mut self, live_objects: &LiveObjects) -> Result<()> {
        self.writes += 1;
        self.last_write = Some(Timestamp::now());
        if self.writes == 1 {
            let (api, uid) = (live_objects.api(), &self.object(live_objects)?.uid);
            let user = api.user_name().await.unwrap_or_else(|_| "someone".into());
            let note = format!("{user} ran `operator-reloader restart`, and it was {}", self.deed());
            if let Err(error) = api.record_restart(&self.key.object, uid, &user, &note).await {
                terminal::warn(format!(
                    "cannot leave an Event on {}, so `history` will lack this: {error}",
                    self.name()
                ));
            }
        }
        Ok(())
    }

    /// Reads the objects of these restarts again, and then their pods.
    pub async fn look_at(restarts: &mut [Self], live_objects: &mut LiveObjects) -> Result<()> {
        let objects = restarts.iter().flat_map(|restart| restart.workloads.iter().chain([&restart.key.object]));
        let gone = live_objects.reread(objects.collect::<BTreeSet<_>>()).await?;
        // An operator may delete a workload and create it again, so only the target itself has to stay.
        if let Some(restart) = restarts.iter().find(|restart| gone.contains(&restart.key.object)) {
            bail!("{} has been deleted", restart.key.object);
        }
        let (asked, mut listed) = (Timestamp::now(), pods_of(restarts.iter(), live_objects).await?);
        for restart in restarts {
            let mut pods: BTreeMap<_, _> =
                restart.workloads.iter().filter_map(|key| listed.remove_entry(key)).collect();
            for (key, pods) in &mut pods {
                Pod::time_conditions(pods, restart.seen.get(key).map_or(&[], Vec::as_slice), asked, Timestamp::now());
            }
            restart.seen = pods;
        }
        Ok(())
    }

    /// Takes the next step, by what [`Self::look_at`] has found.
    pub async fn follow(&mut self, live_objects: &mut LiveObjects) -> Result<RestartStep> {
        let pods = self.seen.clone();
        if self.is_canary {
            self.judge_trial(live_objects);
        }
        let index = live_objects.cluster().index;
        let (mut counts, mut workloads): (PodCounts<'_>, Vec<&Workload>) = Default::default();
        for (key, pods) in &pods {
            let Some(workload) = index.object(key).and_then(|object| object.workload.as_deref()) else { continue };
            counts.add(key, workload, pods, canary::soak(&live_objects.cluster().settings.reloads, workload), |pod| {
                self.old.contains(&pod.uid)
            });
            workloads.push(workload);
        }
        let is_rolling = !self.evicts() && workloads.iter().any(|workload| workload.rollout.is_under_way());
        // A workload that does not say how many pods it wants is taken to want as many as it had.
        let is_short = workloads.iter().any(|it| it.replicas.is_none()) && counts.pods().count() < self.old.len();
        if counts.is_done() && !is_rolling && !is_short {
            self.news = "restarted; no old pod is left".into();
            return Ok(RestartStep::Done);
        }
        let wanted: usize = workloads
            .iter()
            .map(|it| it.replicas.map(|count| count as usize))
            .sum::<Option<_>>()
            .unwrap_or(self.old.len());
        self.news = format!("{} old left, {} of {wanted} new ready", counts.stale.len(), counts.ready);
        self.outstanding = if counts.is_done() { "a rollout that has not ended".into() } else { counts.outstanding() };
        if let Some((pod, failure)) = counts.failure() {
            return Ok(RestartStep::Failing(format!(
                "the new pod {} of {} is failing: {failure}",
                pod.name,
                self.name()
            )));
        }
        if self.evicts() {
            let are_available = workloads.iter().all(|workload| is_available(workload, self.last_write));
            match counts.next_eviction(self.old.len(), are_available) {
                Eviction::Wait => {}
                Eviction::Blocked(why) => self.outstanding += &format!("; {why}"),
                // One pod is enough to lose to a value that has yet to be proven.
                Eviction::Evict(_, pod)
                    if pod.ready && self.is_canary && !self.has_proof && !counts.fresh.is_empty() => {}
                Eviction::Evict(workload, pod) => self.evict(live_objects, workload, pod).await?,
            }
        } else if counts.has_running_stale_pod() && !is_rolling && self.is_stamp_removed(live_objects)? {
            self.answer_revert(live_objects).await?;
        } else if counts.fresh.is_empty() {
            self.outstanding += "; if nothing replaces them, as under OnDelete, use --strategy evict";
        }
        Ok(RestartStep::Waiting)
    }

    fn judge_trial(&mut self, live_objects: &LiveObjects) {
        let cluster = live_objects.cluster();
        let (mut new_pods, mut has_lost_pods, mut is_refused) = (Vec::new(), false, false);
        for (key, pods) in &self.seen {
            let Some(workload) = cluster.index.object(key).and_then(|object| object.workload.as_deref()) else {
                continue;
            };
            let soak = canary::soak(&cluster.settings.reloads, workload);
            let (old, new): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| self.old.contains(&pod.uid));
            new_pods.extend(new.into_iter().filter(|pod| !pod.terminating).map(|pod| (pod, soak)));
            has_lost_pods |= canary::has_lost_pods(workload, old.into_iter(), soak);
            is_refused |= workload.rollout.is_refused;
        }
        let trier = Trier::of(
            self.changes.clone(),
            self.trier.as_ref().map_or_else(Timestamp::now, |it| it.since),
            &new_pods,
            is_refused,
        );
        self.has_proof =
            trier.showing != Showing::Failed && new_pods.iter().any(|(pod, soak)| canary::has_soaked(pod, *soak));
        self.trier = Some(Trier { has_lost_pods, ..trier });
    }

    /// Another new stamp, such as the controller's, replaces the pods just as well.
    fn is_stamp_removed(&self, live_objects: &LiveObjects) -> Result<bool> {
        let site = self.site(live_objects)?;
        Ok(site.current().is_none() || site.current() == self.earlier.as_ref())
    }

    /// As in the controller, a stamp is written once more, since a deploy may have removed it by chance.
    async fn answer_revert(&mut self, live_objects: &mut LiveObjects) -> Result<()> {
        if self.writes == 1 {
            self.news = "something undid the restart; trying once more".into();
            return self.stamp(live_objects).await;
        }
        bail!(
            "the restart of {} was reverted twice{}. It still has {}. Use --strategy evict, or write a mapping for the owner that reverts it",
            self.name(),
            self.object(live_objects)?.writer.as_ref().map(|writer| format!(", last by {writer}")).unwrap_or_default(),
            self.outstanding
        )
    }

    async fn evict(&mut self, live_objects: &LiveObjects, workload: &ObjectKey, pod: &Pod) -> Result<()> {
        // Someone may have paused it meanwhile.
        plan(&live_objects.cluster(), &self.context, workload, self.strategy)?;
        match live_objects.api().evict(&workload.namespace, pod).await {
            Ok(()) => self.note_write(live_objects).await,
            Err(error) if error.is_disruption_budget() => {
                self.news = format!("a disruption budget refuses to evict {}", pod.name);
                self.outstanding += &format!("; {error}");
                Ok(())
            }
            Err(error) => bail!("cannot evict {}: {error}", pod.name),
        }
    }

    fn object<'a>(&self, live_objects: &'a LiveObjects) -> Result<&'a Object> {
        live_objects
            .cluster()
            .index
            .object(&self.key.object)
            .ok_or_else(|| anyhow!("{} has been deleted", self.key.object))
    }

    fn site(&self, live_objects: &LiveObjects) -> Result<Box<StampSite>> {
        match plan(&live_objects.cluster(), &self.context, &self.workloads[0], self.strategy)?.method {
            Ok(RestartMethod::Patch(site)) => Ok(site),
            _ => bail!("{} has no field for a pod annotation; use --strategy evict", self.name()),
        }
    }
}
