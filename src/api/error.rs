//! Why a request failed. No variant holds any part of a successful answer, which could be a Secret.

use std::time::Duration;

use http::{HeaderMap, header, response::Parts};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::Deserialize;

use super::TlsFailure;
use crate::{
    engine::{Refusal, RefusalKind},
    model::show_duration,
};

const LONGEST_MESSAGE: usize = 600;
const STRICT: &str = "strict decoding error:";
const REFUSED: &str = "the schema refuses the patch:";
/// All that the API server says of a JSON Patch whose `test` fails.
const FAILED_TEST: &str = "the server rejected our request due to an error in our request";
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}{}", remedy(*.code, .message))]
    Status { code: u16, message: String, retry_after: Option<Duration> },
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("{}{}", .0, tls_remedy(.0))]
    Tls(TlsFailure),
    /// The write has to wait for something in the cluster, and nothing is wrong.
    #[error("{0}")]
    Busy(String),
    /// No served API version is known to keep all of the object.
    #[error("{0}")]
    WouldLoseData(String),
    #[error("the API server did not answer within {}", show_duration(*.0))]
    Timeout(Duration),
    #[error("the API server's answer cannot be read")]
    Undecodable,
    #[error("this replica no longer holds the Lease")]
    NotLeading,
}

/// What the API server sends in place of an object when a request or a watch fails.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StatusBody {
    code: u16,
    message: String,
}

fn remedy(code: u16, message: &str) -> &'static str {
    match code {
        401 => "; check the credentials in the kubeconfig",
        403 if message.contains(r#" cannot create resource "pods/eviction""#) => {
            "; grant that permission with RBAC (for the controller, set the chart's evictions.enabled)"
        }
        403 if message.contains(" cannot ") => {
            "; grant that permission with RBAC (`operator-reloader mappings rbac` prints the rules for mappings)"
        }
        _ => "",
    }
}

fn tls_remedy(failure: &TlsFailure) -> &'static str {
    match failure {
        TlsFailure::Untrusted => "; check certificate-authority in the kubeconfig",
        TlsFailure::OtherName => "; correct server in the kubeconfig, or set tls-server-name",
        _ => "",
    }
}

/// The wait that an answer asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || Timestamp::now().duration_until(DateTimeParser::new().parse_timestamp(text).ok()?).try_into().ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(LONGEST_RETRY_AFTER))
}

impl Error {
    pub(super) fn from_answer(head: &Parts, body: &[u8]) -> Self {
        let message = serde_json::from_slice::<StatusBody>(body)
            .ok()
            .map(|status| status.message)
            .filter(|text| !text.is_empty());
        let message = message.unwrap_or_else(|| format!("the API server answered {}", head.status));
        Self::status(head.status.as_u16(), &message, retry_after(&head.headers))
    }

    pub(super) fn in_stream(status: &StatusBody) -> Self {
        Self::status(status.code, &status.message, None)
    }

    /// Admission policies write these messages, so each is kept to one bounded line.
    pub(super) fn status(code: u16, message: &str, retry_after: Option<Duration>) -> Self {
        // A refused patch is answered with the whole patched object, which may hold inline credentials.
        let message = match message.split_once("patch: Invalid value:") {
            Some((_, object)) => {
                let cause = object.rsplit_once(STRICT).map_or(" a value has the wrong type", |(_, cause)| cause);
                format!("{REFUSED}{cause}; correct the mapping, with `operator-reloader mappings check`")
            }
            None if code == 422 && message == FAILED_TEST => {
                "another writer changed the object before the patch".into()
            }
            None => message.into(),
        };
        let message = message.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_MESSAGE).collect();
        Self::Status { code, message, retry_after }
    }

    /// Keeps only the innermost cause, since the outer ones say no more than that a request failed.
    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        TlsFailure::within(error).map_or_else(|| Self::Transport(innermost.to_string()), Self::Tls)
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the object had changed, so that the write is worth making again from a fresh read.
    pub fn is_outdated(&self) -> bool {
        match self {
            // A failed `test` and a wrong UID answer 422, but so does an admission policy.
            Self::Status { code: 422, message, .. } => !message.contains("denied") && !message.starts_with(REFUSED),
            other => matches!(other.code(), Some(404 | 409)),
        }
    }

    /// Whether a disruption budget refused an eviction. Throttling answers 429 too.
    pub fn is_disruption_budget(&self) -> bool {
        matches!(self, Self::Status { code: 429, message, .. } if message.contains("disruption budget"))
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Status { retry_after: Some(wait), .. } => *wait,
            _ => Duration::ZERO,
        }
    }
}

/// Turns the status codes that a request may well be answered with into `None`.
pub(super) trait Tolerate<T> {
    fn unless(self, codes: &[u16]) -> Result<Option<T>, Error>;
}

impl<T> Tolerate<T> for Result<T, Error> {
    fn unless(self, codes: &[u16]) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.code().is_some_and(|code| codes.contains(&code)) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Busy(_) => RefusalKind::Deferred,
            _ if error.is_outdated() => RefusalKind::Outdated,
            _ if error.is_disruption_budget() => RefusalKind::DisruptionBudget,
            _ => RefusalKind::Other,
        };
        Self { message: error.to_string(), retry_after: error.retry_after(), kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        for (text, seconds) in [
            (" 7", Some(7)),
            ("99999", Some(300)),
            ("Fri, 31 Dec 2100 23:59:59 GMT", Some(300)),
            ("Fri, 31 Dec 1999 23:59:59 GMT", None),
            ("-1", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{text}");
        }
    }

    #[test]
    fn a_failed_test_is_told_as_a_lost_race() {
        let Refusal { message, kind, .. } = Error::status(422, FAILED_TEST, None).into();
        assert!(message.starts_with("another writer") && kind == RefusalKind::Outdated, "{message}");
    }

    #[test]
    fn a_refused_patch_gives_its_cause_and_none_of_the_object() {
        let object = format!(r#" "" is invalid: patch: Invalid value: "{{password: hunter2, {}}}": "#, "x".repeat(900));
        for (tail, cause) in
            [(r#"strict decoding error: unknown field "spec.x""#, "spec.x"), ("cannot unmarshal hunter2", "wrong type")]
        {
            let Refusal { message, kind, .. } = Error::status(422, &format!("{object}{tail}"), None).into();
            assert!(
                message.contains(cause) && !message.contains("hunter2") && kind != RefusalKind::Outdated,
                "{message}"
            );
        }
    }
}
