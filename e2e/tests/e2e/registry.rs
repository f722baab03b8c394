//! The cluster's registry, as `skopeo`, `oc` and `curl` use it.

use std::fs;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::DATA;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::{Value, json};

use crate::cluster::{APP, Cluster, SHELL, STAY, file, holds, pod, same, with_evenkeel, with_nodes_and_flags};
use crate::people::between;

const INSIDE: &str = "image-registry.openshift-image-registry.svc:5000";
const COPY: &str = "skopeo --insecure-policy copy --quiet --src-tls-verify=false";

impl Cluster {
    /// The registry's public name, made to resolve, and the flags with which `skopeo copy` is this service account there.
    pub(crate) fn registry_from_outside(&self, account: &str) -> Result<(String, String)> {
        let route = "-n openshift-image-registry route/default-route";
        self.await_field(route, ".status.ingress[0].conditions[0].status", "True")?;
        let host = self.field(route, ".spec.host")?;
        // The mount is the sandbox's alone.
        words(&format!("mount --bind {} /etc/hosts", file("hosts", &format!("127.0.0.1 localhost {host}\n"))?))
            .succeeds()?;
        wait::until("the registry", || {
            holds(&words(&format!("curl -sk https://{host}/v2/")).succeeds()?, &["UNAUTHORIZED"])
        })?;
        let token = wait::until("the account", || self.run(&format!("oc create token {account}")))?;
        let logins = file(&format!("{account}.json"), "{}")?;
        words(&format!("skopeo login --tls-verify=false --authfile={logins} -u any -p {token} {host}")).succeeds()?;
        Ok((host, format!("--src-tls-verify=false --dest-tls-verify=false --authfile={logins}")))
    }
}

fn digest_of(image: &str, flags: &str) -> Result<String> {
    let manifest = words(&format!("skopeo inspect --raw --tls-verify=false {flags} docker://{image}")).outcome()?;
    ensure!(manifest.status.success(), "{}", manifest.stderr);
    sha256(&manifest.stdout)
}

fn sha256(text: &str) -> Result<String> {
    Ok(format!("sha256:{}", words("sha256sum").input(text)?.succeeds()?.trim_end_matches([' ', '-'])))
}

#[test]
fn images_keep_their_digests_and_stay_within_their_project() -> Result<()> {
    with_nodes_and_flags(2, "", |cluster, _| {
        let (ada, bob) = (cluster.person("ada", "")?, cluster.person("bob", "")?);
        ada.run("oc new-project shop")?;
        bob.run("oc new-project rival")?;
        let (registry, _) = cluster.registry_from_outside("default")?;
        let [as_ada, as_bob] = [file("ada.json", "{}")?, file("bob.json", "{}")?];
        ada.run(&format!("oc registry login --insecure --to={as_ada}"))?;
        bob.run(&format!("oc registry login --insecure --to={as_bob}"))?;
        let copy = |logins: &str, from: &str, to: &str| {
            words(&format!("{COPY} --dest-tls-verify=false --authfile={logins} {from} {to}"))
        };
        copy(&as_ada, &format!("docker://{SHELL}"), &format!("docker://{registry}/shop/web:1")).succeeds()?;
        ada.run(&format!("oc image mirror --insecure -a {as_ada} {APP} {registry}/shop/app:1"))?;
        ada.run(&format!("oc image mirror --insecure -a {as_ada} {registry}/shop/web:1 {registry}/shop/copy:2"))?;
        for (source, tag) in [(SHELL, "web:1"), (APP, "app:1"), (SHELL, "copy:2")] {
            let digest = digest_of(source, "")?;
            same(&digest_of(&format!("{registry}/shop/{tag}"), &format!("--authfile={as_ada}"))?, &digest)?;
            same(cluster.field(&format!("-n shop istag/{tag}"), ".image.metadata.name")?, digest)?;
        }
        let folder = format!("dir:{}", sandbox::scratch("pulled")?.display());
        holds(
            &copy(&as_bob, &format!("docker://{registry}/shop/web:1"), &folder).fails()?,
            &["bob may not pull from shop/web"],
        )?;
        holds(
            &copy(&as_bob, &format!("docker://{APP}"), &format!("docker://{registry}/shop/web:1")).fails()?,
            &["403 (Forbidden)"],
        )?;
        holds(&bob.refused("oc tag shop/web:1 taken:1")?, &["forbidden"])?;
        copy(&as_ada, &format!("docker://{registry}/shop/web:1"), &folder).succeeds()?;

        let on_worker = |name: &str, policy: &str| {
            let mut pod = pod(name, STAY, json!({"image": format!("{INSIDE}/shop/web:1"), "imagePullPolicy": policy}));
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node2"});
            pod.to_string()
        };
        ada.command("oc create -f -").input(&on_worker("own", "IfNotPresent"))?.succeeds()?;
        ada.run("oc wait --for=condition=Ready pod/own --timeout=100s")?;
        for policy in ["IfNotPresent", "Never", "Always"] {
            let name = policy.to_lowercase();
            bob.command("oc create -f -").input(&on_worker(&name, policy))?.succeeds()?;
            let why = "refused the credentials of the service account \"default\"";
            cluster.await_output(&format!("oc get -n rival pod/{name} -o jsonpath={{..waiting.message}}"), &[why])?;
        }
        ada.run("oc policy add-role-to-group system:image-puller system:serviceaccounts:rival")?;
        bob.command("oc create -f -").input(&on_worker("allowed", "Never"))?.succeeds()?;
        bob.run("oc wait --for=condition=Ready pod/allowed --timeout=100s").map(drop)
    })
}

