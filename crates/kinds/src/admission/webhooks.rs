//! MutatingWebhookConfiguration and ValidatingWebhookConfiguration.

use std::collections::HashSet;

use serde_json::Value;

use super::expression::Environment;
use super::matching;
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Rules, webhook};

pub(super) struct Webhooks {
    pub(super) mutating: bool,
}

impl Rules for Webhooks {
    fn defaults(&self, configuration: &mut Value) {
        for hook in configuration.get_mut("webhooks").into_iter().flat_map(Json::items_mut) {
            matching::defaults(hook, &["rules"]);
            hook.default_to("failurePolicy", "Fail");
            hook.default_to("timeoutSeconds", 10);
            hook.default_to("reinvocationPolicy", self.mutating.then_some("Never"));
            if let Some(service) = hook.pointer_mut("/clientConfig/service") {
                service.default_to("port", 443);
            }
        }
    }

    fn validate(&self, configuration: &At) {
        let (environment, mut seen) = (Environment::new(), Unique::default());
        for hook in configuration.each("webhooks") {
            hook.get("name").must(|name| {
                names::subdomain(name)?;
                names::require(
                    name.split('.').count() >= 3,
                    "should be a domain with at least three segments separated by dots",
                )
            });
            hook.get("name").need().inspect(|name| seen.add(name));
            matching::validate(&hook, &["rules"]);
            hook.get("failurePolicy").one_of(&["Fail", "Ignore"]);
            match hook.some("sideEffects") {
                Some(effects) => effects.one_of(&["None", "NoneOnDryRun"]),
                None => hook.get("sideEffects").required("must specify one of None, NoneOnDryRun"),
            }
            hook.get("timeoutSeconds").within(1..=30);
            hook.get("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
            webhook::client_config(&hook.get("clientConfig"));
            review_versions(&hook.get("admissionReviewVersions"));
            environment.conditions(&hook);
        }
    }

    fn is_new_generation(&self, configuration: &Value, old: &Value) -> bool {
        configuration["webhooks"] != old["webhooks"]
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::count("Webhooks", |it| it["webhooks"].items().len()), Column::age()]
    }
}

fn review_versions(versions: &At) {
    let mut seen = HashSet::new();
    for version in versions.clone().list() {
        version.check(names::letter_label);
        if !seen.insert(version.str()) {
            version.invalid("duplicate version");
        }
    }
    if seen.is_empty() {
        versions.required("must specify one of v1, v1beta1");
    } else if !seen.contains("v1") && !seen.contains("v1beta1") {
        versions.invalid("must include at least one of v1, v1beta1");
    }
}
