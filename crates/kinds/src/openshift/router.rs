//! Which nodes run the router, and the names that it is known by.

pub const NAMESPACE: &str = "openshift-ingress";
/// The Secret with the certificate for Routes that have none of their own.
pub const DEFAULT_CERTIFICATE: &str = "router-certs-default";
/// The IngressClass that every cluster has, and the controller that any class of the router's names.
pub const CLASS: &str = "openshift-default";
pub const CONTROLLER: &str = "openshift.io/ingress-to-route";

/// On a worker's Node: it is to run the router. A node can't give itself this label.
pub const LABEL: &str = "node-role.kubernetes.io/router";
/// On a Node: its ports for HTTP and HTTPS, as in `80,443`. A node without this has none to run the router on.
pub const PORTS: &str = "evenkeel.io/router-ports";

/// The ports on which a node runs the router, if it does. The server's own node needs no label.
pub fn ports<'n>(is_labelled: bool, annotation: impl Fn(&str) -> Option<&'n str>) -> Option<[u16; 2]> {
    let (http, https) = annotation(PORTS)?.split_once(',')?;
    (is_labelled || annotation(crate::core::JOINED_WITH).is_none()).then_some([http.parse().ok()?, https.parse().ok()?])
}
