//! Why a pod or container can't start. Statuses and events both render this one value.

use std::sync::Arc;

use ipnet::Ipv4Net;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the pod asks for {}, which this version of Evenkeel does not support", .0.join(", "))]
    Unsupported(Vec<String>),
    #[error("{kind} {name:?} not found")]
    MissingObject { kind: &'static str, name: String },
    #[error("couldn't find key {key} in {kind} {name:?}")]
    MissingKey { kind: &'static str, name: String, key: String },
    #[error("{kind} {name:?} could not be read from the API in time")]
    Unreadable { kind: &'static str, name: String },
    #[error("cannot read {kind} {name:?}: {cause}")]
    Request { kind: &'static str, name: String, cause: Arc<evenkeel_cluster::Error> },
    #[error(transparent)]
    Unusable(crate::volumes::host::Unusable),
    #[error("{what} {value:?} is not valid")]
    Invalid { what: &'static str, value: String },
    #[error("{0} is too large")]
    TooLarge(&'static str),
    #[error("container has runAsNonRoot and {0}")]
    MayBeRoot(RootReason),
    #[error("neither the container nor its image names a command")]
    NoCommand,
    #[error("cannot get a token for service account {account:?}: {cause}")]
    Token { account: String, cause: Arc<evenkeel_cluster::Error> },
    #[error("MountVolume.SetUp failed for volume {name:?} : {cause}")]
    Volume { name: String, cause: Box<Fault> },
    #[error("cannot load the seccomp profile {name:?}: {cause}")]
    Seccomp { name: String, cause: Arc<crate::Error> },
    #[error("the target container {0:?} is not running")]
    NoTarget(String),
    #[error("the pod's pause process did not start: {0}")]
    Pause(String),
    #[error("RuntimeClass {class:?} names the handler {handler:?}, but this node has only its own, as runc or crun")]
    Handler { class: String, handler: String },
    #[error("the node has no IPv4 range in spec.podCIDR yet")]
    NoRange,
    #[error("the pod is kept off the network: {0}")]
    Shut(evenkeel_cluster::Shut),
    #[error("every address in {0} is taken")]
    RangeFull(Ipv4Net),
    #[error("{image:?} is not an image name: {cause}")]
    ImageName { image: String, cause: evenkeel_images::ReferenceError },
    #[error("Container image {0:?} is not present with pull policy of Never")]
    NeverPull(String),
    #[error("failed to pull image {image:?}:{}", lines(.cause))]
    Pull { image: String, cause: Arc<evenkeel_images::Error> },
    #[error(transparent)]
    Machine(Arc<crate::Error>),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RootReason {
    #[error("its runAsUser is 0")]
    Asked,
    #[error("image will run as root")]
    Image,
    #[error("image has non-numeric user ({0}), cannot verify user is non-root")]
    Named(String),
}

/// One place's cause follows on the same line. Several have a line each.
pub(crate) fn lines(cause: &evenkeel_images::Error) -> String {
    let text = cause.to_string();
    format!("{}{text}", if text.contains('\n') { '\n' } else { ' ' })
}

impl<E: Into<crate::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Machine(Arc::new(error.into()))
    }
}

impl Fault {
    pub(crate) fn invalid(what: &'static str, value: impl ToString) -> Self {
        Self::Invalid { what, value: value.to_string() }
    }

    /// The reason of a container that waits because of this.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::ImageName { .. } => "InvalidImageName",
            Self::NeverPull(_) => "ErrImageNeverPull",
            Self::Pull { .. } => "ErrImagePull",
            Self::Volume { .. } | Self::NoRange | Self::RangeFull(_) | Self::Shut(_) => "ContainerCreating",
            Self::Machine(_) | Self::NoCommand | Self::Seccomp { .. } | Self::NoTarget(_) | Self::Pause(_) => {
                "CreateContainerError"
            }
            _ => "CreateContainerConfigError",
        }
    }

    /// Whether a change to a ConfigMap or Secret could cure it.
    pub(crate) fn awaits_object(&self) -> bool {
        matches!(self, Self::MissingObject { .. } | Self::MissingKey { .. })
    }
}
