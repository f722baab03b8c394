//! Keeping `metadata.managedFields` through each write.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use evenkeel_schema::apply::{ApplyError, Managers, Writer};
use evenkeel_schema::{time, zero};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Options;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;

const MANAGED_FIELDS: &str = "managedFields";

/// Client-side apply keeps its last configuration in this annotation.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The manager of `apply --server-side`, which takes over from client-side apply without conflicts.
const KUBECTL: &str = "kubectl";

pub(super) struct Ownership<'c> {
    call: &'c Call,
    kind: &'c Resource,
    manager: &'c str,
    time: String,
    ignored: Vec<&'static str>,
}

impl<'c> Ownership<'c> {
    pub(super) fn new(call: &'c Call, kind: &'c Resource, options: &'c Options) -> Self {
        let ignored = match call.subresource {
            Some(Subresource::Status) => [&["spec"], kind.rules.unowned_by_status()].concat(),
            Some(Subresource::Approval) => vec!["spec", "status.certificate"],
            _ if kind.has(Subresource::Status) || call.subresource.is_some() => vec!["status"],
            _ => Vec::new(),
        };
        Self { call, kind, manager: &options.manager, time: time::format(Timestamp::now()), ignored }
    }

    /// Records an ordinary write in `object`.
    pub(super) fn update(&self, current: Option<&Value>, object: &mut Value) {
        let sent = object["metadata"].unset(MANAGED_FIELDS);
        let kept = || current.map(managers_of).unwrap_or_default();
        // A client may rewrite the record, or clear it with one empty entry.
        let mut managers = match self.call.subresource {
            None if sent == json!([{}]) => Managers::default(),
            None => Managers::from_json(&sent).filter(|managers| !managers.is_empty()).unwrap_or_else(kept),
            Some(_) => kept(),
        };
        // An object whose record was cleared goes without one until somebody applies it.
        if current.is_none() || !managers.is_empty() || self.call.subresource == Some(Subresource::Scale) {
            managers.update(&self.writer(), current.unwrap_or(&zero(&self.kind.shape)), object);
            object["metadata"].set(MANAGED_FIELDS, managers.to_json());
        }
    }

    pub(super) fn apply(&self, current: Option<&Value>, configuration: &Value, force: bool) -> Result<Value, Failure> {
        let (empty, writer) = (zero(&self.kind.shape), self.writer());
        let live = current.unwrap_or(&empty);
        let mut managers = managers_of(live);
        if managers.is_empty() {
            managers.update(&Writer { manager: "before-first-apply", ..writer }, &empty, live);
        }
        let last_applied = live["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| self.manager == KUBECTL);
        let previous = last_applied.and_then(|json| serde_json::from_str::<Value>(json).ok());
        let mut object =
            managers.apply(&writer, live, configuration, force, previous.as_ref()).map_err(|cause| match cause {
                ApplyError::Conflicts(conflicts) => Failure::ApplyConflict(conflicts),
                _ => Failure::bad_request(cause),
            })?;
        // Keeping the annotation current lets the user go back to client-side apply.
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").filter(|_| last_applied.is_some()) {
            let mut recorded = configuration.clone();
            recorded.pointer_mut("/metadata/annotations").map(|annotations| annotations.unset(LAST_APPLIED));
            annotations.set(LAST_APPLIED, format!("{recorded}\n"));
        }
        if let Some(metadata) = object.get_mut("metadata").filter(|metadata| metadata.is_object()) {
            metadata.set(MANAGED_FIELDS, managers.to_json());
        }
        Ok(object)
    }

    fn writer(&self) -> Writer<'_> {
        Writer {
            manager: self.manager,
            api_version: &self.call.resource.api_version,
            subresource: self.call.subresource.map_or("", Subresource::name),
            time: (self.call.subresource != Some(Subresource::Scale)).then_some(&self.time),
            shape: &self.kind.shape,
            ignored: &self.ignored,
        }
    }
}

fn managers_of(object: &Value) -> Managers {
    Managers::from_json(&object["metadata"][MANAGED_FIELDS]).unwrap_or_default()
}

/// Whether the two differ in nothing but the times in their records. Such a write isn't worth storing.
pub(super) fn is_same_but_for_times(object: &Value, old: &Value) -> bool {
    fn without<'v>(value: &'v Value, unwanted: &'v str) -> impl Iterator<Item = (&'v String, &'v Value)> {
        value.entries().filter(move |(key, _)| *key != unwanted)
    }
    let [record, old_record] = [object, old].map(|it| it["metadata"][MANAGED_FIELDS].items());
    without(object, "metadata").eq(without(old, "metadata"))
        && without(&object["metadata"], MANAGED_FIELDS).eq(without(&old["metadata"], MANAGED_FIELDS))
        && record.len() == old_record.len()
        && record.iter().all(|entry| old_record.iter().any(|old| without(entry, "time").eq(without(old, "time"))))
}
