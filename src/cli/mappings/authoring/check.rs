//! Checks a mapping against the schema of its CRD.

use serde::Serialize;
use serde_json::Value;

use super::creation::Creation;
use crate::config::mapping::{
    Mapping,
    crd::Crd,
    document::ResourceScope,
    path::PathStep,
    place::{Leaf, StampPlace, ValueKind},
    rule::Rule,
    schema::{DeadEnd, follow, member},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conformance {
    Valid,
    /// The schema keeps any field there, so it cannot tell a right path from a wrong one.
    Unknown,
    CrdAbsent,
    Warning,
    /// The API server would drop the value.
    Pruned,
    Invalid,
}

impl Conformance {
    pub fn is_error(self) -> bool {
        matches!(self, Self::Pruned | Self::Invalid)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Unknown => "unknown",
            Self::CrdAbsent => "crd-absent",
            Self::Warning => "warning",
            Self::Pruned => "pruned",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: String,
    pub origin: String,
    pub verdict: Conformance,
    /// Empty for a finding about the whole mapping.
    pub path: String,
    pub message: String,
}

/// Gives one verdict for each rule, and any warnings.
pub fn check(mapping: &Mapping, crd: Option<&Crd>) -> Vec<Finding> {
    let mut checker = Checker { mapping, findings: Vec::new() };
    let group = &mapping.kind().group;
    match crd {
        Some(crd) => checker.against(crd),
        None if !group.contains('.') || &**group == "apps.openshift.io" => {
            checker.add(Conformance::Unknown, "", "the API server has this kind built in, with no CRD");
        }
        None => checker.add(Conformance::CrdAbsent, "", "no CRD has this group and kind"),
    }
    checker.findings
}

struct Checker<'a> {
    mapping: &'a Mapping,
    findings: Vec<Finding>,
}

impl Checker<'_> {
    fn add(&mut self, verdict: Conformance, path: impl ToString, message: impl Into<String>) {
        let (kind, origin) = (self.mapping.kind().to_string(), self.mapping.origin().to_owned());
        self.findings.push(Finding { kind, origin, verdict, path: path.to_string(), message: message.into() });
    }

    fn against(&mut self, crd: &Crd) {
        let document = &self.mapping.document;
        if self.mapping.plural().is_some_and(|plural| plural != crd.plural()) {
            self.add(Conformance::Invalid, "", format!("the CRD's plural is {}; correct `owner.plural`", crd.plural()));
        }
        if document.owner.scope.is_some_and(|scope| (scope == ResourceScope::Cluster) != crd.is_cluster_scoped()) {
            self.add(Conformance::Invalid, "", "the CRD has the other scope; correct `owner.scope`");
        }
        if crd.is_cluster_scoped() && document.namespace.is_none() {
            self.add(Conformance::Warning, "", "a cluster-scoped owner is never patched unless you add `namespace`");
        }
        let Some((version, schema)) = crd.version(self.mapping.pinned_version()) else {
            return self.add(Conformance::Invalid, "", "the CRD does not serve this version; correct `owner.version`");
        };
        if let Some(loss) = crd.loss_through(version) {
            let remedy = match crd.version(None) {
                Some((usual, _)) if usual != version => "remove `owner.version`",
                _ => "serve that version again",
            };
            self.add(Conformance::Invalid, "", format!("{loss}; {remedy}"));
        }
        for rule in &document.rules {
            self.rule(rule, schema);
        }
        // An older operator may simply lack what a condition reads, so that is no error.
        for path in document.object_paths().chain(document.rules.iter().filter_map(|rule| rule.requires.as_ref())) {
            if let Err(DeadEnd::Pruned(cause) | DeadEnd::WrongType(cause)) = follow(schema, path.steps()) {
                self.add(Conformance::Warning, path, format!("never set: {cause}"));
            }
        }
        if self.findings.is_empty() {
            self.add(Conformance::Valid, "", "");
        }
    }

    fn rule(&mut self, rule: &Rule, schema: &Value) {
        let Some(place) = rule.place() else { return };
        let steps = place.path.steps();
        let trail = follow(schema, steps);
        match trail.clone().and_then(|trail| takes_value(trail[steps.len()], place)) {
            Ok(()) => self.add(Conformance::Valid, place, ""),
            Err(DeadEnd::Schemaless) => self.add(Conformance::Unknown, place, "the schema accepts any field here"),
            Err(DeadEnd::Pruned(cause)) => self.add(Conformance::Pruned, place, cause),
            Err(DeadEnd::WrongType(cause)) => self.add(Conformance::Invalid, place, cause),
        }
        if crosses_atomic_list(schema, steps) {
            self.add(
                Conformance::Warning,
                place,
                "in an atomic list: applying the resource again removes our annotation",
            );
        }
        if let Some(seed) = place.seed
            && let Err(DeadEnd::Pruned(cause) | DeadEnd::WrongType(cause)) = follow(schema, seed.path.steps())
        {
            self.add(Conformance::Pruned, &seed.path, cause);
        }
        if let Some(also) = place.also {
            let field = StampPlace { leaf: Leaf::Scalar, ..place };
            match follow(schema, also.steps()).and_then(|trail| takes_value(trail[also.steps().len()], field)) {
                Ok(()) | Err(DeadEnd::Schemaless) => {}
                Err(DeadEnd::Pruned(cause)) => self.add(Conformance::Pruned, also, cause),
                Err(DeadEnd::WrongType(cause)) => self.add(Conformance::Invalid, also, cause),
            }
        }
        if let Ok(trail) = trail {
            self.created_maps(rule, place, &trail);
        }
    }

    /// Warns if a map that the patch creates would lack a field that the schema demands.
    fn created_maps(&mut self, rule: &Rule, place: StampPlace<'_>, trail: &[&Value]) {
        let tested = rule.requires.iter().chain(rule.when.as_ref().map(|condition| &condition.path));
        let own_template = self.mapping.workload().and_then(|shape| shape.template.as_ref());
        let known = tested.chain(own_template).map(|path| path.shared_steps(place.path)).max().unwrap_or(0);
        let creation = Creation::new(place.path.steps(), trail, known);
        let is_seeded = |depth: usize, field: &str| {
            let seeded = place.seed.filter(|seed| seed.path.shared_steps(place.path) == depth);
            seeded.is_some_and(|seed| matches!(&seed.path.steps()[depth], PathStep::Name(name) if name == field))
        };
        if let Some((_, sibling)) = creation.required_siblings().find(|(depth, field)| !is_seeded(*depth, field)) {
            let message = format!("creating this path fails for lack of `{sibling}`; add `requires` for its parent");
            self.add(Conformance::Warning, place, message);
        } else if creation.pod_template().is_some_and(|depth| !is_seeded(depth, "spec")) {
            let message = "this can create a pod template without `spec.containers`. The schema then refuses \
                           the operator's own updates. `seed` it with [], or add `requires` for the template";
            self.add(Conformance::Warning, place, message);
        }
    }
}

