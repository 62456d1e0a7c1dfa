//! What a workload's pods use beyond its template: what a webhook injects, or what an earlier template named.

use crate::index::{Pod, Use};

/// In the order of the sources. A source is required only if every pod requires it, since a webhook may create one
/// for each pod.
pub fn injected<'a>(template: &[Use], pods: impl IntoIterator<Item = &'a Pod>) -> Vec<Use> {
    let mut found: Vec<(Use, usize)> = Vec::new();
    let mut count = 0;
    for pod in pods {
        count += 1;
        for used in pod.uses.iter().filter(|used| !is_within(used, template)) {
            match found.binary_search_by(|(known, _)| known.source.cmp(&used.source)) {
                Ok(at) => {
                    found[at].0.add(used);
                    found[at].1 += 1;
                }
                Err(at) => found.insert(at, (used.clone(), 1)),
            }
        }
    }
    let optional = |used| Use { required: false, required_keys: Default::default(), ..used };
    found.into_iter().map(|(used, pods)| if pods == count { used } else { optional(used) }).collect()
}

fn is_within(used: &Use, template: &[Use]) -> bool {
    let own = template.binary_search_by(|own| own.source.cmp(&used.source)).ok().map(|at| &template[at]);
    own.is_some_and(|own| own.keys == used.keys || used.keys.iter().all(|key| own.keys.covers(key)))
}
