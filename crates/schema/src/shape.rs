//! How a type is described.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use crate::table;

/// What a value looks like.
#[derive(Clone, Debug)]
pub enum Shape {
    String,
    Bool,
    Int32,
    Int64,
    Float64,
    /// Base64 in JSON.
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON.
    Raw,
    /// A list of strings that protobuf wraps in a message, so that it can be a map's value.
    Strings,
    List(Box<Shape>),
    Map(Box<Shape>),
    /// A struct of the generated table. It is an index because types refer to each other in circles.
    Named(usize),
    Declared(Arc<Declared>),
}

/// A type that a user's schema declares. It says what is kept and how it merges; validation judges the rest.
#[derive(Debug, Default)]
pub struct Declared {
    pub layout: Struct,
    /// What the keys that `layout` doesn't name hold. Without it they are dropped.
    pub others: Option<Shape>,
    pub item: Option<Shape>,
    pub list_type: Option<ListType>,
}

impl Shape {
    pub fn as_struct(&self) -> Option<&Struct> {
        match self {
            Self::Named(index) => table::get().structs.get(*index),
            Self::Declared(declared) => Some(&declared.layout),
            _ => None,
        }
    }

    /// Whether this built-in type has a protobuf form. The clients of OpenShift's kinds and the catalog's send JSON.
    pub fn has_protobuf(&self) -> bool {
        let is_json_only = |name: &str| ["openshift/", "servicecatalog/"].iter().any(|start| name.starts_with(start));
        matches!(self, Self::Named(_)) && self.as_struct().is_some_and(|layout| !is_json_only(&layout.name))
    }

    /// The shape of a list's items.
    pub fn item(&self) -> Option<&Shape> {
        match self {
            Self::List(item) => Some(item),
            Self::Strings => Some(&Self::String),
            Self::Declared(declared) => declared.item.as_ref(),
            _ => None,
        }
    }

    /// The declared field `key` of a struct.
    pub fn field(&self, key: &str) -> Option<&Field> {
        self.as_struct()?.field(key)
    }

    /// The shape of what a struct or a map holds under `key`. What isn't declared can be anything.
    pub fn child(&self, key: &str) -> &Shape {
        match (self.field(key), self) {
            (Some(field), _) => &field.shape,
            (None, Self::Map(value)) => value,
            (None, Self::Declared(declared)) => declared.others.as_ref().unwrap_or(&Self::Raw),
            (None, _) => &Self::Raw,
        }
    }
}

/// An object with named fields.
#[derive(Debug, Default)]
pub struct Struct {
    /// Such as `core/v1.Pod`.
    pub name: String,
    /// Such as `io.k8s.api.core.v1.Pod`.
    pub openapi_name: String,
    /// Sorted by name, with the fields of inlined structs among them, as JSON has them.
    pub fields: Vec<Field>,
    /// Structs whose fields JSON inlines, but protobuf nests under a number.
    pub(crate) inlined: Vec<(u32, Shape)>,
    /// Server-side apply replaces it whole.
    pub atomic: bool,
    /// In JSON it is the value of one of its fields, not an object of them.
    pub(crate) union: bool,
}

impl Struct {
    pub fn of(mut fields: Vec<Field>, atomic: bool) -> Self {
        fields.sort_by(|a, b| a.name.cmp(&b.name));
        Self { fields, atomic, ..Self::default() }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.binary_search_by(|field| field.name.as_ref().cmp(name)).ok().map(|index| &self.fields[index])
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: Cow<'static, str>,
    pub shape: Shape,
    /// The protobuf number; 0 for a field that is inlined from another struct, or isn't on the wire.
    pub(crate) number: u32,
    /// Whether "not set" differs from the zero value: `replicas: 0` is kept, where `hostPort: 0` is dropped.
    pub(crate) pointer: bool,
    pub(crate) omit_empty: bool,
    pub(crate) omit_zero: bool,
    pub required: bool,
    /// Server-side apply replaces this map or struct whole.
    pub atomic: bool,
    /// Its fields have owners of their own, although its type is atomic.
    pub(crate) granular: bool,
    /// The strategic merge patch strategies, comma-separated.
    pub(crate) patch_strategy: &'static str,
    pub(crate) merge_key: Option<&'static str>,
    pub list_type: Option<ListType>,
    pub default: Option<Value>,
}

/// How server-side apply tells a list's items apart.
#[derive(Clone, Debug, PartialEq)]
pub enum ListType {
    Atomic,
    Set,
    Map(Vec<Cow<'static, str>>),
}

impl Field {
    /// An optional field with no merge rules.
    pub fn new(name: impl Into<Cow<'static, str>>, shape: Shape) -> Self {
        Self {
            name: name.into(),
            shape,
            number: 0,
            pointer: true,
            omit_empty: true,
            omit_zero: false,
            required: false,
            atomic: false,
            granular: false,
            patch_strategy: "",
            merge_key: None,
            list_type: None,
            default: None,
        }
    }

    pub(crate) fn has_strategy(&self, strategy: &str) -> bool {
        self.patch_strategy.split(',').any(|known| known == strategy)
    }
}
