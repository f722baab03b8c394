//! The kernel's refusals.

use std::io;

use nix::errno::Errno;

/// What was being done, and why the kernel refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}{}", .detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default())]
pub struct Error {
    action: String,
    cause: io::Error,
    /// The kernel's own explanation, where it gives one.
    detail: Option<String>,
}

impl Error {
    pub(crate) fn new(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self { action: action.into(), cause: cause.into(), detail: None }
    }

    pub(crate) fn with_detail(self, detail: Option<String>) -> Self {
        Self { detail, ..self }
    }

    /// Whether the cause is that the process lacks the privilege.
    pub fn is_permission_denied(&self) -> bool {
        self.cause.kind() == io::ErrorKind::PermissionDenied
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.cause.raw_os_error() == Some(errno as i32)
    }
}

/// Treats one refusal as success, which makes a creation or a removal idempotent.
pub(crate) fn tolerate(errno: Errno, outcome: Result<(), Error>) -> Result<(), Error> {
    outcome.or_else(|error| if error.is(errno) { Ok(()) } else { Err(error) })
}