fn takes_value(schema: &Value, place: StampPlace<'_>) -> Result<(), DeadEnd> {
    let leaf = match place.leaf {
        Leaf::Scalar => schema,
        Leaf::Key(key) => member(schema, key)?,
        Leaf::StampKey if schema["properties"].is_object() && schema["type"] == "object" => {
            return Err(DeadEnd::Pruned("this has fixed fields and is no map; end the path at its annotations".into()));
        }
        Leaf::StampKey => member(schema, "the stamp")?,
    };
    let (kind, format) = (leaf["type"].as_str(), leaf["format"].as_str());
    let remedy = match (kind, format) {
        (None, _) if leaf["x-kubernetes-int-or-string"] == true => return Ok(()),
        (None, _) => return Err(DeadEnd::Schemaless),
        (Some("string"), Some("date-time")) if place.value != ValueKind::Timestamp => "add `value: timestamp`",
        (Some("string"), _) if leaf["enum"].is_array() => "it takes only listed values, so choose another",
        (Some("string"), _) => return Ok(()),
        (Some("integer" | "number"), _) if place.leaf == Leaf::Scalar => {
            if place.value == ValueKind::Counter {
                return Ok(());
            }
            "add `value: counter`"
        }
        _ => "use `path` for a map of strings, and `field` for a string or a number",
    };
    Err(DeadEnd::WrongType(format!("the value there has type {}; {remedy}", format.or(kind).unwrap_or_default())))
}

fn crosses_atomic_list(schema: &Value, steps: &[PathStep]) -> bool {
    let mut lists = (0..steps.len()).filter(|depth| !matches!(steps[*depth], PathStep::Name(_)));
    lists.any(|depth| match follow(schema, &steps[..depth]) {
        Ok(trail) => trail[depth]["x-kubernetes-list-type"] != "map",
        Err(end) => end == DeadEnd::Schemaless,
    })
}
