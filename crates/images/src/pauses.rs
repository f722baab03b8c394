//! The rests that registries have asked for with `Retry-After`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;

const LONGEST: Duration = Duration::from_secs(6 * 3600);
const MOST: usize = 1024;

/// By registry and account. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Pauses(Arc<Mutex<HashMap<String, Instant>>>);

impl Pauses {
    pub(crate) fn left(&self, key: &str) -> Option<Duration> {
        self.0.lock().get(key)?.checked_duration_since(Instant::now())
    }

    pub(crate) fn begin(&self, key: String, length: Duration) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        all.retain(|_, end| *end > now);
        if all.len() < MOST {
            all.insert(key, now + length);
        }
    }
}

/// The header holds seconds or a date.
pub(crate) fn parse(header: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || Some(DateTimeParser::new().parse_timestamp(header).ok()?.duration_since(now).as_secs());
    let seconds = header.trim().parse::<i64>().ok().or_else(until_date)?;
    Some(Duration::from_secs(seconds.max(0).unsigned_abs()).min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates() {
        let now = "2026-01-05T10:00:00Z".parse().unwrap();
        let cases = [
            ("7", Some(7)),
            ("-7", Some(0)),
            ("999999999", Some(LONGEST.as_secs())),
            ("Mon, 05 Jan 2026 10:01:00 GMT", Some(60)),
            ("soon", None),
        ];
        for (header, seconds) in cases {
            assert_eq!(parse(header, now).map(|it| it.as_secs()), seconds, "{header}");
        }
    }
}
