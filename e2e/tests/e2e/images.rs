//! Where images come from.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{registry, sandbox};
use serde_json::json;

use crate::cluster::{APP, STAY, file, holds, pod, with_evenkeel};

/// The user `ada` with the password `sesame`.
const USERS: &str = "ada:$2b$04$evenkeelevenkeelevenkef4bh24AwK.jYup69H91lsNjw4RFbyuK";

#[test]
fn a_private_registry_needs_trust_and_a_pull_secret() -> Result<()> {
    with_evenkeel(|cluster| {
        let address = format!("{}:5443", sandbox::ADDRESS);
        let (key, certificate) = (file("tls.key", "")?, file("tls.crt", "")?);
        words(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry -keyout {key} \
             -out {certificate} -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{}",
            sandbox::ADDRESS
        ))
        .succeeds()?;
        let auth = json!({"htpasswd": {"realm": "tests", "path": file("users", USERS)?}});
        let tls = json!({"tls": {"certificate": certificate, "key": key}});
        let _private = registry::start_with(&address, json!({"auth": auth, "http": tls}))?;

        let pull = |name: &str, password: &str| {
            let login = format!("--docker-server={address} --docker-username=ada --docker-password={password}");
            cluster.run(&format!("oc create secret docker-registry {name} {login}"))?;
            let mut puller = pod(name, STAY, json!({"image": format!("{address}/shell:1")}));
            puller["spec"]["imagePullSecrets"] = json!([{"name": name}]);
            cluster.apply(puller)
        };
        pull("untrusted", "sesame")?;
        cluster.await_output("oc describe pod untrusted", &["ErrImagePull", "is not trusted"])?;

        // skopeo's package makes this folder. The mount is the sandbox's alone.
        words("mount -t tmpfs tmpfs /etc/containers").succeeds()?;
        cluster.run("oc delete pod untrusted")?;
        fs::create_dir_all(format!("/etc/containers/certs.d/{address}"))?;
        fs::copy(&certificate, format!("/etc/containers/certs.d/{address}/ca.crt"))?;

        pull("wrong", "barley")?;
        cluster.run(&format!("oc run anonymous --image={address}/shell:1"))?;
        for (name, reason) in [("wrong", "refused the credentials"), ("anonymous", "no pull secret matches")] {
            cluster.await_output(&format!("oc describe pod {name}"), &["ErrImagePull", reason])?;
        }
        pull("right", "sesame")?;
        cluster.await_ready("right", "True")
    })
}

#[test]
fn an_imported_image_runs_without_a_registry() -> Result<()> {
    with_evenkeel(|cluster| {
        for format in ["docker-archive", "oci-archive"] {
            let (archive, image) = (sandbox::scratch(format)?, format!("images.example/{format}:1"));
            let copy = format!("skopeo --insecure-policy copy --src-tls-verify=false docker://{APP}");
            words(&copy).arg(format!("{format}:{}:{image}", archive.display())).succeeds()?;
            holds(&evenkeel("image import")?.arg(archive).succeeds()?, &[&image])?;
            cluster.run(&format!("oc run {format} --image={image} --image-pull-policy=Never"))?;
            cluster.await_ready(format, "True")?;
        }
        let junk = file("junk.tar", "not an archive")?;
        holds(&evenkeel("image import")?.arg(&junk).fails()?, &["neither a `docker save` nor an OCI-layout archive"])
    })
}
