//! What the scheduler makes of one real node.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_evenkeel};

fn with_spec(name: &str, spec: Value) -> Value {
    let mut pod = pod(name, STAY, json!({}));
    spec.as_object().into_iter().flatten().for_each(|(key, value)| pod["spec"][key] = value.clone());
    pod
}

#[test]
fn pods_wait_for_their_gates_their_friends_and_their_topology() -> Result<()> {
    with_cluster(|cluster| {
        let term =
            json!({"labelSelector": {"matchLabels": {"app": "anchor"}}, "topologyKey": "kubernetes.io/hostname"});
        let must =
            |which: &str| json!({"affinity": {which: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        let rule =
            json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
        cluster.apply(with_spec("anchor", json!({"schedulingGates": [{"name": "example.com/wait"}]})))?;
        cluster.apply(with_spec("friend", must("podAffinity")))?;
        cluster.apply(with_spec("spread", json!({"topologySpreadConstraints": [rule]})))?;
        cluster.await_output(
            "oc describe pod friend",
            &["FailedScheduling", "1 node(s) didn't match pod affinity rules"],
        )?;
        cluster.await_output("oc describe pod spread", &["missing required label"])?;
        holds(&cluster.run("oc get pod anchor")?, &["SchedulingGated"])?;

        cluster.run(r#"oc patch pod anchor -p {"spec":{"schedulingGates":null}}"#)?;
        cluster.run("oc label node node1 rack=a")?;
        ["anchor", "friend", "spread"].iter().try_for_each(|pod| cluster.await_ready(pod, "True"))?;
        cluster.apply(with_spec("loner", must("podAntiAffinity")))?;
        cluster.await_output("oc describe pod loner", &["didn't match pod anti-affinity rules"])?;
        cluster.run("oc delete pod anchor")?;
        cluster.await_ready("loner", "True")
    })
}

#[test]
fn an_urgent_pod_displaces_just_enough() -> Result<()> {
    with_cluster(|cluster| {
        cluster.run("oc create priorityclass urgent --value=1000")?;
        cluster.run("oc create priorityclass patient --value=1000 --preemption-policy=Never")?;
        let cores: u32 = cluster.field("node/node1", ".status.capacity.cpu")?.parse()?;
        let large = |name: &str, class: Option<&str>| {
            let mut pod = pod(name, STAY, json!({"resources": {"requests": {"cpu": format!("{}m", cores * 600)}}}));
            pod["spec"]["priorityClassName"] = json!(class);
            pod
        };
        cluster.start(&pod("bystander", STAY, json!({})))?;
        cluster.start(&large("victim", None))?;
        cluster.apply(large("patient", Some("patient")))?;
        cluster.await_output("oc describe pod patient", &["1 Insufficient cpu"])?;
        same(cluster.field("pod/victim", ".metadata.deletionTimestamp")?, "")?;
        cluster.run("oc delete pod patient")?;
        cluster.start(&large("urgent", Some("urgent")))?;
        same(cluster.run("oc get pods -o name")?, "pod/bystander\npod/urgent")?;
        cluster.await_output("oc get events --field-selector=involvedObject.name=victim", &["Preempted"])
    })
}

#[test]
fn refused_bindings_starve_no_other_pod() -> Result<()> {
    with_evenkeel(|cluster| {
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "no"}, "spec": spec});
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
        let check = json!({"expression": "!request.name.startsWith('refused')"});
        cluster.apply(object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
        ))?;
        cluster.apply(object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "no", "validationActions": ["Deny"]}),
        ))?;
        // More than the scheduler writes at once, and all ahead in its queue.
        let refused: Vec<_> = (0..70).map(|number| with_spec(&format!("refused-{number}"), json!({}))).collect();
        cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": refused}))?;
        cluster.await_output("oc describe pod refused-0", &["Binding rejected"])?;
        cluster.apply(with_spec("welcome", json!({})))?;
        cluster.await_field("pod/welcome", ".spec.nodeName", "node1")?;
        same(cluster.field("pods", ".items[*].spec.nodeName")?, "node1")
    })
}
