//! How long `evenkeel why` takes with 200 pods. On upstream it has only the API to read.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::Run;
use serde_json::json;

use super::round::{DEPLOYMENTS, PODS, Round, SERVICES, SETTLING, count, deployment, is_gone, is_ready};
use super::table;

const APPLICATIONS: usize = 20;
const REPLICAS: usize = 10;

impl Round {
    /// 200 pods behind Services, of which the first has the wrong port. Returns their names.
    pub(super) fn applications(&self) -> Result<Vec<String>> {
        let names: Vec<_> = (0..APPLICATIONS).map(|number| format!("asked-{number}")).collect();
        for (place, name) in names.iter().enumerate() {
            let mut events = self.api.watch(PODS)?;
            let ports = json!([{"port": 80, "targetPort": if place == 0 { 9090 } else { 8080 }}]);
            let service = json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": ports}});
            self.api.call("POST", SERVICES, Some(&service))?;
            self.api.call("POST", DEPLOYMENTS, Some(&deployment(name, REPLICAS)))?;
            count(&mut events, name, REPLICAS, is_ready)?;
        }
        std::thread::sleep(SETTLING);
        Ok(names)
    }

    pub(super) fn why(&mut self) -> Result<()> {
        let names = self.applications()?;
        for (measure, subject) in [(&table::WHY_SERVICE, "service/asked-0"), (&table::WHY_CLUSTER, "")] {
            let times = (0..5).map(|_| self.ask(subject)).collect::<Result<_>>()?;
            self.note(measure, table::median(times).context("no question was timed")?);
        }
        names.iter().try_for_each(|name| {
            let mut events = self.api.watch(PODS)?;
            [SERVICES, DEPLOYMENTS]
                .iter()
                .try_for_each(|path| self.api.call("DELETE", &format!("{path}/{name}"), None).map(drop))?;
            count(&mut events, name, REPLICAS, is_gone)
        })
    }

    /// In milliseconds. The answer must be the right one.
    fn ask(&self, subject: &str) -> Result<f64> {
        let began = Instant::now();
        let answer = evenkeel(&format!("why {subject}"))?.env("KUBECONFIG", &self.kubeconfig).outcome()?.stdout;
        let time = began.elapsed().as_secs_f64() * 1000.0;
        ensure!(answer.contains("has 1 problem") && answer.contains("port-not-listening"), "{answer}");
        Ok(time)
    }
}
