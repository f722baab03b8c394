//! What makes each kind differ: its names, defaults, validation, columns and subresources.
//!
//! A kind is a row, [`Kind`], and a few pure functions, [`Rules`]. The API server runs them in one fixed order for
//! every kind. Objects are JSON values in [canonical form](evenkeel_schema::conform), so an empty optional field is
//! always absent, and a struct that is held by value is always there.

pub mod admission;
pub mod apiextensions;
pub mod apiregistration;
mod apps;
mod authentication;
mod authorization;
mod autoscaling;
pub mod batch;
pub mod certificates;
pub mod check;
mod coordination;
pub mod core;
pub mod custom;
mod defaults;
pub mod devices;
mod discovery;
mod events;
mod flow_control;
pub mod json;
mod kind;
pub mod meta;
pub mod metrics;
pub mod networking;
pub mod node;
pub mod object;
pub mod openshift;
pub mod pod_security;
pub mod policy;
pub mod rbac;
mod rules;
pub mod scheduling;
pub mod selector;
pub mod service_catalog;
pub mod storage;
mod subresource;
pub mod table;
mod webhook;

pub use kind::{Conversion, Kind, Nulls, Traits};
pub use rules::{Context, Rules};
pub use subresource::Subresource;

/// Every built-in kind, in the order in which discovery prefers their groups.
pub fn built_in() -> Vec<Kind> {
    let groups = [
        core::kinds(),
        apiregistration::kinds(),
        apps::kinds(),
        events::kinds(),
        authentication::kinds(),
        authorization::kinds(),
        autoscaling::kinds(),
        batch::kinds(),
        certificates::kinds(),
        networking::kinds(),
        policy::kinds(),
        rbac::kinds(),
        storage::kinds(),
        admission::kinds(),
        apiextensions::kinds(),
        scheduling::kinds(),
        coordination::kinds(),
        node::kinds(),
        discovery::kinds(),
        flow_control::kinds(),
        metrics::kinds(),
        openshift::kinds(),
        service_catalog::kinds(),
    ];
    groups.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests;
