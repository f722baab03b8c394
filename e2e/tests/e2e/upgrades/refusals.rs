//! Releases that are refused before anything changes.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::{DATA, evenkeel};
use evenkeel_e2e::process::Run;
use serde_json::{Value, json};

use super::*;
use crate::cluster::SHELL;

/// Of the next version, but for what `edit` does to its manifest.
fn with_manifest(binary: &str, edit: impl FnOnce(&mut Value)) -> Result<String> {
    let mut manifest: Value =
        serde_json::from_str(&words(&format!("{} release describe", build(&sound(&later(1)))?)).succeeds()?)?;
    edit(&mut manifest);
    fs::write(file("manifest")?, manifest.to_string())?;
    let flags = format!("--key {} --manifest {} --to {REPOSITORY}:edited", file("key")?, file("manifest")?);
    Ok(evenkeel(&format!("release pack {binary} {flags}"))?.succeeds()?.lines().last().unwrap_or_default().into())
}

#[test]
fn a_bad_release_is_refused_with_its_reason_and_changes_nothing() -> Result<()> {
    with_machines(1, "", |cluster, _| {
        let (script, archive, server) = (file("script")?, file("release.tar")?, Machine::server());
        let refuses =
            |image: &str, says: &[&str]| cluster.request(image).and_then(|()| holds(&cluster.outcome()?, says));
        let processes =
            || ["control", "machine", "edge"].into_iter().map(|it| server.process(it)).collect::<Result<Vec<_>>>();
        let before = processes()?;
        // It says what it is, and can do nothing else.
        fs::write(
            &script,
            format!("#!/bin/sh\n[ $1 = release ] && exec cat {}\necho 'no such table' >&2; exit 1", file("manifest")?),
        )?;
        for (change, says) in [
            (json!({"architecture": "s390x"}), ["WrongArchitecture", "s390x"]),
            (json!({"version": later(2), "upgradesFrom": later(1)}), ["ForbiddenVersion", OWN]),
            (json!({"oldestDataFormat": 2, "dataFormat": 2}), ["ForbiddenVersion", "data formats 2 to 2"]),
            (json!({}), ["can't open a copy of the data", "no such table"]),
        ] {
            refuses(
                &with_manifest(&script, |it| {
                    change.as_object().into_iter().flatten().for_each(|(key, value)| it[key] = value.clone())
                })?,
                &says,
            )?;
        }
        let check = json!({"sourcePod": "web", "targetEndpoint": "db:5432"});
        cluster.apply(json!({"apiVersion": "controlplane.operator.openshift.io/v1alpha1", "kind": "PodNetworkConnectivityCheck", "metadata": {"name": "mine"}, "spec": check}))?;
        let scaled =
            json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
        for (version, name) in [("v1", "old"), ("v2", "new")] {
            cluster.apply(json!({"apiVersion": format!("autoscaling/{version}"), "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": scaled}))?;
        }
        let is_kept = |kind: &Value| {
            !["connectivitychecks", "autoscaling/v1", "cronjobs"].iter().any(|it| kind.to_string().contains(it))
        };
        let fewer =
            with_manifest(&script, |it| it["kinds"].as_array_mut().into_iter().for_each(|all| all.retain(is_kept)))?;
        refuses(
            &fewer,
            &["KindInUse", "autoscaling/v1 (default/old)", "PodNetworkConnectivityCheck of", "default/mine"],
        )?;
        holds(&evenkeel("why -o json")?.outcome()?.stdout, &["upgrade-refused"])?;

        cluster.run(&format!("oc adm upgrade --allow-explicit-upgrade --force --to-image {SHELL}"))?;
        holds(&cluster.outcome()?, &["InvalidRelease", "not a release"])?;
        pack(&sound(&later(1)), &format!("--to {archive}"))?;
        words(&format!("skopeo --insecure-policy copy --quiet --dest-tls-verify=false oci-archive:{archive} docker://{REPOSITORY}:copy")).succeeds()?;
        evenkeel(&format!("release trust --revoke {}.pub", file("key")?))?.succeeds()?;
        cluster.run(&format!("oc adm upgrade --allow-explicit-upgrade --force --to-image {REPOSITORY}:copy"))?;
        holds(&cluster.outcome()?, &["VerificationFailed", "doesn't trust"])?;
        trust()?;

        let whole = fs::read(&archive)?;
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        for content in [&whole[..whole.len() / 2], &altered] {
            fs::write(&archive, content)?;
            let said = evenkeel(&format!("image import {archive}"))?.fails()?;
            holds(&said, &["truncated or damaged"]).or_else(|_| holds(&said, &["altered"]))?;
        }
        words(&format!("mount -t tmpfs -o size=20m,mode=700 small {DATA}/releases")).succeeds()?;
        cluster.run(&format!("oc adm upgrade --allow-explicit-upgrade --force --to-image {REPOSITORY}:copy"))?;
        holds(&cluster.outcome()?, &["MiB of disk space"])?;
        holds(&evenkeel(&format!("release keygen {}", file("key")?))?.fails()?, &["never replaced"])?;
        same((processes()?, cluster.field(VERSION, ".status.history[*].state")?), (before, "Completed".into()))
    })
}
