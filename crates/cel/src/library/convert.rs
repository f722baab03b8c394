//! Conversions between the basic types.

use super::{Answer, Library, no_overload, read_texts, time};
use crate::budget::Meter;
use crate::compare;
use crate::error::{EvalError, Outcome};
use crate::value::Val::{self, Bool, Bytes, Double, Duration, Int, Str, Time, Uint};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "dyn: A > dyn",
        "type: A > type",
        "bool: bool > bool; string > bool",
        "int: N > int; string > int; timestamp > int; duration > int",
        "uint: N > uint; string > uint",
        "double: N > double; string > double",
        "bytes: bytes > bytes; string > bytes",
        "string: O > string; IP > string; CIDR > string",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    let [value] = arguments else { return Ok(None) };
    if !matches!(name, "dyn" | "type" | "string") {
        read_texts(arguments, meter)?;
    }
    Ok(Some(match (name, value) {
        ("dyn", _) | ("bool", Bool(_)) | ("int", Int(_)) | ("uint", Uint(_)) => value.clone(),
        ("bytes", Bytes(_)) | ("string", Str(_)) => value.clone(),
        ("type", _) => Val::Type(value.type_name()),
        ("bool", Str(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Bool(false),
            _ => return Err(EvalError::malformed(text, "a boolean")),
        },
        ("int", Uint(it)) => Int((*it).try_into().map_err(|_| EvalError::Overflow("integer"))?),
        ("int", Double(it)) => Int(truncate(*it)?),
        ("int", Str(text)) => Int(text.parse().map_err(|_| EvalError::malformed(text, "an integer"))?),
        ("int", Time(at)) => Int(at.as_second() - i64::from(at.subsec_nanosecond() < 0)),
        ("int", Duration(span)) => Int(*span),
        ("uint", Int(it)) => Uint((*it).try_into().map_err(|_| EvalError::Overflow("unsigned integer"))?),
        ("uint", Double(it)) => Uint(truncate(*it)?),
        ("uint", Str(text)) => Uint(text.parse().map_err(|_| EvalError::malformed(text, "an unsigned integer"))?),
        ("double", Str(text)) => Double(text.parse().map_err(|_| EvalError::malformed(text, "a number"))?),
        ("double", _) => return Ok(compare::double(value).map(Double)),
        ("bytes", Str(text)) => Bytes(text.as_bytes().into()),
        ("string", _) => Val::text(text(value, meter)?),
        _ => return Ok(None),
    }))
}

/// The whole part, if it fits.
#[expect(clippy::cast_possible_truncation, reason = "the range is checked")]
pub(crate) fn truncate<T: TryFrom<i128>>(double: f64) -> Outcome<T> {
    (double.abs() < 1e30).then(|| (double as i128).try_into().ok()).flatten().ok_or(EvalError::Overflow("integer"))
}

/// A value that is no collection, as text.
pub(crate) fn text(value: &Val, meter: &Meter) -> Outcome<String> {
    let text = match value {
        Str(text) => text.to_string(),
        Bytes(bytes) => str::from_utf8(bytes).map_err(|_| EvalError::Argument("the bytes are not UTF-8"))?.to_owned(),
        Bool(it) => it.to_string(),
        Int(it) => it.to_string(),
        Uint(it) => it.to_string(),
        Double(it) => shortest(*it),
        Time(it) => it.to_string(),
        Duration(it) => time::seconds(*it),
        Val::Type(name) | Val::Format(name) => (*name).to_owned(),
        Val::Ip(it) => it.to_string(),
        Val::Cidr(it) => it.to_string(),
        Val::Quantity(it) => it.to_string(),
        _ => return Err(no_overload("string", [value])),
    };
    meter.bytes(text.len()).map(|()| text)
}

/// As Go's `%g` writes it.
fn shortest(double: f64) -> String {
    match double.abs() {
        f64::INFINITY => if double > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        size if size >= 1e6 || (size < 1e-4 && size > 0.0) => go_exponent(&format!("{double:e}")),
        _ => double.to_string(),
    }
}

/// Gives the exponent a sign and at least two digits.
pub(super) fn go_exponent(text: &str) -> String {
    let parts = text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)));
    parts.map_or_else(|| text.to_owned(), |(digits, exponent)| format!("{digits}e{exponent:+03}"))
}
