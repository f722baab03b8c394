//! `evenkeel restore`: check, then keep what is there, then replace it.

use std::fs;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use evenkeel_images::Digest;
use evenkeel_store::{Config, Etcd, Keys, Record, Revision};
use evenkeel_supervisor::{Lock, remote};
use evenkeel_upgrade::state;
use jiff::Timestamp;

use super::archive::{self, Contents};
use crate::data_dir::{DataDir, Found};
use crate::files;
use crate::options::Options;
use crate::pki::Pki;
use crate::plan::Fixed;
use crate::storage::{self, EtcdAccess, Storage};
use crate::{block_on, one_line, say, up};

/// The lost cluster may have gone on after its backup. No cluster makes this many writes, at once and in each second.
const LEAP: (Revision, Revision) = (1_000_000_000, 100_000);

/// What a write to etcd has beyond its key and value.
const WRITE_OVERHEAD: usize = 512;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What `evenkeel backup` wrote
    file: PathBuf,
    /// Replace a cluster that is in the data directory or in etcd. It is kept, in the folder `replaced`
    #[arg(long, aliases = ["yes", "overwrite"])]
    force: bool,
    /// Restore into this etcd [default: into a file]
    #[arg(long, env = "EVENKEEL_ETCD", value_name = "URL,...", value_delimiter = ',')]
    etcd: Option<Vec<String>>,
    /// The authority of etcd's certificates
    #[arg(long, env = "EVENKEEL_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A certificate to show to etcd
    #[arg(long, env = "EVENKEEL_ETCD_CERT", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "EVENKEEL_ETCD_KEY", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
}

pub(crate) fn run(dir: &DataDir, flags: Flags, file: Options) -> Result<()> {
    let Flags { file: path, force, etcd, etcd_ca, etcd_cert, etcd_key } = flags;
    let options = Options { etcd, etcd_ca, etcd_cert, etcd_key, ..Options::default() }.over(file);
    let (found, contents) = (dir.inspect()?, archive::read(&path, |_, _| Ok(()))?);
    let has_cluster = found == Found::Cluster;
    ensure!(!dir.membership().exists(), "{dir} is a worker's: choose another --data-dir");
    ensure!(!has_cluster || force, "there is a cluster in {dir} already: --force replaces it, and keeps a copy");
    ensure!(
        !has_cluster || remote::status(dir.path())?.is_none(),
        "the cluster in {dir} is running: stop it first, and every other server too"
    );
    let known = options.etcd.as_ref().and_then(|_| Storage::read(dir).ok()??.etcd);
    let mut storage = Storage::new(Keys::generate()?, EtcdAccess::chosen(&options, known)?, true)?;
    let etcd = storage.etcd.as_ref().map(EtcdAccess::connect).transpose()?.map(|it| it.0);
    let used = etcd.map(|etcd| block_on(inspect(etcd, &contents.records, force))).transpose()?.flatten();

    let _lock = if has_cluster { Lock::take(dir.path(), up::LOCK_PATIENCE)? } else { up::lock_new(dir)? };
    let own_node = dir.fixed().ok().flatten().and_then(|fixed| fixed.node_name);
    let replaced = block_on(keep(dir, has_cluster, used))?;
    let Contents { manifest, pki, revision, mut records, blobs } = contents;
    for (.., map) in records.iter_mut().filter(|it| &*it.0 == "configmaps" && it.1.split_once('/') == Some(state::MAP))
    {
        *map = state::at_rest(map).map_or_else(|| map.clone(), Into::into);
    }
    storage.restored_node = manifest.cluster.node_name.clone();
    dir.prepare(&Fixed { node_name: own_node, ..manifest.cluster })?;
    dir.set_format(manifest.data_format)?;
    storage.write(dir)?;
    Pki::import(&dir.pki(), &pki)?;
    if blobs > 0 {
        archive::read(&path, |digest, content| put_blob(dir, digest, content))?;
    }
    let (count, age) = (records.len(), Timestamp::now().duration_since(manifest.time).as_secs().unsigned_abs());
    let revision = revision.max(replaced).saturating_add(LEAP.0).saturating_add(age.saturating_mul(LEAP.1));
    block_on(async {
        evenkeel_store::replace(&storage.config_in(dir)?, records, revision).await.map_err(storage::explain)
    })?;
    say(format_args!(
        "Restored {count} objects and {blobs} of the registry's blobs, as of {:.0}. The store is now in {}. Start the cluster with `{}`.",
        manifest.time,
        if storage.etcd.is_some() { "etcd" } else { "a file, and not in etcd" },
        up::command("up", dir)
    ));
    Ok(())
}

