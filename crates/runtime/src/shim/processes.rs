//! Process namespaces that containers share.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::Value;

use super::launch;
use crate::error::{Context, Error, Result};
use crate::folder::Folder;
use crate::spec::{Processes, Spec};
use crate::sys;

/// Opens the namespace that the container in `folder` is to join, if any.
pub(super) fn namespace(folder: &Folder, processes: &Processes) -> Result<Option<File>> {
    match processes {
        Processes::Own => Ok(None),
        Processes::Machine => File::open(Spec::machine_namespace("pid")).map(Some).to("open the machine's namespace"),
        Processes::Of(id) => of_container(&Folder(folder.0.with_file_name(id))).map(Some).ok_or(Error::NoTarget),
    }
}

fn of_container(folder: &Folder) -> Option<File> {
    let state: Value = Folder(folder.join(launch::STATE).join(folder.id())).read("state.json").ok()?;
    let process = Path::new("/proc").join(state["pid"].as_u64()?.to_string());
    let namespace = File::open(process.join("ns/pid")).ok()?;
    // The container may have ended, and its number gone to any process of the machine.
    fs::read_to_string(process.join("cgroup")).ok()?.contains(folder.id()).then_some(namespace)
}

/// Replaces the command line that this process's children inherit: a pause process runs no new program, and would show
/// the spawner's to everybody in its namespace.
pub(super) fn take_pause_name() -> Result<()> {
    const ARGUMENTS_FIELD: usize = 48;
    let facts = fs::read_to_string("/proc/self/stat").to("find the command line")?;
    let mut bounds = facts.split(' ').skip(ARGUMENTS_FIELD - 1).map_while(|field| field.parse::<u64>().ok());
    let (start, end) = bounds.next().zip(bounds.next()).ok_or(nix::Error::EINVAL).to("find the command line")?;
    let line: Vec<u8> = b"/pause".iter().copied().chain(std::iter::repeat(0)).zip(start..end).map(|it| it.0).collect();
    let memory = File::options().write(true).open("/proc/self/mem");
    memory.and_then(|memory| memory.write_all_at(&line, start)).to("replace the command line")
}

/// Lets the kernel reap the namespace's orphans until SIGKILL, the only signal that reaches a first process that has no
/// handler.
pub(super) fn pause() -> io::Result<Infallible> {
    sys::reap_automatically(true);
    nix::sys::prctl::set_name(c"pause")?;
    loop {
        nix::unistd::pause();
    }
}
