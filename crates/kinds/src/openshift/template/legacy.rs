//! OpenShift 3 served its own kinds as plain `v1`, and templates from then are still in use.

use serde_json::Value;

use crate::json::Json;

/// The first word of each group, and those of its kinds that can be created.
const GROUPS: &[(&str, &[&str])] = &[
    ("apps", &["DeploymentConfig"]),
    ("authorization", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "RoleBindingRestriction"]),
    ("build", &["Build", "BuildConfig"]),
    ("image", &["Image", "ImageStream", "ImageStreamImport", "ImageStreamMapping", "ImageStreamTag"]),
    ("network", &["EgressNetworkPolicy"]),
    ("oauth", &["OAuthClient"]),
    ("project", &["Project", "ProjectRequest"]),
    ("quota", &["ClusterResourceQuota"]),
    ("route", &["Route"]),
    ("security", &["SecurityContextConstraints"]),
    ("template", &["Template"]),
    ("user", &["Group", "Identity", "User", "UserIdentityMapping"]),
];

pub(super) fn move_to_group(object: &mut Value) {
    let home = GROUPS.iter().find(|(_, kinds)| kinds.contains(&object["kind"].text()));
    if let Some((group, _)) = home.filter(|_| object["apiVersion"] == "v1") {
        object.set("apiVersion", format!("{group}.openshift.io/v1"));
    }
}
