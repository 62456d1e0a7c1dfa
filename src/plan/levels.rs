//! Whose annotations count for a workload.

use std::borrow::Cow;

use super::{
    annotations::Level,
    cluster::Cluster,
    past::Past,
    walk::{Chain, ChainEnd},
};
use crate::{
    config::{
        annotation::{Annotations, STAGE},
        mapping::Mapping,
    },
    index::{Object, TemplateAt, namespace_kind},
    model::ObjectKey,
};

/// What cannot be read is unknown, not absent: a lost right lifts no hold and ends no opt-in.
pub fn unreadable<'a>(
    cluster: &Cluster<'a>,
    object: &'a Object,
    chain: &Chain<'a>,
    past: &Past<'a>,
) -> impl Iterator<Item = Level<'a>> + use<'a> {
    let (index, is_cut_short) = (cluster.index, matches!(chain.end, ChainEnd::Unseen(_)));
    let is_refused = move |key: &ObjectKey| {
        index.health(&key.kind, &object.key.namespace).is_some_and(|health| health.is_forbidden())
    };
    let lacks_owners = matches!(chain.end, ChainEnd::Failed(..))
        || is_cut_short && chain.unmapped().is_some_and(|owner| is_refused(&owner));
    let is_unread = move |key: &ObjectKey| {
        if key.kind == namespace_kind() { is_refused(key) } else { lacks_owners && index.object(key).is_none() }
    };
    let unread = past.annotations.iter().filter(move |(key, _)| is_unread(key));
    unread.map(|(key, annotations)| Level::on(key, annotations))
}

/// The annotations to keep for when they cannot be read: those of the levels that the controller can work without, and
/// of an owner with a stage, which other targets go on waiting for.
pub fn remember<'a>(
    cluster: &Cluster<'_>,
    workload: &ObjectKey,
    levels: impl Iterator<Item = &'a Level<'a>>,
) -> Vec<(ObjectKey, Annotations)> {
    let is_staged = |level: &Level<'_>| level.object != workload && level.annotations.get(STAGE).is_some();
    let optional = levels.filter(|level| !cluster.catalog.requires(&level.object.kind) || is_staged(level));
    let annotated = optional.filter(|level| level.annotations.iter().next().is_some());
    annotated.map(|level| (level.object.clone(), level.annotations.clone())).collect()
}

/// The annotations of one level, less the leftovers.
pub struct Readable<'a> {
    object: &'a ObjectKey,
    is_template: bool,
    annotations: Cow<'a, Annotations>,
}

impl Readable<'_> {
    pub fn level(&self) -> Level<'_> {
        Level { object: self.object, is_template: self.is_template, annotations: &self.annotations }
    }
}

