//! Which Services a pod addresses, as far as its spec and its sources show.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::template::{containers, each};
use crate::model::SourceKind;

/// Searches text for the names of one namespace's Services. It keeps none of that text.
pub struct HostSearch<'a> {
    namespace: &'a str,
    /// The label selector of each Service that has one, by the Service's name.
    selectors: BTreeMap<String, String>,
    found: BTreeSet<String>,
}

impl<'a> HostSearch<'a> {
    pub fn new(namespace: &'a str) -> Self {
        Self { namespace, selectors: BTreeMap::new(), found: BTreeSet::new() }
    }

    pub fn add_service(&mut self, service: &Value) {
        let labels = service["spec"]["selector"].as_object().into_iter().flatten();
        let terms: Vec<String> = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect();
        if let Some(name) = service["metadata"]["name"].as_str()
            && !terms.is_empty()
        {
            self.selectors.insert(name.into(), terms.join(","));
        }
    }

    pub fn has_services(&self) -> bool {
        !self.selectors.is_empty()
    }

    /// Searches the containers' commands, arguments and environment.
    pub fn search_pod(&mut self, pod: &Value) {
        for container in containers(&pod["spec"]) {
            let variables = each(&container["env"]).map(|variable| &variable["value"]);
            for text in each(&container["command"]).chain(each(&container["args"])).chain(variables) {
                self.search(text.as_str().unwrap_or_default());
            }
        }
    }

    pub fn search_source(&mut self, kind: SourceKind, source: &Value) {
        for value in source["data"].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str()) {
            if kind == SourceKind::Secret {
                self.search(&String::from_utf8_lossy(&BASE64_STANDARD.decode(value).unwrap_or_default()));
            } else {
                self.search(value);
            }
        }
    }

    /// A host is `SERVICE` or `POD.SERVICE`, either of which the namespace may follow.
    fn search(&mut self, text: &str) {
        let text = text.to_ascii_lowercase();
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)) {
            let labels: Vec<&str> = word.split_terminator('.').take(3).collect();
            for (position, label) in labels.iter().enumerate().take(2) {
                let is_here = labels.get(position + 1).is_none_or(|next| *next == self.namespace);
                if is_here && let Some(selector) = self.selectors.get(*label) {
                    self.found.insert(selector.clone());
                }
            }
        }
    }

    /// The label selectors of the Services that were named.
    pub fn selectors(self) -> Vec<String> {
        self.found.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_counts_only_as_a_whole_host() {
        for (text, expected) in [
            ("cache", true),
            ("redis://:pass@Cache:6379/0", true),
            ("--host=cache.shop.svc.cluster.local.", true),
            ("a:1,cache-0.cache.shop:2", true),
            ("cache.other.svc", false),
            ("cache.example.com", false),
            ("my-cache", false),
            ("CACHE_SIZE=3", false),
        ] {
            let secret = json!({"data": {"url": BASE64_STANDARD.encode(text)}});
            let searches: [&dyn Fn(&mut HostSearch<'_>); 3] = [
                &|search| search.search_pod(&json!({"spec": {"containers": [{"args": [text]}]}})),
                &|search| search.search_pod(&json!({"spec": {"containers": [{"env": [{"value": text}]}]}})),
                &|search| search.search_source(SourceKind::Secret, &secret),
            ];
            for run in searches {
                let mut search = HostSearch::new("shop");
                search.add_service(&json!({"metadata": {"name": "cache"}, "spec": {"selector": {"app": "c"}}}));
                run(&mut search);
                assert_eq!(search.selectors() == ["app=c"], expected, "{text}");
            }
        }
    }
}
