//! What live objects show about an operator.

use serde_json::{Map, Value};

use super::candidate::FieldStep;

/// Fields by which the entries of a list are commonly told apart.
const ENTRY_KEYS: [&str; 3] = ["name", "component", "id"];

/// An object of the kind, with the workloads that it owns.
#[derive(Clone, Debug)]
pub struct LiveExample {
    pub owner: Value,
    pub workloads: Vec<Value>,
}

impl LiveExample {
    /// The maps of the owner that turn up whole in the annotations of a pod template.
    pub(super) fn copied_maps(&self) -> Vec<Vec<FieldStep>> {
        let name = |name: &str| FieldStep::Name(name.into());
        let mut found = Vec::new();
        self.walk(&self.owner["metadata"]["annotations"], &mut vec![name("metadata"), name("annotations")], &mut found);
        self.walk(&self.owner["spec"], &mut vec![name("spec")], &mut found);
        found
    }

    fn walk(&self, node: &Value, parts: &mut Vec<FieldStep>, found: &mut Vec<Vec<FieldStep>>) {
        if node.as_object().is_some_and(|map| self.reaches_pods(map)) {
            found.push(parts.clone());
            return;
        }
        let members =
            node.as_object().into_iter().flatten().map(|(name, child)| (FieldStep::Name(name.clone()), child));
        let entries = node.as_array().into_iter().flatten().map(|child| (FieldStep::Entry, child));
        for (part, child) in members.chain(entries) {
            parts.push(part);
            self.walk(child, parts, found);
            parts.pop();
        }
    }

    fn reaches_pods(&self, map: &Map<String, Value>) -> bool {
        // Operators that copy annotations leave kubectl's out.
        let own: Vec<_> = map.iter().filter(|(key, _)| !key.starts_with("kubectl.kubernetes.io/")).collect();
        let mut templates =
            self.workloads.iter().map(|workload| &workload["spec"]["template"]["metadata"]["annotations"]);
        !own.is_empty() && templates.any(|pods| own.iter().all(|(key, value)| pods.get(key) == Some(value)))
    }

    /// The key of a workload's label that has this value.
    pub(super) fn label_with(&self, value: &str) -> Option<&str> {
        let mut labels =
            self.workloads.iter().filter_map(|workload| workload["metadata"]["labels"].as_object()).flatten();
        labels.find(|(_, found)| *found == value).map(|(key, _)| key.as_str())
    }

    /// For the list at `parts`: the field that tells its entries apart, and the label that repeats it on workloads.
    pub(super) fn list_link(&self, parts: &[FieldStep]) -> Option<(&'static str, &str)> {
        let list = parts.iter().fold(&self.owner, |node, part| match part {
            FieldStep::Name(name) => &node[name],
            FieldStep::Entry | FieldStep::Key => &node[0],
        });
        let entries = list.as_array()?;
        let label = |field: &str| entries.iter().find_map(|entry| self.label_with(entry[field].as_str()?));
        ENTRY_KEYS.into_iter().find_map(|field| Some((field, label(field)?)))
    }
}
