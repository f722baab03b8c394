//! A definition's printer columns.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use super::JsonPath;
use crate::json::Json;
use crate::table::{self, Column};

pub(crate) const TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];

pub(super) fn of(declared: &Value) -> Vec<Column> {
    let mut columns = vec![Column::name()];
    columns.extend(declared.items().iter().map(column));
    if declared.is_blank() {
        let mut age = Column::age();
        age.cell_type = "date";
        columns.push(age);
    }
    columns
}

fn column(declared: &Value) -> Column {
    let cell_type = TYPES.into_iter().find(|known| declared["type"] == *known).unwrap_or("string");
    let path = JsonPath::parse(declared["jsonPath"].text());
    let mut column = Column::new(declared["name"].text(), cell_type, move |object, now| {
        path.as_ref().and_then(|path| path.first(object)).map_or(Value::Null, |value| cell(cell_type, value, now))
    });
    column.priority = declared["priority"].int();
    column.format = declared["format"].text().into();
    column.description = declared["description"].text().into();
    column
}

/// A value of another type than the column's is left out.
fn cell(cell_type: &str, value: &Value, now: Timestamp) -> Value {
    match (cell_type, value) {
        (_, Value::Null) => Value::Null,
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => value.clone(),
        ("string", _) => value.to_string().into(),
        ("integer", Value::Number(number)) => {
            number.as_i64().or_else(|| number.as_f64()?.trunc().to_string().parse().ok()).into()
        }
        ("date", Value::String(text)) if time::parse(text).is_none() && !text.is_empty() => "<invalid>".into(),
        ("date", Value::String(_)) => table::since(value, now).into(),
        _ => Value::Null,
    }
}
