//! Filling in a template's parameters.

use std::collections::HashMap;

use serde_json::Value;

use super::generate::generate;
use super::{is_name_character, legacy};
use crate::check::{At, Fault, Problem};
use crate::json::Json;

/// The most that values and labels may add to a template. A small one could otherwise ask for gigabytes.
pub(super) const MAX_GROWTH: usize = 3 << 20;
/// Of all patterns together. Each `\w` in one takes far longer to read than other text.
pub(super) const MAX_PATTERN_BYTES: usize = 256 << 10;
/// What a label takes besides its text.
const LABEL_BYTES: usize = 6;

/// Fills in `objects`, `labels` and `message` from each parameter's `value`, and first generates the values that ask
/// for it. After a fault, the template may be partly filled in.
pub fn process(template: &mut Value) -> Result<(), Vec<Fault>> {
    if template["parameters"].items().iter().map(|it| it["from"].text().len()).sum::<usize>() > MAX_PATTERN_BYTES {
        let why = format!("the patterns in `from` may have no more than {MAX_PATTERN_BYTES} bytes in all");
        return Err(vec![Fault::new("template.parameters", Problem::TooLong, why)]);
    }
    let mut filler = Filler { values: HashMap::new(), room: MAX_GROWTH };
    let mut values = Vec::new();
    let faults = At::faults_of(template, |template| {
        values.extend(template.under("template").each("parameters").map(|parameter| filler.learn(&parameter)));
        for object in template.under("template").each("objects") {
            if object["kind"].text().is_empty() || !(object["metadata"].is_object() || object["metadata"].is_null()) {
                object.required("must be an object with a kind and metadata");
            }
        }
    });
    if !faults.is_empty() {
        return Err(faults);
    }
    for (parameter, value) in template.get_mut("parameters").into_iter().flat_map(Json::items_mut).zip(values) {
        parameter.set("value", Some(value).filter(|value| !value.is_empty()));
    }
    filler.template(template).map_err(|TooLarge| {
        let why = format!("parameters and labels may add no more than {MAX_GROWTH} bytes");
        vec![Fault::new("template.objects", Problem::TooLong, why)]
    })
}

struct TooLarge;

struct Filler {
    values: HashMap<String, String>,
    /// How many more bytes may be added.
    room: usize,
}

impl Filler {
    /// Notes the parameter's value, and returns it.
    fn learn(&mut self, parameter: &At) -> String {
        let (name, mut value) = (parameter["name"].text(), parameter["value"].text().to_owned());
        match parameter["generate"].text() {
            _ if !value.is_empty() => {}
            "" => {}
            "expression" => match generate(parameter["from"].text(), self.room) {
                Ok(generated) => (self.room, value) = (self.room.saturating_sub(generated.len()), generated),
                Err(why) => {
                    parameter.get("from").invalid(format!("parameter {name} can't be generated: {why}"));
                    return value;
                }
            },
            _ => parameter.get("generate").one_of(&["expression"]),
        }
        if value.is_empty() && parameter["required"] == true {
            parameter.required(format!("parameter {name} is required and must be specified"));
        }
        self.values.insert(name.to_owned(), value.clone());
        value
    }

    fn template(&mut self, template: &mut Value) -> Result<(), TooLarge> {
        if let Some(Value::String(message)) = template.get_mut("message") {
            *message = self.text(message)?;
        }
        let labels = template["labels"].entries().map(|(key, value)| Ok((self.text(key)?, self.text(value.text())?)));
        let labels: Vec<(String, String)> = labels.collect::<Result<_, _>>()?;
        for object in template.get_mut("objects").into_iter().flat_map(Json::items_mut) {
            drop_fixed_namespace(object);
            self.value(object)?;
            legacy::move_to_group(object);
            for (key, value) in &labels {
                spend(&mut self.room, key.len() + value.len() + LABEL_BYTES)?;
                label(object, key, value);
            }
        }
        template.set("labels", (!labels.is_empty()).then(|| labels.into_iter().collect::<Value>()));
        Ok(())
    }

    fn value(&mut self, value: &mut Value) -> Result<(), TooLarge> {
        match value {
            Value::String(text) => {
                let filled = self.text(text)?;
                let parsed = self.whole(text).and_then(|_| serde_json::from_str(&filled).ok());
                *value = parsed.unwrap_or(Value::String(filled));
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.value(item))?,
            Value::Object(entries) => {
                for (key, mut value) in std::mem::take(entries) {
                    self.value(&mut value)?;
                    entries.insert(self.text(&key)?, value);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    /// The value, if all of `text` is `${{NAME}}`.
    fn whole(&self, text: &str) -> Option<&String> {
        self.values.get(text.strip_prefix("${{")?.strip_suffix("}}")?)
    }

    /// What a value brings in is never searched again.
    fn text(&mut self, text: &str) -> Result<String, TooLarge> {
        if let Some(value) = self.whole(text).cloned() {
            return spend(&mut self.room, value.len()).map(|()| value);
        }
        let mut pieces = text.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match reference(piece).and_then(|(name, rest)| Some((self.values.get(name)?, rest))) {
                Some((value, rest)) => {
                    spend(&mut self.room, value.len())?;
                    filled.extend([value.as_str(), rest]);
                }
                None => filled.extend(["${", piece]),
            }
        }
        Ok(filled)
    }
}

fn spend(room: &mut usize, bytes: usize) -> Result<(), TooLarge> {
    *room = room.checked_sub(bytes).ok_or(TooLarge)?;
    Ok(())
}

/// For the text after a `${`: the name, and what follows the reference.
fn reference(piece: &str) -> Option<(&str, &str)> {
    piece.split_once('}').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_character))
}

/// A template is for any namespace, unless a parameter chooses one.
fn drop_fixed_namespace(object: &mut Value) {
    let namespace = object["metadata"]["namespace"].text();
    if !namespace.is_empty() && !namespace.split("${").skip(1).any(|piece| reference(piece).is_some()) {
        object["metadata"].unset("namespace");
    }
}

fn label(object: &mut Value, key: &str, value: &str) {
    let mut metadata = object.unset("metadata");
    let mut labels = metadata.unset("labels");
    labels.set(key, value);
    metadata.set("labels", labels);
    object.set("metadata", metadata);
}
