//! Signs approved CertificateSigningRequests for the built-in signers, and deletes old requests.

use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Key, Queue};
use evenkeel_pki::{Authority, Purpose, Request};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition as Condition, CertificateSigningRequestSpec as Spec,
};
use serde_json::json;

use crate::runner::{self, Outcome, itself, time_left, trigger};
use crate::{Config, patch};

const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
const NODE_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const NODE_SERVER: &str = "kubernetes.io/kubelet-serving";

const LONGEST_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const KEEP_SETTLED_SECONDS: i32 = 3600;
const KEEP_WAITING_SECONDS: i32 = 24 * 3600;

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (requests, queue) = (cluster.cache::<CertificateSigningRequest>().await, Queue::default());
    let _trigger = trigger(&requests, &queue, itself);
    runner::work(&queue, &|key| reconcile(cluster, &config.signer, &requests, key).boxed()).await;
}

async fn reconcile(
    cluster: &Cluster,
    signer: &Authority,
    requests: &Cache<CertificateSigningRequest>,
    key: Key,
) -> Outcome {
    let (Some(request), api) = (requests.get(&key), cluster.api::<CertificateSigningRequest>()) else {
        return Ok(None);
    };
    let Some(left) = life_left(&request, Timestamp::now()) else {
        return api.delete(&request.metadata, json!({})).await.map(|()| None);
    };
    if is_ours_to_sign(&request) {
        let status = match sign(signer, &request.spec) {
            Ok(certificate) => json!({"certificate": ByteString(certificate.into())}),
            Err(why) => {
                let failed =
                    json!({"type": "Failed", "status": "True", "reason": "SignerValidationFailure", "message": why});
                json!({"conditions": conditions(&request).map(|it| json!(it)).chain([failed]).collect::<Vec<_>>()})
            }
        };
        api.merge_status(&key, &patch::unless_changed(&request.metadata, json!({"status": status}))).await?;
    }
    Ok(Some(left))
}

