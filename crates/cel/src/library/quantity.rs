//! Resource quantities.

use evenkeel_schema::Quantity;

use super::{Answer, Library, ranking, read_texts};
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Val::{self, Bool, Int, Str};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "quantity: string > Quantity",
        "isQuantity: string > bool",
        "sign .sign .asInteger: Quantity > int",
        ".isInteger: Quantity > bool",
        ".asApproximateFloat: Quantity > double",
        ".add .sub: Quantity Quantity > Quantity; Quantity int > Quantity",
        ".isLessThan .isGreaterThan: Quantity Quantity > bool",
        ".compareTo: Quantity Quantity > int",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    let (amount, other) = match (name, arguments) {
        ("quantity", [Str(text)]) => return Ok(Some(Val::Quantity(parse(text)?.into()))),
        ("isQuantity", [Str(text)]) => return Ok(Some(Bool(parse(text).is_ok()))),
        (_, [Val::Quantity(amount)]) => (**amount, None),
        (_, [Val::Quantity(amount), Val::Quantity(other)]) => (**amount, Some(**other)),
        (".add" | ".sub", [Val::Quantity(amount), Int(other)]) => (**amount, Some(parse(&other.to_string())?)),
        _ => return Ok(None),
    };
    let integer = || Some(amount.whole()).filter(|whole| parse(&whole.to_string()) == Ok(amount));
    Ok(Some(match (name, other) {
        ("sign" | ".sign", None) => Int(amount.cmp(&Quantity::default()) as i64),
        (".isInteger", None) => Bool(integer().is_some()),
        (".asInteger", None) => Int(integer().ok_or(EvalError::Argument("the quantity is no 64-bit integer"))?),
        (".asApproximateFloat", None) => Val::Double(amount.approximate()),
        (".add", Some(other)) => Val::Quantity((amount + other).into()),
        (".sub", Some(other)) => Val::Quantity((amount + other.negated()).into()),
        _ => return Ok(other.and_then(|other| ranking(name, amount.cmp(&other)))),
    }))
}

fn parse(text: &str) -> Outcome<Quantity> {
    Quantity::parse(text).map_err(|_| EvalError::malformed(text, "a quantity, such as 100m or 1.5Gi"))
}
