//! Writes objects that are in canonical form in Kubernetes' protobuf encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::protobuf::MAGIC;
use crate::{Shape, Struct, shape_of, time};

/// An object with its envelope.
pub fn write_protobuf(object: &Value, shape: &Shape) -> Vec<u8> {
    enveloped(object, |out| shape.as_struct().iter().for_each(|layout| out.fields(object, layout)))
}

/// A list with its envelope. Every kind's has the same two fields.
pub fn write_protobuf_list(list: &Value, item: &Shape) -> Vec<u8> {
    enveloped(list, |out| {
        out.value(1, &list["metadata"], &shape_of("meta/v1.ListMeta").unwrap_or(Shape::Raw));
        list["items"].as_array().into_iter().flatten().for_each(|each| out.value(2, each, item));
    })
}

/// An event of a watch, after its length.
pub fn write_protobuf_event(sort: &str, object: &Value, shape: &Shape) -> Vec<u8> {
    let mut event = Message::default();
    event.bytes(1, sort.as_bytes());
    event.nested(2, |out| out.bytes(1, &write_protobuf(object, shape)));
    [&u32::try_from(event.0.len()).unwrap_or(u32::MAX).to_be_bytes()[..], &event.0].concat()
}

fn enveloped(object: &Value, content: impl FnOnce(&mut Message)) -> Vec<u8> {
    let mut envelope = Message(MAGIC.into());
    envelope.nested(1, |out| {
        out.value(1, &object["apiVersion"], &Shape::String);
        out.value(2, &object["kind"], &Shape::String);
    });
    envelope.nested(2, content);
    envelope.0
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(&mut self, field: u32, number: i64) {
        varint(&mut self.0, u64::from(field) << 3);
        varint(&mut self.0, number.cast_unsigned());
    }

    fn bytes(&mut self, field: u32, bytes: &[u8]) {
        delimited(&mut self.0, field.into(), bytes);
    }

    fn nested(&mut self, field: u32, content: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        content(&mut inner);
        self.bytes(field, &inner.0);
    }

    fn fields(&mut self, object: &Value, layout: &Struct) {
        for field in layout.fields.iter().filter(|field| field.number != 0) {
            match (layout.union, object, &field.shape) {
                (false, ..) => self.value(field.number, &object[&*field.name], &field.shape),
                // A schema in place of `true` also allows what it describes.
                (true, Value::Object(_), Shape::Bool) => self.integer(field.number, 1),
                (true, Value::Object(_), Shape::Named(_))
                | (true, Value::Array(_), Shape::List(_))
                | (true, _, Shape::Bool) => {
                    self.value(field.number, object, &field.shape);
                }
                _ => {}
            }
        }
        for (number, inner) in layout.inlined.iter().filter(|(number, _)| *number != 0) {
            inner.as_struct().iter().for_each(|inner| self.nested(*number, |out| out.fields(object, inner)));
        }
    }

    fn value(&mut self, field: u32, value: &Value, shape: &Shape) {
        match (shape, value) {
            (_, Value::Null) => {}
            (Shape::Raw, _) => self.nested(field, |out| out.bytes(1, value.to_string().as_bytes())),
            (Shape::List(item), Value::Array(items)) => items.iter().for_each(|each| self.value(field, each, item)),
            (Shape::Strings, Value::Array(items)) => {
                self.nested(field, |out| items.iter().for_each(|each| out.value(1, each, &Shape::String)));
            }
            (Shape::Map(entry), Value::Object(entries)) => entries.iter().for_each(|(key, each)| {
                self.nested(field, |out| {
                    out.bytes(1, key.as_bytes());
                    out.value(2, each, entry);
                });
            }),
            (Shape::Named(_), _) => {
                shape.as_struct().iter().for_each(|it| self.nested(field, |out| out.fields(value, it)))
            }
            (_, Value::String(text)) => self.text(field, text, shape),
            (_, Value::Bool(flag)) => self.integer(field, (*flag).into()),
            (Shape::Float64, _) => {
                varint(&mut self.0, (u64::from(field) << 3) | 1);
                self.0.extend(value.as_f64().unwrap_or_default().to_le_bytes());
            }
            (Shape::IntOrString, _) => self.nested(field, |out| out.value(2, value, &Shape::Int32)),
            _ => self.integer(field, value.as_i64().unwrap_or_default()),
        }
    }

    fn text(&mut self, field: u32, text: &str, shape: &Shape) {
        match shape {
            Shape::Bytes => self.bytes(field, &STANDARD.decode(text).unwrap_or_default()),
            Shape::Quantity => self.nested(field, |out| out.bytes(1, text.as_bytes())),
            Shape::IntOrString => self.nested(field, |out| {
                out.integer(1, 1);
                out.bytes(3, text.as_bytes());
            }),
            Shape::Time | Shape::MicroTime => self.nested(field, |out| {
                if let Some(nanoseconds) = time::parse(text).map(|time| time.as_nanosecond()) {
                    out.integer(1, nanoseconds.div_euclid(1_000_000_000).try_into().unwrap_or_default());
                    out.integer(2, nanoseconds.rem_euclid(1_000_000_000).try_into().unwrap_or_default());
                }
            }),
            _ => self.bytes(field, text.as_bytes()),
        }
    }
}

pub(crate) fn delimited(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    varint(out, number << 3 | 2);
    varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    out.push(number.to_le_bytes()[0]);
}
