//! `evenkeel status`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_cluster::Kind;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::{config, operator};
use evenkeel_supervisor::remote::{self, Status};
use serde_json::Value;

use crate::data_dir::{DataDir, Found};
use crate::join::removal;
use crate::target::Target;
use crate::{block_on, one_line, say, up};

const API_PATIENCE: Duration = Duration::from_secs(2);

/// Succeeds only if every process is ready.
pub(crate) fn run(dir: &DataDir) -> Result<ExitCode> {
    if dir.inspect()? != Found::Cluster {
        say(format_args!("Evenkeel is not running: there is no cluster in {dir}."));
        return Ok(ExitCode::FAILURE);
    }
    let Some(status) = remote::status(dir.path())? else {
        let start = up::command(if dir.membership().exists() { "join" } else { "up" }, dir);
        match dir.removed().exists() {
            true => say(format_args!("Evenkeel is not running: {}.", removal::explain(dir))),
            false => say(format_args!("Evenkeel is not running. Start it with `{start}`.")),
        }
        return Ok(ExitCode::FAILURE);
    };
    say(format_args!(
        "Evenkeel is running in {dir}, supervised by process {}. Its version is {}.\n",
        status.pid,
        crate::Build::own().version
    ));
    show_processes(&status);
    // A worker has no administrator's credentials.
    if dir.kubeconfig().exists() {
        match block_on(operators(dir)) {
            Ok(operators) => show_operators(&operators),
            Err(error) => say(format_args!("\nThe parts' health is not known: {}", one_line(&error))),
        }
    }
    Ok(if status.processes.iter().all(|it| it.ready) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show_processes(status: &Status) {
    let width = status.processes.iter().map(|it| it.parts.join(",").len()).fold("PARTS".len(), usize::max);
    let row = |[name, parts, pid, restarts, ready]: [&str; 5]| {
        say(format_args!("{name:<10}{parts:<width$}   {pid:<10}{restarts:<11}{ready}"));
    };
    row(["PROCESS", "PARTS", "PID", "RESTARTS", "READY"]);
    for it in &status.processes {
        let pid = it.pid.map_or("-".into(), |pid| pid.to_string());
        row([&it.name, &it.parts.join(","), &pid, &it.restarts.to_string(), if it.ready { "yes" } else { "no" }]);
    }
    for (name, cause) in status.processes.iter().filter_map(|it| Some((&it.name, it.last_failure.as_ref()?))) {
        say(format_args!("\nThe last failure of {name}: {cause}"));
    }
}

async fn operators(dir: &DataDir) -> Result<Vec<Value>> {
    let (api_version, plural) = (format!("{}/v1", config::GROUP), "clusteroperators".into());
    let kind = Kind { api_version, kind: "ClusterOperator".into(), plural, namespaced: false };
    let cluster = Target::default().connect(dir, true).await?;
    let (api, api_client) = (cluster.api_for(kind), cluster.client());
    // An operator can't say that the store takes no writes.
    let asking = async {
        api_client
            .send(http::Request::get("/readyz/etcd").body(Vec::new().into())?)
            .await?
            .into_body()
            .collect_bytes()
            .await
            .map_err(anyhow::Error::from)
    };
    if let Ok(Ok(answer)) = tokio::time::timeout(API_PATIENCE, asking).await
        && let Some(cause) = String::from_utf8_lossy(&answer).strip_prefix("internal server error: ")
    {
        say(format_args!("\nThe store takes no writes, so the operators may be out of date: {}", cause.trim()));
    }
    let page =
        tokio::time::timeout(API_PATIENCE, api.list("", "", "")).await.ok().context("the API doesn't answer")??;
    Ok(page.items().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn show_operators(operators: &[Value]) {
    let row = |name: &str, [available, progressing, degraded]: [&str; 3], message: &str| {
        say(format!("{name:<17}{available:<12}{progressing:<14}{degraded:<11}{message}").trim_end());
    };
    say("");
    row("OPERATOR", ["AVAILABLE", "PROGRESSING", "DEGRADED"], "MESSAGE");
    for it in operators {
        let statuses = ["Available", "Progressing", "Degraded"].map(|name| it.condition(name)["status"].text());
        row(it["metadata"]["name"].text(), statuses, &operator::message(it).replace(char::is_control, " "));
    }
}
