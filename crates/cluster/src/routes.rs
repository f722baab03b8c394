//! Routes, as the router and its controllers read them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use crate::Key;

/// What the router's ports are kept for, among a node's reserved ones.
pub const FOR_ROUTER: &str = "the router";
/// On the [`service`]: the domains whose names lead there, separated by commas.
pub const DOMAINS: &str = "evenkeel.io/domains";
pub const ADMITTED: &str = "Admitted";

/// The Service through which pods reach the routers.
pub fn service() -> Key {
    Key::new("openshift-ingress", "router-internal-default")
}

/// Has no `Debug`, since it holds a key.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Route {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

crate::typed!(Route, "route.openshift.io", "routes", NamespaceResourceScope);

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub host: String,
    pub subdomain: String,
    pub path: String,
    pub to: Target,
    pub alternate_backends: Vec<Target>,
    pub port: Option<Port>,
    pub tls: Option<Tls>,
    pub wildcard_policy: String,
    pub http_headers: Option<Headers>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Target {
    pub name: String,
    pub weight: u16,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub target_port: IntOrString,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub termination: Termination,
    pub certificate: String,
    pub key: String,
    pub ca_certificate: String,
    #[serde(rename = "destinationCACertificate")]
    pub destination_ca_certificate: String,
    #[serde(rename = "insecureEdgeTerminationPolicy")]
    pub insecure: Insecure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Termination {
    #[default]
    Edge,
    Passthrough,
    Reencrypt,
}

/// What becomes of plain HTTP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Insecure {
    #[default]
    None,
    Allow,
    Redirect,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Headers {
    pub actions: HeaderActions,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HeaderActions {
    pub request: Option<Vec<Header>>,
    pub response: Option<Vec<Header>>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Header {
    pub name: String,
    pub action: HeaderAction,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct HeaderAction {
    /// `None` deletes the header.
    pub set: Option<HeaderValue>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct HeaderValue {
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub ingress: Vec<Admission>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admission {
    pub host: String,
    pub router_name: String,
    pub router_canonical_hostname: String,
    pub wildcard_policy: String,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

impl Route {
    /// The condition `Admitted`, once the Route has been judged.
    pub fn verdict(&self) -> Option<&Condition> {
        self.status.ingress.first()?.conditions.iter().find(|it| it.r#type == ADMITTED)
    }

    /// The host that it was admitted for, unless it has since asked for another.
    pub fn admitted_host(&self) -> Option<&str> {
        let (host, Spec { host: asked, subdomain, .. }) = (&self.status.ingress.first()?.host, &self.spec);
        let is_current = match asked.is_empty() {
            true => host.strip_prefix(subdomain.as_str()).is_some_and(|rest| rest.starts_with('.')),
            false => host == asked,
        };
        (is_current && self.verdict()?.status == "True").then_some(host)
    }

    pub fn is_wildcard(&self) -> bool {
        self.spec.wildcard_policy == "Subdomain"
    }

    pub fn termination(&self) -> Option<Termination> {
        self.spec.tls.as_ref().map(|tls| tls.termination)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        [&self.spec.to].into_iter().chain(&self.spec.alternate_backends)
    }
}
