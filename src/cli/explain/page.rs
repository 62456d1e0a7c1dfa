//! The text of an explanation. Pure.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{order, unmounted};
use crate::{
    cli::{
        hazards::loss,
        near_misses,
        subject::{self, Subject},
        terminal::{Palette, columns},
    },
    index::Object,
    model::{ObjectKey, Reason, SourceKey, State, Status, listed},
    resolve::{Candidate, Chain, End, Outcome, Plan, RestartMethod, USE_EVICTIONS, climb, map_or_evict, resolve},
    resolver::Resolver,
    view::{Checked, Row, View},
};

pub struct Page<'a> {
    pub resolver: &'a Resolver,
    pub namespace: &'a str,
    /// Empty when the controller's reports cannot be read.
    pub targets: &'a [Checked],
    /// For each source whose users in other namespaces could be read, their namespaces and rows.
    pub elsewhere: &'a BTreeMap<SourceKey, Vec<(Arc<str>, Row)>>,
    /// The whole objects above the subject's workloads.
    pub owners: &'a [(ObjectKey, Value)],
    pub warnings: &'a [String],
    pub palette: Palette,
}

const LABEL: usize = 13;
const NOTHING_TO_DO: &str = "none: it reloads when a tracked source changes";
const CORRECT_MISSES: &str =
    "correct the near misses above, and run `operator-reloader scan` for changes already missed";

