//! The group `authorization.openshift.io`: RBAC's objects in OpenShift's older form, and its own reviews.

mod binding;
pub mod restriction;

use std::convert::identity;

use serde_json::Value;

use self::binding::Binding;
use super::scope;
use crate::check::{At, names};
use crate::json::Json;
use crate::{Conversion, Kind, Rules, Traits, rbac};

pub const GROUP: &str = "authorization.openshift.io";

pub(super) fn kinds() -> Vec<Kind> {
    let roles = |collection| Conversion { collection, to_stored: identity, from_stored: identity };
    let bindings = |collection| Conversion { collection, to_stored: binding::to_rbac, from_stored: binding::from_rbac };
    let cluster_bindings = bindings("clusterrolebindings.rbac.authorization.k8s.io");
    vec![
        view("ClusterRoleBinding", true, cluster_bindings, Binding { namespaced: false }),
        view("ClusterRole", true, roles("clusterroles.rbac.authorization.k8s.io"), Role { namespaced: false }),
        review("LocalResourceAccessReview", false, AccessReview),
        review("LocalSubjectAccessReview", false, AccessReview),
        review("ResourceAccessReview", true, AccessReview),
        kind("RoleBindingRestriction", Traits::default(), restriction::Restriction),
        view("RoleBinding", false, bindings("rolebindings.rbac.authorization.k8s.io"), Binding { namespaced: true }),
        view("Role", false, roles("roles.rbac.authorization.k8s.io"), Role { namespaced: true }),
        review("SelfSubjectRulesReview", false, RulesReview { about_self: true }),
        review("SubjectAccessReview", true, AccessReview),
        review("SubjectRulesReview", false, RulesReview { about_self: false }),
    ]
}

fn kind(name: &str, traits: Traits, rules: impl Rules + 'static) -> Kind {
    let plural = format!("{}s", name.to_lowercase());
    Kind::new(GROUP, &format!("openshift/authorization/v1.{name}"), &plural, rules).traits(traits)
}

fn view(name: &str, cluster_scoped: bool, conversion: Conversion, rules: impl Rules + 'static) -> Kind {
    let kind = kind(name, Traits { cluster_scoped, ..Traits::default() }, rules);
    Kind { conversion: Some(conversion), ..kind.verbs(&["create", "delete", "get", "list", "patch", "update"]) }
}

fn review(name: &str, cluster_scoped: bool, rules: impl Rules + 'static) -> Kind {
    kind(name, Traits { review: true, cluster_scoped, ..Traits::default() }, rules)
}

struct Role {
    namespaced: bool,
}

impl Rules for Role {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn defaults(&self, role: &mut Value) {
        for rule in role["rules"].items_mut().iter_mut().filter(|rule| !rule["resources"].is_blank()) {
            rule.default_to("apiGroups", vec![""]);
        }
    }

    fn validate(&self, role: &At) {
        role.each("rules").for_each(|rule| rule.get("attributeRestrictions").absent("RBAC has no such restrictions"));
        rbac::Role { namespaced: self.namespaced }.validate(role);
    }
}

struct AccessReview;

impl Rules for AccessReview {
    fn validate(&self, review: &At) {
        review.need_all(&["verb", if review["isNonResourceURL"] == true { "path" } else { "resource" }]);
        review.get("scopes").max_items(scope::MAX_SCOPES);
        review.each("scopes").for_each(|it| it.check(scope::check));
        // Only a local review has a namespace, and whoever may create it may ask about that namespace alone.
        if let Some(own) = review["metadata"]["namespace"].as_str() {
            let asked = review.get("namespace");
            asked.check(|it| names::require(it.is_empty() || it == own, "must be the namespace in the URL"));
            if review["isNonResourceURL"] == true {
                review.get("isNonResourceURL").invalid("can't be asked within a namespace");
            }
        }
    }
}

struct RulesReview {
    about_self: bool,
}

impl Rules for RulesReview {
    fn validate(&self, review: &At) {
        review.get("spec.scopes").max_items(scope::MAX_SCOPES);
        review.each("spec.scopes").for_each(|it| it.check(scope::check));
        if !self.about_self && review["spec"]["user"].is_blank() && review["spec"]["groups"].is_blank() {
            review.get("spec.user").required("a user or a group must be given");
        }
    }
}
