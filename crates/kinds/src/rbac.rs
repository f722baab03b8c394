//! The group `rbac.authorization.k8s.io`.

use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits, meta};

pub const GROUP: &str = "rbac.authorization.k8s.io";

pub(crate) fn kinds() -> Vec<Kind> {
    fn kind(name: &str, cluster_scoped: bool, rules: impl Rules + 'static) -> Kind {
        let traits = Traits { cluster_scoped, create_on_update: true, ..Traits::default() };
        Kind::new(GROUP, &format!("rbac/v1.{name}"), &format!("{}s", name.to_lowercase()), rules).traits(traits)
    }
    vec![
        kind("ClusterRoleBinding", true, Binding { namespaced: false }),
        kind("ClusterRole", true, Role { namespaced: false }),
        kind("RoleBinding", false, Binding { namespaced: true }),
        kind("Role", false, Role { namespaced: true }),
    ]
}

pub(crate) struct Role {
    pub(crate) namespaced: bool,
}

impl Rules for Role {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn validate(&self, role: &At) {
        for rule in role.each("rules") {
            rule.get("verbs").need();
            match rule.some("nonResourceURLs") {
                None => rule.need_all(&["apiGroups", "resources"]),
                Some(urls) if self.namespaced => urls.invalid("only a ClusterRole can grant access to URLs"),
                Some(urls) if ["apiGroups", "resources", "resourceNames"].iter().any(|it| !rule[it].is_null()) => {
                    urls.invalid("one rule can't be about both resources and URLs");
                }
                Some(_) => {}
            }
        }
        if let Some(aggregation) = role.some("aggregationRule") {
            aggregation.get("clusterRoleSelectors").need();
            aggregation.each("clusterRoleSelectors").for_each(|selector| meta::selector(&selector));
        }
    }
}

pub(crate) struct Binding {
    pub(crate) namespaced: bool,
}

impl Rules for Binding {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn defaults(&self, binding: &mut Value) {
        if binding["roleRef"]["apiGroup"].is_blank() {
            binding["roleRef"].set("apiGroup", GROUP);
        }
        for subject in
            binding["subjects"].items_mut().iter_mut().filter(|it| it["kind"] == "User" || it["kind"] == "Group")
        {
            subject.default_to("apiGroup", GROUP);
        }
    }

    fn validate(&self, binding: &At) {
        binding.get("roleRef.apiGroup").one_of(&[GROUP]);
        binding.get("roleRef.kind").one_of(if self.namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
        binding.get("roleRef.name").must(names::path_segment);
        for subject in binding.each("subjects") {
            subject.get("name").need();
            subject.get("kind").one_of(&["ServiceAccount", "User", "Group"]);
            match subject["kind"].text() {
                "ServiceAccount" => {
                    subject.get("name").check(names::subdomain);
                    subject.get("apiGroup").one_of(&[""]);
                    subject.need_all(if self.namespaced { &[] } else { &["namespace"] });
                }
                "User" | "Group" => subject.get("apiGroup").one_of(&[GROUP]),
                _ => {}
            }
        }
    }

    fn validate_update(&self, binding: &At, old: &Value) {
        binding.immutable(old, &["roleRef"]);
    }

    fn columns(&self) -> Vec<Column> {
        let subjects = |name, sort: &'static str| {
            let describe = move |subject: &Value| match sort {
                "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
                _ => subject["name"].text().to_owned(),
            };
            Column::text(name, move |binding| {
                let matching = binding["subjects"].items().iter().filter(|subject| subject["kind"] == sort);
                matching.map(describe).collect::<Vec<_>>().join(", ")
            })
            .wide()
        };
        vec![
            Column::text("Role", |it| format!("{}/{}", it["roleRef"]["kind"].text(), it["roleRef"]["name"].text())),
            Column::age(),
            subjects("Users", "User"),
            subjects("Groups", "Group"),
            subjects("ServiceAccounts", "ServiceAccount"),
        ]
    }
}
