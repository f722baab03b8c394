//! The client and the caches that the parts of one process share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::api::REQUEST_TIMEOUT;
use crate::cache::Progress;
use crate::events::Outbox;
use crate::{Api, Cache, Error, Kind, Metadata, Object, Recorder, Typed};

/// A client, with this process's caches. Cheap to clone; its methods need a Tokio runtime.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    client: kube::Client,
    caches: Mutex<HashMap<Kind, Vec<Entry>>>,
    outbox: OnceLock<Outbox>,
}

struct Entry {
    view: TypeId,
    fields: String,
    cache: Weak<dyn Any + Send + Sync>,
    progress: Progress,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(Shared { client, caches: Mutex::default(), outbox: OnceLock::new() }))
    }

    pub fn client(&self) -> &kube::Client {
        &self.0.client
    }

    pub fn api<K: Typed>(&self) -> Api {
        self.api_for(Kind::of::<K>())
    }

    pub fn api_for(&self, kind: Kind) -> Api {
        Api::new(self.clone(), kind)
    }

    /// The cache of every `K`, once it is full: this waits for as long as the API is away.
    ///
    /// The first caller starts the watch, later ones share it, and it ends when the last handle is dropped. So keep the
    /// handle.
    pub async fn cache<K: Typed>(&self) -> Cache<K> {
        self.cache_where("").await
    }

    /// As [`Self::cache`], narrowed by a field selector such as `spec.nodeName=node1` or
    /// `metadata.namespace=shop,metadata.name=settings`.
    pub async fn cache_where<K: Typed>(&self, fields: &str) -> Cache<K> {
        self.shared(self.api::<K>(), fields).filled().await
    }

    /// As [`Self::cache`], for any kind, keeping only metadata. Of annotations, only the one that asks
    /// for the Services' authority stays.
    pub async fn metadata(&self, kind: Kind) -> Cache<Metadata> {
        self.shared(self.api_for(kind).metadata_only(), "").filled().await
    }

    /// As [`Self::cache`], of one of the server's trimmed views of a kind, decoded as `K`.
    pub async fn view<K: Object>(&self, kind: Kind, view: &'static str) -> Cache<K> {
        self.shared(self.api_for(kind).viewing(view), "").filled().await
    }

    /// Records events in the name of `component`. Cheap to make.
    pub fn recorder(&self, component: &str) -> Recorder {
        Recorder::new(self.0.outbox.get_or_init(|| Outbox::start(self.client().clone())).clone(), component)
    }

    /// Sends any request, within the usual time limit, and returns the body of a successful answer.
    pub async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String, Error> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(self.client().request_text(request)));
        let answer = answer.await;
        crate::vitals::call_ended();
        Ok(answer.map_err(|_| Error::Timeout)??)
    }

    pub(crate) fn wrote(&self, kind: &Kind, revision: u64) {
        // A narrowed cache may never be told of this write, so it must not wait for it.
        for entry in self.0.caches.lock().get(kind).into_iter().flatten().filter(|entry| entry.fields.is_empty()) {
            entry.progress.wrote(revision);
        }
    }

    fn shared<K: Object>(&self, api: Api, fields: &str) -> Cache<K> {
        let mut caches = self.0.caches.lock();
        let entries = caches.entry(api.kind().clone()).or_default();
        entries.retain(|entry| entry.cache.strong_count() > 0);
        let view = TypeId::of::<K>();
        let running = entries.iter().find(|entry| entry.view == view && entry.fields == fields);
        running.and_then(|entry| Cache::upgrade(&entry.cache)).unwrap_or_else(|| {
            let progress = Progress::default();
            let cache = Cache::start(api, fields.into(), progress.clone());
            entries.push(Entry { view, fields: fields.into(), cache: cache.downgrade(), progress });
            cache
        })
    }
}
