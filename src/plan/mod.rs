//! From a workload to its plan: who is opted in, for which sources, and where the stamp goes. Pure.

mod annotations;
mod budget;
pub mod cache;
mod cluster;
#[cfg(test)]
mod fixture;
mod injected;
mod jobs;
mod levels;
mod operator;
mod outcome;
mod overrides;
mod past;
mod reverts;
mod rules;
mod scope;
mod sharing;
mod source_use;
mod target;
mod track;
mod walk;

use std::collections::BTreeSet;

pub use annotations::{Invalid, OptIn, RuleSetting, Steering};
use annotations::{Level, Reader};
pub use budget::{Budgets, Usage};
pub use cluster::Cluster;
pub use injected::injected;
use levels::Readable;
use operator::Operator;
pub use outcome::{Outcome, Plan, RestartMethod, TargetKey, USE_EVICTIONS, map_or_evict};
pub use overrides::{accepted, describe_hold, overrides_key};
pub use past::Past;
use scope::check_scope;
pub use scope::is_in_scope;
pub use source_use::{CandidateSource, Consumed, Tracking};
use target::TargetObject;
use track::Tracker;
pub use walk::{Chain, ChainEnd, MAX_DEPTH, climb};

use crate::{
    config::{
        annotation::{Annotations, KeyFilter, SourcePattern, Strategy},
        mapping::Mapping,
        policy::PolicyRule,
    },
    index::{Object, Skip, Template, TemplateAt, Topic, WatchId, Workload, namespace_kind},
    model::{GroupKind, ObjectKey, Reason, SourceKind, Status},
};

pub const NOT_OPTED_IN: &str = "no annotation opts it in";

pub struct Resolution {
    pub outcome: Outcome,
    /// When one of these changes, resolve again.
    pub topics: Vec<Topic>,
    pub owner_kinds: Vec<GroupKind>,
    pub invalid: Vec<Invalid>,
    pub given: BTreeSet<RuleSetting>,
    pub usage: Usage,
    /// Known also for some workloads that have no plan, since later stages may be waiting for those.
    pub stage: Option<StageSetting>,
}

#[derive(Clone, Copy, Debug)]
pub struct StageSetting {
    pub number: Option<i32>,
    pub is_by_policy: bool,
}

impl StageSetting {
    fn of(steering: &Steering) -> Self {
        Self { number: steering.stage, is_by_policy: steering.is_stage_by_policy }
    }
}

impl Resolution {
    /// Drops the plan of a workload that is past a limit. Its entry in the ledger stays as it is.
    pub fn refuse(&mut self, status: Status) {
        if let Outcome::Planned(plan) = &self.outcome {
            let target = TargetKey::without_path(plan.target.object.clone());
            self.outcome = Outcome::Blocked { target, status, is_opted_in: true };
            self.topics.retain(|topic| !matches!(topic, Topic::Source(_)));
            self.topics.shrink_to_fit();
        }
    }
}

/// Who wants the plan.
#[derive(Clone, Copy)]
enum Asker {
    Controller,
    /// Someone at the command line, who needs no opt-in and may choose the strategy.
    Person(Option<Strategy>),
}

pub fn resolve(cluster: &Cluster<'_>, object: &Object, past: &Past<'_>) -> Resolution {
    resolve_for(Asker::Controller, cluster, object, past)
}

/// The plan for a restart by hand, in which every source that the pods use counts as under `auto`.
pub fn resolve_by_hand(cluster: &Cluster<'_>, object: &Object, strategy: Option<Strategy>) -> Outcome {
    resolve_for(Asker::Person(strategy), cluster, object, &Past::default()).outcome
}

fn resolve_for(asker: Asker, cluster: &Cluster<'_>, object: &Object, past: &Past<'_>) -> Resolution {
    let mut resolution = Resolution {
        outcome: Outcome::Waiting(None),
        topics: Vec::new(),
        owner_kinds: Vec::new(),
        invalid: Vec::new(),
        given: BTreeSet::new(),
        usage: Usage::default(),
        stage: None,
    };
    resolution.outcome = plan(asker, cluster, object, past, &mut resolution)
        .map_or_else(|other| other, |plan| Outcome::Planned(plan.into()));
    if let Err(status) = resolution.usage.check(&object.key) {
        resolution.refuse(status);
    }
    resolution
}

