//! PodNetworkConnectivityCheck: a connection that a node keeps trying, with its outages.

use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
use crate::object::Object;
use crate::table::{Column, since};
use crate::{Kind, Rules, Subresource, Traits};

pub const GROUP: &str = "controlplane.operator.openshift.io";
pub const API_VERSION: &str = "controlplane.operator.openshift.io/v1alpha1";
pub const KIND: &str = "PodNetworkConnectivityCheck";
pub const PLURAL: &str = "podnetworkconnectivitychecks";
pub const COLLECTION: &str = "podnetworkconnectivitychecks.controlplane.operator.openshift.io";
/// Holds the nodes' own checks.
pub const NAMESPACE: &str = "openshift-network-diagnostics";
/// With a node's name, the `sourcePod` of those. No such pod exists: the node has a network namespace in its place.
pub const SOURCE_PREFIX: &str = "network-check-source-";
/// On a Node: the `IP:PORT` at which that namespace takes connections.
pub const TARGET: &str = "evenkeel.io/check-target";

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { generations: true, update_needs_version: true, ..Traits::default() };
    let kind = Kind::new(GROUP, &format!("openshift/operatorcontrolplane/v1alpha1.{KIND}"), PLURAL, Check);
    vec![kind.traits(traits).subresources(&[Subresource::Status])]
}

/// The host and the port of a `targetEndpoint`.
pub fn endpoint(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    names::subdomain(&host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()).ok()?;
    Some((host, port.parse().ok().filter(|port| *port != 0)?))
}

struct Check;

impl Rules for Check {
    fn validate(&self, object: &At) {
        object.get("spec.sourcePod").must(names::subdomain);
        let form = "must be a host's name or an IPv4 address, a colon and a port";
        object.get("spec.targetEndpoint").must(|text| names::require(endpoint(text).is_some(), form));
    }

    fn advise(&self, object: &At) {
        if !object["spec"]["tlsClientCert"]["name"].is_blank() {
            object.get("spec.tlsClientCert").warn("is not used, since a check ends before any TLS");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let reachable = |it: &Value| it.condition("Reachable").clone();
        vec![
            Column::field("Target", "/spec/targetEndpoint", ""),
            Column::text("Reachable", move |it| reachable(it)["status"].text().into()),
            Column::timed("Since", move |it, now| since(&reachable(it)["lastTransitionTime"], now)),
            Column::count("Outages", |it| it["status"]["outages"].items().len()),
            Column::age(),
            Column::field("Source", "/spec/sourcePod", "").wide(),
            Column::text("Message", move |it| reachable(it)["message"].text().into()).wide(),
        ]
    }
}
