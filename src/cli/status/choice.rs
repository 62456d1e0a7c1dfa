//! Which targets the names or the selector on the command line stand for.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{
    cli::{
        picture::Picture,
        subject::{self, Name, Subject},
    },
    index::{Object, TemplateAt},
    model::{ObjectKey, SourceKey, State, listed},
    resolve::{Outcome, climb},
    settings::Selector,
    view::Checked,
};

#[derive(Default)]
pub struct Choice<'a> {
    pub targets: Vec<&'a Checked>,
    /// The sources that were named.
    pub sources: Vec<SourceKey>,
    /// One of them is in another namespace, where the user cannot see whether it has changed.
    pub names_hidden_source: bool,
    /// A warning for each name that has no target yet, but may get one.
    pub pending: Vec<String>,
}

pub fn choose<'a>(picture: &'a Picture, names: &[Name], selector: Option<&Selector>) -> Result<Choice<'a>> {
    let (cluster, place) = (picture.cluster(), &picture.record.place);
    let mut choice = Choice::default();
    if let Some(selector) = selector {
        let workloads = subject::labelled(&cluster, selector, place)?;
        choice.targets =
            picture.targets.iter().filter(|it| workloads.iter().any(|workload| it.covers(&workload.key))).collect();
        if choice.targets.is_empty() {
            let first = &workloads[0].key;
            let text = format!("{}/{}", first.kind.kind.to_lowercase(), first.name);
            choice.pending.push(without_target(picture, &text, &workloads)?);
        }
        return Ok(choice);
    }
    if names.is_empty() {
        choice.targets = picture.targets.iter().collect();
        return Ok(choice);
    }
    let namespace: Arc<str> = place.namespace.as_deref().unwrap_or_default().into();
    let mut is_chosen = vec![false; picture.targets.len()];
    for name in names {
        let (concerns, workloads): (Vec<bool>, Vec<&Object>) = match name.find(&cluster, &namespace, &place.api)? {
            Subject::Object(key) => {
                let workloads = subject::workloads(&cluster, &key);
                let covers = |target: &Checked| workloads.iter().any(|workload| target.covers(&workload.key));
                (picture.targets.iter().map(covers).collect(), workloads)
            }
            Subject::Source(key) => {
                let concerns: Vec<bool> =
                    picture.targets.iter().map(|target| depends_on(picture, target, &key)).collect();
                let is_listed =
                    cluster.index.health(&key.source.kind.group_kind(), &key.namespace).is_some_and(|it| it.is_up());
                if is_listed && cluster.index.source(&key).is_none() && !concerns.contains(&true) {
                    bail!("namespace {namespace} has no {}", key.source);
                }
                choice.names_hidden_source |= picture.targets.iter().any(|target| target.out_of_sight.contains(&key));
                // No pod can hold a source of another namespace.
                if key.namespace == namespace {
                    choice.sources.push(key);
                }
                (concerns, Vec::new())
            }
        };
        if !concerns.contains(&true) {
            choice.pending.push(without_target(picture, &name.text, &workloads)?);
        }
        for (is_chosen, concerns) in is_chosen.iter_mut().zip(concerns) {
            *is_chosen |= concerns;
        }
    }
    choice.targets =
        picture.targets.iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(it, _)| it).collect();
    Ok(choice)
}

/// Fails if these workloads will never have a target. Otherwise gives a warning.
fn without_target(picture: &Picture, text: &str, workloads: &[&Object]) -> Result<String> {
    let mut why = "no target depends on it".to_owned();
    for workload in workloads {
        match picture.survey.resolver.outcome(&workload.key) {
            Some(Outcome::Ignored(reason)) => why = reason.to_string(),
            _ => return Ok(format!("{text} has no state yet")),
        }
    }
    bail!("{text} has no state, as {why}; `operator-reloader explain {text}` gives the next step")
}

/// Whether a change of this source reloads the target, or would if the target had not failed.
fn depends_on(picture: &Picture, target: &Checked, source: &SourceKey) -> bool {
    if target.tracks(&source.seen_from(&target.namespace)) {
        return true;
    }
    let index = picture.cluster().index;
    let mut workloads = target.workloads.iter().filter_map(|key| index.object(key));
    workloads.any(|workload| match picture.survey.resolver.outcome(&workload.key) {
        Some(Outcome::Planned(plan)) => plan.candidates.iter().any(|candidate| {
            candidate.source.within(&workload.key.namespace) == *source && candidate.verdict.is_tracked()
        }),
        // It has no plan, so its sources are not known. Leaving it out could pass a wait over old data.
        _ => target.sources.is_empty() && target.view.state != State::Current && may_use(picture, workload, source),
    })
}

fn may_use(picture: &Picture, workload: &Object, source: &SourceKey) -> bool {
    let cluster = picture.cluster();
    let Some(TemplateAt::Own(template)) = workload.workload.as_ref().map(|workload| &workload.template) else {
        return true;
    };
    let [_, reload_key, _] = cluster.settings.keys.typed(source.source.kind);
    let owners = climb(&cluster, workload).owners;
    let mut annotations =
        owners.iter().map(|(owner, _)| &owner.annotations).chain([&workload.annotations, &template.annotations]);
    template.uses.iter().any(|used| used.source == source.source)
        || annotations.any(|all| all.get(reload_key).is_some())
}

/// A warning for each named source that is held by pods which none of the chosen targets would replace for it.
pub async fn uncovered_holders(picture: &Picture, choice: &Choice<'_>) -> Vec<String> {
    let Some(namespace) = choice.sources.first().map(|source| &source.namespace) else { return Vec::new() };
    let pods = match picture.survey.all_pods(namespace).await {
        Ok(pods) => pods,
        Err(error) => return vec![format!("cannot tell whether other pods hold the source too: {error}")],
    };
    let mut warnings = Vec::new();
    for key in &choice.sources {
        let is_covered = |workload: &ObjectKey| {
            choice.targets.iter().any(|target| target.covers(workload) && depends_on(picture, target, key))
        };
        let holding =
            pods.of_workloads.iter().filter(|(_, pods)| pods.iter().any(|pod| pod.use_of(&key.source).is_some()));
        let mut holders: Vec<String> = holding.filter(|(it, _)| !is_covered(it)).map(|(it, _)| it.short()).collect();
        holders.extend(
            pods.others.iter().filter(|pod| pod.use_of(&key.source).is_some()).map(|pod| format!("Pod/{}", pod.name)),
        );
        if !holders.is_empty() {
            let (source, spelt) = (&key.source, key.source.kind.as_str().to_lowercase());
            warnings.push(format!(
                "{source} is also held by {}, which this does not cover; `operator-reloader scan -n {namespace} {spelt}/{} --wait` does",
                listed(holders),
                source.name
            ));
        }
    }
    warnings
}
