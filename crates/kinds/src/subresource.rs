//! What can follow an object's name in a path.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subresource {
    Approval,
    Attach,
    Binding,
    /// A Build's `clone`.
    Duplicate,
    EphemeralContainers,
    Eviction,
    Exec,
    Finalize,
    Instantiate,
    InstantiateBinary,
    Layers,
    Log,
    PortForward,
    Proxy,
    Resize,
    Rollback,
    Scale,
    Status,
    Token,
    Webhooks,
}

impl Subresource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Attach => "attach",
            Self::Binding => "binding",
            Self::Duplicate => "clone",
            Self::EphemeralContainers => "ephemeralcontainers",
            Self::Eviction => "eviction",
            Self::Exec => "exec",
            Self::Finalize => "finalize",
            Self::Instantiate => "instantiate",
            Self::InstantiateBinary => "instantiatebinary",
            Self::Layers => "layers",
            Self::Log => "log",
            Self::PortForward => "portforward",
            Self::Proxy => "proxy",
            Self::Resize => "resize",
            Self::Rollback => "rollback",
            Self::Scale => "scale",
            Self::Status => "status",
            Self::Token => "token",
            Self::Webhooks => "webhooks",
        }
    }

    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Approval => &["get", "patch", "update"],
            Self::Binding | Self::Token => &["create"],
            Self::EphemeralContainers | Self::Resize => &["get", "patch", "update"],
            Self::Eviction | Self::Instantiate | Self::Rollback => &["create"],
            Self::Duplicate | Self::InstantiateBinary | Self::Webhooks => &["create"],
            Self::Attach | Self::Exec | Self::PortForward => &["create", "get"],
            Self::Proxy => &["create", "delete", "get", "patch", "update"],
            Self::Finalize => &["update"],
            Self::Layers | Self::Log => &["get"],
            Self::Scale | Self::Status => &["get", "patch", "update"],
        }
    }
}
