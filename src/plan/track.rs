//! Which of a workload's sources count, and which of their keys.

use std::collections::BTreeMap;

use super::{
    annotations::OptIn,
    budget::{Limit, Usage},
    cluster::Cluster,
    operator::Operator,
    past::Past,
    source_use::{CandidateSource, Consumed, Tracking},
};
use crate::{
    config::{
        annotation::{KeyFilter, KeySet, SourcePattern},
        mapping::UsedSource,
        settings::{Selector, Track},
    },
    index::{Object, Use},
    model::{Labels, SourceRef},
};

pub struct Tracker<'a> {
    pub cluster: &'a Cluster<'a>,
    pub workload: &'a Object,
    pub operator: &'a Operator<'a>,
    pub opt_ins: &'a [OptIn],
    pub filter: &'a KeyFilter,
    pub hot_reload: bool,
}

/// How the pods get at a source.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Through the environment or a `subPath`, or in a way that no pod spec shows.
    Once,
    File,
    /// As a file that only a webhook adds.
    InjectedFile,
}

impl Access {
    fn to<'a>(self, source: &'a SourceRef, labels: &'a Labels) -> UsedSource<'a> {
        UsedSource { kind: source.kind, name: &source.name, labels, is_read_once: self == Self::Once }
    }
}

impl Tracker<'_> {
    /// In the order of their sources. Stops as soon as the workload is past a limit.
    pub fn candidates(
        &self,
        template: &[Use],
        past: &Past<'_>,
        usage: &mut Usage,
    ) -> Result<Vec<CandidateSource>, Limit> {
        let uses = self.uses(template, past.injected);
        let mut all = self.named(&uses, usage)?;
        let earlier = past.uses.keys().map(|source| (source, None));
        let used = earlier.chain(uses.iter().map(|used| (&used.source, Some(used))));
        // Only an annotation names a shared source, whatever a stored record says that the pods use.
        all.extend(used.filter(|(source, _)| !source.is_foreign()).map(|(source, used)| (source.clone(), used)));
        usage.reach(Limit::Sources, all.len())?;
        usage.add(Limit::Matching, self.filter.steps().saturating_mul(all.len()))?;
        let mut candidates = Vec::with_capacity(all.len());
        for (source, used) in all {
            // Which keys make a difference would tell what keys a source in another namespace has.
            let filtered = if source.is_foreign() { None } else { self.filter.of(&source.name) };
            if let Some(keys) = &filtered {
                usage.add(Limit::Keys, keys.size())?;
                usage.reach(Limit::Stars, keys.stars())?;
            }
            candidates.push(self.candidate(source, used, filtered, template, past));
        }
        Ok(candidates)
    }

    /// The sources that the `reload` lists name or match, each still without its use.
    fn named<'u>(&self, uses: &'u [Use], usage: &mut Usage) -> Result<BTreeMap<SourceRef, Option<&'u Use>>, Limit> {
        let namespace = &self.workload.key.namespace;
        let mut named = BTreeMap::new();
        usage.within_limits()?;
        for opt_in in self.opt_ins {
            let spelt = opt_in.names.iter().filter_map(SourcePattern::name);
            named.extend(spelt.map(|name| (SourceRef::new(opt_in.kind, name), None)));
            named.extend(opt_in.foreign.iter().map(|foreign| (foreign.source.seen_from(namespace), None)));
            let open: Vec<&SourcePattern> = opt_in.names.iter().filter(|pattern| pattern.is_open()).collect();
            if open.is_empty() {
                continue;
            }
            let existing = self.cluster.index.source_names(namespace, opt_in.kind);
            // The sources that the pods use are matched too, whether or not they exist.
            let used = uses.iter().map(|used| &used.source).filter(|source| source.kind == opt_in.kind);
            for name in existing.chain(used.map(|source| &*source.name)) {
                usage.add(Limit::Matching, open.iter().map(|pattern| pattern.steps(name)).sum())?;
                usage.reach(Limit::Sources, named.len())?;
                if open.iter().any(|pattern| pattern.matches(name)) {
                    named.insert(SourceRef::new(opt_in.kind, name), None);
                }
            }
        }
        Ok(named)
    }

    /// What the template uses, together with what is injected.
    fn uses(&self, template: &[Use], injected: &[Use]) -> Vec<Use> {
        let mut uses = template.to_vec();
        for used in injected {
            match template.binary_search_by(|own| own.source.cmp(&used.source)) {
                Ok(at) if self.counts_injected(used) => uses[at].add(used),
                Ok(_) => {}
                Err(_) => uses.push(used.clone()),
            }
        }
        uses
    }

    /// An injected file is normally reread by the sidecar that came with it. Bare pods have no template to differ from.
    fn counts_injected(&self, used: &Use) -> bool {
        used.is_read_once || self.workload.workload.as_ref().is_some_and(|workload| workload.has_bare_pods())
    }

    /// `filtered` has the keys that the `keys` annotation gives the source.
    fn candidate(
        &self,
        source: SourceRef,
        used: Option<&Use>,
        filtered: Option<KeySet>,
        template: &[Use],
        past: &Past<'_>,
    ) -> CandidateSource {
        let is_in = |uses: &[Use]| uses.binary_search_by(|used| used.source.cmp(&source)).is_ok();
        let is_injected = is_in(past.injected);
        let access = match used {
            Some(used) if is_injected && !is_in(template) && !self.counts_injected(used) => Access::InjectedFile,
            Some(used) if !used.is_read_once => Access::File,
            _ => Access::Once,
        };
        let tracking = self.tracking(&source, access);
        let consumed = Consumed::of(used, past.uses.get(&source));
        let by_key = self.cluster.settings.reloads.track == Track::Keys && tracking != Tracking::Named;
        let keys = match (filtered, consumed.keys()) {
            _ if !tracking.is_read() => KeySet::default(),
            (Some(filtered), _) => filtered,
            (None, Some(consumed)) if by_key => consumed.clone(),
            (None, _) => KeySet::all(),
        };
        let found = self.cluster.index.source(&source.within(&self.workload.key.namespace));
        let existing_keys_only = tracking != Tracking::Named
            && found.is_some_and(|found| self.operator.tracks_existing_keys_only(&access.to(&source, &found.labels)));
        CandidateSource {
            source,
            tracking,
            consumed,
            is_injected,
            keys,
            existing_keys_only,
            required: used.is_some_and(|used| used.required),
            required_keys: used.map(|used| used.required_keys.clone()).unwrap_or_default(),
        }
    }

    /// A missing source gets the benefit of the doubt, so that its record is there when it returns.
    fn tracking(&self, source: &SourceRef, access: Access) -> Tracking {
        let (scope, keys) = (&self.cluster.settings.scope, &self.cluster.settings.keys);
        if !scope.watches(source.kind) {
            return Tracking::Unwatched;
        }
        let Some(opt_in) = self.opt_ins.iter().find(|opt_in| opt_in.kind == source.kind) else {
            return Tracking::NotOptedIn;
        };
        let key = source.within(&self.workload.key.namespace);
        let foreign = opt_in.foreign.iter().find(|foreign| foreign.source == key);
        if let Some(refusal) = foreign.and_then(|it| it.refusal(self.cluster, &self.workload.key.namespace)) {
            return refusal;
        }
        let found = self.cluster.index.source(&key);
        let no_labels = Labels::default();
        let used = access.to(source, found.map_or(&no_labels, |found| &found.labels));
        if self.operator.has_retired_workload() {
            Tracking::Retired
        } else if opt_in.excluded.contains(&*source.name) {
            Tracking::Excluded
        } else if found.is_some_and(|found| found.labels.mark_our_state()) {
            Tracking::Ours
        } else if found.is_some_and(|found| found.is_marked(&keys.ignore_annotation)) {
            Tracking::Ignored
        } else if found.is_some_and(|found| !Selector::all_match(&scope.resource_label_selector, &found.labels)) {
            Tracking::NotSelected
        } else if foreign.is_some() || opt_in.names_source(source) {
            Tracking::Named
        } else if !opt_in.auto && !opt_in.search {
            Tracking::NotOptedIn
        } else if access == Access::InjectedFile {
            Tracking::InjectedFile
        } else if found.is_some_and(|found| self.operator.looks_after(found, &used)) {
            Tracking::Generated
        } else if opt_in.auto {
            if self.operator.hot_reloads(&used) {
                if self.hot_reload { Tracking::HotReloaded } else { Tracking::Reloadable }
            } else if found.is_some_and(|found| self.operator.owns_unmapped(found)) {
                Tracking::Owned
            } else {
                Tracking::Auto
            }
        } else if found.is_none_or(|found| found.is_marked(&keys.search_match_annotation)) {
            Tracking::Search
        } else {
            Tracking::Unmatched
        }
    }
}

