//! How long an upgrade of three nodes takes, on a cluster of its own. Upstream has no such thing to compare with.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{self, evenkeel};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};

use super::round::{DEPLOYMENTS, PODS, Round, count, deployment, is_ready};
use super::table;

pub(super) const GROUP: &str = "upgrade";
const VERSION: &str = "/apis/config.openshift.io/v1/clusterversions/version";
const REPLICAS: usize = 9;

impl Round {
    /// The release is the binary under test, which takes every step that another would.
    pub(super) fn upgrade(&mut self) -> Result<()> {
        let (_workers, mut events) = (self.subject.add_workers()?, self.api.watch(PODS)?);
        self.api.call("POST", DEPLOYMENTS, Some(&deployment("kept", REPLICAS)))?;
        count(&mut events, "kept", REPLICAS, is_ready)?;
        let (folder, address) = (sandbox::scratch("")?.display().to_string(), self.expose("kept", "kept")?);
        let run = |line: String| evenkeel(&line)?.succeeds();
        run(format!("release keygen {folder}/key"))?;
        run(format!("release trust {folder}/key.pub"))?;
        run(format!("release pack {} --key {folder}/key --to {folder}/release.tar", platform::binary()?.display()))?;
        let image =
            run(format!("image import {folder}/release.tar"))?.rsplit(' ').next().context("no image")?.to_owned();
        let (load, began) = (Load::start(&Machine::server(), &address.to_string(), "/", 200)?, Instant::now());
        words(&format!("oc adm upgrade --to-image {image}")).env("KUBECONFIG", &self.kubeconfig).succeeds()?;
        wait::every(Duration::from_millis(50), "the upgrade", || {
            let status = &self.api.call("GET", VERSION, None)?["status"];
            ensure!(status["history"][0]["image"] == image && status["history"][0]["state"] == "Completed", "{status}");
            Ok(())
        })?;
        self.note(&table::UPGRADE, began.elapsed().as_secs_f64());
        let tally = load.finish()?;
        ensure!(tally.failed() == 0, "{tally:?}");
        Ok(())
    }
}
