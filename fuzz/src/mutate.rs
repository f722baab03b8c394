//! One small change to an input. `other` is another input, from which parts are taken.

use fastrand::Rng;
use serde_json::{Value, json};

const MOST_BYTES: usize = 8192;

/// What parsers tend to get wrong: limits of numbers, wide characters, and the marks that nest and escape.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "0", "-1", "1e400", "0.0000000001", "2147483648", "9223372036854775807", "-9223372036854775808",
    "18446744073709551616", "é", "İ", "\u{2003}", "\u{feff}", "🙂", "\0", "\r\n", "\n", "\t", " ", "\\", "\"", "'", "(", ")",
    "[", "]", "{", "}", "${", "$", ",", ".", "..", "/", ":", "=", "-", "*", "~", "@", "#", "%",
];

pub(crate) fn bytes(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let mut span = |length: usize| {
        let start = random.usize(..=length);
        start..length.min(start + random.usize(..12))
    };
    let (own, foreign) = (span(input.len()), span(other.len()));
    let at = own.start;
    let (replaced, new) = match random.u8(..8) {
        0 => (own, Vec::new()),
        1 => (at..input.len(), Vec::new()),
        2 => (at..at, input[own].repeat(1 << random.u8(..9))),
        3 => (own, other[foreign].to_vec()),
        4 => (at..at, other[foreign].to_vec()),
        5 => (at..input.len().min(at + 1), vec![random.u8(..)]),
        kind => (if kind == 6 { own } else { at..at }, PIECES[random.usize(..PIECES.len())].into()),
    };
    input.splice(replaced, new);
    input.truncate(MOST_BYTES);
}

pub(crate) fn json(input: &mut Value, other: &Value, random: &mut Rng) {
    let (mut other, whole) = (other.clone(), input.clone());
    let (foreign, place) = (part(&mut other, random).take(), part(input, random));
    match (random.u8(..4), place, foreign) {
        (0, place, foreign) => *place = foreign,
        (1, Value::Array(items), _) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
        (2, Value::Array(items), _) if !items.is_empty() => items.extend_from_within(random.usize(..items.len())..),
        (1, Value::Object(fields), _) => fields.retain(|_, _| random.u8(..4) > 0),
        (2, Value::Object(fields), Value::Object(more)) => fields.extend(more),
        (_, Value::String(text), foreign) => {
            let mut changed = std::mem::take(text).into_bytes();
            bytes(&mut changed, foreign.as_str().unwrap_or_default().as_bytes(), random);
            *text = String::from_utf8_lossy(&changed).into_owned();
        }
        (_, place @ Value::Number(_), _) => {
            *place = [0, -1, 1, 65536, i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN][random.usize(..8)].into();
        }
        (_, place, _) => {
            let plain = [json!(null), json!(true), json!(0.5), json!(""), json!([]), json!({}), json!([place])];
            *place = random.choice(plain).unwrap_or_default();
        }
    }
    if input.to_string().len() > MOST_BYTES.max(whole.to_string().len()) {
        *input = whole;
    }
}

/// A value somewhere within, more often deep than not.
fn part<'v>(value: &'v mut Value, random: &mut Rng) -> &'v mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|it| it.len())).unwrap_or_default();
    if count == 0 || random.u8(..8) == 0 {
        return value;
    }
    let index = random.usize(..count);
    match value.as_object().and_then(|it| it.keys().nth(index)).cloned() {
        Some(key) => part(&mut value[key], random),
        None => part(&mut value[index], random),
    }
}
