//! PersistentVolumeClaim, whose spec pods and StatefulSets hold too.

use serde_json::{Value, json};

use super::{CLASS_ANNOTATION, UNSET, abbreviate, class_of, phase};
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, or};
use crate::{Context, Rules, meta};

const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizePending",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
];

pub(crate) struct Claim;

impl Rules for Claim {
    fn prepare(&self, claim: &mut Value, old: Option<&Value>, context: &mut Context) {
        if old.is_none() {
            claim.set("status", json!({"phase": "Pending"}));
        }
        let spec = &mut claim["spec"];
        if spec.pointer("/dataSourceRef/namespace").is_some_and(|namespace| !namespace.is_blank()) {
            spec.unset("dataSourceRef");
            context.drop_disabled("dataSourceRef, which has a namespace,");
        }
        // `dataSource` is the older field. Alone, it can name only a claim or a snapshot.
        let (source, reference) = (spec.unset("dataSource"), spec.unset("dataSourceRef"));
        let known = [("", "PersistentVolumeClaim"), ("snapshot.storage.k8s.io", "VolumeSnapshot")];
        let was_used = old.is_some_and(|old| !old["spec"]["dataSource"].is_null());
        if reference.is_null() && !was_used && !known.contains(&(source["apiGroup"].text(), source["kind"].text())) {
            let warning = "spec.dataSource was dropped: it names neither a claim nor a snapshot; use dataSourceRef";
            return context.warnings.extend((!source.is_null()).then(|| warning.into()));
        }
        spec.set("dataSource", if source.is_null() { &reference } else { &source }.clone());
        spec.set("dataSourceRef", if reference.is_null() { source } else { reference });
    }

    fn validate(&self, claim: &At) {
        validate_spec(&claim.get("spec"));
    }

    fn validate_update(&self, claim: &At, old: &Value) {
        let (spec, before) = (claim.get("spec"), &old["spec"]);
        let mut undone = spec.value().clone();
        let mut mutable = Vec::from_iter(before["volumeName"].is_null().then_some("volumeName"));
        let [annotation, old_annotation] =
            [claim.value(), old].map(|it| &it["metadata"]["annotations"][CLASS_ANNOTATION]);
        let gains_class = before["storageClassName"].is_null() && !spec["storageClassName"].is_null();
        if gains_class && (old_annotation.is_null() || *old_annotation == spec["storageClassName"]) {
            mutable.push("storageClassName");
        }
        let moved = mutable.contains(&"storageClassName") && annotation.is_null();
        if annotation.text() != old_annotation.text() && !moved {
            claim.at("metadata.annotations").under(CLASS_ANNOTATION).holding(annotation).invalid("field is immutable");
        }
        if claim["status"]["phase"] == "Bound" {
            mutable.push("volumeAttributesClassName");
            undone["resources"]["requests"].copy_from(&before["resources"]["requests"], "storage");
        }
        if let Some(field) = spec.holding(&undone).changed_field(before, &mutable) {
            spec.forbidden(format!(
                "{field} was changed, but only a bound claim's requested storage and volumeAttributesClassName may be"
            ));
        }
        let (size, capacity) =
            (spec.get("resources.requests.storage"), claim.holding(old).get("status.capacity.storage"));
        if size.quantity() < spec.holding(before).get("resources.requests.storage").quantity()
            && size.quantity() <= capacity.quantity()
        {
            size.forbidden(format!("can be lowered only to more than the volume's capacity of {}", capacity.str()));
        }
        let class = spec.get("volumeAttributesClassName");
        if class.is_blank()
            && *class != before["volumeAttributesClassName"]
            && !old["status"]["currentVolumeAttributesClassName"].is_null()
        {
            class.forbidden("can't be removed once a class has been applied to the volume");
        }
    }

    fn validate_status(&self, claim: &At, _: &Value) {
        let resource = |name: &str| {
            names::qualified(name)?;
            let native = !name.contains('/') || name.contains("kubernetes.io/");
            names::require(name == "storage" || !native, "must be storage, or a name with a domain")
        };
        let (capacity, allocated) = (claim.get("status.capacity"), claim.get("status.allocatedResources"));
        capacity.pairs().chain(allocated.pairs()).for_each(|(_, amount)| amount.non_negative_quantity());
        allocated.entries().for_each(|(name, _)| allocated.check_text(name, resource));
        let states = claim.get("status.allocatedResourceStatuses");
        for (name, state) in states.entries() {
            states.check_text(name, resource);
            states.holding(state).one_of(RESIZE_STATES);
        }
    }

    fn advise(&self, claim: &At) {
        super::advise_on_class(claim);
        for side in ["spec.resources.requests", "spec.resources.limits"] {
            super::advise_on_bytes(&claim.get(side).key("storage"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        let when_bound = |name, cell: fn(&Value) -> String| {
            Column::text(
                name,
                move |it| if it["spec"]["volumeName"].is_null() { String::new() } else { cell(&it["status"]) },
            )
        };
        vec![
            Column::text("Status", phase),
            Column::field("Volume", "/spec/volumeName", ""),
            when_bound("Capacity", |status| or(status["capacity"]["storage"].text(), "0")),
            when_bound("Access Modes", |status| abbreviate(&status["accessModes"])),
            Column::text("StorageClass", |claim| class_of(claim).unwrap_or_default().into()),
            Column::field("VolumeAttributesClass", "/spec/volumeAttributesClassName", UNSET),
            Column::age(),
            Column::field("VolumeMode", "/spec/volumeMode", UNSET).wide(),
        ]
    }
}

pub(crate) fn validate_spec(spec: &At) {
    super::validate_access_modes(&spec.get("accessModes"));
    meta::selector(&spec.get("selector"));
    let storage = spec.get("resources").key("storage").holding(&spec.value()["resources"]["requests"]["storage"]);
    if storage.need().is_some() && storage.quantity() <= Default::default() {
        storage.invalid("must be greater than zero");
    }
    for class in ["storageClassName", "volumeAttributesClassName"].map(|name| spec.get(name)) {
        if !class.is_blank() {
            class.check(names::subdomain);
        }
    }
    spec.get("volumeMode").one_of(&["Block", "Filesystem"]);
    for source in ["dataSource", "dataSourceRef"].iter().filter_map(|name| spec.some(name)) {
        source.need_all(&["name", "kind"]);
        match source.get("apiGroup") {
            group if !group.is_blank() => group.check(names::subdomain),
            _ if source["kind"] == "PersistentVolumeClaim" => {}
            _ => source.invalid("without an apiGroup, the kind must be PersistentVolumeClaim"),
        }
    }
    if let (Some(old), Some(new)) = (spec.some("dataSource"), spec.some("dataSourceRef"))
        && ["apiGroup", "kind", "name"].iter().any(|field| old[field] != new[field])
    {
        spec.invalid("dataSource must match dataSourceRef");
    }
}
