//! The maps that a patch may have to create on its way, and what the schema then misses in them.

use std::ops::Range;

use serde_json::Value;

use crate::config::mapping::path::PathStep;

pub(super) struct Creation<'a> {
    steps: &'a [PathStep],
    /// The schemas of the root and of each step's node.
    trail: &'a [&'a Value],
    /// The depths of the nodes that an object may lack.
    optional: Range<usize>,
}

impl<'a> Creation<'a> {
    /// The first `known` steps are known to exist.
    pub fn new(steps: &'a [PathStep], trail: &'a [&'a Value], known: usize) -> Self {
        let after_lists =
            steps.iter().rposition(|step| !matches!(step, PathStep::Name(_))).map_or(1, |depth| depth + 1);
        let mut certain = known.max(after_lists);
        while certain < steps.len() && required(trail[certain]).any(|field| field == name(steps, certain)) {
            certain += 1;
        }
        Self { steps, trail, optional: certain + 1..trail.len() }
    }

    /// The fields that the schema demands of those maps, each with its map's depth.
    pub fn required_siblings(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let all = self.optional.clone().flat_map(|depth| required(self.trail[depth]).map(move |field| (depth, field)));
        all.filter(|(depth, field)| {
            *field != name(self.steps, *depth) && self.trail[*depth]["properties"][field]["default"].is_null()
        })
    }

    /// The depth of a pod template among them whose spec must have `containers`. An operator in Go that writes such
    /// a resource back sends `containers: null`, which the API server refuses.
    pub fn pod_template(&self) -> Option<usize> {
        self.optional.clone().find(|depth| {
            name(self.steps, *depth) == "metadata"
                && required(&self.trail[*depth]["properties"]["spec"]).any(|field| field == "containers")
        })
    }
}

fn name(steps: &[PathStep], depth: usize) -> &str {
    if let Some(PathStep::Name(name)) = steps.get(depth) { name } else { "" }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}
