//! The certificate that stale pods still hold, and the guard against reloading onto a bad one.

use jiff::Timestamp;

use super::{context::TargetContext, hold::Hold, workload::WorkloadState};
use crate::{
    index::{CERTIFICATE_KEY, Certificate, Fit},
    ledger::OldCertificate,
    model::Reason,
    settings::Certificates,
};

/// A pod holds what its source held before the first write that touched it. Drops what no stale pod holds.
pub(super) fn judge(state: &mut WorkloadState<'_>) {
    let mut certificates = std::mem::take(&mut state.entry.certificates);
    if state.pods.is_some() {
        let pods = state.listed_pods();
        for certificate in &mut certificates {
            certificate.pods.fix(pods, None);
        }
        let mut is_held = vec![false; certificates.len()];
        for pod in pods.iter().filter(|_| !certificates.is_empty()) {
            let is_stale = state.is_suspect_of_change(pod) || state.is_suspect_of_reload(pod);
            for (at, certificate) in certificates.iter().enumerate() {
                let holds = |its: &OldCertificate| its.source == certificate.source && its.pods.contains(pod);
                is_held[at] |= is_stale && certificates.iter().position(holds) == Some(at)
                    || state.unproven_by(pod).any(|source| *source == certificate.source);
            }
        }
        certificates =
            certificates.into_iter().zip(is_held).filter_map(|(it, is_held)| is_held.then_some(it)).collect();
    }
    state.entry.certificates = if state.entry.needs_pods() { certificates } else { Vec::new() };
}

/// A certificate that the pods hold already is no reason to keep another change from them.
pub(super) fn guard(context: TargetContext<'_, '_>) -> Option<Hold> {
    let facts = context.facts;
    let members = facts.members.iter().filter(|_| facts.settings.certificates == Certificates::Guard);
    let mut sources = members.flat_map(|member| member.sources.iter().map(move |source| (member, source)));
    sources.find_map(|(member, (candidate, reading))| {
        let (content, source) = (reading.content()?, &candidate.source);
        let is_used = candidate.verdict.is_tracked() && candidate.keys.covers(CERTIFICATE_KEY) && !source.is_foreign();
        let (flaw, cured) = flaw(content.certificate.filter(|_| is_used)?, facts.now)?;
        if !member.awaits(source, content) || context.resumption(source).is_some() {
            return None;
        }
        let remedy = if cured == Timestamp::MAX { "Correct it" } else { "The reload goes ahead then" };
        let message = format!("The certificate in {source} {flaw}. {remedy}. {}", context.how_to_resume(source));
        Some(Hold::until(cured, Reason::InvalidCertificate, message))
    })
}

/// What is wrong with it, and when time alone cures that.
fn flaw(certificate: Certificate, now: Timestamp) -> Option<(String, Timestamp)> {
    Some(match certificate {
        Certificate::Unparsable => ("cannot be parsed".into(), Timestamp::MAX),
        Certificate::Parsed { key: Fit::Differs, .. } => ("does not fit its key, tls.key".into(), Timestamp::MAX),
        Certificate::Parsed { expires, .. } if expires < now => (format!("expired at {expires}"), Timestamp::MAX),
        Certificate::Parsed { starts, .. } if starts > now => (format!("is not yet valid, until {starts}"), starts),
        Certificate::Parsed { .. } => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_which_flaw_it_is() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let valid = |key| Certificate::Parsed { starts: at(10), expires: at(20), key };
        for (name, certificate, now, expected) in [
            ("from its first second", valid(Fit::Fits), 10, None),
            ("to its last, with a key that cannot be checked", valid(Fit::Unchecked), 20, None),
            ("too early", valid(Fit::Fits), 9, Some(("is not yet valid", at(10)))),
            ("too late", valid(Fit::Fits), 21, Some(("expired", Timestamp::MAX))),
            ("time does not cure another key", valid(Fit::Differs), 9, Some(("does not fit", Timestamp::MAX))),
            ("garbage", Certificate::Unparsable, 15, Some(("cannot be parsed", Timestamp::MAX))),
        ] {
            let found = flaw(certificate, at(now));
            assert_eq!(found.as_ref().map(|(_, cured)| *cured), expected.map(|(_, cured)| cured), "{name}");
            assert!(found.zip(expected).is_none_or(|((text, _), (start, _))| text.starts_with(start)), "{name}");
        }
    }
}
