//! The text of an explanation. Pure.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    order,
    section::{Field, Fields, Section},
    unmounted,
};
use crate::{
    cli::{hazards::loss, near_misses, state::live_objects::NamespacePods, subject, terminal::Palette},
    config::annotation::quoted,
    evidence::SourceDates,
    index::Object,
    model::{ObjectKey, Reason, SourceKey, State, Status, listed},
    plan::{
        CandidateSource, Chain, ChainEnd, NOT_OPTED_IN, OptIn, Outcome, Plan, RestartMethod, USE_EVICTIONS,
        cache::Resolver, climb, describe_hold, map_or_evict, resolve,
    },
    report::{CheckedTarget, ReportRow, TargetView},
};

pub struct Explainer<'a> {
    pub resolver: &'a Resolver,
    pub namespace: &'a str,
    /// Empty when the controller's reports cannot be read.
    pub targets: &'a [CheckedTarget],
    /// For each source whose users in other namespaces could be read, their namespaces and rows.
    pub elsewhere: &'a BTreeMap<SourceKey, Vec<(Arc<str>, ReportRow)>>,
    /// `None` where they may not be listed.
    pub pods: Option<&'a NamespacePods>,
    pub dates: &'a BTreeMap<SourceKey, SourceDates>,
    pub has_warnings: bool,
    pub palette: Palette,
}

const NOTHING_TO_DO: &str = "none. It reloads when a tracked source changes";
const CORRECT_MISSES: &str =
    "correct the near misses above. Then run `operator-reloader scan` to find the changes already missed";

/// What follows the last subject, if anything. `owners` are the whole objects above the subjects' workloads.
pub fn notes(resolver: &Resolver, owners: &[(ObjectKey, Value)], warnings: Vec<String>) -> Option<Section> {
    let unmounted: Vec<String> =
        owners.iter().flat_map(|(owner, object)| unmounted::notes(resolver, owner, object)).collect();
    if unmounted.is_empty() && warnings.is_empty() {
        return None;
    }
    let fields = vec![("Not mounted", Field::Lines(unmounted)), ("Warnings", Field::Lines(warnings))];
    Some(Section { fields, ..Section::default() })
}

