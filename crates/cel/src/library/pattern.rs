//! Regular expressions, in the dialect of Go.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

use super::{Answer, Library, strings};
use crate::budget::{Budget, Meter};
use crate::error::{EvalError, Outcome, abridge};
use crate::value::Val::{self, Bool, Int, Str};

/// The bytes that a compiled pattern may take, each with the cost of trying that. Most are small, but a class such as
/// `\p{L}` takes tens of KiB each time that it is repeated.
const SIZES: [(usize, usize); 3] = [(32 << 10, 200), (2 << 20, 20_000), (16 << 20, 200_000)];

/// The patterns in recent use, and a bound on their size. Programs hold none, so their number doesn't count.
static CACHE: Mutex<(BTreeMap<String, Arc<Regex>>, usize)> = Mutex::new((BTreeMap::new(), 0));
const MAX_CACHED: usize = 64 << 20;

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "matches .matches: string string > bool",
        ".find: string string > string",
        ".findAll: string string > [string]; string string int > [string]",
    ],
    call,
};

/// Whether this function's second argument is a pattern.
pub(crate) fn is_taken_by(function: &str) -> bool {
    matches!(function, "matches" | ".matches" | ".find" | ".findAll")
}

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    let [Str(text), Str(pattern), rest @ ..] = arguments else { return Ok(None) };
    meter.units((text.len() + 1).div_ceil(10).saturating_mul(pattern.len().div_ceil(4).max(1)))?;
    let regex = cached(pattern, meter)?;
    let all = |most| strings::texts(regex.find_iter(text).take(strings::limit(most)).map(|it| it.as_str()), meter);
    Ok(Some(match (name, rest) {
        ("matches" | ".matches", []) => Bool(regex.is_match(text)),
        (".find", []) => Val::text(regex.find(text).map_or("", |found| found.as_str())),
        (".findAll", []) => all(-1)?,
        (".findAll", [Int(most)]) => all(*most)?,
        _ => return Ok(None),
    }))
}

pub(crate) fn cached(pattern: &str, meter: &Meter) -> Outcome<Arc<Regex>> {
    if let Some(regex) = CACHE.lock().0.get(pattern) {
        return Ok(regex.clone());
    }
    meter.units(10 * pattern.len())?;
    let (mut regex, mut size) = (Err(regex::Error::CompiledTooBig(0)), 0);
    for (limit, cost) in SIZES {
        if let Err(regex::Error::CompiledTooBig(_)) = regex {
            meter.units(cost)?;
            (regex, size) = (build(pattern, limit), limit);
        }
    }
    let regex = Arc::new(regex.map_err(|cause| explain(pattern, &cause))?);
    let mut cache = CACHE.lock();
    if cache.1 > MAX_CACHED {
        *cache = Default::default();
    }
    cache.1 += size + pattern.len();
    cache.0.insert(pattern.to_owned(), regex.clone());
    Ok(regex)
}

/// Compiles a pattern that was written for Go, within a limit on its size. One in recent use costs nothing.
pub fn regex(pattern: &str, budget: &mut Budget) -> Result<Arc<Regex>, EvalError> {
    let meter = Meter::new(budget);
    let regex = cached(pattern, &meter);
    meter.settle(budget);
    regex
}

fn build(pattern: &str, size: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&translate(pattern)).octal(true).size_limit(size).dfa_size_limit(size).nest_limit(50).build()
}

fn explain(pattern: &str, cause: &regex::Error) -> EvalError {
    // The lines before the last quote the translation, which the author didn't write.
    let cause = cause.to_string().lines().next_back().unwrap_or_default().trim_start_matches("error: ").to_owned();
    EvalError::Pattern { pattern: abridge(pattern), cause }
}

/// In Go, `\d`, `\w`, `\s` and `\b` are ASCII, classes don't nest, a stray brace is itself, and `\Q` quotes.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    // Within a class: whether a `-` here would make a range.
    let mut class = None::<bool>;
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        match (next, class) {
            ('\\', _) => {
                let is_character;
                (length, is_character) = translate_escape(rest, &mut out);
                class = class.map(|_| is_character);
            }
            ('[', None) => {
                length = if rest.starts_with("[^") { 2 } else { 1 };
                out.push_str(&rest[..length]);
                class = Some(rest[length..].starts_with(']'));
                if class == Some(true) {
                    out.push_str("\\]");
                    length += 1;
                }
            }
            ('[', Some(_)) if is_named_class(rest) => {
                (length, class) = (through(":]"), Some(false));
                out.push_str(&rest[..length]);
            }
            (']', Some(_)) | ('-', Some(true)) => {
                out.push(next);
                class = (next == '-').then_some(false);
            }
            ('[' | '&' | '~' | '-', Some(_)) => {
                out.extend(['\\', next]);
                class = Some(true);
            }
            ('{', None) if !is_repetition(rest) => out.push_str("\\{"),
            _ => {
                out.push(next);
                class = class.map(|_| true);
            }
        }
        rest = &rest[length..];
    }
    out
}

/// Returns how much it read, and whether that stands for one character.
fn translate_escape(text: &str, out: &mut String) -> (usize, bool) {
    let letter = text[1..].chars().next();
    let mut length = 1 + letter.map_or(0, char::len_utf8);
    let class = match letter {
        Some('d') => "[0-9]",
        Some('D') => "[^0-9]",
        Some('w') => "[0-9A-Za-z_]",
        Some('W') => "[^0-9A-Za-z_]",
        Some('s') => "[\\t\\n\\f\\r ]",
        Some('S') => "[^\\t\\n\\f\\r ]",
        Some('b') => "(?-u:\\b)",
        Some('B') => "(?-u:\\B)",
        Some('<' | '>') => {
            out.push_str(&text[1..2]);
            return (2, true);
        }
        Some('Q') => {
            let (quoted, after) = text[2..].split_once("\\E").unwrap_or((&text[2..], ""));
            out.push_str(&regex::escape(quoted));
            return (text.len() - after.len(), true);
        }
        _ => {
            if matches!(letter, Some('p' | 'P' | 'x')) && text[2..].starts_with('{') {
                length = text.find('}').map_or(text.len(), |at| at + 1);
            }
            // Go also negates a property inside the braces.
            match (text[..length].strip_prefix("\\p{^"), text[..length].strip_prefix("\\P{^")) {
                (Some(name), _) => out.extend(["\\P{", name]),
                (_, Some(name)) => out.extend(["\\p{", name]),
                _ => out.push_str(&text[..length]),
            }
            return (length, !matches!(letter, Some('p' | 'P')));
        }
    };
    out.push_str(class);
    (length, false)
}

/// As in `[:alpha:]`.
fn is_named_class(text: &str) -> bool {
    let name =
        text.strip_prefix("[:").map(|name| name.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '^'));
    name.is_some_and(|after| after.starts_with(":]"))
}

/// As in `{2}`, `{2,}` and `{2,5}`.
fn is_repetition(text: &str) -> bool {
    let counts = &text[1..];
    counts.starts_with(|c: char| c.is_ascii_digit())
        && counts.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').starts_with('}')
}