impl OptIn {
    pub fn names_source(&self, source: &SourceRef) -> bool {
        self.kind == source.kind
            && !source.is_foreign()
            && self.names.iter().any(|pattern| pattern.matches(&source.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::plan::fixture::{AUTO, Fixture, auto, owner, reference, secret, using, web};
    use crate::plan::source_use::Tracking::*;

    const RELOAD: &str = "secret.reloader.stakater.com/reload";

    #[test]
    fn annotations_and_flags_decide_whether_a_source_counts() {
        let fixture =
            |annotations, source| Fixture::of([web(json!({"annotations": annotations})), secret("db", source)]);
        let (all, search, plain) =
            (|| json!({AUTO: "true"}), || json!({"reloader.stakater.com/search": "true"}), || json!({}));
        let marked = |word: &str| json!({"annotations": {format!("reloader.stakater.com/{word}"): "true"}});
        let ours =
            json!({"labels": {"app.kubernetes.io/name": "operator-reloader", "app.kubernetes.io/component": "key"}});
        for (name, fixture, expected) in [
            ("auto", fixture(all(), plain()), Auto),
            ("auto, and it is missing", Fixture::of([auto(web(plain()))]), Auto),
            ("by name", fixture(json!({RELOAD: "db"}), plain()), Named),
            ("by pattern", fixture(json!({RELOAD: "d.*"}), plain()), Named),
            ("another name", fixture(json!({RELOAD: "tls"}), plain()), NotOptedIn),
            ("another kind", fixture(json!({"configmap.reloader.stakater.com/auto": "true"}), plain()), NotOptedIn),
            ("search and match", fixture(search(), marked("match")), Search),
            ("search alone", fixture(search(), plain()), Unmatched),
            (
                "excluded",
                fixture(json!({RELOAD: "db", "secrets.exclude.reloader.stakater.com/reload": "db"}), plain()),
                Excluded,
            ),
            ("ignored though named", fixture(json!({RELOAD: "db"}), marked("ignore")), Ignored),
            ("outside the selector", fixture(all(), plain()).flag("--resource-label-selector=a=b"), NotSelected),
            ("an unwatched kind", fixture(all(), plain()).flag("--resources-to-ignore=secrets"), Unwatched),
            ("our own key", fixture(all(), ours), Ours),
        ] {
            assert_eq!(fixture.candidate("db").tracking, expected, "{name}");
        }
    }

    #[test]
    fn only_consumed_keys_count_unless_more_is_asked_for() {
        let one_key = json!({"env": [{"valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]});
        let fixture =
            |annotations| Fixture::of([using(web(json!({"annotations": annotations})), "db", one_key.clone())]);
        for (name, fixture, expected) in [
            ("auto", fixture(json!({AUTO: "true"})), "a"),
            ("whole objects", fixture(json!({AUTO: "true"})).flag("--track=object"), "*"),
            ("by name", fixture(json!({RELOAD: "db"})), "*"),
            ("a key filter", fixture(json!({AUTO: "true", "operator-reloader.io/keys": "db/b*"})), "b*"),
        ] {
            assert_eq!(fixture.candidate("db").keys.iter().collect::<Vec<_>>(), [expected], "{name}");
        }
    }

    #[test]
    fn the_mapping_says_what_the_operator_looks_after() {
        let mount = |sub_path: &str| json!({"volumeMounts": [{"name": "v", "subPath": sub_path}]});
        let (file, env) = (|| mount(""), || json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
        let (hot, cold) = (|| json!({"operator-reloader.io/hot-reload": "true"}), || json!({}));
        let mut hot_and_named = hot();
        hot_and_named[RELOAD] = "db".into();
        let (thanos, percona) = ("thanos-ruler-main-config", "internal-main-users");
        let cases: [(&str, &str, &str, bool, Value, Value, _); 16] = [
            ("owned", "VMAgent", "db", true, file(), cold(), Generated),
            ("owned, in the environment", "VMAgent", "db", true, env(), cold(), Generated),
            ("owned and named", "VMAgent", "db", true, file(), json!({RELOAD: "db"}), Named),
            ("owned by an unmapped owner", "Widget", "db", true, file(), cold(), Owned),
            ("beside an unmapped owner", "Widget", "db", false, file(), cold(), Auto),
            ("ignored by name", "PerconaServerMongoDB", percona, false, file(), cold(), Generated),
            ("tracked by name", "ThanosRuler", thanos, true, file(), cold(), Auto),
            ("tracked for its subPath", "Prometheus", "db", true, mount("a"), cold(), Auto),
            ("tracked for the environment", "DatadogAgent", "db", true, env(), cold(), Auto),
            ("reloaded, without the annotation", "Alertmanager", "db", false, file(), cold(), Reloadable),
            ("reloaded", "Alertmanager", "db", false, file(), hot(), HotReloaded),
            ("reloaded but named", "Alertmanager", "db", false, file(), hot_and_named, Named),
            ("reloaded but in the environment", "Alertmanager", "db", false, env(), hot(), Auto),
            ("reloaded but under a subPath", "Alertmanager", "db", false, mount("a"), hot(), Auto),
            ("not in the owner's list", "Alertmanager", "other", false, file(), hot(), Auto),
            ("a list that no sidecar watches", "Prometheus", "db", false, file(), hot(), Auto),
        ];
        for (name, kind, source, is_owned, container, annotations, expected) in cases {
            let mut above = owner(kind, json!({"secrets": ["db"]}));
            above["metadata"]["annotations"] = annotations;
            let owned = || json!({"ownerReferences": [reference(kind)]});
            let source_metadata = if is_owned { owned() } else { json!({}) };
            let fixture =
                Fixture::of([auto(above), using(web(owned()), source, container), secret(source, source_metadata)]);
            assert_eq!(fixture.candidate(source).tracking, expected, "{name}");
        }
    }

    #[test]
    fn only_the_current_revision_counts() {
        for (name, current, expected) in [
            ("current", json!("two"), Auto),
            ("retired", json!("three"), Retired),
            ("no status yet", Value::Null, Auto),
        ] {
            let mut configuration = auto(owner("Configuration", json!({"template": {}})));
            configuration["status"] = json!({"latestCreatedRevisionName": current});
            let labels = json!({"serving.knative.dev/revision": "two"});
            let below = web(json!({"labels": labels, "ownerReferences": [reference("Configuration")]}));
            assert_eq!(Fixture::of([configuration, below]).candidate("db").tracking, expected, "{name}");
        }
    }
}
