//! A container's file system. It is put together in the launcher's private mount namespace, so the machine's mount
//! table never shows it, and it goes when the container does.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chroot, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, mkdirat, umask};

use super::devices;
use crate::error::{Context, Error, Result};
use crate::folder::Folder;
use crate::spec::{Mount, Propagation, Spec};
use crate::{mounts, sys};

/// What the container has written over its image.
pub(super) const CHANGES: &str = "changes";
pub(super) const MAX_TABLE_BYTES: u64 = 4 << 20;

/// Mounts the image and returns where. Leaves the spec's mounts in order, with their sub-paths resolved.
pub(super) fn assemble(folder: &Folder, spec: &mut Spec) -> Result<PathBuf> {
    unshare(CloneFlags::CLONE_NEWNS).to("create a mount namespace")?;
    // These copies keep their ties to the machine's mounts, which all others then lose.
    let tied: Vec<_> = spec.mounts.iter().map(tied_copy).collect::<Result<_>>()?;
    propagate(Path::new("/"), MsFlags::MS_PRIVATE)?;
    let root = mount_layers(folder, &spec.layers, spec.security.privileged)?;
    spec.working_dir = Path::new("/").join(&spec.working_dir);
    for (index, (mount, tied)) in spec.mounts.iter_mut().zip(tied).enumerate() {
        mount.target = Path::new("/").join(&mount.target);
        if let Some(tree) = tied.map(Ok).or_else(|| mount.sub_path.as_ref().map(|_| copy(mount))) {
            (mount.source, mount.sub_path) = (folder.join(format!("mount-{index}")), None);
            pin(&tree?, mount)?;
        }
    }
    devices::spread(&mut spec.mounts);
    spec.mounts.sort_by_key(|mount| mount.target.components().count());
    // A mount inside a read-only one needs its place made beforehand.
    for (index, mount) in spec.mounts.iter().enumerate() {
        if let Some((outer, path)) = holder(&spec.mounts[..index], &mount.target) {
            make_place_in(outer, path, mount.source.is_dir())?;
        }
    }
    let image = Mount { source: root.clone(), target: "/".into(), ..Mount::default() };
    let (outer, path) = holder(&spec.mounts, &spec.working_dir).unwrap_or((&image, &spec.working_dir));
    make_place_in(outer, path, true)?;
    Ok(root)
}

/// The innermost mount that holds `target`, and the path within it.
fn holder<'a>(mounts: &'a [Mount], target: &'a Path) -> Option<(&'a Mount, &'a Path)> {
    let mut folders = mounts.iter().rev().filter(|mount| mount.source.is_dir());
    folders.find_map(|mount| Some((mount, target.strip_prefix(&mount.target).ok()?)))
}

fn make_place_in(outer: &Mount, path: &Path, is_folder: bool) -> Result<()> {
    let make = || if outer.untouchable { find_place(path) } else { make_place(path, is_folder) };
    within(&outer.source, make)?.at("create", outer.target.join(path))
}

/// A link on the way passes: it leads wherever it does in the container, which can't be seen from here.
fn find_place(path: &Path) -> std::io::Result<()> {
    let path = Path::new("/").join(path);
    match path.symlink_metadata().is_ok() || path.ancestors().any(Path::is_symlink) {
        true => Ok(()),
        false => Err(nix::Error::EROFS.into()),
    }
}

