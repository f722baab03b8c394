//! The notation of signatures.
//!
//! A row is `NAME...: PARAMETER... > RESULT; ...`, and gives every name every overload. A method's name starts with a
//! dot, and its receiver is the first parameter. `[T]` is a list, `{K,V}` a map and `?T` an optional. `A` and `B` stand
//! for any type, `O` for one that has an order and `N` for a number.

use crate::Type;

/// What each letter has come to stand for.
type Bindings = Vec<(&'static str, Type)>;

/// The row's own copy of the name, and its overloads.
pub(super) fn declares(row: &'static str, name: &str) -> Option<(&'static str, &'static str)> {
    let (names, overloads) = row.split_once(": ")?;
    Some((names.split(' ').find(|it| *it == name)?, overloads))
}

pub(super) fn overloads(text: &'static str) -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
    let halves = text.split(';').filter_map(|overload| overload.split_once('>'));
    halves.map(|(parameters, result)| (parameters.split_whitespace().collect(), result.trim()))
}

/// The result of one overload, if it takes these arguments.
pub(super) fn apply(parameters: &[&'static str], result: &'static str, arguments: &[Type]) -> Option<Type> {
    let mut bindings = Bindings::new();
    let fits = parameters.len() == arguments.len()
        && parameters.iter().zip(arguments).all(|(parameter, argument)| bind(parameter, argument, &mut bindings));
    fits.then(|| instantiate(result, &bindings))
}

enum Form {
    List(&'static str),
    Map(&'static str, &'static str),
    Optional(&'static str),
    Letter,
    Named(Type),
}

fn form(text: &'static str) -> Form {
    let inner = text.get(1..text.len().saturating_sub(1)).unwrap_or_default();
    Form::Named(match text {
        _ if text.starts_with('[') => return Form::List(inner),
        _ if text.starts_with('?') => return Form::Optional(&text[1..]),
        _ if text.starts_with('{') => {
            let (key, value) = inner.split_once(',').unwrap_or_default();
            return Form::Map(key, value);
        }
        "A" | "B" | "N" | "O" => return Form::Letter,
        "dyn" => Type::Dyn,
        "bool" => Type::Bool,
        "int" => Type::Int,
        "uint" => Type::Uint,
        "double" => Type::Double,
        "string" => Type::String,
        "bytes" => Type::Bytes,
        "timestamp" => Type::Timestamp,
        "duration" => Type::Duration,
        _ => Type::Opaque(text),
    })
}

fn bind(parameter: &'static str, argument: &Type, bindings: &mut Bindings) -> bool {
    let unknown = (*argument == Type::Dyn).then_some(argument);
    match form(parameter) {
        Form::List(item) => argument.item().or(unknown).is_some_and(|found| bind(item, found, bindings)),
        Form::Map(key, value) => (argument.entry().or(unknown.zip(unknown)))
            .is_some_and(|found| bind(key, found.0, bindings) && bind(value, found.1, bindings)),
        Form::Optional(inner) => match argument {
            Type::Optional(found) => bind(inner, found, bindings),
            _ => unknown.is_some_and(|found| bind(inner, found, bindings)),
        },
        Form::Named(wanted) => wanted.join(argument).is_some(),
        Form::Letter => {
            use Type::{Bool, Bytes, Double, Duration, Dyn, Int, String, Timestamp, Uint};
            let is_number = matches!(argument, Dyn | Int | Uint | Double);
            match parameter {
                // Numbers need not be of one type.
                "N" => is_number,
                "O" if !is_number && !matches!(argument, Bool | String | Bytes | Timestamp | Duration) => false,
                _ => {
                    let joined = bound(parameter, bindings).unwrap_or(argument).join(argument);
                    joined.map(|joined| bindings.push((parameter, joined))).is_some()
                }
            }
        }
    }
}

fn bound<'b>(letter: &str, bindings: &'b Bindings) -> Option<&'b Type> {
    bindings.iter().rfind(|binding| binding.0 == letter).map(|binding| &binding.1)
}

fn instantiate(text: &'static str, bindings: &Bindings) -> Type {
    match form(text) {
        Form::List(item) => Type::list(instantiate(item, bindings)),
        Form::Map(key, value) => Type::map(instantiate(key, bindings), instantiate(value, bindings)),
        Form::Optional(inner) => Type::Optional(instantiate(inner, bindings).into()),
        Form::Letter => bound(text, bindings).cloned().unwrap_or(Type::Dyn),
        Form::Named(named) => named,
    }
}
