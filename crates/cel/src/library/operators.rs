//! Arithmetic, comparison, membership and size.

use std::collections::HashMap;

use super::{Answer, Library, time};
use crate::Type;
use crate::budget::Meter;
use crate::compare::{self, equal, order};
use crate::error::{EvalError, Outcome};
use crate::value::Val::{Bool, Bytes, Double, Duration, Int, List, Map, Str, Time, Uint};
use crate::value::{self, Val};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "== !=: A A > bool",
        "< <= > >=: O O > bool; N N > bool",
        "!: bool > bool",
        "in: A [A] > bool; A {A,B} > bool",
        "+ - * / %: int int > int; uint uint > uint",
        "+ - * /: double double > double",
        "+ -: duration duration > duration; timestamp duration > timestamp",
        "+: string string > string; bytes bytes > bytes; [A] [A] > [A]; duration timestamp > timestamp",
        "-: int > int; double > double; timestamp timestamp > duration",
        "size .size: string > int; bytes > int; [A] > int; {A,B} > int",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    Ok(Some(match (name, arguments) {
        ("==", [a, b]) => Bool(equal(a, b, meter)?),
        ("!=", [a, b]) => Bool(!equal(a, b, meter)?),
        ("<", [a, b]) => Bool(order(a, b, meter)?.is_lt()),
        ("<=", [a, b]) => Bool(order(a, b, meter)?.is_le()),
        (">", [a, b]) => Bool(order(a, b, meter)?.is_gt()),
        (">=", [a, b]) => Bool(order(a, b, meter)?.is_ge()),
        ("!", [Bool(it)]) => Bool(!it),
        ("in", [value, List(list)]) => Bool(compare::contains(list, value, meter)?),
        ("in", [key, Map(map)]) => Bool(map.get(key, meter)?.is_some()),
        ("size" | ".size", [value]) => Val::count(match value {
            Str(text) => meter.bytes(text.len() / 16).map(|()| text.chars().count())?,
            Bytes(bytes) => bytes.len(),
            List(list) => list.len(),
            Map(map) => map.len(),
            _ => return Ok(None),
        }),
        ("-", [Int(it)]) => Int(it.checked_neg().ok_or(EvalError::Overflow("integer"))?),
        ("-", [Double(it)]) => Double(-it),
        ("+", [Str(a), Str(b)]) => meter.bytes(a.len() + b.len()).map(|()| Val::text([&**a, &**b].concat()))?,
        ("+", [Bytes(a), Bytes(b)]) => meter.bytes(a.len() + b.len()).map(|()| Bytes([&**a, &**b].concat().into()))?,
        ("+", [List(a), List(b)]) => concatenate(a, b, meter)?,
        ("+" | "-" | "*" | "/" | "%", [a, b]) => return arithmetic(name, a, b),
        _ => return Ok(None),
    }))
}

pub(super) fn arithmetic<'a>(operator: &str, a: &Val, b: &Val) -> Answer<'a> {
    Ok(Some(match (operator, a, b) {
        (_, Int(a), Int(b)) => Int(whole(operator, *a, *b, "integer")?),
        (_, Uint(a), Uint(b)) => Uint(whole(operator, *a, *b, "unsigned integer")?),
        ("+", Double(a), Double(b)) => Double(a + b),
        ("-", Double(a), Double(b)) => Double(a - b),
        ("*", Double(a), Double(b)) => Double(a * b),
        ("/", Double(a), Double(b)) => Double(a / b),
        ("+" | "-", Duration(a), Duration(b)) => Duration(whole(operator, *a, *b, "duration")?),
        ("+" | "-", Time(at), Duration(span)) | ("+", Duration(span), Time(at)) => {
            time::at_nanosecond(whole(operator, at.as_nanosecond(), i128::from(*span), "timestamp")?)?
        }
        ("-", Time(a), Time(b)) => {
            Duration((a.as_nanosecond() - b.as_nanosecond()).try_into().map_err(|_| EvalError::Overflow("duration"))?)
        }
        _ => return Ok(None),
    }))
}

fn whole<T: Into<i128> + TryFrom<i128>>(operator: &str, a: T, b: T, what: &'static str) -> Outcome<T> {
    let (a, b): (i128, i128) = (a.into(), b.into());
    let result = match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        _ if b == 0 => return Err(EvalError::DivisionByZero),
        "/" => a.checked_div(b),
        _ => a.checked_rem(b),
    };
    result.and_then(|result| result.try_into().ok()).ok_or(EvalError::Overflow(what))
}

/// A set takes only new items. In a keyed list, an item takes the place of the one with its key.
fn concatenate<'a>(a: &value::List<'a>, b: &value::List<'a>, meter: &Meter) -> Outcome<Val<'a>> {
    let (of, mut items, more) = (a.of(), a.to_vec(meter)?, b.to_vec(meter)?);
    if !compare::is_unordered(of) {
        items.extend(more);
        return Ok(Val::list(items));
    }
    let mut places = HashMap::new();
    for (place, item) in items.iter().enumerate() {
        places.insert(compare::identity(item, of, meter)?, place);
    }
    for item in more {
        let place = *places.entry(compare::identity(&item, of, meter)?).or_insert(items.len());
        match items.get_mut(place) {
            Some(same) if matches!(of, Type::KeyedList(..)) => *same = item,
            Some(_) => {}
            None => items.push(item),
        }
    }
    Ok(Val::list_of(items, of))
}
