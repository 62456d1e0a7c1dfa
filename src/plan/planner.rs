//! The steps from a workload to its plan. A step that finds there is no plan gives the outcome instead, as its error.

use super::{
    annotations::{Invalid, Level, OptIn, Reader, Steering},
    cluster::Cluster,
    jobs,
    levels::{self, Readable},
    operator::Operator,
    outcome::{Outcome, Plan, RestartMethod, TargetKey},
    overrides,
    past::Past,
    resolution::{Resolution, StageSetting},
    reverts, rules,
    scope::check_scope,
    source_use::{CandidateSource, Tracking},
    target::{self, TargetObject},
    track::Tracker,
    walk::{Chain, ChainEnd, climb},
};
use crate::{
    config::{
        annotation::{Annotations, SourcePattern, Strategy},
        mapping::{Mapping, WorkloadShape},
        policy::PolicyRule,
    },
    index::{Object, Skip, Template, TemplateAt, Topic, WatchId, Workload, namespace_kind},
    model::{ObjectKey, Reason, SourceKind, Status},
};

pub const NOT_OPTED_IN: &str = "no annotation opts it in";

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
    let mut found = Resolution::waiting();
    let plan = Planner::new(asker, cluster, object, past, &mut found).and_then(|planner| planner.plan(&mut found));
    found.outcome = match plan {
        Ok(plan) => Outcome::Planned(plan.into()),
        Err(other) => other,
    };
    if let Err(status) = found.usage.check(&object.key) {
        found.refuse(status);
    }
    found
}

/// A workload that is in scope, and whose owners are known.
struct Planner<'a> {
    asker: Asker,
    cluster: &'a Cluster<'a>,
    past: &'a Past<'a>,
    object: &'a Object,
    workload: &'a Workload,
    /// The mapping of the workload's own kind.
    own: &'a Mapping,
    shape: &'a WorkloadShape,
    chain: Chain<'a>,
    rules: Vec<&'a PolicyRule>,
}

impl<'a> Planner<'a> {
    fn new(
        asker: Asker,
        cluster: &'a Cluster<'a>,
        object: &'a Object,
        past: &'a Past<'a>,
        found: &mut Resolution,
    ) -> Result<Self, Outcome> {
        let own = cluster.catalog.get(&object.key.kind);
        let (Some(workload), Some(own), Some(shape)) = (&object.workload, own, own.and_then(|own| own.workload()))
        else {
            return Err(Outcome::Waiting(None));
        };
        check_scope(cluster, object, workload)?;
        if workload.is_dormant && matches!(asker, Asker::Person(_)) {
            let is_suspended = workload.skipped == Some(Skip::Suspended);
            return Err(Outcome::Ignored(if is_suspended { "it is suspended" } else { "it has finished" }));
        }
        let mut chain = if shape.needs_own_opt_in() { Chain::default() } else { climb(cluster, object) };
        found.topics = std::mem::take(&mut chain.topics);
        found.owner_kinds = std::mem::take(&mut chain.kinds);
        // Opted in or not, so that the lender of a template can find who borrows it.
        if let TemplateAt::Other(lender) = &workload.template {
            found.topics.push(Topic::Object(lender.clone()));
        }
        if let ChainEnd::Waiting(until) = chain.end {
            return Err(Outcome::Waiting(until));
        }
        let rules = rules::matching(cluster.policies, object, shape, &chain);
        Ok(Self { asker, cluster, past, object, workload, own, shape, chain, rules })
    }

    fn plan(&self, found: &mut Resolution) -> Result<Plan, Outcome> {
        let Self { cluster, past, object, ref chain, .. } = *self;
        let readable = levels::readable(cluster, object, chain);
        let (unread_namespace, mut levels): (Vec<Level<'_>>, Vec<Level<'_>>) =
            levels::unreadable(cluster, object, chain, past).partition(|level| level.object.kind == namespace_kind());
        levels.extend(readable.iter().map(Readable::level));
        let namespace_key = ObjectKey::new(&namespace_kind(), "", &object.key.namespace);
        let namespace = match cluster.index.namespace(&object.key.namespace) {
            Some(namespace) => Some(Level::on(&namespace_key, &namespace.annotations)),
            None => unread_namespace.first().copied(),
        };
        let remember = levels::remember(cluster, &object.key, levels.iter().chain(&namespace));
        let rules = self.rules.iter().map(|rule| Level::on(&rule.key, &rule.annotations)).collect();
        let mut reader = Reader::new(levels, rules, namespace, cluster.settings);

        let opt_ins = self.opt_ins(&mut reader, found)?;
        let steering = self.steering(&opt_ins, &mut reader, found)?;
        self.plan_target(opt_ins, steering, remember, &mut reader, found)
    }

