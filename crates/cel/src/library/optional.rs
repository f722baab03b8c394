//! Optionals. Their lazy operations are syntax.

use super::{Answer, Library, no_overload};
use crate::budget::Meter;
use crate::error::EvalError;
use crate::value::Val::{self, Bool, List, Optional};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "optional.of optional.ofNonZeroValue: A > ?A",
        "optional.none: > ?A",
        ".hasValue: ?A > bool",
        ".value: ?A > A",
        ".first .last: [A] > ?A",
        "optional.unwrap .unwrapOpt: [?A] > [A]",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    Ok(Some(match (name, arguments) {
        ("optional.of", [value]) => Val::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Val::optional((!is_zero(value)).then(|| value.clone())),
        ("optional.none", []) => Optional(None),
        (".hasValue", [Optional(inner)]) => Bool(inner.is_some()),
        (".value", [Optional(it)]) => {
            it.as_deref().cloned().ok_or(EvalError::Argument("optional.none() dereference"))?
        }
        (".first", [List(list)]) => Val::optional(list.get(0, meter)?),
        (".last", [List(list)]) => Val::optional(list.get(list.len().saturating_sub(1), meter)?),
        ("optional.unwrap" | ".unwrapOpt", [List(list)]) => {
            let held = list.to_vec(meter)?.into_iter().filter_map(|item| match item {
                Optional(inner) => inner.as_deref().cloned().map(Ok),
                other => Some(Err(no_overload(name, [&other]))),
            });
            Val::list(held.collect::<Result<_, _>>()?)
        }
        _ => return Ok(None),
    }))
}

fn is_zero(value: &Val) -> bool {
    match value {
        Val::Null | Bool(false) | Val::Duration(0) => true,
        Val::Str(text) => text.is_empty(),
        Val::Bytes(bytes) => bytes.is_empty(),
        List(list) => list.len() == 0,
        Val::Map(map) => map.len() == 0,
        _ => value.whole() == Some(0),
    }
}
