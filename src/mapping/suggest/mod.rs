//! Finds where a kind is likely to take pod annotations, and writes a mapping for it. The catalog is not consulted.

mod candidate;
mod evidence;
mod text;

use candidate::Candidate;
pub use evidence::Evidence;

use super::crd::Crd;

pub struct Suggestion<'a> {
    crd: &'a Crd,
    evidence: &'a [Evidence],
    /// Best first; never empty.
    candidates: Vec<Candidate>,
}

impl<'a> Suggestion<'a> {
    /// `None` if neither the schema nor the evidence shows a place.
    pub fn new(crd: &'a Crd, evidence: &'a [Evidence]) -> Option<Self> {
        let mut candidates = crd.version(None).map(|(_, schema)| candidate::in_schema(schema)).unwrap_or_default();
        for seen in evidence.iter().flat_map(Evidence::copied_maps) {
            match candidates.iter_mut().find(|candidate| candidate.covers(&seen)) {
                Some(candidate) => candidate.is_seen = true,
                None => candidates.extend(Candidate::seen(seen)),
            }
        }
        candidates.sort_by_key(|candidate| std::cmp::Reverse((candidate.is_seen, candidate.score)));
        (!candidates.is_empty()).then_some(Self { crd, evidence, candidates })
    }
}
