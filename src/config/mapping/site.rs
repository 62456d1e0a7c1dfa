//! The place in one object where a stamp goes, and the patch that puts it there.

use std::{borrow::Cow, sync::Arc, time::Duration};

use jiff::Timestamp;
use json_patch::{
    AddOperation, Patch, PatchOperation, TestOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde_json::{Value, json};

use super::{
    path::PathStep,
    place::{Leaf, Mismatch, Seed, StampPlace, ValueKind},
    variables::{fill_labels, fill_workload},
};
use crate::model::{Labels, is_annotation_key, later};

/// The workload that a rule is sought for.
#[derive(Clone, Copy, Debug)]
pub struct OwnedWorkload<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub labels: &'a Labels,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StampSite {
    id: Arc<str>,
    /// The way from the object's root to the value.
    pointer: PointerBuf,
    /// How many of its steps lead to a map or a list that exists.
    existing: usize,
    /// `None` where a merge patch is safe.
    guards: Option<Box<Guards>>,
    current: Option<Value>,
    value: ValueKind,
    is_scalar: bool,
    has_stamp_key: bool,
}

/// What a JSON Patch must test or add for a stamp in a list, under an optional component or beside another field.
#[derive(Clone, Debug, Default, PartialEq)]
struct Guards {
    /// What made the filters pick these entries; `null` for a field that was absent.
    identity: Vec<(PointerBuf, Value)>,
    required: Option<PointerBuf>,
    /// The first member on the seed's path that is absent once the stamp is written, and what it gets.
    seed: Option<(PointerBuf, Value)>,
    /// The field of the spec that gets the value too.
    also: Option<PointerBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StampPatch {
    Merge(Value),
    Json(Patch),
}

impl StampSite {
    pub(super) fn resolve(
        place: StampPlace<'_>,
        required: Option<PointerBuf>,
        excerpt: &Value,
        workload: &OwnedWorkload<'_>,
        stamp_key: &str,
    ) -> Result<Self, Mismatch> {
        let labels = workload.labels;
        let mut id = place.path.filled(labels)?.into_owned();
        let leaf = match place.leaf {
            Leaf::Scalar => None,
            Leaf::StampKey => Some(Cow::from(stamp_key)),
            Leaf::Key(key) => {
                let key = fill_workload(key, workload.name).map_err(Mismatch::Broken)?;
                if !is_annotation_key(&key) {
                    return Err(Mismatch::Unmet(format!("with the workload's name, {key} is no annotation key")));
                }
                id = format!("{id}['{key}']");
                Some(key)
            }
        };
        let mut site = Self {
            id: id.into(),
            pointer: PointerBuf::new(),
            existing: 0,
            guards: required.map(|at| Guards { required: Some(at), ..Guards::default() }.into()),
            current: None,
            value: place.value,
            is_scalar: place.leaf == Leaf::Scalar,
            has_stamp_key: place.leaf == Leaf::StampKey,
        };
        // `names` collects the steps since the last list entry, which the patch may have to create.
        let (mut node, mut names) = (excerpt, Vec::new());
        for step in place.path.steps() {
            match step {
                PathStep::Name(name) => names.push(fill_labels(name, labels)?),
                _ => node = site.enter_list(node, std::mem::take(&mut names), step, labels)?,
            }
        }
        if let Some(key) = leaf {
            names.push(key);
        }
        site.read_current(node, &names)?;
        site.pointer = site.pointer.concat(&PointerBuf::from_tokens(names.iter().map(|name| &**name)));
        if let Some(seed) = place.seed {
            site.guards.get_or_insert_default().seed = site.absent_seed(seed, excerpt)?;
        }
        if let Some(also) = place.also {
            site.guards.get_or_insert_default().also = also.pointer();
        }
        Ok(site)
    }

    fn absent_seed(&self, seed: &Seed, excerpt: &Value) -> Result<Option<(PointerBuf, Value)>, Mismatch> {
        let names: Vec<String> = seed.path.pointer().iter().flat_map(|pointer| names(pointer)).collect();
        let (mut at, mut node) = (PointerBuf::new(), excerpt);
        for (depth, name) in names.iter().enumerate() {
            if !node.is_object() && !node.is_null() {
                return Err(Mismatch::Broken(format!("in {}, what should hold {name} is not a map", seed.path)));
            }
            at.push_back(name);
            node = &node[name];
            if node.is_null() && !self.pointer.starts_with(&at) {
                return Ok(Some((at, nest(&names[depth + 1..], &seed.value))));
            }
        }
        Ok(None)
    }

