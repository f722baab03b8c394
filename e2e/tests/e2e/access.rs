//! Who the API answers, and what it refuses.

use anyhow::Result;
use evenkeel_e2e::platform::Platform;
use evenkeel_e2e::process::{Run, words};
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, isolated, pod, same, with_evenkeel};

fn status_code(url: &str, flags: &str) -> Result<String> {
    words(&format!("curl --silent --insecure --output /dev/null --write-out %{{http_code}} {flags} {url}")).succeeds()
}

#[test]
fn without_credentials_only_health_and_version_answer() -> Result<()> {
    with_evenkeel(|cluster| {
        let api = |path: &str, flags: &str| status_code(&format!("https://127.0.0.1:6443{path}"), flags);
        for path in ["/healthz", "/livez", "/readyz", "/version"] {
            same((path, api(path, "")?.as_str()), (path, "200"))?;
        }
        for path in ["/", "/api", "/apis", "/openapi/v3", "/api/v1/secrets", "/api/v1/namespaces/default"] {
            same((path, api(path, "")?.as_str()), (path, "403"))?;
        }
        same(api("/api/v1/namespaces", "--oauth2-bearer made-up")?, "401")?;
        same(api("/api/v1/namespaces/default/serviceaccounts/default", "-X DELETE")?, "403")?;

        // Nor does the node give a pod's log to whoever asks it directly.
        cluster.start(&pod("box", STAY, json!({})))?;
        cluster.await_output("oc logs box", &["listening"])?;
        let direct = words("curl -sSk --fail https://127.0.0.1:10250/containerLogs/default/box/main").fails()?;
        assert!(direct.contains("certificate required") || direct.contains("401"), "{direct}");
        Ok(())
    })
}

#[test]
fn roles_decide_what_a_user_may_do() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api")? };
        holds(&cluster.refused("oc get configmaps --as=ada")?, &["Forbidden", "\"ada\" cannot list"])?;
        cluster.run("oc create role helper --verb=list,create --resource=configmaps,rolebindings")?;
        cluster.run("oc create rolebinding helper --role=helper --user=ada")?;
        cluster.run("oc get configmaps --as=ada")?;
        holds(&cluster.refused("oc get configmaps --as=ada -n kube-system")?, &["Forbidden"])?;
        let escalation = "oc create rolebinding more --clusterrole=cluster-admin --user=ada --as=ada";
        holds(&cluster.refused(escalation)?, &["forbidden"])
    })
}

#[test]
fn a_bad_object_is_refused_by_field_and_not_stored() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api")? };
        cluster.run("oc create serviceaccount default")?;
        for (container, field) in [
            (json!({"name": "Not Valid"}), "spec.containers[0].name"),
            (json!({"ports": [{"containerPort": 70000}]}), "spec.containers[0].ports[0].containerPort"),
            (json!({"ports": [{"containerPort": "eighty"}]}), "containerPort"),
            (json!({"resources": {"limits": {"memory": "plenty"}}}), "memory"),
            (json!({"imagee": "typo"}), "spec.containers[0].imagee"),
        ] {
            let manifest = pod("bad", STAY, container).to_string();
            holds(&cluster.command("kubectl apply -f -").input(&manifest)?.fails()?, &[field])?;
        }
        let mut cut_short = cluster.command("kubectl create --raw /api/v1/namespaces/default/pods -f -");
        holds(&cut_short.input(r#"{"metadata": {"name": "bad""#)?.fails()?, &["BadRequest"])?;
        same(cluster.run("oc get pods -o name")?, "")
    })
}
