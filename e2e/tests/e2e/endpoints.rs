//! Endpoints follow pods promptly, and only when there is something to follow.

use anyhow::Result;
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{Api, DATA};
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::{backend, http, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, holds, pod, same, with_cluster, with_nodes, with_spec};
use crate::extension::Credential;

const GATE: &str = "example.com/open";

fn set_gate(api: &Api, pod: &str, open: bool) -> Result<()> {
    let condition = json!({"type": GATE, "status": if open { "True" } else { "False" }});
    let path = format!("/api/v1/namespaces/default/pods/{pod}/status");
    api.call("PATCH", &path, Some(&json!({"status": {"conditions": [condition]}}))).map(drop)
}

#[test]
fn idle_changes_write_no_endpoints_and_a_flap_settles() -> Result<()> {
    with_cluster(|cluster| {
        let (api, pods) = (Api::open(&cluster.platform.kubeconfig)?, ["a", "b"]);
        for name in pods {
            let mut pod = with_spec(pod(name, STAY, json!({})), json!({"readinessGates": [{"conditionType": GATE}]}));
            pod["metadata"]["labels"]["app"] = json!("web");
            cluster.apply(pod)?;
            set_gate(&api, name, true)?;
            cluster.await_ready(name, "True")?;
        }
        for number in 0..250 {
            let service = backend::service(&format!("web-{number}"), "web");
            api.call("POST", "/api/v1/namespaces/default/services", Some(&service))?;
        }
        let await_ready = |count: usize| {
            for (kind, path) in [
                ("endpointslices", "endpoints[?(@.conditions.ready==true)].addresses[0]"),
                ("endpoints", "subsets[*].addresses[*].ip"),
            ] {
                let listed = || {
                    cluster.field(
                        &format!("{kind} --field-selector=metadata.name!=kubernetes"),
                        &format!(".items[*].{path}"),
                    )
                };
                wait::until(kind, || same(listed()?.split_whitespace().count(), 250 * count))?;
            }
            anyhow::Ok(())
        };
        await_ready(2)?;

        let mut slices = api.watch("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices")?;
        for number in 0..40 {
            let patch = json!({"metadata": {"annotations": {"count": number.to_string()}}});
            api.call("PATCH", "/api/v1/namespaces/default/pods/a", Some(&patch))?;
        }
        set_gate(&api, "a", false)?;
        holds(&slices.next_event()?["object"]["endpoints"].to_string(), &[r#""ready":false"#])?;
        await_ready(1)?;
        let address = format!("{}:80", cluster.field("service/web-249", ".spec.clusterIP")?);
        wait::until("the rules", || (0..20).try_for_each(|_| same(http::get(&address)?, "b")))?;

        // Each flap comes while the 500 writes that the last one caused are under way.
        for open in [true, false, true, false, true] {
            pods.iter().try_for_each(|name| set_gate(&api, name, open))?;
            slices.next_event()?;
        }
        await_ready(2)
    })
}

/// Two replicas of `scripts/extension.py`, run by the machine's own Python.
fn deploy_extension(cluster: &Cluster, own: &Credential) -> Result<()> {
    let script = evenkeel_e2e::root().join("e2e/scripts/extension.py");
    let files =
        format!("--from-file={} --from-file=crt={} --from-file=key={}", script.display(), own.certificate, own.key);
    cluster.run(&format!("oc create secret generic fruit {files}"))?;
    let trust = cluster.field("configmap/extension-apiserver-authentication -n kube-system", ".data")?;
    let folders = ["usr", "lib", "lib64"].into_iter().filter(|name| std::path::Path::new("/").join(name).exists());
    let mut volumes = vec![json!({"name": "fruit", "secret": {"secretName": "fruit"}})];
    volumes.extend(folders.map(|name| json!({"name": name, "hostPath": {"path": format!("/{name}")}})));
    let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", volume["name"].as_str().unwrap_or_default()), "readOnly": true});
    let (mut deployment, mut service) = (backend::deployment("fruit", 2), backend::service("fruit", "fruit"));
    let spec = &mut deployment["spec"]["template"]["spec"];
    let container = &mut spec["containers"][0];
    container["command"] =
        json!(["/usr/bin/python3", "/fruit/extension.py", "0.0.0.0:8080", "/fruit/crt", "/fruit/key", trust]);
    container["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    container["volumeMounts"] = volumes.iter().map(mount).collect();
    spec["volumes"] = volumes.into();
    service["spec"]["ports"][0]["port"] = json!(443);
    cluster.apply(service)?;
    cluster.apply(deployment)?;
    cluster.run("oc rollout status deployment/fruit").map(drop)
}

#[test]
fn an_aggregated_api_outlasts_drains_and_returns_from_nothing() -> Result<()> {
    const APPLES: &str = "/apis/fruit.example.com/v1/namespaces/default/apples";
    with_nodes(2, |cluster, _| {
        let own = Credential::of_service("fruit")?;
        deploy_extension(cluster, &own)?;
        cluster.apply(crate::aggregation::api_service("fruit", &own)?)?;
        let mut proxy = Running::start(&mut cluster.command("kubectl proxy --port=8001"))?;
        proxy.prints("Starting to serve")?;
        wait::until("the API", || cluster.run(&format!("oc get --raw {APPLES}")))?;

        let load = Load::start(&Machine::server(), "127.0.0.1:8001", &format!("{APPLES}?load"), 100)?;
        for node in ["node1", "node2", "node1"] {
            cluster.run(&format!("oc adm drain {node}"))?;
            cluster.run(&format!("oc adm uncordon {node}"))?;
        }
        let tally = load.finish()?;
        anyhow::ensure!(tally.failed() == 0 && tally.answered > 0, "{tally:?}");
        wait::until("the audit log", || {
            let log = std::fs::read_to_string(format!("{DATA}/store/audit.log"))?;
            let records = log.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
            let ours = records.iter().filter(|record| record["requestURI"] == format!("{APPLES}?load"));
            same(
                ours.filter(|record| record["responseStatus"]["code"] == 200).count(),
                usize::try_from(tally.answered)?,
            )
        })?;

        cluster.run("oc adm cordon node1 node2")?;
        cluster.run("oc delete pods --all")?;
        cluster.await_field("endpoints/fruit", ".subsets", "")?;
        holds(&cluster.command(&format!("oc get --raw {APPLES}")).fails()?, &["ServiceUnavailable"])?;
        cluster.run("oc create configmap unharmed")?;
        cluster.run("oc adm uncordon node1 node2")?;
        cluster.await_output(&format!("oc get --raw {APPLES}"), &["gala"])
    })
}
