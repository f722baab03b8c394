//! What is wrong with one field.

use std::fmt;

use serde_json::Value;

/// Longer values are cut short in messages.
const MAX_SHOWN: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// Such as `spec.containers[0].name`.
    pub field: String,
    pub problem: Problem,
    /// What would be right.
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    Required,
    Forbidden,
    TooLong,
    TooMany,
    Invalid(Value),
    Mistyped(Value),
    Unsupported(Value),
    Duplicate(Value),
    NotFound(Value),
}

impl Fault {
    pub fn new(field: impl Into<String>, problem: Problem, detail: impl Into<String>) -> Self {
        Self { field: field.into(), problem, detail: detail.into() }
    }

    /// The `reason` of a Status cause.
    pub fn reason(&self) -> &'static str {
        self.problem.names().0
    }

    /// The `message` of a Status cause: everything but the field.
    pub fn message(&self) -> String {
        let mut parts = vec![self.problem.names().1.to_owned()];
        if let Problem::Invalid(value)
        | Problem::Mistyped(value)
        | Problem::Unsupported(value)
        | Problem::Duplicate(value)
        | Problem::NotFound(value) = &self.problem
        {
            let mut shown = if value.is_null() { "\"\"".to_owned() } else { value.to_string() };
            if shown.len() > MAX_SHOWN {
                shown.truncate(shown.floor_char_boundary(MAX_SHOWN));
                shown.push('…');
            }
            parts.push(shown);
        }
        parts.extend((!self.detail.is_empty()).then(|| self.detail.clone()));
        parts.join(": ")
    }
}

impl Problem {
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::Invalid(_) => ("FieldValueInvalid", "Invalid value"),
            Self::Mistyped(_) => ("FieldValueTypeInvalid", "Invalid value"),
            Self::Unsupported(_) => ("FieldValueNotSupported", "Unsupported value"),
            Self::Duplicate(_) => ("FieldValueDuplicate", "Duplicate value"),
            Self::NotFound(_) => ("FieldValueNotFound", "Not found"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message())
    }
}
