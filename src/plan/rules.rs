//! Which rules of the policies are for one workload.

use super::walk::{Chain, ChainEnd};
use crate::{
    config::{
        mapping::WorkloadShape,
        policy::{Policies, PolicyRule},
    },
    index::Object,
    model::Labels,
};

/// A kind that a reload runs again, such as a Job, matches only a rule that spells the kind out.
pub fn matching<'a>(
    policies: &'a Policies,
    workload: &Object,
    shape: &WorkloadShape,
    chain: &Chain<'_>,
) -> Vec<&'a PolicyRule> {
    // Of an owner that cannot be read, the reference still gives the kind and the name.
    let no_labels = Labels::default();
    let unread = match &chain.end {
        ChainEnd::Unseen(owner) | ChainEnd::Failed(owner, _) => Some((owner, &no_labels)),
        ChainEnd::Top | ChainEnd::Waiting(_) => None,
    };
    let read = chain.owners.iter().map(|(owner, _)| *owner).chain([workload]);
    let objects = read.map(|object| (&object.key, &object.labels)).chain(unread);
    let is_for_it = |rule: &&PolicyRule| {
        (!shape.needs_own_opt_in() || rule.names(&workload.key.kind))
            && objects.clone().any(|(key, labels)| rule.matches(&workload.key.namespace, key, labels))
    };
    policies.rules.iter().filter(is_for_it).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        config::annotation::{DELAY, HOLD, WINDOW},
        plan::fixture::{AUTO, Fixture, auto, owner, reference, web},
    };

    const SECRET_AUTO: &str = "secret.reloader.stakater.com/auto";

    fn rules(each: &[Value]) -> Value {
        each.iter().map(|annotations| json!({"annotations": annotations})).collect()
    }

    #[test]
    fn a_policy_opts_in_only_what_says_nothing_itself() {
        let (yes, no) = (|| json!({AUTO: "true"}), || json!({AUTO: "false"}));
        for (name, own, given, expected) in [
            ("a silent workload", json!({}), vec![yes()], "planned"),
            ("the workload's opt-out", no(), vec![yes()], "ignored"),
            ("the workload's opt-in", yes(), vec![no()], "planned"),
            ("an earlier rule's opt-out", json!({}), vec![no(), yes()], "ignored"),
            ("another key of a later rule", json!({}), vec![no(), json!({SECRET_AUTO: "true"})], "planned"),
        ] {
            let fixture = Fixture::of([web(json!({"annotations": own}))]).rules(rules(&given));
            assert!(fixture.outcome().starts_with(expected), "{name}");
        }
        let under_flag = Fixture::of([web(json!({}))]).flag("--auto-reload-all").rules(rules(&[no()]));
        assert!(under_flag.outcome().starts_with("ignored"));
    }

    #[test]
    fn the_first_value_steers_but_holds_windows_and_excludes_add_up() {
        let first = json!({DELAY: "1s", HOLD: "false", WINDOW: "01:00-02:00"});
        let second = json!({DELAY: "2s", HOLD: "true", WINDOW: "01:30-03:00", "secrets.exclude.reloader.stakater.com/reload": "db"});
        let fixture =
            |own| Fixture::of([auto(web(json!({"annotations": own})))]).rules(rules(&[first.clone(), second.clone()]));
        let steering = fixture(json!({WINDOW: "00:00-12:00", HOLD: "false"})).plan().steering;
        assert_eq!((steering.delay.as_secs(), steering.windows.len()), (1, 3));
        assert_eq!(steering.holds[0].short(), "Policy/team#2");
        assert_eq!(fixture(json!({DELAY: "9s"})).plan().steering.delay.as_secs(), 9);
        assert!(!fixture(json!({})).candidate("db").tracking.is_tracked());
    }

    #[test]
    fn one_object_must_pass_every_test_of_a_rule() {
        let fixture = |test: Value| {
            let below = web(json!({"ownerReferences": [reference("Widget")]}));
            Fixture::of([owner("Widget", json!({})), below])
                .rules(json!([{"match": test, "annotations": {AUTO: "true"}}]))
        };
        assert_eq!(fixture(json!({"kind": "Widget", "name": "main"})).outcome(), "planned");
        assert_eq!(fixture(json!({"kind": "Widget", "name": "main"})).forbidden("Widget").outcome(), "planned");
        assert_eq!(fixture(json!({"kind": "Deployment", "name": "web"})).outcome(), "planned");
        assert!(fixture(json!({"kind": "Widget", "name": "web"})).outcome().starts_with("ignored"));
    }
}
