//! A scan's own requests, beyond the cluster state: one list of each namespace's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{IsTerminal, stderr},
    sync::Arc,
};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};

use super::{
    idle::{self, Strays},
    inventory::{Focus, Inventory, OptInState, Reported, RestartAdvice, ScannedWorkload},
};
use crate::{
    api::{Detail, Leader},
    cli::{
        hazards::{self, hazard},
        near_misses,
        state::{ClusterState, controller, live_objects::NamespacePods},
        subject,
    },
    config::annotation::KeySet,
    evidence::WriteDates,
    index::{Headed, Object, Pod, Use, WatchRole},
    model::{GroupKind, Labels, ObjectKey, SourceKind, SourceRef, State, listed},
    plan::{CandidateSource, Chain, ChainEnd, Outcome, Plan, Tracking, climb, resolve_by_hand, template},
    report::Confirmation,
};

const NAMESPACES_AT_ONCE: usize = 8;

/// One line on a terminal, which is wiped at the end.
pub struct ProgressLine;

impl ProgressLine {
    pub fn show(&self, text: &str) {
        if stderr().is_terminal() {
            eprint!("\r\u{1b}[K{text}");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.show("");
    }
}

pub async fn gather<'a>(
    cluster_state: &'a ClusterState,
    focus: &Focus,
    progress: &ProgressLine,
) -> Result<Inventory<'a>> {
    let cluster = cluster_state.cluster();
    let mut inventory = Inventory::new(&cluster_state.live_objects.dates.sources, focus.clone());
    inventory.namespace = cluster_state.context().namespace.as_deref().map(Into::into);
    inventory.auto_annotation.clone_from(&cluster.settings.keys.auto_annotation);
    inventory.has_controller =
        cluster_state.installed.controller.is_some() && cluster_state.installed.leader() != Leader::Stopped;
    note_gaps(cluster_state, &mut inventory);
    progress.show("Looking for pods…");
    let strays = list_strays(cluster_state, &mut inventory).await?;
    let objects: Vec<&Object> =
        cluster.index.objects().filter(|it| it.workload.is_some() && focus.may_include(&it.key)).collect();
    let mut namespaces: BTreeSet<Arc<str>> = objects.iter().map(|object| object.key.namespace.clone()).collect();
    namespaces.extend(strays.namespaces());
    let mut pods = list_pods(cluster_state, namespaces, &mut inventory, progress).await?;
    for object in objects {
        let own =
            pods.get_mut(&object.key.namespace).map(|pods| pods.of_workloads.remove(&object.key).unwrap_or_default());
        // A workload that is being deleted matters for as long as its pods run.
        if !object.deleting || own.as_ref().is_some_and(|pods| !pods.is_empty()) {
            inventory.workloads.push(workload(cluster_state, focus, object, own));
        }
    }
    let mut others = BTreeSet::new();
    if focus.wants_strays() {
        for (namespace, pods) in pods {
            others.extend(pods.others.iter().map(|pod| pod.uid.clone()));
            let holders = pods.others.into_iter().filter(|pod| !pod.uses.is_empty());
            inventory.workloads.extend(holders.map(|pod| stray(&namespace, pod)));
        }
    }
    inventory.workloads.retain(|workload| focus.includes(workload));
    note_idle_opt_ins(cluster_state, &mut inventory);
    if focus.is_everything() {
        inventory.idle.extend(strays.idle(&others));
    }
    Ok(inventory)
}

fn note_gaps(cluster_state: &ClusterState, inventory: &mut Inventory<'_>) {
    inventory.unlisted.insert(SourceKind::SecretProviderClass);
    for (id, role, health) in
        cluster_state.cluster().index.watches().filter(|(_, role, _)| **role != WatchRole::Namespaces)
    {
        let Some(failure) = &health.failure else { continue };
        if let WatchRole::Source(kind) = role {
            inventory.unlisted.insert(*kind);
        }
        let note = if failure.forbidden {
            format!("you may not list {id}")
        } else {
            format!("cannot list {id}: {}", failure.message)
        };
        // Every pod is judged, whoever runs it, so a question about sources rests on the pods and those sources alone.
        let is_asked_about = |kind: &SourceKind| inventory.focus.sources.iter().any(|source| source.kind == *kind);
        if inventory.focus.is_everything() || matches!(role, WatchRole::Source(kind) if is_asked_about(kind)) {
            inventory.unseen.push(note);
        } else {
            inventory.asides.push(note);
        }
    }
}