/// Asks the registry about the repositories of the project `shop`.
struct Raw {
    host: String,
    token: String,
}

impl Raw {
    fn open(cluster: &Cluster) -> Result<Self> {
        cluster.enter_namespace("shop")?;
        Ok(Self { host: cluster.registry_from_outside("builder")?.0, token: cluster.run("oc create token builder")? })
    }

    /// `line` is a method, a path and any headers. Returns the whole answer, which must have this status.
    fn ask(&self, line: &str, body: &str, status: u16) -> Result<String> {
        let mut parts = line.split(' ');
        let (method, path) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let mut curl = words(&format!("curl -sSki -X {method} -u any:{} --data-binary @-", self.token));
        curl.args(parts.flat_map(|header| ["-H", header]));
        let answer = curl
            .arg(format!("https://{}/v2/shop/{}", self.host, path.trim_start_matches("/v2/shop/")))
            .input(body)?
            .succeeds()?;
        ensure!(answer.starts_with(&format!("HTTP/2 {status}")), "{line}: {answer}");
        Ok(answer + "\r")
    }

    fn begin(&self, stream: &str) -> Result<String> {
        Ok(between(&self.ask(&format!("POST {stream}/blobs/uploads/"), "", 202)?, "location: ", "\r")?.into())
    }

    /// Returns a descriptor.
    fn blob(&self, stream: &str, content: &str) -> Result<Value> {
        self.ask(&format!("POST {stream}/blobs/uploads/?digest={}", sha256(content)?), content, 201)?;
        Ok(
            json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": sha256(content)?, "size": content.len()}),
        )
    }
}

