//! `hold`, `resume` and `accept`: what a person on call can overrule. None of them restarts a pod itself.

pub mod accept;
pub mod hold;
pub mod resume;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::{
    dependents::depends_on,
    kube_context::{KubeContext, Namespaces},
    state::ClusterState,
    subject::{self, AnyKey, Namesakes, TypedName},
    terminal,
};
use crate::{
    api::Leader,
    config::settings::{Settings, parse_name},
    index::namespace_kind,
    model::{ObjectKey, SourceRef, listed},
    plan::overrides_key,
    report::CheckedTarget,
};

/// What one name on the command line stands for in one namespace.
struct Named<'a> {
    namespace: Arc<str>,
    /// A workload, an owner, a source or the Namespace.
    object: ObjectKey,
    source: Option<SourceRef>,
    targets: Vec<&'a CheckedTarget>,
}

impl Named<'_> {
    /// The line that tells what became of it.
    fn line(&self, context: &KubeContext, news: &str) -> String {
        let namespace = if context.namespace.is_none() { format!("{} ", self.namespace) } else { String::new() };
        format!("{namespace}{}: {}\n", self.object.typed(), terminal::printable(news))
    }
}

/// `namespace/NAME` also chooses that namespace. If `only` names workloads, the state may hold nothing else.
async fn cluster_state_of(
    names: &[TypedName],
    only: &[TypedName],
    within: &Namespaces,
    settings: Settings,
) -> Result<ClusterState> {
    let mut namespace = within.namespace.clone();
    for name in names.iter().filter(|name| name.is_namespace()) {
        let named = parse_name(&name.name).map_err(|error| anyhow!("{}: {error}", name.text))?;
        if within.all || *namespace.get_or_insert(named) != name.name {
            bail!("{} is not the namespace that the rest of the command names; take one at a time", name.text);
        }
    }
    let context = KubeContext::connect(&settings.common, namespace.as_deref(), within.all).await?;
    let cluster_state = ClusterState::of_states(&context, settings, only).await?;
    if let Some(obstacle) = &cluster_state.installed.obstacle {
        bail!("{obstacle}");
    }
    if cluster_state.installed.is_of_older_controller() {
        bail!("the controller is older than this command, and would not obey it; upgrade the controller first");
    }
    if cluster_state.installed.leader() == Leader::Stopped {
        terminal::warn("the controller is not running. This takes effect once it is back");
    }
    Ok(cluster_state)
}

fn select<'a>(cluster_state: &'a ClusterState, name: &TypedName) -> Result<Vec<Named<'a>>> {
    let (cluster, context) = (cluster_state.cluster(), &cluster_state.installed.context);
    let namespace: Arc<str> = context.namespace.as_deref().unwrap_or_default().into();
    if name.is_namespace() {
        let object = ObjectKey::new(&namespace_kind(), "", &namespace);
        return Ok(vec![Named { namespace, object, source: None, targets: cluster_state.targets.iter().collect() }]);
    }
    if let Some(namesakes) = name.namesakes(context)? {
        return select_sources(cluster_state, &namesakes);
    }
    // A tenant may not be able to read the owner that the reports name.
    let is_named =
        |target: &&CheckedTarget| target.view.name == name.name && name.denotes(&target.view.kind, &context.api);
    let reported: Vec<&CheckedTarget> = cluster_state.targets.iter().filter(is_named).collect();
    if let Some(object) =
        reported.first().map(|first| first.view.object()).filter(|it| cluster.index.object(it).is_none())
    {
        return Ok(vec![Named { namespace, object, source: None, targets: reported }]);
    }
    let AnyKey::Object(object) = name.find(&cluster, &namespace, &context.api)? else { return Ok(Vec::new()) };
    let workloads = subject::workloads(&cluster, &object);
    let covers = |target: &&CheckedTarget| workloads.iter().any(|workload| target.covers(&workload.key));
    Ok(vec![Named { namespace, object, source: None, targets: cluster_state.targets.iter().filter(covers).collect() }])
}

fn select_sources<'a>(cluster_state: &'a ClusterState, namesakes: &Namesakes) -> Result<Vec<Named<'a>>> {
    let dependents: Vec<&CheckedTarget> =
        cluster_state.targets.iter().filter(|target| depends_on(cluster_state, target, namesakes)).collect();
    if dependents.is_empty() && namesakes.are_absent(&cluster_state.cluster()) {
        return Err(namesakes.absence());
    }
    let mut selected = Vec::new();
    for key in namesakes.keys(cluster_state.cluster().index) {
        let namespace = cluster_state.installed.context.namespace.as_deref().map_or(key.namespace.clone(), Into::into);
        let source = key.seen_from(&namespace);
        let this = Namesakes { source: key.source, namespace: Some(key.namespace) };
        let targets = dependents.iter().copied().filter(|target| depends_on(cluster_state, target, &this)).collect();
        selected.push(Named { object: source.as_object(&namespace), namespace, source: Some(source), targets });
    }
    Ok(selected)
}

fn select_all<'a>(cluster_state: &'a ClusterState, names: &[TypedName]) -> Result<Vec<Named<'a>>> {
    let selected: Vec<Vec<Named<'a>>> = names.iter().map(|name| select(cluster_state, name)).collect::<Result<_>>()?;
    Ok(selected.into_iter().flatten().collect())
}

/// Edits one list of the namespace's overrides. See [`crate::api::Api::edit_overrides`].
async fn edit(
    cluster_state: &ClusterState,
    namespace: &Arc<str>,
    key: &str,
    edit: impl Fn(&str, u64) -> String,
) -> Result<()> {
    let home = overrides_key(&cluster_state.installed.settings.scope, namespace);
    let edited = cluster_state.installed.context.api.edit_overrides(&home, key, edit).await;
    edited.map_err(|error| anyhow!("cannot write {home}: {error}"))
}

fn target_names(targets: &[&CheckedTarget]) -> String {
    listed(targets.iter().map(|target| target.view.object().typed()))
}