fn note_idle_opt_ins(cluster_state: &ClusterState, inventory: &mut Inventory<'_>) {
    let (cluster, mut idle) = (cluster_state.cluster(), BTreeSet::new());
    for ScannedWorkload { key, opt_in, .. } in &inventory.workloads {
        let Some(object) = cluster.index.object(key) else { continue };
        let mut misses = near_misses::in_workload(cluster_state.resolver(), object, cluster_state.target_of(key));
        if let Some(Err(status)) = cluster_state.plan_of(key).map(|plan| &plan.method) {
            misses.push(status.message.clone());
        }
        if let OptInState::Ineffective(why) = opt_in {
            misses.push(why.clone());
        }
        idle.extend(misses.into_iter().map(|miss| format!("{key}: {miss}")));
    }
    inventory.idle.extend(idle);
}

fn workload<'a>(
    cluster_state: &'a ClusterState,
    focus: &Focus,
    object: &Object,
    pods: Option<Vec<Pod>>,
) -> ScannedWorkload<'a> {
    let (cluster, key) = (cluster_state.cluster(), &object.key);
    let chain = climb(&cluster, object);
    let top = match &chain.end {
        ChainEnd::Unseen(owner) | ChainEnd::Failed(owner, _) => owner,
        ChainEnd::Top | ChainEnd::Waiting(_) => chain.owners.last().map_or(key, |(owner, _)| &owner.key),
    };
    let by_hand = resolve_by_hand(&cluster, object, None);
    let plan = if let Outcome::Planned(plan) = &by_hand { Some(&**plan) } else { None };
    // The controller rereads what its chart mounts.
    let is_controller = object.labels.get(Labels::NAME) == Some(env!("CARGO_PKG_NAME"));
    let is_reread =
        |name: &str| is_controller && ["-mappings", "-policies", "-metrics"].iter().any(|end| name.ends_with(end));
    let (mut generated, mut rereads, mut excused) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    // Under a mapped owner, the mapping says what `hot-reload` covers.
    let rereads_all =
        plan.is_some_and(|plan| plan.steering.hot_reload) && chain.owners.iter().all(|(_, mapping)| mapping.is_none());
    for CandidateSource { source, tracking, .. } in plan.iter().flat_map(|plan| &plan.candidates) {
        if *tracking == Tracking::Generated || is_reread(&source.name) {
            generated.push(source.clone());
        }
        if pods.iter().flatten().filter_map(|pod| pod.use_of(source)).any(|used| used.is_read_once) {
            continue;
        }
        if matches!(tracking, Tracking::Generated | Tracking::HotReloaded | Tracking::Reloadable) {
            rereads.insert(source.clone());
        }
        if rereads_all || matches!(tracking, Tracking::Ignored | Tracking::Excluded | Tracking::HotReloaded) {
            excused.insert(source.clone());
        }
    }
    let keeps_pods = !object.deleting && !subject::runs_once(&cluster, object);
    let shape = object.workload.as_deref();
    let template = shape.and_then(|shape| template(&cluster, shape).ok()).map_or(&[][..], |template| &template.uses);
    let rotations = cluster_state.target_of(key).into_iter().flat_map(|target| &target.rotations);
    ScannedWorkload {
        key: key.clone(),
        top: top.clone(),
        annotated: chain.target().map_or(object, |(owner, _)| owner).key.clone(),
        opt_in: opt_in(cluster_state, key),
        advice: restart_advice(cluster_state, object, &chain, plan),
        generated,
        rereads,
        excused,
        template: template.iter().map(|used| used.source.clone()).collect(),
        named: named(cluster_state, focus, key),
        rotations: rotations.map(|(source, rotation)| (source.within(&key.namespace), *rotation)).collect(),
        wants_pods: keeps_pods && shape.is_some_and(|shape| shape.replicas > Some(0)),
        loss: hazards::loss(&cluster, object),
        deployed: deploy_dates(cluster_state, object, &chain, pods.as_deref().unwrap_or_default()),
        reported: reported(cluster_state, key),
        pods,
    }
}

