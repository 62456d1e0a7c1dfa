//! The guard against reloading onto a bad certificate.

use jiff::Timestamp;

use super::Wait;
use crate::{
    config::settings::Certificates,
    decide::context::TargetContext,
    index::{CERTIFICATE_KEY, Certificate, KeyFit},
    model::Reason,
};

/// A certificate that the pods hold already is no reason to keep another change from them.
pub fn guard(context: TargetContext<'_, '_>) -> Option<Wait> {
    let facts = context.facts;
    if facts.settings.certificates != Certificates::Guard {
        return None;
    }
    let mut sources = facts.members.iter().flat_map(|member| member.sources.iter().map(move |source| (member, source)));
    sources.find_map(|(member, (candidate, reading))| {
        let (content, source) = (reading.content()?, &candidate.source);
        let is_used = candidate.tracking.is_tracked() && candidate.keys.covers(CERTIFICATE_KEY) && !source.is_foreign();
        if !is_used {
            return None;
        }
        let (flaw, cured) = flaw(content.certificate?, facts.now)?;
        if !member.awaits(source, content) || context.resumption(source).is_some() {
            return None;
        }
        let message =
            |remedy| format!("The certificate in {source} {flaw}. {remedy}. {}", context.how_to_resume(source));
        Some(match cured {
            Some(time) => Wait::until(time, Reason::InvalidCertificate, message("The reload goes ahead then")),
            None => Wait::new(Reason::InvalidCertificate, message("Correct it")),
        })
    })
}

/// What is wrong with the certificate, and when time alone cures that, if it does.
fn flaw(certificate: Certificate, now: Timestamp) -> Option<(String, Option<Timestamp>)> {
    Some(match certificate {
        Certificate::Unparsable => ("cannot be parsed".into(), None),
        Certificate::Parsed { key: KeyFit::Differs, .. } => ("does not fit its key, tls.key".into(), None),
        Certificate::Parsed { expires, .. } if expires < now => (format!("expired at {expires}"), None),
        Certificate::Parsed { starts, .. } if starts > now => {
            (format!("is not yet valid, until {starts}"), Some(starts))
        }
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
            ("from its first second", valid(KeyFit::Fits), 10, None),
            ("to its last, with a key that cannot be checked", valid(KeyFit::Unchecked), 20, None),
            ("too early", valid(KeyFit::Fits), 9, Some(("is not yet valid", Some(at(10))))),
            ("too late", valid(KeyFit::Fits), 21, Some(("expired", None))),
            ("time does not cure another key", valid(KeyFit::Differs), 9, Some(("does not fit", None))),
            ("garbage", Certificate::Unparsable, 15, Some(("cannot be parsed", None))),
        ] {
            let found = flaw(certificate, at(now));
            assert_eq!(found.as_ref().map(|(_, cured)| *cured), expected.map(|(_, cured)| cured), "{name}");
            assert!(found.zip(expected).is_none_or(|((text, _), (start, _))| text.starts_with(start)), "{name}");
        }
    }
}
