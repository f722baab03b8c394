//! Where a server's store is, and the keys to it. The supervisor keeps this, out of the control process's reach.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use evenkeel_apiserver::SECRET_COLLECTIONS;
use evenkeel_pki::{Credential, Renewable, client_config, secret};
use evenkeel_store::{Config, Etcd, Keys, OpenError, Place, Store};
use serde::{Deserialize, Serialize};

use crate::data_dir::DataDir;
use crate::files::{read_json, write_json};
use crate::options::Options;
use crate::pki::Pki;

/// In the folder `store`.
pub(crate) const FILE: &str = "cluster.db";
pub(crate) const REGISTRY: &str = "registry";
const SET_ASIDE: &str = "damaged";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Storage {
    /// Tells this server from the cluster's others.
    pub(crate) server_id: String,
    pub(crate) keys: Keys,
    pub(crate) etcd: Option<EtcdAccess>,
    /// Once it does, its absence is a loss and not a beginning.
    pub(crate) exists: bool,
    /// The node of the server whose backup this was made from. Its name is the default for this one's.
    pub(crate) restored_node: Option<String>,
    /// Only for one start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) sets_aside: bool,
    /// Likewise. An etcd that has served before may be slower to start than this machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_etcd: bool,
}

/// With the files' contents, so that further servers can be given it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct EtcdAccess {
    urls: Vec<String>,
    authority: Option<String>,
    pub(crate) credential: Option<Credential>,
}

impl EtcdAccess {
    /// What `options` say of etcd, over what is `known`.
    pub(crate) fn chosen(options: &Options, known: Option<Self>) -> Result<Option<Self>> {
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|it| std::fs::read_to_string(it).with_context(|| format!("cannot read {}", it.display())))
                .transpose()
        };
        let (authority, certificate, key) =
            (read(&options.etcd_ca)?, read(&options.etcd_cert)?, read(&options.etcd_key)?);
        ensure!(
            authority.as_ref().is_none_or(|pem| pem.contains("BEGIN CERTIFICATE")),
            "--etcd-ca holds no certificate"
        );
        ensure!(certificate.is_some() == key.is_some(), "--etcd-cert and --etcd-key go together");
        if options.etcd.is_none() && known.is_none() {
            ensure!(authority.is_none() && key.is_none(), "--etcd-ca, --etcd-cert and --etcd-key need --etcd");
            return Ok(None);
        }
        let (known, credential) =
            (known.unwrap_or_default(), certificate.zip(key).map(|(certificate, key)| Credential { certificate, key }));
        let access = Self {
            urls: options.etcd.clone().unwrap_or(known.urls),
            authority: authority.or(known.authority),
            credential: credential.or(known.credential),
        };
        access.connect().map(|_| Some(access))
    }

    /// With the certificate that it shows.
    pub(crate) fn connect(&self) -> Result<(Etcd, Option<Renewable>)> {
        let parse = |url: &String| {
            let is_origin = |uri: &http::Uri| {
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && uri.path_and_query().is_some_and(|it| it == "/")
                    && !url.contains('@')
            };
            url.trim()
                .parse()
                .ok()
                .filter(is_origin)
                .with_context(|| format!("--etcd takes URLs such as https://HOST:2379, not {url:?}"))
        };
        let urls: Vec<http::Uri> = self.urls.iter().map(parse).collect::<Result<_>>()?;
        ensure!(!urls.is_empty(), "--etcd needs at least one URL");
        let shown = self
            .credential
            .as_ref()
            .map(Renewable::new)
            .transpose()
            .context("--etcd-cert and --etcd-key can't be used")?;
        let tls = match (&self.authority, &shown) {
            (None, _) if urls.iter().any(|it| it.scheme_str() == Some("https")) => {
                bail!("an etcd with TLS needs --etcd-ca")
            }
            (None, _) => None,
            (Some(authority), None) => Some(client_config(authority, None)),
            (Some(authority), Some(shown)) => Some(shown.client_config(authority)),
        };
        Ok((Etcd { urls, tls: tls.transpose().context("--etcd-ca can't be used")?.map(Arc::new) }, shown))
    }
}

impl Storage {
    pub(crate) fn new(keys: Keys, etcd: Option<EtcdAccess>, exists: bool) -> Result<Self> {
        Ok(Self {
            server_id: secret::random()?,
            keys,
            etcd,
            exists,
            restored_node: None,
            sets_aside: false,
            awaits_etcd: false,
        })
    }

