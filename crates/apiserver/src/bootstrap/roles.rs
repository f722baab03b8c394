//! The default roles and their bindings, in the format that `roles.txt` describes.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::rbac::GROUP;
use serde_json::{Value, json};

use super::seed::Seeds;
use super::{AUTO_UPDATE, Wanted};
use crate::access::rbac::{BINDINGS, CLUSTER_BINDINGS, CLUSTER_ROLES, ROLES};
use crate::failure::Failure;
use crate::server::Server;
use crate::stored;

const TEXTS: &[&str] = &[
    include_str!("roles.txt"),
    include_str!("build_roles.txt"),
    include_str!("catalog_roles.txt"),
    include_str!("constraint_roles.txt"),
    include_str!("diagnosis_roles.txt"),
    include_str!("image_roles.txt"),
    include_str!("project_roles.txt"),
    include_str!("route_roles.txt"),
    include_str!("template_roles.txt"),
    include_str!("upgrade_roles.txt"),
];
const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "delete", "deletecollection", "patch", "update"];

/// Adds those that are absent, and returns those that need mending.
pub(super) fn seed(server: &Server, seeds: &mut Seeds) -> Result<Vec<Wanted>, Failure> {
    let mut changed = Vec::new();
    for (collection, object) in all() {
        match server.object(collection, object["metadata"]["namespace"].text(), object["metadata"]["name"].text())? {
            Some(existing) => changed.extend((!holds(&existing, &object)).then_some((collection, object))),
            None => seeds.add(collection, object)?,
        }
    }
    Ok(changed)
}

/// Whether `existing` has all that `wanted` has. It may have more fields, and more items in a list.
fn holds(existing: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, wanted)| holds(&existing[key], wanted)),
        Value::Array(items) => items.iter().all(|item| existing.items().contains(item)),
        _ => existing == wanted,
    }
}

fn all() -> impl Iterator<Item = Wanted> {
    let blocks = TEXTS.iter().flat_map(|text| text.split("\n\n"));
    let blocks = blocks.map(|block| block.lines().filter(|line| !line.starts_with('#')));
    blocks.filter_map(|mut lines| Some(read_role(lines.next()?, lines))).flatten()
}

fn read_role<'t>(key: &str, lines: impl Iterator<Item = &'t str>) -> Vec<Wanted> {
    let (namespace, name) = stored::split_key(key);
    let (kind, roles, bindings) =
        if namespace.is_empty() { ("ClusterRole", CLUSTER_ROLES, CLUSTER_BINDINGS) } else { ("Role", ROLES, BINDINGS) };
    let (mut role, mut binding_name, mut subjects) = (blank(kind, namespace, name), None, Value::Null);
    role["rules"] = Value::Null;
    let label = |role: &str| format!("{GROUP}/aggregate-to-{role}");
    for line in lines {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["aggregates", ref others @ ..] => {
                let selectors = [name]
                    .into_iter()
                    .chain(others.iter().copied())
                    .map(|it| json!({"matchLabels": {label(it): "true"}}));
                role.set("aggregationRule", json!({"clusterRoleSelectors": selectors.collect::<Value>()}));
            }
            ["defined-elsewhere"] => role = Value::Null,
            ["part-of", other] => role["metadata"]["labels"].set(&label(other), "true"),
            ["binding", own] => binding_name = Some(own),
            ["given-to", kind, ref names @ ..] => names.iter().for_each(|name| subjects.push(subject(kind, name))),
            [verbs, "urls", ref urls @ ..] => {
                role["rules"].push(json!({"verbs": expand(verbs), "nonResourceURLs": urls}))
            }
            [verbs, groups, ref rest @ ..] => role["rules"].push(rule(verbs, groups, rest)),
            _ => {}
        }
    }
    let binding = binding_name.or((!subjects.is_null()).then_some(name)).map(|own| {
        let mut binding = blank(&format!("{kind}Binding"), namespace, own);
        binding.set("roleRef", json!({"apiGroup": GROUP, "kind": kind, "name": name}));
        binding.set("subjects", subjects);
        (bindings, binding)
    });
    (!role.is_null()).then_some((roles, role)).into_iter().chain(binding).collect()
}

fn blank(kind: &str, namespace: &str, name: &str) -> Value {
    let mut metadata = json!({
        "name": name, "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"}, "annotations": {AUTO_UPDATE: "true"},
    });
    metadata.set("namespace", Some(namespace).filter(|it| !it.is_empty()));
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata})
}

fn subject(kind: &str, name: &str) -> Value {
    match stored::split_key(name) {
        ("", name) => json!({"apiGroup": GROUP, "kind": kind, "name": name}),
        (namespace, name) => json!({"kind": kind, "name": name, "namespace": namespace}),
    }
}

fn rule(verbs: &str, groups: &str, rest: &[&str]) -> Value {
    let groups: Value = groups.split(',').map(|group| if group == "core" { "" } else { group }).collect();
    let mut lists = rest.split(|word| *word == "named");
    let mut rule = json!({"verbs": expand(verbs), "apiGroups": groups, "resources": lists.next()});
    rule.set("resourceNames", lists.next());
    rule
}

fn expand(verbs: &str) -> Value {
    let expand = |verb| match verb {
        "read" => READ.to_vec(),
        "write" => WRITE.to_vec(),
        verb => vec![verb],
    };
    let mut verbs: Vec<&str> = verbs.split(',').flat_map(expand).collect();
    verbs.sort_unstable();
    verbs.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    #[test]
    fn each_default_is_valid_and_in_its_final_form() {
        let catalog = Catalog::built_in();
        for (collection, object) in all() {
            let (resource, mut normal) = (catalog.collection(collection).unwrap(), object.clone());
            assert_eq!(resource.normalize(&mut normal).unwrap(), [""; 0]);
            assert_eq!(normal, object);
            assert_eq!(resource.validate(&object, None, None), [], "{object}");
        }
    }
}