/// Where annotations are read, in order of precedence.
pub fn readable<'a>(cluster: &Cluster<'_>, workload: &'a Object, chain: &Chain<'a>) -> Vec<Readable<'a>> {
    let read = |object: &'a Object, is_template, all: &'a Annotations, above: &[(&Object, Option<&Mapping>)]| {
        let copies = object.copies.as_ref().map(|it| if is_template { &it.in_template } else { &it.in_metadata });
        // What an owner still has in its own metadata counts on its own level.
        let is_leftover = |key: &str| {
            copies.is_some_and(|copies| copies.get(key).is_some())
                && above.iter().any(|(_, mapping)| mapping.is_some_and(Mapping::leaves_copies))
                && !above.iter().filter_map(|(owner, _)| owner.copies.as_ref()).any(|its| its.passes_down(key))
        };
        let annotations = if all.iter().any(|(key, _)| is_leftover(key)) {
            Cow::Owned(Annotations::keep(all.iter().filter(|(key, _)| !is_leftover(key)), &cluster.settings.keys))
        } else {
            Cow::Borrowed(all)
        };
        Readable { object: &object.key, is_template, annotations }
    };
    let mut levels = Vec::new();
    for (position, (owner, mapping)) in chain.owners.iter().enumerate().rev() {
        // Anyone can forge a reference to a cluster-scoped object, so only a mapping makes one count.
        if mapping.is_some() || !owner.key.namespace.is_empty() {
            levels.push(read(owner, false, &owner.annotations, &chain.owners[position + 1..]));
        }
    }
    if chain.owners.iter().all(|(_, mapping)| mapping.is_none_or(Mapping::workload_annotations_count)) {
        levels.push(read(workload, false, &workload.annotations, &chain.owners));
    }
    if let Some(TemplateAt::Own(template)) = workload.workload.as_ref().map(|workload| &workload.template) {
        levels.push(read(workload, true, &template.annotations, &chain.owners));
    }
    levels
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::plan::fixture::{AUTO, Fixture, owner, reference, web};

    /// With these annotations on an owner of this kind, on its workload and on the pod template.
    fn fixture(kind: &str, [on_owner, on_workload, on_template]: [Value; 3]) -> Fixture {
        let (mut above, mut below) = (owner(kind, json!({})), web(json!({"annotations": on_workload})));
        above["metadata"]["annotations"] = on_owner;
        below["metadata"]["ownerReferences"] = json!([reference(kind)]);
        below["spec"]["template"]["metadata"] = json!({"annotations": on_template});
        Fixture::of([above, below])
    }

    #[test]
    fn the_topmost_level_with_an_opt_in_key_decides() {
        let (yes, no, silent) = (|| json!({AUTO: "true"}), || json!({AUTO: "false"}), || json!({}));
        for (name, kind, annotations, expected) in [
            ("the owner", "VMAgent", [yes(), no(), silent()], "planned"),
            ("an unmapped owner", "Widget", [yes(), silent(), silent()], "planned"),
            ("the owner's opt-out", "VMAgent", [no(), yes(), silent()], "ignored"),
            ("the workload", "VMAgent", [silent(), yes(), no()], "planned"),
            ("the workload's opt-out", "VMAgent", [silent(), no(), yes()], "ignored"),
            ("the template", "VMAgent", [silent(), silent(), yes()], "planned"),
            ("a workload whose annotations do not count", "Prometheus", [silent(), yes(), silent()], "ignored"),
        ] {
            assert!(fixture(kind, annotations).outcome().starts_with(expected), "{name}");
        }
    }

    #[test]
    fn a_copy_counts_only_while_the_owner_passes_it_down() {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{AUTO}"): {}}}});
        let (on_workload, on_template) = (fields.clone(), json!({"f:spec": {"f:template": fields}}));
        let passed_down = json!({"podAnnotations": {AUTO: "true"}});
        let collector = "OpenTelemetryCollector";
        for (name, kind, spec, writers, fields, expected) in [
            ("left on the workload", collector, json!({}), &["operator"][..], &on_workload, "ignored"),
            ("left on the template", collector, json!({}), &["operator"], &on_template, "ignored"),
            ("still in the owner's spec", collector, passed_down, &["operator"], &on_template, "planned"),
            ("a person's", collector, json!({}), &["kubectl"], &on_workload, "planned"),
            ("a person's, on the template", collector, json!({}), &["kubectl"], &on_template, "planned"),
            ("a person's too", collector, json!({}), &["operator", "kubectl"], &on_workload, "planned"),
            ("nobody's", collector, json!({}), &[], &on_workload, "planned"),
            ("an operator that removes its copies", "VMAgent", json!({}), &["operator"], &on_workload, "planned"),
        ] {
            let creator = json!({"manager": "operator", "fieldsV1": {"f:metadata": {"f:ownerReferences": {}}}});
            let written = writers.iter().map(|manager| json!({"manager": manager, "fieldsV1": fields}));
            let managed: Vec<Value> = written.chain([creator]).collect();
            let mut below = web(json!({"ownerReferences": [reference(kind)], "managedFields": managed}));
            let annotated = if *fields == on_workload { &mut below } else { &mut below["spec"]["template"] };
            annotated["metadata"]["annotations"] = json!({AUTO: "true"});
            assert!(Fixture::of([owner(kind, spec), below]).outcome().starts_with(expected), "{name}");
        }
    }

    #[test]
    fn the_topmost_value_steers_but_a_hold_anywhere_holds() {
        let set = |key: &str, value: &str| json!({format!("operator-reloader.io/{key}"): value});
        for (name, [on_owner, on_workload], expected) in [
            ("nothing", [json!({}), json!({})], (7, false, false)),
            ("two delays", [set("delay", "1s"), set("delay", "2s")], (1, false, false)),
            ("an invalid delay", [set("delay", "soon"), set("delay", "2s")], (7, false, false)),
            ("a hold below its opposite", [set("hold", "false"), set("hold", "True")], (7, true, false)),
            ("an invalid hold", [json!({}), set("hold", "maybe")], (7, false, true)),
            ("an invalid window", [set("window", "later"), json!({})], (7, false, true)),
            ("an invalid hot-reload", [set("hot-reload", "yes please"), json!({})], (7, false, false)),
        ] {
            let steering =
                fixture("VMAgent", [on_owner, on_workload, json!({AUTO: "true"})]).flag("--delay=7s").plan().steering;
            assert_eq!(
                (steering.delay.as_secs(), !steering.holds.is_empty(), steering.unsafe_value.is_some()),
                expected,
                "{name}"
            );
        }
    }
}
