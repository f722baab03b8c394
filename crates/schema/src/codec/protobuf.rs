//! Kubernetes' protobuf encoding, read by the type table's field numbers.

use std::cell::Cell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::Value;

use super::{MAX_DEPTH, MAX_OBJECTS, TextError, read_json};
use crate::{Object, Shape, Struct, time};

pub(super) const MAGIC: &[u8] = b"k8s\0";

#[derive(Debug, thiserror::Error)]
pub enum ProtobufError {
    #[error("the body doesn't start with the Kubernetes protobuf prefix")]
    NoPrefix,
    #[error("the protobuf message is cut short")]
    Truncated,
    #[error("a protobuf field has the wrong wire type")]
    WireType,
    #[error("the protobuf message is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the protobuf message has more than {MAX_OBJECTS} objects")]
    TooManyObjects,
    #[error("a time in the protobuf message is out of range")]
    Time(#[from] jiff::Error),
    #[error("an embedded object is {0}")]
    Embedded(#[from] TextError),
}

type Result<T> = std::result::Result<T, ProtobufError>;

/// The wrapper around each protobuf body, which says what the message is.
#[derive(Debug)]
pub struct Envelope<'a> {
    pub api_version: String,
    pub kind: String,
    message: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn open(body: &'a [u8]) -> Result<Self> {
        let body = body.strip_prefix(MAGIC).ok_or(ProtobufError::NoPrefix)?;
        let type_meta = bytes_of(body, 1)?;
        let (api_version, kind) = (text(bytes_of(type_meta, 1)?), text(bytes_of(type_meta, 2)?));
        Ok(Self { api_version, kind, message: bytes_of(body, 2)? })
    }

    /// The message as JSON. Zero values are still in it: conforming drops those that JSON omits.
    pub fn decode(&self, shape: &Shape) -> Result<Value> {
        let mut value = decode(Payload::Bytes(self.message), shape, Spent { depth: 0, objects: &Cell::new(0) })?;
        if let Some(object) = value.as_object_mut() {
            object.insert("apiVersion".into(), self.api_version.as_str().into());
            object.insert("kind".into(), self.kind.as_str().into());
        }
        Ok(value)
    }
}

#[derive(Clone, Copy)]
enum Payload<'a> {
    /// A varint or a fixed-width number.
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(ProtobufError::WireType),
        }
    }

    fn number(self) -> Result<u64> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err(ProtobufError::WireType),
        }
    }
}

/// How much of its limits a message has used.
#[derive(Clone, Copy)]
struct Spent<'a> {
    depth: usize,
    objects: &'a Cell<usize>,
}

impl Spent<'_> {
    fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    fn count_object(self) -> Result<()> {
        self.objects.update(|objects| objects + 1);
        match self {
            _ if self.depth > MAX_DEPTH => Err(ProtobufError::TooDeep),
            _ if self.objects.get() > MAX_OBJECTS => Err(ProtobufError::TooManyObjects),
            _ => Ok(()),
        }
    }
}

/// The unread rest of a message.
struct Wire<'a>(&'a [u8]);

impl<'a> Wire<'a> {
    fn next_field(&mut self) -> Result<Option<(u64, Payload<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let payload = match tag & 7 {
            0 => Payload::Number(self.varint()?),
            1 => Payload::Number(little_endian(self.take(8)?)),
            2 => {
                let length = self.varint()?;
                Payload::Bytes(self.take(length)?)
            }
            5 => Payload::Number(little_endian(self.take(4)?)),
            _ => return Err(ProtobufError::WireType),
        };
        Ok(Some((tag >> 3, payload)))
    }

