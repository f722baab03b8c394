//! What a node may write, whatever roles it has: nothing that would draw other pods or their Secrets to it.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::certificates::request_in;
use evenkeel_kinds::core::pod::mirror;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::connectivity;
use serde_json::Value;

use crate::access::node::{LEASE_NAMESPACE, values_at};
use crate::access::{self, Action, token};
use crate::call::Call;
use crate::failure::Failure;
use crate::membership::has_joined;
use crate::nodes::{Nodes, Readiness, addresses};

/// The labels in Kubernetes' own domains that a node may give itself, besides those under [`OWN_DOMAINS`].
const OWN_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
const OWN_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];

type Verdict = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn judge(call: &Call, object: &Value, rule: impl FnOnce(&str) -> Verdict) -> Result<(), Failure> {
    let Some(node) = call.user.node() else { return Ok(()) };
    rule(node).map_err(|why| call.forbidden(object["metadata"]["name"].text(), format!("node {node:?} {why}")))
}

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    judge(call, object, |node| {
        check_ownership(call, node, old.unwrap_or(object))?;
        match (&*call.resource.collection, old) {
            ("nodes", None) if !call.user.uid.is_empty() => Err("has joined, and may not register again".into()),
            ("nodes", Some(old)) if has_joined(old) => {
                check_node(object, Some(old)).and_then(|()| check_identity(call, node, object, old))
            }
            ("nodes", _) => check_node(object, old),
            ("pods", None) => check_mirror(call, node, object),
            ("pods", Some(old)) => require(
                call.subresource == Some(Subresource::Status)
                    && object["metadata"]["labels"] == old["metadata"]["labels"],
                "may change only a pod's status",
            ),
            (connectivity::COLLECTION, Some(_)) => check_ownership(call, node, object),
            ("persistentvolumeclaims", Some(old)) => check_claim(call, object, old),
            ("certificatesigningrequests.certificates.k8s.io", None) => require(
                !object["spec"]["signerName"].text().contains("kubelet")
                    || request_in(object).is_ok_and(|request| request.common_name == call.user.name),
                "may ask for a node's certificate only in its own name",
            ),
            _ => Ok(()),
        }
    })
}

pub(super) fn check_deletion(call: &Call, object: &Value) -> Result<(), Failure> {
    judge(call, object, |node| check_ownership(call, node, object))
}

pub(crate) fn check_token(call: &Call, request: &Value) -> Result<(), Failure> {
    judge(call, request, |node| {
        let bound = &request["spec"]["boundObjectRef"];
        let pod = call.server.object("pods", &call.namespace, bound["name"].text()).ok().flatten();
        let is_bound = |pod: &&Value| bound["kind"] == "Pod" && pod["metadata"]["uid"] == bound["uid"];
        let pod = pod.as_ref().filter(is_bound).filter(|pod| pod["spec"]["nodeName"] == node);
        let pod = pod.ok_or("may ask only for a token that is bound to one of its own pods, by name and UID")?;
        let projected = values_at(pod, &["spec.volumes.*.projected.sources.*.serviceAccountToken.audience"]);
        let is_allowed = |audience: &str| {
            let action = Action::on("request-serviceaccounts-token-audience", "", audience);
            audience == token::ISSUER
                || projected.iter().any(|it| *it == audience)
                || access::grant(
                    &call.server,
                    &call.user,
                    &Action { namespace: &call.namespace, name: &call.name, ..action },
                )
                .is_some()
        };
        require(request["spec"]["audiences"].texts().all(is_allowed), "may ask only for audiences that the pod names")
    })
}