#[test]
fn uploads_resume_and_mount_and_a_wrong_one_stores_nothing() -> Result<()> {
    with_evenkeel(|cluster| {
        let (raw, digest) = (Raw::open(cluster)?, sha256("first second")?);
        let upload = raw.begin("a")?;
        raw.ask(&format!("PATCH {upload} content-range:0-5"), "first ", 202)?;
        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        cluster.run("oc config set-context --current --namespace=shop")?;
        holds(&wait::until("the registry", || raw.ask(&format!("GET {upload}"), "", 204))?, &["range: 0-5"])?;
        raw.ask(&format!("PATCH {upload} content-range:9-11"), "gap", 416)?;
        raw.ask(&format!("PATCH {}", upload.replace("/a/", "/b/")), "elsewhere", 404)?;
        raw.ask(&format!("PUT {upload}?digest={digest} content-range:6-11"), "second", 201)?;
        holds(&raw.ask(&format!("GET a/blobs/{digest} range:bytes=6-8"), "", 206)?, &["\r\n\r\nsec\r"])?;

        let wrong = raw.begin("a")?;
        holds(&raw.ask(&format!("PUT {wrong}?digest={}", sha256("claimed")?), "sent", 400)?, &["DIGEST_INVALID"])?;
        raw.ask(&format!("GET {wrong}"), "", 404)?;
        same(fs::read_dir(format!("{DATA}/store/registry/blobs"))?.count(), 1)?;

        let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": 12});
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": []}).to_string();
        holds(&raw.ask("PUT b/manifests/1", &manifest, 400)?, &["MANIFEST_BLOB_UNKNOWN"])?;
        raw.ask(&format!("POST b/blobs/uploads/?mount={digest}&from=default/a"), "", 202)?;
        raw.ask(&format!("POST b/blobs/uploads/?mount={digest}&from=shop/a"), "", 201)?;
        let entry = json!({"digest": sha256(&manifest)?, "size": manifest.len(), "platform": {"os": "linux", "architecture": "arm"}});
        let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
        raw.ask("PUT b/manifests/all", &index, 400)?;
        raw.ask(&format!("PUT b/manifests/{}", sha256(&manifest)?), &manifest, 201)?;
        for tag in ["all", "too"] {
            raw.ask(&format!("PUT b/manifests/{tag}"), &index, 201)?;
        }
        holds(&raw.ask("GET b/tags/list?n=1", "", 200)?, &[r#""tags":["all"]"#, "last=all>; rel=\"next\""])?;
        cluster.run("oc tag b:all c:1")?;
        holds(&raw.ask("GET c/manifests/1", "", 200)?, &["image.index.v1+json", &index])?;
        holds(&raw.ask(&format!("GET c/blobs/{digest}"), "", 200)?, &["first second"])?;
        holds(&cluster.run("oc describe istag/c:1")?, &["linux/arm"])
    })
}

#[test]
fn an_imported_manifest_is_no_way_to_another_projects_blobs() -> Result<()> {
    with_evenkeel(|cluster| {
        let raw = Raw::open(cluster)?;
        let (registry, login) = cluster.registry_from_outside("builder")?;
        words(&format!("{COPY} {login} docker://{SHELL} docker://{registry}/shop/owner:1")).succeeds()?;
        let layer = cluster.field("istag/owner:1", ".image.dockerImageLayers[0].name")?;
        // The second import reads the manifest from our own registry, which only passes it on.
        cluster.run(&format!("oc import-image first:1 --from={SHELL} --confirm"))?;
        cluster.run(&format!("oc import-image second:1 --from={INSIDE}/shop/first:1 --confirm"))?;
        cluster.image_settings(&json!({"registrySources": {"blockedRegistries": ["127.0.0.1:5000"]}}))?;
        for stream in ["first", "second"] {
            wait::until("the refusal", || raw.ask(&format!("GET {stream}/blobs/{layer} range:bytes=4-4"), "", 502))?;
        }
        // A node that has the image needs only leave, for which the origin isn't asked.
        let digest = cluster.field("istag/first:1", ".image.metadata.name")?;
        raw.ask(&format!("GET first/manifests/{digest} if-none-match:\"{digest}\""), "", 304).map(drop)
    })
}

#[test]
fn pruning_spares_what_is_tagged_in_use_or_being_uploaded() -> Result<()> {
    with_nodes_and_flags(1, "--image-keep-seconds=4", |cluster, _| {
        let raw = Raw::open(cluster)?;
        let mut pushed = Vec::new();
        for name in ["tagged", "used", "busy", "dead"] {
            // An open upload keeps the blob until its manifest has come, however slow the machine.
            let upload = raw.begin(name)?;
            let manifest = json!({"schemaVersion": 2, "config": raw.blob(name, name)?, "layers": []}).to_string();
            raw.ask(&format!("PUT {name}/manifests/1"), &manifest, 201)?;
            if name != "busy" {
                raw.ask(&format!("DELETE {upload}"), "", 204)?;
            }
            pushed.push(sha256(&manifest)?);
        }
        cluster.run(&format!("oc create deployment user --replicas=0 --image={INSIDE}/shop/used@{}", pushed[1]))?;
        cluster.run("oc tag -d used:1 busy:1 dead:1")?;
        let is_stored =
            |digest: &str| Ok::<_, anyhow::Error>(fs::exists(format!("{DATA}/store/registry/blobs/{digest}"))?);
        let is_whole = |name: &str| is_stored(&sha256(name)?);
        wait::until("the pruning", || same((is_whole("dead")?, is_stored(&pushed[3])?), (false, false)))?;
        same([is_whole("tagged")?, is_whole("used")?, is_whole("busy")?], [true; 3])?;
        raw.ask(&format!("GET used/manifests/{}", pushed[1]), "", 200)?;
        cluster.run(&format!("oc get image {}", pushed[3])).err().context("the Image is still there")?;
        cluster.run("oc delete deployment user")?;
        wait::until("the pruning", || same(is_whole("used")?, false))
    })
}
