//! What a target's state was decided on, in a form that anyone who can list metadata can check.

use std::collections::BTreeSet;

use sha1::{Digest, Sha1};

use crate::{
    index::Index,
    model::{ObjectKey, SourceKey, SourceRef},
    plan::{CandidateSource, Outcome, Tracking},
};

/// The sources that a workload's state rests on. The skipped ones count too, since an edit can make one tracked.
pub fn candidates(outcome: Option<&Outcome>) -> impl Iterator<Item = &CandidateSource> {
    let all = if let Some(Outcome::Planned(plan)) = outcome { &plan.candidates[..] } else { &[] };
    all.iter().filter(|candidate| candidate.tracking != Tracking::Unwatched)
}

/// Hashes the workloads' UIDs and the sources' resource versions, and no data. A workload's own version is left out,
/// because it moves with each pod that comes or goes. Released reports hold this hash, so it must not change.
pub fn hash(index: &Index, workloads: &[&ObjectKey], sources: &BTreeSet<SourceRef>) -> String {
    let mut hash = Sha1::new();
    for workload in workloads {
        hash.update(format!("{}\n", index.object(workload).map_or("", |object| &object.uid)));
    }
    if let Some(first) = workloads.first() {
        for source in sources.iter().filter(|source| !source.is_foreign()) {
            let source = source.within(&first.namespace);
            hash.update(format!("{source} {:?}\n", index.source(&source).map(|found| found.version)));
        }
    }
    short(hash)
}

/// The same for the sources that other namespaces share with a target. Most readers cannot check those, so they have
/// a hash of their own. Nothing of a source that is not shared goes into it.
pub fn shared_hash(versions: impl Iterator<Item = (SourceKey, Option<u64>)>) -> String {
    let mut hash = Sha1::new();
    for (source, version) in versions {
        hash.update(format!("{source} {version:?}\n"));
    }
    short(hash)
}

/// A hash of the annotations that concern us, for each of these objects that can be seen. An edit of them can make
/// another source count.
pub fn annotation_hashes<'a>(index: &Index, objects: impl Iterator<Item = &'a ObjectKey>) -> BTreeSet<String> {
    let mut hashes = BTreeSet::new();
    for object in objects.filter_map(|key| index.object(key)) {
        let mut hash = Sha1::new_with_prefix(object.uid.as_bytes());
        for (key, value) in object.annotations.iter() {
            hash.update(format!("\n{key} {} {value}", value.len()));
        }
        hashes.insert(short(hash));
    }
    hashes
}

fn short(hash: Sha1) -> String {
    hash.finalize().iter().take(10).map(|byte| format!("{byte:02x}")).collect()
}
