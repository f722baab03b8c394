//! `GET /logs/journal?unit=PART`: the logs of the platform's parts, as if each were a unit of the journal.

use std::fs;
use std::path::Path;

use evenkeel_evidence::health::{NODE, PARTS};
use jiff::{SignedDuration, Timestamp};
use regex::RegexBuilder;

use super::query::is_on;
use super::{Query, Refusal};

/// The parts that the query's units name. `None` unless all of them do.
pub(super) fn named(query: &Query) -> Option<Vec<&'static str>> {
    let part = |unit: &str| match unit.strip_suffix(".service").unwrap_or(unit) {
        "kubelet" | "crio" => Some(NODE),
        unit => PARTS.into_iter().find(|part| *part == unit),
    };
    let mut parts: Vec<_> = query.all("unit").chain(query.all("query")).map(part).collect::<Option<_>>()?;
    parts.sort_unstable();
    parts.dedup();
    (!parts.is_empty()).then_some(parts)
}

/// `oc` sends most parameters under two names.
pub(super) fn read(folder: &Path, parts: &[&str], query: &Query, now: Timestamp) -> Result<String, Refusal> {
    let (mut since, mut until, mut tail, mut pattern, mut is_bare) = (None, None, usize::MAX, None, false);
    let ignores_case = !query.all("case-sensitive").all(is_on);
    for (name, value) in query.pairs() {
        let invalid = || Refusal::Parameter { name: name.into(), value: value.into() };
        match name {
            "since" | "sinceTime" => since = Some(time(value, now).ok_or_else(invalid)?),
            "until" | "untilTime" => until = Some(time(value, now).ok_or_else(invalid)?),
            "tail" | "tailLines" => tail = value.parse().map_err(|_| invalid())?,
            "grep" | "pattern" => {
                pattern = Some(RegexBuilder::new(value).case_insensitive(ignores_case).build().map_err(|_| invalid())?);
            }
            "output" if value == "cat" => is_bare = true,
            "output" if !value.starts_with("short") => return Err(invalid()),
            "boot" if value != "0" => return Err(invalid()),
            _ => {}
        }
    }
    let file = |part, suffix| fs::read(folder.join(format!("{part}.log{suffix}"))).unwrap_or_default();
    let texts = parts
        .iter()
        .map(|part| (part, String::from_utf8_lossy(&[file(part, ".1"), file(part, "")].concat()).into_owned()));
    let texts: Vec<_> = texts.collect();
    let mut lines = Vec::new();
    for (part, text) in &texts {
        let entries = text.lines().filter_map(|line| line.split_once(' '));
        lines.extend(entries.filter_map(|(at, message)| Some((at.parse::<Timestamp>().ok()?, part, message))));
    }
    lines.retain(|(at, _, message)| {
        since.is_none_or(|since| *at >= since)
            && until.is_none_or(|until| *at <= until)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(message))
    });
    lines.sort_by_key(|(at, ..)| *at);
    // `oc` sorts several nodes' lines by a time in this form.
    let shown = lines.iter().skip(lines.len().saturating_sub(tail)).map(|(at, part, message)| match is_bare {
        true => format!("{message}\n"),
        false => format!("{} {part}: {message}\n", at.strftime("%b %d %H:%M:%S%.6f")),
    });
    Ok(shown.collect())
}

/// As `2027-01-01T08:00:00Z`, as `2027-01-01 08:00:00` in UTC, or as `-2h`.
fn time(text: &str, now: Timestamp) -> Option<Timestamp> {
    let relative = || {
        let days = text.strip_suffix('d').and_then(|days| days.parse::<i32>().ok());
        now.checked_add(days.map(|days| SignedDuration::from_hours(i64::from(days) * 24)).or(text.parse().ok())?).ok()
    };
    text.parse().or_else(|_| format!("{text}Z").parse()).ok().or_else(relative)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_merged_and_chosen_as_asked() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("dns.log.1", "2027-01-01T01:00:00Z one\n"),
            ("dns.log", "2027-01-01T03:00:00Z Three\n2027-01-0"),
            ("node.log", "2027-01-01T02:00:00Z two\n"),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let now = "2027-01-01T04:00:00Z".parse().unwrap();
        let ask = |text: &str| {
            let query = Query::parse(text);
            read(folder.path(), &named(&query)?, &query, now).ok().map(|it| it.trim_end().replace('\n', ","))
        };
        assert_eq!(ask("unit=kubelet&query=kubelet").unwrap(), "Jan 01 02:00:00.000000 node: two");
        for (more, expected) in [
            ("", Some("one,two,Three")),
            ("tail=1", Some("Three")),
            ("since=-150m", Some("two,Three")),
            ("since=-1d&until=2027-01-01 02:00:00", Some("one,two")),
            ("grep=^t", Some("two")),
            ("grep=^t&case-sensitive=false", Some("two,Three")),
            ("since=soon", None),
            ("grep=(", None),
            ("output=json", None),
            ("unit=sshd", None),
        ] {
            assert_eq!(ask(&format!("unit=dns&unit=node&output=cat&{more}")).as_deref(), expected, "{more}");
        }
    }
}
