//! `evenkeel down` and `evenkeel reset`. Neither needs the API, or a supervisor that is alive.

use std::time::Duration;

use anyhow::Result;
use evenkeel_supervisor::{Lock, remote};

use crate::data_dir::{DataDir, Found};
use crate::files;
use crate::storage::Storage;
use crate::{host, say};

/// For the supervisor to stop each of its processes.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn down(dir: &DataDir) -> Result<()> {
    match stop(dir)? {
        Some(_) => say(format_args!("Evenkeel and its containers are stopped. The data stays in {dir}.")),
        None => say(format_args!("There is no cluster in {dir}.")),
    }
    Ok(())
}

pub(crate) fn reset(dir: &DataDir) -> Result<()> {
    let Some(_lock) = stop(dir)? else {
        say(format_args!("There is no cluster in {dir}."));
        return Ok(());
    };
    let has_etcd = Storage::read(dir).is_ok_and(|it| it.is_some_and(|it| it.etcd.is_some()));
    dir.clear()?;
    // An empty directory may be a disk of its own, or lie in a folder that isn't ours. Either way the data is gone.
    let _ = std::fs::remove_dir(dir.path());
    match has_etcd {
        true => say(format_args!(
            "The server in {dir} is deleted. Its cluster stays in etcd, below /evenkeel/, for the other servers."
        )),
        false => say(format_args!("The cluster in {dir} is deleted.")),
    }
    Ok(())
}

/// Returns the lock, if there is a cluster.
fn stop(dir: &DataDir) -> Result<Option<Lock>> {
    let mut lock = None;
    if dir.inspect()? == Found::Cluster {
        remote::stop(dir.path())?;
        lock = Some(Lock::wait(dir.path(), LOCK_PATIENCE)?);
        files::remove(&dir.kubeconfig())?;
    }
    // Even with no cluster: a directory that was deleted by hand may have left its network behind.
    stop_workloads(dir)?;
    Ok(lock)
}

/// Removes the containers, with their mounts and cgroups, and the network if it is this cluster's.
pub(crate) fn stop_workloads(dir: &DataDir) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(evenkeel_node::shut_down(&dir.node()))?;
    if host::owns_network(dir)? {
        evenkeel_network::clean_up()?;
    }
    Ok(())
}