fn restart_advice(
    cluster_state: &ClusterState,
    object: &Object,
    chain: &Chain<'_>,
    plan: Option<&Plan>,
) -> RestartAdvice {
    let (cluster, key) = (cluster_state.cluster(), &object.key);
    let is_reverted = cluster_state.target_of(key).is_some_and(|target| target.view.state == State::Reverted);
    if subject::runs_once(&cluster, object) {
        RestartAdvice::Never("it ends by itself, and the next run reads the present data".into())
    } else if let Some(hazard) = plan.and_then(|plan| hazard(cluster_state, key, plan)) {
        RestartAdvice::Never(format!("do not restart it: {hazard}"))
    } else if is_reverted && chain.owners.iter().any(|(owner, _)| cluster.catalog.eviction_harms(&owner.key.kind)) {
        RestartAdvice::Never(
            "its operator undoes a restart, and an eviction can harm it. Restart it through the operator".into(),
        )
    } else if is_reverted || plan.is_some_and(|plan| plan.futility(object).is_some()) {
        RestartAdvice::Evict
    } else {
        RestartAdvice::Stamp
    }
}

/// For each source of these pods, the dates of the workload and its owners where they belong to the source's release.
fn deploy_dates<'a>(
    cluster_state: &'a ClusterState,
    object: &Object,
    chain: &Chain<'_>,
    pods: &[Pod],
) -> BTreeMap<SourceRef, Vec<&'a WriteDates>> {
    let (cluster, key) = (cluster_state.cluster(), &object.key);
    let above: Vec<&Object> = chain.owners.iter().map(|(owner, _)| *owner).chain([object]).collect();
    let mut deployed = BTreeMap::new();
    for source in pods.iter().flat_map(|pod| pod.uses.iter()).map(|used| &used.source) {
        let deploy = cluster.index.source(&source.within(&key.namespace)).and_then(|found| found.deploy.as_ref());
        let alike = above.iter().filter(|object| deploy.is_some() && object.deploy.as_ref() == deploy);
        deployed
            .entry(source.clone())
            .or_insert_with(|| alike.filter_map(|it| cluster_state.live_objects.dates.deployed.get(&it.key)).collect());
    }
    deployed
}

/// A shared source counts even without its consent, since the pods may hold what it had before.
fn named(cluster_state: &ClusterState, focus: &Focus, workload: &ObjectKey) -> Vec<Use> {
    let Some(plan) = cluster_state.plan_of(workload) else { return Vec::new() };
    let mut named = Vec::new();
    for CandidateSource { source, tracking, .. } in &plan.candidates {
        let is_named = *tracking == Tracking::Named || source.is_foreign();
        if is_named && focus.asks_about(&source.within(&workload.namespace)) {
            let (source, keys, required_keys) = (source.clone(), KeySet::all(), KeySet::default());
            named.push(Use { source, keys, required: false, required_keys, is_read_once: true });
        }
    }
    named
}

fn opt_in(cluster_state: &ClusterState, workload: &ObjectKey) -> OptInState {
    let outcome = cluster_state.resolver().outcome(workload);
    match cluster_state.target_of(workload) {
        Some(target) if target.confirmation == Confirmation::Unseen => {
            OptInState::Ineffective(target.view.message.clone())
        }
        Some(target) if target.confirmation != Confirmation::Awaited => OptInState::Yes,
        _ if !matches!(
            outcome,
            Some(Outcome::Planned(_) | Outcome::NeedsPods | Outcome::Blocked { is_opted_in: true, .. })
        ) =>
        {
            OptInState::No
        }
        _ if controller::covers(&cluster_state.installed.settings, &workload.namespace) => OptInState::Yes,
        _ => OptInState::Ineffective("the controller does not watch its namespace".into()),
    }
}

