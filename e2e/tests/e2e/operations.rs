//! The API server as its real clients use it: schemas, certificates, tokens and the audit log.

use anyhow::Result;
use evenkeel_e2e::platform::{DATA, Platform};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::json;

use crate::cluster::{Cluster, file, holds, isolated, same};

#[test]
fn kubectl_explains_validates_and_patches_by_the_published_schemas() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api")? };
        for form in ["plaintext", "plaintext-openapiv2"] {
            let text = cluster.run(&format!("kubectl explain deployment.spec.replicas --output={form}"))?;
            holds(&text, &["replicas <integer>", "pods"])?;
        }
        let apply = |ports: serde_json::Value| {
            let spec = json!({"ports": ports});
            let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec});
            let mut command = cluster.command("kubectl apply -f -");
            command.input(&json!({"apiVersion": "v1", "kind": "List", "items": [service]}).to_string())?;
            anyhow::Ok(command)
        };
        holds(&apply(json!([{"port": 80, "nmae": "typo"}]))?.fails()?, &["unknown field \"nmae\""])?;
        apply(json!([{"name": "a", "port": 80}, {"name": "b", "port": 81}]))?.succeeds()?;
        cluster.run(r#"kubectl patch service a -p {"spec":{"ports":[{"name":"c","port":82}]}}"#)?;
        // Only a patch that goes by the list's merge key removes one port and spares another writer's.
        apply(json!([{"name": "a", "port": 80}]))?.succeeds()?;
        same(cluster.field("service/a", ".spec.ports[?(@.port>80)].name")?, "c")
    })
}

#[test]
fn an_approved_request_gives_a_working_kubeconfig() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api,controllers")? };
        let key = sandbox::scratch("ada.key")?.display().to_string();
        let subject = "/CN=ada/O=red/O=green";
        let pem =
            words(&format!("openssl req -new -newkey rsa:2048 -nodes -keyout {key} -subj {subject}")).succeeds()?;
        let request = words("openssl base64 -A").input(&pem)?.succeeds()?;
        cluster.apply(json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "ada"},
            "spec": {"request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]},
        }))?;
        holds(&cluster.run("kubectl get csr")?, &["system:admin", "Pending"])?;
        cluster.run("kubectl certificate approve ada")?;
        cluster.await_output("kubectl get csr", &["Approved,Issued"])?;
        let issued =
            words("openssl base64 -d -A").input(&cluster.field("csr/ada", ".status.certificate")?)?.succeeds()?;
        let certificate = file("ada.crt", &issued)?;
        cluster.run(&format!(
            "kubectl config set-credentials ada --client-key={key} --client-certificate={certificate}"
        ))?;
        holds(&cluster.run("kubectl auth whoami --user=ada")?, &["ada", "red", "green"])?;
        holds(&cluster.refused("kubectl get pods --user=ada")?, &["Forbidden"])?;
        cluster.run("kubectl create rolebinding green --clusterrole=view --group=green")?;
        cluster.await_output("kubectl get serviceaccounts --user=ada", &["default"])?;
        wait::until("the audit log", || {
            let log = std::fs::read_to_string(format!("{DATA}/store/audit.log"))?;
            holds(&log, &[r#""verb":"list","user":{"username":"ada""#, r#""sourceIPs":["127.0.0.1"]"#])
        })
    })
}

#[test]
fn a_token_secret_is_filled_and_lasts_as_long_as_its_account() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api,controllers")? };
        let metadata = json!({"name": "robot", "annotations": {"kubernetes.io/service-account.name": "robot"}});
        let sort = "kubernetes.io/service-account-token";
        cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": sort}))?;
        cluster.run("kubectl create serviceaccount robot")?;
        cluster.await_output("kubectl get secret robot -o yaml", &["ca.crt:", "namespace:", "token:"])?;
        let token = cluster.run("oc extract secret/robot --keys=token --to=-")?;
        cluster.run(&format!("kubectl config set-credentials robot --token={token}"))?;
        holds(&cluster.run("kubectl auth whoami --user=robot")?, &["system:serviceaccount:default:robot"])?;
        cluster.run("kubectl delete serviceaccount robot")?;
        holds(&cluster.refused("kubectl auth whoami --user=robot")?, &["Unauthorized"])?;
        cluster.await_none("secret/robot")
    })
}
