//! From what was gathered to one row for each topmost owner. Pure.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    copies::SourceCopy,
    inventory::{Inventory, OptInState, Reported, RestartAdvice, ScannedWorkload},
    objections::{Judge, Objection, Verdict},
};
use crate::{
    evidence::obstacle_of,
    index::Pod,
    model::{GroupKind, ObjectKey, SourceRef, State},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanRow<'a> {
    pub namespace: &'a str,
    #[serde(flatten)]
    pub kind: &'a GroupKind,
    pub name: &'a str,
    pub verdict: Verdict,
    pub sources: BTreeSet<SourceRef>,
    /// Those that are not fresh.
    pub pods: BTreeSet<&'a str>,
    /// Each with what keeps it from being ready. Such a pod may not have read its sources at all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_ready: Vec<String>,
    /// The sources that raise a doubt, but that annotations say the pods reread.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<SourceRef>,
    pub opted_in: bool,
    workloads: Vec<String>,
    pub findings: Vec<SourceFinding<'a>>,
    /// What replaces the pods that are not fresh, where a restart is not the whole answer.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
    #[serde(skip)]
    pub members: Vec<RowWorkload<'a>>,
}

pub struct RowWorkload<'a> {
    pub workload: &'a ScannedWorkload<'a>,
    pub verdict: Verdict,
    /// Some pod of it is in doubt for a reason that a new pod would be free of.
    pub gains_by_restart: bool,
    pub is_left_out: bool,
}

/// The pods that one source puts in doubt, for one reason.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceFinding<'a> {
    pub source: SourceRef,
    pub verdict: Verdict,
    pub why: &'static str,
    /// The source is read through the environment or a `subPath`.
    pub never_refreshed: bool,
    pub written: Option<Timestamp>,
    /// Of the oldest pod.
    pub pod_created: Timestamp,
    pub pods: Vec<&'a str>,
}

/// One row for each workload or owner, the worst first.
pub fn rows<'a>(inventory: &'a Inventory<'a>, copies: &'a [SourceCopy]) -> Vec<ScanRow<'a>> {
    let mut groups: BTreeMap<(&str, &ObjectKey), Vec<&ScannedWorkload<'_>>> = BTreeMap::new();
    for workload in &inventory.workloads {
        groups.entry((&workload.key.namespace, &workload.top)).or_default().push(workload);
    }
    let judge = Judge::new(inventory, copies);
    let mut rows: Vec<ScanRow<'_>> = groups.into_values().map(|workloads| row(inventory, &judge, &workloads)).collect();
    rows.sort_by_key(|row| Reverse((row.verdict, row.findings.first().map(|first| first.never_refreshed))));
    rows
}

fn row<'a>(inventory: &Inventory<'_>, judge: &Judge<'_>, workloads: &[&'a ScannedWorkload<'a>]) -> ScanRow<'a> {
    let mut doubted: BTreeMap<(SourceRef, Objection), Vec<&Pod>> = BTreeMap::new();
    let (mut members, mut not_ready, mut left_out) = (Vec::new(), Vec::new(), BTreeSet::new());
    for workload in workloads {
        let is_awaited = workload.lacks_pods() && workload.sources().iter().any(|key| inventory.focus.asks_about(key));
        let verdict = if workload.pods.is_none() || is_awaited { Verdict::Unknown } else { Verdict::Fresh };
        let mut member = RowWorkload { workload, verdict, gains_by_restart: false, is_left_out: false };
        for pod in workload.pods.iter().flatten() {
            if !pod.ready && !pod.terminating {
                not_ready.push(format!("{}{}", pod.name, obstacle_of(pod)));
            }
            for (source, objection) in judge.objections(workload, pod) {
                if judge.is_excused(workload, &source, objection) {
                    member.is_left_out = true;
                    left_out.insert(source);
                    continue;
                }
                member.verdict = member.verdict.max(objection.verdict());
                // A pod that is ending needs no restart, but it still runs.
                member.gains_by_restart |= objection.ends_with_the_pod() && !pod.terminating;
                doubted.entry((source, objection)).or_default().push(pod);
            }
        }
        member.is_left_out &= member.verdict == Verdict::Fresh;
        members.push(member);
    }
    let mut findings: Vec<_> =
        doubted.into_iter().map(|((source, objection), pods)| finding(source, objection, &pods)).collect();
    findings.sort_by_key(|finding| Reverse((finding.verdict, finding.never_refreshed)));
    ScanRow {
        namespace: &workloads[0].key.namespace,
        kind: &workloads[0].top.kind,
        name: &workloads[0].top.name,
        verdict: members.iter().map(|member| member.verdict).max().unwrap_or(Verdict::Fresh),
        sources: findings.iter().map(|finding| finding.source.clone()).collect(),
        pods: findings.iter().flat_map(|finding| &finding.pods).copied().collect(),
        not_ready,
        left_out,
        opted_in: workloads.iter().any(|workload| workload.opt_in == OptInState::Yes),
        workloads: workloads.iter().map(|workload| workload.key.short()).collect(),
        findings,
        notes: members
            .iter()
            .filter(|member| member.verdict > Verdict::Fresh)
            .flat_map(|it| notes(it.workload))
            .collect(),
        members,
    }
}

fn notes(workload: &ScannedWorkload<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(Reported::Confirmed { view, .. }) = &workload.reported
        && view.state != State::Current
    {
        notes.push(format!("The controller has it as {} ({}): {}", view.state, view.reason, view.message));
    }
    if let RestartAdvice::Never(instead) = &workload.advice {
        notes.push(format!("{}: {instead}", workload.key.short()));
    } else if let Some(loss) = &workload.loss {
        notes.push(format!("{}: {loss}", workload.key.short()));
    }
    notes
}

fn finding<'a>(source: SourceRef, objection: Objection, pods: &[&'a Pod]) -> SourceFinding<'a> {
    SourceFinding {
        verdict: objection.verdict(),
        why: objection.why(),
        never_refreshed: pods.iter().any(|pod| pod.use_of(&source).is_none_or(|used| used.is_read_once)),
        written: if let Objection::Dates(doubt) = objection { doubt.written() } else { None },
        pod_created: pods.iter().map(|pod| pod.created).min().unwrap_or_default(),
        pods: pods.iter().map(|pod| &*pod.name).collect(),
        source,
    }
}
