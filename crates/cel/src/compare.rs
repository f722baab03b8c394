//! Equality and order.

use std::cmp::Ordering;
use std::collections::HashMap;

use crate::Type;
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::library::no_overload;
use crate::value::{List, Map, Text, Val};

pub(crate) fn equal(a: &Val, b: &Val, meter: &Meter) -> Outcome<bool> {
    meter.bytes(1)?;
    Ok(match (a, b) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Optional(Some(a)), Val::Optional(Some(b))) => equal(a, b, meter)?,
        (Val::List(a), Val::List(b)) => a.len() == b.len() && equal_lists(a, b, meter)?,
        (Val::Map(a), Val::Map(b)) => a.len() == b.len() && equal_maps(a, b, meter)?,
        (Val::Type(a), Val::Type(b)) | (Val::Format(a), Val::Format(b)) => a == b,
        (Val::Quantity(a), Val::Quantity(b)) => a == b,
        (Val::Ip(a), Val::Ip(b)) => a == b,
        (Val::Cidr(a), Val::Cidr(b)) => a == b,
        (Val::Url(a), Val::Url(b)) => meter.bytes(a.size()).map(|()| a == b)?,
        (Val::Semver(a), Val::Semver(b)) => a.compare(b, meter)?.is_eq(),
        _ => partial_order(a, b, meter)? == Some(Ordering::Equal),
    })
}

fn equal_maps(a: &Map, b: &Map, meter: &Meter) -> Outcome<bool> {
    for entry in a.iter(meter) {
        let (key, value) = entry?;
        if !b.get(&key, meter)?.map_or(Ok(false), |other| equal(&value, &other, meter))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn equal_lists(a: &List, b: &List, meter: &Meter) -> Outcome<bool> {
    for (left, right) in a.iter(meter).zip(b.iter(meter)) {
        if !equal(&left?, &right?, meter)? {
            let unordered = [a.of(), b.of()].into_iter().find(|of| is_unordered(of));
            return unordered.map_or(Ok(false), |of| equal_in_any_order(a, b, of, meter));
        }
    }
    Ok(true)
}

fn equal_in_any_order(a: &List, b: &List, of: &Type, meter: &Meter) -> Outcome<bool> {
    let mut unmatched: HashMap<String, Vec<Val>> = HashMap::new();
    for item in a.to_vec(meter)? {
        unmatched.entry(identity(&item, of, meter)?).or_default().push(item);
    }
    for item in b.iter(meter) {
        let item = item?;
        let partner = unmatched.get_mut(&identity(&item, of, meter)?).and_then(Vec::pop);
        if !partner.map_or(Ok(false), |partner| equal(&item, &partner, meter))? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) fn is_unordered(list: &Type) -> bool {
    matches!(list, Type::Set(_) | Type::KeyedList(..))
}

/// What tells an item of a set or of a keyed list from the others.
pub(crate) fn identity(item: &Val, list: &Type, meter: &Meter) -> Outcome<String> {
    let text = |value: &Val| Ok(value.to_json(meter)?.to_string());
    match (item, list) {
        (Val::Map(fields), Type::KeyedList(_, keys)) => {
            let part = |key| text(&fields.get(&Val::Str(Text::Borrowed(key)), meter)?.unwrap_or(Val::Null));
            Ok(keys.iter().map(|key| part(key)).collect::<Result<Vec<_>, EvalError>>()?.join(","))
        }
        _ => item.whole().map_or_else(|| text(item), |number| Ok(number.to_string())),
    }
}

/// `None` for values that have no order between them.
fn partial_order(a: &Val, b: &Val, meter: &Meter) -> Outcome<Option<Ordering>> {
    let bytes = |a: &[u8], b: &[u8]| meter.bytes(a.len().min(b.len())).map(|()| Some(a.cmp(b)));
    Ok(match (a, b) {
        (Val::Bool(a), Val::Bool(b)) => Some(a.cmp(b)),
        (Val::Str(a), Val::Str(b)) => bytes(a.as_bytes(), b.as_bytes())?,
        (Val::Bytes(a), Val::Bytes(b)) => bytes(a, b)?,
        (Val::Time(a), Val::Time(b)) => Some(a.cmp(b)),
        (Val::Duration(a), Val::Duration(b)) => Some(a.cmp(b)),
        (Val::Int(_) | Val::Uint(_), Val::Int(_) | Val::Uint(_)) => Some(a.whole().cmp(&b.whole())),
        _ => double(a).zip(double(b)).and_then(|(a, b)| a.partial_cmp(&b)),
    })
}

pub(crate) fn double(value: &Val) -> Option<f64> {
    match *value {
        Val::Int(it) => Some(it as f64),
        Val::Uint(it) => Some(it as f64),
        Val::Double(it) => Some(it),
        _ => None,
    }
}

pub(crate) fn order(a: &Val, b: &Val, meter: &Meter) -> Outcome<Ordering> {
    partial_order(a, b, meter)?.ok_or_else(|| match double(a).and(double(b)) {
        Some(_) => EvalError::Argument("NaN values cannot be ordered"),
        None => no_overload("comparison", [a, b]),
    })
}

/// The places at which a list has a value.
pub(crate) fn places(list: &List, value: &Val, meter: &Meter) -> impl Iterator<Item = Outcome<usize>> {
    list.iter(meter).enumerate().filter_map(move |(place, item)| {
        let same = meter.bytes(8).and(item).and_then(|item| equal(&item, value, meter));
        same.map(|same| same.then_some(place)).transpose()
    })
}

pub(crate) fn contains(list: &List, value: &Val, meter: &Meter) -> Outcome<bool> {
    Ok(places(list, value, meter).next().transpose()?.is_some())
}

/// The values in the order of their keys, which must be of one type. It is a merge sort, since comparing may fail.
pub(crate) fn sorted<'a>(mut keyed: Vec<(Val<'a>, Val<'a>)>, meter: &Meter) -> Outcome<Vec<(Val<'a>, Val<'a>)>> {
    if keyed.len() < 2 {
        return Ok(keyed);
    }
    meter.units(keyed.len())?;
    let mut right = sorted(keyed.split_off(keyed.len() / 2), meter)?.into_iter().peekable();
    let mut merged = Vec::new();
    for left in sorted(keyed, meter)? {
        while let Some(next) = right.peek()
            && order(&next.0, &left.0, meter)?.is_lt()
        {
            merged.extend(right.next());
        }
        merged.push(left);
    }
    merged.extend(right);
    Ok(merged)
}