fn conditions(request: &CertificateSigningRequest) -> impl Iterator<Item = &Condition> {
    request.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

fn certificate(request: &CertificateSigningRequest) -> Option<&[u8]> {
    Some(&request.status.as_ref()?.certificate.as_ref()?.0)
}

fn is_refusal(condition: &Condition) -> bool {
    condition.type_ == "Denied" || condition.type_ == "Failed"
}

fn is_ours_to_sign(request: &CertificateSigningRequest) -> bool {
    [CLIENT, NODE_CLIENT, NODE_SERVER].contains(&request.spec.signer_name.as_str())
        && certificate(request).is_none()
        && conditions(request).any(|condition| condition.type_ == "Approved")
        && !conditions(request).any(is_refusal)
}

/// A request goes an hour after it was settled, when its certificate runs out, or after waiting for a day.
fn life_left(request: &CertificateSigningRequest, now: Timestamp) -> Option<Duration> {
    let issued = certificate(request);
    let settling = conditions(request).filter(|it| is_refusal(it) || (it.type_ == "Approved" && issued.is_some()));
    let settled = settling.filter_map(|condition| Some(condition.last_update_time.as_ref()?.0)).max();
    let left = match (settled, &request.metadata.creation_timestamp) {
        (Some(settled), _) => time_left(settled, KEEP_SETTLED_SECONDS, now),
        (None, created) => time_left(created.as_ref().map_or(now, |time| time.0), KEEP_WAITING_SECONDS, now),
    };
    match issued.and_then(evenkeel_pki::expiry).and_then(|second| Timestamp::from_second(second).ok()) {
        Some(expiry) => left.min(time_left(expiry, 0, now)),
        None => left,
    }
}

fn sign(signer: &Authority, spec: &Spec) -> Result<String, String> {
    let request = Request::parse(&spec.request.0).map_err(|why| format!("the request {why}"))?;
    let purpose = purpose(&spec.signer_name, spec.usages.as_deref().unwrap_or_default())?;
    if spec.signer_name != CLIENT {
        check_node(&request, purpose)?;
    }
    let asked = spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
    signer.sign(&request, purpose, asked.unwrap_or(LONGEST_LIFE).min(LONGEST_LIFE)).map_err(|cause| cause.to_string())
}

fn purpose(signer: &str, usages: &[String]) -> Result<Purpose, String> {
    let role = if signer == NODE_SERVER { "server auth" } else { "client auth" };
    let (allowed, has) = ([role, "digital signature", "key encipherment"], |usage| usages.iter().any(|it| it == usage));
    if let Some(other) = usages.iter().find(|usage| !allowed.contains(&usage.as_str())) {
        return Err(format!("the usage {other:?} is none of {allowed:?}"));
    }
    match allowed[..if signer == CLIENT { 1 } else { 2 }].iter().find(|needed| !has(**needed)) {
        Some(missing) => Err(format!("the usage {missing:?} is missing")),
        None => Ok(Purpose { serves: signer == NODE_SERVER, enciphers_keys: has("key encipherment") }),
    }
}

fn check_node(request: &Request, purpose: Purpose) -> Result<(), &'static str> {
    if request.organizations != ["system:nodes"] || !request.common_name.starts_with("system:node:") {
        Err("the subject must be the organization system:nodes, with a common name that starts with system:node:")
    } else if purpose.serves && (!request.names_hosts() || request.names_others()) {
        Err("the alternative names must be host names or addresses, and there must be one")
    } else if !purpose.serves && (request.names_hosts() || request.names_others()) {
        Err("a node's client certificate can have no alternative names")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn each_signer_signs_only_what_it_is_for() {
        let signer = Authority::generate("signer").unwrap();
        let (node, user) = (("system:node:a", "system:nodes"), ("ada", "staff"));
        for (name, (common_name, group), host, usages, refusal) in [
            (CLIENT, user, None, "client auth", None),
            (CLIENT, user, None, "client auth,cert sign", Some("\"cert sign\" is none of")),
            (CLIENT, user, None, "digital signature", Some("\"client auth\" is missing")),
            (NODE_CLIENT, node, None, "client auth,digital signature", None),
            (NODE_CLIENT, user, None, "client auth,digital signature", Some("the subject")),
            (NODE_CLIENT, node, Some("a"), "client auth,digital signature", Some("no alternative names")),
            (NODE_SERVER, node, Some("a"), "server auth,digital signature,key encipherment", None),
            (NODE_SERVER, node, None, "server auth,digital signature", Some("there must be one")),
        ] {
            let mut asked = CertificateParams::new(Vec::from_iter(host.map(String::from))).unwrap();
            asked.distinguished_name.push(DnType::CommonName, common_name);
            asked.distinguished_name.push(DnType::OrganizationName, group);
            let request =
                ByteString(asked.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap().into());
            let usages: Vec<_> = usages.split(',').collect();
            let spec =
                from(json!({"signerName": name, "request": request, "usages": usages, "expirationSeconds": 600}));
            match (sign(&signer, &spec), refusal) {
                (Ok(pem), None) => {
                    assert!(evenkeel_pki::expiry(pem.as_bytes()).unwrap() <= Timestamp::now().as_second() + 600);
                }
                (Err(why), Some(expected)) => assert!(why.contains(expected), "{why}"),
                (outcome, _) => panic!("{name} {usages:?}: {outcome:?}"),
            }
        }
    }

    #[test]
    fn old_requests_go() {
        for (condition, certificate, now, expected) in [
            ("Other", None, 86_000, Some(400)),
            ("Approved", None, 86_400, None),
            ("Approved", Some("eA=="), 3000, Some(700)),
            ("Denied", None, 3700, None),
        ] {
            let conditions = json!([{"type": condition, "status": "True", "lastUpdateTime": at(100)}]);
            let status = json!({"conditions": conditions, "certificate": certificate});
            let spec = json!({"signerName": CLIENT, "request": ""});
            let request = from(json!({"metadata": {"creationTimestamp": at(0)}, "spec": spec, "status": status}));
            assert_eq!(life_left(&request, at(now)), expected.map(Duration::from_secs), "{condition}");
        }
    }
}
