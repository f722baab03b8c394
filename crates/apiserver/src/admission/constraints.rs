//! Holding pods to the SecurityContextConstraints that their author or their account may use.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::core::pod::admission::account_name;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security::{self, ADMITTED_BY, REQUIRED, RUN_LEVEL, Scope};
use evenkeel_kinds::pod_security::changes_what_runs;
use serde_json::Value;

use crate::CONTROLLERS_USER;
use crate::access::User;
use crate::access::constraints::{may_use, ranked};
use crate::call::Call;
use crate::failure::Failure;

/// Fills in what the chosen constraints decide.
pub(super) fn complete(call: &Call, pod: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    if !applies(call) {
        return Ok(());
    }
    match (call.subresource, old) {
        (None, None) => {
            let (name, spec) = choose(call, pod, Scope::Whole)?;
            pod.set("spec", spec);
            pod["metadata"]["annotations"].set(ADMITTED_BY, name);
        }
        (None, Some(old)) => pod["metadata"]["annotations"].copy_from(&old["metadata"]["annotations"], ADMITTED_BY),
        (Some(Subresource::EphemeralContainers), Some(old)) => {
            // Whatever else was sent is ignored, and so must not choose the account or the constraints.
            let mut asked = old.clone();
            asked["spec"].copy_from(&pod["spec"], "ephemeralContainers");
            let scope = Scope::EphemeralAfter(old["spec"]["ephemeralContainers"].items().len());
            pod["spec"].copy_from(&choose(call, &asked, scope)?.1, "ephemeralContainers");
        }
        _ => {}
    }
    Ok(())
}

/// Judges the pod as it will be stored, whatever webhooks have done to it.
pub(super) fn check(call: &Call, pod: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if !applies(call) {
        return Ok(());
    }
    if old.is_some_and(|old| required(old) != required(pod)) {
        return Err(call.forbidden(&call.name, format!("the annotation {REQUIRED} can't change once the pod exists")));
    }
    if old.is_none_or(|old| changes_what_runs(pod, old)) {
        call.annotate(
            "securitycontextconstraints.admission.openshift.io/chosen".into(),
            choose(call, pod, Scope::Nothing)?.0,
        );
    }
    Ok(())
}

/// To enter a pod is to have its powers, so one must be able to make such a pod.
pub(super) fn check_entry(call: &Call) -> Result<(), Failure> {
    let enters = matches!(call.subresource, Some(Subresource::Exec | Subresource::Attach));
    if !enters || call.user.is_administrator() || !applies(call) {
        return Ok(());
    }
    choose(call, &crate::stored::decode(&*call.entry()?)?, Scope::Nothing).map(drop).map_err(|failure| match failure {
        Failure::Forbidden(pod, why) => {
            Failure::Forbidden(pod, format!("the pod's security context exceeds your permissions: {why}"))
        }
        other => other,
    })
}

/// A node makes only mirrors of the pods that it already runs.
fn applies(call: &Call) -> bool {
    let is_exempt = || {
        let namespace = call.server.summary("namespaces", "", &call.namespace);
        security::is_exempt(&call.namespace, namespace.as_ref().and_then(|it| it.label(RUN_LEVEL)))
    };
    &*call.resource.collection == "pods" && call.user.node().is_none() && !is_exempt()
}

fn required(pod: &Value) -> &str {
    pod["metadata"]["annotations"][REQUIRED].text()
}

fn choose(call: &Call, pod: &Value, scope: Scope) -> Result<(String, Value), Failure> {
    let name = pod["metadata"]["name"].as_str().unwrap_or(pod["metadata"]["generateName"].text());
    let all = ranked(&call.server)?;
    let mut candidates = Vec::from_iter(&*all);
    if !required(pod).is_empty() {
        candidates.retain(|it| it["metadata"]["name"] == required(pod));
        if candidates.is_empty() {
            return Err(call.forbidden(name, format!("{REQUIRED} names {:?}, which doesn't exist", required(pod))));
        }
    }
    if !matches!(scope, Scope::Whole) {
        // So that an ephemeral container is held to the same as the others.
        candidates.sort_by_key(|it| it["metadata"]["name"] != pod["metadata"]["annotations"][ADMITTED_BY]);
    }
    let account = User::service_account(&call.namespace, account_name(pod));
    // The controllers may do anything, but they make pods for others.
    let author = Some(&*call.user).filter(|user| user.name != CONTROLLERS_USER);
    let usable = |constraints: &Value| {
        author.into_iter().chain([&account]).any(|user| may_use(&call.server, user, &call.namespace, constraints))
    };
    let namespace = call.server.object("namespaces", "", &call.namespace)?.unwrap_or_default();
    let chosen = security::choose(candidates, usable, &namespace, &pod["spec"], scope);
    chosen
        .map(|(chosen, spec)| (chosen["metadata"]["name"].text().to_owned(), spec))
        .map_err(|refusal| call.forbidden(name, refusal))
}
