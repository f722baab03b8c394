//! Any kind that the API serves, and its addresses there and in the console.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use serde_json::Value;

use crate::api::{Api, Optional};
use crate::fault::Fault;
use crate::visit::escaped;

#[derive(Clone, Debug)]
pub(crate) struct Resource {
    /// As `pods` or `deployments.apps`.
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) is_namespaced: bool,
    pub(crate) can_scale: bool,
    root: String,
    plural: String,
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/api/{}", escaped(api_version)),
    }
}

fn below(root: &str, namespace: &str, plural: &str) -> String {
    if namespace.is_empty() {
        format!("{root}/{plural}")
    } else {
        format!("{root}/namespaces/{}/{plural}", escaped(namespace))
    }
}

/// The API's path for a built-in kind such as `deployments.apps`. An empty `namespace` is all of them, or none.
pub(crate) fn collection(resource: &str, namespace: &str) -> String {
    let (plural, root) = match resource.split_once('.') {
        Some((plural, group @ ("servicecatalog.k8s.io" | "metrics.k8s.io"))) => {
            (plural, format!("/apis/{group}/v1beta1"))
        }
        Some((plural, group @ "controlplane.operator.openshift.io")) => (plural, format!("/apis/{group}/v1alpha1")),
        Some((plural, group)) => (plural, format!("/apis/{group}/v1")),
        None => (resource, "/api/v1".into()),
    };
    below(&root, namespace, plural)
}

pub(crate) fn item(resource: &str, namespace: &str, name: &str) -> String {
    format!("{}/{}", collection(resource, namespace), escaped(name))
}

/// The console's path for a project, or for what is in none.
pub(crate) fn home(namespace: &str) -> String {
    if namespace.is_empty() { "/cluster".into() } else { format!("/projects/{}", escaped(namespace)) }
}

/// The console's page for an object.
pub(crate) fn page_of(resource: &str, object: &Value) -> String {
    page_named(resource, object.namespace(), object.name())
}

pub(crate) fn page_named(resource: &str, namespace: &str, name: &str) -> String {
    format!("{}/{}/{}", home(namespace), escaped(resource), escaped(name))
}

impl Resource {
    /// In its group's preferred version, if that has it.
    pub(crate) async fn named(api: &Api, name: &str) -> Result<Self, Fault> {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let described =
            if group.is_empty() { Value::Null } else { api.get(&format!("/apis/{}", escaped(group))).await? };
        let versions = [&described["preferredVersion"]].into_iter().chain(described["versions"].items());
        for version in versions.map(|it| it["groupVersion"].as_str().unwrap_or("v1")) {
            if let Some(found) = Self::find(api, version, "name", plural).await? {
                return Ok(found);
            }
        }
        Err(Fault::NoPage)
    }

    pub(crate) async fn of_kind(api: &Api, api_version: &str, kind: &str) -> Result<Option<Self>, Fault> {
        Self::find(api, api_version, "kind", kind).await
    }

    async fn find(api: &Api, api_version: &str, field: &str, wanted: &str) -> Result<Option<Self>, Fault> {
        let root = root(api_version);
        let all = api.get(&root).await.optional()?.unwrap_or_default().unset("resources");
        // Of two resources of one kind, the later is the kind's own.
        let found = all.items().iter().rfind(|it| it[field] == wanted && !it["name"].text().contains('/'));
        Ok(found.map(|it| {
            let plural = it["name"].text();
            Self {
                name: api_version.split_once('/').map_or(plural.into(), |(group, _)| format!("{plural}.{group}")),
                kind: it["kind"].text().into(),
                is_namespaced: it["namespaced"] == true,
                can_scale: all.items().iter().any(|it| it["name"] == format!("{plural}/scale")),
                plural: escaped(plural),
                root,
            }
        }))
    }

    pub(crate) fn collection(&self, namespace: &str) -> String {
        below(&self.root, if self.is_namespaced { namespace } else { "" }, &self.plural)
    }

    pub(crate) fn item(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escaped(name))
    }

    /// As `DaemonSets` or `NetworkPolicies`.
    pub(crate) fn title(&self) -> String {
        title(&self.kind, &self.plural)
    }
}

pub(crate) fn title(kind: &str, plural: &str) -> String {
    let shared = kind.chars().zip(plural.chars()).take_while(|(own, other)| own.eq_ignore_ascii_case(other)).count();
    if shared == 0 { kind.into() } else { kind.chars().take(shared).chain(plural.chars().skip(shared)).collect() }
}
