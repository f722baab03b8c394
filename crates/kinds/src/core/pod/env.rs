//! Validation of environment variables, and of references to a pod's own fields.

use crate::check::{At, names};
use crate::json::Json;

const ENV_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(super) const VOLUME_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

const RESOURCES: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];

const BYTE_DIVISORS: &[&str] = &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

pub(crate) fn validate(container: &At) {
    for variable in container.each("env") {
        variable.get("name").must(names::env_name);
        if let Some(from) = variable.some("valueFrom") {
            value_from(&from);
            if !variable["value"].is_null() {
                from.invalid("may not be given when `value` is not empty");
            }
        }
    }
    for source in container.each("envFrom") {
        source.get("prefix").check(names::env_name);
        let references: Vec<At> = ["configMapRef", "secretRef"].iter().filter_map(|name| source.some(name)).collect();
        references.iter().for_each(|reference| reference.get("name").must(names::subdomain));
        if references.len() != 1 {
            container
                .get("envFrom")
                .holding(source.value())
                .invalid("must have exactly one of `configMapRef` and `secretRef`");
        }
    }
}

fn value_from(from: &At) {
    if from.entries().count() != 1 {
        from.invalid("must have exactly one of `fieldRef`, `resourceFieldRef`, `configMapKeyRef` and `secretKeyRef`");
    }
    from.some("fieldRef").inspect(|reference| field_reference(reference, ENV_FIELDS));
    from.some("resourceFieldRef").inspect(resource_reference);
    for reference in ["configMapKeyRef", "secretKeyRef"].iter().filter_map(|name| from.some(name)) {
        let name = reference.get("name");
        name.check_text(name.str(), names::subdomain);
        reference.get("key").must(names::data_key);
    }
}

pub(super) fn field_reference(reference: &At, allowed: &[&str]) {
    let path = reference.get("fieldPath");
    if path.need().is_none() {
        return;
    }
    if reference["apiVersion"] != "v1" {
        return path.invalid("a pod's fields can be read only with apiVersion v1");
    }
    match path.str().strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        Some(("metadata.labels", key)) => reference.check_text(key, names::qualified),
        Some(("metadata.annotations", key)) => reference.check_text(&key.to_lowercase(), names::qualified),
        _ => path.one_of(allowed),
    }
}

pub(super) fn resource_reference(reference: &At) {
    let (resource, divisor) = (reference.get("resource"), reference.get("divisor"));
    if !["limits.hugepages-", "requests.hugepages-"].iter().any(|prefix| resource.str().starts_with(prefix)) {
        resource.must_be(RESOURCES);
        if !RESOURCES.contains(&resource.str()) {
            return;
        }
    }
    let divisors = if resource.str().ends_with(".cpu") { &["1m", "1"] } else { BYTE_DIVISORS };
    if divisor.str() != "0" && !divisors.contains(&divisor.str()) {
        divisor.invalid(format!("must be one of {}", divisors.join(", ")));
    }
}