fn plan<'a>(
    asker: Asker,
    cluster: &Cluster<'a>,
    object: &'a Object,
    past: &Past<'a>,
    found: &mut Resolution,
) -> Result<Plan, Outcome> {
    let own = cluster.catalog.get(&object.key.kind);
    let (Some(workload), Some(own), Some(shape)) = (&object.workload, own, own.and_then(|own| own.workload())) else {
        return Err(Outcome::Waiting(None));
    };
    check_scope(cluster, object, workload)?;
    if workload.is_dormant && matches!(asker, Asker::Person(_)) {
        let is_suspended = workload.skipped == Some(Skip::Suspended);
        return Err(Outcome::Ignored(if is_suspended { "it is suspended" } else { "it has finished" }));
    }
    let mut chain = if shape.needs_own_opt_in() { Chain::default() } else { climb(cluster, object) };
    (found.topics, found.owner_kinds) = (std::mem::take(&mut chain.topics), std::mem::take(&mut chain.kinds));
    // Opted in or not, so that the lender of a template can find who borrows it.
    if let TemplateAt::Other(lender) = &workload.template {
        found.topics.push(Topic::Object(lender.clone()));
    }
    if let ChainEnd::Waiting(until) = chain.end {
        return Err(Outcome::Waiting(until));
    }
    let readable = levels::readable(cluster, object, &chain);
    let (unread_namespace, mut levels): (Vec<Level<'_>>, Vec<Level<'_>>) =
        levels::unreadable(cluster, object, &chain, past).partition(|level| level.object.kind == namespace_kind());
    levels.extend(readable.iter().map(Readable::level));
    let namespace_key = ObjectKey::new(&namespace_kind(), "", &object.key.namespace);
    let namespace = cluster.index.namespace(&object.key.namespace);
    let namespace =
        namespace.map(|found| Level { object: &namespace_key, is_template: false, annotations: &found.annotations });
    let namespace = namespace.or(unread_namespace.first().copied());
    let remember = levels::remember(cluster, &object.key, levels.iter().chain(&namespace));
    let rules = rules::matching(cluster.policies, object, &chain, shape.needs_own_opt_in());
    let mut reader =
        Reader::new(levels, rules.iter().copied().map(rules::level).collect(), namespace, cluster.settings);
    let kinds = SourceKind::ALL.into_iter().filter(|kind| cluster.settings.scope.watches(*kind));
    let mut opt_ins: Vec<OptIn> =
        kinds.filter_map(|kind| reader.opt_in(kind, &object.key.namespace, !shape.needs_own_opt_in())).collect();
    found.invalid.append(&mut reader.invalid);
    if let Asker::Person(_) = asker {
        let annotated = chain.target().map_or(object, |(owner, _)| owner);
        let auto = |kind| {
            let [.., exclude] = cluster.settings.keys.typed(kind);
            OptIn { excluded: reader.excluded(exclude), ..OptIn::auto(kind, &annotated.key) }
        };
        opt_ins = SourceKind::ALL.map(auto).into();
    }
    let gap = cluster.policies.gap.as_ref();
    if let ChainEnd::Failed(owner, status) = &chain.end {
        found.stage = gap.is_none().then(|| StageSetting::of(&reader.steering()));
        let target = TargetKey::without_path(owner.clone());
        return Err(Outcome::Blocked { target, status: status.clone(), is_opted_in: !opt_ins.is_empty() });
    }
    if opt_ins.is_empty() {
        found.given = reader.given;
        // The rules that are not known may have opted it in, so its entry stays.
        let target = || TargetKey::without_path(chain.target().map_or(object, |(owner, _)| owner).key.clone());
        let held = |gap| Outcome::Blocked {
            target: target(),
            status: Status::new(Reason::InvalidAnnotation, gap),
            is_opted_in: false,
        };
        return Err(gap.map_or(Outcome::Ignored(NOT_OPTED_IN), held));
    }
    let reruns = shape.needs_own_opt_in() && reader.reruns();
    if shape.needs_own_opt_in() && matches!(asker, Asker::Controller) && !reruns {
        found.invalid.append(&mut reader.invalid);
        if let Some(why) = jobs::left_alone(object, workload, &opt_ins, &cluster.settings.keys, &mut found.invalid) {
            return Err(Outcome::Ignored(why));
        }
    }
    let (mut steering, filter) = (reader.steering(), reader.key_filter());
    steering.reruns = reruns;
    if let Asker::Person(chosen) = asker {
        // Under `notify` the controller leaves the restart to people, and this is one.
        let annotated = if steering.strategy == Strategy::Notify { Strategy::Stamp } else { steering.strategy };
        steering.strategy = chosen.unwrap_or(annotated);
    }
    (steering.unsafe_value, steering.is_provisional) = (gap.cloned().or(steering.unsafe_value), gap.is_some());
    found.stage = gap.is_none().then(|| StageSetting::of(&steering));
    found.invalid.append(&mut reader.invalid);
    let asked = Asked { chain: &chain, rules: &rules, opt_ins, steering, filter, remember };
    plan_target(cluster, (object, workload, own), past, asked, &mut reader, found)
}

