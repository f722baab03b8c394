//! Reads the default roles and their bindings from `roles.txt`.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::rbac::GROUP;
use serde_json::{Value, json};

use super::{AUTO_UPDATE, Wanted};

const TEXT: &str = include_str!("roles.txt");
const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "delete", "deletecollection", "patch", "update"];

pub(super) fn all() -> Vec<Wanted> {
    let blocks = TEXT.split("\n\n").map(|block| block.lines().filter(|line| !line.starts_with('#')));
    blocks.filter_map(|mut lines| Some(read_role(lines.next()?, lines))).flatten().collect()
}

fn read_role<'t>(name: &str, lines: impl Iterator<Item = &'t str>) -> Vec<Wanted> {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"}, "annotations": {AUTO_UPDATE: "true"}});
    let mut role = json!({"metadata": metadata});
    let mut binding =
        json!({"metadata": metadata, "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": name}});
    let label = |role: &str| format!("{GROUP}/aggregate-to-{role}");
    for line in lines {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["aggregates"] => {
                role.set("aggregationRule", json!({"clusterRoleSelectors": [{"matchLabels": {label(name): "true"}}]}))
            }
            ["part-of", other] => role["metadata"]["labels"].set(&label(other), "true"),
            ["given-to", kind, ref names @ ..] => {
                names
                    .iter()
                    .for_each(|name| binding["subjects"].push(json!({"apiGroup": GROUP, "kind": kind, "name": name})));
            }
            [verbs, "urls", ref urls @ ..] => {
                role["rules"].push(json!({"verbs": expand(verbs), "nonResourceURLs": urls}))
            }
            [verbs, group, ref resources @ ..] => {
                let group = if group == "core" { "" } else { group };
                role["rules"].push(json!({"verbs": expand(verbs), "apiGroups": [group], "resources": resources}));
            }
            _ => {}
        }
    }
    let binding =
        (!binding["subjects"].is_null()).then_some(("clusterrolebindings.rbac.authorization.k8s.io", binding));
    [("clusterroles.rbac.authorization.k8s.io", role)].into_iter().chain(binding).collect()
}

fn expand(verbs: &str) -> Value {
    let expand = |verb| match verb {
        "read" => READ.to_vec(),
        "write" => WRITE.to_vec(),
        verb => vec![verb],
    };
    verbs.split(',').flat_map(expand).collect()
}
