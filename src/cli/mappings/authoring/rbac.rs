//! The least rights that a set of mappings needs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::core::{ApiResource, GroupVersionKind};

use crate::config::mapping::{
    Catalog, Mapping,
    document::{ResourceKind, ResourceScope},
    rule::{RuleAction, RuleEffect},
};

/// The verbs, in the order in which people expect to read them.
const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];
/// Stands for the operator of mappings that are not built in.
const CUSTOM: &str = "custom";

/// The rules for some mappings. Cluster-scoped kinds are in rules of their own, since a Role cannot grant them.
pub fn rules<'a>(mappings: impl IntoIterator<Item = &'a Mapping>) -> Vec<PolicyRule> {
    let mut verbs: BTreeMap<(bool, String, String), BTreeSet<&str>> = BTreeMap::new();
    for mapping in mappings {
        for (resource, needed) in needs(mapping) {
            let key = (resource.scope == Some(ResourceScope::Cluster), resource.group.clone(), plural(&resource));
            verbs.entry(key).or_default().extend(needed);
        }
    }
    let mut alike: BTreeMap<(bool, String, Vec<String>), Vec<String>> = BTreeMap::new();
    for ((is_cluster_scoped, group, plural), needed) in verbs {
        let ordered = VERBS.into_iter().filter(|verb| needed.contains(verb)).map(str::to_owned).collect();
        alike.entry((is_cluster_scoped, group, ordered)).or_default().push(plural);
    }
    let rule = |((_, group, verbs), resources)| PolicyRule {
        api_groups: Some(vec![group]),
        resources: Some(resources),
        verbs,
        ..PolicyRule::default()
    };
    alike.into_iter().map(rule).collect()
}

/// The rules under the stem of each built-in file, and under `custom` for the rest.
pub fn by_operator(catalog: &Catalog) -> BTreeMap<String, Vec<PolicyRule>> {
    let mut operators: BTreeMap<&str, Vec<&Mapping>> = BTreeMap::new();
    for mapping in catalog.iter() {
        operators.entry(mapping.operator().unwrap_or(CUSTOM)).or_default().push(mapping);
    }
    operators.into_iter().map(|(operator, mappings)| (operator.to_owned(), rules(mappings))).collect()
}

/// The kinds whose plural is not given, each with the one that [`rules`] assumes.
pub fn assumed_plurals(catalog: &Catalog) -> BTreeMap<String, String> {
    let resources = catalog.iter().flat_map(|mapping| needs(mapping)).map(|(resource, _)| resource);
    let unnamed = resources.filter(|resource| resource.plural.is_none());
    unnamed.map(|resource| (resource.group_kind().to_string(), plural(&resource))).collect()
}

/// The resources that a mapping touches, each with its verbs. The chart grants evictions apart from these.
fn needs(mapping: &Mapping) -> Vec<(ResourceKind, &'static [&'static str])> {
    let owner = &mapping.document.owner;
    let mut needs = vec![(owner.clone(), &["get", "list", "watch"][..])];
    needs.extend(mapping.document.through.iter().map(|middle| (middle.clone(), &["list", "watch"][..])));
    let jobs = ResourceKind { kind: "Job".into(), plural: Some("jobs".into()), ..owner.clone() };
    needs.extend(mapping.document.rules.iter().map(|rule| match rule.effect() {
        RuleEffect::Patch(_) => (owner.clone(), &["patch"][..]),
        RuleEffect::Action(RuleAction::RunJob) => (jobs.clone(), &["get", "create"][..]),
        RuleEffect::Action(RuleAction::RecreateJob) => (jobs.clone(), &["create", "patch", "delete"][..]),
        RuleEffect::Action(RuleAction::StampWorkload | RuleAction::Leave | RuleAction::Evict) => {
            (owner.clone(), &[][..])
        }
    }));
    needs
}

fn plural(resource: &ResourceKind) -> String {
    let by_rule = || ApiResource::from_gvk(&GroupVersionKind::gvk(&resource.group, "", &resource.kind)).plural;
    resource.plural.clone().unwrap_or_else(by_rule)
}
