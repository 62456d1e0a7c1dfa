//! Pod templates.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use super::source::Reference;

pub const STAMP: &str = "operator-reloader.io/stamp";
/// A pod with this image never starts.
pub const BROKEN_IMAGE: u32 = 0;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Template {
    pub image: u32,
    pub references: Vec<Reference>,
    pub stamp: Option<String>,
}

impl Template {
    pub fn name(&self) -> String {
        format!("{:08x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(self) as u32)
    }

    pub fn json(&self, workload: &str) -> Value {
        let mut container = json!({"name": "app", "image": format!("app:{}", self.image), "env": [], "envFrom": []});
        for (list, item) in self.references.iter().map(|reference| reference.json()) {
            container[list].as_array_mut().unwrap().push(item);
        }
        // Later images may lack a probe, which makes a canary take longer.
        if self.image <= 1 || self.image.is_multiple_of(2) {
            container["readinessProbe"] = json!({"tcpSocket": {"port": 80}});
        }
        let metadata = json!({"labels": {"app": workload}, "annotations": annotations(self.stamp.as_deref())});
        json!({"metadata": metadata, "spec": {"containers": [container]}})
    }
}

pub fn annotations(stamp: Option<&str>) -> Value {
    stamp.map_or(json!({}), |stamp| json!({STAMP: stamp}))
}
