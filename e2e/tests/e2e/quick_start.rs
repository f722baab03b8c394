//! The commands of `docs/quick-start.md`, as they stand there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::{DATA, Platform};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{registry, root, sandbox};
use serde_json::json;

use crate::cluster::{Cluster, holds, isolated};

#[test]
fn the_quick_start_works_as_written() -> Result<()> {
    isolated(|| {
        let (_registry, page) = (registry::start()?, fs::read_to_string(root().join("docs/quick-start.md"))?);
        let blocks = Vec::from_iter(page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()));
        let (start, rest) = blocks.split_first().context("the page has no commands")?;
        // The test is root already.
        let home = sandbox::scratch("")?;
        symlink("/usr/bin/env", home.join("sudo"))?;
        let shell = |script: &str| {
            let (mut bash, path) = (words("bash -euc"), format!("{}:{}", home.display(), evenkeel_e2e::path()));
            bash.arg(script).env("PATH", path).env("HOME", &home).env("USER", "root");
            bash
        };
        let mut cluster = Cluster { platform: Platform::start(&mut shell(start), Path::new(DATA))? };
        cluster.platform.supervisor.prints("curl http://")?;
        // Nothing outside can be reached, so the tests' own server stands in for the page's image.
        let mirror = json!({"source": "docker.io/nginxinc/nginx-unprivileged", "mirrors": [format!("{}/app", registry::ADDRESS)]});
        cluster.apply(json!({
            "apiVersion": "config.openshift.io/v1", "kind": "ImageTagMirrorSet", "metadata": {"name": "stand-in"},
            "spec": {"imageTagMirrors": [mirror]},
        }))?;
        let output = shell(&rest.concat()).succeeds()?;
        holds(&output, &["the pod hello-", "successfully rolled out\nweb-", "route/web has 1 problem", "app=web"])?;
        ensure!(cluster.platform.supervisor.finish()?.status.success(), "`up` failed");
        ensure!(!Path::new(DATA).join("store").exists(), "the data is still there");
        Ok(())
    })
}
