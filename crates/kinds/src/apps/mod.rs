//! The group `apps`.

mod deployment;
mod replica_set;
mod workload;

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
        workload("Deployment", "deployments", "deploy", deployment::Deployment),
        workload("ReplicaSet", "replicasets", "rs", replica_set::ReplicaSet).selectable(&["status.replicas"]),
    ]
}
