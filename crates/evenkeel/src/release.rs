//! `evenkeel release`, and importing a release.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_cluster::{Cluster, Key};
use evenkeel_images::{Client, Keyring, Policy, Reference};
use evenkeel_kinds::openshift::config;
use evenkeel_supervisor::remote;
use evenkeel_upgrade::release::{self, Archive, Manifest, Packed, PublicKey, SecretKey, TRUSTED};
use evenkeel_upgrade::state::{IMPORTED, Release};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::data_dir::DataDir;
use crate::process::Note;
use crate::target::Target;
use crate::upgrade::{Shelf, launch, trial};
use crate::{Build, block_on, say};

const LISTING_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a key to sign releases with: writes KEY and KEY.pub
    Keygen {
        /// Where the private key goes
        key: PathBuf,
    },
    /// Make a signed release of an Evenkeel binary
    Pack(Pack),
    /// Have the cluster accept the releases that this key's holder signs
    Trust {
        /// The public key, from `evenkeel release keygen`
        #[arg(value_name = "KEY.pub")]
        key: PathBuf,
        /// Accept them no longer
        #[arg(long)]
        revoke: bool,
        #[command(flatten)]
        target: Target,
    },
    /// While this machine's platform is stopped: have it start as the release before its last upgrade
    Revert,
    /// Print this binary's manifest
    Describe,
}

#[derive(clap::Args)]
pub(crate) struct Pack {
    /// The `evenkeel` to upgrade to
    binary: PathBuf,
    /// From `evenkeel release keygen`
    #[arg(long)]
    key: PathBuf,
    /// REGISTRY/NAME:TAG, or a file
    #[arg(long, value_name = "IMAGE-OR-FILE")]
    to: String,
    /// What `release describe` prints, for a binary that can't be run here
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// The registry's credentials, as `docker login` or `podman login` saves them [default: ~/.docker/config.json]
    #[arg(long, env = "REGISTRY_AUTH_FILE", value_name = "FILE")]
    authfile: Option<PathBuf>,
    /// Accept a registry without TLS, or with an unknown certificate
    #[arg(long)]
    insecure: bool,
}

pub(crate) fn run(place: impl FnOnce() -> Result<(DataDir, bool)>, command: Command) -> Result<()> {
    match command {
        Command::Keygen { key } => keygen(&key),
        Command::Pack(flags) => pack(&flags),
        Command::Trust { key, revoke, target } => {
            let (key, (dir, named)) =
                (PublicKey::parse(&read(&key)?).with_context(|| key.display().to_string())?, place()?);
            block_on(async { trust(&target.connect(&dir, named).await?, &key, revoke).await })
        }
        Command::Revert => {
            let previous = launch::revert(&place()?.0)?;
            say(format_args!("This machine will start as Evenkeel {}.", previous.version));
            Ok(())
        }
        Command::Describe => Ok(serde_json::to_string_pretty(&Build::own().manifest()?).map(say)?),
    }
}

fn read(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn keygen(path: &Path) -> Result<()> {
    let (secret, public_path) = (SecretKey::generate()?, path.with_added_extension("pub"));
    let public = SecretKey::parse(&secret)?.public();
    if let Some(taken) = [path, &public_path].into_iter().find(|it| it.symlink_metadata().is_ok()) {
        bail!("{} exists, and a key is never replaced", taken.display());
    }
    for (path, mode, text) in [(path, 0o600, &secret), (&public_path, 0o644, &public.pem())] {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format_args!(
        "Wrote the key {} to {}. Keep it secret, and give clusters {}.",
        public.name(),
        path.display(),
        public_path.display()
    ));
    Ok(())
}

/// By its ELF header, if it has one.
fn architecture_of(binary: &Path) -> Result<Option<&'static str>> {
    let mut head = Vec::new();
    File::open(binary)
        .and_then(|file| file.take(20).read_to_end(&mut head))
        .with_context(|| format!("cannot read {}", binary.display()))?;
    Ok(match head[..] {
        [0x7f, b'E', b'L', b'F', .., 0x3e, 0] => Some("amd64"),
        [0x7f, b'E', b'L', b'F', .., 0xb7, 0] => Some("arm64"),
        [0x7f, b'E', b'L', b'F', ..] => Some("an architecture that Evenkeel doesn't run on"),
        _ => None,
    })
}

/// `None` for a file. An image is told by its registry, which has a dot or a port or is `localhost`.
fn image_named(text: &str) -> Option<Result<Reference>> {
    let (name, is_marked) = text.strip_prefix("docker://").map_or((text, false), |name| (name, true));
    let is_host = |host: &str| {
        (host.contains(['.', ':']) || host == "localhost") && !host.starts_with('.') && !Path::new(host).is_dir()
    };
    (is_marked || name.split_once('/').is_some_and(|(host, _)| is_host(host)))
        .then(|| name.parse().with_context(|| format!("--to {text}")))
}

