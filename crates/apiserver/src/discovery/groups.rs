//! Which groups, versions and resources there are.

use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::catalog::Resource;

type Resources = [Arc<Resource>];

/// Each value once, in the order of first occurrence, which is the order of preference.
pub(super) fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.fold(Vec::new(), |mut seen, value| {
        if !seen.contains(&value) {
            seen.push(value);
        }
        seen
    })
}

fn group_names(all: &Resources) -> Vec<&str> {
    distinct(all.iter().map(|resource| resource.group.as_str()))
}

fn versions<'r>(all: &'r Resources, group: &str) -> Vec<&'r str> {
    distinct(all.iter().filter(|resource| resource.group == group).map(|resource| resource.version.as_str()))
}

fn members<'r>(all: &'r Resources, group: &str, version: &str) -> impl Iterator<Item = &'r Arc<Resource>> {
    all.iter().filter(move |resource| resource.group == group && resource.version == version)
}

pub(super) fn core_versions(address: Option<SocketAddr>) -> Value {
    let addresses = address.map(|address| json!({"clientCIDR": "0.0.0.0/0", "serverAddress": address.to_string()}));
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": Vec::from_iter(addresses)})
}

pub(super) fn list(all: &Resources) -> Value {
    let groups: Value = group_names(all).into_iter().filter_map(|name| group(all, name)).collect();
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
}

pub(super) fn one(all: &Resources, name: &str) -> Option<Value> {
    let mut group = group(all, name)?;
    group.set("kind", "APIGroup");
    group.set("apiVersion", "v1");
    Some(group)
}

fn group(all: &Resources, name: &str) -> Option<Value> {
    let describe = |version: &str| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions: Vec<Value> = versions(all, name).into_iter().map(describe).collect();
    let preferred = versions.first().filter(|_| !name.is_empty())?;
    Some(json!({"name": name, "versions": versions, "preferredVersion": preferred}))
}

pub(super) fn resources(all: &Resources, group: &str, version: &str) -> Option<Value> {
    let mut listed = Vec::new();
    for resource in members(all, group, version) {
        let describe = |name: String, singular: &str, kind: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": !resource.traits.cluster_scoped, "kind": kind, "verbs": verbs});
        listed.push(with_aliases(
            describe(resource.plural.clone(), &resource.singular, &resource.kind, resource.verbs()),
            resource,
        ));
        for subresource in &resource.subresources {
            let (name, body) = (format!("{}/{}", resource.plural, subresource.name()), resource.body_of(*subresource));
            let mut entry =
                describe(name, "", body.as_ref().map_or(&resource.kind, |body| &body.kind), subresource.verbs());
            if let Some(body) = body.filter(|body| body.group != group) {
                entry.set("group", body.group);
                entry.set("version", body.version);
            }
            listed.push(entry);
        }
    }
    let api_version = &members(all, group, version).next()?.api_version;
    Some(json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": listed}))
}

/// All of the above in one document: for the core group, or for all the others.
pub(super) fn aggregated(all: &Resources, core: bool) -> Value {
    let groups = group_names(all).into_iter().filter(|name| name.is_empty() == core).map(|name| {
        let versions = versions(all, name).into_iter().map(|version| {
            let resources: Value = members(all, name, version).map(|resource| aggregated_resource(resource)).collect();
            json!({"version": version, "resources": resources, "freshness": "Current"})
        });
        json!({"metadata": if core { json!({}) } else { json!({"name": name}) }, "versions": versions.collect::<Value>()})
    });
    let items: Value = groups.collect();
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
}

fn aggregated_resource(resource: &Resource) -> Value {
    let mut entry = json!({
        "resource": resource.plural,
        "singularResource": resource.singular,
        "responseKind": group_version_kind(resource),
        "scope": if resource.traits.cluster_scoped { "Cluster" } else { "Namespaced" },
        "verbs": resource.verbs(),
    });
    for subresource in &resource.subresources {
        let kind = group_version_kind(resource.body_of(*subresource).as_ref().unwrap_or(resource));
        entry["subresources"]
            .push(json!({"subresource": subresource.name(), "responseKind": kind, "verbs": subresource.verbs()}));
    }
    with_aliases(entry, resource)
}

pub(super) fn group_version_kind(kind: &evenkeel_kinds::Kind) -> Value {
    json!({"group": kind.group, "version": kind.version, "kind": kind.kind})
}

fn with_aliases(mut entry: Value, resource: &Resource) -> Value {
    for (field, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        entry.set(field, (!names.is_empty()).then(|| names.clone()));
    }
    entry
}
