//! `hold`, `resume` and `accept`: what a person on call can overrule. None of them restarts a pod itself.

pub mod accept;
pub mod hold;
pub mod resume;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::{
    dependents::{depends_on, targets_of},
    flags::Namespaces,
    kube_context::KubeContext,
    state::ClusterState,
    subject::{Namesakes, Referent, TypedName},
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

/// `namespace/NAME` also chooses that namespace. If `only` names workloads, the state may hold nothing else.
async fn cluster_state_of(
    names: &[TypedName],
    only: &[TypedName],
    within: &Namespaces,
    settings: Settings,
) -> Result<ClusterState> {
    let mut within = within.clone();
    for name in names.iter().filter(|name| name.is_namespace()) {
        let named = parse_name(&name.name).map_err(|error| anyhow!("{}: {error}", name.text))?;
        if within.all || *within.namespace.get_or_insert(named) != name.name {
            bail!("{} is not the namespace that the rest of the command names; take one at a time", name.text);
        }
    }
    let context = KubeContext::connect(&settings.common, &within).await?;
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
    let (cluster, context) = (cluster_state.cluster(), cluster_state.context());
    let namespace: Arc<str> = context.namespace.as_deref().unwrap_or_default().into();
    if name.is_namespace() {
        let object = ObjectKey::new(&namespace_kind(), "", &namespace);
        return Ok(vec![Named { namespace, object, source: None, targets: cluster_state.targets.iter().collect() }]);
    }
    // A tenant may not be able to read the owner that the reports name.
    let is_named =
        |target: &&CheckedTarget| target.view.name == name.name && name.denotes(&target.view.kind, &context.api);
    let reported: Vec<&CheckedTarget> = cluster_state.targets.iter().filter(is_named).collect();
    if context.namespace.is_some()
        && let Some(object) =
            reported.first().map(|first| first.view.object()).filter(|it| cluster.index.object(it).is_none())
    {
        return Ok(vec![Named { namespace, object, source: None, targets: reported }]);
    }
    let referent = name.resolve(&cluster, context)?;
    let targets = targets_of(cluster_state, &referent)?;
    Ok(match referent {
        Referent::Sources(namesakes) => each_source(cluster_state, &namesakes, &targets),
        Referent::Object { key, .. } => vec![Named { namespace, object: key, source: None, targets }],
    })
}

fn each_source<'a>(
    cluster_state: &ClusterState,
    namesakes: &Namesakes,
    dependents: &[&'a CheckedTarget],
) -> Vec<Named<'a>> {
    let mut selected = Vec::new();
    for key in namesakes.keys(cluster_state.cluster().index) {
        let namespace = cluster_state.context().namespace.as_deref().map_or(key.namespace.clone(), Into::into);
        let source = key.seen_from(&namespace);
        let this = Namesakes { source: key.source, namespace: Some(key.namespace) };
        let targets = dependents.iter().copied().filter(|target| depends_on(cluster_state, target, &this)).collect();
        selected.push(Named { object: source.as_object(&namespace), namespace, source: Some(source), targets });
    }
    selected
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
    let edited = cluster_state.context().api.edit_overrides(&home, key, edit).await;
    edited.map_err(|error| anyhow!("cannot write {home}: {error}"))
}

fn target_names(targets: &[&CheckedTarget]) -> String {
    listed(targets.iter().map(|target| target.view.object().typed()))
}
