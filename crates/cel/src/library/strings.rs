//! Strings. Positions count characters, not bytes.

use super::{Answer, Library, no_overload, printf, read_texts};
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value;
use crate::value::Val::{self, Bool, Int, List, Str};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        ".contains .startsWith .endsWith: string string > bool",
        ".charAt .substring: string int > string",
        ".substring: string int int > string",
        ".indexOf .lastIndexOf: string string > int; string string int > int",
        ".lowerAscii .upperAscii .trim strings.quote: string > string",
        ".replace: string string string > string; string string string int > string",
        ".split: string string > [string]; string string int > [string]",
        ".join: [string] > string; [string] string > string",
        ".format: string [dyn] > string",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    let only_an_end = matches!(name, ".startsWith" | ".endsWith");
    read_texts(arguments.get(usize::from(only_an_end)..).unwrap_or_default(), meter)?;
    let (text, rest): (&str, _) = match (name, arguments) {
        (".join", [List(list)]) => return join(list, "", meter).map(Some),
        (".join", [List(list), Str(separator)]) => return join(list, separator, meter).map(Some),
        (_, [Str(text), rest @ ..]) => (text, rest),
        _ => return Ok(None),
    };
    Ok(Some(match (name, rest) {
        (".contains", [Str(part)]) => Bool(text.contains(&**part)),
        (".startsWith", [Str(part)]) => Bool(text.starts_with(&**part)),
        (".endsWith", [Str(part)]) => Bool(text.ends_with(&**part)),
        (".charAt", [Int(at)]) => Val::text(text[offset(text, *at)?..].chars().take(1).collect::<String>()),
        (".substring", [Int(from)]) => Val::text(&text[offset(text, *from)?..]),
        (".substring", [Int(from), Int(to)]) => Val::text(
            text.get(offset(text, *from)?..offset(text, *to)?)
                .ok_or(EvalError::Argument("a substring can't end before it starts"))?,
        ),
        (".indexOf", [Str(part)]) => position(text, text.find(&**part)),
        (".indexOf", [Str(part), Int(from)]) => {
            let from = offset(text, *from)?;
            position(text, text[from..].find(&**part).map(|at| from + at))
        }
        (".lastIndexOf", [Str(part)]) => position(text, text.rfind(&**part)),
        (".lastIndexOf", [Str(part), Int(from)]) => {
            position(text, text[..text.floor_char_boundary(offset(text, *from)? + part.len())].rfind(&**part))
        }
        (".lowerAscii", []) => Val::text(text.to_ascii_lowercase()),
        (".upperAscii", []) => Val::text(text.to_ascii_uppercase()),
        (".trim", []) => Val::text(text.trim()),
        ("strings.quote", []) => meter.bytes(text.len()).map(|()| Val::text(quote(text)))?,
        (".replace", [Str(old), Str(new)]) => replace(text, old, new, -1, meter)?,
        (".replace", [Str(old), Str(new), Int(most)]) => replace(text, old, new, *most, meter)?,
        (".split", [Str(separator)]) => split(text, separator, -1, meter)?,
        (".split", [Str(separator), Int(most)]) => split(text, separator, *most, meter)?,
        (".format", [List(values)]) => Val::text(printf::format(text, values, meter)?),
        _ => return Ok(None),
    }))
}

/// The offset in bytes of a position, which may be the end.
fn offset(text: &str, position: i64) -> Outcome<usize> {
    let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    usize::try_from(position).ok().and_then(|it| offsets.nth(it)).ok_or(EvalError::OutOfBounds(position))
}

fn position<'a>(text: &str, offset: Option<usize>) -> Val<'a> {
    offset.map_or(Int(-1), |at| Val::count(text[..at].chars().count()))
}

/// A negative limit is none.
pub(super) fn limit(most: i64) -> usize {
    most.try_into().unwrap_or(usize::MAX)
}

fn replace<'a>(text: &str, old: &str, new: &str, most: i64, meter: &Meter) -> Outcome<Val<'a>> {
    meter.bytes(text.matches(old).take(limit(most)).count().saturating_mul(new.len()))?;
    Ok(Val::text(text.replacen(old, new, limit(most))))
}

fn split<'a>(text: &str, separator: &str, most: i64, meter: &Meter) -> Outcome<Val<'a>> {
    if !separator.is_empty() {
        return texts(text.splitn(limit(most), separator), meter);
    }
    let characters = text.char_indices().take(limit(most)).enumerate();
    let part = |(count, (at, c)): (usize, (usize, char))| {
        if count + 1 == limit(most) { &text[at..] } else { &text[at..at + c.len_utf8()] }
    };
    texts(characters.map(part), meter)
}

/// A list of parts of a text that has been paid for.
pub(super) fn texts<'a, 't>(parts: impl Iterator<Item = &'t str>, meter: &Meter) -> Outcome<Val<'a>> {
    parts.map(|part| meter.values(1).map(|()| Val::text(part))).collect::<Outcome<_>>().map(Val::list)
}

fn join<'a>(list: &value::List, separator: &str, meter: &Meter) -> Outcome<Val<'a>> {
    let mut joined = String::new();
    for (place, item) in list.iter(meter).enumerate() {
        let item = item?;
        let Str(text) = &item else { return Err(no_overload("join", [&item])) };
        meter.bytes(text.len() + separator.len())?;
        joined.extend([if place > 0 { separator } else { "" }, text]);
    }
    Ok(Val::text(joined))
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(character) {
            Some(at) => quoted.extend(["\\", &"abfnrtv\\\""[at..=at]]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}
