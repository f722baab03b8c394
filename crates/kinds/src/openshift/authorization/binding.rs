//! A binding in the older form, which says twice whom it is for: as `subjects`, and as `userNames` and `groupNames`.

use serde_json::{Value, json};

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules, rbac};

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const NAME_LISTS: [&str; 2] = ["userNames", "groupNames"];

pub(super) struct Binding {
    pub(super) namespaced: bool,
}

impl Rules for Binding {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    /// Names that were edited take precedence over the subjects. Afterwards the two agree.
    fn prepare(&self, binding: &mut Value, old: Option<&Value>, context: &mut Context) {
        let changed = |field: &str| binding[field] != old.unwrap_or(&Value::Null)[field];
        let has_names = NAME_LISTS.iter().any(|list| !binding[list].is_blank());
        if NAME_LISTS.into_iter().any(changed) {
            if has_names {
                let subjects = named_subjects(binding);
                binding.set("subjects", subjects);
            } else if !changed("subjects") {
                context.warnings.push("without userNames and groupNames, the unchanged subjects hold".into());
            }
        }
        list_names(binding);
        let role = &mut binding["roleRef"];
        if role["kind"] == "Role" && role["namespace"].is_blank() {
            context.warnings.push("roleRef has no namespace, so it names a ClusterRole, whatever its kind".into());
        }
        *role = json!({"name": role["name"], "namespace": role["namespace"]});
    }

    fn validate(&self, binding: &At) {
        let own = binding["metadata"]["namespace"].text();
        let why = "must be the binding's own namespace for a Role, and empty for a ClusterRole";
        binding.get("roleRef.namespace").check(|it| names::require(it == own, why));
        let stored = to_rbac(binding.value().clone());
        rbac::Binding { namespaced: self.namespaced }.validate(&binding.holding(&stored));
    }

    fn validate_update(&self, binding: &At, old: &Value) {
        binding.immutable(old, &["roleRef"]);
    }

    fn columns(&self) -> Vec<Column> {
        let role = |it: &Value| format!("{}/{}", it["roleRef"]["namespace"].text(), it["roleRef"]["name"].text());
        let subjects = rbac::Binding { namespaced: self.namespaced }.columns().into_iter().filter(|it| it.priority > 0);
        [Column::text("Role", role)].into_iter().chain(subjects.map(|it| it.through(to_rbac).narrow())).collect()
    }
}

pub(super) fn to_rbac(mut binding: Value) -> Value {
    if binding["subjects"].is_blank() {
        let subjects = named_subjects(&binding);
        binding.set("subjects", subjects);
    }
    for subject in binding["subjects"].items_mut() {
        *subject = match subject["kind"].text().trim_start_matches("System") {
            kind @ ("User" | "Group") => json!({"apiGroup": rbac::GROUP, "kind": kind, "name": subject["name"]}),
            kind => json!({"kind": kind, "name": subject["name"], "namespace": subject["namespace"]}),
        };
    }
    let role = binding.unset("roleRef");
    let kind = if role["namespace"].is_blank() { "ClusterRole" } else { "Role" };
    binding.set("roleRef", json!({"apiGroup": rbac::GROUP, "kind": kind, "name": role["name"]}));
    binding
}

pub(super) fn from_rbac(mut binding: Value) -> Value {
    for subject in binding["subjects"].items_mut() {
        if subject["kind"] != "ServiceAccount" && subject["name"].text().starts_with("system:") {
            let kind = format!("System{}", subject["kind"].text());
            subject.set("kind", kind);
        }
    }
    list_names(&mut binding);
    let role = binding.unset("roleRef");
    let namespace = binding["metadata"]["namespace"].as_str().filter(|_| role["kind"] == "Role");
    let role = json!({"name": role["name"], "namespace": namespace});
    binding.set("roleRef", role);
    binding
}

fn named_subjects(binding: &Value) -> Vec<Value> {
    let user = |name: &str| match name.strip_prefix(ACCOUNT_PREFIX).and_then(|rest| rest.split_once(':')) {
        Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        None => json!({"kind": "User", "name": name}),
    };
    let groups = binding["groupNames"].texts().map(|name| json!({"kind": "Group", "name": name}));
    binding["userNames"].texts().map(user).chain(groups).collect()
}

/// Makes the names those of the subjects.
fn list_names(binding: &mut Value) {
    let (mut users, mut groups) = (Value::Null, Value::Null);
    for subject in binding["subjects"].items() {
        let namespace = subject["namespace"].as_str().unwrap_or(binding["metadata"]["namespace"].text());
        match (subject["kind"].text(), subject["name"].text()) {
            ("Group" | "SystemGroup", name) => groups.push(name),
            ("ServiceAccount", name) => users.push(format!("{ACCOUNT_PREFIX}{namespace}:{name}")),
            (_, name) => users.push(name),
        }
    }
    binding.set("userNames", users);
    binding.set("groupNames", groups);
}