    fn varint(&mut self) -> Result<u64> {
        let last = self.0.iter().take(10).position(|byte| byte & 0x80 == 0).ok_or(ProtobufError::Truncated)?;
        let (digits, rest) = self.0.split_at(last + 1);
        self.0 = rest;
        Ok(digits.iter().rev().fold(0, |number, digit| (number << 7) | u64::from(digit & 0x7f)))
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let split = usize::try_from(length).ok().and_then(|length| self.0.split_at_checked(length));
        let (taken, rest) = split.ok_or(ProtobufError::Truncated)?;
        self.0 = rest;
        Ok(taken)
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Every occurrence of one field.
fn occurrences(message: &[u8], wanted: u64) -> Result<Vec<Payload<'_>>> {
    let (mut wire, mut found) = (Wire(message), Vec::new());
    while let Some((number, payload)) = wire.next_field()? {
        found.extend((number == wanted).then_some(payload));
    }
    Ok(found)
}

fn bytes_of(message: &[u8], field: u64) -> Result<&[u8]> {
    occurrences(message, field)?.pop().map_or(Ok(&[]), Payload::bytes)
}

fn integer_of(message: &[u8], field: u64) -> Result<i64> {
    Ok(occurrences(message, field)?.pop().map_or(Ok(0), Payload::number)?.cast_signed())
}

fn decode(payload: Payload<'_>, shape: &Shape, spent: Spent<'_>) -> Result<Value> {
    Ok(match shape {
        Shape::Bool => (payload.number()? != 0).into(),
        Shape::Int32 | Shape::Int64 => payload.number()?.cast_signed().into(),
        Shape::Float64 => f64::from_bits(payload.number()?).into(),
        Shape::String => text(payload.bytes()?).into(),
        Shape::Bytes => STANDARD.encode(payload.bytes()?).into(),
        Shape::Quantity => text(bytes_of(payload.bytes()?, 1)?).into(),
        Shape::IntOrString if integer_of(payload.bytes()?, 1)? == 0 => integer_of(payload.bytes()?, 2)?.into(),
        Shape::IntOrString => text(bytes_of(payload.bytes()?, 3)?).into(),
        Shape::Time | Shape::MicroTime if payload.bytes()?.is_empty() => Value::Null,
        Shape::Time => time::format(timestamp(payload.bytes()?)?).into(),
        Shape::MicroTime => time::format_micro(timestamp(payload.bytes()?)?).into(),
        Shape::Raw => match bytes_of(payload.bytes()?, 1)? {
            [] => Value::Null,
            json => read_json(json)?.value,
        },
        Shape::Strings => {
            let items = occurrences(payload.bytes()?, 1)?.into_iter().map(|item| item.bytes().map(text));
            items.collect::<Result<Value>>()?
        }
        _ => {
            let layout = shape.as_struct().ok_or(ProtobufError::WireType)?;
            let mut object = Object::new();
            decode_fields(payload.bytes()?, layout, &mut object, spent)?;
            if layout.union { chosen(object, layout) } else { object.into() }
        }
    })
}

fn timestamp(message: &[u8]) -> Result<Timestamp> {
    let nanoseconds = i32::try_from(integer_of(message, 2)?).unwrap_or(i32::MAX);
    Ok(Timestamp::new(integer_of(message, 1)?, nanoseconds)?)
}

/// Of a union's fields, the one with the highest number that is present counts.
fn chosen(mut object: Object, layout: &Struct) -> Value {
    let present = layout.fields.iter().filter(|field| object.contains_key(field.name.as_ref()));
    present.max_by_key(|field| field.number).and_then(|field| object.remove(field.name.as_ref())).unwrap_or_default()
}

fn decode_fields(message: &[u8], layout: &Struct, object: &mut Object, spent: Spent<'_>) -> Result<()> {
    spent.count_object()?;
    let mut wire = Wire(message);
    while let Some((number, payload)) = wire.next_field()? {
        let is = |declared: u32| declared != 0 && u64::from(declared) == number;
        if let Some(field) = layout.fields.iter().find(|field| is(field.number)) {
            add(object.entry(field.name.as_ref()).or_insert(Value::Null), payload, &field.shape, spent.deeper())?;
        } else if let Some(inner) = layout.inlined.iter().find(|(at, _)| is(*at)).and_then(|(_, it)| it.as_struct()) {
            decode_fields(payload.bytes()?, inner, object, spent)?;
        }
    }
    Ok(())
}

/// Takes in one occurrence of a field: lists and maps grow, and anything else is replaced.
fn add(slot: &mut Value, payload: Payload<'_>, shape: &Shape, spent: Spent<'_>) -> Result<()> {
    match (shape, payload) {
        (Shape::List(item), Payload::Bytes(packed)) if matches!(**item, Shape::Int32 | Shape::Int64) => {
            let mut wire = Wire(packed);
            while !wire.0.is_empty() {
                add(slot, Payload::Number(wire.varint()?), shape, spent)?;
            }
        }
        (Shape::List(item), _) => match (slot, decode(payload, item, spent.deeper())?) {
            (Value::Array(items), item) => items.push(item),
            (slot, item) => *slot = vec![item].into(),
        },
        (Shape::Map(entry), _) => {
            let pair = payload.bytes()?;
            let value = occurrences(pair, 2)?.pop().map(|value| decode(value, entry, spent.deeper())).transpose()?;
            slot[text(bytes_of(pair, 1)?)] = value.unwrap_or_default();
        }
        _ => *slot = decode(payload, shape, spent)?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{conform, shape_of};

    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        [&[(number << 3) | 2, u8::try_from(bytes.len()).unwrap()], bytes].concat()
    }

    #[test]
    fn zeros_are_kept_only_where_they_mean_something() {
        let spec = [vec![1 << 3, 0], vec![5 << 3, 0]].concat();
        let type_meta = [field(1, b"apps/v1"), field(2, b"Deployment")].concat();
        let body = [MAGIC.to_vec(), field(1, &type_meta), field(2, &field(2, &spec))].concat();
        let shape = shape_of("apps/v1.Deployment").unwrap();
        let mut value = Envelope::open(&body).unwrap().decode(&shape).unwrap();
        conform(&mut value, &shape).unwrap();
        assert_eq!((&value["kind"], &value["spec"]["replicas"]), (&json!("Deployment"), &json!(0)));
        assert_eq!(value["spec"].get("minReadySeconds"), None);
    }

    #[test]
    fn upstream_samples_decode_to_their_json() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples/protobuf");
        let Ok(entries) = std::fs::read_dir(&folder) else {
            return eprintln!("left out: upstream's protobuf samples are not at {}", folder.display());
        };
        let mut checked = 0;
        for path in entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "pb") {
            let parts: Vec<&str> = path.file_stem().unwrap().to_str().unwrap().split('.').collect();
            let [group, .., version, kind] = parts[..] else { panic!("{parts:?}") };
            let Some(shape) = shape_of(&format!("{group}/{version}.{kind}")) else { continue };
            let mut value = Envelope::open(&std::fs::read(&path).unwrap()).unwrap().decode(&shape).unwrap();
            assert_eq!(conform(&mut value, &shape), Ok(vec![]), "{parts:?}");
            let expected = read_json(&std::fs::read(path.with_extension("json")).unwrap()).unwrap().value;
            assert_eq!(value, expected, "{parts:?}");
            checked += 1;
        }
        assert!(checked > 60, "only {checked} samples have a known type");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_an_object_or_an_error(message in proptest::collection::vec(0..40_u8, 0..24)) {
            let envelope = Envelope { api_version: "v1".into(), kind: "Pod".into(), message: &message };
            if let Ok(value) = envelope.decode(&shape_of("core/v1.Pod").unwrap()) {
                prop_assert_eq!(&value["kind"], "Pod");
            }
        }
    }
}