    /// The owner that would take the stamp, else the workload.
    fn likely_target(&self) -> &ObjectKey {
        &self.chain.target().map_or(self.object, |(owner, _)| owner).key
    }

    /// Unknown while a policy cannot be read, since any of its rules may set a stage.
    fn stage(&self, steering: &Steering) -> Option<StageSetting> {
        self.cluster.policies.gap.is_none().then(|| StageSetting::of(steering))
    }

    /// At least one opt-in.
    fn opt_ins(&self, reader: &mut Reader<'_>, found: &mut Resolution) -> Result<Vec<OptIn>, Outcome> {
        let settings = self.cluster.settings;
        let kinds = SourceKind::ALL.into_iter().filter(|kind| settings.scope.watches(*kind));
        let mut opt_ins: Vec<OptIn> =
            kinds.filter_map(|kind| reader.opt_in(kind, &self.object.key.namespace, self.shape)).collect();
        found.invalid.append(&mut reader.invalid);
        if let Asker::Person(_) = self.asker {
            opt_ins = SourceKind::ALL.map(|kind| reader.assume_auto(kind, self.likely_target())).into();
        }
        if let ChainEnd::Failed(owner, status) = &self.chain.end {
            found.stage = self.stage(&reader.steering());
            let target = TargetKey::without_path(owner.clone());
            return Err(Outcome::Blocked { target, status: status.clone(), is_opted_in: !opt_ins.is_empty() });
        }
        if !opt_ins.is_empty() {
            return Ok(opt_ins);
        }
        found.rule_settings = std::mem::take(&mut reader.rule_settings);
        Err(match &self.cluster.policies.gap {
            // The rules that are not known may have opted the workload in, so its entry stays.
            Some(gap) => Outcome::Blocked {
                target: TargetKey::without_path(self.likely_target().clone()),
                status: Status::new(Reason::InvalidAnnotation, gap),
                is_opted_in: false,
            },
            None => Outcome::Ignored(NOT_OPTED_IN),
        })
    }

    fn steering(
        &self,
        opt_ins: &[OptIn],
        reader: &mut Reader<'_>,
        found: &mut Resolution,
    ) -> Result<Steering, Outcome> {
        let reruns = self.shape.needs_own_opt_in() && reader.reruns();
        if self.shape.needs_own_opt_in() && matches!(self.asker, Asker::Controller) && !reruns {
            found.invalid.append(&mut reader.invalid);
            let keys = &self.cluster.settings.keys;
            if let Some(why) = jobs::left_alone(self.object, self.workload, opt_ins, keys, &mut found.invalid) {
                return Err(Outcome::Ignored(why));
            }
        }
        let mut steering = Steering { reruns, ..reader.steering() };
        if let Asker::Person(chosen) = self.asker {
            // Under `notify` the controller leaves the restart to people, and this is one.
            let annotated = if steering.strategy == Strategy::Notify { Strategy::Stamp } else { steering.strategy };
            steering.strategy = chosen.unwrap_or(annotated);
        }
        if let Some(gap) = &self.cluster.policies.gap {
            steering.unsafe_value = Some(gap.clone());
            steering.is_provisional = true;
        }
        found.stage = self.stage(&steering);
        Ok(steering)
    }

    /// Finds where the stamp goes, and which sources count.
    fn plan_target(
        &self,
        mut opt_ins: Vec<OptIn>,
        mut steering: Steering,
        remember: Vec<(ObjectKey, Annotations)>,
        reader: &mut Reader<'_>,
        found: &mut Resolution,
    ) -> Result<Plan, Outcome> {
        let Self { cluster, past, object, workload, own, ref chain, ref rules, .. } = *self;
        let filter = reader.key_filter();
        found.invalid.append(&mut reader.invalid);
        let target = TargetObject::of(cluster, object, own, chain)?;
        let operator = Operator::of(object, own, chain);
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
        found.rule_settings = std::mem::take(&mut reader.rule_settings);
        found.usage = reader.usage;
        let candidates = tracker.candidates(&template.uses, past, &mut found.usage).unwrap_or_default();
        found.topics.extend(candidates.iter().map(|it| Topic::Source(it.source.within(&object.key.namespace))));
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
            accepted: overrides::accepted(cluster, &object.key.namespace, &holder).into(),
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
