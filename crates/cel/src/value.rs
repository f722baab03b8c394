//! Values at run time. Those that come from JSON borrow it, and are converted as they are reached.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_schema::{Object, Quantity};
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use crate::Type;
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::library::authorizer::{Check, Decision};
use crate::library::semver::Semver;
use crate::library::url::Url;
use crate::library::{convert, time};
use crate::syntax::Field;

#[derive(Clone)]
pub(crate) enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    Time(Timestamp),
    /// In nanoseconds.
    Duration(i64),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Quantity(Rc<Quantity>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Semver(Rc<Semver>),
    Format(&'static str),
    Check(Rc<Check<'a>>),
    Decision(Rc<Decision>),
    /// A policy's `variables`, which are evaluated when first read.
    Variables,
}

#[derive(Clone)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Built(Rc<str>),
}

/// The type is that of the list as a whole.
#[derive(Clone)]
pub(crate) enum List<'a> {
    Json(&'a [Value], &'a Type),
    Built(Rc<Built<Vec<Val<'a>>>>, &'a Type),
}

#[derive(Clone)]
pub(crate) enum Map<'a> {
    Json(&'a Object, &'a Type),
    Built(Rc<Built<Entries<'a>>>),
}

/// What an expression built, and how deeply it nests.
pub(crate) struct Built<T> {
    content: T,
    depth: usize,
}

/// Each key as it was given, with its value.
pub(crate) type Entries<'a> = BTreeMap<Key, (Val<'a>, Val<'a>)>;

/// What tells a map's keys apart. Equal numbers are one key, whatever their types.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Bool(bool),
    Number(i128),
    Text(String),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Built(text) => text,
        }
    }
}

impl<'a> Val<'a> {
    pub(crate) fn from_json(json: &'a Value, of: &'a Type, meter: &Meter) -> Outcome<Self> {
        Ok(match json {
            Value::Null => Self::Null,
            Value::Bool(it) => Self::Bool(*it),
            Value::Number(number) => match (number.as_i64(), number.as_f64().unwrap_or(f64::NAN), of) {
                (_, double, Type::Double) => Self::Double(double),
                (Some(whole), ..) => Self::Int(whole),
                (_, double, Type::Int) if double.fract() == 0.0 => Self::Int(convert::truncate(double)?),
                (_, double, _) => Self::Double(double),
            },
            Value::String(text) if matches!(of, Type::Bytes | Type::Timestamp | Type::Duration) => {
                meter.bytes(text.len())?;
                Self::decoded(text, of)?
            }
            Value::String(text) => Self::Str(Text::Borrowed(text)),
            Value::Array(items) => Self::List(List::Json(items, of)),
            Value::Object(entries) => Self::Map(Map::Json(entries, of)),
        })
    }

    fn decoded(text: &str, of: &Type) -> Outcome<Self> {
        match of {
            Type::Timestamp if text.len() == "2006-01-02".len() => time::timestamp(&format!("{text}T00:00:00Z")),
            Type::Timestamp => time::timestamp(text),
            Type::Duration => time::duration(text, true),
            _ => (BASE64_STANDARD.decode(text.replace('-', "+").replace('_', "/")))
                .map(|bytes| Self::Bytes(bytes.into()))
                .map_err(|_| EvalError::malformed(text, "base64")),
        }
    }

    pub(crate) fn text(text: impl Into<Rc<str>>) -> Self {
        Self::Str(Text::Built(text.into()))
    }

    pub(crate) fn count(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    pub(crate) fn list(items: Vec<Self>) -> Self {
        Self::list_of(items, &Type::Dyn)
    }

    pub(crate) fn list_of(items: Vec<Self>, of: &'a Type) -> Self {
        let depth = 1 + items.iter().map(Self::depth).max().unwrap_or_default();
        Self::List(List::Built(Built { content: items, depth }.into(), of))
    }

    pub(crate) fn map(entries: Entries<'a>) -> Self {
        let depth = 1 + entries.values().map(|(_, value)| value.depth()).max().unwrap_or_default();
        Self::Map(Map::Built(Built { content: entries, depth }.into()))
    }

    pub(crate) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    /// How deeply the built parts nest. Whoever decoded the JSON parts has bounded those.
    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::List(List::Built(built, _)) => built.depth,
            Self::Map(Map::Built(built)) => built.depth,
            Self::Optional(Some(inner)) => 1 + inner.depth(),
            _ => 0,
        }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Time(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::List(_) => "list",
            Self::Map(_) | Self::Variables => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::Check(_) => "kubernetes.authorization.Authorizer",
            Self::Decision(_) => "kubernetes.authorization.Decision",
        }
    }

    /// The number, if it is a whole one.
    pub(crate) fn whole(&self) -> Option<i128> {
        match *self {
            Self::Int(it) => Some(it.into()),
            Self::Uint(it) => Some(it.into()),
            Self::Double(it) if it.fract() == 0.0 => convert::truncate(it).ok(),
            _ => None,
        }
    }

    fn key(&self, meter: &Meter) -> Outcome<Option<Key>> {
        Ok(match self {
            Self::Bool(it) => Some(Key::Bool(*it)),
            Self::Str(text) => meter.bytes(text.len()).map(|()| Some(Key::Text(text.to_string())))?,
            _ => self.whole().map(Key::Number),
        })
    }

    pub(crate) fn to_json(&self, meter: &Meter) -> Outcome<Value> {
        meter.values(1)?;
        Ok(match self {
            Self::Null | Self::Optional(None) => Value::Null,
            Self::Optional(Some(inner)) => inner.to_json(meter)?,
            Self::Bool(it) => (*it).into(),
            Self::Int(it) => (*it).into(),
            Self::Uint(it) => (*it).into(),
            Self::Double(it) if it.is_finite() => (*it).into(),
            Self::Bytes(bytes) => meter.bytes(bytes.len()).map(|()| BASE64_STANDARD.encode(bytes))?.into(),
            Self::List(list) => list.iter(meter).map(|item| item?.to_json(meter)).collect::<Outcome<_>>()?,
            Self::Map(map) => {
                let entry = |(key, value): (Self, Self)| Ok((convert::text(&key, meter)?, value.to_json(meter)?));
                map.iter(meter).map(|it| entry(it?)).collect::<Outcome<Object>>()?.into()
            }
            _ => convert::text(self, meter)?.into(),
        })
    }
}

