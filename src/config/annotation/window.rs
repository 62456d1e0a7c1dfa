//! When a reload may start: `Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun 00:00-24:00`.

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};

use super::quoted;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_A_DAY: i64 = 24 * 60;
const MAX_SPANS: usize = 64;

#[derive(Clone, Debug)]
pub struct Window(Vec<Span>);

#[derive(Clone, Debug)]
struct Span {
    /// The days on which it starts, from Monday.
    days: [bool; 7],
    /// Minutes on the wall clock since that day's midnight; the end may lie in the next day.
    start: i64,
    end: i64,
    zone: TimeZone,
}

impl Window {
    pub fn parse(text: &str) -> Result<Self, String> {
        let spans: Vec<&str> = text.split(';').map(str::trim).filter(|span| !span.is_empty()).collect();
        if !(1..=MAX_SPANS).contains(&spans.len()) {
            return Err(format!("give 1 to {MAX_SPANS} spans, like Mon-Fri 22:00-06:00 Europe/Berlin"));
        }
        spans.into_iter().map(Span::parse).collect::<Result<_, _>>().map(Self)
    }

    /// `now` while the window is open, else when it next opens, which may be the end of time.
    pub fn opens(&self, now: Timestamp) -> Timestamp {
        self.0.iter().filter_map(|span| span.opens(now)).min().unwrap_or(Timestamp::MAX)
    }
}

impl Span {
    fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let malformed = || format!("write {} like Mon-Fri 22:00-06:00 Europe/Berlin", quoted(text));
        let at = words.iter().position(|word| word.contains(':')).ok_or_else(malformed)?;
        let times = words[at].split_once('-').and_then(|(start, end)| minutes(start).zip(minutes(end)));
        let (start, end) = times.filter(|(start, end)| start != end && *start < MINUTES_A_DAY).ok_or_else(malformed)?;
        let zone = match words[at + 1..] {
            [] => TimeZone::UTC,
            [name] => TimeZone::get(name)
                .map_err(|_| format!("{} is no time zone; use one like Europe/Berlin", quoted(name)))?,
            _ => return Err(malformed()),
        };
        let days = if at == 0 { [true; 7] } else { days(&words[..at].concat()).ok_or_else(malformed)? };
        Ok(Self { days, start, end: if end < start { end + MINUTES_A_DAY } else { end }, zone })
    }

    /// Looks two weeks ahead, since a change of the clocks can swallow one week's span.
    fn opens(&self, now: Timestamp) -> Option<Timestamp> {
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        let days = yesterday.series(jiff::Span::new().days(1)).take(16);
        days.filter(|day| self.days[day.weekday().to_monday_zero_offset().unsigned_abs() as usize]).find_map(|day| {
            let (start, end) = (self.instant(day, self.start)?, self.instant(day, self.end)?);
            (start < end && now < end).then(|| start.max(now))
        })
    }

    /// When the wall clock first shows that time, or jumps past it.
    fn instant(&self, day: Date, minutes: i64) -> Option<Timestamp> {
        let wall = day.at(0, 0, 0, 0).checked_add(SignedDuration::from_mins(minutes)).ok()?;
        let earlier = self.zone.to_ambiguous_timestamp(wall).earlier().ok()?;
        if self.zone.to_datetime(earlier) == wall {
            return Some(earlier);
        }
        self.zone.following(earlier).next().map(|jump| jump.timestamp())
    }
}

fn minutes(text: &str) -> Option<i64> {
    let (hour, minute) = text.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute) = (i64::from(hour.parse::<u8>().ok()?), i64::from(minute.parse::<u8>().ok()?));
    Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= MINUTES_A_DAY)
}

fn days(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_lowercase()));
    let mut days = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for step in 0..=(last + 7 - first) % 7 {
            days[(first + step) % 7] = true;
        }
    }
    Some(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(window: &str, now: &str) -> String {
        Window::parse(window).unwrap().opens(now.parse().unwrap()).to_string()
    }

    #[test]
    fn days_name_the_start_of_a_span_across_midnight() {
        let window = "Mon-Fri 22:00-06:00";
        // 2026-03-07 is a Saturday.
        assert_eq!(opens(window, "2026-03-07T05:59:00Z"), "2026-03-07T05:59:00Z");
        assert_eq!(opens(window, "2026-03-07T06:00:00Z"), "2026-03-09T22:00:00Z");
        assert_eq!(opens(window, "2026-03-09T03:00:00Z"), "2026-03-09T22:00:00Z");
        assert_eq!(opens("Mon 22:00-06:00; sat, Sunday 00:00-24:00", "2026-03-08T23:59:59Z"), "2026-03-08T23:59:59Z");
        assert_eq!(opens("Fri-Mon 10:00-11:00", "2026-03-07T12:00:00Z"), "2026-03-08T10:00:00Z");
    }

    #[test]
    fn follows_the_wall_clock_through_daylight_saving() {
        // Berlin skips 02:00-03:00 on 2026-03-29 and repeats it on 2026-10-25.
        assert_eq!(opens("22:00-06:00 Europe/Berlin", "2026-03-29T03:59:00Z"), "2026-03-29T03:59:00Z");
        assert_eq!(opens("22:00-06:00 Europe/Berlin", "2026-03-29T04:00:00Z"), "2026-03-29T20:00:00Z");
        assert_eq!(opens("22:00-06:00 Europe/Berlin", "2026-10-25T04:59:00Z"), "2026-10-25T04:59:00Z");
        assert_eq!(opens("02:30-04:00 Europe/Berlin", "2026-03-29T00:00:00Z"), "2026-03-29T01:00:00Z");
        assert_eq!(opens("Sun 02:10-02:50 Europe/Berlin", "2026-03-28T00:00:00Z"), "2026-04-05T00:10:00Z");
        assert_eq!(opens("02:00-03:00 Europe/Berlin", "2026-10-25T01:30:00Z"), "2026-10-25T01:30:00Z");
    }

    #[test]
    fn refuses_what_it_cannot_read() {
        for text in
            ["", "Mon", "Mo 10:00-11:00", "10:00", "10:00-10:00", "25:00-26:00", "1:5-2:00", "10:00-11:00 Mars/X"]
        {
            assert!(Window::parse(text).is_err(), "{text}");
        }
    }
}
