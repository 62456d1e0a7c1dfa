//! Times and durations. Our own clock times delays and windows; only the API server's dates judge a pod.

use std::time::Duration;

use jiff::Timestamp;

/// When a write was seen on a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// When it was seen, on our own clock.
    pub at: Timestamp,
    /// The write's resource version; zero where that is no number.
    pub version: u64,
}

/// Addition that cannot overflow, since users choose the durations.
pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// The wait after so many failures in a row: a quarter of a second, doubling up to `most`.
pub fn back_off(failures: u32, most: Duration) -> Duration {
    (Duration::from_millis(125) * 2u32.pow(failures.min(20))).min(most)
}

/// A Go duration, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let bare = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let parsed = if bare { format!("{text}s") } else { text.to_owned() }.parse::<kube::core::Duration>();
    match parsed {
        Ok(duration) if !text.is_empty() && !duration.is_negative() => Ok(duration.into()),
        _ => Err("not a duration; write it like 30s, 5m or 1h30m".into()),
    }
}

/// The two largest units, as in `1h30m`.
pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |size: u64, unit: &str, minor_size: u64, minor_unit: &str| match seconds % size / minor_size {
        0 => format!("{}{unit}", seconds / size),
        minor => format!("{}{unit}{minor}{minor_unit}", seconds / size),
    };
    match seconds {
        0 if !duration.is_zero() => format!("{}ms", duration.as_millis()),
        0..60 => format!("{seconds}s"),
        60..3600 => pair(60, "m", 1, "s"),
        3600..86400 => pair(3600, "h", 60, "m"),
        _ => pair(86400, "d", 3600, "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_go_syntax_or_bare_seconds() {
        for (text, millis) in [("6s", 6000), ("6", 6000), (" 1.5 ", 1500), ("1h30m", 5_400_000), ("0", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-5s", "1d", "soon", ".", "5 s", "99999999999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