/// Refuses an etcd that the restore would fail in. Returns it if it holds a cluster.
async fn inspect(etcd: Etcd, records: &[Record], force: bool) -> Result<Option<Etcd>> {
    let is_used = etcd.is_used().await?;
    ensure!(!is_used || force, "there is a cluster in that etcd already: --force replaces it, and keeps a copy");
    ensure!(!is_used || !etcd.is_busy().await?, "a server is still using that etcd: stop every server first");
    if let Some((collection, key, value)) = records.iter().max_by_key(|it| it.2.len()) {
        let bytes = value.len() + key.len() + WRITE_OVERHEAD;
        etcd.admits(bytes)
            .await
            .with_context(|| format!("etcd would not take {collection} {key:?}, of {bytes} bytes"))?;
    }
    Ok(is_used.then_some(etcd))
}

/// Makes a data directory of what is about to be replaced. Returns the revision that it had reached, if that can be told.
async fn keep(dir: &DataDir, has_cluster: bool, mut used: Option<Etcd>) -> Result<Revision> {
    let stamp = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
    let mut revision = 0;
    if has_cluster {
        let kept = DataDir::at(&dir.path().join("replaced").join(&stamp))?;
        let read = read_store(dir).await.inspect_err(|error| {
            say(format_args!(
                "The store that is replaced can't be read: {}.",
                one_line(error).split("; ").next().unwrap_or_default()
            ))
        });
        let what = if read.is_ok() { "The cluster that was here is" } else { "This machine's files of it are" };
        copy_files(dir, &kept).with_context(|| format!("cannot keep the cluster in {kept}"))?;
        if let Ok((storage, reached, records)) = read {
            revision = reached;
            if storage.etcd.is_some() {
                let storage = Storage { etcd: None, ..storage };
                storage.write(&kept)?;
                let config: Config = storage.config_in(&kept)?;
                evenkeel_store::replace(&config, records, reached).await?;
                // Other URLs may lead to another etcd, whose content hasn't been kept.
                let is_kept = |etcd: &Etcd| {
                    Storage::read(dir)
                        .ok()
                        .flatten()
                        .and_then(|it| it.etcd?.connect().ok())
                        .is_some_and(|own| own.0.urls == etcd.urls)
                };
                used = used.filter(|etcd| !is_kept(etcd));
            }
        }
        say(format_args!("{what} kept in {kept}."));
    }
    if let Some(etcd) = used {
        let prefix = format!("/evenkeel-replaced/{stamp}/");
        etcd.copy_to(&prefix).await?;
        say(format_args!("What etcd held is kept there, below {prefix}."));
    }
    Ok(revision)
}

async fn read_store(dir: &DataDir) -> Result<(Storage, Revision, Vec<Record>)> {
    let storage = Storage::of(dir)?;
    let store = storage.open(dir).await?;
    let ((revision, records), keys) = (store.copy(), store.keys().borrow().clone());
    store.close().await;
    Ok((Storage { keys, ..storage }, revision, records))
}

/// The store's own files are moved, and only once all else is there.
fn copy_files(dir: &DataDir, kept: &DataDir) -> Result<()> {
    [kept.path(), &kept.pki(), &kept.store()].into_iter().try_for_each(files::create_private)?;
    let keys = fs::read_dir(dir.pki())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| PathBuf::from("pki").join(entry.file_name()));
    for name in ["format", "cluster.json", Lock::FILE]
        .map(PathBuf::from)
        .into_iter()
        .chain(keys)
        .filter(|name| dir.path().join(name).is_file())
    {
        fs::copy(dir.path().join(&name), kept.path().join(&name))?;
        fs::File::open(kept.path().join(name))?.sync_all()?;
    }
    for name in
        [storage::FILE.into(), format!("{}-wal", storage::FILE)].iter().filter(|name| dir.store().join(name).exists())
    {
        // The folder may be a disk of its own.
        let (from, to) = (dir.store().join(name), kept.store().join(name));
        fs::rename(&from, &to).or_else(|_| {
            fs::copy(&from, &to).and_then(|_| fs::File::open(&to)?.sync_all()).and_then(|()| fs::remove_file(&from))
        })?;
    }
    Ok(())
}

fn put_blob(dir: &DataDir, digest: &Digest, content: &mut dyn Read) -> Result<()> {
    let folder = super::blob_folder(dir);
    let mut draft = tempfile::NamedTempFile::new_in(dir.store())?;
    fs::create_dir_all(&folder)?;
    std::io::copy(content, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(digest.to_string()))?;
    // At a start, a folder that is the control process's already isn't looked into.
    let own = Some(nix::unistd::geteuid().as_raw());
    Ok(folder.ancestors().take(2).try_for_each(|folder| std::os::unix::fs::lchown(folder, own, None))?)
}
