//! Volumes, the environment, and a pod's own credentials.

use anyhow::Result;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_evenkeel};

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  volumes:
    - {name: settings, configMap: {name: settings}}
    - {name: keys, secret: {secretName: keys, defaultMode: 0400}}
    - {name: work, emptyDir: {}}
  initContainers:
    - name: prepare
      image: 127.0.0.1:5000/shell:1
      command: [sh, -c, echo prepared >/work/note]
      volumeMounts: [{name: work, mountPath: /work}]
  containers:
    - name: main
      image: 127.0.0.1:5000/shell:1
      env:
        - {name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
        - {name: WORD, valueFrom: {secretKeyRef: {name: keys, key: word}}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      volumeMounts:
        - {name: settings, mountPath: /settings}
        - {name: keys, mountPath: /keys}
        - {name: work, mountPath: /work}
";

#[test]
fn config_maps_secrets_and_empty_dirs_reach_the_container() -> Result<()> {
    with_cluster(|cluster| {
        let shell = |script: &str| cluster.shell("reader", script);
        cluster.run("oc create configmap settings --from-literal=colour=red")?;
        cluster.apply(POD)?;
        cluster.await_output("oc describe pod reader", &["FailedMount", "keys"])?;
        cluster.run("oc create secret generic keys --from-literal=word=sesame")?;
        cluster.await_ready("reader", "True")?;

        same(shell("echo $COLOUR $WORD $POD").succeeds()?, "red sesame reader")?;
        same(
            shell("echo $(cat /settings/colour) $(cat /keys/word) $(cat /work/note)").succeeds()?,
            "red sesame prepared",
        )?;
        same(shell("stat -L -c %a /keys/word").succeeds()?, "400")?;
        holds(&shell("touch /settings/new").fails()?, &["Read-only"])?;

        cluster.run("oc set data configmap/settings colour=blue")?;
        wait::until("the mounted file to change", || same(shell("cat /settings/colour").succeeds()?, "blue"))?;

        // An emptyDir outlives its container, and the container's own files don't.
        shell("touch /work/kept /tmp/lost").succeeds()?;
        shell("kill 1").outcome()?;
        cluster.await_field("pod/reader", ".status.containerStatuses[0].restartCount", "1")?;
        cluster.await_ready("reader", "True")?;
        same(shell("echo $(ls /work) / $(ls /tmp)").succeeds()?, "kept note /")
    })
}

#[test]
fn a_pod_calls_the_api_with_its_token() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("client", STAY, json!({"image": "127.0.0.1:5000/curl:1"})))?;
        let call = |host: &str| {
            let script = format!(
                "cd /var/run/secrets/kubernetes.io/serviceaccount; curl -sS --cacert ca.crt \
                 -H \"Authorization: Bearer $(cat token)\" https://{host}/api/v1/namespaces/$(cat namespace)/pods"
            );
            cluster.shell("client", &script).succeeds()
        };
        let refusal = wait::until("the API to answer", || call("kubernetes.default"))?;
        holds(&refusal, &["Forbidden", "system:serviceaccount:default:default"])?;

        cluster.run("oc create role reader --verb=list --resource=pods")?;
        cluster.run("oc create rolebinding reader --role=reader --serviceaccount=default:default")?;
        for host in
            ["kubernetes.default", "kubernetes.default.svc", "$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT"]
        {
            wait::until("the list of pods", || holds(&call(host)?, &["PodList", "\"client\""]))?;
        }

        // The token is bound to its pod.
        let token = cluster.run("oc exec client -- cat /var/run/secrets/kubernetes.io/serviceaccount/token")?;
        let from_outside =
            format!("curl -sk https://127.0.0.1:6443/api/v1/namespaces/default/pods --oauth2-bearer {token}");
        holds(&cluster.run(&from_outside)?, &["PodList"])?;
        cluster.run("oc delete pod client")?;
        cluster.await_output(&from_outside, &["Unauthorized"])
    })
}
