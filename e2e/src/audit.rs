//! The API server's own record of who asked for what.

use std::path::Path;

use serde_json::{Value, json};

use crate::objects::text;

/// One request. A watch is recorded when it starts.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub verb: String,
    /// The plural, with any subresource: `deployments`, `pods/eviction`. Empty for discovery.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

/// Records everyone but the cluster's own parts and the scenario itself.
pub(crate) fn policy() -> Value {
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
        {"level": "None", "userGroups": ["system:masters"]},
        {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
        {"level": "Metadata"},
    ]})
}

pub(crate) fn read(log: &Path, user: &str) -> Vec<Request> {
    let log = std::fs::read_to_string(log).expect("read the audit log");
    let needle = format!(r#""username":"{user}""#);
    // The last line may be half written.
    let entries = log.lines().filter(|line| line.contains(&needle)).filter_map(|line| serde_json::from_str(line).ok());
    entries.map(|entry| parse(&entry)).collect()
}

fn parse(entry: &Value) -> Request {
    let object = &entry["objectRef"];
    let resource =
        [&object["resource"], &object["subresource"]].iter().filter_map(|part| part.as_str()).collect::<Vec<_>>();
    Request {
        user: text(&entry["user"]["username"]).into(),
        verb: text(&entry["verb"]).into(),
        resource: resource.join("/"),
        namespace: text(&object["namespace"]).into(),
        name: text(&object["name"]).into(),
        uri: text(&entry["requestURI"]).into(),
        code: entry["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
    }
}