fn make_place(path: &Path, is_folder: bool) -> std::io::Result<()> {
    if is_folder {
        return fs::create_dir_all(path);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if path.symlink_metadata().is_ok() { Ok(()) } else { File::create_new(path).map(drop) }
}

fn mount_layers(folder: &Folder, layers: &[PathBuf], with_devices: bool) -> Result<PathBuf> {
    std::env::set_current_dir(&folder.0).at("enter", &folder.0)?;
    fs::create_dir(CHANGES).at("create", folder.join(CHANGES))?;
    mount_overlay(layers, "", if with_devices { MsFlags::empty() } else { MsFlags::MS_NODEV })
        .at("mount an overlay (which can't itself lie on an overlay or on NFS) in", &folder.0)?;
    Ok(folder.join("root"))
}

/// Mounts [`CHANGES`] over `layers` at `root`, all in the working directory.
pub(super) fn mount_overlay(layers: &[PathBuf], more_options: &str, flags: MsFlags) -> std::io::Result<()> {
    ["root", "work", "l", "l/empty"].into_iter().try_for_each(fs::create_dir)?;
    // Mount options must fit a page and can't hold every character, so the layers go by short links.
    let mut lower = String::new();
    for (index, layer) in layers.iter().enumerate().rev() {
        // The kernel refuses a layer that appears twice, and the upper copy hides the lower anyway.
        if !layers[index + 1..].contains(layer) {
            symlink(layer, format!("l/{index}"))?;
            lower += &format!("l/{index}:");
        }
    }
    // `volatile`: the changes never outlive the container, and without it every exit flushes the whole disk.
    let options = format!("lowerdir={lower}l/empty,upperdir={CHANGES},workdir=work,index=off,volatile{more_options}");
    Ok(mount(Some("overlay"), "root", Some("overlay"), flags, Some(&*options))?)
}

pub(super) fn propagate(path: &Path, how: MsFlags) -> Result<()> {
    mount(None::<&str>, path, None::<&str>, MsFlags::MS_REC | how, None::<&str>).at("set the propagation of", path)
}

fn tied_copy(mount: &Mount) -> Result<Option<OwnedFd>> {
    (mount.propagation != Propagation::None).then(|| copy(mount)).transpose()
}

/// A detached copy of what `mount` shows. Another container can change the volume meanwhile, so the kernel resolves a
/// sub-path, refusing to leave the volume, and what it found is mounted by descriptor.
fn copy(mount: &Mount) -> Result<OwnedFd> {
    let volume = File::options().read(true).custom_flags(libc::O_PATH).open(&mount.source).at("open", &mount.source)?;
    let part = match mount.sub_path.as_ref().map(|path| (path, open_beneath(&volume, path))) {
        Some((path, Err(nix::Error::EXDEV | nix::Error::ELOOP))) => return Err(Error::SubPathEscapes(path.clone())),
        Some((path, part)) => part.at("open the sub-path", path)?,
        None => volume.into(),
    };
    if mount.propagation == Propagation::Both && !mounts::is_shared(part.as_fd()) {
        return Err(Error::NotShared(mount.source.clone()));
    }
    sys::copy_mounts(&path_of(&part)).at("mount", &mount.source)
}

fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Attaches a copy at the mount's source, where libcontainer can find it.
fn pin(tree: &OwnedFd, Mount { source, propagation, .. }: &Mount) -> Result<()> {
    make_place(source, path_of(tree).is_dir()).at("create", source)?;
    sys::attach_mounts(tree.as_fd(), source).at("mount", source)?;
    if *propagation == Propagation::Inward { propagate(source, MsFlags::MS_SLAVE) } else { Ok(()) }
}

/// Opens `path`, creating missing folders with the volume's own mode.
fn open_beneath(volume: &File, path: &Path) -> nix::Result<OwnedFd> {
    let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
    // With `..` in a link, the kernel asks for another try if any mount or rename happened meanwhile.
    let open = |path: &Path| {
        let mut tries = (0..32).map(|_| openat2(volume, path, how));
        tries.find(|found| !matches!(found, Err(nix::Error::EAGAIN))).unwrap_or(Err(nix::Error::EAGAIN))
    };
    let mode = Mode::from_bits_truncate(volume.metadata().map_or(0o755, |found| found.mode()));
    let mut walked = PathBuf::from(".");
    let mut current = open(&walked)?;
    for component in path {
        walked.push(component);
        current = match open(&walked) {
            Err(nix::Error::ENOENT) => {
                let usual = umask(Mode::empty());
                let made = mkdirat(&current, component, mode);
                umask(usual);
                made.or_else(|error| if error == nix::Error::EEXIST { Ok(()) } else { Err(error) })?;
                open(&walked)?
            }
            found => found?,
        };
    }
    Ok(current)
}

/// Runs `act` with `root` as `/`, so that no link in an image or volume can lead it elsewhere.
pub(super) fn within<T>(root: &Path, act: impl FnOnce() -> T) -> Result<T> {
    let outside = File::open("/").at("open", "/")?;
    chroot(root).and_then(|()| std::env::set_current_dir("/")).at("enter", root)?;
    let outcome = act();
    nix::unistd::fchdir(outside).at("leave", root)?;
    chroot(".").at("leave", root)?;
    Ok(outcome)
}

/// An account file's text. An image needn't have one, and may have anything in its place.
pub(super) fn read_table(path: &str) -> String {
    let mut bytes = Vec::new();
    if Path::new(path).is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_TABLE_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sub_path_is_created_inside_its_volume_and_never_leaves_it() {
        let dir = tempfile::tempdir().unwrap();
        let volume = dir.path().join("volume");
        fs::create_dir_all(volume.join("real")).unwrap();
        for (link, target) in [("inside", Path::new("real")), ("up", Path::new("..")), ("absolute", dir.path())] {
            symlink(target, volume.join(link)).unwrap();
        }
        let opened = File::open(&volume).unwrap();
        let escapes = Some(nix::Error::EXDEV);
        for (path, expected) in
            [("a/b", None), ("inside/c", None), ("up/x", escapes), ("absolute/x", escapes), ("../x", escapes)]
        {
            assert_eq!(open_beneath(&opened, Path::new(path)).err(), expected, "{path}");
        }
        assert!(volume.join("a/b").is_dir() && volume.join("real/c").is_dir());
        assert!(!dir.path().join("x").exists());
    }
}
