//! Whether the controller looks at a workload at all.

use std::sync::Arc;

use super::{cluster::Cluster, outcome::Outcome};
use crate::{
    config::settings::{List, Selector},
    index::{Object, Skip, Workload, namespace_kind},
};

pub fn check_scope(cluster: &Cluster<'_>, object: &Object, workload: &Workload) -> Result<(), Outcome> {
    let name = &object.key.namespace;
    if object.deleting || !cluster.index.health(&object.key.kind, name).is_some_and(|health| health.listed) {
        return Err(Outcome::Waiting(None));
    }
    if let Some(skip) = workload.skipped
        && !workload.is_dormant
    {
        return Err(Outcome::Ignored(match skip {
            Skip::MadeByCronJob => "a CronJob made it, and only the CronJob can opt in",
            Skip::Suspended => "it is suspended",
            Skip::Other => "it meets a `skip` condition of its mapping",
        }));
    }
    check_namespace(cluster, name)
}

pub fn is_in_scope(cluster: &Cluster<'_>, namespace: &Arc<str>) -> bool {
    check_namespace(cluster, namespace).is_ok()
}

/// Whether the settings leave it out. A namespace that does not exist is not.
pub(super) fn is_out_of_scope(cluster: &Cluster<'_>, namespace: &Arc<str>) -> bool {
    let scope = &cluster.settings.scope;
    !scope.is_cluster_wide() && !List::has(&scope.namespaces, namespace)
        || matches!(check_namespace(cluster, namespace), Err(Outcome::Ignored(_)))
}

fn check_namespace(cluster: &Cluster<'_>, name: &Arc<str>) -> Result<(), Outcome> {
    let scope = &cluster.settings.scope;
    if scope.is_cluster_wide() && List::has(&scope.namespaces_to_ignore, name) {
        return Err(Outcome::Ignored("--namespaces-to-ignore names its namespace"));
    }
    let selecting = scope.is_cluster_wide() && Selector::any_filters(&scope.namespace_selector);
    let health = cluster.index.health(&namespace_kind(), name);
    let refused = health.is_some_and(|health| health.is_forbidden());
    match cluster.index.namespace(name) {
        Some(namespace) if selecting && !Selector::all_match(&scope.namespace_selector, &namespace.labels) => {
            Err(Outcome::Ignored("its namespace does not match --namespace-selector"))
        }
        // The Namespace may carry a hold, so go without it only where it may not be read.
        None if selecting || !refused => Err(Outcome::Waiting(None)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::plan::fixture::{Fixture, auto, web};

    #[test]
    fn a_workload_is_planned_only_within_the_scope() {
        let plain = || Fixture::of([auto(web(json!({})))]);
        let labelled = json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "a"}}});
        let selecting = "--namespace-selector=team=a";
        for (name, fixture, expected) in [
            ("no limits", plain(), "planned"),
            ("not opted in", Fixture::of([web(json!({}))]), "ignored: no annotation"),
            (
                "being deleted",
                Fixture::of([auto(web(json!({"deletionTimestamp": "2020-01-01T00:00:00Z"})))]),
                "waiting",
            ),
            ("an ignored namespace", plain().flag("--namespaces-to-ignore=shop"), "ignored: --namespaces-to-ignore"),
            ("a namespace that is not selected", plain().flag(selecting), "ignored: its namespace"),
            ("a selected namespace", plain().flag(selecting).and(labelled), "planned"),
            ("Namespaces not listed yet", plain().unlisted("Namespace"), "waiting"),
            ("Namespaces forbidden", plain().forbidden("Namespace"), "planned"),
            ("Namespaces forbidden under a selector", plain().forbidden("Namespace").flag(selecting), "waiting"),
        ] {
            assert!(fixture.outcome().starts_with(expected), "{name}: {}", fixture.outcome());
        }
    }
}
