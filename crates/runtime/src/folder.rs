//! A container's folder: the only state that a shim and the runtime share.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Result};

/// The [`Spec`](crate::Spec), for the shim.
pub(crate) const SPEC: &str = "spec.json";
/// The [`Record`](crate::Record). Written last: a folder without one is debris.
pub(crate) const RECORD: &str = "record.json";
/// When the process started.
pub(crate) const STARTED: &str = "started.json";
/// The [`Exit`](crate::Exit).
pub(crate) const EXIT: &str = "exit.json";
/// Present if the container was stopped because the whole runtime was.
pub(crate) const SHUT_DOWN: &str = "shut-down";
pub(crate) const SOCKET: &str = "shim.sock";

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn id(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub(crate) fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.join(name);
        serde_json::from_slice(&fs::read(&path).at("read", &path)?).at("parse", &path)
    }

    /// Replaces the file in one step, so that a reader never sees half of it.
    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.join(name), self.join(format!("{name}.new")));
        fs::write(&draft, serde_json::to_vec(value).at("encode", &path)?).at("write", &draft)?;
        fs::rename(&draft, &path).at("write", &path)
    }

    /// Calls `act` with a path to `name` that fits a socket address, however deep the folder is.
    pub(crate) fn with_short_path<T>(&self, name: &str, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        act(Path::new(&format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())))
    }
}

/// Treats "it isn't there" as success, for removals.
pub(crate) fn or_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The paths in a folder; none if it doesn't exist.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()).at("list", folder),
    }
}
