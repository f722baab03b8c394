//! Times as the API writes them: RFC 3339, in UTC.

use jiff::Timestamp;

/// How Go writes a time that was never set.
pub(crate) const UNSET: &str = "0001-01-01T00:00:00Z";

/// Whether [`format`] would write this. It also holds for the last day of 9999, which a `Timestamp` can't reach.
pub(crate) fn is_canonical(text: &str) -> bool {
    text.len() == UNSET.len()
        && text
            .strip_suffix('Z')
            .is_some_and(|civil| civil.parse::<jiff::civil::DateTime>().is_ok_and(|time| time.to_string() == civil))
}

/// To the second.
pub fn format(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// To the microsecond, always with six digits.
pub fn format_micro(time: Timestamp) -> String {
    format!("{time:.6}")
}

/// Reads RFC 3339 only, not the looser forms of ISO 8601.
pub fn parse(text: &str) -> Option<Timestamp> {
    let separators = [(4, b'-'), (7, b'-'), (10, b'T'), (13, b':'), (16, b':')];
    let strict = separators.iter().all(|(at, byte)| text.as_bytes().get(*at) == Some(byte)) && !text.ends_with(']');
    text.parse().ok().filter(|_| strict)
}