/// Labels, each with its lines.
pub(super) type Fields = Vec<(&'static str, Vec<String>)>;

impl Page<'_> {
    pub fn render(&self, subject: &Subject) -> String {
        match subject {
            Subject::Source(source) => self.source(source),
            Subject::Object(key) => self.object(key).join("\n"),
        }
    }

    /// What follows the last subject, if anything.
    pub fn notes(&self) -> Option<String> {
        let unmounted = self.owners.iter().flat_map(|(owner, object)| unmounted::notes(self.resolver, owner, object));
        let notes = self.fields(vec![("Not mounted", unmounted.collect()), ("Warnings", self.warnings.to_vec())]);
        Some(notes).filter(|notes| !notes.is_empty())
    }

    pub(super) fn fields(&self, fields: Fields) -> String {
        let lines = fields.into_iter().flat_map(|(label, lines)| {
            lines
                .into_iter()
                .enumerate()
                .map(move |(at, line)| (if at == 0 { format!("{label}:") } else { String::new() }, line))
        });
        lines
            .map(|(label, line)| self.palette.paragraph(&self.palette.bold(&format!("{label:<LABEL$}")), &line))
            .collect()
    }

    /// Columns that do not fit become sentences.
    pub(super) fn table(&self, rows: &[Vec<String>]) -> Vec<String> {
        let lines = columns(rows);
        let fits = |line: &String| self.palette.fits(&format!("{:LABEL$}{}", "", line.trim_end()));
        let sentence = |row: &Vec<String>| format!("{}: {}", row[0], row[1..].join("; "));
        if lines.iter().all(fits) { lines } else { rows.iter().map(sentence).collect() }
    }

    fn staleness(&self, view: &View) -> Fields {
        let row = |pod: &String| {
            [pod.clone()].into_iter().chain(view.stale_because.get(pod).map(ToString::to_string)).collect()
        };
        let pods: Vec<_> = view.stale_pods.iter().map(row).collect();
        let certificate = view.certificate.iter().map(|it| it.describe(self.resolver.cluster().now)).collect();
        vec![
            ("Changed", view.cause.clone()),
            ("Stale pods", self.table(&pods)),
            ("Certificate", certificate),
            ("Reloads", view.describe_history()),
        ]
    }

    fn view(&self, workload: &ObjectKey) -> Option<&View> {
        self.target(workload).map(|target| &target.view)
    }

    pub(super) fn target(&self, workload: &ObjectKey) -> Option<&Checked> {
        self.targets.iter().find(|target| target.covers(workload))
    }

    fn object(&self, key: &ObjectKey) -> Vec<String> {
        let cluster = self.resolver.cluster();
        let section = |workload: &Object| {
            Some(self.workload(workload, self.resolver.outcome(&workload.key)?, &climb(&cluster, workload)))
        };
        let sections: Vec<String> = subject::workloads(&cluster, key).into_iter().filter_map(section).collect();
        if sections.is_empty() {
            return vec![format!(
                "{key} owns no workload that the controller watches, so it has no pods to restart.\n"
            )];
        }
        sections
    }

    fn workload(&self, workload: &Object, outcome: &Outcome, chain: &Chain<'_>) -> String {
        let mut misses =
            near_misses::in_workload(&self.resolver.cluster(), workload, chain, self.target(&workload.key));
        let mut fields: Fields = Vec::new();
        let view = self.view(&workload.key);
        let next = match (outcome, view) {
            (Outcome::Planned(plan), _) => {
                misses.extend(near_misses::in_names(&self.resolver.cluster(), &workload.key, plan));
                self.planned(workload, plan, &mut fields)
            }
            // The controller may see more than this user does.
            (_, Some(view)) => {
                fields.push(("State", vec![self.state(view)]));
                fields.extend(self.staleness(view));
                if view.state == State::Current { NOTHING_TO_DO.into() } else { view.message.clone() }
            }
            (Outcome::Blocked(_, status, _), None) => {
                fields.push(("State", vec![self.reason(status.reason.state(), status.reason)]));
                status.message.clone()
            }
            (Outcome::Ignored(why), None) => {
                fields.push(("State", vec![format!("not reloaded: {why}")]));
                let annotated = chain.target().map_or(workload, |(owner, _)| owner);
                let (key, auto) = (&annotated.key, &self.resolver.cluster().settings.keys.auto_annotation);
                let opt_in = format!(
                    "kubectl annotate -n {} {}/{} {auto}=true",
                    workload.key.namespace,
                    key.kind.to_string().to_lowercase(),
                    key.name
                );
                if *why == crate::resolve::NOT_OPTED_IN {
                    format!("to opt in: {opt_in}")
                } else {
                    "none while that is so".into()
                }
            }
            (Outcome::NeedsPods, None) => "none until it has a pod, from which its sources are read".into(),
            (Outcome::Waiting(_), None) => {
                "its owner, template or Namespace is not known yet, or it is being deleted; try again".into()
            }
        };
        let is_troubled = view.map_or(matches!(outcome, Outcome::Blocked(..)), |view| view.state != State::Current);
        let next = if misses.is_empty() || is_troubled { next } else { CORRECT_MISSES.into() };
        fields.push(("Take care", loss(&self.resolver.cluster(), workload).into_iter().collect()));
        fields.extend([("By policy", self.given(workload)), ("Near misses", misses), ("Next step", vec![next])]);
        format!("{}\n{}", self.tree(workload, outcome, chain), self.fields(fields))
    }

    pub(super) fn state(&self, view: &View) -> String {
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
            End::Unseen(owner) if self.is_mapped(owner) => Some((owner, "not readable")),
            End::Unseen(owner) => Some((owner, "no mapping, and not readable")),
            End::Failed(owner, _) if *owner != workload.key => Some((owner, "not readable")),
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

    /// Adds the plan's fields, and gives the next step.
    fn planned(&self, workload: &Object, plan: &Plan, fields: &mut Fields) -> String {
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
        let opt_ins = plan.opt_ins.iter().map(|opt_in| {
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
        });
        let sources: Vec<Vec<String>> = plan
            .candidates
            .iter()
            .map(|candidate| {
                let (verdict, why) = self.candidate(&workload.key, candidate);
                vec![candidate.source.to_string(), verdict.into(), why]
            })
            .collect();
        fields.extend([
            ("State", view.iter().map(|view| self.state(view)).collect()),
            ("Mapping", mapping.into_iter().collect()),
            (label, vec![way]),
            ("Opted in", opt_ins.collect()),
            (
                "Stage",
                plan.policy
                    .stage
                    .iter()
                    .map(|stage| order::idle_stage(self.resolver, &workload.key, plan).unwrap_or(stage.to_string()))
                    .collect(),
            ),
            ("Sources", if sources.is_empty() { vec!["none".into()] } else { self.table(&sources) }),
        ]);
        fields.extend(view.into_iter().flat_map(|view| self.staleness(view)));
        let trouble = match view {
            Some(view) => (view.state != State::Current).then(|| view.message.clone()),
            None => plan.method.clone().err().map(|Status { message, .. }| message),
        };
        match (trouble, &plan.unmapped_owner) {
            (Some(message), _) => message,
            (_, Some(owner)) if self.is_mapped(owner) => format!(
                "{} cannot be read, so its operator may revert the stamp; grant the rights that `operator-reloader mappings rbac` prints",
                owner.short()
            ),
            (_, Some(owner))
                if matches!(plan.method, Ok(RestartMethod::Patch(_) | RestartMethod::Variable(_)))
                    && plan.target.object == workload.key =>
            {
                format!(
                    "{} has no mapping, so its operator may revert the stamp; {}",
                    owner.short(),
                    map_or_evict(owner)
                )
            }
            _ if !plan.candidates.iter().any(|candidate| self.candidate(&workload.key, candidate).0 != "skipped") => {
                "no source is tracked, so nothing restarts it; name one in a reload annotation".into()
            }
            _ if let Some(why) = plan.futility(workload) => format!("{why}; {USE_EVICTIONS}"),
            _ if !self.warnings.is_empty() => "see the warnings below".into(),
            _ => NOTHING_TO_DO.into(),
        }
    }

    /// Whether the source is tracked, and why.
    pub(super) fn candidate(&self, workload: &ObjectKey, candidate: &Candidate) -> (&'static str, String) {
        let (cluster, source) = (self.resolver.cluster(), candidate.source.within(&workload.namespace));
        let (index, is_listed) = (cluster.index, near_misses::is_listed(&cluster, &source));
        if candidate.source.is_foreign() {
            return match self.target(workload) {
                Some(target) if target.tracks(&candidate.source) => ("tracked", "another namespace shares it".into()),
                Some(target) if target.skips(&candidate.source) => ("skipped", candidate.verdict.to_string()),
                _ => ("unknown", "it counts if its namespace shares it, which only the controller can tell".into()),
            };
        }
        let missing = if !is_listed || index.source(&source).is_some() {
            ""
        } else if !candidate.required && candidate.consumed.keys().is_some() {
            "; optional, and absent"
        } else {
            "; it does not exist"
        };
        let injected = if candidate.is_injected && candidate.verdict.is_tracked() {
            "; its pods use it, and its template does not"
        } else {
            ""
        };
        let (verdict, keys) = if !candidate.verdict.is_tracked() {
            ("skipped", String::new())
        } else if candidate.keys.is_all() {
            ("tracked", ", every key".into())
        } else {
            ("tracked", format!(", only {}", listed(candidate.keys.iter())))
        };
        (verdict, format!("{}{keys}{injected}{missing}", candidate.verdict))
    }

    /// Each setting that a rule gave, and which rule.
    fn given(&self, workload: &Object) -> Vec<String> {
        let given = resolve(&self.resolver.cluster(), workload, &Default::default()).given.into_iter();
        given
            .map(|given| {
                format!("{}: {}, from {}", given.key, crate::annotation::quoted(&given.value), given.rule.short())
            })
            .collect()
    }
}
