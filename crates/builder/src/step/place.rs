//! Unpacks an archive, as the destination of a `COPY` takes it. Links are followed, since none can lead out of the nest.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use evenkeel_images::decompress;
use serde::{Deserialize, Serialize};
use tar::{Entry, EntryType};

use super::{Error, Gathered, at};

const BLOCK: u64 = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) destination: String,
    /// `USER` or `USER:GROUP`. Without one, files keep the owners that the archive gives them.
    pub(crate) owner: Option<String>,
    pub(crate) mode: Option<u32>,
    /// What the archive was made of. A file that is alone can take the destination's name.
    pub(crate) sources: Gathered,
    /// Unpacks those files that are archives themselves.
    pub(crate) unpacks: bool,
    /// It is an upload, which may be a zip archive.
    pub(crate) may_be_zip: bool,
}

struct Placing<'p> {
    place: &'p Place,
    owner: Option<(u32, u32)>,
}

impl Place {
    pub(crate) fn into(destination: &str) -> Self {
        Self {
            destination: destination.into(),
            owner: None,
            mode: None,
            sources: Gathered::default(),
            unpacks: false,
            may_be_zip: false,
        }
    }

    pub(super) fn run(&self) -> Result<(), Error> {
        let ids = |owner: &String| Ok::<_, Error>((evenkeel_runtime::ids_of(owner)?, owner.contains(':')));
        let owner = self.owner.as_ref().map(ids).transpose()?;
        let this = Placing {
            place: self,
            owner: owner.map(|((uid, gid), has_group)| (uid, if has_group { gid } else { uid })),
        };
        let (mut input, mut start) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), Vec::new());
        (&input).take(4).read_to_end(&mut start)?;
        input.rewind()?;
        match self.may_be_zip && matches!(&start[..], b"PK\x03\x04" | b"PK\x05\x06") {
            true => this.unpack_zip(input),
            false => {
                this.unpack(&mut decompress(input.rewind().map(|()| BufReader::new(input))?)?, &self.sources.files)
            }
        }
    }
}

