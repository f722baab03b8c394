//! The group `project.openshift.io`. A project is a namespace, as those who have a role in it see it.

use std::convert::identity;

use serde_json::{Value, json};

use crate::check::{At, Fault, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Conversion, Kind, Rules, Traits, rbac};

pub const GROUP: &str = "project.openshift.io";

pub const DISPLAY_NAME: &str = "openshift.io/display-name";
pub const DESCRIPTION: &str = "openshift.io/description";
pub const REQUESTER: &str = "openshift.io/requester";
/// All that can be changed through a Project.
pub const EDITABLE: [&str; 2] = [DISPLAY_NAME, DESCRIPTION];

/// The service accounts that every namespace has.
pub const ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { cluster_scoped: true, no_delete_collection: true, ..Traits::default() };
    let project = Kind::new(GROUP, "openshift/project/v1.Project", "projects", Project);
    let conversion = Some(Conversion { collection: "namespaces", to_stored: identity, from_stored: identity });
    let request = Kind::new(GROUP, "openshift/project/v1.ProjectRequest", "projectrequests", Request);
    vec![
        request.traits(traits).verbs(&["create", "list"]),
        Kind { conversion, ..project.traits(traits).selectable(&["status.phase"]) },
    ]
}

/// Whether the name is kept for the platform's own namespaces, present and future.
pub fn is_reserved(name: &str) -> bool {
    ["openshift", "kube", "kubernetes"].contains(&name.split('-').next().unwrap_or_default())
}

/// What is wrong with an update of a Project. Its other metadata decides what its pods may do, and where they run.
pub fn check_change(project: &Value, old: &Value) -> Vec<Fault> {
    const WHY: &str = "can't be changed through a project: those who may can change the namespace";
    At::faults_of(project, |project| {
        let metadata = project.get("metadata");
        for (map, editable) in [("labels", &[][..]), ("annotations", &EDITABLE[..])] {
            if let Some(key) = metadata.get(map).changed_field(&old["metadata"][map], editable) {
                metadata.get(map).key(&key).forbidden(WHY);
            }
        }
        for list in ["finalizers", "ownerReferences"].into_iter().filter(|it| metadata[it] != old["metadata"][it]) {
            metadata.get(list).forbidden(WHY);
        }
        metadata.get("annotations").key(DISPLAY_NAME).check(one_line);
    })
}

/// The values of a project template's parameters.
pub fn parameters<'r>(request: &'r Value, user: &'r str) -> [(&'static str, &'r str); 5] {
    [
        ("PROJECT_NAME", request["metadata"]["name"].text()),
        ("PROJECT_DISPLAYNAME", request["displayName"].text()),
        ("PROJECT_DESCRIPTION", request["description"].text()),
        ("PROJECT_ADMIN_USER", user),
        ("PROJECT_REQUESTING_USER", user),
    ]
}

/// What a request makes where the cluster has no project template.
pub fn default_objects(request: &Value, user: &str) -> Vec<Value> {
    let [title, description] = ["displayName", "description"].map(|field| request[field].text());
    let annotations = json!({DISPLAY_NAME: title, DESCRIPTION: description, REQUESTER: user});
    let metadata = json!({"name": request["metadata"]["name"], "annotations": annotations});
    let project = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Project", "metadata": metadata});
    vec![project, binding("admin", "admin", json!({"kind": "User", "name": user}))]
}

/// The roles of a project's own accounts, whatever the template.
pub fn account_bindings(project: &str) -> [Value; 3] {
    let account = |name: &str| json!({"kind": "ServiceAccount", "name": name, "namespace": project});
    let all = json!({"kind": "Group", "name": format!("system:serviceaccounts:{project}")});
    [
        binding("system:deployers", "system:deployer", account("deployer")),
        binding("system:image-builders", "system:image-builder", account("builder")),
        binding("system:image-pullers", "system:image-puller", all),
    ]
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{}/v1", rbac::GROUP), "kind": "RoleBinding", "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject],
    })
}

fn one_line(text: &str) -> names::Verdict {
    names::require(!text.contains(char::is_control), "may not contain a line break, a tab or another control character")
}

/// It is written as a namespace, and so by that kind's rules.
struct Project;

impl Rules for Project {
    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Display Name", |it| it["metadata"]["annotations"][DISPLAY_NAME].text().into()),
            Column::field("Status", "/status/phase", ""),
        ]
    }
}

struct Request;

impl Rules for Request {
    fn name(&self, name: &str) -> names::Verdict {
        names::label(name)
    }

    fn validate(&self, request: &At) {
        request.get("displayName").check(one_line);
    }

    fn advise(&self, request: &At) {
        for field in ["metadata.labels", "metadata.annotations"].iter().filter_map(|it| request.some(it)) {
            field.warn("not given to the project, whose metadata comes from the cluster's project template");
        }
    }
}
