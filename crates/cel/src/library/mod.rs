//! Operators and functions. Each module is a [`Library`]: the signatures for the checker, and one `match` to run them.

pub(crate) mod authorizer;
pub(crate) mod convert;
mod formats;
mod lists;
mod net;
mod operators;
mod optional;
pub(crate) mod pattern;
mod printf;
mod quantity;
pub(crate) mod semver;
mod signature;
mod strings;
pub(crate) mod time;
pub(crate) mod url;

use crate::Type;
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Val;

/// `None` if the library has no such function for these arguments.
type Answer<'a> = Outcome<Option<Val<'a>>>;

struct Library {
    /// In the notation of [`signature`].
    signatures: &'static [&'static str],
    call: for<'a> fn(&str, &[Val<'a>], &Meter) -> Answer<'a>,
}

static LIBRARIES: [Library; 13] = [
    operators::LIBRARY,
    convert::LIBRARY,
    optional::LIBRARY,
    strings::LIBRARY,
    lists::LIBRARY,
    pattern::LIBRARY,
    time::LIBRARY,
    url::LIBRARY,
    quantity::LIBRARY,
    net::LIBRARY,
    semver::LIBRARY,
    formats::LIBRARY,
    authorizer::LIBRARY,
];

/// All the overloads of one name.
pub(crate) struct Function {
    /// A method's starts with a dot.
    pub(crate) name: &'static str,
    libraries: Vec<&'static Library>,
}

impl Function {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut found = None;
        for library in &LIBRARIES {
            if let Some((name, _)) = library.signatures.iter().find_map(|row| signature::declares(row, name)) {
                found.get_or_insert(Self { name, libraries: Vec::new() }).libraries.push(library);
            }
        }
        found
    }

    /// The parameters and the result of each overload.
    pub(crate) fn signatures(&self) -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
        let rows = self.libraries.iter().flat_map(|library| library.signatures);
        rows.filter_map(|row| signature::declares(row, self.name)).flat_map(|(_, it)| signature::overloads(it))
    }

    /// What a call gives, if any overload takes these arguments.
    pub(crate) fn result(&self, arguments: &[Type]) -> Option<Type> {
        let results = self.signatures().filter_map(|(takes, gives)| signature::apply(&takes, gives, arguments));
        results.reduce(|a, b| if a == b { a } else { Type::Dyn })
    }

    pub(crate) fn call<'a>(&self, arguments: &[Val<'a>], meter: &Meter) -> Outcome<Val<'a>> {
        for library in &self.libraries {
            if let Some(result) = (library.call)(self.name, arguments, meter)? {
                return Ok(result);
            }
        }
        Err(no_overload(self.name, arguments))
    }
}

pub(crate) fn no_overload<'v, 'a: 'v>(function: &str, arguments: impl IntoIterator<Item = &'v Val<'a>>) -> EvalError {
    let arguments = arguments.into_iter().map(Val::type_name).collect::<Vec<_>>().join(", ");
    EvalError::NoOverload { function: function.trim_start_matches('.').to_owned(), arguments }
}

/// Pays for reading each text among the arguments once.
fn read_texts(arguments: &[Val], meter: &Meter) -> Outcome<()> {
    arguments.iter().try_for_each(|it| if let Val::Str(text) = it { meter.bytes(text.len()) } else { Ok(()) })
}

/// The methods that quantities and versions share.
fn ranking<'a>(name: &str, order: std::cmp::Ordering) -> Option<Val<'a>> {
    match name {
        ".isLessThan" => Some(Val::Bool(order.is_lt())),
        ".isGreaterThan" => Some(Val::Bool(order.is_gt())),
        ".compareTo" => Some(Val::Int(order as i64)),
        _ => None,
    }
}

#[cfg(test)]
pub(crate) fn all_names() -> impl Iterator<Item = &'static str> {
    let rows = LIBRARIES.iter().flat_map(|library| library.signatures);
    rows.filter_map(|row| row.split_once(": ")).flat_map(|(names, _)| names.split(' '))
}