impl Explainer<'_> {
    fn staleness(&self, view: &TargetView) -> Fields {
        let row = |pod: &String| {
            [pod.clone()].into_iter().chain(view.stale_because.get(pod).map(ToString::to_string)).collect()
        };
        let certificate = view.certificate.as_ref().map(|it| it.describe(self.resolver.cluster().now));
        vec![
            ("Changed", Field::Lines(view.cause.clone())),
            ("Stale pods", Field::Table(&["pod", "why"], view.stale_pods.iter().map(row).collect())),
            ("Progress", Field::Text(is_under_way(view).then(|| view.message.clone()))),
            ("Certificate", Field::Text(certificate)),
            ("Reloads", Field::Lines(view.describe_history())),
        ]
    }

    fn view(&self, workload: &ObjectKey) -> Option<&TargetView> {
        self.target(workload).map(|target| &target.view)
    }

    pub(super) fn target(&self, workload: &ObjectKey) -> Option<&CheckedTarget> {
        self.targets.iter().find(|target| target.covers(workload))
    }

    pub fn object(&self, key: &ObjectKey) -> Vec<Section> {
        let cluster = self.resolver.cluster();
        let section = |workload: &Object| {
            Some(self.workload(workload, self.resolver.outcome(&workload.key)?, &climb(&cluster, workload)))
        };
        let sections: Vec<Section> = subject::workloads(&cluster, key).into_iter().filter_map(section).collect();
        if sections.is_empty() {
            let remark = format!("{key} owns no workload that the controller watches, so it has no pods to restart.");
            return vec![Section::remark(key.clone(), remark)];
        }
        sections
    }

    fn workload(&self, workload: &Object, outcome: &Outcome, chain: &Chain<'_>) -> Section {
        let misses = near_misses::in_workload(self.resolver, workload, self.target(&workload.key));
        let mut fields: Fields = Vec::new();
        let view = self.view(&workload.key);
        let next = match (outcome, view) {
            (Outcome::Planned(plan), _) => {
                fields = self.planned(workload, plan);
                self.next_step_by_plan(workload, plan)
            }
            // The controller may see more than this user does.
            (_, Some(view)) => {
                fields.push(("State", self.state(view).into()));
                fields.extend(self.staleness(view));
                next_step(&workload.key, view).unwrap_or(NOTHING_TO_DO.into())
            }
            (Outcome::Blocked { status, .. }, None) => {
                fields.push(("State", self.reason(status.reason.state(), status.reason).into()));
                status.message.clone()
            }
            (Outcome::Ignored(why), None) => {
                fields.push(("State", format!("not reloaded: {why}").into()));
                if *why == NOT_OPTED_IN { self.how_to_opt_in(workload, chain) } else { "none while that is so".into() }
            }
            (Outcome::NeedsPods, None) => "none until it has a pod, from which its sources are read".into(),
            (Outcome::Waiting(_), None) => {
                "try again in a moment. It is being deleted, or its owner, template or Namespace is not known yet"
                    .into()
            }
        };
        let is_troubled = view.map_or(matches!(outcome, Outcome::Blocked { .. }), |view| view.state != State::Current);
        let next = if misses.is_empty() || is_troubled { next } else { CORRECT_MISSES.into() };
        fields.extend([
            ("Ignored", Field::Lines(self.ignored_writes(&workload.key))),
            ("Take care", Field::Text(loss(&self.resolver.cluster(), workload))),
            ("By policy", Field::Lines(self.given(workload))),
            ("Near misses", Field::Lines(misses)),
            ("Next step", next.into()),
        ]);
        Section {
            object: Some(workload.key.clone()),
            heading: self.tree(workload, outcome, chain),
            owners: chain.owners.iter().map(|(owner, _)| owner.key.clone()).collect(),
            remark: None,
            status: view.cloned(),
            fields,
        }
    }

    fn how_to_opt_in(&self, workload: &Object, chain: &Chain<'_>) -> String {
        let annotated = &chain.target().map_or(workload, |(owner, _)| owner).key;
        let (kind, name) = (annotated.kind.to_string().to_lowercase(), &annotated.name);
        let namespace = &workload.key.namespace;
        let auto = &self.resolver.cluster().settings.keys.auto_annotation;
        format!("to opt in: kubectl annotate -n {namespace} {kind}/{name} {auto}=true")
    }

    pub(super) fn state(&self, view: &TargetView) -> String {
        self.reason(view.state, view.reason)
    }

    pub(super) fn reason(&self, state: State, reason: Reason) -> String {
        format!("{} ({reason})", self.palette.state(state))
    }

    fn is_mapped(&self, owner: &ObjectKey) -> bool {
        self.resolver.cluster().catalog.get(&owner.kind).is_some()
    }

    fn tree(&self, workload: &Object, outcome: &Outcome, chain: &Chain<'_>) -> String {
        let target = if let Outcome::Planned(plan) = outcome { Some(&plan.target.object) } else { None };
        let unseen = match &chain.end {
            ChainEnd::Unseen(owner) if self.is_mapped(owner) => Some((owner, "not readable")),
            ChainEnd::Unseen(owner) => Some((owner, "no mapping, and not readable")),
            ChainEnd::Failed(owner, _) if *owner != workload.key => Some((owner, "not readable")),
            _ => None,
        };
        let owners = chain
            .owners
            .iter()
            .rev()
            .map(|(owner, mapping)| (&owner.key, if mapping.is_some() { "" } else { "no mapping" }));
        let line = |(depth, (key, note)): (usize, (&ObjectKey, &str))| {
            let note = if Some(key) == target { "target" } else { note };
            let name = if depth == 0 {
                self.palette.bold(&key.to_string())
            } else {
                format!("{}└─ {}", "   ".repeat(depth - 1), key.short())
            };
            if note.is_empty() { format!("{name}\n") } else { format!("{name}  ({note})\n") }
        };
        unseen.into_iter().chain(owners).chain([(&workload.key, "")]).enumerate().map(line).collect()
    }

    fn planned(&self, workload: &Object, plan: &Plan) -> Fields {
        let cluster = self.resolver.cluster();
        let view = self.view(&workload.key);
        let mapping = cluster
            .catalog
            .get(&plan.target.object.kind)
            .map(|mapping| format!("{} ({})", mapping.kind(), mapping.origin()));
        let (label, way) = match &plan.method {
            Ok(RestartMethod::Patch(site)) => ("Path", site.id().to_owned()),
            Ok(other) => ("Restart by", other.path().to_string()),
            Err(_) => ("Path", "none".into()),
        };
        let row = |candidate: &CandidateSource| {
            let (verdict, why) = self.candidate(&workload.key, candidate);
            vec![candidate.source.to_string(), verdict.into(), why]
        };
        let sources = Field::table_or(&["source", "use", "why"], plan.candidates.iter().map(row).collect(), "none");
        let stage = |stage: i32| order::idle_stage(self.resolver, &workload.key, plan).unwrap_or(stage.to_string());
        let holds: Vec<String> = plan.steering.holds.iter().map(|holder| holder.short()).collect();
        let mut fields = vec![
            ("State", Field::Text(view.map(|view| self.state(view)))),
            ("On hold", Field::Lines(holds)),
            ("Mapping", Field::Text(mapping)),
            (label, way.into()),
            ("Opted in", Field::Lines(plan.opt_ins.iter().map(describe_opt_in).collect())),
            ("Stage", Field::Text(plan.steering.stage.map(stage))),
            ("Sources", sources),
        ];
        fields.extend(view.into_iter().flat_map(|view| self.staleness(view)));
        fields
    }

    fn next_step_by_plan(&self, workload: &Object, plan: &Plan) -> String {
        let trouble = match self.view(&workload.key) {
            Some(view) => next_step(&workload.key, view),
            None => plan.method.clone().err().map(|Status { message, .. }| message),
        };
        let hold = plan.steering.holds.first().map(|holder| describe_hold(holder, &workload.key.namespace));
        match (trouble.or(hold), &plan.unmapped_owner) {
            (Some(message), _) => message,
            (_, Some(owner)) if self.is_mapped(owner) => format!(
                "{} cannot be read, so its operator may undo a restart. Grant the rights that `operator-reloader mappings rbac` prints",
                owner.short()
            ),
            (_, Some(owner))
                if matches!(plan.method, Ok(RestartMethod::Patch(_) | RestartMethod::Variable(_)))
                    && plan.target.object == workload.key =>
            {
                format!(
                    "{} has no mapping, so its operator may undo a restart. To prevent that, {}",
                    owner.short(),
                    map_or_evict(owner)
                )
            }
            _ if !plan.candidates.iter().any(|candidate| self.candidate(&workload.key, candidate).0 != "skipped") => {
                "no source is tracked, so nothing restarts it. Name one in a reload annotation".into()
            }
            _ if let Some(why) = plan.futility(workload) => format!("{why}. To have them replaced, {USE_EVICTIONS}"),
            _ if self.has_warnings => "see the warnings below".into(),
            _ => NOTHING_TO_DO.into(),
        }
    }

    /// Whether the source is tracked, and why.
    pub(super) fn candidate(&self, workload: &ObjectKey, candidate: &CandidateSource) -> (&'static str, String) {
        let (cluster, source) = (self.resolver.cluster(), candidate.source.within(&workload.namespace));

        if candidate.source.is_foreign() {
            return match self.target(workload) {
                Some(target) if target.tracks(&candidate.source) => ("tracked", "another namespace shares it".into()),
                Some(target) if target.skips(&candidate.source) => ("skipped", candidate.tracking.to_string()),
                _ => ("unknown", "it counts if its namespace shares it, which only the controller can tell".into()),
            };
        }
        let missing = if !near_misses::is_absent(&cluster, &source) {
            ""
        } else if !candidate.required && candidate.consumed.keys().is_some() {
            "; optional, and absent"
        } else {
            "; it does not exist"
        };
        let injected = if candidate.is_injected && candidate.tracking.is_tracked() {
            "; its pods use it, and its template does not"
        } else {
            ""
        };
        let (verdict, keys) = if !candidate.tracking.is_tracked() {
            ("skipped", String::new())
        } else if candidate.keys.is_all() {
            ("tracked", ", every key".into())
        } else {
            ("tracked", format!(", only {}", listed(candidate.keys.iter())))
        };
        (verdict, format!("{}{keys}{injected}{missing}", candidate.tracking))
    }

    /// Each setting that a rule gave, and which rule.
    fn given(&self, workload: &Object) -> Vec<String> {
        let given = resolve(&self.resolver.cluster(), workload, &Default::default()).rule_settings;
        given.iter().map(|it| format!("{}: {}, from {}", it.key, quoted(&it.value), it.rule.short())).collect()
    }
}

