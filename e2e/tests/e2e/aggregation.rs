//! Aggregated APIs and conversion webhooks, alive and dead.

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::sandbox::{self, ADDRESS};
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, file, holds, same, with_evenkeel};
use crate::extension::Credential;

const FRUIT: &str = "apiservice/v1.fruit.example.com";

pub(crate) fn api_service(service: &str, own: &Credential) -> Result<Value> {
    let bundle = words(&format!("base64 -w0 {}", own.certificate)).succeeds()?;
    let spec = json!({
        "group": "fruit.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": "default", "name": service}, "caBundle": bundle,
    });
    let metadata = json!({"name": "v1.fruit.example.com"});
    Ok(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec}))
}

fn await_reason(cluster: &Cluster, reason: &str) -> Result<()> {
    cluster.await_output(&format!("oc get {FRUIT} -o jsonpath={{.status}}"), &[&format!(r#""reason":"{reason}""#)])
}

/// Lists apples as a new service account, which is refused until it has the right.
fn list_as_picker(cluster: &Cluster) -> Result<Value> {
    cluster.run("oc create serviceaccount picker")?;
    let token = cluster.run("oc create token picker")?;
    let ask = format!(
        "curl -sk -H X-Remote-User:root --oauth2-bearer {token} \
         https://127.0.0.1:6443/apis/fruit.example.com/v1/namespaces/default/apples"
    );
    holds(&cluster.run(&ask)?, &["Forbidden"])?;
    cluster.run("oc create role picker --verb=list --resource=apples.fruit.example.com")?;
    cluster.run("oc create rolebinding picker --role=picker --serviceaccount=default:picker")?;
    Ok(serde_json::from_str(&cluster.run(&ask)?)?)
}

#[test]
fn an_extension_server_learns_who_asks_and_outlives_an_endpoint() -> Result<()> {
    with_evenkeel(|cluster| {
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
        let caller = list_as_picker(cluster)?["items"][0]["caller"].take();
        same(&caller["users"], &json!(["system:serviceaccount:default:picker"]))?;
        holds(&caller["groups"].to_string(), &["system:serviceaccounts:default", "system:authenticated"])?;
        same(&caller["token"], &Value::Null)?;
        cluster.run(&format!("oc delete {FRUIT}"))?;
        wait::until("the group to go", || same(cluster.run("oc api-versions")?.contains("fruit"), false))
    })
}

/// Starts upstream's kube-apiserver on port 8443, set up as any extension server is: it believes what our ConfigMap says
/// about who speaks for users, and asks us what they may do. Its administrator's token is `admin`.
fn start_upstream(cluster: &Cluster, own: &Credential) -> Result<[Running; 2]> {
    cluster.run("oc create clusterrolebinding delegate --clusterrole=system:auth-delegator --user=orchard")?;
    cluster.run(
        "oc create rolebinding trust -n kube-system --role=extension-apiserver-authentication-reader --user=orchard",
    )?;
    let config = cluster.kubeconfig_for("orchard")?;
    let trust = format!("configmap/extension-apiserver-authentication -n kube-system --kubeconfig={config}");
    let trust: Value = serde_json::from_str(&cluster.field(&trust, ".data")?)?;
    let setting = |name: &str| trust[format!("requestheader-{name}")].as_str().unwrap_or_default();
    let mut reviews: Value =
        serde_json::from_str(&cluster.run(&format!("oc config view --raw -o json --kubeconfig={config}"))?)?;
    reviews["clusters"][0]["cluster"]["server"] =
        "https://127.0.0.1:6443/apis/authorization.k8s.io/v1/subjectaccessreviews".into();
    let mut server = words(&format!(
        "kube-apiserver --secure-port=8443 --etcd-servers=http://127.0.0.1:2379 --feature-gates=WatchList=false \
         --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=fruit --service-account-key-file={certificate} \
         --service-account-signing-key-file={key} --tls-cert-file={certificate} --tls-private-key-file={key} --token-auth-file={} \
         --authorization-mode=Webhook --authorization-webhook-version=v1 --authorization-webhook-config-file={} \
         --requestheader-client-ca-file={}",
        file("tokens.csv", "admin,admin,1,system:masters")?,
        file("reviews.json", &reviews.to_string())?,
        file("proxy.crt", setting("client-ca-file"))?,
        certificate = own.certificate,
        key = own.key,
    ));
    for name in ["allowed-names", "username-headers", "group-headers", "extra-headers-prefix"] {
        server.arg(format!("--requestheader-{name}={}", serde_json::from_str::<Vec<String>>(setting(name))?.join(",")));
    }
    let etcd = Running::server("etcd", words("etcd --data-dir").arg(sandbox::scratch("etcd")?))?;
    Ok([Running::server("kube-apiserver", &mut server)?, etcd])
}

#[test]
fn a_server_built_on_upstreams_library_is_served() -> Result<()> {
    with_evenkeel(|cluster| {
        let own = Credential::of_service("fruit")?;
        let _servers = start_upstream(cluster, &own)?;
        let schema = json!({"type": "object", "description": "It falls near its tree."});
        let spec = json!({
            "group": "fruit.example.com", "scope": "Namespaced", "names": {"plural": "apples", "kind": "Apple"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        let define = format!("oc create -f - --server=https://{ADDRESS}:8443 --insecure-skip-tls-verify --token=admin");
        let definition = definition("apples.fruit.example.com", spec).to_string();
        wait::until("kube-apiserver", || words(&define).input(&definition)?.succeeds())?;

        cluster.point_service_at("fruit", &[8443])?;
        cluster.apply(api_service("fruit", &own)?)?;
        await_reason(cluster, "Passed")?;
        let mut watch = Running::start(&mut cluster.command("oc get apples --watch -o name"))?;
        cluster.apply(json!({"apiVersion": "fruit.example.com/v1", "kind": "Apple", "metadata": {"name": "gala"}}))?;
        watch.prints("gala")?;
        cluster.await_output("oc explain apples", &["near its tree"])?;
        same(&list_as_picker(cluster)?["items"][0]["metadata"]["name"], "gala")
    })
}

fn definition(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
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
    definition("relics.example.com", spec)
}

#[test]
fn dead_extensions_harm_only_their_own_kinds() -> Result<()> {
    with_evenkeel(|cluster| {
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
