//! The cluster's registry policy, as this node last heard it. It is kept on disk, for a start without the API.

use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_images::{Pauses, Policy};
use evenkeel_kinds::openshift::registries::{POLICY, POLICY_KEY};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::context::Context;
use crate::layout::{Layout, write_file};

/// After a start, the first pods wait this long for the policy to be confirmed. Then the saved one must do.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Registries {
    /// With whether the API has confirmed it.
    policy: watch::Sender<(Arc<Policy>, bool)>,
    patience_ends: OnceLock<Instant>,
    pub(crate) pauses: Pauses,
}

impl Registries {
    pub(crate) fn open(layout: &Layout) -> Self {
        let saved = fs::read(layout.registry_policy()).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let policy = watch::Sender::new((saved.unwrap_or_default(), false));
        Self { policy, patience_ends: OnceLock::new(), pauses: Pauses::default() }
    }

    pub(crate) async fn policy(&self) -> Arc<Policy> {
        let end = *self.patience_ends.get_or_init(|| Instant::now() + PATIENCE);
        let _ = timeout_at(end, self.policy.subscribe().wait_for(|(_, is_fresh)| *is_fresh)).await;
        self.known_policy()
    }

    pub(crate) fn known_policy(&self) -> Arc<Policy> {
        self.policy.borrow().0.clone()
    }
}

pub(crate) async fn run(context: &Context) -> Infallible {
    let (key, own) = (Key::new(POLICY.0, POLICY.1), &context.registries);
    let fields = format!("metadata.namespace={},metadata.name={}", key.namespace, key.name);
    let maps = context.cluster.cache_where::<ConfigMap>(&fields).await;
    let mut changes = maps.subscribe();
    loop {
        // One that is deleted or damaged is mended by the server, and the last holds until then.
        let told = maps.get(&key).and_then(|map| serde_json::from_str(map.data.as_ref()?.get(POLICY_KEY)?).ok());
        let (old, new) = (own.known_policy(), told.unwrap_or_else(|| own.known_policy()));
        own.policy.send_replace((new.clone(), true));
        if new != old
            && let Err(error) = save(&context.layout, &new)
        {
            tracing::warn!(%error, "the registry policy won't outlast a restart");
        }
        changes.next().await;
    }
}

fn save(layout: &Layout, policy: &Policy) -> Result<(), Error> {
    let (path, draft) = (layout.registry_policy(), layout.registry_policy().with_extension("new"));
    write_file(&draft, serde_json::json!(policy).to_string().as_bytes(), 0o600)?;
    fs::rename(draft, &path).map_err(Error::file("replace", &path))
}
