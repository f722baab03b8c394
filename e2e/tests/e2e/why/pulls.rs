//! Each way for a pull to fail, asked about at the Service.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use anyhow::Result;
use evenkeel_e2e::{registry, sandbox};
use serde_json::json;

use super::{Fault, fault, service, web};
use crate::cluster::{with_cluster, with_evenkeel};
use crate::extension::Credential;

fn pulling(namespace: &'static str, image: &str, root: &'static str) -> Fault {
    fault(namespace, "service/web", root, [web(json!({"image": image})), service(json!({}))])
}

/// A registry whose repositories are named after what it answers for them.
fn start_difficult_registry(port: u16) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    let manifest = "application/vnd.oci.image.manifest.v1+json";
    let other = json!({"mediaType": manifest, "digest": format!("sha256:{}", "0".repeat(64)), "size": 1, "platform": {"os": "linux", "architecture": "s390x"}});
    let index =
        json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [other]})
            .to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: String =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, header, body) = match head.split('/').nth(2) {
                Some("private") => ("401 Unauthorized", "WWW-Authenticate: Basic realm=\"tests\"", ""),
                Some("busy") => ("429 Too Many Requests", "Retry-After: 60", ""),
                Some("mainframe") => ("200 OK", "Content-Type: application/vnd.oci.image.index.v1+json", &*index),
                _ => ("404 Not Found", "Content-Type: text/plain", "404 page not found"),
            };
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    Ok(())
}

#[test]
fn a_missing_image_or_registry() -> Result<()> {
    with_cluster(|cluster| {
        let never = web(json!({"image": "127.0.0.1:5000/shell:2", "imagePullPolicy": "Never"}));
        cluster.diagnoses(&[
            pulling("tag", "127.0.0.1:5000/shell:7", "image-not-found pod/web-").saying(&["shell:7"]),
            pulling("away", "127.0.0.1:5999/shell:1", "registry-unreachable pod/web-"),
            pulling("name", "127.0.0.1:5000/Shell:1", "image-name-invalid pod/web-"),
            fault("never", "deployment/web", "image-never-pulled pod/web-", [never]).mended(),
        ])
    })
}

#[test]
fn a_registry_that_refuses_or_is_refused() -> Result<()> {
    with_evenkeel(|cluster| {
        // A rate limit holds for a whole registry.
        [5001, 5003].into_iter().try_for_each(start_difficult_registry)?;
        let (address, own) = (format!("{}:5443", sandbox::ADDRESS), Credential::of_service("registry")?);
        let _untrusted =
            registry::start_with(&address, json!({"http": {"tls": {"certificate": own.certificate, "key": own.key}}}))?;
        cluster.run(r#"oc patch images.config.openshift.io/cluster --type=merge -p {"spec":{"registrySources":{"blockedRegistries":["127.0.0.1:5002"]}}}"#)?;
        cluster.diagnoses(&[
            pulling("private", "127.0.0.1:5001/private:1", "image-denied pod/web-")
                .saying(&["create secret docker-registry"]),
            pulling("plain", "127.0.0.1:5001/console:1", "image-not-found pod/web-")
                .saying(&["127.0.0.1:5001/console:1"]),
            pulling("busy", "127.0.0.1:5003/busy:1", "registry-rate-limit pod/web-"),
            pulling("mainframe", "127.0.0.1:5001/mainframe:1", "image-wrong-platform pod/web-").saying(&["s390x"]),
            pulling("untrusted", &format!("{address}/shell:1"), "registry-untrusted pod/web-"),
            pulling("blocked", "127.0.0.1:5002/shell:1", "image-blocked pod/web-"),
        ])
    })
}
