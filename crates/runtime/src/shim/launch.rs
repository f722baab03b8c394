//! Starts a container's process from a short-lived child of the shim.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libcontainer::container::builder::ContainerBuilder;
use libcontainer::syscall::syscall::SyscallType;
use nix::poll::PollTimeout;
use nix::unistd::Pid;

use super::executor::Executor;
use super::serve::readable;
use super::stdio::Stdio;
use super::{account, oci, processes, rootfs};
use crate::cgroup::Cgroup;
use crate::error::{Context, Error, Result};
use crate::folder::{self, Folder};
use crate::spec::Spec;
use crate::{protocol, sys};

/// libcontainer's own folder, below the container's.
pub(super) const STATE: &str = "state";
const TIMEOUT_MILLIS: u16 = 60_000;

/// Returns the container's process, by then a child of the caller, and our ends of its standard streams.
pub(super) fn launch(folder: &Folder, cgroup: &Cgroup) -> Result<(Pid, Vec<OwnedFd>)> {
    let (ours, theirs) = protocol::pair().to("create a socket")?;
    let report = || {
        let (outcome, fds) = match start(folder, cgroup) {
            Ok((pid, fds)) => (Ok(pid), fds),
            Err(error) => (Err(error.to_string()), Vec::new()),
        };
        let _ = protocol::send(&theirs, &outcome, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    };
    let launcher = sys::fork(&[theirs.as_fd()], report).to("fork")?;
    drop(theirs);
    if readable([ours.as_fd()], PollTimeout::from(TIMEOUT_MILLIS)) != [true] {
        let _ = sys::kill(launcher, libc::SIGKILL);
        return Err(nix::Error::ETIMEDOUT).to("start the container");
    }
    let (outcome, fds) =
        protocol::receive::<Result<i32, String>>(&ours).to("hear the launcher")?.ok_or(Error::Protocol)?;
    Ok((Pid::from_raw(outcome.map_err(Error::Refused)?), fds))
}

fn start(folder: &Folder, cgroup: &Cgroup) -> Result<(i32, Vec<OwnedFd>)> {
    let mut spec: Spec = folder.read(folder::SPEC)?;
    let root = rootfs::assemble(folder, &mut spec)?;
    let (passwd, group) =
        rootfs::within(&root, || (rootfs::read_table("/etc/passwd"), rootfs::read_table("/etc/group")))?;
    let account = account::resolve(&spec.user, &passwd, &group)?;
    rootfs::within(&root, || account.enrol(Path::new("/etc/passwd"), &spec.env))?.to("add the user to /etc/passwd")?;
    cgroup.create(&spec)?;
    let joined = processes::namespace(folder, &spec.processes)?;
    folder.write(oci::CONFIG, &oci::config(&spec, &account, &root, cgroup, joined.as_ref())?)?;
    if spec.pause {
        processes::take_pause_name()?;
    }
    super::adjust_oom_score(spec.limits.oom_score_adjust);

    let (stdio, builder) =
        Stdio::connect(builder(folder, folder, &spec)?, folder, spec.terminal, spec.stdin, account.uid)?;
    let mut container = builder.as_init(&folder.0).with_systemd(false).build().map_err(Box::new)?;
    let fds = stdio.into_ends()?;
    container.start().map_err(Box::new)?;
    Ok((container.pid().ok_or(Error::NotRunning)?.as_raw(), fds))
}

/// A builder for a process of `container`, with libcontainer's state kept below `scratch`.
pub(super) fn builder(container: &Folder, scratch: &Folder, spec: &Spec) -> Result<ContainerBuilder> {
    let state = scratch.join(STATE);
    std::fs::create_dir_all(&state).at("create", &state)?;
    let builder = ContainerBuilder::new(container.id().to_owned(), SyscallType::default());
    Ok(builder.with_executor(Executor::new(spec)?).with_root_path(state).map_err(Box::new)?)
}
