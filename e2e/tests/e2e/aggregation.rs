//! Aggregated APIs and conversion webhooks, alive and dead.

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::sandbox::{self, ADDRESS};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, holds, same, with_cluster};
use crate::extension::Credential;

const FRUIT: &str = "apiservice/v1.fruit.example.com";

fn api_service(service: &str, own: &Credential) -> Result<Value> {
    let bundle = words(&format!("base64 -w0 {}", own.certificate)).succeeds()?;
    let spec = json!({
        "group": "fruit.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": "default", "name": service}, "caBundle": bundle,
    });
    let metadata = json!({"name": "v1.fruit.example.com"});
    Ok(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec}))
}

fn await_reason(cluster: &Cluster, reason: &str) -> Result<()> {
    cluster.await_field(FRUIT, r#".status.conditions[?(@.type=="Available")].reason"#, reason)
}

/// Who the extension server takes the holder of a new service account's token for.
fn caller_of_token(cluster: &Cluster) -> Result<Value> {
    cluster.run("oc create serviceaccount picker")?;
    let token = cluster.run("oc create token picker")?;
    let ask = format!(
        "curl -sk -H X-Remote-User:root --oauth2-bearer {token} \
         https://127.0.0.1:6443/apis/fruit.example.com/v1/namespaces/default/apples"
    );
    holds(&cluster.run(&ask)?, &["Forbidden"])?;
    cluster.run("oc create role picker --verb=list --resource=apples.fruit.example.com")?;
    cluster.run("oc create rolebinding picker --role=picker --serviceaccount=default:picker")?;
    // A server that asks us about rights remembers a refusal for some seconds.
    wait::until("the list", || {
        let list: Value = serde_json::from_str(&cluster.run(&ask)?)?;
        same(&list["kind"], "AppleList").map(|()| list["items"][0]["caller"].clone())
    })
}

#[test]
fn an_extension_server_learns_who_asks_and_outlives_an_endpoint() -> Result<()> {
    with_cluster(|cluster| {
        let own = Credential::of_service("fruit")?;
        cluster.apply(api_service("fruit", &own)?)?;
        await_reason(cluster, "ServiceNotFound")?;
        cluster.point_service_at("fruit", &[])?;
        await_reason(cluster, "MissingEndpoints")?;
        let _server = cluster.start_extension(7443, &own)?;
        // Nothing listens on the other two.
        cluster.point_service_at("fruit", &[7443, 7444, 7445])?;
        await_reason(cluster, "Passed")?;
        holds(&cluster.run("oc api-resources --api-group=fruit.example.com")?, &["apples", "Apple"])?;
        for _ in 0..10 {
            same(cluster.run("oc get apples -o name")?, "apple.fruit.example.com/gala")?;
        }
        let caller = caller_of_token(cluster)?;
        same(&caller["users"], &json!(["system:serviceaccount:default:picker"]))?;
        holds(&caller["groups"].to_string(), &["system:serviceaccounts:default", "system:authenticated"])?;
        same(&caller["token"], &Value::Null)?;
        cluster.run(&format!("oc delete {FRUIT}"))?;
        wait::until("the group to go", || same(cluster.run("oc api-versions")?.contains("fruit"), false))
    })
}

/// It authenticates and authorizes through us, as every server built on upstream's library does. It has no kinds of
/// its own to offer, so it passes the request on once more.
#[test]
fn upstreams_aggregator_is_served() -> Result<()> {
    with_cluster(|cluster| {
        let (own, behind) = (Credential::of_service("relay")?, Credential::of_service("fruit")?);
        let _server = cluster.start_extension(7443, &behind)?;
        cluster.point_service_at("fruit", &[7443])?;
        cluster.point_service_at("relay", &[8443])?;
        for grant in [
            "clusterrolebinding delegate --clusterrole=system:auth-delegator",
            "clusterrolebinding find --clusterrole=view",
            "rolebinding trust -n kube-system --role=extension-apiserver-authentication-reader",
        ] {
            cluster.run(&format!("oc create {grant} --user=relay"))?;
        }
        let (config, proxy) =
            (cluster.kubeconfig_for("relay")?, Credential::of_user("front-proxy", "system:front-proxy")?);
        let _etcd = Running::server("etcd", words("etcd --data-dir").arg(sandbox::scratch("etcd")?))?;
        let mut aggregator = words(&format!(
            "kube-aggregator --secure-port=8443 --etcd-servers=http://127.0.0.1:2379 --feature-gates=WatchList=false \
             --kubeconfig={config} --authentication-kubeconfig={config} --authorization-kubeconfig={config} \
             --tls-cert-file={} --tls-private-key-file={} --proxy-client-cert-file={} --proxy-client-key-file={} \
             --enable-priority-and-fairness=false --disable-admission-plugins=MutatingAdmissionPolicy,\
             MutatingAdmissionWebhook,ValidatingAdmissionPolicy,ValidatingAdmissionWebhook",
            own.certificate, own.key, proxy.certificate, proxy.key
        ));
        let _aggregator = Running::server("kube-aggregator", &mut aggregator)?;
        let register =
            format!("oc create --validate=false -f - --server=https://{ADDRESS}:8443 --insecure-skip-tls-verify");
        let onward = api_service("fruit", &behind)?.to_string();
        wait::until("the aggregator", || cluster.command(&register).input(&onward)?.succeeds())?;

        cluster.apply(api_service("relay", &own)?)?;
        await_reason(cluster, "Passed")?;
        same(&caller_of_token(cluster)?["users"], &json!(["system:serviceaccount:default:picker"]))
    })
}

/// Its objects are stored as `v1`, and clients prefer `v2`, which only an absent webhook can give.
fn unconvertible_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let versions =
        ["v1", "v2"].map(|name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema}));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "default", "name": "absent"}}});
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "relics", "kind": "Relic"},
        "versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    let metadata = json!({"name": "relics.example.com"});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

#[test]
fn dead_extensions_harm_only_their_own_kinds() -> Result<()> {
    with_cluster(|cluster| {
        cluster.run("oc create namespace attic")?;
        cluster.run("oc create configmap plain -n attic")?;
        cluster.apply(unconvertible_definition())?;
        cluster.apply(
            json!({"apiVersion": "example.com/v1", "kind": "Relic", "metadata": {"name": "a", "namespace": "attic"}}),
        )?;
        cluster.apply(api_service("fruit", &Credential::of_service("fruit")?)?)?;
        await_reason(cluster, "ServiceNotFound")?;
        holds(&cluster.refused("oc get relics -n attic")?, &["conversion webhook", "default/absent not found"])?;
        holds(&cluster.refused("oc get --raw /apis/fruit.example.com/v1")?, &["ServiceUnavailable", "default/fruit"])?;

        for policy in ["background", "foreground"] {
            cluster.serve(policy, 1)?;
            cluster.run(&format!("oc delete deployment {policy} --cascade={policy}"))?;
            cluster.await_none("replicasets,pods")?;
        }

        cluster.run("oc delete namespace attic --wait=false")?;
        let waits_for = ["NamespaceDeletionDiscoveryFailure", "v1.fruit.example.com", "relics", "conversion webhook"];
        cluster.await_output("oc describe namespace attic", &waits_for)?;
        cluster.await_none("configmaps -n attic")?;
        cluster.run(&format!("oc delete {FRUIT} crd/relics.example.com"))?;
        cluster.await_none("namespace attic")
    })
}