/// Adds an entry, and says whether its key is new.
pub(crate) fn insert<'a>(entries: &mut Entries<'a>, key: Val<'a>, value: Val<'a>, meter: &Meter) -> Outcome<bool> {
    meter.values(4)?;
    let identity = key.key(meter)?.ok_or(EvalError::Argument("a map's keys must be strings, integers or booleans"))?;
    Ok(entries.insert(identity, (key, value)).is_none())
}

impl<'a> List<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(built, _) => built.content.len(),
        }
    }

    pub(crate) fn of(&self) -> &'a Type {
        let (Self::Json(_, of) | Self::Built(_, of)) = self;
        of
    }

    pub(crate) fn get(&self, index: usize, meter: &Meter) -> Outcome<Option<Val<'a>>> {
        meter.bytes(1)?;
        match self {
            Self::Json(items, of) => {
                items.get(index).map(|item| Val::from_json(item, of.item().unwrap_or(&Type::Dyn), meter)).transpose()
            }
            Self::Built(built, _) => Ok(built.content.get(index).cloned()),
        }
    }

    pub(crate) fn iter(&self, meter: &Meter) -> impl Iterator<Item = Outcome<Val<'a>>> {
        (0..self.len()).filter_map(move |index| self.get(index, meter).transpose())
    }

    pub(crate) fn to_vec(&self, meter: &Meter) -> Outcome<Vec<Val<'a>>> {
        meter.values(self.len())?;
        self.iter(meter).collect()
    }
}

impl<'a> Map<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(entries, _) => entries.len(),
            Self::Built(built) => built.content.len(),
        }
    }

    fn member(name: &str, json: &'a Value, of: &'a Type, meter: &Meter) -> Outcome<Val<'a>> {
        let member = match of {
            Type::Object(fields) => fields.get(name),
            _ => of.entry().map(|(_, value)| value),
        };
        Val::from_json(json, member.unwrap_or(&Type::Dyn), meter)
    }

    pub(crate) fn get(&self, key: &Val, meter: &Meter) -> Outcome<Option<Val<'a>>> {
        match (self, key) {
            (Self::Json(entries, of), Val::Str(name)) => {
                meter.bytes(name.len() / 16)?;
                entries.get(&**name).map(|json| Self::member(name, json, of, meter)).transpose()
            }
            (Self::Json(..), _) => Ok(None),
            (Self::Built(built), _) => Ok(key.key(meter)?.and_then(|key| Some(built.content.get(&key)?.1.clone()))),
        }
    }

    pub(crate) fn field(&self, field: &Field, meter: &Meter) -> Outcome<Option<Val<'a>>> {
        let get = |name| self.get(&Val::Str(Text::Borrowed(name)), meter);
        let either = |first, second| get(first)?.map_or_else(|| get(second), |found| Ok(Some(found)));
        match self {
            // In an object with a schema, null is the same as absent.
            Self::Json(_, Type::Object(_)) => {
                Ok(either(&field.unescaped, &field.written)?.filter(|value| !matches!(value, Val::Null)))
            }
            Self::Json(_, Type::Dyn) => either(&field.written, &field.unescaped),
            _ => get(&field.written),
        }
    }

    pub(crate) fn iter<'m>(&'m self, meter: &'m Meter) -> Box<dyn Iterator<Item = Outcome<(Val<'a>, Val<'a>)>> + 'm> {
        match self {
            Self::Json(entries, of) => Box::new(entries.iter().map(move |(name, json)| {
                meter.bytes(1)?;
                Ok((Val::Str(Text::Borrowed(name)), Self::member(name, json, of, meter)?))
            })),
            Self::Built(built) => Box::new(built.content.values().map(|entry| meter.bytes(1).map(|()| entry.clone()))),
        }
    }
}
