//! ConfigMaps and Secrets, dated as the API server dates them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::object::Meta;

pub const SOURCES: [(&str, &str); 3] = [("Secret", "tls"), ("ConfigMap", "app"), ("ConfigMap", "extra")];
/// Each key, and the field manager that writes it.
const WRITERS: [(&str, &str); 2] = [("a", "user"), ("b", "robot")];
/// A pod that starts with this value never becomes ready.
pub const POISON: u32 = 0;

/// A container that starts with this value exits, again and again, until it can read another.
pub const CRASHING: u32 = 9999;

pub type Data = BTreeMap<&'static str, u32>;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Reference {
    pub source: usize,
    pub key: Option<&'static str>,
    pub optional: bool,
}

#[derive(Clone, Default)]
pub struct Source {
    pub meta: Meta,
    /// `None` while it is deleted.
    pub data: Option<Data>,
    pub immutable: bool,
    /// When each key's manager last set anything.
    dates: BTreeMap<&'static str, Timestamp>,
}

impl Reference {
    /// What a container gets from a source with this data.
    pub fn take(self, data: Option<&Data>) -> Option<Data> {
        let data = data?;
        self.key.map_or(Some(data.clone()), |key| Some(Data::from([(key, *data.get(key)?)])))
    }

    /// The list of a container that it goes in, and the item.
    pub fn json(self) -> (&'static str, Value) {
        let (kind, name) = SOURCES[self.source];
        let kind = if kind == "Secret" { "secret" } else { "configMap" };
        let named = json!({"name": name, "key": self.key, "optional": self.optional});
        match self.key {
            Some(_) => ("env", json!({"valueFrom": {format!("{kind}KeyRef"): named}})),
            None => ("envFrom", json!({format!("{kind}Ref"): named})),
        }
    }
}

impl Source {
    /// A manager's date advances when it sets a value, and not when it removes one. Equal data stands for a new label,
    /// which advances the date of whoever wrote it.
    pub fn write(&mut self, data: Data, date: Timestamp) {
        let old = self.data.take().unwrap_or_default();
        let is_written = |key: &&str| if data == old { *key == "a" } else { data.get(key) != old.get(key) };
        self.dates.extend(data.keys().copied().filter(is_written).map(|key| (key, date)));
        self.data = Some(data);
    }

    pub fn json(&self, name: &str) -> Value {
        // Four digits are valid Base64.
        let data: BTreeMap<_, _> =
            self.data.iter().flatten().map(|(key, value)| (*key, format!("{value:04}"))).collect();
        let managers = WRITERS.iter().filter(|(key, _)| data.contains_key(key)).map(|(key, manager)| {
            let fields = json!({"f:data": {".": {}, format!("f:{key}"): {}}});
            json!({"manager": manager, "operation": "Update", "time": self.dates[key], "fieldsV1": fields})
        });
        let mut metadata = self.meta.json(name);
        metadata["managedFields"] = managers.collect();
        json!({"metadata": metadata, "data": data, "immutable": self.immutable})
    }
}
