//! The files and names that a pod is given.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_cluster, with_spec};

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: reader, labels: {tier: front}}
spec:
  securityContext: {runAsUser: 1000, fsGroup: 3000, supplementalGroups: [4000]}
  volumes:
    - name: all
      projected:
        sources:
          - configMap: {name: settings, items: [{key: colour, path: deep/colour}]}
          - secret: {name: keys}
          - configMap: {name: absent, optional: true}
          - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 600}
    - name: self
      downwardAPI:
        items:
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: memory, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}}
    - {name: settings, configMap: {name: settings}}
    - {name: fast, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
    - {name: work, emptyDir: {}}
  containers:
    - name: main
      image: 127.0.0.1:5000/shell:1
      resources: {limits: {memory: 64Mi}}
      env:
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: SHAPE, valueFrom: {configMapKeyRef: {name: settings, key: shape}}}
      volumeMounts:
        - {name: all, mountPath: /all}
        - {name: self, mountPath: /self}
        - {name: settings, mountPath: /etc/colour, subPath: colour}
        - {name: fast, mountPath: /fast}
        - {name: work, mountPath: /work}
        - {name: work, mountPath: /mine, subPathExpr: pods/$(POD)}
";

fn is_good_for_the_vault(cluster: &Cluster, token: &str) -> Result<()> {
    let spec = json!({"token": token, "audiences": ["vault"]});
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
    let mut create = cluster.command("oc create -f - -o jsonpath={.status.user.username}");
    same(create.input(&review.to_string())?.succeeds()?, "system:serviceaccount:default:default")
}

#[test]
fn projected_files_arrive_late_and_stay_fresh() -> Result<()> {
    with_cluster(|cluster| {
        let shell = |script: &str| cluster.shell("reader", script);
        cluster.run("oc create secret generic keys --from-literal=word=sesame")?;
        cluster.apply(POD)?;
        cluster.await_output("oc describe pod reader", &["FailedMount", "configmap \"settings\" not found"])?;
        cluster.run("oc create configmap settings --from-literal=colour=red")?;
        cluster.await_output("oc describe pod reader", &["CreateContainerConfigError", "couldn't find key shape"])?;
        cluster.run("oc set data configmap/settings shape=round")?;
        cluster.await_ready("reader", "True")?;

        let files = "echo $(awk 1 /all/deep/colour /all/word /self/labels /self/memory /etc/colour) $SHAPE";
        same(shell(files).succeeds()?, r#"red sesame tier="front" 64 red round"#)?;
        is_good_for_the_vault(cluster, &shell("cat /all/token").succeeds()?)?;

        same(
            shell("touch /mine/new; echo $(stat -L -c %g /work/pods/reader/new /all/word /fast) $(id -G)")
                .succeeds()?,
            "3000 3000 3000 0 3000 4000",
        )?;
        same(shell("stat -f -c %T /fast").succeeds()?, "tmpfs")?;
        holds(&shell("dd if=/dev/zero of=/fast/big bs=1M count=2").fails()?, &["No space left"])?;
        shell("rm /fast/big").succeeds()?;

        // A `subPath` mount and the environment keep what they started with.
        cluster.run("oc set data configmap/settings colour=blue shape=flat")?;
        cluster.run("oc set data secret/keys word=open")?;
        cluster.run("oc label pod reader --overwrite tier=back")?;
        wait::until("the files to change", || same(shell(files).succeeds()?, r#"blue open tier="back" 64 red round"#))?;
        same(shell("readlink /all/word").succeeds()?, "..data/word")
    })
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_a_token_is_replaced_before_it_expires() -> Result<()> {
    /// The shortest that the API allows.
    const LIFE: Duration = Duration::from_secs(600);
    with_cluster(|cluster| {
        let source =
            json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": LIFE.as_secs()}});
        let reader = pod("reader", STAY, json!({"volumeMounts": [{"name": "all", "mountPath": "/all"}]}));
        cluster.start(&with_spec(reader, json!({"volumes": [{"name": "all", "projected": {"sources": [source]}}]})))?;
        let read = || cluster.shell("reader", "cat /all/token").succeeds();
        let (first, began) = (read()?, Instant::now());
        while read()? == first {
            ensure!(began.elapsed() < LIFE, "the token has expired, and is still there");
            std::thread::sleep(Duration::from_secs(10));
        }
        is_good_for_the_vault(cluster, &first)?;
        is_good_for_the_vault(cluster, &read()?)?;
        same(cluster.field("pod/reader", ".status.containerStatuses[0].restartCount")?, "0")
    })
}

#[test]
fn a_sub_path_that_leads_outside_its_volume_is_refused() -> Result<()> {
    with_cluster(|cluster| {
        let mounted =
            |sub_path: &str| json!({"volumeMounts": [{"name": "work", "mountPath": "/work", "subPath": sub_path}]});
        let script = "cd /work; mkdir real; ln -s real inside; ln -s /etc absolute; ln -s .. up";
        let links = &pod("", script, mounted(""))["spec"]["containers"][0];
        for name in ["inside", "absolute", "up"] {
            let mut pod = with_spec(
                pod(name, STAY, mounted(name)),
                json!({"initContainers": [links], "volumes": [{"name": "work", "emptyDir": {}}]}),
            );
            pod["spec"]["initContainers"][0]["name"] = json!("links");
            cluster.apply(pod)?;
        }
        cluster.await_ready("inside", "True")?;
        for name in ["absolute", "up"] {
            let failures = format!("oc get events --field-selector involvedObject.name={name},reason=Failed");
            cluster.await_output(&failures, &["subPath"])?;
            same(cluster.field(&format!("pod/{name}"), ".status.containerStatuses[0].started")?, "false")?;
        }
        Ok(())
    })
}

#[test]
fn the_dns_policy_and_aliases_decide_a_pods_names() -> Result<()> {
    with_cluster(|cluster| {
        let own = json!({"nameservers": ["192.0.2.53"], "searches": ["lab.test"], "options": [{"name": "ndots", "value": "2"}]});
        let aliases = json!([{"ip": "192.0.2.9", "hostnames": ["far", "away"]}]);
        let (cluster_first, full) = ("search default.svc.cluster.local", "db.all.default.svc.cluster.local");
        let cases = [
            (
                "named",
                json!({"hostname": "db", "subdomain": "all", "hostAliases": aliases}),
                vec![cluster_first, full, "192.0.2.9\tfar\taway"],
            ),
            ("machine", json!({"dnsPolicy": "Default"}), vec!["nameserver 127.0.0.1"]),
            (
                "own",
                json!({"dnsPolicy": "None", "dnsConfig": own}),
                vec!["search lab.test\nnameserver 192.0.2.53\noptions ndots:2"],
            ),
            ("host", json!({"dnsPolicy": "ClusterFirstWithHostNet", "hostNetwork": true}), vec![cluster_first]),
        ];
        for (name, spec, _) in &cases {
            cluster.apply(with_spec(
                pod(name, &format!("cat /etc/resolv.conf /etc/hosts; {STAY}"), json!({})),
                spec.clone(),
            ))?;
        }
        cases.iter().try_for_each(|(name, _, parts)| cluster.await_output(&format!("oc logs {name}"), parts))
    })
}
