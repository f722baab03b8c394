//! Volumes that are a path on the machine: `hostPath`, and claims. In the pod's folder each is a link to that path, so
//! that removing the pod can't touch the data.

use std::fs::{self, File, FileType};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use evenkeel_cluster::{Key, Typed};
use evenkeel_placement::volumes::{self, ClaimUse};
use k8s_openapi::api::core::v1::{Container, HostPathVolumeSource, PersistentVolume, PersistentVolumeClaim, Volume};
use tokio::task::spawn_blocking;

use super::ownership;
use crate::Error;
use crate::fault::Fault;
use crate::layout::create_folder;
use crate::pod::{PodExt, Scope};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("hostPath type check failed: {} is not a {what}", path.display())]
    Type { path: PathBuf, what: &'static str },
    #[error(
        "the volume's folder {} is missing. Put its data back, or make an empty folder there to start afresh", .0.display()
    )]
    Vanished(PathBuf),
    #[error("persistentvolumeclaim {0:?} is not bound")]
    Unbound(String),
    #[error("persistentvolumeclaim {0:?} was not created for this pod")]
    Foreign(String),
    #[error("persistentvolume {0:?} belongs to another claim")]
    Taken(String),
    #[error("persistentvolume {0:?} is on another node")]
    Elsewhere(String),
    #[error(
        "persistentvolume {0:?} is of a kind that Evenkeel can't mount: only local folders and hostPath, with no mountOptions"
    )]
    Kind(String),
}

pub(crate) fn is_on_host(volume: &Volume) -> bool {
    volume.host_path.is_some() || volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
}

/// Checks a container's volumes before each of its starts: one may have vanished since the pod was set up.
pub(crate) async fn check(scope: &Scope, spec: &Container) -> Result<(), Fault> {
    let is_used = |volume: &Volume| spec.volume_mounts.iter().flatten().any(|mount| mount.name == volume.name);
    for volume in scope.pod.spec().volumes.iter().flatten().filter(|volume| is_on_host(volume) && is_used(volume)) {
        let named = |cause| Fault::Volume { name: volume.name.clone(), cause: Box::new(cause) };
        Box::pin(link(scope, volume, &super::folder(&scope.folders(), volume))).await.map_err(named)?;
    }
    Ok(())
}

/// For all that touches a volume's path, which may be on a network share that hangs.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    spawn_blocking(work).await?
}

/// Makes `link` lead to the volume. One that exists is left alone, so a pod comes back without the API's help.
pub(super) async fn link(scope: &Scope, volume: &Volume, link: &Path) -> Result<(), Fault> {
    let own = link.to_owned();
    if aside(move || Ok(own.exists())).await? {
        return Ok(());
    }
    let path = match (volume.host_path.clone(), volumes::claim_of(&scope.pod, volume)) {
        (Some(source), _) => aside(move || host_path(&source)).await?,
        (None, Some(claim)) => claimed(scope, claim, super::is_writable(volume)).await?,
        (None, None) => return Ok(()),
    };
    // Its target may have vanished and come back, and another container may be starting with it.
    if fs::read_link(link).is_ok_and(|target| target == path) {
        return Ok(());
    }
    link.parent().map(fs::create_dir_all).transpose().map_err(Error::file("create", link))?;
    let _ = fs::remove_file(link);
    Ok(symlink(path, link).map_err(Error::file("create", link))?)
}

