//! Which object takes a workload's stamp, and by what means its pods get replaced.

use super::{
    annotations::{OptIn, Steering},
    cluster::Cluster,
    outcome::{Outcome, RestartMethod},
    walk::Chain,
};
use crate::{
    config::{
        annotation::Strategy,
        mapping::{Action, LocateError, Mapping, OwnedWorkload, RuleAction},
        policy::PolicyRule,
        settings::{ReloadStrategy, Url},
    },
    index::{Object, WatchHealth},
    model::{ObjectKey, Reason, Status},
};

pub struct TargetObject<'a> {
    pub object: &'a Object,
    mapping: &'a Mapping,
    workload: &'a Object,
    action: Result<Action, LocateError>,
}

impl<'a> TargetObject<'a> {
    /// The topmost mapped owner, unless there is none or its rule passes the stamp on to the workload.
    pub fn of(
        cluster: &Cluster<'_>,
        workload: &'a Object,
        own: &'a Mapping,
        chain: &Chain<'a>,
    ) -> Result<Self, Outcome> {
        let below = OwnedWorkload { kind: &workload.key.kind.kind, name: &workload.key.name, labels: &workload.labels };
        let at = |(object, mapping): (&'a Object, &'a Mapping)| {
            let action = mapping.locate(&object.excerpt(), &below, &cluster.settings.reloads.stamp_key);
            Self { object, mapping, workload, action }
        };
        let owner =
            chain.target().map(at).filter(|owner| owner.action != Ok(Action::Instead(RuleAction::StampWorkload)));
        match owner.unwrap_or_else(|| at((workload, own))) {
            Self { action: Ok(Action::Instead(RuleAction::Leave)), .. } => {
                Err(Outcome::Ignored("its mapping leaves restarts to the operator"))
            }
            target => Ok(target),
        }
    }

    /// Under a cluster-scoped owner, keeps only the opt-ins that it carries, or has from a rule that names its kind.
    pub fn check_trust(&self, rules: &[&PolicyRule], opt_ins: &mut Vec<OptIn>) -> Result<(), Status> {
        let (key, namespace) = (&self.object.key, &self.workload.key.namespace);
        let annotated_objects = || rules.iter().filter(|rule| rule.names(&key.kind)).map(|rule| &rule.key).chain([key]);
        let is_its_own =
            |opt_in: &OptIn| annotated_objects().any(|annotated| opt_in.object.as_ref() == Some(annotated));
        let refusal = if !key.namespace.is_empty() {
            return Ok(());
        } else if !opt_ins.iter().any(is_its_own) {
            "so it must carry the opt-in itself; move the annotation there".into()
        } else if !self.mapping.confirms_namespace(&self.object.excerpt(), namespace) {
            format!("and its mapping does not confirm that it runs pods in {namespace}")
        } else {
            opt_ins.retain(is_its_own);
            return Ok(());
        };
        Err(Status::new(Reason::UntrustedOwner, format!("{} is cluster-scoped, {refusal}", key.short())))
    }

    pub fn method(self, cluster: &Cluster<'_>, steering: &Steering) -> Result<RestartMethod, Status> {
        let settings = cluster.settings;
        let uses_variable = settings.reloads.reload_strategy == ReloadStrategy::EnvVars;
        match self.action {
            _ if Url::reveal(&settings.alerts.webhook_url).is_some() => Ok(RestartMethod::Webhook),
            // Neither of these strategies patches anything, so neither needs a rule.
            _ if steering.strategy == Strategy::Notify => Ok(RestartMethod::Notify),
            Ok(Action::Instead(RuleAction::RunJob)) => Ok(RestartMethod::RunJob),
            Ok(Action::Instead(RuleAction::RecreateJob)) => Ok(RestartMethod::RecreateJob),
            _ if steering.strategy == Strategy::Evict => Ok(RestartMethod::Evict),
            Ok(Action::Instead(RuleAction::Evict)) => Ok(RestartMethod::Evict),
            Ok(Action::Patch(site)) => Ok(match self.mapping.workload().and_then(|shape| shape.template_pointer()) {
                Some(pointer) if uses_variable && site.is_stamp_annotation() => RestartMethod::Variable(pointer),
                _ => RestartMethod::Patch(site),
            }),
            Ok(Action::Instead(RuleAction::StampWorkload | RuleAction::Leave)) => {
                unreachable!("neither is a target's action")
            }
            Err(error) => Err(Status::new(Reason::NoRule, format!("{}: {error}", self.workload.key.short()))),
        }
    }
}

