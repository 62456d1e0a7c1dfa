//! What a Helm release's revisions say of the data that a pod started with, where only dates raise a doubt.

use jiff::Timestamp;

use crate::{
    config::annotation::KeySet,
    index::{Content, HelmRevision, HelmStatus, Pod},
    model::{Digests, ObjectKey, SourceRef},
};

/// The newest revisions of a release, oldest first, with none missing in between.
#[derive(Clone, Debug, Default)]
pub struct HelmHistory(pub Vec<HelmRevision>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartedWith {
    PresentData,
    OldData,
    Unknown,
}

/// A source as one workload uses it.
pub struct HelmQuestion<'a> {
    pub source: &'a SourceRef,
    pub content: &'a Content,
    /// Those that count.
    pub keys: &'a KeySet,
    /// The workload, if all its pods were made from its present template.
    pub rolled_out: Option<&'a ObjectKey>,
}

impl HelmHistory {
    pub fn judge(&self, question: &HelmQuestion<'_>, pod: &Pod) -> StartedWith {
        let present = &question.content.data_version.digests;
        let is_same = |revision: &HelmRevision| {
            let digests: &Digests = revision.sources.get(question.source)?;
            Some(!digests.differing(present).any(|key| question.keys.covers(key)))
        };
        let Some(newest) = self.0.last() else { return StartedWith::Unknown };
        let keys: Vec<&str> = present.iter().map(|(key, _)| key).filter(|key| question.keys.covers(key)).collect();
        // Helm's history is no history of a source that someone else has written.
        let is_helms = question.content.date_of(&keys).is_some_and(|written| written <= newest.updated);
        if !is_helms || is_same(newest) != Some(true) {
            return StartedWith::Unknown;
        }
        let Some(earliest) = self.applied_before(pod).max(self.made_template(question.rolled_out, pod)) else {
            return StartedWith::Unknown;
        };
        // A kubelet's date clears no pod, but a container that may have started late is not known to be stale.
        let started = pod.starts(Some(question.source)).latest;
        let had_begun = |revision: &&HelmRevision| revision.began <= pod.created || Some(revision.began) < started;
        let since = &self.0[earliest..];
        if since.iter().all(|revision| is_same(revision) == Some(true)) {
            StartedWith::PresentData
        } else if since.iter().take_while(had_begun).all(|revision| is_same(revision) == Some(false)) {
            StartedWith::OldData
        } else {
            StartedWith::Unknown
        }
    }

    /// The position of the last revision that was wholly applied when the pod was created.
    fn applied_before(&self, pod: &Pod) -> Option<usize> {
        (0..self.0.len()).rfind(|&at| {
            let is_install = self.0[at].number == 1 && self.0[at].began <= pod.created;
            is_install || self.ended(at).is_some_and(|ended| ended < pod.created)
        })
    }

    /// Helm ends a revision by marking it as deployed, and the one before as superseded.
    fn ended(&self, at: usize) -> Option<Timestamp> {
        let revision = &self.0[at];
        match (revision.status, self.0[..at].last()) {
            (HelmStatus::Partial, _) => None,
            (HelmStatus::Deployed, _) => Some(revision.updated),
            (_, Some(before)) if before.status == HelmStatus::Superseded && before.updated >= revision.began => {
                Some(before.updated)
            }
            (HelmStatus::Superseded, _) => self.0.get(at + 1).map(|next| next.began),
        }
    }

    /// The position of the revision that brought the pod's template. Helm applies the sources before the workloads.
    fn made_template(&self, rolled_out: Option<&ObjectKey>, pod: &Pod) -> Option<usize> {
        if pod.terminating {
            return None;
        }
        let workload = rolled_out?;
        let template = |at: usize| self.0[at].templates.get(workload);
        let at = (1..self.0.len()).rfind(|&at| template(at) != template(at - 1))?;
        let is_applied = self.0[at..].iter().any(|revision| revision.status != HelmStatus::Partial);
        (is_applied && template(at).is_some() && self.0[at].began <= pod.created).then_some(at)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{StartedWith::*, *};
    use crate::{
        index::{Container, Start},
        model::{Digest, GroupKind, Key},
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn content(value: &str, written: i64) -> Content {
        let fields = json!([{"time": at(written), "fieldsV1": {"f:data": {"f:k": {}}}}]);
        let json = json!({"metadata": {"managedFields": fields}, "data": {"k": value}});
        Content::read(json.to_string().as_bytes(), &Key::new(b"key")).unwrap()
    }

    /// Revision N begins at second N00, and takes ten. Each is a value, then `+` for a new template or `!` for a failure.
    fn history(revisions: &str, source: &SourceRef, workload: &ObjectKey) -> HelmHistory {
        let (words, mut template) = (Vec::from_iter(revisions.split(' ')), 0);
        let mut history = HelmHistory::default();
        for (number, word) in (1..).zip(&words).filter(|(_, word)| **word != "pruned") {
            template += usize::from(word.ends_with('+'));
            let successor = (1..).zip(&words).skip(number as usize).find(|(_, word)| !word.ends_with('!'));
            let (status, last) = match successor {
                _ if word.ends_with('!') => (HelmStatus::Partial, number),
                Some((successor, _)) => (HelmStatus::Superseded, successor),
                None => (HelmStatus::Deployed, number),
            };
            history.0.push(HelmRevision {
                number: number as u64,
                status,
                began: at(number * 100),
                updated: at(last * 100 + 10),
                sources: [(source.clone(), content(&word[..1], 0).data_version.digests.clone())].into(),
                templates: [(workload.clone(), Digest::of(&template.to_string()))].into(),
            });
        }
        history
    }

    #[test]
    fn a_pod_is_judged_by_every_revision_that_it_can_have_started_on() {
        let source = "Secret/db".parse().unwrap();
        let workload = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web");
        for (case, revisions, present, written, created, started, expected) in [
            ("a label", "a a", "a", 200, 100, 101, PresentData),
            ("a new value", "a b", "b", 200, 100, 101, OldData),
            ("a new value, then a label", "a b b", "b", 300, 150, 151, OldData),
            ("replaced in between", "a b b", "b", 300, 211, 212, PresentData),
            ("created while the value was applied", "a b b", "b", 300, 205, 206, Unknown),
            ("the same, by a checksum", "a b+ b", "b", 300, 200, 201, PresentData),
            ("a checksum, and then none", "a b+ c", "c", 300, 200, 201, OldData),
            ("a container restarted later", "a b", "b", 200, 100, 250, Unknown),
            ("on a value that was rolled back", "a b a", "a", 300, 250, 251, OldData),
            ("from before a value that was rolled back", "a b a", "a", 300, 100, 101, Unknown),
            ("after an upgrade that failed", "a b! b", "b", 300, 250, 251, Unknown),
            ("older than the history", "pruned a a", "a", 300, 150, 151, Unknown),
            ("older than the release", "a a", "a", 200, 50, 51, Unknown),
            ("someone else wrote another value", "a a", "b", 205, 100, 101, Unknown),
            ("someone else wrote, and put it back", "a a", "a", 400, 100, 101, Unknown),
        ] {
            let containers = [Container::new(Some(at(started)), 0)].into();
            let pod = Pod { created: at(created), start: Start::Running, containers, ..Pod::default() };
            let (content, keys) = (&content(present, written), &KeySet::all());
            let question = HelmQuestion { source: &source, content, keys, rolled_out: Some(&workload) };
            assert_eq!(history(revisions, &source, &workload).judge(&question, &pod), expected, "{case}");
        }
    }
}
