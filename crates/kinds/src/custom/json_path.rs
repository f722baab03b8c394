//! The JSONPath of printer columns and of credentials, in kubectl's dialect.

use std::cmp::Ordering;

use serde_json::Value;

use crate::json::Json;

/// More than any column needs. It bounds the depth of a search.
const MAX_STEPS: usize = 32;
/// How many values one search may look at, since `..` can be repeated.
const MAX_VISITS: usize = 100_000;
/// What a Secret can hold.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

pub(crate) struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    /// Counted from the end if negative.
    Index(isize),
    Slice(Option<isize>, Option<isize>),
    Children,
    Descendants,
    /// The items in which a path leads to something, or to something that compares in one of these ways with a value.
    Filter(JsonPath, Option<(&'static [Ordering], Value)>),
}

impl JsonPath {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mut steps, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(after) = rest.strip_prefix("..") {
                (Step::Descendants, if after.starts_with('[') { after } else { &rest[1..] })
            } else if let Some(inside) = rest.strip_prefix("[?(") {
                let (condition, rest) = inside.split_once(")]")?;
                (filter(condition)?, rest)
            } else if let Some(inside) = rest.strip_prefix('[') {
                let (subscript, rest) = inside.split_once(']')?;
                (subscript_step(subscript.trim())?, rest)
            } else {
                match name(rest.strip_prefix('.')?) {
                    (name, rest) if name == "*" => (Step::Children, rest),
                    (name, rest) => (Step::Field(name), rest),
                }
            };
            steps.push(step);
        }
        (steps.len() <= MAX_STEPS).then_some(Self(steps))
    }

    /// The first value that the path leads to.
    pub(crate) fn first<'v>(&self, value: &'v Value) -> Option<&'v Value> {
        search(&self.0, value, &mut { MAX_VISITS })
    }
}

/// Fills in a text such as `{.metadata.name}:{.spec.ports[0].port}`. `bytes` renders what each expression leads to.
/// The error is the expression that is malformed, or leads nowhere.
pub fn expand<'t>(
    template: &'t str,
    value: &Value,
    bytes: impl Fn(&str, &Value) -> Vec<u8>,
) -> Result<Vec<u8>, &'t str> {
    let (mut filled, mut rest) = (Vec::new(), template);
    while let Some((before, inside)) = rest.split_once('{') {
        let (expression, after) = inside.split_once('}').ok_or(inside)?;
        let path = expression.trim().trim_start_matches('$');
        let found = JsonPath::parse(path).and_then(|path| path.first(value));
        filled.extend(before.bytes().chain(bytes(path, found.ok_or(expression)?)));
        if filled.len() > MAX_EXPANDED_BYTES {
            return Err(expression);
        }
        rest = after;
    }
    filled.extend(rest.bytes());
    Ok(filled)
}

/// The names in a path that is nothing but fields, such as `.spec['a.b']`.
pub(crate) fn field_names(text: &str) -> Option<Vec<String>> {
    let name = |step| if let Step::Field(name) = step { Some(name).filter(|name| !name.is_empty()) } else { None };
    JsonPath::parse(text)?.0.into_iter().map(name).collect()
}

/// A backslash lets a name hold a dot.
fn name(text: &str) -> (String, &str) {
    let (mut name, mut characters) = (String::new(), text.char_indices());
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => name.extend(characters.next().map(|(_, escaped)| escaped)),
            '.' | '[' => return (name, &text[at..]),
            _ => name.push(character),
        }
    }
    (name, "")
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn subscript_step(text: &str) -> Option<Step> {
    let bound = |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
    Some(match (unquote(text), text.split_once(':')) {
        (Some(name), _) => Step::Field(name.replace("\\.", ".")),
        (None, Some((from, to))) => Step::Slice(bound(from)?, bound(to)?),
        (None, None) if text == "*" => Step::Children,
        (None, None) => Step::Index(text.split(',').next()?.parse().ok()?),
    })
}

fn filter(condition: &str) -> Option<Step> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Ordering]); 6] = [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ];
    let (subject, comparison) = condition.split_at(condition.find(['=', '!', '<', '>']).unwrap_or(condition.len()));
    // Published templates leave the `@` out.
    let subject = JsonPath::parse(subject.trim().trim_start_matches('@'))?;
    if comparison.is_empty() {
        return Some(Step::Filter(subject, None));
    }
    let (operand, accepted) =
        OPERATORS.iter().find_map(|(sign, it)| Some((comparison.strip_prefix(sign)?.trim(), *it)))?;
    let operand = unquote(operand).map(Value::from).or_else(|| operand.parse().ok())?;
    Some(Step::Filter(subject, Some((accepted, operand))))
}

fn search<'v>(steps: &[Step], value: &'v Value, visits: &mut usize) -> Option<&'v Value> {
    *visits = visits.checked_sub(1)?;
    let Some((step, rest)) = steps.split_first() else { return Some(value) };
    let items = value.items();
    let position = |index: isize| if index < 0 { items.len().checked_add_signed(index) } else { index.try_into().ok() };
    let mut children = items.iter().chain(value.entries().map(|(_, child)| child));
    match step {
        Step::Field(name) if name.is_empty() => search(rest, value, visits),
        Step::Field(name) => search(rest, value.get(name)?, visits),
        Step::Index(index) => search(rest, items.get(position(*index)?)?, visits),
        Step::Slice(from, to) => {
            let range = from.map_or(Some(0), position)?..to.map_or(Some(items.len()), position)?;
            items.get(range)?.iter().find_map(|item| search(rest, item, visits))
        }
        Step::Children => children.find_map(|child| search(rest, child, visits)),
        Step::Descendants => search(rest, value, visits).or_else(|| children.find_map(|it| search(steps, it, visits))),
        Step::Filter(subject, comparison) => items.iter().find_map(|item| {
            let found = search(&subject.0, item, visits)?;
            let holds = |(accepted, operand): &(&[Ordering], _)| {
                compare(found, operand).is_some_and(|it| accepted.contains(&it))
            };
            comparison.as_ref().is_none_or(holds).then(|| search(rest, item, visits))?
        }),
    }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_lead_to_their_first_match() {
        let object = json!({
            "labels": {"a.io/b": "dotted"},
            "list": [{"type": "A", "n": 1}, {"type": "Ready", "n": 2, "on": true}, {"deep": {"x": 3}}],
        });
        for (path, expected) in [
            (r".labels.a\.io/b", json!("dotted")),
            (".labels['a.io/b']", json!("dotted")),
            (".labels.*", json!("dotted")),
            (".list[*].on", json!(true)),
            (".list[-2].n", json!(2)),
            (".list[1:].n", json!(2)),
            (".list[-1:].deep", json!({"x": 3})),
            (r#".list[?(@.type=="Ready")].n"#, json!(2)),
            (".list[?(@.type != 'A')].n", json!(2)),
            (".list[?(@.n>=2)].type", json!("Ready")),
            (".list[?(@.on)].n", json!(2)),
            ("..x", json!(3)),
            (".list[7]", Value::Null),
            (".list[2:1]", Value::Null),
            (".absent.x", Value::Null),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&object).unwrap_or_default(), &expected, "{path}");
        }
        for path in ["list", ".list[", ".list[x]", ".list[?(type)]", &".a".repeat(40)] {
            assert!(JsonPath::parse(path).is_none(), "{path}");
        }
        assert_eq!(field_names(".a['b.c']").unwrap(), ["a", "b.c"]);
        assert_eq!(field_names(".a[0]"), None);
    }
}
