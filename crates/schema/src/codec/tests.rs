//! Every codec gives back what it was given, for made-up objects of every kind in the type table.

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use super::*;
use crate::{Shape, conform, table};

/// Texts that a careless YAML writer would turn into something else.
const TEXTS: [&str; 24] = [
    "",
    "a",
    "no",
    "On",
    "y",
    "null",
    "~",
    "0",
    "1e3",
    "089",
    "0x1f",
    "1_000",
    "1:30",
    ".5",
    "2001-01-01",
    " a ",
    "a: b",
    "- a",
    "#",
    "a\nb\n",
    "\n a\n\n",
    "\"'\\",
    "é\u{2028}\u{85}\t\0",
    "<<",
];

fn pick<T: Clone + Into<Value>>(choices: &[T], rng: &mut TestRng) -> Value {
    choices[rng.random_range(0..choices.len())].clone().into()
}

fn make(shape: &Shape, depth: usize, rng: &mut TestRng) -> Value {
    let count = rng.random_range(1..3);
    match shape {
        Shape::String => pick(&TEXTS, rng),
        Shape::Bool => rng.random::<bool>().into(),
        Shape::Int32 => pick(&[0, 1, -1, i32::MAX, i32::MIN], rng),
        Shape::Int64 => pick(&[0, 300, i64::MAX, i64::MIN], rng),
        Shape::Float64 => pick(&[0.0, -1.5, 1e300], rng),
        Shape::Bytes => pick(&["", "AP8=", "1234"], rng),
        Shape::Time | Shape::MicroTime => pick(&["2020-02-29T23:59:59.000001Z", "1960-01-01T00:00:00.5Z"], rng),
        Shape::Quantity => pick(&["0", "1500m", "1Gi", "1e3"], rng),
        Shape::IntOrString => pick(&[json!(0), json!(-7), json!("25%"), json!("")], rng),
        Shape::Raw => pick(&[json!({"a": [1, null]}), json!(false), json!("on")], rng),
        Shape::List(_) | Shape::Strings => (0..count).map(|_| make(shape.item().unwrap(), depth, rng)).collect(),
        Shape::Map(entry) => {
            (0..count).map(|_| (pick(&TEXTS, rng).as_str().unwrap().to_owned(), make(entry, depth, rng))).collect()
        }
        Shape::Named(_) | Shape::Declared(_) => {
            let layout = shape.as_struct().unwrap();
            if layout.union {
                return make(&layout.fields[rng.random_range(0..layout.fields.len())].shape, depth, rng);
            }
            // Sparser with depth, so that types that hold themselves end. A nested object's kind isn't on the wire.
            let is_type = |name: &str, number| number == 0 && ["apiVersion", "kind"].contains(&name);
            let fields = layout.fields.iter().filter(|it| !is_type(&it.name, it.number) && depth < 8);
            let mut chosen: Vec<_> = fields.collect();
            chosen.retain(|_| rng.random_range(0..=depth) == 0);
            chosen.iter().take(12).map(|field| (field.name.to_string(), make(&field.shape, depth + 1, rng))).collect()
        }
    }
}

#[test]
fn a_number_keeps_its_last_digit() {
    assert_eq!(read_json(b"9.223372036922337e25").unwrap().value, 9.223372036922337e25);
}

#[test]
fn codecs_round_trip() {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let is_kind = |shape: &Shape| ["kind", "metadata"].iter().all(|name| shape.field(name).is_some());
    let kinds: Vec<_> = (0..table::get().structs.len()).map(Shape::Named).filter(is_kind).collect();
    assert!(kinds.len() > 60);
    for shape in kinds.iter().cycle().take(kinds.len() * 5) {
        let mut object = make(shape, 0, &mut rng);
        (object["apiVersion"], object["kind"]) = ("v1".into(), "Some".into());
        assert_eq!(conform(&mut object, shape), Ok(vec![]));
        let through_protobuf =
            || ("protobuf", Envelope::open(&write_protobuf(&object, shape)).unwrap().decode(shape).unwrap());
        for (codec, mut decoded) in [
            ("JSON", read_json(object.to_string().as_bytes()).unwrap().value),
            ("YAML", read_yaml(write_yaml(&object).unwrap().as_bytes()).unwrap().value),
        ]
        .into_iter()
        .chain(shape.has_protobuf().then(through_protobuf))
        {
            assert_eq!(conform(&mut decoded, shape), Ok(vec![]));
            assert_eq!(decoded.to_string(), object.to_string(), "{codec} of {}", shape.as_struct().unwrap().name);
        }
    }
}