    pub(crate) fn read(dir: &DataDir) -> Result<Option<Self>> {
        read_json(&dir.storage())
    }

    pub(crate) fn write(&self, dir: &DataDir) -> Result<()> {
        write_json(&dir.storage(), &Self { sets_aside: false, awaits_etcd: false, ..self.clone() })
    }

    /// A directory from before there was such a record has had a store if anything is left of that.
    pub(crate) fn of(dir: &DataDir) -> Result<Self> {
        let has_had_one = [FILE, "audit.log"].iter().any(|name| dir.store().join(name).exists());
        Self::read(dir)?.map_or_else(|| Self::new(Keys::generate()?, None, has_had_one), Ok)
    }

    /// Changes nothing.
    pub(crate) fn for_start(dir: &DataDir, options: &Options) -> Result<Self> {
        let mut storage = Self::of(dir)?;
        ensure!(
            options.etcd.is_none() || storage.etcd.is_some() || !storage.exists,
            "the cluster in {dir} keeps its store in a file: to move it, run `evenkeel backup FILE`, then `evenkeel restore FILE --etcd URL --force`"
        );
        let chosen = EtcdAccess::chosen(options, storage.etcd.clone())?;
        storage.awaits_etcd =
            storage.exists && chosen.as_ref().zip(storage.etcd).is_some_and(|(new, old)| new.urls == old.urls);
        storage.etcd = chosen;
        Ok(storage)
    }

    /// `folder` is the folder `store`, as the caller sees it. Also returns the certificate that is shown to etcd.
    pub(crate) fn config(&self, folder: &Path, identity: &str) -> Result<(Config, Option<Renewable>)> {
        let (etcd, shown) = self.etcd.as_ref().map(EtcdAccess::connect).transpose()?.unzip();
        let config = Config {
            place: etcd.map_or_else(|| Place::File(folder.join(FILE)), Place::Etcd),
            identity: identity.into(),
            keys: self.keys.clone(),
            secret: SECRET_COLLECTIONS,
            may_create: !self.exists,
            set_aside: self.sets_aside.then(|| folder.join(SET_ASIDE)),
        };
        Ok((config, shown.flatten()))
    }

    pub(crate) fn config_in(&self, dir: &DataDir) -> Result<Config> {
        Ok(self.config(&dir.store(), &Pki::identity(&Pki::export(&dir.pki())?)?)?.0)
    }

    /// For a command, while the server is stopped.
    pub(crate) async fn open(&self, dir: &DataDir) -> Result<Store<()>> {
        // Opening a store of the first format encrypts it with these keys.
        self.write(dir)?;
        Store::open(Config { may_create: false, ..self.config_in(dir)? }).await.map_err(explain)
    }

    /// After a first start that failed. Otherwise etcd would keep a cluster that nobody has the keys to.
    pub(crate) fn undo(&self, dir: &DataDir) -> Result<()> {
        let Some(config) = self.config_in(dir).ok() else { return Ok(()) };
        let Place::Etcd(etcd) = &config.place else { return Ok(()) };
        let removing = async { tokio::time::timeout(std::time::Duration::from_secs(3), etcd.remove(&config)).await };
        match crate::block_on(async { Ok(removing.await) })? {
            Ok(Err(OpenError::Foreign | OpenError::Unfinished) | Ok(())) | Err(_) => Ok(()),
            Ok(Err(error)) => Err(error.into()),
        }
    }
}

/// With what to do about it.
pub(crate) fn explain(error: OpenError) -> anyhow::Error {
    let remedy = match &error {
        OpenError::Damaged(_) => {
            "restore a backup with `evenkeel restore`, or go on without them by `evenkeel up --set-aside-damaged`"
        }
        OpenError::Sqlite(cause) if cause.to_string().contains("full") => "make room on its disk",
        OpenError::Sqlite(_) | OpenError::Broken(_) | OpenError::Missing => {
            "put it back, or restore a backup with `evenkeel restore`"
        }
        OpenError::NoKey(_) => {
            "if the cluster was restored, or its key was changed without this server, reset it and join it again"
        }
        OpenError::Foreign => "to add a server to that one, use `evenkeel join --server`",
        OpenError::Unfinished => "run `evenkeel restore` again",
        _ => return error.into(),
    };
    anyhow!("{error}; {remedy}")
}