impl Placing<'_> {
    /// `named` are the entries that were picked by name.
    fn unpack(&self, archive: &mut dyn Read, named: &[PathBuf]) -> Result<(), Error> {
        let Place { destination, sources, unpacks, .. } = self.place;
        let folder = &follow(Path::new(destination));
        let is_folder =
            destination.ends_with('/') || destination.ends_with("/.") || folder.is_dir() || named.is_empty();
        if !is_folder && named.len() + sources.folders > 1 {
            return Err(Error::NotAFolder);
        } else if is_folder && !folder.exists() {
            self.make_folders(folder).map_err(at(folder))?;
            if self.place.mode.is_some() && sources.folders > 0 {
                self.own(folder, self.owner.unwrap_or_default(), 0).map_err(at(folder))?;
            }
        }
        for entry in tar::Archive::new(archive).entries().map_err(Error::Archive)? {
            let mut entry = entry.map_err(Error::Archive)?;
            let name = within(&entry.path().map_err(Error::Archive)?)?;
            let path = if is_folder { folder.join(&name) } else { folder.to_owned() };
            if *unpacks && named.contains(&name) {
                self.add_or_unpack(&mut entry, &name, &path)?;
            } else if !name.as_os_str().is_empty() {
                let link = entry.link_name()?.filter(|_| entry.header().entry_type().is_hard_link());
                let original = link.map(|it| within(&it).map(|it| folder.join(it))).transpose()?;
                self.add(&mut entry, &path, original.as_deref()).map_err(at(&name))?;
            }
        }
        Ok(())
    }

    fn add_or_unpack(&self, entry: &mut Entry<'_, impl Read>, name: &Path, path: &Path) -> Result<(), Error> {
        // Enough of any packed file to hold the first header.
        let mut start = Vec::new();
        entry.take(1 << 20).read_to_end(&mut start)?;
        let mut first = Vec::new();
        let _ = decompress(&start[..]).and_then(|it| it.take(BLOCK).read_to_end(&mut first));
        if first.get(257..262) == Some(b"ustar") {
            return self.unpack(&mut decompress(Cursor::new(start).chain(entry))?, &[]);
        } else if (start.starts_with(b"BZh") || start.starts_with(b"\xfd7zXZ")) && name.to_string_lossy().contains(".t")
        {
            return Err(Error::Packing(name.into()));
        }
        let mode = entry.header().mode()?;
        self.write(path, &mut Cursor::new(start).chain(entry), mode).map_err(at(name))
    }

    fn add(&self, entry: &mut Entry<'_, impl Read>, path: &Path, original: Option<&Path>) -> io::Result<()> {
        let header = entry.header().clone();
        let kind = header.entry_type();
        let id = |id: io::Result<u64>| id.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
        let owner = self.owner.unwrap_or_else(|| (id(header.uid()), id(header.gid())));
        match (kind, original) {
            // Such as `/bin`, which many images have as a link.
            (EntryType::Directory, _) if path.is_symlink() && path.is_dir() => return Ok(()),
            (EntryType::Directory, _) if path.is_dir() => {}
            (EntryType::Directory, _) => self.clear(path).and_then(|()| fs::create_dir(path))?,
            (_, Some(original)) if original == path => return Ok(()),
            (_, Some(original)) => return self.clear(path).and_then(|()| fs::hard_link(original, path)),
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse | EntryType::Symlink, _) => {
                self.clear(path)?;
                entry.unpack(path)?;
            }
            // Devices, pipes, and the headers that aren't files.
            _ => return Ok(()),
        }
        self.own(path, owner, header.mode()?)?;
        // A change of owner clears a file's capabilities, so they come last.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten().filter(|_| kind.is_file()) {
            if let Some(name) = record.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")) {
                // Such as macOS's own, which Linux has no place for.
                let _ = xattr::set(path, name, record.value_bytes());
            }
        }
        Ok(())
    }

    fn unpack_zip(&self, input: File) -> Result<(), Error> {
        let mut archive = zip::ZipArchive::new(BufReader::new(input)).map_err(|it| Error::Archive(it.into()))?;
        for index in 0..archive.len() {
            let mut file = archive.by_index(index).map_err(|it| Error::Archive(it.into()))?;
            let name = within(Path::new(&file.name().replace('\\', "/")))?;
            let (path, mode) = (Path::new(&self.place.destination).join(&name), file.unix_mode().unwrap_or(0o644));
            let placed = if file.is_dir() {
                self.make_folders(&path)
            } else if file.is_symlink() {
                self.clear(&path).and_then(|()| symlink(io::read_to_string((&mut file).take(4096))?, &path))
            } else {
                self.write(&path, &mut file, mode)
            };
            placed.map_err(at(&name))?;
        }
        Ok(())
    }

    fn write(&self, path: &Path, content: &mut impl Read, mode: u32) -> io::Result<()> {
        self.clear(path)?;
        io::copy(content, &mut File::create_new(path)?)?;
        self.own(path, self.owner.unwrap_or_default(), mode)
    }

    /// Makes room for a file. A folder is never replaced.
    fn clear(&self, path: &Path) -> io::Result<()> {
        match path.symlink_metadata() {
            Ok(_) => fs::remove_file(path),
            Err(_) => path.parent().map_or(Ok(()), |parent| self.make_folders(parent)),
        }
    }

    fn make_folders(&self, path: &Path) -> io::Result<()> {
        let path = PathBuf::from_iter(path.components());
        for folder in Vec::from_iter(path.ancestors().take_while(|it| !it.exists())).into_iter().rev() {
            let (uid, gid) = self.owner.unwrap_or_default();
            fs::create_dir_all(folder).and_then(|()| lchown(folder, Some(uid), Some(gid)))?;
        }
        Ok(())
    }

    fn own(&self, path: &Path, (uid, gid): (u32, u32), mode: u32) -> io::Result<()> {
        lchown(path, Some(uid), Some(gid))?;
        let mode = Permissions::from_mode(self.place.mode.unwrap_or(mode) & 0o7777);
        if path.is_symlink() { Ok(()) } else { fs::set_permissions(path, mode) }
    }
}

/// Where a path leads if it is a link, though nothing may be there yet.
fn follow(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(PathBuf::from_iter(path.components())), next).take(MAX_LINKS).last().unwrap_or_default()
}

/// An entry's name as a relative path. One that climbs is refused.
fn within(name: &Path) -> Result<PathBuf, Error> {
    match name.components().any(|part| part == Component::ParentDir) {
        true => Err(Error::Escapes(name.into())),
        false => Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect()),
    }
}