/// What the annotations ask for a workload that is opted in.
struct Asked<'s, 'a> {
    chain: &'s Chain<'a>,
    rules: &'s [&'a PolicyRule],
    opt_ins: Vec<OptIn>,
    steering: Steering,
    filter: KeyFilter,
    remember: Vec<(ObjectKey, Annotations)>,
}

/// Finds where the stamp goes, and which sources count.
fn plan_target<'a>(
    cluster: &Cluster<'a>,
    (object, workload, own): (&'a Object, &'a Workload, &'a Mapping),
    past: &Past<'a>,
    asked: Asked<'_, 'a>,
    reader: &mut Reader<'_>,
    found: &mut Resolution,
) -> Result<Plan, Outcome> {
    let Asked { chain, rules, mut opt_ins, mut steering, filter, remember } = asked;
    let (target, operator) = (TargetObject::of(cluster, object, own, chain)?, Operator::of(object, own, chain));
    let related: Vec<ObjectKey> = operator.related().collect();
    found.owner_kinds.extend(related.iter().map(|key| key.kind.clone()));
    found.topics.extend(related.iter().cloned().map(Topic::Object));
    let paused = target::paused(cluster, object, chain, &related)?;
    let trust = target.check_trust(rules, &mut opt_ins);
    let template = template(cluster, workload)?;
    let tracker = Tracker {
        cluster,
        workload: object,
        operator: &operator,
        opt_ins: &opt_ins,
        filter: &filter,
        hot_reload: steering.hot_reload,
    };
    (found.given, found.usage) = (std::mem::take(&mut reader.given), reader.usage);
    let candidates = tracker.candidates(&template.uses, past, &mut found.usage).unwrap_or_default();
    found
        .topics
        .extend(candidates.iter().map(|candidate| Topic::Source(candidate.source.within(&object.key.namespace))));
    note_foreign(object, &candidates, found);
    overrides::add_holds(cluster, object, chain, &candidates, reader, &mut steering);
    found.invalid.append(&mut reader.invalid);
    if opt_ins.iter().flat_map(|opt_in| &opt_in.names).any(SourcePattern::is_open) {
        found.topics.push(Topic::SourceNames(object.key.namespace.clone()));
    }
    opt_ins.shrink_to_fit();
    let holder = target.object.key.clone();
    let method = trust.and_then(|()| target.method(cluster, &steering));
    let path = method.as_ref().map(RestartMethod::path).unwrap_or_default();
    Ok(Plan {
        accepted: accepted(cluster, &object.key.namespace, &holder).into(),
        target: TargetKey { object: holder, path },
        paused,
        unmapped_owner: chain.unmapped(),
        evicts_on_revert: reverts::evicts(cluster, object, chain, rules, &opt_ins, method.as_ref().ok()),
        eviction_bar: reverts::eviction_bar(cluster, object, chain),
        remember,
        method,
        opt_ins,
        steering,
        filter,
        candidates,
    })
}

/// A source in another namespace depends on that namespace too. One that does not count is pointed out.
fn note_foreign(object: &Object, candidates: &[CandidateSource], found: &mut Resolution) {
    for CandidateSource { source, tracking, .. } in candidates.iter().filter(|candidate| candidate.source.is_foreign())
    {
        let namespace = source.within(&object.key.namespace).namespace;
        found.topics.push(Topic::Watch(WatchId { kind: source.kind.group_kind(), namespace: Some(namespace.clone()) }));
        found.topics.push(Topic::Namespace(namespace));
        if matches!(tracking, Tracking::NotShared | Tracking::OutOfScope) {
            let message = format!("a reload annotation names {source}, which does not count: {tracking}");
            found.invalid.push(Invalid { object: object.key.clone(), message, foreign: Some(source.clone()) });
        }
    }
}

pub fn template<'a>(cluster: &Cluster<'a>, workload: &'a Workload) -> Result<&'a Template, Outcome> {
    match &workload.template {
        TemplateAt::Own(template) | TemplateAt::Pods(Some(template)) => Ok(template),
        TemplateAt::Pods(None) => Err(Outcome::NeedsPods),
        TemplateAt::Other(key) => {
            match cluster.index.object(key).and_then(|other| other.workload.as_ref()).map(|other| &other.template) {
                Some(TemplateAt::Own(template)) => Ok(template),
                _ => Err(Outcome::Waiting(None)),
            }
        }
    }
}
