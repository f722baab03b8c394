//! Small pieces of prose, and making other people's text safe to print and to paste.

pub(crate) use evenkeel_cluster::escaped;
use serde_json::Value;

use crate::object::Json;

const MOST_NEAREST: usize = 3;
const MOST_LISTED: usize = 3;
const LONGEST_QUOTE: usize = 400;

/// The candidates that `wanted` may have meant, the likeliest first.
pub(crate) fn nearest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let distance = |candidate: &str| {
        let (a, b) = (wanted.to_lowercase(), candidate.to_lowercase());
        let is_part = a.len().min(b.len()) >= 2 && (a.contains(&b) || b.contains(&a));
        let edits = strsim::osa_distance(&a, &b);
        (is_part || edits <= a.len().max(b.len()).div_ceil(3)).then_some(edits)
    };
    let mut near: Vec<_> = candidates.into_iter().filter_map(|it| Some((distance(it)?, it))).collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(MOST_NEAREST).map(|(_, it)| it.to_owned()).collect()
}

pub(crate) fn did_you_mean(nearest: &[String]) -> String {
    if nearest.is_empty() { String::new() } else { format!("; the nearest: {}", nearest.join(", ")) }
}

/// As "a, b, c and 4 more".
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut all: Vec<String> = Vec::new();
    for item in items.into_iter().map(|it| it.to_string()) {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    if all.len() > MOST_LISTED + 1 {
        let more = all.split_off(MOST_LISTED).len();
        all.push(format!("{more} more"));
    }
    match all.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => "none".into(),
    }
}

/// As "1 pod" or "2 pods".
pub fn count(number: impl TryInto<i64>, thing: &str) -> String {
    let number = number.try_into().unwrap_or(i64::MAX);
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// As `app=web,tier=front`.
pub(crate) fn labels(map: &Value) -> String {
    Vec::from_iter(map.entries().map(|(key, value)| format!("{key}={}", value.text()))).join(",")
}

/// On one bounded line, and with nothing that a terminal would obey.
pub(crate) fn plain(text: &str) -> String {
    let is_obeyed = |it: char| it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // A colour's code would otherwise leave its digits behind.
    let mut pieces = text.split("\u{1b}[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(|it: char| it.is_ascii_alphabetic()).map_or(piece, |it| it.1));
    let line = String::from_iter([first].into_iter().chain(rest)).replace(is_obeyed, " ");
    clipped(line.trim(), LONGEST_QUOTE)
}

pub(crate) fn clipped(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        false => text.into(),
    }
}

/// As one word for a shell.
pub(crate) fn word(text: impl ToString) -> String {
    let text = text.to_string().replace(char::is_control, " ");
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-=:,@".contains(it));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Whether `text` has any of `words`, which are in lower case.
pub(crate) fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_names_are_found_and_far_ones_are_not() {
        let names = ["web", "web-7d9f-abcde", "wed", "database", "db"];
        for (wanted, expected) in
            [("wbe", "web"), ("Web", "web,wed,web-7d9f-abcde"), ("databse", "database"), ("cache", ""), ("", "")]
        {
            assert_eq!(nearest(wanted, names).join(","), expected, "{wanted}");
        }
    }

    #[test]
    fn other_peoples_text_stays_text() {
        assert_eq!(plain("\u{1b}[31;1mred\u{1b}[0m\r\n\u{1b}]0;title\u{7}\u{202e}"), "red   ]0;title");
        assert_eq!(plain(&"é".repeat(1000)).chars().count(), LONGEST_QUOTE);
        for (text, expected) in [("a=b/c:1", "a=b/c:1"), ("", "''"), ("$(x)\n", "'$(x) '"), ("it's", r"'it'\''s'")] {
            assert_eq!(word(text), expected);
        }
    }
}