/// The first paused one of the workload's owners, itself and the related objects.
pub fn paused<'a>(
    cluster: &Cluster<'a>,
    workload: &'a Object,
    chain: &Chain<'a>,
    related: &[ObjectKey],
) -> Result<Option<ObjectKey>, Outcome> {
    let is_known =
        |key: &ObjectKey| cluster.index.health(&key.kind, &key.namespace).is_some_and(WatchHealth::is_settled);
    if !related.iter().all(is_known) {
        return Err(Outcome::Waiting(None));
    }
    let above = chain.owners.iter().map(|(owner, _)| *owner).chain([workload]);
    let mut all = above.chain(related.iter().filter_map(|key| cluster.index.object(key)));
    Ok(all.find(|object| object.paused).map(|object| object.key.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::plan::fixture::{AUTO, Fixture, auto, owner, reference, web};

    const TEMPLATE: &str = "Deployment/web spec.template.metadata.annotations";

    fn under(kind: &str, spec: Value, metadata: Value) -> Fixture {
        let mut below = web(metadata);
        below["metadata"]["ownerReferences"] = json!([reference(kind)]);
        Fixture::of([auto(owner(kind, spec)), below])
    }

    #[test]
    fn the_stamp_goes_where_the_operator_keeps_it() {
        let alone =
            |strategy| Fixture::of([auto(web(json!({"annotations": {"operator-reloader.io/strategy": strategy}})))]);
        let labelled = |key: &str, value| json!({"labels": {key: value}});
        let (component, istio) = ("app.kubernetes.io/component", labelled("gateway.istio.io/managed", "istio"));
        let infrastructure = json!({"infrastructure": {"annotations": {"a": "b"}}});
        let evicting = json!({"annotations": {"operator-reloader.io/strategy": "evict"}});
        for (name, fixture, expected) in [
            ("no owner", alone("stamp"), TEMPLATE),
            ("a variable", alone("stamp").flag("--reload-strategy=env-vars"), "Deployment/web env"),
            ("eviction", alone("evict"), "Deployment/web eviction"),
            ("notification", alone("notify"), "Deployment/web none"),
            ("a webhook", alone("evict").flag("--webhook-url=http://127.0.0.1/"), "Deployment/web webhook"),
            ("an unmapped owner", under("Widget", json!({}), json!({})), TEMPLATE),
            ("a mapped owner", under("VMAgent", json!({}), json!({})), "VMAgent/main spec.podMetadata.annotations"),
            ("no rule", under("VMCluster", json!({}), json!({})), "VMCluster/main NoRule"),
            ("eviction needs no rule", under("VMCluster", json!({}), evicting), "VMCluster/main eviction"),
            (
                "a component",
                under("ArgoCD", json!({}), labelled(component, "server")),
                "ArgoCD/main spec.server.annotations",
            ),
            ("a component with no path", under("ArgoCD", json!({}), labelled(component, "controller")), TEMPLATE),
            ("left to the operator", under("Canary", json!({}), json!({})), "ignored: its mapping leaves"),
            ("a Gateway", under("Gateway", json!({}), json!({})), "Gateway/main spec.infrastructure.annotations"),
            ("Istio without the map", under("Gateway", json!({}), istio.clone()), "Gateway/main metadata.annotations"),
            ("Istio with the map", under("Gateway", infrastructure, istio), "Gateway/main spec.infrastructure"),
        ] {
            assert!(fixture.target().starts_with(expected), "{name}: {}", fixture.target());
        }
    }

    #[test]
    fn a_pause_above_or_beside_the_workload_holds_it() {
        let pool = |paused| {
            let (mut kafka, mut pool) = (owner("Kafka", json!({})), auto(owner("KafkaNodePool", json!({}))));
            kafka["metadata"]["annotations"] = json!({"strimzi.io/pause-reconciliation": paused});
            pool["metadata"]["labels"] = json!({"strimzi.io/cluster": "main"});
            Fixture::of([kafka, pool, web(json!({"ownerReferences": [reference("KafkaNodePool")]}))])
        };
        for (name, fixture, expected) in [
            ("a paused owner", under("VMAgent", json!({"paused": true}), json!({})), Some("VMAgent/main")),
            ("an owner that runs", under("VMAgent", json!({"paused": false}), json!({})), None),
            ("the paused Kafka of a pool", pool("true"), Some("Kafka/main")),
            ("a Kafka that runs", pool("false"), None),
            ("Kafkas forbidden", pool("true").forbidden("Kafka"), None),
        ] {
            assert_eq!(fixture.plan().paused.map(|key| key.short()).as_deref(), expected, "{name}");
        }
        assert_eq!(pool("true").unlisted("Kafka").outcome(), "waiting");
    }

    #[test]
    fn a_cluster_scoped_owner_is_patched_only_on_its_own_word() {
        let below = || web(json!({"ownerReferences": [reference("EventTailer")]}));
        let tailer = |namespace| {
            let mut tailer = owner("EventTailer", json!({"controlNamespace": namespace}));
            tailer["metadata"]["namespace"] = "".into();
            tailer
        };
        for (name, objects, expected) in [
            ("its own opt-in and namespace", [auto(tailer("shop")), below()], "EventTailer/main spec."),
            ("the workload's opt-in", [tailer("shop"), auto(below())], "EventTailer/main UntrustedOwner"),
            ("another namespace", [auto(tailer("logs")), below()], "EventTailer/main UntrustedOwner"),
        ] {
            assert!(Fixture::of(objects).target().starts_with(expected), "{name}");
        }
        for (kind, expected) in [("EventTailer", "EventTailer/main spec."), ("*", "EventTailer/main UntrustedOwner")] {
            let rules = json!([{"match": {"kind": kind}, "annotations": {AUTO: "true"}}]);
            assert!(Fixture::of([tailer("shop"), below()]).rules(rules).target().starts_with(expected), "{kind}");
        }
    }
}
