//! A string's `format`.

use super::{convert, no_overload, strings};
use crate::budget::Meter;
use crate::compare;
use crate::error::{EvalError, Outcome};
use crate::value::{List, Val};

const MAX_PRECISION: usize = 100;

pub(super) fn format(template: &str, values: &List, meter: &Meter) -> Outcome<String> {
    let (mut written, mut rest, mut values) = (String::new(), template, values.iter(meter));
    while let Some((before, clause)) = rest.split_once('%') {
        written.push_str(before);
        let verb_at = clause.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(clause.len());
        let malformed = || EvalError::malformed(template, "a format: use %s, %d, %f, %.2f, %e, %b, %o, %x, %X or %%");
        let (precision, verb) = (&clause[..verb_at], clause.get(verb_at..=verb_at).ok_or_else(malformed)?);
        rest = &clause[verb_at + 1..];
        let precision = match precision.strip_prefix('.') {
            Some(digits) => digits.parse().ok().filter(|it| *it <= MAX_PRECISION).ok_or_else(malformed)?,
            None if precision.is_empty() => 6,
            None => return Err(malformed()),
        };
        let part = if verb == "%" {
            verb.to_owned()
        } else {
            let value = values.next().ok_or(EvalError::Argument("the format has more clauses than values"))??;
            render(verb, precision, &value, meter)?.ok_or_else(|| no_overload(&format!("%{verb}"), [&value]))?
        };
        meter.bytes(part.len())?;
        written.push_str(&part);
    }
    Ok(written + rest)
}

fn render(verb: &str, precision: usize, value: &Val, meter: &Meter) -> Outcome<Option<String>> {
    let hex = |bytes: &[u8]| {
        meter.bytes(bytes.len()).map(|()| Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect()))
    };
    Ok(match (verb, value) {
        ("s", Val::Null | Val::List(_) | Val::Map(_)) => Some(nested(value, meter)?),
        ("s", _) => Some(convert::text(value, meter)?),
        ("X", _) => render("x", precision, value, meter)?.map(|text| text.to_ascii_uppercase()),
        ("x", Val::Str(text)) => hex(text.as_bytes())?,
        ("x", Val::Bytes(bytes)) => hex(bytes)?,
        ("b", Val::Bool(it)) => Some(u8::from(*it).to_string()),
        ("f", _) => compare::double(value).map(|it| format!("{it:.precision$}")),
        ("e", _) => compare::double(value).map(|it| convert::go_exponent(&format!("{it:.precision$e}"))),
        (_, Val::Int(_) | Val::Uint(_)) => value.whole().and_then(|it| {
            let (sign, size) = (if it < 0 { "-" } else { "" }, it.unsigned_abs());
            match verb {
                "d" => Some(it.to_string()),
                "b" => Some(format!("{sign}{size:b}")),
                "o" => Some(format!("{sign}{size:o}")),
                "x" => Some(format!("{sign}{size:x}")),
                _ => None,
            }
        }),
        _ => None,
    })
}

/// A value as an expression would write it.
fn nested(value: &Val, meter: &Meter) -> Outcome<String> {
    meter.values(1)?;
    let quoted = || convert::text(value, meter).map(|text| strings::quote(&text));
    Ok(match value {
        Val::Null => "null".to_owned(),
        Val::Double(it) => format!("{it:.6}"),
        Val::Str(_) => quoted()?,
        Val::Bytes(_) => format!("b{}", quoted()?),
        Val::Time(_) => format!("timestamp({})", quoted()?),
        Val::Duration(_) => format!("duration({})", quoted()?),
        Val::List(list) => {
            let items = list.iter(meter).map(|item| nested(&item?, meter));
            format!("[{}]", items.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        Val::Map(map) => {
            let entry = |(key, value): (Val, Val)| Ok(format!("{}:{}", nested(&key, meter)?, nested(&value, meter)?));
            format!("{{{}}}", map.iter(meter).map(|it| entry(it?)).collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        _ => convert::text(value, meter)?,
    })
}
