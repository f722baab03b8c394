//! Importing and tagging images, and the workloads that follow them.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::Result;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::json;

use crate::cluster::{APP, Cluster, SHELL, holds, same, with_evenkeel, with_nodes_and_flags};

const SECOND: &str = "127.0.0.1:5000/shell:2";

fn image_of(cluster: &Cluster, tag: &str) -> Result<String> {
    wait::until(tag, || cluster.field(&format!("istag/{tag}"), ".image.dockerImageReference"))
}

#[test]
fn workloads_follow_a_tag_as_it_moves() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("shop")?;
        cluster.run(&format!("oc new-app {SHELL} --name=web"))?;
        cluster.run(&format!("oc new-app {SHELL} --name=older --as-deployment-config"))?;
        cluster.run("oc tag web:1 older:1")?;
        cluster.run("oc create cronjob nightly --image=none --schedule=@yearly")?;
        cluster.run("oc tag --alias web:1 web:stable")?;
        cluster.run("oc set triggers cronjob/nightly --from-image=web:stable -c nightly")?;
        cluster.run("oc rollout status deployment/web")?;
        cluster.run("oc rollout status dc/older")?;

        let first = image_of(cluster, "web:1")?;
        cluster.run(&format!("oc tag {SECOND} web:1"))?;
        wait::until("the import", || same(image_of(cluster, "web:1")? == first, false))?;
        let second = image_of(cluster, "web:1")?;
        cluster.run("oc tag web:1 older:1")?;
        cluster.await_field("deployment/web dc/older cronjob/nightly", "..image", &[&*second; 3].join(" "))?;
        cluster.await_field("dc/older", ".status['latestVersion','details.message']", "2 image change")?;
        wait::until("the new pod", || same(cluster.shell("dc/older", "echo $VERSION").succeeds()?, "2"))?;
        holds(&cluster.run("oc describe is/web")?, &[&first, &second, "stable"])?;
        holds(&cluster.run("oc get is,istag,itag")?, &["1,stable", "web:stable", "Track"])?;

        for (change, expected) in [("note=kept", "kept"), ("note-", "")] {
            cluster.run(&format!("oc annotate istag/web:stable {change}"))?;
            same(cluster.field("is/web", ".spec.tags[*].annotations.note")?, expected)?;
        }

        cluster.run("oc set image-lookup web")?;
        cluster.run("oc run short --image=web:stable")?;
        same(cluster.field("pod/short", ".spec.containers[0].image")?, &*second)?;
        cluster.run("oc import-image all --from=127.0.0.1:5000/shell --all --confirm --reference-policy=local")?;
        let through = image_of(cluster, "all:2")?;
        holds(&through, &["image-registry.openshift-image-registry.svc:5000/shop/all@"])?;
        cluster.run(&format!("oc import-image far --from={APP} --confirm --reference-policy=local"))?;
        cluster.run(&format!("oc run far --image={}", image_of(cluster, "far:latest")?))?;
        cluster.await_ready("far", "True")?;
        cluster.run("oc tag -d all:2")?;
        same(cluster.field("is/all", ".status.tags[*].tag")?, "1")?;
        cluster.run("oc delete namespace shop").map(drop)
    })
}

#[test]
fn a_scheduled_tag_follows_its_source() -> Result<()> {
    with_nodes_and_flags(1, "--import-seconds=1", |cluster, _| {
        cluster.enter_namespace("shop")?;
        let (registry, login) = cluster.registry_from_outside("builder")?;
        let push = |image: &str| {
            words(&format!("skopeo --insecure-policy copy {login} docker://{image} docker://{registry}/shop/source:1"))
                .succeeds()?;
            cluster.field("istag/source:1", ".image.metadata.name")
        };
        cluster.run(
            "oc tag --source=docker image-registry.openshift-image-registry.svc:5000/shop/source:1 copy:1 --scheduled",
        )?;
        cluster.await_field("is/copy", ".status.tags[0].conditions[0].reason", "NotFound")?;
        let digests =
            [push(APP)?, cluster.await_field("is/copy", ".status.tags[0].conditions", "").and_then(|()| push(SHELL))?];
        cluster.await_field("is/copy", ".status.tags[0].items[*].image", &format!("{} {}", digests[1], digests[0]))
    })
}

#[test]
fn an_ordinary_users_import_comes_near_the_server_only_where_the_configuration_says() -> Result<()> {
    with_evenkeel(|cluster| {
        words("ip address add 169.254.77.1/32 dev lo").succeeds()?;
        let own = TcpListener::bind("0.0.0.0:5999")?;
        own.set_nonblocking(true)?;
        let ada = cluster.person("ada", "")?;
        ada.run("oc new-project shop")?;
        for (host, why) in [
            ("127.0.0.1", "loopback"),
            ("localhost", "loopback"),
            ("0.0.0.0", "loopback"),
            ("169.254.77.1", "link-local"),
        ] {
            let name = format!("at-{}", host.replace('.', "-"));
            let import =
                ada.command(&format!("oc import-image {name} --from={host}:5999/a --confirm --insecure")).outcome()?;
            holds(&(import.stdout + &import.stderr), &[why])?;
        }
        // The controller imports this one, and is no more trusted for it.
        let tag = json!({"name": "1", "from": {"kind": "DockerImage", "name": "127.0.0.1:5999/b"}});
        let metadata = json!({"name": "b", "annotations": {"evenkeel.io/vouched": "127.0.0.1:5999/b"}});
        let stream = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": metadata, "spec": {"tags": [tag]}});
        ada.command("oc create -f -").input(&stream.to_string())?.succeeds()?;
        cluster.await_field("-n shop is/b", ".status.tags[0].conditions[0].reason", "Forbidden")?;
        same(own.accept().err().map(|it| it.kind()), Some(ErrorKind::WouldBlock))?;

        let listed = json!([{"domainName": "127.0.0.1:5000"}]);
        cluster.image_settings(&json!({"allowedRegistriesForImport": listed}))?;
        ada.run(&format!("oc new-app {APP}"))?;
        ada.run("oc rollout status deployment/app")?;
        let other =
            ada.command(&format!("oc import-image c --from={}:5999/c --confirm", sandbox::ADDRESS)).outcome()?;
        holds(&(other.stdout + &other.stderr), &["allowedRegistriesForImport"])
    })
}
