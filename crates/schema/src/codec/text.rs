//! JSON and YAML.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::{FileError, MAX_DEPTH, MAX_OBJECTS, sole_yaml_document};
use crate::Object;
use crate::path::Path;

/// The most text that a YAML document may stand for, once its aliases are expanded.
const MAX_YAML_TEXT: usize = 6 << 20;
const MAX_YAML_VALUES: usize = 250_000;

/// A decoded body.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    /// The paths of keys that were given more than once. The last value counts.
    pub repeated: Vec<String>,
    /// The line of the first of those, if it was YAML.
    repeated_on: Option<u64>,
}

impl Document {
    /// Tells a person of the first key that was given twice.
    pub fn repetition(&self) -> Option<String> {
        let key = self.repeated.first()?;
        Some(match self.repeated_on {
            Some(line) => format!("line {line} repeats a key"),
            None => format!("the key {key} is repeated"),
        })
    }
}

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        Self { value, repeated: Vec::new(), repeated_on: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("malformed JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("malformed YAML: {}", .0.render_with_formatter(&serde_saphyr::UserMessageFormatter))]
    Yaml(#[source] Box<serde_saphyr::Error>),
    #[error(
        "the YAML is too large: with its aliases expanded it may have {MAX_YAML_VALUES} values, {MAX_YAML_TEXT} bytes of \
         text and {MAX_DEPTH} levels ({0})"
    )]
    YamlTooLarge(#[source] Box<serde_saphyr::Error>),
    #[error("malformed YAML: {0}")]
    File(#[from] FileError),
    #[error("no thread to read YAML on: {0}")]
    Thread(#[from] std::io::Error),
}

impl From<Box<serde_saphyr::Error>> for TextError {
    fn from(error: Box<serde_saphyr::Error>) -> Self {
        use serde_saphyr::Error::{AliasError, AliasExpansionLimitExceeded, AliasReplayLimitExceeded, Budget};
        let mut cause = &*error;
        while let AliasError { error, .. } = cause {
            cause = error;
        }
        match cause {
            Budget { .. } | AliasReplayLimitExceeded { .. } | AliasExpansionLimitExceeded { .. } => {
                Self::YamlTooLarge(error)
            }
            _ => Self::Yaml(error),
        }
    }
}

pub fn read_json(bytes: &[u8]) -> Result<Document, TextError> {
    Ok(serde_json::from_slice(bytes)?)
}

/// Reads YAML 1.1, as upstream does: `yes` is true, and `0644` is octal. Alias expansion is bounded.
pub fn read_yaml(bytes: &[u8]) -> Result<Document, TextError> {
    // Most bodies that are declared as YAML are JSON.
    if let Ok(document) = read_json(bytes) {
        return Ok(document);
    }
    let text = sole_yaml_document(bytes)?;
    // The parser's frames are so large that the deepest document allowed doesn't fit an ordinary thread's stack.
    std::thread::scope(|scope| {
        let parser =
            std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, || parse_yaml(text.as_bytes()))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse_yaml(bytes: &[u8]) -> Result<Document, TextError> {
    let read = |duplicate_keys| {
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            with_snippet: false,
            duplicate_keys: duplicate_keys,
            budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_YAML_VALUES, max_total_scalar_bytes: MAX_YAML_TEXT },
        };
        serde_saphyr::from_slice_with_options::<Document>(bytes, options).map_err(Box::new)
    };
    read(DuplicateKeyPolicy::Error).or_else(|refusal| {
        if !matches!(*refusal, serde_saphyr::Error::DuplicateMappingKey { .. }) {
            return Err(refusal.into());
        }
        let mut document = read(DuplicateKeyPolicy::LastWins)?;
        let line = refusal.location().map_or(0, |location| location.line());
        document.repeated_on = Some(line);
        if document.repeated.is_empty() {
            document.repeated.push(format!("on line {line}"));
        }
        Ok(document)
    })
}

pub fn write_yaml(value: &Value) -> Result<String, serde_saphyr::ser::Error> {
    serde_saphyr::to_string(value)
}

impl<'de> de::Deserialize<'de> for Document {
    fn deserialize<D: de::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let mut tally = Tally::default();
        let value = Reader { path: &Path::Root, depth: 0, tally: &mut tally }.deserialize(source)?;
        Ok(Self { value, repeated: tally.repeated, repeated_on: None })
    }
}

/// Builds a value as `serde_json` would, but notices repeated keys and limits the depth and the objects.
struct Reader<'a> {
    path: &'a Path<'a>,
    depth: usize,
    tally: &'a mut Tally,
}

#[derive(Default)]
struct Tally {
    repeated: Vec<String>,
    objects: usize,
}

impl Reader<'_> {
    fn child<'c>(&'c mut self, path: &'c Path<'c>) -> Reader<'c> {
        Reader { path, depth: self.depth + 1, tally: self.tally }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("nested more than {MAX_DEPTH} levels deep")));
        }
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        serde_json::Number::from_f64(number).map(Value::Number).ok_or_else(|| E::custom("a number must be finite"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self.child(&Path::Index(self.path, items.len())))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        self.tally.objects += 1;
        if self.tally.objects > MAX_OBJECTS {
            return Err(de::Error::custom(format_args!("more than {MAX_OBJECTS} objects")));
        }
        let mut object = Object::new();
        while let Some(key) = source.next_key::<String>()? {
            let path = Path::Field(self.path, &key);
            let value = source.next_value_seed(self.child(&path))?;
            if object.contains_key(&key) {
                path.report_to(&mut self.tally.repeated);
            }
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_is_read_as_upstream_reads_it() {
        for (text, expected) in [
            ("a: yes\nb: 'yes'\nc: 0644\nd: ~", json!({"a": true, "b": "yes", "c": 420, "d": null})),
            ("\u{feff}a: 1\r\nb: |\r\n  x\r\n", json!({"a": 1, "b": "x\n"})),
            ("a: &x {b: 1}\nc:\n  <<: *x\n  d: 2", json!({"a": {"b": 1}, "c": {"b": 1, "d": 2}})),
            ("80: http", json!({"80": "http"})),
        ] {
            assert_eq!(read_yaml(text.as_bytes()).unwrap().value, expected, "{text}");
        }
    }

    #[test]
    fn repeated_keys_are_reported_and_the_last_counts() {
        let document = read_json(br#"{"a": [{"b": 1, "b": 2}]}"#).unwrap();
        assert_eq!((document.value, document.repeated), (json!({"a": [{"b": 2}]}), vec!["a[0].b".to_owned()]));
        let document = read_yaml(b"a: 1\na: 2").unwrap();
        assert_eq!(document.repetition().unwrap(), "line 2 repeats a key");
        assert_eq!((document.value, document.repeated.len()), (json!({"a": 2}), 1));
    }

    #[test]
    fn a_small_body_stays_small() {
        let repeats = format!("{{\"{}\": {{{}\"a\": 0}}}}", "k".repeat(9999), "\"a\": 0,".repeat(999));
        assert!(read_json(repeats.as_bytes()).unwrap().repeated.concat().len() < repeats.len());
        let objects = format!("[{}0]", "{},".repeat(MAX_OBJECTS + 1));
        assert!(read_json(objects.as_bytes()).unwrap_err().to_string().contains("objects"));
        assert!(read_yaml(format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(90)).as_bytes()).is_err());
    }

    #[test]
    fn depth_and_alias_expansion_are_bounded() {
        let deep = format!("{}{}", "[".repeat(MAX_DEPTH + 2), "]".repeat(MAX_DEPTH + 2));
        assert!(read_json(deep.as_bytes()).unwrap_err().to_string().contains("levels deep"));
        assert!(read_yaml(deep.as_bytes()).is_err());
        let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
        let refusal = read_yaml(format!("a0: &a0 x\n{}", levels.collect::<String>()).as_bytes()).unwrap_err();
        assert!(refusal.to_string().contains("aliases expanded"), "{refusal}");
    }
}
