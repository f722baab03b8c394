//! Loads the generated table of built-in types.
//!
//! ```text
//! package core/v1 io.k8s.api.core.v1           a short name, and the prefix of OpenAPI names
//! type Container [atomic] [union]
//!  ports 6 []ContainerPort omitempty list=map   JSON name (~ when inlined), protobuf number, shape, attributes
//! ```
//!
//! In a shape, `*` marks a pointer, `[]` a list and `{}` a map. A struct of another package has that package's name.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::{Field, ListType, Shape, Struct};

const TEXT: &str = include_str!("../types.txt");
const INLINE: &str = "~";

pub(crate) struct Table {
    pub(crate) structs: Vec<Struct>,
    by_name: HashMap<(&'static str, &'static str), usize>,
}

pub(crate) fn get() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(Table::load);
    &TABLE
}

/// The shape of a built-in type, by a name such as `apps/v1.Deployment`.
pub fn shape_of(name: &str) -> Option<Shape> {
    get().by_name.get(&name.split_once('.')?).copied().map(Shape::Named)
}

impl Table {
    fn load() -> Self {
        let mut table = Self { structs: Vec::new(), by_name: HashMap::new() };
        let mut field_lines = Vec::new();
        let (mut package, mut prefix) = ("", "");
        for line in TEXT.lines() {
            match line.split_once(' ') {
                Some(("package", names)) => (package, prefix) = names.split_once(' ').unwrap_or_default(),
                Some(("type", rest)) => table.declare(package, prefix, rest),
                Some(("", field)) => field_lines.push((table.structs.len() - 1, package, field)),
                _ => {}
            }
        }
        let mut declared = vec![Vec::new(); table.structs.len()];
        for (owner, package, line) in field_lines {
            declared[owner].extend(table.read_field(package, line));
        }
        for (each, own) in table.structs.iter_mut().zip(&declared) {
            each.fields = flatten(own, &declared);
            each.fields.sort_by(|a, b| a.name.cmp(&b.name));
            each.fields.shrink_to_fit();
            let inlined = own.iter().filter(|field| field.name == INLINE);
            each.inlined = inlined.map(|field| (field.number, field.shape.clone())).collect();
        }
        table
    }

    fn declare(&mut self, package: &'static str, prefix: &str, line: &'static str) {
        let (name, attributes) = line.split_once(' ').unwrap_or((line, ""));
        self.by_name.insert((package, name), self.structs.len());
        self.structs.push(Struct {
            name: format!("{package}.{name}"),
            openapi_name: format!("{prefix}.{name}"),
            atomic: attributes.contains("atomic"),
            union: attributes.contains("union"),
            ..Struct::default()
        });
    }

    fn read_field(&self, package: &str, line: &'static str) -> Option<Field> {
        let mut words = line.split(' ');
        let (name, number, shape) = (words.next()?, words.next()?.parse().ok()?, words.next()?);
        let pointer = shape.starts_with('*');
        let shape = self.read_shape(package, shape.trim_start_matches('*'))?;
        let mut field = Field { number, pointer, omit_empty: false, ..Field::new(name, shape) };
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("omitempty", _) => field.omit_empty = true,
                ("omitzero", _) => field.omit_zero = true,
                ("required", _) => field.required = true,
                ("atomic", _) => field.atomic = true,
                ("granular", _) => field.granular = true,
                ("patch", strategy) => field.patch_strategy = strategy,
                ("merge-key", key) => field.merge_key = Some(key),
                ("list", "set") => field.list_type = Some(ListType::Set),
                ("list", _) => field.list_type = Some(ListType::Atomic),
                ("keys", keys) => field.list_type = Some(ListType::Map(keys.split(',').map(Into::into).collect())),
                ("default", json) => field.default = Some(serde_json::from_str(json).ok()?),
                _ => return None,
            }
        }
        Some(field)
    }

    fn read_shape(&self, package: &str, text: &str) -> Option<Shape> {
        if let Some(item) = text.strip_prefix("[]") {
            return Some(Shape::List(Box::new(self.read_shape(package, item)?)));
        }
        if let Some(value) = text.strip_prefix("{}") {
            return Some(Shape::Map(Box::new(self.read_shape(package, value)?)));
        }
        Some(match text {
            "string" => Shape::String,
            "bool" => Shape::Bool,
            "int32" => Shape::Int32,
            "int64" => Shape::Int64,
            "float64" => Shape::Float64,
            "bytes" => Shape::Bytes,
            "time" => Shape::Time,
            "micro-time" => Shape::MicroTime,
            "quantity" => Shape::Quantity,
            "int-or-string" => Shape::IntOrString,
            "raw" => Shape::Raw,
            "strings" => Shape::Strings,
            name => Shape::Named(*self.by_name.get(&name.split_once('.').unwrap_or((package, name)))?),
        })
    }
}

/// A struct's fields as JSON has them.
fn flatten(own: &[Field], declared: &[Vec<Field>]) -> Vec<Field> {
    let expand = |field: &Field| match field.shape {
        Shape::Named(inner) if field.name == INLINE => {
            flatten(&declared[inner], declared).into_iter().map(|field| Field { number: 0, ..field }).collect()
        }
        _ => vec![field.clone()],
    };
    own.iter().flat_map(expand).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_understood() {
        let mut package = "";
        for line in TEXT.lines().skip(1) {
            match line.split_once(' ').unwrap() {
                ("package", names) => package = names.split(' ').next().unwrap(),
                ("type", _) => {}
                (_, field) => assert!(get().read_field(package, field).is_some(), "{package}:{line}"),
            }
        }
    }

    #[test]
    fn inlined_fields_are_found() {
        let volume = shape_of("core/v1.Volume").unwrap();
        assert_eq!(volume.child("configMap").field("name").map(|field| field.number), Some(0));
        assert!(shape_of("core/v1.NoSuchType").is_none());
    }
}
