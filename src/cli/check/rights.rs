//! Whether the controller has the rights for each kind that the cluster serves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{Findings, Grade, failures_or};
use crate::{
    api::{self, Right},
    cli::{mappings::authoring::rbac, state::ClusterState},
    config::{mapping::Mapping, settings::List},
    model::{SourceKind, listed},
};

const AT_ONCE: usize = 16;

pub async fn check(cluster_state: &ClusterState) -> Result<Findings> {
    let installed = &cluster_state.installed;
    let mut why_not = "only an administrator can try each right of the controller";
    match installed.published().map(|published| &published.service_account) {
        Some(Some(account)) => match review(cluster_state, account).await {
            Ok(findings) => return Ok(findings),
            Err(error) if error.code() == Some(403) => {}
            Err(error) => bail!("cannot try the rights of {account}: {error}"),
        },
        Some(None) => why_not = "the controller does not run as a ServiceAccount, so its rights cannot be tried",
        None => {}
    }
    // Without a review, what the controller has been refused so far has to do.
    let mut refused = installed.refused_in(installed.context.namespace.as_deref().unwrap_or_default());
    refused.extend(installed.pages().flat_map(|page| page.refused.iter().cloned()));
    let needed = refused.iter().filter(|refused| cluster_state.cluster().catalog.requires(&refused.kind));
    let failures: BTreeSet<String> =
        needed.map(|refused| format!("the controller may not list {}: {}", refused.kind, refused.message)).collect();
    Ok(failures_or(failures, (Grade::Skipped, format!("it reports no refusal, but {why_not}"))))
}

async fn review(cluster_state: &ClusterState, account: &str) -> Result<Findings, api::Error> {
    let (api, scope) = (&cluster_state.context().api, &cluster_state.installed.settings.scope);
    let mappings = served_mappings(cluster_state).await?;
    let namespaces: Vec<&str> = match &cluster_state.context().namespace {
        _ if scope.is_cluster_wide() => vec![""],
        Some(namespace) => vec![namespace],
        None => List::items(&scope.namespaces).collect(),
    };
    let rights = namespaces.into_iter().flat_map(|namespace| needed(cluster_state, &mappings, namespace));
    let ask = async |right: Right| Ok::<_, api::Error>((api.account_may(account, &right).await?, right));
    let answers: Vec<(bool, Right)> = stream::iter(rights).map(ask).buffered(AT_ONCE).try_collect().await?;
    let mut lacking: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (_, Right { namespace, group, resource, verb }) in answers.into_iter().filter(|(is_allowed, _)| !is_allowed) {
        let resource = if group.is_empty() { resource } else { format!("{resource}.{group}") };
        lacking.entry((resource, namespace)).or_default().push(verb);
    }
    let failures = lacking.into_iter().map(|((resource, namespace), verbs)| {
        let suffix = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
        format!(
            "the controller may not {} {resource}{suffix}. Grant that to {account}, with the chart's `operators` or `rbac.extraRules`",
            verbs.join(", ")
        )
    });
    let operators: BTreeSet<&str> =
        mappings.iter().map(|mapping| mapping.operator().unwrap_or("your own mappings")).collect();
    Ok(failures_or(failures, (Grade::Ok, format!("the controller has the rights for {}", listed(operators)))))
}

/// The mappings that are switched on, whose kinds the cluster has and the controller's scope can reach.
async fn served_mappings(cluster_state: &ClusterState) -> Result<Vec<&Mapping>, api::Error> {
    let (api, is_cluster_wide) =
        (&cluster_state.context().api, cluster_state.installed.settings.scope.is_cluster_wide());
    let groups = api.groups().await?;
    let mut mappings: Vec<&Mapping> = cluster_state.cluster().catalog.iter().map(|mapping| &**mapping).collect();
    mappings.retain(|mapping| groups.contains(&*mapping.kind().group));
    try_join_all(mappings.iter().map(|mapping| api.serves(mapping.kind(), mapping.pinned_version()))).await?;
    mappings.retain(|mapping| api.known(mapping.kind()).is_some_and(|resource| resource.namespaced || is_cluster_wide));
    Ok(mappings)
}

fn needed(cluster_state: &ClusterState, mappings: &[&Mapping], namespace: &str) -> BTreeSet<Right> {
    let right = |group: &str, resource: &str, verb: &str| Right {
        namespace: namespace.into(),
        group: group.into(),
        resource: resource.into(),
        verb: verb.into(),
    };
    let mut rights = BTreeSet::from([right("", "pods", "list"), right("apps", "replicasets", "list")]);
    rights.extend([right("", "pods", "watch"), right("", "services", "list")]);
    let sources = SourceKind::ALL.into_iter().filter(|kind| cluster_state.installed.settings.scope.watches(*kind));
    for resource in sources.filter_map(SourceKind::data_resource) {
        rights.extend(["get", "list", "watch"].map(|verb| right("", resource, verb)));
    }
    for rule in rbac::rules(mappings.iter().copied()) {
        for group in rule.api_groups.iter().flatten() {
            for resource in rule.resources.iter().flatten() {
                rights.extend(rule.verbs.iter().map(|verb| right(group, resource, verb)));
            }
        }
    }
    rights
}
