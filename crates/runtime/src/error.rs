use std::io;
use std::path::{Path, PathBuf};

/// Why an operation on a container failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Path { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
    #[error("the container is not running")]
    NotRunning,
    #[error("the container's output was cut off, since the client took none for too long or the shim has gone")]
    Detached,
    #[error("the container's shim did not answer as protocol version {} demands", crate::protocol::VERSION)]
    Protocol,
    /// The shim's own account of what went wrong.
    #[error("{0}")]
    Refused(String),
    #[error("the image's {file} has no entry named {name:?}")]
    UnknownAccount { file: &'static str, name: String },
    #[error("no user can have the number {0}")]
    UnusableUser(String),
    #[error("{0:?} is not a capability")]
    UnknownCapability(String),
    #[error("the subPath {0:?} leads outside its volume")]
    SubPathEscapes(PathBuf),
    #[error("{} is not on a shared mount, so mounts can't propagate: run `mount --make-rshared` on it", .0.display())]
    NotShared(PathBuf),
    #[error("the container whose processes it was to see is not running")]
    NoTarget,
    #[error("the container uses {used} bytes of memory, which is more than the new limit of {limit}")]
    MemoryInUse { used: i64, limit: i64 },
    #[error("the seccomp profile is not valid: {0}")]
    SeccompProfile(#[from] crate::shim::ProfileError),
    #[error("apparmor_parser refused the default AppArmor profile: {0}")]
    AppArmor(String),
    #[error("cannot compile the seccomp filter: {0}")]
    Seccomp(#[from] seccompiler::BackendError),
    #[error("{}", innermost(.0))]
    Launch(#[from] Box<libcontainer::error::LibcontainerError>),
}

/// libcontainer wraps a cause in several layers that only name its own stages.
fn innermost(error: &libcontainer::error::LibcontainerError) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let text = cause.to_string();
    let text = text.rsplit_once("exec process failed with error ").map_or(&*text, |(_, cause)| cause);
    text.trim_start_matches("error in executing process : ").to_owned()
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Says what was being done when a system call failed.
pub(crate) trait Context<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Path { action, path: path.as_ref().to_owned(), source: source.into() })
    }

    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|source| Error::System { action, source: source.into() })
    }
}
