//! The parts that answer on the API server's port, each behind a Service of its own.

use super::image::registry;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    pub namespace: &'static str,
    pub service: &'static str,
    pub port: u16,
    /// The Secret with its serving certificate.
    pub certificate: &'static str,
}

pub const REGISTRY: Site = Site {
    namespace: registry::NAMESPACE,
    service: registry::SERVICE,
    port: registry::PORT,
    certificate: registry::CERTIFICATE,
};

pub const TEMPLATE_BROKER: Site = Site {
    namespace: "openshift-template-service-broker",
    service: "apiserver",
    port: 443,
    certificate: "apiserver-serving-cert",
};

pub const CONSOLE: Site = Site {
    namespace: "openshift-web-console",
    service: "webconsole",
    port: 443,
    certificate: "webconsole-serving-cert",
};

impl Site {
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }

    /// Whether this is one of the names in its certificate.
    pub fn is_named(&self, name: &str) -> bool {
        service_named(name) == Some((self.namespace, self.service))
    }
}

/// The namespace and the name of the Service that a full host name stands for.
pub fn service_named(host: &str) -> Option<(&str, &str)> {
    let (name, namespace) =
        host.strip_suffix(".cluster.local").unwrap_or(host).strip_suffix(".svc")?.split_once('.')?;
    (!namespace.contains('.')).then_some((namespace, name))
}