fn is_under_way(view: &TargetView) -> bool {
    matches!(view.state, State::Pending | State::Rolling) && !view.reason.needs_a_look()
}

/// `None` for a target that is current. The message of one in trouble has the remedy.
fn next_step(workload: &ObjectKey, view: &TargetView) -> Option<String> {
    if is_under_way(view) {
        let (namespace, name) = (&workload.namespace, workload.typed());
        let mut step = format!("wait. `operator-reloader status -n {namespace} {name} --wait` returns when it is done");
        if view.reason == Reason::Canary {
            step += &format!(
                ". If the canary needs this one to go first, run `operator-reloader resume -n {namespace} {name}`"
            );
        } else if matches!(view.reason, Reason::Stamped | Reason::Evicting) {
            step += &format!(
                ". If its new pods stay unready, they may need a server that still waits for them. \
                 `operator-reloader status -n {namespace} --problems` says how to let that go first"
            );
        }
        return Some(step);
    }
    (view.state != State::Current).then(|| view.message.clone())
}

fn describe_opt_in(opt_in: &OptIn) -> String {
    let foreign = opt_in.foreign.iter().map(|it| format!("{}/{}", it.source.namespace, it.source.source.name));
    let names = listed(opt_in.names.iter().map(|name| name.text().to_owned()).chain(foreign));
    let names = (!names.is_empty()).then(|| format!("reload {names}"));
    let ways = [opt_in.auto.then(|| "auto".into()), opt_in.search.then(|| "search".into()), names];
    let from = match &opt_in.object {
        Some(object) if opt_in.on_template => format!("the pod template of {}", object.short()),
        Some(object) => object.short(),
        None => "--auto-reload-all".into(),
    };
    format!("{}: {}, from {from}", opt_in.kind, listed(ways.into_iter().flatten()))
}
