//! The group `apps`.

mod daemon_set;
mod deployment;
mod replica_set;
mod revision;
mod stateful_set;
pub(crate) mod workload;

use crate::Subresource::{Scale, Status};
use crate::{Kind, Rules, Traits};

fn workload(name: &str, plural: &str, short_name: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new("apps", &format!("apps/v1.{name}"), plural, rules)
        .short(short_name)
        .category("all")
        .traits(Traits { generations: true, ..Traits::default() })
        .subresources(&[Scale, Status])
}

pub(crate) fn kinds() -> Vec<Kind> {
    vec![
        Kind::new("apps", "apps/v1.ControllerRevision", "controllerrevisions", revision::ControllerRevision),
        workload("DaemonSet", "daemonsets", "ds", daemon_set::DaemonSet).subresources(&[Status]),
        workload("Deployment", "deployments", "deploy", deployment::Deployment),
        workload("ReplicaSet", "replicasets", "rs", replica_set::ReplicaSet),
        workload("StatefulSet", "statefulsets", "sts", stateful_set::StatefulSet),
    ]
}
