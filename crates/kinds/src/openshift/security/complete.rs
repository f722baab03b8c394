//! Fills in what a pod leaves open and its constraints decide.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::constraints::{Constraints, User};
use crate::json::Json;

pub(super) fn pod(context: &mut Value, constraints: &Constraints) {
    context.default_to("fsGroup", constraints.fs_groups.first().map(|ids| *ids.start()));
    context.default_to("supplementalGroups", constraints.other_groups.first().map(|ids| vec![*ids.start()]));
    context.default_to("seLinuxOptions", constraints.se_linux.clone());
    context.default_to("seccompProfile", seccomp_profile(constraints));
}

/// `of_pod` is the pod's security context, whose settings hold for a container that has none of its own.
pub(super) fn container(container: &mut Value, of_pod: &Value, constraints: &Constraints) {
    let mut context = container.unset("securityContext");
    let mut inherit = |field: &str, value: Value| {
        if of_pod[field].is_null() {
            context.default_to(field, value);
        }
    };
    if let User::Within(ids) = &constraints.user {
        inherit("runAsUser", json!(ids.start()));
    }
    inherit("seLinuxOptions", constraints.se_linux.clone().into());
    inherit("seccompProfile", seccomp_profile(constraints));
    let user = context["runAsUser"].as_i64().or(of_pod["runAsUser"].as_i64());
    // Without an ID, only the node can tell whether the image's user is root.
    let is_not_root = user.map_or(matches!(constraints.user, User::NotRoot), |id| id != 0);
    if is_not_root && of_pod["runAsNonRoot"].is_null() {
        context.default_to("runAsNonRoot", true);
    }
    capabilities(&mut context, constraints.object);
    context.default_to("readOnlyRootFilesystem", constraints.allows("readOnlyRootFilesystem").then_some(true));
    let forbidden = (!constraints.allows("allowPrivilegeEscalation")).then_some(false);
    // Such a container would be invalid without escalation.
    let escalates =
        context["privileged"] == true || context["capabilities"]["add"].texts().any(|it| it == "CAP_SYS_ADMIN");
    let usual = constraints.object["defaultAllowPrivilegeEscalation"].as_bool().filter(|_| !escalates);
    context.default_to("allowPrivilegeEscalation", usual.or(forbidden));
    container.set("securityContext", context);
}

fn capabilities(context: &mut Value, constraints: &Value) {
    let own = context["capabilities"].clone();
    let given = constraints["defaultAddCapabilities"].texts().filter(|name| !own["drop"].texts().any(|it| it == *name));
    let lists = [("add", Vec::from_iter(given)), ("drop", constraints["requiredDropCapabilities"].texts().collect())];
    for (list, more) in lists {
        if more.iter().any(|name| !own[list].texts().any(|it| it == *name)) {
            context["capabilities"].set(list, json!(BTreeSet::from_iter(own[list].texts().chain(more))));
        }
    }
}

/// The first profile that is named outright.
fn seccomp_profile(constraints: &Constraints) -> Value {
    match constraints.object["seccompProfiles"].texts().find(|name| *name != "*") {
        Some("runtime/default" | "docker/default") => json!({"type": "RuntimeDefault"}),
        Some("unconfined") => json!({"type": "Unconfined"}),
        other => other
            .and_then(|name| name.strip_prefix("localhost/"))
            .map_or(Value::Null, |file| json!({"type": "Localhost", "localhostProfile": file})),
    }
}
