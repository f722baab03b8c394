use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Each prints as one line that needs no more context.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is in use: Evenkeel is already running there, as process {pid}", dir.display())]
    Running { dir: PathBuf, pid: u32 },
    #[error("{} is locked by another process", .0.display())]
    Locked(PathBuf),
    #[error("port {} is already in use ({protocol} on {})", address.port(), address.ip())]
    PortInUse { protocol: &'static str, address: SocketAddr },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("the {process} process could not start: {cause}")]
    Start { process: String, cause: String },
    #[error("the {process} process was not ready within {waited:?}")]
    Slow { process: String, waited: Duration },
    #[error("this process has no supervisor: it is started by `evenkeel up`")]
    Orphan,
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
}

pub(crate) trait Context<T> {
    /// Names what was being done.
    fn to(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }
}
