//! From what steps have written over an image to a layer's blob.
//!
//! The steps have ended, so nothing changes meanwhile, and no link is followed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use evenkeel_images::{Descriptor, Digest, Hasher, IdRange, is_opaque};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const CAPABILITIES: &str = "security.capability";

/// Writes `folder` to `file`. Returns the blob, and its digest when uncompressed.
pub(crate) fn pack(folder: &Path, file: &Path, ids: IdRange) -> io::Result<(Descriptor, Digest)> {
    let packed = GzEncoder::new(Hasher::new(BufWriter::new(File::create(file)?)), Compression::new(4));
    let mut packer = Packer { tar: Builder::new(Hasher::new(packed)), ids, linked: HashMap::new() };
    let mut waiting = children(folder)?;
    while let Some(path) = waiting.pop() {
        let metadata = path.symlink_metadata()?;
        packer.add(&path, path.strip_prefix(folder).map_err(io::Error::other)?, &metadata)?;
        if metadata.is_dir() {
            waiting.extend(children(&path)?);
        }
    }
    let (packed, diff_id) = packer.tar.into_inner()?.finish();
    let (mut out, digest) = packed.finish()?.finish();
    out.flush()?;
    Ok((Descriptor::new(MEDIA_TYPE, digest, file.metadata()?.len()), diff_id))
}

/// Last first, as a stack wants them.
pub(crate) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut all = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    all.sort_by(|a, b| b.cmp(a));
    Ok(all)
}

/// A header for a file of ours, which belongs to root.
pub(crate) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Writes files into an archive as they are on disk.
pub(crate) struct Packer<W: Write> {
    pub(crate) tar: Builder<W>,
    pub(crate) ids: IdRange,
    /// The first name of each file that has several.
    pub(crate) linked: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Packer<W> {
    pub(crate) fn add(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let (kind, mut own) = (metadata.file_type(), header(EntryType::Regular, metadata.mode() & 0o7777, 0));
        own.set_uid(self.ids.inside(metadata.uid()).into());
        own.set_gid(self.ids.inside(metadata.gid()).into());
        own.set_mtime(metadata.mtime().max(0).unsigned_abs());
        let identity = (kind.is_file() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()));
        if let Some(first) = identity.and_then(|it| self.linked.get(&it)) {
            own.set_entry_type(EntryType::Link);
            return self.tar.append_link(&mut own, name, first);
        }
        self.linked.extend(identity.map(|it| (it, name.to_owned())));
        if kind.is_char_device() {
            let mut hidden = std::ffi::OsString::from(".wh.");
            hidden.push(name.file_name().unwrap_or_default());
            self.tar.append_data(&mut own, name.with_file_name(hidden), io::empty())
        } else if kind.is_symlink() {
            own.set_entry_type(EntryType::Symlink);
            self.tar.append_link(&mut own, name, fs::read_link(path)?)
        } else if kind.is_file() {
            own.set_size(metadata.len());
            self.add_attributes(path)?;
            self.tar.append_data(&mut own, name, File::open(path)?)
        } else if kind.is_dir() || kind.is_fifo() {
            own.set_entry_type(if kind.is_dir() { EntryType::Directory } else { EntryType::Fifo });
            self.tar.append_data(&mut own, name, io::empty())?;
            let mark = is_opaque(path).then(|| name.join(".wh..wh..opq"));
            mark.into_iter()
                .try_for_each(|mark| self.tar.append_data(&mut header(EntryType::Regular, 0, 0), mark, io::empty()))
        } else {
            Ok(())
        }
    }

    fn add_attributes(&mut self, path: &Path) -> io::Result<()> {
        let mut records = Vec::new();
        for name in xattr::list(path)?.filter(|name| name == CAPABILITIES || name.as_bytes().starts_with(b"user.")) {
            let (Some(key), Some(mut value)) = (name.to_str(), xattr::get(path, &name)?) else { continue };
            // Capabilities that were set in a user namespace end in its root's ID, and would hold only there.
            if key == CAPABILITIES && value.len() == 24 {
                value.truncate(20);
                value[3] = 2;
            }
            records.push((format!("SCHILY.xattr.{key}"), value));
        }
        self.tar.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))
    }
}
