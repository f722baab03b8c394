//! The ConfigMaps and Secrets that one pod uses. Each is watched by name, from its first use until the pod goes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Key, Observer, Typed};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::fault::Fault;

const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Source {
    ConfigMap,
    Secret,
}

impl Source {
    fn kind(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
        }
    }

    pub(crate) fn missing(self, name: &str) -> Fault {
        Fault::MissingObject { kind: self.kind(), name: name.to_owned() }
    }

    pub(crate) fn missing_key(self, name: &str, key: &str) -> Fault {
        Fault::MissingKey { kind: self.kind(), name: name.to_owned(), key: key.to_owned() }
    }
}

pub(crate) type Data = BTreeMap<String, Vec<u8>>;
/// The contents of those objects that exist.
pub(crate) type Objects = HashMap<(Source, String), Data>;

type Watched<K> = Mutex<HashMap<String, (Cache<K>, Observer)>>;

pub(crate) struct References {
    cluster: Cluster,
    namespace: String,
    config_maps: Watched<ConfigMap>,
    secrets: Watched<Secret>,
    changed: watch::Sender<()>,
}

impl References {
    pub(crate) fn new(cluster: Cluster, namespace: String) -> Self {
        Self {
            cluster,
            namespace,
            config_maps: Mutex::default(),
            secrets: Mutex::default(),
            changed: watch::channel(()).0,
        }
    }

    /// Speaks when any object that was read appears, changes or goes.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// A ConfigMap's `binaryData` is included only `with_binary`.
    pub(crate) async fn read(&self, wanted: Vec<(Source, String)>, with_binary: bool) -> Result<Objects, Fault> {
        let mut objects = Objects::new();
        for (source, name) in wanted {
            let Ok(data) = tokio::time::timeout(FIRST_READ_TIMEOUT, self.data(source, &name, with_binary)).await else {
                return Err(Fault::Unreadable { kind: source.kind(), name });
            };
            objects.extend(data.map(|data| ((source, name), data)));
        }
        Ok(objects)
    }

    async fn data(&self, source: Source, name: &str, with_binary: bool) -> Option<Data> {
        let bytes = |(key, value): (&String, &k8s_openapi::ByteString)| (key.clone(), value.0.clone());
        Some(match source {
            Source::Secret => self.object(&self.secrets, name).await?.data.iter().flatten().map(bytes).collect(),
            Source::ConfigMap => {
                let found = self.object(&self.config_maps, name).await?;
                let text = found.data.iter().flatten().map(|(key, value)| (key.clone(), value.clone().into_bytes()));
                text.chain(found.binary_data.iter().flatten().filter(|_| with_binary).map(bytes)).collect()
            }
        })
    }

    async fn object<K: Typed>(&self, watched: &Watched<K>, name: &str) -> Option<Arc<K>> {
        // No object has such a name, and it would change the selector's meaning.
        if name.contains([',', '=', '\\']) {
            return None;
        }
        let key = Key::new(&self.namespace, name);
        if let Some((cache, _)) = watched.lock().get(name) {
            return cache.get(&key);
        }
        let fields = format!("metadata.namespace={},metadata.name={name}", self.namespace);
        let (cache, changed) = (self.cluster.cache_where::<K>(&fields).await, self.changed.clone());
        let observer = cache.on_change(move |_| changed.send_replace(()));
        let found = cache.get(&key);
        watched.lock().insert(name.to_owned(), (cache, observer));
        found
    }
}
