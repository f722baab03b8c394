//! The core group, `v1`.

mod component;
mod data;
mod endpoints;
pub(crate) mod event;
pub mod limit_range;
mod namespace;
mod node;
pub mod pod;
pub mod quota;
mod replication;
mod service;
mod service_account;
pub mod storage;

use crate::Subresource::{
    Attach, Binding, EphemeralContainers, Eviction, Exec, Finalize, Log, PortForward, Proxy, Resize, Scale, Status,
    Token,
};
use crate::check::At;
use crate::{Kind, Rules, Traits};

/// The annotation of a Node that has joined, whose certificates end with the object. It holds the id of the token.
pub const JOINED_WITH: &str = "evenkeel.io/joined-with";

pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new("", &format!("core/v1.{name}"), plural, rules)
}

pub fn kinds() -> Vec<Kind> {
    let plain = Traits::default();
    let echoed = Traits { returns_deleted: true, ..plain };
    vec![
        binding(),
        kind("ComponentStatus", "componentstatuses", component::ComponentStatus).short("cs").traits(Traits {
            cluster_scoped: true,
            computed: true,
            ..plain
        }),
        kind("ConfigMap", "configmaps", data::ConfigMap).short("cm"),
        kind("Endpoints", "endpoints", endpoints::Endpoints)
            .short("ep")
            .traits(Traits { create_on_update: true, ..plain }),
        kind("Event", "events", event::Event)
            .short("ev")
            .traits(Traits { create_on_update: true, ..plain })
            .selectable(event::SELECTABLE),
        kind("LimitRange", "limitranges", limit_range::LimitRange)
            .short("limits")
            .traits(Traits { create_on_update: true, ..plain }),
        kind("Namespace", "namespaces", namespace::Namespace)
            .short("ns")
            .traits(Traits { cluster_scoped: true, returns_deleted: true, no_delete_collection: true, ..plain })
            .subresources(&[Finalize, Status])
            .selectable(&["status.phase"]),
        kind("Node", "nodes", node::Node)
            .short("no")
            .traits(Traits { cluster_scoped: true, ..plain })
            .subresources(&[Proxy, Status])
            .selectable(&["spec.unschedulable"]),
        kind("PersistentVolumeClaim", "persistentvolumeclaims", storage::claim::Claim)
            .short("pvc")
            .traits(echoed)
            .subresources(&[Status]),
        kind("PersistentVolume", "persistentvolumes", storage::volume::Volume)
            .short("pv")
            .traits(Traits { cluster_scoped: true, ..echoed })
            .subresources(&[Status]),
        pods(),
        kind("PodTemplate", "podtemplates", replication::PodTemplate).traits(Traits { generations: true, ..echoed }),
        kind("ReplicationController", "replicationcontrollers", replication::ReplicationController)
            .short("rc")
            .category("all")
            .traits(Traits { generations: true, orphans_by_default: true, ..plain })
            .subresources(&[Scale, Status])
            .selectable(&["status.replicas"]),
        kind("ResourceQuota", "resourcequotas", quota::ResourceQuota)
            .short("quota")
            .traits(echoed)
            .subresources(&[Status]),
        kind("Secret", "secrets", data::Secret).selectable(&["type"]),
        kind("ServiceAccount", "serviceaccounts", service_account::ServiceAccount)
            .short("sa")
            .traits(echoed)
            .subresources(&[Token]),
        kind("Service", "services", service::Service)
            .short("svc")
            .category("all")
            .traits(Traits { create_on_update: true, returns_deleted: true, ..plain })
            .subresources(&[Proxy, Status])
            .selectable(&["spec.clusterIP", "spec.type"]),
    ]
}

fn pods() -> Kind {
    kind("Pod", "pods", pod::Pod)
        .short("po")
        .category("all")
        .traits(Traits { generations: true, returns_deleted: true, ..Traits::default() })
        .subresources(&[Attach, Binding, EphemeralContainers, Eviction, Exec, Log, PortForward, Proxy, Resize, Status])
        .selectable(pod::SELECTABLE)
}

pub(crate) fn binding() -> Kind {
    struct PodBinding;
    impl Rules for PodBinding {
        fn validate(&self, binding: &At) {
            binding.get("target.kind").one_of(&["Node"]);
            binding.get("target.name").must(crate::check::names::subdomain);
        }
    }
    kind("Binding", "bindings", PodBinding).traits(Traits { review: true, ..Traits::default() })
}

/// Such as `PodExecOptions`.
pub(crate) fn connect_options(of: &Kind, deed: &str) -> Kind {
    struct Options;
    impl Rules for Options {}
    kind(&format!("{}{deed}Options", of.kind), &of.plural, Options)
}
