//! All that happens on a machine before anything changes: fetching a release, and checking it.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_apiserver::releases;
use evenkeel_cluster::Cluster;
use evenkeel_images::Reference;
use evenkeel_upgrade::release::registry::{self, Remote};
use evenkeel_upgrade::release::{self, Manifest, Signed, copy_binary};
use evenkeel_upgrade::state::{CANARY, IMPORTED, Release};
use evenkeel_upgrade::usage;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::shelf::{PROGRAM, SIGNED, Shelf};
use super::trial;
use crate::data_dir::DataDir;
use crate::files;
use crate::join::Membership;
use crate::target::Target;
use crate::{block_on, demo, upkeep};

/// The longest silence from the server.
const PATIENCE: Duration = Duration::from_secs(30);
const FETCH_TRIES: u32 = 4;

pub(super) struct Preparation<'p> {
    pub(super) dir: &'p DataDir,
    pub(super) shelf: &'p Shelf,
    pub(super) own: &'p Release,
    /// The cluster has run it, so it may be older.
    pub(super) is_way_back: bool,
    /// This machine has run it, so it needs no signature either.
    pub(super) previous: Option<&'p Release>,
}

pub(super) fn copy_of(shelf: &Shelf) -> Result<DataDir> {
    DataDir::at(&shelf.path().join("rehearsal"))
}

impl Preparation<'_> {
    async fn connect(&self) -> Result<Cluster> {
        match Membership::read(self.dir)? {
            Some(membership) => membership.keys().knowing(&upkeep::servers(self.dir)).machine.connect(),
            None => Target::default().connect(self.dir, true).await,
        }
    }

    /// On one server, for the whole cluster. Also returns how long the release takes to open the data.
    pub(super) fn examine(&self, image: &str, backups: &Path) -> Result<(Release, Duration)> {
        let name: Reference = image.parse().map_err(evenkeel_upgrade::Error::from)?;
        let (release, backup) = block_on(async {
            let cluster = self.connect().await?;
            let release = match name.digest().and_then(|digest| self.shelf.get(digest)) {
                Some(held) => held,
                None if name.digest() == Some(&self.own.digest) => self.own.clone(),
                None if IMPORTED.starts_with(&format!("{}/", name.registry())) => {
                    bail!("no server has it: `evenkeel image import` adds a release")
                }
                None => self.pull(&cluster, &name).await?,
            };
            if release.is(self.own) {
                return Ok((release, None));
            }
            usage::check(&cluster, &self.check(&cluster, &release).await?).await?;
            let backup: PathBuf = backups.join(format!("upgrade-{}-to-{}.tar.gz", self.own.version, release.version));
            files::create_private(backups)?;
            trial::own("backup", self.dir, &backup).await.context("the backup failed")?;
            Ok((release, Some(backup)))
        })?;
        let Some(backup) = backup else { return Ok((release, Duration::ZERO)) };
        let opening = trial::rehearse(&self.shelf.program(&release), &backup, &copy_of(self.shelf)?)?;
        self.make_ready().map(|()| (release, opening))
    }

    /// On every other machine. `source` has the release.
    pub(super) fn follow(&self, release: &Release, source: &str) -> Result<()> {
        if release.is(self.own) {
            return demo::assemble(self.dir, CANARY);
        }
        let fetch = async || {
            let cluster = self.connect().await?;
            if self.shelf.get(&release.digest).is_none() {
                ensure!(
                    !release.is_installed(),
                    "this machine has never run it, and has no copy: install that binary here by hand"
                );
                self.download(&cluster, release, source).await?;
            }
            self.check(&cluster, release).await
        };
        let mut tries = 1;
        while let Err(error) = block_on(fetch()) {
            if tries == FETCH_TRIES || !may_pass(&error) {
                return Err(error);
            }
            std::thread::sleep(Duration::from_secs(tries.into()));
            tries += 1;
        }
        self.make_ready()
    }

    fn make_ready(&self) -> Result<()> {
        if self.own.is_installed() {
            self.shelf.keep_copy(self.own)?;
        }
        demo::assemble(self.dir, CANARY)
    }

    fn admit(&self, manifest: &Manifest) -> Result<()> {
        manifest.fits(self.dir.format()?)?;
        if self.is_way_back { Ok(()) } else { Ok(manifest.follows(&self.own.version)?) }
    }

    async fn pull(&self, cluster: &Cluster, name: &Reference) -> Result<Release> {
        let remote = Remote::find(&registry::client(cluster).await?, name).await?;
        let (manifest, binary) = remote.signed.verify(&release::trusted(cluster).await?)?;
        if let Some(held) = self.shelf.get(remote.digest()) {
            return Ok(held);
        }
        self.admit(&manifest)?;
        let (repository, digest) = (format!("{}/{}", name.registry(), name.repository()), remote.digest().clone());
        let (release, draft) = (
            Release { version: manifest.version, repository, digest, data_format: manifest.data_format },
            self.shelf.draft(binary.size)?,
        );
        remote.extract(&binary, &draft.program()).await?;
        self.shelf.keep(draft, &release, Some(&remote.signed)).map(|()| release)
    }

    /// Through the API, so that only one server needs a way to the registry, or the file.
    async fn download(&self, cluster: &Cluster, release: &Release, source: &str) -> Result<()> {
        let request = |file| http::Request::get(format!("{}{source}/{}/{file}", releases::PATH, release.digest.hex()));
        let signed: Signed = serde_json::from_str(&cluster.send(request(SIGNED).body(Vec::new())?).await?)?;
        let (manifest, binary) = signed.verify(&release::trusted(cluster).await?)?;
        self.admit(&manifest)?;
        let (draft, mut file) = (self.shelf.draft(binary.size)?, tempfile::tempfile_in(self.shelf.path())?);
        let receiving = async {
            let mut body =
                timeout(PATIENCE, cluster.client().send(request(PROGRAM).body(Vec::new().into())?)).await??.into_body();
            while let Some(frame) = timeout(PATIENCE, body.frame())
                .await?
                .filter(|_| file.stream_position().is_ok_and(|it| it <= binary.size))
            {
                file.write_all(&frame?.into_data().unwrap_or_default())?;
            }
            anyhow::Ok(file.rewind()?)
        };
        receiving.await.with_context(|| format!("it can't be fetched from {source}"))?;
        copy_binary(file, &binary, &draft.program())?;
        self.shelf.keep(draft, release, Some(&signed))
    }

    /// Of one that is on the shelf. Its key may have been revoked since it came there.
    async fn check(&self, cluster: &Cluster, release: &Release) -> Result<Manifest> {
        let program = self.shelf.program(release);
        if self.previous.is_some_and(|previous| previous.is(release)) {
            let manifest = trial::describe(&program).await?;
            return Ok(manifest.fits(self.dir.format()?).map(|()| manifest)?);
        }
        let signed = self.shelf.signed(&release.digest).ok_or(evenkeel_upgrade::Error::Unsigned)?;
        let manifest = signed.verify(&release::trusted(cluster).await?)?.0;
        self.admit(&manifest)?;
        let own = trial::describe(&program).await?.version;
        ensure!(
            [&own, &release.version] == [&manifest.version; 2],
            "its binary is the version {own}, and its manifest says {}",
            manifest.version
        );
        Ok(manifest)
    }
}

/// Whether the way to the server may be to blame, and not the release or this machine.
fn may_pass(error: &anyhow::Error) -> bool {
    use evenkeel_upgrade::Error::{Api, Damaged};
    error.is::<evenkeel_cluster::Error>()
        || error.is::<kube::Error>()
        || matches!(error.downcast_ref(), Some(Api(_) | Damaged(_)))
}
