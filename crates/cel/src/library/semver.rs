//! Semantic versions.

use std::cmp::Ordering;

use super::{Answer, Library, ranking, read_texts};
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Val::{self, Bool, Int, Str};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "semver: string > Semver; string bool > Semver",
        "isSemver: string > bool; string bool > bool",
        ".major .minor .patch: Semver > int",
        ".isLessThan .isGreaterThan: Semver Semver > bool",
        ".compareTo: Semver Semver > int",
    ],
    call,
};

pub(crate) struct Semver {
    numbers: [i64; 3],
    prerelease: Option<String>,
}

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    let lenient = matches!(arguments, [_, Bool(true)]);
    Ok(Some(match (name, arguments) {
        ("isSemver", [Str(text)] | [Str(text), Bool(_)]) => Bool(Semver::parse(text, lenient).is_some()),
        ("semver", [Str(text)] | [Str(text), Bool(_)]) => Val::Semver(
            Semver::parse(text, lenient).ok_or_else(|| EvalError::malformed(text, "a version, such as 1.2.3"))?.into(),
        ),
        (".major", [Val::Semver(it)]) => Int(it.numbers[0]),
        (".minor", [Val::Semver(it)]) => Int(it.numbers[1]),
        (".patch", [Val::Semver(it)]) => Int(it.numbers[2]),
        (_, [Val::Semver(a), Val::Semver(b)]) => return Ok(ranking(name, a.compare(b, meter)?)),
        _ => return Ok(None),
    }))
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_padded(text: &str) -> bool {
    is_number(text) && text.len() > 1 && text.starts_with('0')
}

impl Semver {
    /// A `lenient` one may start with `v`, have leading zeros, and lack its minor and patch numbers.
    fn parse(text: &str, lenient: bool) -> Option<Self> {
        let text = text.strip_prefix('v').filter(|_| lenient).unwrap_or(text);
        let (rest, build) = text.split_once('+').map_or((text, None), |(rest, build)| (rest, Some(build)));
        let (core, prerelease) = rest.split_once('-').map_or((rest, None), |(core, rest)| (core, Some(rest)));
        let may_be_short = lenient && core == text;
        let mut parts = core.split('.');
        let mut number = || {
            let part = parts.next().or(may_be_short.then_some("0"))?;
            part.parse().ok().filter(|_| is_number(part) && (lenient || !is_padded(part)))
        };
        let numbers = [number()?, number()?, number()?];
        let is_word = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let valid = parts.next().is_none()
            && build.is_none_or(|build| build.split('.').all(is_word))
            && prerelease.is_none_or(|it| it.split('.').all(|part| is_word(part) && !is_padded(part)));
        valid.then(|| Self { numbers, prerelease: prerelease.map(str::to_owned) })
    }

    pub(crate) fn compare(&self, other: &Self, meter: &Meter) -> Outcome<Ordering> {
        /// Numbers come before words, and are ordered by their size.
        fn rank(part: &str) -> (usize, &str) {
            (if is_number(part) { part.len() } else { usize::MAX }, part)
        }
        let prereleases = match (&self.prerelease, &other.prerelease) {
            (Some(a), Some(b)) => {
                meter.bytes(a.len() + b.len())?;
                a.split('.').map(rank).cmp(b.split('.').map(rank))
            }
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        Ok(self.numbers.cmp(&other.numbers).then(prereleases))
    }
}
