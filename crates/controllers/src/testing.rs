//! Shorthands for tests.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
