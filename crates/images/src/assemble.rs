//! Making an image from files on this machine.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::manifest::{Configuration, architecture};
use crate::store::Record;
use crate::unpack::confined;
use crate::{Digest, Error, Image, ImageConfig, Reference, Store};

/// A file to copy into an image.
#[derive(Clone, Debug)]
pub struct LocalFile {
    /// Where it is now. Links are followed, so `/proc/self/exe` works.
    pub source: PathBuf,
    /// Its path in the image.
    pub destination: PathBuf,
}

impl Store {
    /// Makes a one-layer image of `files`, which every user may read and run. Blocks while it copies them.
    ///
    /// To be quick, the layer is identified by its sources' inodes, sizes and times instead of by their content. A
    /// second call with unchanged files copies nothing, and the digests mean nothing on another machine.
    pub fn assemble(&self, reference: &Reference, files: &[LocalFile], config: ImageConfig) -> Result<Image, Error> {
        let (mut identity, mut size) = (String::new(), 0u64);
        for LocalFile { source, destination } in files {
            let it = fs::metadata(source).map_err(Error::file("read", source))?;
            // Not the time of the inode's last change, which a new link or mode moves too.
            let times = [it.created(), it.modified()].map(Result::ok);
            identity += &format!("{:?}\n", (destination, it.dev(), it.ino(), it.len(), times));
            size = size.saturating_add(it.len());
        }
        // This text is no tar archive, so no layer from elsewhere can be stored under the same digest.
        let diff_id = Digest::of(identity.as_bytes());
        let _held = self.hold_all()?;
        if !self.has_layer(&diff_id) {
            let staging = self.stage()?;
            let root = staging.path.join("layer/fs");
            fs::create_dir_all(&root).map_err(Error::file("create", &root))?;
            for file in files {
                copy(&file.source, &root, &confined(&file.destination)?).map_err(Error::file("copy", &file.source))?;
            }
            self.commit_layer(&staging, &diff_id)?;
        }
        let rootfs = json!({"type": "layers", "diff_ids": [diff_id]});
        let file = json!({"os": "linux", "architecture": architecture(), "config": config, "rootfs": rootfs});
        let configuration = Configuration::parse(file.to_string().as_bytes(), 1)?;
        let record = Record::new(configuration.id.clone(), configuration, size);
        self.supersede(reference, &record)?;
        self.name(reference, &record).inspect(|_| self.flush_in_background(record))
    }
}

fn copy(source: &Path, root: &Path, destination: &Path) -> io::Result<()> {
    fs::create_dir_all(root.join(destination.parent().unwrap_or(destination)))?;
    fs::copy(source, root.join(destination))?;
    destination.ancestors().try_for_each(|path| fs::set_permissions(root.join(path), Permissions::from_mode(0o755)))
}