fn check_ownership(call: &Call, node: &str, object: &Value) -> Verdict {
    let is_named = object["metadata"]["name"] == node;
    match &*call.resource.collection {
        "pods" => require(object["spec"]["nodeName"] == node, "may write only its own pods"),
        "nodes" | "csinodes.storage.k8s.io" => require(is_named, "may write only the object of its own name"),
        "leases.coordination.k8s.io" => {
            require(is_named && call.namespace == LEASE_NAMESPACE, "may write only its own lease")
        }
        connectivity::COLLECTION => {
            let source = object["spec"]["sourcePod"].text();
            // A node says of a pod that has gone that its checks have ended.
            let is_own = match call.server.summary("pods", &call.namespace, source) {
                Some(pod) => pod.selectable("spec.nodeName") == Some(node) && call.subresource.is_some(),
                None if call.namespace == connectivity::NAMESPACE => {
                    source.strip_prefix(connectivity::SOURCE_PREFIX) == Some(node)
                }
                None => true,
            };
            require(is_own, "may write only its own checks, and the status of its pods'")
        }
        _ => Ok(()),
    }
}

fn check_mirror(call: &Call, node: &str, pod: &Value) -> Verdict {
    require(mirror::is_mirror(pod), "may create only mirror pods")?;
    require(mirror::reference(pod).is_none(), "may not create a pod that refers to other objects")?;
    let own = call.server.object("nodes", "", node).ok().flatten().unwrap_or_default();
    let is_itself = |owner: &Value| {
        (owner["apiVersion"].text(), owner["kind"].text(), owner["name"].text()) == ("v1", "Node", node)
            && owner["uid"] == own["metadata"]["uid"]
            && owner["controller"] == true
            && owner["blockOwnerDeletion"] != true
    };
    require(
        matches!(pod["metadata"]["ownerReferences"].items(), [owner] if is_itself(owner)),
        "must be a mirror pod's one owner and its controller",
    )
}

fn check_node(object: &Value, old: Option<&Value>) -> Verdict {
    let before = old.unwrap_or(&Value::Null);
    let spec = ["taints", "configSource", "podCIDRs"].map(|field| ("spec", field));
    for (part, field) in spec.into_iter().chain(["ownerReferences", "finalizers"].map(|field| ("metadata", field))) {
        require(old.is_none() || object[part][field] == before[part][field], &format!("may not change its {field}"))?;
    }
    require(has_joined(object) == has_joined(before), "may not change whether it has joined")?;
    let [labels, old_labels] = [object, before].map(|it| &it["metadata"]["labels"]);
    let mut changed = labels.entries().chain(old_labels.entries()).filter(|(key, _)| labels[key] != old_labels[key]);
    match changed.find(|(key, _)| !may_set(key, old.is_none())) {
        Some((key, _)) => Err(format!("may not set or remove the label {key}")),
        None => Ok(()),
    }
}

/// Pods and volumes are sent to a node by its host name, and packets by its addresses.
fn check_identity(call: &Call, node: &str, object: &Value, old: &Value) -> Verdict {
    let [host, old_host] = [object, old].map(|it| &it["metadata"]["labels"]["kubernetes.io/hostname"]);
    require(host == old_host || host == node, "may give only its own name as kubernetes.io/hostname")?;
    let claimed = Vec::from_iter(addresses(object).filter(|new| !addresses(old).any(|it| it == *new)));
    if claimed.is_empty() {
        return Ok(());
    }
    // A lost node's address may have been handed on, and two machines may have swapped theirs.
    let nodes = Nodes::of(&call.server);
    for address in claimed {
        if let Some((other, _)) = nodes.at(address).find(|(_, it)| it.readiness != Readiness::Lost) {
            return Err(format!("may not take the address {address} of node {other}"));
        }
    }
    Ok(())
}

/// A node states its roles when it registers.
fn may_set(label: &str, registering: bool) -> bool {
    let domain = label.split_once('/').unwrap_or_default().0;
    let within = |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !["kubernetes.io", "k8s.io"].iter().any(within)
        || OWN_LABELS.contains(&label)
        || OWN_DOMAINS.iter().any(within)
        || (registering && domain == "node-role.kubernetes.io")
}

fn check_claim(call: &Call, claim: &Value, old: &Value) -> Verdict {
    let same = |part: &str, field: &str| claim[part][field] == old[part][field];
    let is_resizing = ["phase", "accessModes"].iter().all(|field| same("status", field))
        && ["labels", "annotations", "finalizers", "ownerReferences"].iter().all(|field| same("metadata", field));
    require(call.subresource == Some(Subresource::Status) && is_resizing, "may report only a claim's size")
}
