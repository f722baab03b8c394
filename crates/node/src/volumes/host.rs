//! Volumes that are a path on the machine: `hostPath`, and claims. In the pod's folder each is a link to that path, so
//! that removing the pod can't touch the data.

use std::fs::{self, File, FileType};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use evenkeel_cluster::{Key, Typed};
use evenkeel_placement::volumes::{self, ClaimUse};
use k8s_openapi::api::core::v1::{HostPathVolumeSource, PersistentVolume, PersistentVolumeClaim, Volume};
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

/// Makes `link` lead to the volume. One that exists is left alone, so a pod comes back without the API's help.
pub(super) async fn link(scope: &Scope, volume: &Volume, link: &Path) -> Result<(), Fault> {
    if link.exists() {
        return Ok(());
    }
    let path = match (&volume.host_path, volumes::claim_of(&scope.pod, volume)) {
        (Some(source), _) => host_path(source)?,
        (None, Some(claim)) => claimed(scope, claim, super::is_writable(volume)).await?,
        (None, None) => return Ok(()),
    };
    link.parent().map(fs::create_dir_all).transpose().map_err(Error::file("create", link))?;
    // Its target may have vanished and come back.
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
        (Some(folder), ..) => open_to_all(context.layout.volume(folder))?,
        (_, Some(local), _) => expect(local.path.into(), "directory", FileType::is_dir)?,
        // As upstream, `fsGroup` leaves the machine's own files alone.
        (_, _, Some(source)) => return host_path(&source),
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

/// Makes the folder if it is new. Any user can write to it, but only through a mount: the node's own folder is closed.
fn open_to_all(folder: PathBuf) -> Result<PathBuf, Error> {
    if !folder.exists() {
        create_folder(&folder, 0o777)?;
        // What a database syncs inside it is no safer than the folder's own entry.
        folder
            .ancestors()
            .take(3)
            .try_for_each(|path| File::open(path)?.sync_all())
            .map_err(Error::file("sync", &folder))?;
    }
    Ok(folder)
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
