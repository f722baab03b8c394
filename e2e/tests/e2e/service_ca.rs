//! Serving certificates, and the bundle that trusts them.

use anyhow::Result;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{holds, pod, same, with_evenkeel, with_spec};
use crate::workloads::workload;

const BUNDLE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/service-ca.crt";

#[test]
fn a_pod_like_a_consoles_waits_for_its_certificate_and_restarts_for_new_settings() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("console")?;
        cluster.run("oc create configmap settings --from-literal=colour=red")?;
        let script =
            "cp /settings/colour /tmp; exec openssl s_server -www -accept 8443 -cert /tls/tls.crt -key /tls/tls.key";
        let container = json!({
            "image": "127.0.0.1:5000/curl:1", "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
            "volumeMounts": [{"name": "settings", "mountPath": "/settings"}, {"name": "tls", "mountPath": "/tls"}],
            "livenessProbe": {"exec": {"command": ["cmp", "/settings/colour", "/tmp/colour"]}, "periodSeconds": 1},
            "readinessProbe": {"httpGet": {"port": 8443, "scheme": "HTTPS"}, "periodSeconds": 1},
        });
        let volumes = json!([
            {"name": "settings", "configMap": {"name": "settings"}},
            {"name": "tls", "secret": {"secretName": "tls", "defaultMode": 0o400}},
        ]);
        let spec = json!({"nodeSelector": {"node-role.kubernetes.io/master": "true"}, "volumes": volumes});
        cluster.run("oc label --overwrite node node1 node-role.kubernetes.io/master=true")?;
        cluster.apply(workload("Deployment", &with_spec(pod("web", script, container), spec), json!({})))?;
        cluster.await_output("oc get events", &["FailedMount", "secret \"tls\" not found"])?;

        cluster.run("oc create service clusterip web --tcp=443:8443")?;
        cluster.run("oc annotate service web service.alpha.openshift.io/serving-cert-secret-name=tls")?;
        cluster.run("oc rollout status deployment/web")?;
        same(cluster.field("pods", r".items[*].metadata.annotations.openshift\.io/scc")?, "restricted-v2")?;
        let fetch = |host: &str| cluster.shell("deployment/web", &format!("curl -sS --cacert {BUNDLE} https://{host}"));
        holds(&fetch("web.console.svc").succeeds()?, &["s_server"])?;
        holds(&fetch("web").fails()?, &["subject name"])?;

        // A new authority reaches the Secret and the bundle, and the server reads the first when it restarts.
        let signer = || cluster.field("secret/tls", r".data.tls\.crt");
        let first = signer()?;
        cluster.run("oc delete secret signing-key -n openshift-service-ca")?;
        wait::until("another certificate", || same(signer()? == first, false))?;
        wait::until("the old one to be distrusted", || fetch("web.console.svc").fails())?;
        cluster.run("oc set data configmap/settings colour=blue")?;
        cluster.await_field("pods", ".items[*].status.containerStatuses[0]['restartCount','ready']", "1 true")?;
        wait::until("the new one to be served", || fetch("web.console.svc.cluster.local").succeeds()).map(drop)
    })
}

#[test]
fn the_bundle_is_injected_and_a_users_secret_is_never_overwritten() -> Result<()> {
    with_evenkeel(|cluster| {
        let bundle = cluster.field("configmap/openshift-service-ca.crt", r".data.service-ca\.crt")?;
        holds(&bundle, &["BEGIN CERTIFICATE"])?;
        cluster.run("oc create configmap trust --from-literal=own=kept")?;
        cluster.run("oc annotate configmap trust service.beta.openshift.io/inject-cabundle=true")?;
        cluster.await_field("configmap/trust", r".data.service-ca\.crt", &bundle)?;
        cluster.run("oc set data configmap/trust service-ca.crt=edited")?;
        cluster.await_field("configmap/trust", r".data.service-ca\.crt", &bundle)?;
        same(cluster.field("configmap/trust", ".data.own")?, "kept")?;

        cluster.run("oc create secret generic tls --from-literal=own=kept")?;
        cluster.run("oc create service clusterip web --tcp=443")?;
        cluster.run("oc annotate service web service.beta.openshift.io/serving-cert-secret-name=tls")?;
        cluster
            .await_output("oc get service web -o yaml", &["serving-cert-generation-error: 'the Secret tls exists"])?;
        same(cluster.field("secret/tls", ".type")?, "Opaque")?;
        cluster.run("oc delete secret tls")?;
        cluster.await_output(
            "oc get service web -o yaml",
            &["serving-cert-signed-by: openshift-service-serving-signer@"],
        )?;
        same(cluster.field("secret/tls", ".type")?, "kubernetes.io/tls")?;
        cluster.run("oc delete service web")?;
        cluster.await_none("secret/tls")
    })
}