    /// Moves on to the one entry that `step` picks in the list that the names lead to.
    fn enter_list<'a>(
        &mut self,
        from: &'a Value,
        names: Vec<Cow<'_, str>>,
        step: &PathStep,
        labels: &Labels,
    ) -> Result<&'a Value, Mismatch> {
        let mut list = from;
        for name in names {
            list = &list[&*name];
            self.pointer.push_back(&*name);
        }
        let picked = step.pick(list, labels)?;
        let [position] = picked[..] else {
            return Err(Mismatch::Broken(format!("{} selects {} list entries instead of one", self.id, picked.len())));
        };
        self.pointer.push_back(position);
        let guards = self.guards.get_or_insert_default();
        if let PathStep::Filter(filter) = step {
            for field in &filter.reads {
                let (mut at, mut node) = (self.pointer.clone(), &list[position]);
                for name in field {
                    if node.is_object() {
                        at.push_back(name);
                        node = &node[name];
                    }
                }
                guards.identity.push((at, node.clone()));
            }
        }
        Ok(&list[position])
    }

    /// Notes the present value and how much of its path exists. It refuses whatever the patch would have to destroy.
    fn read_current(&mut self, from: &Value, names: &[Cow<'_, str>]) -> Result<(), Mismatch> {
        let mut node = from;
        for (depth, name) in (self.pointer.count()..).zip(names) {
            if !node.is_object() {
                return Err(Mismatch::Broken(format!("in {}, what should hold {name} is not a map", self.id)));
            }
            self.existing = depth;
            node = &node[&**name];
            if node.is_null() {
                return Ok(());
            }
        }
        if node.is_object() || node.is_array() {
            return Err(Mismatch::Broken(format!(
                "{} holds a map or a list, which the patch would overwrite",
                self.id
            )));
        }
        self.current = Some(node.clone());
        if self.value == ValueKind::Counter && self.count().is_none() {
            return Err(Mismatch::Broken(format!("{} is a counter but holds no whole number", self.id)));
        }
        Ok(())
    }

    fn count(&self) -> Option<i64> {
        self.current.as_ref().and_then(|now| now.as_i64().or_else(|| now.as_str()?.parse().ok()))
    }

    /// The path with its variables filled in, and a fixed key. It stays the same when a list is reordered.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// [`Self::id`], to be kept without copying the text.
    pub fn shared_id(&self) -> Arc<str> {
        self.id.clone()
    }

    pub fn current(&self) -> Option<&Value> {
        self.current.as_ref()
    }

    /// Whether this is a map that takes a random value under the default key.
    pub fn is_stamp_annotation(&self) -> bool {
        self.has_stamp_key && self.value == ValueKind::Stamp
    }

    /// Whether the operator removes the value once it has acted on it.
    pub fn is_flag(&self) -> bool {
        self.value == ValueKind::Flag
    }

    pub fn next_value(&self, random: &str, now: Timestamp) -> Value {
        match self.value {
            ValueKind::Stamp => random.into(),
            // Argo Rollouts restarts only pods that are dated earlier, so this second would spare its own pods.
            ValueKind::Timestamp => {
                later(now, Duration::from_secs(1)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
            }
            ValueKind::Flag => "true".into(),
            ValueKind::Counter => {
                let next = self.count().unwrap_or(0).checked_add(1).unwrap_or(1);
                let is_text = !self.is_scalar || self.current.as_ref().is_some_and(Value::is_string);
                if is_text { next.to_string().into() } else { next.into() }
            }
        }
    }

    /// The value for a restart by hand. It names the stamp that it replaces, so that the controller sees no revert in it.
    pub fn successor(&self, random: &str, now: Timestamp) -> Value {
        let replaced = self.current.as_ref().and_then(|current| current.as_str()?.rsplit('.').next());
        match replaced {
            Some(replaced) if self.value == ValueKind::Stamp => format!("{random}.{replaced}").into(),
            _ => self.next_value(random, now),
        }
    }

    /// Whether it holds this stamp, or a successor of it.
    pub fn holds(&self, stamp: &Value) -> bool {
        let Some(current) = &self.current else { return false };
        current == stamp
            || match self.value {
                ValueKind::Stamp => current.as_str().and_then(|text| text.rsplit('.').next()) == stamp.as_str(),
                ValueKind::Timestamp => current.as_str() > stamp.as_str(),
                ValueKind::Counter => self.count() > stamp.as_i64().or_else(|| stamp.as_str()?.parse().ok()),
                ValueKind::Flag => false,
            }
    }

    /// The patch that writes `value`. The API server answers 422 if the object is no longer what it was made for.
    pub fn patch(&self, uid: &str, resource_version: &str, value: &Value) -> StampPatch {
        let names: Vec<String> = names(&self.pointer).collect();
        let Some(guards) = &self.guards else {
            let mut patch = nest(&names, value);
            patch["metadata"]["uid"] = uid.into();
            return StampPatch::Merge(patch);
        };
        let test = |path, value| PatchOperation::Test(TestOperation { path, value });
        let mut operations = vec![test(PointerBuf::from_tokens(["metadata", "uid"]), uid.into())];
        operations.extend(guards.identity.iter().map(|(at, value)| test(at.clone(), value.clone())));

        let parent = PointerBuf::from_tokens(&names[..self.existing]);
        // `add` fails where its parent has gone, which guards whatever is required on the way there.
        if guards.required.as_ref().is_some_and(|required| !parent.starts_with(required)) {
            operations.push(test(PointerBuf::from_tokens(["metadata", "resourceVersion"]), resource_version.into()));
        }
        let path = parent.with_trailing_token(&names[self.existing]);
        let created = &names[self.existing + 1..];
        if !created.is_empty() {
            // To the API server an absent member equals null, so a map that appeared meanwhile is not overwritten.
            operations.push(test(path.clone(), Value::Null));
        }
        operations.push(PatchOperation::Add(AddOperation { path, value: nest(created, value) }));
        if let Some((path, value)) = guards.seed.clone() {
            operations.extend([test(path.clone(), Value::Null), PatchOperation::Add(AddOperation { path, value })]);
        }
        if let Some(path) = guards.also.clone() {
            operations.push(PatchOperation::Add(AddOperation { path, value: value.clone() }));
        }
        StampPatch::Json(Patch(operations))
    }

    /// Whether owning the field would harm the user: in a list or a seed it makes their next server-side apply
    /// conflict, and under an optional component it keeps that component alive.
    pub fn must_disown(&self) -> bool {
        self.guards.is_some()
    }
}

fn names(pointer: &Pointer) -> impl Iterator<Item = String> {
    pointer.tokens().map(|name| name.decoded().into())
}

fn nest(names: &[String], value: &Value) -> Value {
    names.iter().rev().fold(value.clone(), |inner, name| json!({ name: inner }))
}
