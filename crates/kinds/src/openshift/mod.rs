//! The groups that OpenShift adds to Kubernetes.

pub mod authorization;
pub mod build;
pub mod config;
pub mod connectivity;
pub mod console;
pub mod deployment_config;
pub mod hosted;
pub mod image;
pub mod machine;
pub mod node_selector;
pub mod oauth;
pub mod operator;
pub mod project;
pub mod providers;
pub mod registries;
pub mod route;
pub mod router;
pub mod scope;
pub mod security;
pub mod service_ca;
pub mod template;
pub mod user;

use crate::Kind;

/// The version of OpenShift whose API is served.
pub const VERSION: &str = "4.21.0";

/// A cluster's version. Programs compare it with OpenShift's, and they disregard what follows a plus.
pub fn version_with(evenkeel: &str) -> String {
    format!("{VERSION}+evenkeel.{}", evenkeel.replace('+', "."))
}

/// `config` is last, so that a bare `projects` or `ingresses` means the everyday kind of that name.
pub(crate) fn kinds() -> Vec<Kind> {
    let groups = [
        deployment_config::kinds(),
        authorization::kinds(),
        build::kinds(),
        image::kinds(),
        machine::kinds(),
        oauth::kinds(),
        project::kinds(),
        route::kinds(),
        security::kinds(),
        template::kinds(),
        user::kinds(),
        connectivity::kinds(),
        config::kinds(),
        operator::kinds(),
        registries::kinds(),
    ];
    groups.into_iter().flatten().collect()
}
