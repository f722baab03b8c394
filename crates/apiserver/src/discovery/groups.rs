//! Which groups, versions and resources there are, here and on aggregated servers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_kinds::apiextensions::version_order;
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::aggregation::{CUSTOM_PRIORITY, METRICS_PRIORITY, Remote};
use crate::catalog::Resource;
use crate::server::Server;

/// The groups in the order of preference, and so each group's versions.
pub(super) struct Groups(Vec<Group>);

struct Group {
    name: String,
    priority: i64,
    versions: Vec<Version>,
}

struct Version {
    name: String,
    priority: i64,
    source: Source,
}

enum Source {
    Local(Vec<Arc<Resource>>),
    Remote(Arc<Remote>),
}

pub(super) fn core_versions(address: Option<SocketAddr>) -> Value {
    let addresses = address.map(|address| json!({"clientCIDR": "0.0.0.0/0", "serverAddress": address.to_string()}));
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": Vec::from_iter(addresses)})
}

impl Groups {
    pub(super) fn of(server: &Server) -> Self {
        let mut groups = Self(Vec::new());
        for resource in server.catalog.all().iter() {
            let priority = match resource.custom {
                Some(_) => CUSTOM_PRIORITY,
                None if resource.is_metrics() => METRICS_PRIORITY,
                None => i64::MAX,
            };
            if let Source::Local(members) = &mut groups.slot(&resource.group, priority, &resource.version).source {
                members.push(resource.clone());
            }
        }
        for remote in server.remotes.all() {
            let spec = &remote.spec;
            let version = groups.slot(spec["group"].text(), spec["groupPriorityMinimum"].int(), spec["version"].text());
            (version.priority, version.source) = (spec["versionPriority"].int(), Source::Remote(remote.clone()));
        }
        // The built-in groups stay first, in the catalog's order.
        groups.0.sort_by_cached_key(|it| (Reverse(it.priority), (it.priority != i64::MAX).then(|| it.name.clone())));
        for group in &mut groups.0 {
            group.versions.sort_by_cached_key(|it| (Reverse(it.priority), version_order(&it.name)));
        }
        groups
    }

    fn slot(&mut self, group: &str, priority: i64, version: &str) -> &mut Version {
        let index = self.0.iter().rposition(|it| it.name == group).unwrap_or_else(|| {
            self.0.push(Group { name: group.into(), priority, versions: Vec::new() });
            self.0.len() - 1
        });
        let Group { priority: highest, versions, .. } = &mut self.0[index];
        *highest = priority.max(*highest);
        let index = versions.iter().position(|it| it.name == version).unwrap_or_else(|| {
            versions.push(Version { name: version.into(), priority: 100, source: Source::Local(Vec::new()) });
            versions.len() - 1
        });
        &mut versions[index]
    }

    pub(super) fn list(&self) -> Value {
        let groups: Value = self.0.iter().filter(|group| !group.name.is_empty()).map(Group::describe).collect();
        json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
    }

    pub(super) fn one(&self, name: &str) -> Option<Value> {
        let mut group = self.0.iter().find(|group| group.name == name)?.describe();
        group.set("kind", "APIGroup");
        group.set("apiVersion", "v1");
        Some(group)
    }

    pub(super) fn resources(&self, group: &str, version: &str) -> Option<Value> {
        let found = self.0.iter().find(|it| it.name == group)?.versions.iter().find(|it| it.name == version)?;
        let name = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
        Some(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": name, "resources": found.resources()}),
        )
    }

    /// All of the above in one document: for the core group, or for all the others.
    pub(super) fn aggregated(&self, core: bool) -> Value {
        let describe = |group: &Group| {
            let versions: Value = group.versions.iter().map(|version| version.aggregated(&group.name)).collect();
            json!({"metadata": if core { json!({}) } else { json!({"name": group.name}) }, "versions": versions})
        };
        let items: Value = self.0.iter().filter(|group| group.name.is_empty() == core).map(describe).collect();
        json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
    }
}

