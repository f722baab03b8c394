//! The core group, `v1`.

mod claim;
mod data;
mod endpoints;
mod event;
mod namespace;
mod node;
pub mod pod;
mod service;
mod service_account;

use crate::Subresource::{Binding, Exec, Finalize, Log, Status, Token};
use crate::check::At;
use crate::{Kind, Rules, Traits};

pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new("", &format!("core/v1.{name}"), plural, rules)
}

pub(crate) fn kinds() -> Vec<Kind> {
    let plain = Traits::default();
    vec![
        kind("ConfigMap", "configmaps", data::ConfigMap).short("cm"),
        kind("Endpoints", "endpoints", endpoints::Endpoints)
            .short("ep")
            .traits(Traits { create_on_update: true, ..plain }),
        kind("Event", "events", event::Event)
            .short("ev")
            .traits(Traits { create_on_update: true, ..plain })
            .selectable(event::SELECTABLE),
        kind("Namespace", "namespaces", namespace::Namespace)
            .short("ns")
            .traits(Traits { cluster_scoped: true, returns_deleted: true, no_delete_collection: true, ..plain })
            .subresources(&[Finalize, Status])
            .selectable(&["status.phase"]),
        kind("Node", "nodes", node::Node)
            .short("no")
            .traits(Traits { cluster_scoped: true, ..plain })
            .subresources(&[Status])
            .selectable(&["spec.unschedulable"]),
        kind("Pod", "pods", pod::Pod)
            .short("po")
            .category("all")
            .traits(Traits { generations: true, returns_deleted: true, ..plain })
            .subresources(&[Binding, Exec, Log, Status])
            .selectable(pod::SELECTABLE),
        kind("Secret", "secrets", data::Secret).selectable(&["type"]),
        kind("ServiceAccount", "serviceaccounts", service_account::ServiceAccount)
            .short("sa")
            .traits(Traits { returns_deleted: true, ..plain })
            .subresources(&[Token]),
        kind("Service", "services", service::Service)
            .short("svc")
            .category("all")
            .traits(Traits { create_on_update: true, returns_deleted: true, ..plain })
            .subresources(&[Status])
            .selectable(&["spec.clusterIP", "spec.type"]),
    ]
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

pub(crate) fn exec_options() -> Kind {
    struct Options;
    impl Rules for Options {}
    kind("PodExecOptions", "pods", Options)
}
