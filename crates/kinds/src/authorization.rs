//! The group `authorization.k8s.io`: questions about what somebody may do.

use crate::check::At;
use crate::json::Json;
use crate::{Kind, Rules, Traits};

fn review(name: &str, cluster_scoped: bool, rules: impl Rules + 'static) -> Kind {
    let plural = format!("{}s", name.to_lowercase());
    let traits = Traits { review: true, cluster_scoped, ..Traits::default() };
    Kind::new("authorization.k8s.io", &format!("authorization/v1.{name}"), &plural, rules).traits(traits)
}

pub(crate) fn kinds() -> Vec<Kind> {
    vec![
        review("LocalSubjectAccessReview", false, AccessReview { about_self: false }),
        review("SelfSubjectAccessReview", true, AccessReview { about_self: true }),
        review("SelfSubjectRulesReview", true, RulesReview),
        review("SubjectAccessReview", true, AccessReview { about_self: false }),
    ]
}

struct AccessReview {
    about_self: bool,
}

impl Rules for AccessReview {
    fn validate(&self, review: &At) {
        let (resource, other) = (review.get("spec.resourceAttributes"), review.get("spec.nonResourceAttributes"));
        if resource.is_null() == other.is_null() {
            let blamed = if resource.is_null() { &resource } else { &other };
            blamed.invalid("exactly one of resourceAttributes and nonResourceAttributes must be given");
        }
        if !self.about_self && review["spec"]["user"].is_blank() && review["spec"]["groups"].is_blank() {
            review.get("spec.user").invalid("a user or a group must be given");
        }
        ["fieldSelector", "labelSelector"].iter().filter_map(|it| resource.some(it)).for_each(|it| check_selector(&it));
        if review["metadata"].entries().any(|(field, _)| field != "namespace" && field != "managedFields") {
            review.get("metadata").invalid("must be empty, apart from a local review's namespace");
        }
        // Only the local review has a namespace, and whoever may create it may ask about that namespace alone.
        if let Some(namespace) = review.some("metadata.namespace") {
            if !other.is_null() {
                other.invalid("can't be asked within a namespace");
            } else if resource["namespace"] != *namespace {
                resource.get("namespace").invalid("must match metadata.namespace");
            }
        }
    }
}

struct RulesReview;

impl Rules for RulesReview {}

/// A selector that narrows the question: as text, or as requirements.
fn check_selector(selector: &At) {
    match (selector.some("rawSelector"), selector["requirements"].is_blank()) {
        (None, true) => selector.get("requirements").required("either requirements or rawSelector is needed"),
        (Some(raw), false) => raw.invalid("may not be given together with requirements"),
        _ => {}
    }
    for requirement in selector.each("requirements") {
        requirement.get("key").need();
        match (requirement["operator"].text(), requirement.get("values")) {
            ("In" | "NotIn", values) => drop(values.need()),
            ("Exists" | "DoesNotExist", values) => values.absent("the operator takes no values"),
            _ => {}
        }
    }
}
