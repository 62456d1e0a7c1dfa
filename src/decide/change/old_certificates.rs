//! The certificates that stale pods still hold.

use crate::{decide::workload::WorkloadState, ledger::OldCertificate};

/// A pod holds what its source held before the first write that touched it. Drops what no stale pod holds.
pub fn judge(state: &mut WorkloadState<'_>) {
    let mut certificates = std::mem::take(&mut state.entry.certificates);
    if state.pods.is_some() && !certificates.is_empty() {
        let pods = state.listed_pods();
        for certificate in &mut certificates {
            certificate.pods.fix(pods, None);
        }
        let mut is_held = vec![false; certificates.len()];
        for pod in pods {
            let is_stale = state.is_suspect_of_change(pod) || state.is_suspect_of_reload(pod);
            for (at, certificate) in certificates.iter().enumerate() {
                let holds = |its: &OldCertificate| its.source == certificate.source && its.pods.contains(pod);
                is_held[at] |= is_stale && certificates.iter().position(holds) == Some(at)
                    || state.outdated_by_cache(pod).any(|source| *source == certificate.source);
            }
        }
        certificates =
            certificates.into_iter().zip(is_held).filter_map(|(it, is_held)| is_held.then_some(it)).collect();
    }
    state.entry.certificates = if state.entry.needs_pods() { certificates } else { Vec::new() };
}
