//! An OpenAPI v2 document as protobuf, in the messages of the gnostic library, which `kubectl` and `helm` read.

use serde_json::Value;

use crate::codec::protobuf_writer::{delimited, varint};

/// How a JSON value goes on the wire.
#[derive(Clone, Copy)]
enum Wire {
    Text,
    Flag,
    Integer,
    Double,
    /// An `Any` message, which holds YAML, and so can hold JSON.
    Yaml,
    /// An object's known keys, each with its field's number. The key `x-` stands for all extensions.
    Message(&'static [(&'static str, u64, Wire)]),
    /// A message whose only field has this number.
    Within(u64, &'static Wire),
    /// A message that repeats this field for each of an object's entries, as a name and a value.
    Entries(u64, &'static Wire),
    /// The messages that depend on the value, or hold themselves.
    Chosen(fn(&Value) -> Wire),
}

use Wire::{Chosen, Double, Entries, Flag, Integer, Message, Text, Within, Yaml};

const EXTENSIONS: &str = "x-";

const DOCUMENT: Wire = Message(&[
    ("swagger", 1, Text),
    ("info", 2, Message(&[("title", 1, Text), ("version", 2, Text)])),
    ("paths", 8, Entries(2, &PATH)),
    ("definitions", 9, Entries(1, &SCHEMA)),
]);

const PATH: Wire = Message(&[
    ("get", 2, OPERATION),
    ("put", 3, OPERATION),
    ("post", 4, OPERATION),
    ("delete", 5, OPERATION),
    ("patch", 8, OPERATION),
    ("parameters", 9, PARAMETER),
]);

const OPERATION: Wire = Message(&[
    ("tags", 1, Text),
    ("operationId", 5, Text),
    ("produces", 6, Text),
    ("consumes", 7, Text),
    ("parameters", 8, PARAMETER),
    ("responses", 9, Entries(1, &Within(1, &Message(&[("description", 1, Text), ("schema", 2, Within(1, &SCHEMA))])))),
    (EXTENSIONS, 13, Yaml),
]);

const PARAMETER: Wire = Within(1, &Chosen(parameter));

fn parameter(parameter: &Value) -> Wire {
    const BODY: Wire = Message(&[("name", 2, Text), ("in", 3, Text), ("required", 4, Flag), ("schema", 5, SCHEMA)]);
    const QUERY: Wire = Message(&[("in", 2, Text), ("name", 4, Text), ("type", 6, Text)]);
    const IN_PATH: Wire = Message(&[("required", 1, Flag), ("in", 2, Text), ("name", 4, Text), ("type", 5, Text)]);
    match parameter["in"].as_str() {
        Some("body") => Within(1, &BODY),
        Some("query") => Within(2, &Within(3, &QUERY)),
        _ => Within(2, &Within(4, &IN_PATH)),
    }
}

const SCHEMA: Wire = Chosen(schema);

fn schema(_: &Value) -> Wire {
    const FIELDS: Wire = Message(&[
        ("$ref", 1, Text),
        ("format", 2, Text),
        ("title", 3, Text),
        ("description", 4, Text),
        ("multipleOf", 6, Double),
        ("maximum", 7, Double),
        ("exclusiveMaximum", 8, Flag),
        ("minimum", 9, Double),
        ("exclusiveMinimum", 10, Flag),
        ("maxLength", 11, Integer),
        ("minLength", 12, Integer),
        ("pattern", 13, Text),
        ("maxItems", 14, Integer),
        ("minItems", 15, Integer),
        ("uniqueItems", 16, Flag),
        ("maxProperties", 17, Integer),
        ("minProperties", 18, Integer),
        ("required", 19, Text),
        ("enum", 20, Yaml),
        ("additionalProperties", 21, Chosen(|it| if it.is_boolean() { Within(2, &Flag) } else { Within(1, &SCHEMA) })),
        ("type", 22, Within(1, &Text)),
        ("items", 23, Within(1, &SCHEMA)),
        ("properties", 25, Entries(1, &SCHEMA)),
        (EXTENSIONS, 31, Yaml),
    ]);
    FIELDS
}

/// Protobuf merges messages that follow each other, so a document can be encoded a part at a time.
pub fn encode(document: &Value) -> Vec<u8> {
    content(DOCUMENT, document)
}

/// What a length-delimited field holds.
fn content(wire: Wire, value: &Value) -> Vec<u8> {
    let (mut out, entries) = (Vec::new(), value.as_object().into_iter().flatten());
    match wire {
        Message(fields) => {
            for (key, value) in entries {
                let is_extension = key.starts_with(EXTENSIONS);
                match fields.iter().find(|(known, ..)| *known == if is_extension { EXTENSIONS } else { key }) {
                    Some(&(_, number, wire)) if is_extension => named(&mut out, number, key, wire, value),
                    Some(&(_, number, wire)) => {
                        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                        items.iter().for_each(|item| field(&mut out, number, wire, item));
                    }
                    None => {}
                }
            }
        }
        Within(number, wire) => field(&mut out, number, *wire, value),
        Entries(number, wire) => entries.for_each(|(key, value)| named(&mut out, number, key, *wire, value)),
        Yaml => delimited(&mut out, 2, value.to_string().as_bytes()),
        _ => out.extend(value.as_str().unwrap_or_default().bytes()),
    }
    out
}

fn field(out: &mut Vec<u8>, number: u64, wire: Wire, value: &Value) {
    match wire {
        Chosen(choose) => field(out, number, choose(value), value),
        Flag | Integer => {
            varint(out, number << 3);
            varint(out, value.as_i64().unwrap_or(i64::from(value == true)).cast_unsigned());
        }
        Double => {
            varint(out, number << 3 | 1);
            out.extend(value.as_f64().unwrap_or_default().to_le_bytes());
        }
        _ => delimited(out, number, &content(wire, value)),
    }
}

fn named(out: &mut Vec<u8>, number: u64, name: &str, wire: Wire, value: &Value) {
    let mut pair = Vec::new();
    delimited(&mut pair, 1, name.as_bytes());
    field(&mut pair, 2, wire, value);
    delimited(out, number, &pair);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_definition_on_the_wire() {
        let document = json!({"definitions": {"A": {"maxItems": 300, "required": ["b", "c"], "x-d": [1]}}});
        let schema = b"\x70\xac\x02\x9a\x01\x01b\x9a\x01\x01c\xfa\x01\x0c\x0a\x03x-d\x12\x05\x12\x03[1]";
        assert_eq!(super::encode(&document), [&b"\x4a\x21\x0a\x1f\x0a\x01A\x12\x1a"[..], schema].concat());
    }
}
