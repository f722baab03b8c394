//! `evenkeel backup`.

mod archive;
pub(crate) mod restore;
pub(crate) mod schedule;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_apiserver::snapshot;
use evenkeel_supervisor::{Lock, remote};
use http_body_util::BodyExt;
use tokio::time::timeout;

use self::archive::{BLOBS, MOST_BYTES, OBJECTS, PKI, Writer};
use crate::data_dir::{DataDir, Found};
use crate::pki::Pki;
use crate::storage::{self, Storage};
use crate::target::Target;
use crate::{block_on, say, up};

/// The longest silence from the server.
const PATIENCE: Duration = Duration::from_secs(60);
/// Starts the name of a backup that isn't whole yet.
const DRAFT: &str = ".evenkeel-backup-";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The file to write. It holds the cluster's keys and Secrets, so keep it as safe as the server
    file: PathBuf,
    /// With the images of the cluster's registry
    #[arg(long, alias = "with-registry")]
    registry: bool,
}

/// The file is read back and checked before it takes its name, and any earlier one's place.
pub(crate) fn run(dir: &DataDir, flags: &Flags) -> Result<()> {
    ensure!(dir.inspect()? == Found::Cluster, "there is no cluster in {dir}");
    ensure!(Pki::exists(&dir.pki()), "{dir} is a worker's: run this on a server");
    let (file, folder) =
        (&flags.file, flags.file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")));
    ensure!(file != Path::new("-"), "a backup is read back before it counts, so it can't go to standard output");
    ensure!(file.symlink_metadata().ok().is_none_or(|it| it.is_file()), "{} is not a plain file", file.display());
    let unwritable = || format!("cannot write {}", file.display());
    let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder).with_context(unwritable)?;
    let mut writer =
        Writer::begin(draft.as_file(), dir.fixed()?.context("the cluster has never started")?, dir.format()?)?;
    Pki::export(&dir.pki())?
        .iter()
        .try_for_each(|(name, pem)| writer.add(&format!("{PKI}/{name}"), pem.as_bytes()))
        .with_context(unwritable)?;
    block_on(objects(dir, &mut writer)).with_context(unwritable)?;
    // After the objects, so that every blob which they name is there.
    if flags.registry {
        blobs(dir, &mut writer).with_context(unwritable)?;
    }
    writer.finish().and_then(|()| draft.as_file().sync_all()).with_context(unwritable)?;
    let contents = archive::read(draft.path(), |_, _| Ok(()))?;
    draft.persist(file).map_err(|it| it.error).and_then(|_| File::open(folder)?.sync_all()).with_context(unwritable)?;
    let images =
        if flags.registry { format!("{} of the registry's blobs", contents.blobs) } else { "no images".into() };
    say(format_args!(
        "Wrote {}: {} objects as of revision {}, the cluster's keys, and {images}.",
        file.display(),
        contents.records.len(),
        contents.revision
    ));
    Ok(())
}

async fn objects(dir: &DataDir, writer: &mut Writer<'_>) -> Result<()> {
    let (mut pending, mut number) = (Vec::new(), 0);
    let mut take = |bytes: &[u8], is_last: bool| {
        pending.extend_from_slice(bytes);
        while pending.len() >= MOST_BYTES || (is_last && !pending.is_empty()) {
            let rest = pending.split_off(pending.len().min(MOST_BYTES));
            writer.add(&format!("{OBJECTS}/{number:06}"), &std::mem::replace(&mut pending, rest))?;
            number += 1;
        }
        Ok::<_, anyhow::Error>(())
    };
    if let Some(status) = remote::status(dir.path())? {
        if let Some(cause) = status.processes.first().filter(|it| !it.ready).and_then(|it| it.last_failure.as_ref()) {
            anyhow::bail!("the server is failing: {cause}");
        }
        let cluster = Target::default().connect(dir, true).await?;
        let asking = cluster.client().send(http::Request::post(snapshot::PATH).body(Vec::new().into())?);
        let (head, mut body) = timeout(PATIENCE, asking).await.context("the server doesn't answer")??.into_parts();
        if !head.status.is_success() {
            let refusal: serde_json::Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
            anyhow::bail!("the server answered {}: {}", head.status, refusal["message"].as_str().unwrap_or_default());
        }
        while let Some(frame) = timeout(PATIENCE, body.frame()).await.context("the server fell silent")? {
            take(&frame?.into_data().unwrap_or_default(), false)?;
        }
        return take(&[], true);
    }
    let _lock = Lock::take(dir.path(), up::LOCK_PATIENCE)?;
    let store = Storage::of(dir)?.open(dir).await?;
    let (revision, records) = store.copy();
    store.close().await;
    let mut lines = format!("[{revision},{}]\n", records.len()).into_bytes();
    for record in &records {
        snapshot::write_line(&mut lines, record);
        take(&std::mem::take(&mut lines), false)?;
    }
    take(&lines, true)
}

fn blob_folder(dir: &DataDir) -> PathBuf {
    dir.store().join(storage::REGISTRY).join("blobs")
}

fn blobs(dir: &DataDir, writer: &mut Writer) -> std::io::Result<()> {
    let folder = blob_folder(dir);
    for entry in folder.exists().then(|| fs::read_dir(&folder)).transpose()?.into_iter().flatten() {
        let entry = entry?;
        // The folder is another user's, so a link in it leads nowhere.
        match std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().read(true), nix::libc::O_NOFOLLOW)
            .open(entry.path())
        {
            Ok(blob) => {
                writer.add_from(&format!("{BLOBS}/{}", entry.file_name().display()), blob.metadata()?.len(), blob)?
            }
            // It has just been pruned.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
