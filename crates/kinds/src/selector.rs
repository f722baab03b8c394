//! Label and field selectors.

use std::fmt;

use serde_json::Value;

use crate::check::names;
use crate::json::Json;

/// Requirements that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Equals(String),
    Differs(String),
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("in the selector, {term:?}: {problem}")]
pub struct SelectorError {
    term: String,
    problem: &'static str,
}

impl Selector {
    /// Reads a selector such as `a=b,c notin (d,e),!f`.
    pub fn labels(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        Self::collect(terms, label_term)
    }

    /// Reads a selector such as `spec.nodeName=a,status.phase!=Failed`. A backslash escapes `\`, `,` and `=`.
    pub fn fields(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        });
        Self::collect(terms.filter(|term| !term.is_empty()), field_term)
    }

    fn collect<'t>(
        terms: impl Iterator<Item = &'t str>,
        read: fn(&str) -> Result<Requirement, &'static str>,
    ) -> Result<Self, SelectorError> {
        let read = |term: &str| read(term).map_err(|problem| SelectorError { term: term.to_owned(), problem });
        terms.map(read).collect::<Result<_, _>>().map(Self)
    }

    /// The selector that a valid `LabelSelector` object stands for.
    pub fn from_object(selector: &Value) -> Self {
        let mut requirements = Self::from_map(&selector["matchLabels"]).0;
        for expression in selector["matchExpressions"].items() {
            let mut values: Vec<String> = expression["values"].texts().map(String::from).collect();
            values.sort();
            let test = match expression["operator"].text() {
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Absent,
                _ => Test::In(values),
            };
            requirements.push(Requirement { key: expression["key"].text().to_owned(), test });
        }
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Self(requirements)
    }

    /// The selector that a map of labels stands for.
    pub fn from_map(labels: &Value) -> Self {
        let equals =
            |(key, value): (&String, &Value)| Requirement { key: key.clone(), test: Test::Equals(value.text().into()) };
        Self(labels.entries().map(equals).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    /// The one value that `key` must have, if there is one.
    pub fn exactly(&self, key: &str) -> Option<&str> {
        self.0.iter().find_map(|requirement| match &requirement.test {
            Test::Equals(value) if requirement.key == key => Some(value.as_str()),
            _ => None,
        })
    }

    pub fn matches<'v>(&self, value_of: impl Fn(&str) -> Option<&'v str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = value_of(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Equals(wanted) => value == Some(wanted),
                Test::Differs(unwanted) => value != Some(unwanted),
                Test::In(wanted) => wanted.iter().any(|wanted| value == Some(wanted)),
                Test::NotIn(unwanted) => unwanted.iter().all(|unwanted| value != Some(unwanted)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    pub fn matches_map(&self, labels: &Value) -> bool {
        self.matches(|key| labels[key].as_str())
    }
}

fn label_term(term: &str) -> Result<Requirement, &'static str> {
    let term = term.trim();
    let (key, test) = match term.strip_prefix('!') {
        Some(key) => (key.trim(), Test::Absent),
        None => {
            let (key, rest) =
                term.split_at(term.find(|c: char| c.is_whitespace() || "=!<>".contains(c)).unwrap_or(term.len()));
            (key, label_test(rest.trim())?)
        }
    };
    names::qualified(key)?;
    Ok(Requirement { key: key.to_owned(), test })
}

fn label_test(text: &str) -> Result<Test, &'static str> {
    let value = |text: &str| names::label_value(text.trim()).map(|()| text.trim().to_owned());
    let number = |text: &str| text.trim().parse().map_err(|_| "'>' and '<' need an integer");
    let set = |text: &str| {
        let inner = text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        inner.ok_or("a set is written (a,b)")?.split(',').map(value).collect::<Result<Vec<_>, _>>()
    };
    let operators = ["==", "!=", "=", ">", "<", "in", "notin"];
    match operators.into_iter().find_map(|operator| Some((operator, text.strip_prefix(operator)?))) {
        Some(("==" | "=", rest)) => value(rest).map(Test::Equals),
        Some(("!=", rest)) => value(rest).map(Test::Differs),
        Some((">", rest)) => number(rest).map(Test::Above),
        Some(("<", rest)) => number(rest).map(Test::Below),
        Some(("in", rest)) => set(rest).map(Test::In),
        Some((_, rest)) => set(rest).map(Test::NotIn),
        None if text.is_empty() => Ok(Test::Exists),
        None => Err("expected =, ==, !=, in, notin, > or < after the key"),
    }
}

fn field_term(term: &str) -> Result<Requirement, &'static str> {
    let (key, rest) = term.split_once('=').ok_or("expected FIELD=VALUE or FIELD!=VALUE")?;
    let (key, negated, rest) = match key.strip_suffix('!') {
        Some(key) => (key, true, rest),
        None => (key, false, rest.strip_prefix('=').unwrap_or(rest)),
    };
    let (mut value, mut chars) = (String::new(), rest.chars());
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => {
                chars.next().filter(|c| "\\,=".contains(*c)).ok_or("a backslash can escape only '\\', ',' or '='")?
            }
            '=' => return Err("an '=' in a value must be escaped with a backslash"),
            other => other,
        });
    }
    Ok(Requirement { key: key.to_owned(), test: if negated { Test::Differs(value) } else { Test::Equals(value) } })
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|Requirement { key, test }| match test {
            Test::Equals(value) => format!("{key}={value}"),
            Test::Differs(value) => format!("{key}!={value}"),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Exists => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn label_selectors() {
        let labels = json!({"a": "x", "n": "3", "empty": ""});
        for (expected, texts) in [
            (true, &["", "a", "!b", " a == x , n>2", "a in (y, x),n notin (1)", "b!=x", "empty=", "b notin (x)"][..]),
            (false, &["b", "!a", "a!=x", "n<3", "a>1", "a=x,b=", "a in ()"]),
        ] {
            for text in texts {
                let selector = Selector::labels(text).unwrap();
                assert_eq!(selector.matches_map(&labels), expected, "{text}");
                assert_eq!(Selector::labels(&selector.to_string()), Ok(selector));
            }
        }
        for text in ["=x", "a in (", "a,", "a b", "a=b=c", "n>x", "!a=b", "a=é"] {
            assert!(Selector::labels(text).is_err(), "{text}");
        }
    }

    #[test]
    fn field_selectors() {
        let selector = Selector::fields(r"a==x\,y,b!=,,c=").unwrap();
        assert_eq!(
            (selector.exactly("a"), selector.exactly("b"), selector.exactly("c")),
            (Some("x,y"), None, Some(""))
        );
        for text in ["a", "a=b=c", r"a=\b"] {
            assert!(Selector::fields(text).is_err(), "{text}");
        }
    }
}
