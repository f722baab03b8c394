//! Nobody can give, through a role or a binding, a right that they don't have.

use evenkeel_kinds::Conversion;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::authorization;
use evenkeel_kinds::rbac::GROUP;
use serde_json::Value;

use super::policy::{Binding, Rule};
use super::{Action, grant, rbac};
use crate::call::Call;
use crate::failure::{Failure, Subject};

/// A rule's lists multiply, so a small one can stand for more rights than could be checked.
const MAX_RIGHTS: usize = 100_000;
const MAX_NAMED: usize = 10;

pub(crate) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    match (call.resource.group.as_str(), call.resource.conversion) {
        (GROUP, _) => check_stored(call, object, old),
        (authorization::GROUP, Some(Conversion { to_stored, .. })) => {
            check_stored(call, &to_stored(object.clone()), old.cloned().map(to_stored).as_ref())
        }
        _ => Ok(()),
    }
}

fn check_stored(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let grants_the_same = |old: &Value| {
        ["rules", "aggregationRule", "subjects", "roleRef"].iter().all(|field| object[field] == old[field])
            // Labels decide which roles a role is aggregated into.
            && object["metadata"]["labels"] == old["metadata"]["labels"]
    };
    if old.is_some_and(grants_the_same) {
        return Ok(());
    }
    let (name, namespace) = (object["metadata"]["name"].text(), call.namespace.as_str());
    let may = |verb, resource, name| {
        grant(&call.server, &call.user, &Action { namespace, name, ..Action::on(verb, GROUP, resource) }).is_some()
    };
    let wanted = if object["roleRef"].is_null() {
        if may("escalate", &call.resource.plural, name) {
            return Ok(());
        }
        if [Some(object), old].iter().flatten().any(|role| !role["aggregationRule"].is_null()) {
            return Err(call.forbidden(name, "only a user who may escalate can write a role that aggregates others"));
        }
        Rule::list(&object["rules"])
    } else {
        let binding = Binding::of(object);
        let plural = if binding.cluster_role { "clusterroles" } else { "roles" };
        if may("bind", plural, &binding.role) {
            return Ok(());
        }
        let missing =
            || Failure::NotFound(Subject { group: GROUP.into(), kind: plural.into(), name: binding.role.clone() });
        rbac::rules_in(&rbac::role_of(&call.server, &binding, namespace).ok_or_else(missing)?).to_vec()
    };
    covered(&wanted, &rbac::rules_of(&call.server, &call.user, namespace)).map_err(|lacking| {
        let user = &call.user.name;
        call.forbidden(
            name,
            format!("user {user:?} is attempting to grant RBAC permissions not currently held: {lacking}"),
        )
    })
}

pub(super) fn is_covered(wanted: &Rule, held: &[Rule]) -> bool {
    covered(std::slice::from_ref(wanted), held).is_ok()
}

/// Otherwise, what is lacking, in words. A `*` that is wanted is covered only by a `*` that is held.
fn covered(wanted: &[Rule], held: &[Rule]) -> Result<(), String> {
    let mut rights = wanted.iter().flat_map(rights_in);
    let lacking = rights.by_ref().take(MAX_RIGHTS).filter(|(right, named)| {
        !held.iter().any(|rule| rule.allows(right) && (*named || rule.resource_names.is_empty()))
    });
    let lacking: Vec<String> = lacking.take(MAX_NAMED).map(|(right, _)| describe(&right)).collect();
    match rights.next() {
        _ if !lacking.is_empty() => Err(lacking.join(", ")),
        Some(_) => Err(format!("the rules stand for more than the {MAX_RIGHTS} rights that can be checked")),
        None => Ok(()),
    }
}

/// Each single right in a rule, and whether it is for one name only.
fn rights_in(rule: &Rule) -> impl Iterator<Item = (Action<'_>, bool)> {
    let named = !rule.resource_names.is_empty();
    let names = move || rule.resource_names.iter().map(String::as_str).chain((!named).then_some(""));
    rule.verbs.iter().flat_map(move |verb| {
        let resources = rule.api_groups.iter().flat_map(move |group| rule.resources.iter().map(move |it| (group, it)));
        let on_resources = resources.flat_map(move |(group, resource)| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            names().map(move |name| (Action { subresource, name, ..Action::on(verb, group, resource) }, named))
        });
        on_resources.chain(rule.urls.iter().map(move |url| (Action::on_url(verb, url), true)))
    })
}

fn describe(right: &Action) -> String {
    let joined = |parts: [&str; 2], by| parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(by);
    let resource = joined([&joined([right.resource, right.group], "."), right.subresource], "/");
    joined([right.verb, &joined([right.url.unwrap_or(&resource), right.name], " ")], " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(verbs: &str, resources: &str, names: &str) -> Vec<Rule> {
        let [verbs, resources, names] = [verbs, resources, names].map(|it| it.split_whitespace().collect::<Vec<_>>());
        Rule::list(&json!([{"verbs": verbs, "apiGroups": [""], "resources": resources, "resourceNames": names}]))
    }

    #[test]
    fn only_what_is_held_is_covered() {
        for (wanted, held, lacking) in [
            (rule("get", "pods", "a"), rule("get list", "*", ""), None),
            (rule("get", "pods/log", ""), rule("*", "*/log", ""), None),
            (rule("get", "pods", ""), rule("get", "pods", "a"), Some("get pods")),
            (rule("*", "pods", ""), rule("get list watch", "pods", ""), Some("* pods")),
            (rule("get", "*", ""), rule("get", "pods", ""), Some("get *")),
            (rule("get", "*/log", ""), rule("get", "pods/log", ""), Some("get */log")),
            (rule("get delete", "pods/log", "a"), rule("get", "pods/log", "a"), Some("delete pods/log a")),
        ] {
            assert_eq!(covered(&wanted, &held).err().as_deref(), lacking);
        }
        let many = "x ".repeat(100);
        assert!(covered(&rule(&many, &many, &many), &rule("*", "*", "")).unwrap_err().contains("more than"));
    }
}
