use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tokio::sync::Mutex;

use crate::cgroup::Cgroup;
use crate::container::{Container, blocking};
use crate::error::{Context, Error, Result};
use crate::folder::{self, Folder, entries};
use crate::protocol;
use crate::spawner::{self, Spawner};
use crate::spec::{Record, Spec};

const CONTAINERS: &str = "containers";
/// Holds the name of the runtime's top cgroup, which is random because several runtimes may share a machine.
const CGROUP_NAME: &str = "cgroup.json";

/// The containers of one state folder. Only one process may have it open at a time.
#[derive(Debug)]
pub struct Runtime {
    containers: PathBuf,
    cgroup: Cgroup,
    spawner: Mutex<Spawner>,
}

impl Runtime {
    /// Opens or creates the folder. The calling program's `main` must begin with [`shim_main`](crate::shim_main).
    pub fn open(dir: &Path) -> Result<Self> {
        let containers = std::path::absolute(dir.join(CONTAINERS)).at("find", dir)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&containers).at("create", &containers)?;
        let folder = Folder(dir.to_owned());
        // A power cut can leave the file empty, but then the cgroups are gone too.
        let cgroup = Cgroup(match folder.read(CGROUP_NAME) {
            Ok(name) => name,
            Err(_) => {
                let name = format!("evenkeel-{:012x}", random()? >> 80);
                folder.write(CGROUP_NAME, &name)?;
                name.into()
            }
        });
        let spawner = Mutex::new(Spawner::start(&containers, &cgroup)?);
        Ok(Self { containers, cgroup, spawner })
    }

    /// Adopts what earlier processes left: every container, running or not, that hasn't been removed. Call it
    /// before starting any.
    pub fn adopt(&self) -> Result<Vec<Container>> {
        adopt(&self.containers, &self.cgroup)
    }

    /// Sets a container's start in motion. [`Container::state`] tells how that went.
    pub async fn start(&self, spec: Spec, record: Record) -> Result<Container> {
        let folder = Folder(self.containers.join(format!("{:032x}", random()?)));
        let container = Container::new(folder.clone(), &self.cgroup, record.clone());
        // The socket is bound here, so from this moment "nobody listens" can only mean that the shim is gone.
        let prepared = blocking(move || {
            fs::create_dir(&folder.0).at("create", &folder.0)?;
            folder.write(folder::SPEC, &spec)?;
            let listener = folder.with_short_path(folder::SOCKET, protocol::listen).at("listen in", &folder.0)?;
            folder.write(folder::RECORD, &record)?;
            Ok(listener)
        });
        let spawned = async { self.spawn(container.id(), prepared.await?.as_fd()).await };
        if let Err(error) = spawned.await {
            container.remove().await?;
            return Err(error);
        }
        Ok(container)
    }

    async fn spawn(&self, id: &str, listener: BorrowedFd<'_>) -> Result<()> {
        let mut spawner = self.spawner.lock().await;
        if spawner.spawn(id, listener).await.is_ok() {
            return Ok(());
        }
        *spawner = Spawner::start(&self.containers, &self.cgroup)?;
        spawner.spawn(id, listener).await
    }

    /// Removes a [`Record::group`] whose containers have ended.
    pub fn remove_group(&self, name: &str) -> Result<()> {
        self.cgroup.child(name).destroy()
    }

    /// Has `stop` stop every container of the folder, then removes all shims and cgroups, and so kills what it left.
    /// Logs and exits stay.
    pub async fn shut_down(dir: &Path, stop: impl AsyncFnOnce(Vec<Container>)) -> Result<()> {
        let Ok(cgroup) = Folder(dir.to_owned()).read(CGROUP_NAME).map(Cgroup) else { return Ok(()) };
        if !spawner::wait_until_gone(&dir.join(CONTAINERS)).await {
            tracing::warn!("the shims' spawner did not end, and is killed through its cgroup");
        }
        let containers = adopt(&dir.join(CONTAINERS), &cgroup)?;
        containers.iter().for_each(Container::mark_shut_down);
        stop(containers).await;
        blocking(move || cgroup.destroy()).await
    }
}

fn adopt(containers: &Path, cgroup: &Cgroup) -> Result<Vec<Container>> {
    let mut found = Vec::new();
    for folder in entries(containers)?.into_iter().map(Folder) {
        match folder.read(folder::RECORD) {
            Ok(record) => found.push(Container::new(folder, cgroup, record)),
            // A file that can't be opened just now may belong to a container in perfect health.
            Err(Error::Path { action, path, source })
                if source.raw_os_error().is_some_and(|code| code != libc::ENOENT) =>
            {
                return Err(Error::Path { action, path, source });
            }
            Err(_) => {
                cgroup.child(folder.id()).destroy()?;
                crate::remove_tree(&folder.0).at("remove", &folder.0)?;
            }
        }
    }
    Ok(found)
}

fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes)).at("read", "/dev/urandom")?;
    Ok(u128::from_ne_bytes(bytes))
}
