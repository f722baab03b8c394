//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use super::{Answer, Library, no_overload, operators};
use crate::budget::Meter;
use crate::compare::{self, contains, equal, order, places};
use crate::error::{EvalError, Outcome};
use crate::value;
use crate::value::Val::{self, Bool, Int, List};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        ".isSorted: [O] > bool",
        ".min .max: [O] > O",
        ".sum: [int] > int; [uint] > uint; [double] > double; [duration] > duration",
        ".indexOf .lastIndexOf: [A] A > int",
        ".slice: [A] int int > [A]",
        ".flatten: [[A]] > [A]; [A] int > [dyn]",
        ".distinct .reverse: [A] > [A]",
        ".sort: [O] > [O]",
        "lists.range: int > [int]",
        "sets.contains sets.equivalent sets.intersects: [A] [A] > bool",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    let (list, rest) = match (name, arguments) {
        ("lists.range", [Int(end)]) => {
            meter.values((*end).try_into().unwrap_or_default())?;
            return Ok(Some(Val::list((0..*end).map(Int).collect())));
        }
        (_, [List(list), rest @ ..]) => (list, rest),
        _ => return Ok(None),
    };
    Ok(Some(match (name, rest) {
        (".isSorted", []) => Bool(is_sorted(&list.to_vec(meter)?, meter)?),
        (".min", []) => extreme(list, Ordering::Less, meter)?,
        (".max", []) => extreme(list, Ordering::Greater, meter)?,
        (".sum", []) => sum(list, meter)?,
        (".indexOf", [value]) => places(list, value, meter).next().transpose()?.map_or(Int(-1), Val::count),
        (".lastIndexOf", [value]) => places(list, value, meter).try_fold(Int(-1), |_, place| place.map(Val::count))?,
        (".slice", [Int(from), Int(to)]) => {
            let range = usize::try_from(*from).ok().zip(usize::try_from(*to).ok());
            let items = list.to_vec(meter)?;
            let part = range.and_then(|(from, to)| items.get(from..to)).map(<[_]>::to_vec);
            Val::list(
                part.ok_or(EvalError::Argument("a slice must lie within its list, and not end before it starts"))?,
            )
        }
        (".flatten", []) => Val::list(flatten(list, 1, meter)?),
        (".flatten", [Int(depth @ 0..)]) => Val::list(flatten(list, *depth, meter)?),
        (".flatten", [Int(_)]) => return Err(EvalError::Argument("the depth to flatten must not be negative")),
        (".distinct", []) => Val::list(distinct(list, meter)?),
        (".reverse", []) => Val::list(list.to_vec(meter)?.into_iter().rev().collect()),
        (".sort", []) => {
            let keyed = list.to_vec(meter)?.into_iter().map(|item| (item, Val::Null)).collect();
            Val::list(compare::sorted(keyed, meter)?.into_iter().map(|(item, _)| item).collect())
        }
        ("sets.contains", [List(other)]) => Bool(!any(other, list, false, meter)?),
        ("sets.equivalent", [List(other)]) => {
            Bool(!any(other, list, false, meter)? && !any(list, other, false, meter)?)
        }
        ("sets.intersects", [List(other)]) => Bool(any(list, other, true, meter)?),
        _ => return Ok(None),
    }))
}

/// Whether any of `items` is in `list`, or with `inside` false, whether any is not.
fn any(items: &value::List, list: &value::List, inside: bool, meter: &Meter) -> Outcome<bool> {
    for item in items.iter(meter) {
        if contains(list, &item?, meter)? == inside {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_sorted(items: &[Val], meter: &Meter) -> Outcome<bool> {
    items.windows(2).try_fold(true, |sorted, pair| Ok(sorted && order(&pair[0], &pair[1], meter)?.is_le()))
}

fn extreme<'a>(list: &value::List<'a>, toward: Ordering, meter: &Meter) -> Outcome<Val<'a>> {
    meter.units(list.len())?;
    let mut items = list.iter(meter);
    let first = items.next().ok_or(EvalError::Argument("an empty list has no least or greatest item"))??;
    items.try_fold(first, |best, item| {
        let item = item?;
        Ok(if order(&item, &best, meter)? == toward { item } else { best })
    })
}

fn sum<'a>(list: &value::List<'a>, meter: &Meter) -> Outcome<Val<'a>> {
    meter.units(list.len())?;
    let mut items = list.iter(meter);
    let zero = match list.of().item() {
        Some(crate::Type::Double) => Val::Double(0.0),
        Some(crate::Type::Duration) => Val::Duration(0),
        _ => Int(0),
    };
    let first = items.next().unwrap_or(Ok(zero))?;
    items.try_fold(first, |sum, item| {
        let item = item?;
        operators::arithmetic("+", &sum, &item)?.ok_or_else(|| no_overload("sum", [&sum, &item]))
    })
}

fn flatten<'a>(list: &value::List<'a>, depth: i64, meter: &Meter) -> Outcome<Vec<Val<'a>>> {
    let mut flat = Vec::new();
    for item in list.to_vec(meter)? {
        match item {
            List(inner) if depth > 0 => flat.extend(flatten(&inner, depth - 1, meter)?),
            other => flat.push(other),
        }
    }
    Ok(flat)
}

fn distinct<'a>(list: &value::List<'a>, meter: &Meter) -> Outcome<Vec<Val<'a>>> {
    let mut kept: Vec<Val> = Vec::new();
    for item in list.to_vec(meter)? {
        meter.units(kept.len())?;
        if !kept.iter().try_fold(false, |seen, other| Outcome::Ok(seen || equal(other, &item, meter)?))? {
            kept.push(item);
        }
    }
    Ok(kept)
}
