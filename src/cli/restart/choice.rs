//! From the command line to the restarts that it asks for, and the reasons to refuse them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;

use super::{
    Args,
    target::{ManualRestart, plan},
};
use crate::{
    cli::{
        canaries,
        hazards::{hazard, loss},
        scan::{Focus, stale_holders},
        state::ClusterState,
        subject::{self, Referent, TypedName},
    },
    config::{annotation::parse_strategy, settings::Selector},
    index::Object,
    model::{ObjectKey, SourceRef, later},
    plan::{Outcome, Plan, RestartMethod, TargetKey, resolve_by_hand},
};

/// The named workloads, and those among the holders of the named sources, or the selected ones, that are stale.
pub async fn workloads(
    cluster_state: &ClusterState,
    names: &[TypedName],
    selector: Option<&Selector>,
) -> Result<BTreeSet<ObjectKey>> {
    let (cluster, context) = (cluster_state.cluster(), cluster_state.context());

    let (mut workloads, mut sources) = (BTreeSet::new(), Vec::new());
    for name in names {
        let Referent::Object { key, workloads: mut below } = name.resolve(&cluster, context)? else {
            sources.push(name.clone());
            continue;
        };
        below.retain(|workload| !subject::runs_once(&cluster, workload));
        if below.is_empty() {
            bail!("{} has no pods to restart; a Job reads its sources anew on each run", key.short());
        }
        workloads.extend(below.into_iter().map(|workload| workload.key.clone()));
    }
    if selector.is_some() || !sources.is_empty() {
        let focus = Focus::of(cluster_state, &sources, selector)?;
        workloads.extend(stale_holders(cluster_state, &focus).await?);
    }
    Ok(workloads)
}

/// One restart for each target of these workloads.
pub fn restarts(
    cluster_state: &ClusterState,
    workloads: &BTreeSet<ObjectKey>,
    sources: &[SourceRef],
    args: &Args,
) -> Result<Vec<ManualRestart>> {
    let strategy = args.strategy.as_deref().and_then(|text| parse_strategy(text).ok());
    let (cluster, context) = (cluster_state.cluster(), cluster_state.context());
    // A stamp also replaces the pods of the workloads that share its path in their owner, named or not.
    let mut members: BTreeMap<TargetKey, Vec<(&Object, Box<Plan>)>> = BTreeMap::new();
    for object in cluster.index.objects().filter(|object| object.workload.is_some()) {
        if let Outcome::Planned(plan) = resolve_by_hand(&cluster, object, strategy) {
            members.entry(plan.target.clone()).or_default().push((object, plan));
        }
    }
    let mut restarts = Vec::new();
    for workload in workloads {
        let plan = plan(&cluster, context, workload, strategy)?;
        let Some(members) = members.remove(&plan.target) else { continue };
        let name = context.name(&plan.target.object);
        let method = plan.method.clone().map_err(|status| anyhow!("cannot restart {name}: {}", status.message))?;
        let mut warnings = Vec::new();
        for (object, plan) in &members {
            match hazard(cluster_state, &object.key, plan) {
                Some(hazard) if args.force => warnings.push(format!("{}: {hazard}", context.name(&object.key))),
                Some(hazard) => {
                    bail!("will not restart {}: {hazard}. To restart it anyway, add --force", context.name(&object.key))
                }
                None => {}
            }
            let about = |caution| format!("{}: {caution}", context.name(&object.key));
            warnings.extend(cautions(cluster_state, object, plan).into_iter().map(about));
        }
        let keys = members.iter().map(|(object, _)| object.key.clone()).collect();
        let mut restart = ManualRestart::new(context.clone(), plan.target, method, strategy, keys, warnings);
        let members: Vec<(&Object, &Plan)> = members.iter().map(|(object, plan)| (*object, &**plan)).collect();
        restart.entry = canaries::TrialEntry::of(&cluster, &members, sources);
        restarts.push(restart);
    }
    Ok(restarts)
}

/// Why the restart may not do what is hoped for.
fn cautions(cluster_state: &ClusterState, object: &Object, plan: &Plan) -> Vec<String> {
    let (index, namespace, mut cautions) = (cluster_state.cluster().index, &object.key.namespace, Vec::new());
    cautions.extend(loss(&cluster_state.cluster(), object).map(|loss| format!("{}: {loss}", object.key.short())));
    let is_stamped_directly = plan.method != Ok(RestartMethod::Evict) && plan.target.object == object.key;
    if let Some(owner) = plan.unmapped_owner.as_ref()
        && is_stamped_directly
    {
        let owner = owner.short();
        cautions.push(format!(
            "{owner} has no mapping, so its operator may undo the restart. If it does, use --strategy evict"
        ));
    } else if let Some(why) = plan.futility(object) {
        cautions.push(format!("{why}; use --strategy evict"));
    }
    for candidate in &plan.candidates {
        let source = &candidate.source;
        let is_unlisted =
            index.health(&source.kind.group_kind(), namespace).is_some_and(|health| health.failure.is_some());
        let dates = cluster_state.live_objects.dates.sources.get(&source.within(namespace));
        if candidate.required && is_unlisted && source.kind.holds_data() {
            cautions.push(format!(
                "you may not list {}s, so it is not known whether new pods will find {source}",
                source.kind
            ));
        } else if dates
            .is_some_and(|dates| dates.is_immutable && dates.created > later(object.created, Duration::from_secs(1)))
        {
            cautions.push(format!(
                "{source} is immutable and newer than {}. If it was recreated, a node serves the old data until no pod there uses it",
                object.key.short()
            ));
        }
    }
    cautions
}

/// Dates are in whole seconds, so `scan` could never tell that a pod from the second of a write is fresh.
pub async fn outlast_the_second_of_the_write(cluster_state: &ClusterState, workloads: &BTreeSet<ObjectKey>) {
    let namespaces: BTreeSet<_> = workloads.iter().map(|workload| &workload.namespace).collect();
    let sources =
        cluster_state.live_objects.dates.sources.iter().filter(|(key, _)| namespaces.contains(&key.namespace));
    let Some(written) = sources.map(|(_, dates)| dates.last_written()).max() else { return };
    let second = Duration::from_secs(1);
    let left = Duration::try_from(later(written, second).duration_since(Timestamp::now())).unwrap_or_default();
    tokio::time::sleep(left.min(second)).await;
}
