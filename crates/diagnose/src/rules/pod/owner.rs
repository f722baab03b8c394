//! The object to change, so that a pod changes.

use serde_json::{Value, json};

use super::Container;
use crate::case::Case;
use crate::kinds::{self, Kind};
use crate::object::{Json, Object};
use crate::text::word;

pub(crate) struct Owner<'f> {
    kind: Kind,
    name: &'f str,
    namespace: &'f str,
}

impl<'f> Owner<'f> {
    /// The pod itself, if no workload made it.
    pub(crate) fn of(pod: &'f Value) -> Self {
        let (controller, hash) = (pod.controller(), pod.labels()["pod-template-hash"].text());
        let deployment = controller["name"].text().strip_suffix(hash).and_then(|rest| rest.strip_suffix('-'));
        let config = pod.annotation("openshift.io/deployment-config.name");
        let (kind, name) = match (kinds::WORKLOADS.into_iter().find(|kind| controller["kind"] == kind.name), deployment)
        {
            (Some(kinds::REPLICA_SET), Some(deployment)) => (kinds::DEPLOYMENT, deployment),
            (Some(kinds::REPLICATION_CONTROLLER), _) if !config.is_empty() => (kinds::DEPLOYMENT_CONFIG, config),
            (Some(kind), _) => (kind, controller["name"].text()),
            (None, _) => (kinds::POD, pod.name()),
        };
        Self { kind, name, namespace: pod.namespace() }
    }

    pub(crate) fn itself(kind: Kind, workload: &'f Value) -> Self {
        Self { kind, name: workload.name(), namespace: workload.namespace() }
    }

    /// As one word for a shell: the name may come from a reference, which anybody can write.
    pub(crate) fn id(&self) -> String {
        word(self.kind.id(self.name))
    }

    pub(crate) fn command(&self, case: &Case, verb: &str, rest: &str) -> String {
        case.command(self.namespace, format!("{verb} {} {rest}", self.id()).trim_end())
    }

    /// Merges `spec` into that of its pods. A pod or a Job can't change, and is made again.
    pub(crate) fn patch(&self, case: &Case, spec: Value) -> String {
        let mut patch =
            if self.kind == kinds::POD { json!({"spec": spec}) } else { json!({"spec": {"template": {"spec": spec}}}) };
        if self.kind == kinds::JOB {
            (patch["spec"]["selector"], patch["spec"]["template"]["metadata"]) = (Value::Null, json!({"labels": null}));
        }
        let patching = self.command(case, "patch", &format!("-p {}", word(patch)));
        match self.kind {
            kinds::POD | kinds::JOB => {
                format!(
                    "{patching} --dry-run=client -o json | {}",
                    case.command(self.namespace, "replace --force -f -")
                )
            }
            _ => patching,
        }
    }

    /// The way back, if `pod` is of a rollout that replaces pods which work.
    pub(super) fn undo(&self, case: &Case, pod: &Value) -> Option<String> {
        let is_older = |other: &&Value| {
            other["metadata"]["creationTimestamp"].text() <= pod["metadata"]["creationTimestamp"].text()
                && other.controller()["uid"] != pod.controller()["uid"]
                && super::is_ready(other)
        };
        let mut older = case.peek(kinds::POD, self.namespace)?.iter().filter(is_older);
        let can = [kinds::DEPLOYMENT, kinds::DEPLOYMENT_CONFIG].contains(&self.kind)
            && older.any(|it| Owner::of(it).id() == self.id());
        can.then(|| self.command(case, "rollout undo", ""))
    }
}

impl Container<'_> {
    /// A command that merges `fields` into this container.
    pub(super) fn patch(&self, case: &Case, mut fields: Value) -> String {
        fields.set("name", self.name());
        let is_listed_first = self.pod["spec"]["initContainers"].items().contains(self.spec);
        Owner::of(self.pod)
            .patch(case, json!({if is_listed_first { "initContainers" } else { "containers" }: [fields]}))
    }

    pub(super) fn show_log(&self, case: &Case, previous: bool) -> String {
        let flag = if previous { " --previous" } else { "" };
        case.command(self.pod.namespace(), format!("logs {} -c {}{flag}", self.pod.name(), self.name()))
    }
}
