//! Kinds that show the objects of another kind, and so share their uids.

use evenkeel_kinds::openshift::{authorization, oauth, project};
use evenkeel_kinds::rbac;

/// The group and the kind that an object of these is stored as.
pub(super) fn stored_as<'k>(group: &'k str, kind: &'k str) -> (&'k str, &'k str) {
    match (group, kind) {
        (project::GROUP, "Project") => ("", "Namespace"),
        (oauth::GROUP, oauth::OWN_TOKEN) => (group, "OAuthAccessToken"),
        (authorization::GROUP, "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding") => (rbac::GROUP, kind),
        _ => (group, kind),
    }
}
