//! Who wrote which keys of a source, and when, by its `managedFields`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// An object's `managedFields`. `Fields` is the part of each entry's `fieldsV1` that the reader needs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "Fields: DeserializeOwned + Default")]
pub struct ManagedFields<Fields> {
    creation_timestamp: Option<Timestamp>,
    pub managed_fields: Option<Vec<ManagedEntry<Fields>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "Fields: DeserializeOwned + Default")]
pub struct ManagedEntry<Fields> {
    pub manager: Box<str>,
    pub time: Option<Timestamp>,
    pub fields_v1: Fields,
}

impl<Fields: DeserializeOwned + Default> ManagedFields<Fields> {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole<Metadata> {
            metadata: Metadata,
        }
        Ok(serde_json::from_slice::<Whole<Self>>(json)?.metadata)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Writers(Box<[Writer]>);

#[derive(Clone, Debug)]
struct Writer {
    name: Box<str>,
    /// In whole seconds. Any later write by the same manager advances it, and it is taken before admission.
    date: Option<Timestamp>,
    /// The keys that it owns, sorted.
    keys: Box<[Box<str>]>,
}

impl Writers {
    /// Reads a whole source, or its metadata alone.
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            #[serde(rename = "f:data")]
            data: BTreeMap<String, IgnoredAny>,
            #[serde(rename = "f:binaryData")]
            binary_data: BTreeMap<String, IgnoredAny>,
            /// A server-side apply owns this, and leaves the key in `data` to an earlier manager.
            #[serde(rename = "f:stringData")]
            string_data: BTreeMap<String, IgnoredAny>,
        }
        let metadata = ManagedFields::<Fields>::read(json)?;
        let writer = |ManagedEntry::<Fields> { manager, time, fields_v1: fields }| {
            let owned = [fields.data, fields.binary_data, fields.string_data].into_iter().flatten();
            let mut keys: Box<[Box<str>]> = owned.filter_map(|(key, _)| Some(key.strip_prefix("f:")?.into())).collect();
            keys.sort();
            // A restore from backup brings old dates to a new object.
            Writer { name: manager, date: time.and(time.max(metadata.creation_timestamp)), keys }
        };
        let writers = metadata.managed_fields.into_iter().flatten().map(writer);
        Ok(Self(writers.filter(|writer| !writer.keys.is_empty()).collect()))
    }

    /// `None` for a key that no manager owns.
    pub fn date_of(&self, key: &str) -> Option<Timestamp> {
        let owners = self.0.iter().filter(|writer| writer.keys.binary_search_by(|its| (**its).cmp(key)).is_ok());
        owners.map(|writer| writer.date).max()?
    }

    /// The date of the last write of any key that counts.
    pub fn last_date(&self, counts: impl Fn(&str) -> bool) -> Option<Timestamp> {
        self.0.iter().filter(|writer| writer.keys.iter().any(|key| counts(key))).map(|writer| writer.date).max()?
    }

    /// The manager that last wrote any of these keys, which must be sorted.
    pub fn last_of(&self, keys: &[&str]) -> Option<&str> {
        let owners = self.0.iter().filter(|writer| writer.keys.iter().any(|key| keys.binary_search(&&**key).is_ok()));
        owners.max_by_key(|writer| writer.date).map(|writer| &*writer.name)
    }

    pub fn last(&self) -> Option<&str> {
        self.0.iter().max_by_key(|writer| writer.date).map(|writer| &*writer.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_dated_by_its_own_managers() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let manager = |name, second, fields| json!({"manager": name, "time": at(second), "fieldsV1": fields});
        let managers = [
            manager("backup", 5, json!({"f:data": {".": {}, "f:restored": {}, "f:applied": {}}})),
            manager("apply", 20, json!({"f:stringData": {"f:applied": {}}})),
            manager("other", 30, json!({"f:binaryData": {"f:unused": {}}})),
            manager("label", 40, json!({"f:metadata": {"f:labels": {}}})),
        ];
        let source = json!({"metadata": {"creationTimestamp": at(10), "managedFields": managers}});
        let writers = Writers::read(source.to_string().as_bytes()).unwrap();
        let dates = ["restored", "applied", "unused", "removed"].map(|key| writers.date_of(key));
        assert_eq!(dates, [Some(at(10)), Some(at(20)), Some(at(30)), None]);
        assert_eq!((writers.last_date(|key| key != "unused"), writers.last()), (Some(at(20)), Some("other")));
    }
}
