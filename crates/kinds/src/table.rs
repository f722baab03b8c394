//! The columns that `get` prints.

use std::sync::Arc;

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;
use crate::selector::Selector;

pub(crate) const NONE: &str = "<none>";
pub(crate) const UNKNOWN: &str = "<unknown>";

type Cell = dyn Fn(&Value, Timestamp) -> Value + Send + Sync;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// An OpenAPI type.
    pub cell_type: &'static str,
    /// Above 0, it is shown only with `-o wide`.
    pub priority: i64,
    pub format: String,
    pub description: String,
    cell: Arc<Cell>,
}

impl Column {
    pub fn name() -> Self {
        Self { format: "name".into(), ..Self::field("Name", "/metadata/name", "") }
    }

    pub(crate) fn new(
        name: &str,
        cell_type: &'static str,
        cell: impl Fn(&Value, Timestamp) -> Value + Send + Sync + 'static,
    ) -> Self {
        let (format, description) = Default::default();
        Self { name: name.into(), cell_type, priority: 0, format, description, cell: Arc::new(cell) }
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        (self.cell)(object, now)
    }

    /// A column whose text depends on the time.
    pub(crate) fn timed(name: &str, cell: impl Fn(&Value, Timestamp) -> String + Send + Sync + 'static) -> Self {
        Self::new(name, "string", move |object, now| cell(object, now).into())
    }

    pub(crate) fn text(name: &str, cell: impl Fn(&Value) -> String + Send + Sync + 'static) -> Self {
        Self::timed(name, move |object, _| cell(object))
    }

    /// The text at a JSON pointer, or `otherwise`.
    pub(crate) fn field(name: &str, pointer: &'static str, otherwise: &'static str) -> Self {
        Self::text(name, move |object| or(object.pointer(pointer).map_or("", Json::text), otherwise))
    }

    pub(crate) fn count(name: &str, cell: impl Fn(&Value) -> usize + Send + Sync + 'static) -> Self {
        Self::new(name, "integer", move |object, _| cell(object).into())
    }

    /// The integer at a JSON pointer.
    pub(crate) fn number(name: &str, pointer: &'static str) -> Self {
        Self::new(name, "integer", move |object, _| object.pointer(pointer).map_or(0, Json::int).into())
    }

    pub(crate) fn age() -> Self {
        Self::timed("Age", |object, now| since(&object["metadata"]["creationTimestamp"], now))
    }

    pub(crate) fn created_at() -> Self {
        Self { cell_type: "date", ..Self::field("Created At", "/metadata/creationTimestamp", "") }
    }

    /// The wide columns Containers and Images, of the pod template at a JSON pointer.
    pub(crate) fn template(pointer: &'static str) -> [Self; 2] {
        [("Containers", "name"), ("Images", "image")].map(|(name, field)| {
            Self::text(name, move |object| {
                let containers =
                    object.pointer(pointer).map_or(&[][..], |template| template["spec"]["containers"].items());
                join(containers.iter().map(|container| container[field].text()))
            })
            .wide()
        })
    }

    /// The wide column Selector, of `spec.selector`.
    pub(crate) fn selector() -> Self {
        Self::text("Selector", |object| or(Selector::from_object(&object["spec"]["selector"]).to_string(), NONE)).wide()
    }

    /// The labels at a JSON pointer.
    pub(crate) fn labels(name: &str, pointer: &'static str) -> Self {
        Self::text(name, move |object| {
            or(object.pointer(pointer).map(|it| Selector::from_map(it).to_string()).unwrap_or_default(), NONE)
        })
    }

    /// The boolean at a JSON pointer.
    pub(crate) fn flag(name: &str, pointer: &'static str) -> Self {
        Self::new(name, "boolean", move |object, _| object.pointer(pointer).is_some_and(|it| it == true).into())
    }

    /// The same column, for objects of the version that `convert` takes.
    pub(crate) fn through(self, convert: fn(Value) -> Value) -> Self {
        let cell = self.cell.clone();
        Self { cell: Arc::new(move |object, now| cell(&convert(object.clone()), now)), ..self }
    }

    pub(crate) fn formatted(self, format: &str) -> Self {
        Self { format: format.into(), ..self }
    }

    pub(crate) fn typed(self, cell_type: &'static str) -> Self {
        Self { cell_type, ..self }
    }

    pub(crate) fn narrow(self) -> Self {
        Self { priority: 0, ..self }
    }

    pub(crate) fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }
}

pub(crate) fn or(text: impl Into<String>, otherwise: &str) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or_else(|| otherwise.to_owned())
}

pub(crate) fn join(parts: impl IntoIterator<Item = impl Into<String>>) -> String {
    parts.into_iter().map(Into::into).collect::<Vec<_>>().join(",")
}

/// The first three, and how many more there are.
pub(crate) fn abridge(parts: impl IntoIterator<Item = impl Into<String>>) -> String {
    let mut parts = parts.into_iter();
    let shown = join(parts.by_ref().take(3));
    match parts.count() {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

/// How long ago the time in `value` was.
pub(crate) fn since(value: &Value, now: Timestamp) -> String {
    time::parse(value.text()).map_or(UNKNOWN.to_owned(), |then| duration(now.duration_since(then).as_secs()))
}

/// Two or three significant digits: `90s`, `3m20s`, `5h`, `2d3h`.
pub(crate) fn duration(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let pair = |large, unit, small, small_unit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match seconds {
        ..-1 => "<invalid>".to_owned(),
        -1..120 => format!("{}s", seconds.max(0)),
        _ if minutes < 10 => pair(minutes, 'm', seconds % 60, 's'),
        _ if hours < 3 => format!("{minutes}m"),
        _ if hours < 8 => pair(hours, 'h', minutes % 60, 'm'),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => pair(days, 'd', hours % 24, 'h'),
        _ if days < 2 * 365 => format!("{days}d"),
        _ if days < 8 * 365 => pair(days / 365, 'y', days % 365, 'd'),
        _ => format!("{}y", days / 365),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        let day = 86400;
        for (seconds, text) in [
            (-5, "<invalid>"),
            (-1, "0s"),
            (119, "119s"),
            (120, "2m"),
            (200, "3m20s"),
            (10799, "179m"),
            (11000, "3h3m"),
            (47 * 3600, "47h"),
            (2 * day + 3600, "2d1h"),
            (729 * day, "729d"),
            (731 * day, "2y1d"),
        ] {
            assert_eq!(duration(seconds), text);
        }
    }
}
