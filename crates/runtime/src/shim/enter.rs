//! The helper that runs one command inside a container.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::poll::PollTimeout;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use super::serve::{child_signals, readable};
use super::stdio::Stdio;
use super::{launch, oci};
use crate::error::{Context, Error, Result};
use crate::exec::ExecOptions;
use crate::folder::{self, Folder};
use crate::protocol::{self, Reply};
use crate::spec::Spec;
use crate::sys;

pub(super) fn run(folder: &Folder, options: &ExecOptions, client: BorrowedFd) {
    let reply =
        supervise(folder, options, client).map_or_else(|error| Reply::Failed(error.to_string()), Reply::Finished);
    let _ = protocol::send(client, &reply, &[]);
}

fn supervise(folder: &Folder, options: &ExecOptions, client: BorrowedFd) -> Result<i32> {
    let children = child_signals()?;
    // libcontainer leaves sockets behind for every exec, so each gets a folder that can be deleted whole.
    let scratch = Folder(folder.join(format!("exec-{}", std::process::id())));
    let started = start(folder, &scratch, options);
    let _ = fs::remove_dir_all(&scratch.0);
    let (process, fds) = started?;
    let _ = protocol::send(client, &Reply::Entered, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    drop(fds);

    let mut client = Some(client);
    loop {
        let _ = children.read_signal();
        if let Some((_, code)) = std::iter::from_fn(sys::reap).find(|(pid, _)| *pid == process) {
            return Ok(code);
        }
        if readable([children.as_fd()].into_iter().chain(client), PollTimeout::NONE).get(1) == Some(&true) {
            let _ = killpg(process, Signal::SIGKILL);
            client = None;
        }
    }
}

fn start(folder: &Folder, scratch: &Folder, options: &ExecOptions) -> Result<(Pid, Vec<OwnedFd>)> {
    let spec: Spec = folder.read(folder::SPEC)?;
    let state = Path::new(launch::STATE).join(folder.id());
    fs::create_dir_all(scratch.join(&state)).at("create", &scratch.0)?;
    let state = state.join("state.json");
    fs::copy(folder.join(&state), scratch.join(&state)).at("copy", &state)?;

    // Starting from the container's own process keeps its user and capabilities. libcontainer's default is root.
    let mut config: Value = folder.read(oci::CONFIG)?;
    let process = config.get_mut("process").ok_or(Error::Protocol)?;
    let uid = process["user"]["uid"].as_u64().and_then(|uid| uid.try_into().ok()).ok_or(Error::Protocol)?;
    oci::set_command(process, &options.command, options.terminal);
    scratch.write("process.json", process)?;
    super::adjust_oom_score(spec.limits.oom_score_adjust);

    let builder = launch::builder(folder, scratch, &spec)?;
    let (stdio, builder) = Stdio::connect(builder, scratch, options.terminal, options.stdin, uid)?;
    let tenant = builder.as_tenant().with_process(Some(scratch.join("process.json"))).with_detach(true);
    let process = tenant.build().map_err(Box::new)?;
    Ok((Pid::from_raw(process.as_raw()), stdio.into_ends()?))
}
