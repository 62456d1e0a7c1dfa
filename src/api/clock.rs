//! The API server's clock, which dates pods, estimated from the `Date` of its answers.

use std::sync::Mutex;

use http::{HeaderMap, header};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};

use super::lock;

#[derive(Debug, Default)]
pub struct Clock {
    ahead: Mutex<SignedDuration>,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + *lock(&self.ahead)
    }

    pub fn adjust(&self, headers: &HeaderMap, sent: Timestamp) {
        let date =
            headers.get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        if let Some(date) = date {
            let mut ahead = lock(&self.ahead);
            *ahead = narrowed(*ahead, date, sent, Timestamp::now());
        }
    }
}

/// A date has whole seconds and was taken at some time between two local ones. The estimate moves only as far as it
/// must to agree with that, so it converges, and stays put where the clocks agree.
fn narrowed(ahead: SignedDuration, date: Timestamp, sent: Timestamp, received: Timestamp) -> SignedDuration {
    ahead.max(date.duration_since(received)).min(date.duration_since(sent) + SignedDuration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converges_on_a_server_clock_that_is_off_either_way() {
        for skew in [-90_300, 0, 4_700] {
            let at = |millis| Timestamp::from_millisecond(millis).unwrap();
            let ahead = (0..40).map(|step| 1_000_000 + step * 2_037).fold(SignedDuration::ZERO, |ahead, sent| {
                narrowed(ahead, at((sent + 2 + skew) / 1000 * 1000), at(sent), at(sent + 5))
            });
            assert!((ahead.as_millis() - i128::from(skew)).abs() < 50, "{skew}: {ahead:?}");
        }
    }
}
