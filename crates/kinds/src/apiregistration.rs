//! The group `apiregistration.k8s.io`: which server answers for each version of each group.

use evenkeel_schema::time;
use serde_json::{Value, json};

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Kind, Rules, Subresource, Traits};

pub(crate) fn kinds() -> Vec<Kind> {
    let traits = Traits { cluster_scoped: true, update_needs_version: true, ..Traits::default() };
    let kind = Kind::new("apiregistration.k8s.io", "apiregistration/v1.APIService", "apiservices", ApiService);
    vec![kind.traits(traits).category("api-extensions").subresources(&[Subresource::Status])]
}

/// The condition of an APIService that this server answers for itself.
pub fn local_condition() -> Value {
    json!({"type": "Available", "status": "True", "reason": "Local", "message": "Local APIServices are always available"})
}

struct ApiService;

impl Rules for ApiService {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn defaults(&self, object: &mut Value) {
        if let Some(service) = object.pointer_mut("/spec/service") {
            service.default_to("port", 443);
        }
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, context: &mut Context) {
        if old.is_none() {
            object.set("status", json!({}));
            if object["spec"]["service"].is_null() {
                let mut condition = local_condition();
                condition.set("lastTransitionTime", time::format(context.now));
                object["status"]["conditions"].push(condition);
            }
        }
    }

    fn validate(&self, object: &At) {
        let spec = object.get("spec");
        let (group, version) = (spec.get("group"), spec.get("version"));
        let name = format!("{}.{}", version.str(), group.str());
        if let Some(given) = object.some("metadata.name").filter(|given| given.str() != name) {
            given.invalid(format!("must be spec.version, a dot and spec.group: {name:?}"));
        }
        if group.is_null() && version.str() != "v1" {
            group.required("only v1 may have an empty group");
        }
        group.check(names::subdomain);
        version.check_text(version.str(), names::letter_label);
        spec.get("groupPriorityMinimum").within(1..=20_000);
        spec.get("versionPriority").within(1..=1000);
        let (bundle, insecure) = (spec.some("caBundle"), spec.some("insecureSkipTLSVerify"));
        let Some(service) = spec.some("service") else {
            return bundle
                .iter()
                .chain(&insecure)
                .for_each(|it| it.invalid("may be set only together with spec.service"));
        };
        service.need_all(&["namespace", "name"]);
        service.get("port").port();
        if let Some(insecure) = insecure.filter(|_| bundle.is_some()) {
            insecure.invalid("may not be true when there is a caBundle");
        }
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        crate::meta::keep(object, old);
    }

    fn validate_status(&self, object: &At, _: &Value) {
        object.each("status.conditions").for_each(|it| it.get("status").one_of(&["True", "False", "Unknown"]));
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn columns(&self) -> Vec<Column> {
        let service = Column::text("Service", |object| match object["spec"].get("service") {
            Some(service) => format!("{}/{}", service["namespace"].text(), service["name"].text()),
            None => "Local".into(),
        });
        let available = Column::text("Available", |object| {
            let condition = object["status"]["conditions"].items().iter().find(|it| it["type"] == "Available");
            match condition.map(|it| (it["status"].text(), it["reason"].text())) {
                None => "Unknown".into(),
                Some((status @ "True", _) | (status, "")) => status.into(),
                Some((status, reason)) => format!("{status} ({reason})"),
            }
        });
        vec![service, available, Column::age()]
    }
}