async fn claimed(scope: &Scope, used: ClaimUse, is_writable: bool) -> Result<PathBuf, Fault> {
    let (context, pod) = (&scope.context, &scope.pod);
    let key = Key::new(Key::of(&pod.metadata).namespace, &used.name);
    let claim: PersistentVolumeClaim = read(scope, "persistentvolumeclaim", &key).await?;
    if used.is_ephemeral && !volumes::belongs_to(&claim, pod) {
        return Err(Fault::Unusable(Unusable::Foreign(used.name)));
    }
    let is_bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let name = volumes::volume_of(&claim).filter(|_| is_bound).ok_or(Fault::Unusable(Unusable::Unbound(used.name)))?;
    let volume: PersistentVolume = read(scope, "persistentvolume", &Key::global(name)).await?;
    let node = context.node().await.get(&Key::global(&context.config.name));
    let spec = volume.spec.clone().unwrap_or_default();
    let refuse = |why: fn(String) -> Unusable| Err(Fault::Unusable(why(name.into())));
    let path = match (volumes::local_folder(&volume), spec.local, spec.host_path) {
        _ if !volumes::is_reserved_for(&volume, &claim) => return refuse(Unusable::Taken),
        _ if node.is_some_and(|node| !volumes::reaches(&node, &volume)) => return refuse(Unusable::Elsewhere),
        _ if spec.mount_options.is_some() || spec.volume_mode.as_deref() == Some("Block") => {
            return refuse(Unusable::Kind);
        }
        (Some(folder), ..) => {
            let local = context.layout.volume(folder);
            aside(|| local.open()).await?
        }
        (_, Some(local), _) => aside(|| expect(local.path.into(), "directory", FileType::is_dir)).await?,
        // As upstream, `fsGroup` leaves the machine's own files alone.
        (_, _, Some(source)) => return aside(move || host_path(&source)).await,
        _ => return refuse(Unusable::Kind),
    };
    let Some(group) = pod.fs_group().filter(|_| is_writable) else { return Ok(path) };
    let policy = pod.spec().security_context.as_ref().and_then(|it| it.fs_group_change_policy.as_deref());
    let only_if_top_differs = policy == Some("OnRootMismatch");
    let handing_over = move || {
        ownership::hand_over(&path, group, only_if_top_differs).map_err(Error::file("hand over", &path)).map(|()| path)
    };
    Ok(spawn_blocking(handing_over).await??)
}

async fn read<K: Typed>(scope: &Scope, kind: &'static str, key: &Key) -> Result<K, Fault> {
    let failed = |cause| Fault::Request { kind, name: key.name.clone(), cause: std::sync::Arc::new(cause) };
    let found = scope.context.cluster.api::<K>().get(key).await.map_err(failed)?;
    found.ok_or_else(|| Fault::MissingObject { kind, name: key.name.clone() })?.decode().map_err(failed)
}

fn host_path(source: &HostPathVolumeSource) -> Result<PathBuf, Fault> {
    let (path, sort) = (PathBuf::from(&source.path), source.type_.as_deref().unwrap_or_default());
    match sort {
        "" | "DirectoryOrCreate" if !path.exists() => create_folder(&path, 0o755)?,
        "FileOrCreate" if !path.exists() => {
            File::options().append(true).create(true).mode(0o644).open(&path).map_err(Error::file("create", &path))?;
        }
        _ => {}
    }
    match sort {
        "Directory" | "DirectoryOrCreate" => expect(path, "directory", FileType::is_dir),
        "File" | "FileOrCreate" => expect(path, "file", FileType::is_file),
        "Socket" => expect(path, "socket file", FileType::is_socket),
        "CharDevice" => expect(path, "character device", FileType::is_char_device),
        "BlockDevice" => expect(path, "block device", FileType::is_block_device),
        _ => Ok(path),
    }
}

fn expect(path: PathBuf, what: &'static str, is_right: fn(&FileType) -> bool) -> Result<PathBuf, Fault> {
    match path.metadata().is_ok_and(|found| is_right(&found.file_type())) {
        true => Ok(path),
        false => Err(Fault::Unusable(Unusable::Type { path, what })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_path_must_be_what_its_type_says() {
        let scratch = tempfile::tempdir().unwrap();
        for (name, sort, is_accepted) in [
            ("folder", "Directory", false),
            ("folder", "DirectoryOrCreate", true),
            ("folder", "Directory", true),
            ("folder", "FileOrCreate", false),
            ("absent/file", "FileOrCreate", false),
            ("file", "FileOrCreate", true),
            ("file", "Socket", false),
            ("file", "", true),
            ("/dev/null", "CharDevice", true),
        ] {
            let source = HostPathVolumeSource {
                path: scratch.path().join(name).display().to_string(),
                type_: Some(sort.into()),
            };
            assert_eq!(host_path(&source).is_ok(), is_accepted, "{name} as {sort}");
        }
    }
}