fn pack(Pack { binary, key, to, manifest, authfile, insecure }: &Pack) -> Result<()> {
    let (key, image) =
        (SecretKey::parse(&read(key)?).with_context(|| key.display().to_string())?, image_named(to).transpose()?);
    let manifest: Manifest = match (manifest, architecture_of(binary)?) {
        (Some(file), _) => {
            serde_json::from_str(&read(file)?).with_context(|| format!("{} is no manifest", file.display()))?
        }
        (None, Some(other)) if other != evenkeel_images::architecture() => {
            bail!(
                "{} is for {other}, and can't be run here: give what its `release describe` prints as --manifest",
                binary.display()
            )
        }
        (None, _) => {
            block_on(trial::describe(&std::path::absolute(binary)?)).with_context(|| binary.display().to_string())?
        }
    };
    if let Some(found) = architecture_of(binary)?.filter(|found| *found != manifest.architecture) {
        bail!("{} is for {found}, and its manifest for {}", binary.display(), manifest.architecture);
    }
    let packed = Packed::new(binary, manifest, &key).with_context(|| binary.display().to_string())?;
    let repository = match image {
        Some(name) => {
            let client = Client {
                keyring: keyring(authfile.as_deref())?,
                is_lax: *insecure,
                policy: Policy::default().into(),
                ..Client::default()
            };
            block_on(async { Ok(packed.push(&client, &name).await?) }).with_context(|| format!("cannot push {to}"))?;
            format!("{}/{}", name.registry(), name.repository())
        }
        None => {
            let draft =
                tempfile::NamedTempFile::new_in(std::path::absolute(to)?.parent().context("--to names no file")?);
            draft
                .and_then(|draft| {
                    packed
                        .write(draft.as_file())
                        .and_then(|()| draft.as_file().sync_all())
                        .and_then(|()| Ok(draft.persist(to)?))
                })
                .and_then(|file| file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644)))
                .with_context(|| format!("cannot write {to}"))?;
            IMPORTED.into()
        }
    };
    say(format_args!(
        "Wrote Evenkeel {} to {to}. Its image is:\n{repository}@{}",
        packed.version, packed.listing.digest
    ));
    Ok(())
}

fn keyring(named: Option<&Path>) -> Result<Keyring> {
    let usual = std::env::home_dir().map(|home| home.join(".docker/config.json")).filter(|it| it.exists());
    let mut keyring = Keyring::default();
    if let Some(path) = named.or(usual.as_deref()) {
        let (text, name) = (read(path)?, path.display().to_string());
        keyring.add_secret(&name, |_| Some(text.clone().into())).context(name)?;
    }
    Ok(keyring)
}

async fn trust(cluster: &Cluster, key: &PublicKey, revoke: bool) -> Result<()> {
    let (maps, place, name) = (cluster.api::<ConfigMap>(), Key::new(TRUSTED.0, TRUSTED.1), key.name());
    ensure!(!revoke || release::trusted(cluster).await?.contains(key), "the cluster doesn't trust the key {name}");
    let object =
        json!({"metadata": {"name": place.name}, "data": {format!("{name}.pub"): (!revoke).then(|| key.pem())}});
    match maps.merge(&place, &object).await {
        Err(error) if error.is_not_found() => maps.create(&place.namespace, &object).await,
        outcome => outcome,
    }?;
    ensure!(
        !revoke || !release::trusted(cluster).await?.contains(key),
        "the key {name} is in the ConfigMap {place} under another name: remove it there"
    );
    say(format_args!(
        "The cluster {} releases that are signed by the key {name}.",
        if revoke { "no longer accepts" } else { "accepts" }
    ));
    Ok(())
}

/// Checks it, keeps it on this server, and waits until the cluster offers it.
pub(crate) async fn import(dir: &DataDir, archive: &Archive) -> Result<()> {
    let (cluster, shelf) = (Target::default().connect(dir, true).await?, Shelf::of(dir));
    let (manifest, binary) = archive.signed.verify(&release::trusted(&cluster).await?)?;
    manifest.fits(dir.format()?)?;
    manifest.follows(&Build::own().installed()?.version)?;
    let release = Release {
        version: manifest.version,
        repository: IMPORTED.into(),
        digest: archive.digest().clone(),
        data_format: manifest.data_format,
    };
    let draft = shelf.draft(binary.size)?;
    archive.extract(&binary, &draft.program())?;
    shelf.keep(draft, &release, Some(&archive.signed))?;
    remote::note(dir.path(), &json!(Note::Imported))?;
    let path = format!("/apis/{}/v1/clusterversions/{}", config::GROUP, config::VERSION_NAME);
    let listed = async {
        while !cluster.send(http::Request::get(&path).body(Vec::new())?).await?.contains(&release.image()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(LISTING_TIME, listed)
        .await
        .context("it is stored, but the cluster doesn't offer it: see `oc adm upgrade`")??;
    say(format_args!(
        "Imported Evenkeel {}. To upgrade to it:\n\n    oc adm upgrade --to-image {}",
        release.version,
        release.image()
    ));
    Ok(())
}

#[test]
fn an_image_is_told_from_a_file() {
    for (text, is_image) in [
        ("127.0.0.1:5000/evenkeel:1", true),
        ("example.org/team/evenkeel", true),
        ("localhost/evenkeel", true),
        ("docker://evenkeel", true),
        ("release.tar", false),
        ("out/release.tar", false),
        ("./v1.2/release.tar", false),
        ("../release", false),
        ("/srv/v1.2/release", false),
    ] {
        assert_eq!(image_named(text).is_some(), is_image, "{text}");
    }
}
