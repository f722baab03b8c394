//! `evenkeel image`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use evenkeel_images::{Reference, Store};

use crate::data_dir::{DataDir, Found};
use crate::files;
use crate::{block_on, host, release, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add the images of a `docker save` or OCI-layout archive, or a release to upgrade to
    Import {
        /// The archive
        file: PathBuf,
        /// The image's name, in place of the one in the archive
        #[arg(long, value_name = "REF")]
        name: Option<Reference>,
    },
}

pub(crate) fn run(dir: &DataDir, Command::Import { file, name }: Command) -> Result<()> {
    ensure!(host::is_root(), "importing an image needs root: use sudo");
    ensure!(dir.inspect()? == Found::Cluster, "there is no cluster in {dir}: run `evenkeel up` or `join` first");
    if let Some(archive) = evenkeel_upgrade::release::Archive::open(&file) {
        ensure!(name.is_none(), "{} is a release of Evenkeel, which takes no --name", file.display());
        return block_on(release::import(dir, &archive))
            .with_context(|| format!("the release {} can't be imported", file.display()));
    }
    for image in store(dir)?.import(&file, name.as_ref())? {
        say(format_args!("Imported {} ({})", image.reference, image.digest));
    }
    Ok(())
}

/// The node's images. The node may be running.
pub(crate) fn store(dir: &DataDir) -> Result<Store> {
    files::create_private(&dir.node())?;
    Ok(Store::open(&evenkeel_node::images_dir(&dir.node()), Default::default())?)
}