fn reported<'a>(cluster_state: &'a ClusterState, workload: &ObjectKey) -> Option<Reported<'a>> {
    let target = cluster_state.target_of(workload)?;
    let is_running = cluster_state.installed.leader() == Leader::Running;
    // Under a `keys` annotation the controller does not answer for every key that the pods consume.
    let is_partial =
        |source: &SourceRef| cluster_state.plan_of(workload).is_some_and(|plan| plan.filter.of(&source.name).is_some());
    let whole = target.sources.iter().filter(|source| target.tracks(source) && !is_partial(source));
    match target.confirmation {
        Confirmation::Confirmed => {
            Some(Reported::Confirmed { view: &target.view, answers_for: whole.cloned().collect() })
        }
        Confirmation::Awaited | Confirmation::Unchecked(_) if is_running => {
            Some(Reported::Lagging(target.sources.iter().filter(|source| target.tracks(source)).cloned().collect()))
        }
        _ => None,
    }
}

/// A pod that no known workload runs stands for itself.
fn stray<'a>(namespace: &str, pod: Pod) -> ScannedWorkload<'a> {
    let key = ObjectKey::new(&GroupKind::new("", "Pod"), namespace, &pod.name);
    let advice = if pod.controlled {
        "delete the pod, and its owner creates another"
    } else {
        "nothing would recreate it, so replace it yourself"
    };
    ScannedWorkload { advice: RestartAdvice::Never(advice.into()), pods: Some(vec![pod]), ..ScannedWorkload::new(key) }
}

/// A namespace whose pods may not be listed is left out.
async fn list_pods(
    cluster_state: &ClusterState,
    namespaces: BTreeSet<Arc<str>>,
    inventory: &mut Inventory<'_>,
    progress: &ProgressLine,
) -> Result<BTreeMap<Arc<str>, NamespacePods>> {
    let (all, mut found, mut refused) = (namespaces.len(), BTreeMap::new(), BTreeSet::new());
    let list = async |namespace: Arc<str>| (cluster_state.live_objects.all_pods(&namespace).await, namespace);
    let mut lists = stream::iter(namespaces).map(list).buffer_unordered(NAMESPACES_AT_ONCE).enumerate();
    while let Some((done, (pods, namespace))) = lists.next().await {
        progress.show(&format!("Listing pods… {} of {all} namespaces", done + 1));
        match pods {
            Ok(pods) => _ = found.insert(namespace, pods),
            Err(error) if error.code() == Some(403) => _ = refused.insert(namespace),
            Err(error) => bail!("cannot list the pods in namespace {namespace}: {error}"),
        }
    }
    if !refused.is_empty() {
        inventory.unseen.push(format!("you may not list the pods, or their ReplicaSets, in {}", listed(refused)));
    }
    Ok(found)
}

/// Lists the metadata of all pods and ReplicaSets, which also shows the namespaces that have pods and no workload.
async fn list_strays<'a>(cluster_state: &'a ClusterState, inventory: &mut Inventory<'_>) -> Result<Strays<'a>> {
    let (context, mut strays) = (cluster_state.context(), Strays::new(cluster_state.cluster()));
    if !inventory.focus.wants_strays() {
        return Ok(strays);
    }
    for kind in idle::kinds() {
        let id = context.list_id(&kind);
        let add =
            |json: &[u8]| serde_json::from_slice::<Headed>(json).map(|found| strays.add(&id.kind, &found.metadata));
        let listed = async {
            context.api.serves(&id.kind, None).await?;
            context.api.list_once(&id, None, Detail::Metadata, add).await
        };
        match listed.await {
            Ok(()) => {}
            Err(error) if error.code() != Some(403) => bail!("cannot list {id}: {error}"),
            Err(_) if &*id.kind.kind == "Pod" => inventory.unseen.push(format!("you may not list {id}")),
            Err(_) => inventory.asides.push(format!("you may not list {id}, so opt-ins on them are not reported")),
        }
    }
    Ok(strays)
}
