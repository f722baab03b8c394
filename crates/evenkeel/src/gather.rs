//! `evenkeel gather`.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::data_dir::DataDir;
use crate::target::Target;
use crate::{block_on, say};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The archive to write
    #[arg(default_value = "evenkeel-gather.tar.gz")]
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

/// The file appears whole or not at all, and only its owner can read it.
pub(crate) fn run(dir: &DataDir, named: bool, flags: &Flags) -> Result<()> {
    let (file, folder) =
        (&flags.file, flags.file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")));
    let unwritable = || format!("cannot write {}", file.display());
    anyhow::ensure!(file.symlink_metadata().is_err(), "{} exists already: name another file", file.display());
    let partial = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    let summary = block_on(async {
        let cluster = flags.target.connect(dir, named).await?;
        Ok(evenkeel_diagnose::gather::gather(&cluster, cluster.client().default_namespace(), BufWriter::new(&partial))
            .await?)
    })?;
    partial.persist_noclobber(file).with_context(unwritable)?;
    say(format_args!(
        "Wrote {}. Objects: {}. Nodes with their rules, routes and logs: {}.",
        file.display(),
        summary.objects,
        summary.nodes
    ));
    if let Some(first) = summary.missing.first() {
        say(format_args!("Left out: {}, which its missing.txt lists. The first is {first}.", summary.missing.len()));
    }
    Ok(())
}