impl Group {
    fn describe(&self) -> Value {
        let describe = |it: &Version| json!({"groupVersion": format!("{}/{}", self.name, it.name), "version": it.name});
        let versions: Vec<Value> = self.versions.iter().map(describe).collect();
        json!({"name": self.name, "preferredVersion": versions.first(), "versions": versions})
    }
}

impl Version {
    /// The entries of its `APIResourceList`.
    fn resources(&self) -> Vec<Value> {
        match &self.source {
            Source::Local(members) => members.iter().flat_map(|resource| entries(resource)).collect(),
            Source::Remote(remote) => remote.health.read().resources["resources"].items().to_vec(),
        }
    }

    fn aggregated(&self, group: &str) -> Value {
        let mut all = self.resources();
        all.retain(Value::is_object);
        let response_kind = |entry: &Value| {
            let (group, version) =
                (entry["group"].as_str().unwrap_or(group), entry["version"].as_str().unwrap_or(&self.name));
            json!({"group": group, "version": version, "kind": entry["kind"].text()})
        };
        let verbs = |entry: &Value| entry["verbs"].texts().collect::<Value>();
        // An adapter for metrics lists thousands.
        let mut by_name = HashMap::<&str, Vec<&Value>>::new();
        all.iter().for_each(|entry| by_name.entry(split_name(entry).0).or_default().push(entry));
        let resource = |(name, entries): (&str, Vec<&Value>)| {
            let mut resource = json!({"resource": name, "singularResource": "", "verbs": []});
            for entry in entries {
                resource.set("scope", if entry["namespaced"] == true { "Namespaced" } else { "Cluster" });
                if let Some(name) = split_name(entry).1 {
                    let subresource =
                        json!({"subresource": name, "responseKind": response_kind(entry), "verbs": verbs(entry)});
                    resource["subresources"].push(subresource);
                    continue;
                }
                resource.set("singularResource", entry["singularName"].text());
                resource.set("responseKind", response_kind(entry));
                resource.set("verbs", verbs(entry));
                for aliases in ["shortNames", "categories"].into_iter().filter(|it| !entry[it].is_blank()) {
                    resource.set(aliases, entry[aliases].texts().collect::<Value>());
                }
            }
            resource
        };
        let resources: Value =
            all.iter().filter_map(|entry| by_name.remove_entry(split_name(entry).0)).map(resource).collect();
        let is_stale = matches!(&self.source, Source::Remote(remote) if remote.health.read().fault.is_some());
        json!({"version": self.name, "resources": resources, "freshness": if is_stale { "Stale" } else { "Current" }})
    }
}

/// The resource and the subresource that an entry describes.
fn split_name(entry: &Value) -> (&str, Option<&str>) {
    let name = entry["name"].text();
    name.split_once('/').map_or((name, None), |(resource, subresource)| (resource, Some(subresource)))
}

/// One for the resource, and one for each of its subresources.
fn entries(resource: &Resource) -> Vec<Value> {
    let describe = |name: &str, singular: &str, kind: &str, verbs: &[&str]| {
        let namespaced = !resource.traits.cluster_scoped;
        json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs})
    };
    let mut listed = vec![describe(&resource.plural, &resource.singular, &resource.kind, resource.verbs())];
    for (field, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        listed[0].set(field, (!names.is_empty()).then(|| names.clone()));
    }
    for subresource in &resource.subresources {
        let (name, body) = (format!("{}/{}", resource.plural, subresource.name()), resource.body_of(*subresource));
        let mut entry =
            describe(&name, "", body.as_ref().map_or(&resource.kind, |body| &body.kind), subresource.verbs());
        if let Some(body) = body.filter(|body| body.group != resource.group) {
            entry.set("group", body.group);
            entry.set("version", body.version);
        }
        listed.push(entry);
    }
    listed
}
