//! Reading what all objects have, from their plain JSON.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::Json;

pub trait Object {
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn labels(&self) -> &Value;
    fn annotation(&self, key: &str) -> &str;
    /// Null if it has none of this type.
    fn condition(&self, name: &str) -> &Value;
    fn is(&self, condition: &str) -> bool;
    fn is_deleted(&self) -> bool;
    /// The reference to its controller, or null.
    fn controller(&self) -> &Value;
    fn is_controlled_by(&self, owner: &Value) -> bool;
    /// When anything but its status was last written.
    fn last_change(&self) -> &Value;
    /// Of a value that is one.
    fn time(&self) -> Option<Timestamp>;
    fn typed<T: DeserializeOwned>(&self) -> Option<T>;
}

impl Object for Value {
    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn labels(&self) -> &Value {
        &self["metadata"]["labels"]
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].text()
    }

    fn condition(&self, name: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    fn is_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn controller(&self) -> &Value {
        self["metadata"]["ownerReferences"].items().iter().find(|it| it["controller"] == true).unwrap_or(&Value::Null)
    }

    fn is_controlled_by(&self, owner: &Value) -> bool {
        self.controller()["uid"] == owner["metadata"]["uid"]
    }

    fn last_change(&self) -> &Value {
        let writes = self["metadata"]["managedFields"].items().iter().filter(|it| it["subresource"] != "status");
        let times = writes.map(|it| &it["time"]).chain([&self["metadata"]["creationTimestamp"]]);
        times.max_by_key(|time| time.text()).unwrap_or(&Value::Null)
    }

    fn time(&self) -> Option<Timestamp> {
        self.as_str()?.parse().ok()
    }

    fn typed<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.to_string()).ok()
    }
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// Whether `labels` has all of a selector that is a plain map, and not empty.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    !selector.is_blank() && selector.entries().all(|(key, value)| labels[key] == *value)
}
