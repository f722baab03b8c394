//! A pod's row in `get pods`.

use jiff::Timestamp;
use serde_json::Value;

use super::has_ended;
use crate::json::Json;
use crate::object::Object;
use crate::table::{Column, NONE, or, since};

pub(super) fn all() -> Vec<Column> {
    vec![
        Column::text("Ready", ready),
        Column::text("Status", status),
        Column::timed("Restarts", restarts),
        Column::age(),
        Column::field("IP", "/status/podIP", NONE).wide(),
        Column::field("Node", "/spec/nodeName", NONE).wide(),
        Column::field("Nominated Node", "/status/nominatedNodeName", NONE).wide(),
        Column::text("Readiness Gates", readiness_gates).wide(),
    ]
}

/// The init containers that keep running beside the others.
fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["initContainers"].items().iter().filter(|container| container["restartPolicy"] == "Always")
}

fn is_sidecar(pod: &Value, status: &Value) -> bool {
    sidecars(pod).any(|container| container["name"] == status["name"])
}

/// The statuses of the containers that run for the pod's whole life.
fn lasting(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod["status"]["initContainerStatuses"].items().iter().filter(|status| is_sidecar(pod, status));
    sidecars.chain(pod["status"]["containerStatuses"].items())
}

/// The init container that the pod is waiting for, with its position.
fn pending_init(pod: &Value) -> Option<(usize, &Value)> {
    let is_done =
        |it: &Value| it["state"]["terminated"]["exitCode"] == 0 || (is_sidecar(pod, it) && it["started"] == true);
    pod["status"]["initContainerStatuses"].items().iter().enumerate().find(|(_, status)| !is_done(status))
}

fn is_serving(status: &Value) -> bool {
    status["ready"] == true && !status["state"]["running"].is_null()
}

fn ready(pod: &Value) -> String {
    let total = pod["spec"]["containers"].items().len() + sidecars(pod).count();
    format!("{}/{total}", lasting(pod).filter(|status| is_serving(status)).count())
}

fn status(pod: &Value) -> String {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        if pod["status"]["reason"] == "NodeLost" {
            return "Unknown".into();
        } else if !has_ended(pod) {
            return "Terminating".into();
        }
    }
    let initializing = pending_init(pod).map(|(position, status)| match trouble(status) {
        Some(reason) if reason != "PodInitializing" => format!("Init:{reason}"),
        _ => format!("Init:{position}/{}", pod["spec"]["initContainers"].items().len()),
    });
    let running =
        (initializing.is_none() || pod.condition("Initialized")["status"] == "True").then(|| of_containers(pod));
    running.flatten().or(initializing).unwrap_or_else(|| match pod.condition("PodScheduled")["reason"].text() {
        gated @ "SchedulingGated" => gated.to_owned(),
        _ => or(pod["status"]["reason"].text(), pod["status"]["phase"].text()),
    })
}

/// The first container that isn't running speaks for the pod, unless it merely finished.
fn of_containers(pod: &Value) -> Option<String> {
    let statuses = pod["status"]["containerStatuses"].items();
    let first = statuses.iter().find_map(trouble)?;
    if first != "Completed" {
        return Some(first);
    }
    let any_serving = statuses.iter().any(is_serving);
    if any_serving && pod.condition("Ready")["status"] == "True" {
        return Some("Running".into());
    }
    let failed = statuses.iter().find(|status| status["state"]["terminated"]["exitCode"].int() != 0).and_then(trouble);
    failed.or(Some(if any_serving { "NotReady".into() } else { first }))
}

/// Why a container isn't running.
fn trouble(status: &Value) -> Option<String> {
    let (waiting, ended) = (&status["state"]["waiting"], &status["state"]["terminated"]);
    let reason = waiting["reason"].as_str().or(ended["reason"].as_str()).map(String::from);
    let by_signal = || Some(format!("Signal:{}", ended["signal"].as_i64()?));
    reason.or_else(by_signal).or_else(|| Some(format!("ExitCode:{}", ended["exitCode"].as_i64()?)))
}

fn restarts(pod: &Value, now: Timestamp) -> String {
    let counted: Vec<&Value> = match pending_init(pod) {
        Some(_) if pod.condition("Initialized")["status"] != "True" => {
            pod["status"]["initContainerStatuses"].items().iter().collect()
        }
        _ => lasting(pod).collect(),
    };
    let count: i64 = counted.iter().map(|status| status["restartCount"].int()).sum();
    let last = counted.iter().map(|status| &status["lastState"]["terminated"]["finishedAt"]).max_by_key(|it| it.text());
    match last.filter(|time| count > 0 && !time.is_null()) {
        Some(time) => format!("{count} ({} ago)", since(time, now)),
        None => count.to_string(),
    }
}

fn readiness_gates(pod: &Value) -> String {
    let is_open = |gate: &&Value| pod.condition(gate["conditionType"].text())["status"] == "True";
    match pod["spec"]["readinessGates"].items() {
        [] => NONE.into(),
        gates => format!("{}/{}", gates.iter().filter(is_open).count(), gates.len()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn status_names_what_matters_most() {
        let waiting = |reason| json!({"state": {"waiting": {"reason": reason}}});
        let ended = |reason, code| json!({"state": {"terminated": {"reason": reason, "exitCode": code}}});
        let serving = json!({"ready": true, "state": {"running": {}}});
        for (init, main, expected) in [
            (json!([]), json!([serving]), "Running"),
            (json!([]), json!([serving, waiting("CrashLoopBackOff")]), "CrashLoopBackOff"),
            (json!([]), json!([ended("OOMKilled", 137)]), "OOMKilled"),
            (json!([]), json!([ended("Completed", 0), ended("Error", 1)]), "Error"),
            (json!([]), json!([ended("Completed", 0), serving]), "NotReady"),
            (
                json!([ended("Completed", 0), {"state": {"running": {}}}]),
                json!([waiting("PodInitializing")]),
                "Init:1/2",
            ),
            (json!([waiting("ErrImagePull")]), json!([waiting("PodInitializing")]), "Init:ErrImagePull"),
        ] {
            let mut pod = json!({
                "spec": {"initContainers": [{}, {}]},
                "status": {"phase": "Running", "initContainerStatuses": init, "containerStatuses": main},
            });
            assert_eq!(status(&pod), expected);
            pod["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
            assert_eq!(status(&pod), "Terminating");
        }
    }

    #[test]
    fn restarts_say_when_the_last_was() {
        let status = json!({"restartCount": 2, "lastState": {"terminated": {"finishedAt": "1970-01-01T00:00:00Z"}}});
        let pod = json!({"status": {"containerStatuses": [status, {"restartCount": 1}]}});
        assert_eq!(restarts(&pod, Timestamp::from_second(30).unwrap()), "3 (30s ago)");
    }
}
