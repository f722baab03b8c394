//! A Build's status, as it follows from its pod.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod::Outcome;
use evenkeel_kinds::openshift::build::{POD_NAME, Phase};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};
use serde_json::{Value, json};

use super::objects::Build;

const SNIPPET_LINES: usize = 5;

impl Build {
    /// Says why it is in its phase. With an empty `reason`, there is nothing to say.
    pub(super) fn explain(&mut self, reason: &str, message: &str) {
        for (field, text) in [("reason", reason), ("message", message)] {
            self.status.set(field, Some(text).filter(|it| !it.is_empty()));
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, (reason, message): (&str, &str), now: Timestamp) {
        self.explain(reason, message);
        let status = &mut self.status;
        if Phase::of(status) >= phase {
            return;
        }
        let times = json!({"lastUpdateTime": now, "lastTransitionTime": now});
        let stamp = |condition: &mut Value, holds: &str| {
            times.entries().for_each(|(field, time)| condition.set(field, time.clone()));
            condition.set("status", holds);
        };
        let mut own = json!({"type": phase.name()});
        stamp(&mut own, "True");
        ["reason", "message"].iter().for_each(|field| own.copy_from(status, field));
        status["conditions"]
            .items_mut()
            .iter_mut()
            .filter(|it| it["status"] == "True")
            .for_each(|it| stamp(it, "False"));
        status["conditions"].push(own);
        status.set("phase", phase.name());
        if phase >= Phase::Running {
            status.default_to("startTimestamp", json!(now));
        }
        if phase.is_over() {
            let took = status["startTimestamp"].text().parse().map(|start| now.duration_since(start).as_secs());
            status.set("duration", took.ok().filter(|it| *it > 0).map(|it| it.saturating_mul(1_000_000_000)));
            status.set("completionTimestamp", json!(now));
        }
    }

    pub(super) fn follow(&mut self, pod: &Pod, now: Timestamp) {
        let annotations = self.metadata.annotations.get_or_insert_default();
        annotations.insert(POD_NAME.into(), pod.metadata.name.clone().unwrap_or_default());
        let status = pod.status.clone().unwrap_or_default();
        let container = status.container_statuses.iter().flatten().next();
        let state = container.and_then(|it| it.state.clone()).unwrap_or_default();
        match status.phase.as_deref() {
            Some("Succeeded" | "Failed") => self.finish(&status, &state, now),
            Some("Running") => self.enter(Phase::Running, ("", ""), now),
            _ => {
                let (reason, message) = obstacle(&status, &state).unwrap_or_default();
                self.enter(Phase::Pending, (reason, message), now);
            }
        }
    }

    fn finish(&mut self, pod: &PodStatus, state: &ContainerState, now: Timestamp) {
        let end = state.terminated.clone().unwrap_or_default();
        let told = end.message.unwrap_or_default();
        // A builder that was killed tells nothing, and the node gives the end of its log.
        let outcome = Outcome::decode(&told).unwrap_or(Outcome { log_snippet: told, ..Outcome::default() });
        if let Some(start) = &end.started_at {
            self.status.default_to("startTimestamp", json!(start));
        }
        self.status.set("stages", outcome.stages.clone());
        if !outcome.commit.is_null() {
            self.spec.set("revision", json!({"type": "Git", "git": outcome.commit}));
        }
        if pod.phase.as_deref() == Some("Succeeded") {
            let digest = Some(outcome.digest).filter(|it| !it.is_empty());
            self.status["output"].set("to", digest.map(|digest| json!({"imageDigest": digest})));
            return self.enter(Phase::Complete, ("", ""), now);
        }
        let lines = Vec::from_iter(outcome.log_snippet.lines());
        self.status.set("logSnippet", lines[lines.len().saturating_sub(SNIPPET_LINES)..].join("\n"));
        let of_pod = pod.message.as_deref().unwrap_or("The build's container ended without a result.");
        let cause = match (pod.reason.as_deref(), end.reason.as_deref()) {
            (Some("DeadlineExceeded"), _) => ("DeadlineExceeded", "The build ran past its completionDeadlineSeconds."),
            (Some("Evicted"), _) => ("BuildPodEvicted", of_pod),
            (_, Some("OOMKilled")) => ("OutOfMemoryKilled", "The build needed more memory than its limit."),
            _ if outcome.reason.is_empty() => ("GenericBuildFailed", of_pod),
            _ => (outcome.reason.as_str(), outcome.message.as_str()),
        };
        self.enter(Phase::Failed, cause, now);
    }
}

/// What keeps a pod from starting, if it says.
fn obstacle<'a>(pod: &'a PodStatus, state: &'a ContainerState) -> Option<(&'a str, &'a str)> {
    let unplaced = pod.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let unplaced = unplaced.map(|it| (&it.reason, &it.message));
    let (reason, message) = unplaced.or(state.waiting.as_ref().map(|it| (&it.reason, &it.message)))?;
    reason.as_deref().zip(message.as_deref())
}
