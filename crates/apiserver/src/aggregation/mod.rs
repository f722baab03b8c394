//! Aggregation: an APIService hands a version of a group to another server.
//!
//! Each such server has a task of its own, and discovery answers from what that task last saw. So a dead one delays
//! nothing but the requests for its own kinds.

mod local;
mod probe;
mod proxy;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use evenkeel_kinds::json::Json;
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use local::{CUSTOM_PRIORITY, METRICS_PRIORITY, register};
pub(crate) use proxy::{forward, trust};

use crate::own;
use crate::server::Server;
use crate::stored;

pub(crate) const COLLECTION: &str = "apiservices.apiregistration.k8s.io";
const PATH: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// By the name of the APIService, `VERSION.GROUP`.
#[derive(Default)]
pub(crate) struct Remotes(RwLock<BTreeMap<String, Arc<Remote>>>);

/// A version of a group that another server answers for.
pub(crate) struct Remote {
    pub(crate) spec: Value,
    pub(crate) health: RwLock<Health>,
}

#[derive(Clone)]
pub(crate) struct Health {
    /// Why requests can't be passed on.
    pub(crate) fault: Option<String>,
    /// Its `APIResourceList`, as last seen.
    pub(crate) resources: Arc<Value>,
    /// Where its OpenAPI v3 document is, if it has one.
    openapi: Option<String>,
}

impl Remote {
    /// Such as `apis/metrics.k8s.io/v1`.
    fn root(&self) -> String {
        format!("apis/{}/{}", self.spec["group"].text(), self.spec["version"].text())
    }

    /// Its key and value in the index of OpenAPI v3.
    pub(crate) fn openapi_entry(&self) -> Option<(String, Value)> {
        Some((self.root(), json!({"serverRelativeURL": self.health.read().openapi.as_ref()?})))
    }
}

impl Remotes {
    pub(crate) fn all(&self) -> Vec<Arc<Remote>> {
        self.0.read().values().cloned().collect()
    }

    /// The server that answers for a URL's path, if it isn't this one.
    pub(crate) fn for_path(&self, path: &str) -> Option<Arc<Remote>> {
        let remotes = Some(self.0.read()).filter(|remotes| !remotes.is_empty())?;
        let mut segments = path.strip_prefix("/openapi/v3").unwrap_or(path).strip_prefix("/apis/")?.split('/');
        let (group, version) = (segments.next()?, segments.next()?);
        remotes.get(&format!("{version}.{group}")).filter(|remote| remote.spec["version"] == version).cloned()
    }
}

/// Keeps the table of other servers, and a probe for each, in line with the APIServices.
pub(crate) fn start(server: &Arc<Server>) {
    let (mut probes, mut since) = (HashMap::new(), server.store.revision());
    follow(server, &mut probes);
    let own = server.clone();
    server.spawn(async move {
        loop {
            own::change(&own, COLLECTION, since, |_| true).await;
            since = own.store.revision();
            follow(&own, &mut probes);
        }
    });
    server.spawn(local::keep_registered(server.clone()));
}

fn follow(server: &Arc<Server>, probes: &mut HashMap<String, DropGuard>) {
    let mut remotes = BTreeMap::new();
    for entry in server.store.list(COLLECTION, "").entries {
        let (name, spec) = (entry.key.to_string(), stored::decode(&entry).unwrap_or_default().unset("spec"));
        if spec["service"].is_null() || is_built_in(server, &spec) {
            continue;
        }
        let known = server.remotes.0.read().get(&name).cloned();
        let remote = known.clone().filter(|known| known.spec == spec).unwrap_or_else(|| {
            // Requests go on while a change, such as a renewed bundle, is being checked.
            let unknown =
                Health { fault: Some("it has not been checked yet".into()), resources: Arc::default(), openapi: None };
            let health = known.map_or(unknown, |known| known.health.read().clone());
            let (remote, stop) = (Arc::new(Remote { spec, health: health.into() }), CancellationToken::new());
            let probing =
                stop.clone().run_until_cancelled_owned(probe::run(server.clone(), name.clone(), remote.clone()));
            server.spawn(probing);
            probes.insert(name.clone(), stop.drop_guard());
            remote
        });
        remotes.insert(name, remote);
    }
    probes.retain(|name, _| remotes.contains_key(name));
    *server.remotes.0.write() = remotes;
}

/// The platform's parts depend on the built-in kinds, so those can't be handed over.
fn is_built_in(server: &Server, spec: &Value) -> bool {
    let is_named = |group: &str, version: &str| spec["group"].text() == group && spec["version"] == version;
    server.catalog.all().iter().any(|it| it.custom.is_none() && !it.is_metrics() && is_named(&it.group, &it.version))
}
