//! The types of values.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Known only at run time.
    Dyn,
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Timestamp,
    Duration,
    List(Arc<Type>),
    /// A list whose order doesn't count, and whose `+` is a union.
    Set(Arc<Type>),
    /// A list of objects that the named fields identify. Its order doesn't count, and its `+` merges.
    KeyedList(Arc<Type>, Arc<[String]>),
    /// A map from strings.
    Map(Arc<Type>),
    /// A map from other keys, which only an expression can build.
    MapOf(Arc<Type>, Arc<Type>),
    /// Fields by their names in JSON. Expressions write them escaped: `x-y` as `x__dash__y`.
    Object(Arc<BTreeMap<String, Type>>),
    Optional(Arc<Type>),
    /// A library's type, such as a quantity.
    Opaque(&'static str),
}

impl Type {
    pub const AUTHORIZER: Self = Self::Opaque("Authorizer");

    pub fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub fn object<'n>(fields: impl IntoIterator<Item = (&'n str, Self)>) -> Self {
        Self::Object(Arc::new(fields.into_iter().map(|(name, of)| (name.to_owned(), of)).collect()))
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        if key == Self::String { Self::Map(value.into()) } else { Self::MapOf(key.into(), value.into()) }
    }

    /// The type of a list's items.
    pub(crate) fn item(&self) -> Option<&Self> {
        match self {
            Self::List(item) | Self::Set(item) | Self::KeyedList(item, _) => Some(item),
            _ => None,
        }
    }

    /// The types of a map's keys and values.
    pub(crate) fn entry(&self) -> Option<(&Self, &Self)> {
        match self {
            Self::Map(value) => Some((&Self::String, value)),
            Self::MapOf(key, value) => Some((key, value)),
            _ => None,
        }
    }

    /// How many lists, maps and optionals lie within each other.
    pub(crate) fn depth(&self) -> usize {
        let inner = std::iter::successors(Some(self), |outer| match outer {
            Self::Optional(inner) => Some(inner),
            _ => outer.item().or(outer.entry().map(|(_, value)| value)),
        });
        inner.count()
    }

    /// The type that holds both, if they are alike.
    pub(crate) fn join(&self, other: &Self) -> Option<Self> {
        let nullable = |of: &Self| {
            matches!(of, Self::Object(_) | Self::Optional(_) | Self::Opaque(_) | Self::Timestamp | Self::Duration)
        };
        match (self, other) {
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Null, other) | (other, Self::Null) if nullable(other) => Some(other.clone()),
            (Self::Optional(a), Self::Optional(b)) => Some(Self::Optional(a.join(b)?.into())),
            _ => match (self.item().zip(other.item()), self.entry().zip(other.entry())) {
                (Some((a, b)), _) => a.join(b).map(Self::list),
                (_, Some((a, b))) => Some(Self::map(a.0.join(b.0)?, a.1.join(b.1)?)),
                _ => (self == other).then(|| self.clone()),
            },
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::List(item) | Self::Set(item) | Self::KeyedList(item, _) => return write!(f, "list({item})"),
            Self::Map(value) => return write!(f, "map(string, {value})"),
            Self::MapOf(key, value) => return write!(f, "map({key}, {value})"),
            Self::Optional(inner) => return write!(f, "optional({inner})"),
            Self::Dyn => "dyn",
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Timestamp => "timestamp",
            Self::Duration => "duration",
            Self::Object(_) => "object",
            Self::Opaque(name) => name,
        })
    }
}
