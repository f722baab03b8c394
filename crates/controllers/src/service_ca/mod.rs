//! The authority for Services' certificates. It rests in a Secret, and deleting that makes an unrelated one.

mod bundles;
mod certificates;

use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Key, Observer, Queue, selector};
use evenkeel_kinds::openshift::service_ca::{NAMESPACE, SECRET};
use evenkeel_pki::{Credential, ServiceAuthority};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::patch;
use crate::runner::{self, Outcome, itself, trigger};

const BUNDLE: &str = "ca-bundle.crt";
const BRIDGE: &str = "intermediate-ca.crt";
/// The prefixes of the annotations. The second is older.
const PREFIXES: [&str; 2] = ["service.beta.openshift.io/", "service.alpha.openshift.io/"];
/// A timer stands still while the machine sleeps, so the calendar is looked at this often.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The authority as it is stored.
#[derive(Clone)]
struct Current(Cache<Secret>);

pub(crate) async fn run(cluster: &Cluster) {
    let current = Current(cluster.cache_where(&format!("metadata.namespace={NAMESPACE},metadata.name={SECRET}")).await);
    let queue = Queue::default();
    queue.add(Key::new(NAMESPACE, SECRET));
    let _trigger = trigger(&current.0, &queue, itself);
    let reconcile = |key| keep(cluster, &current, key).boxed();
    tokio::join!(
        runner::work(&queue, &reconcile),
        certificates::run(cluster, &current),
        bundles::run(cluster, &current)
    );
}

impl Current {
    fn get(&self) -> Option<ServiceAuthority> {
        read(&*self.0.get(&Key::new(NAMESPACE, SECRET))?)
    }

    /// Queues `keys` whenever the authority changes.
    fn trigger(&self, queue: &Queue, keys: impl Fn() -> Vec<Key> + Send + Sync + 'static) -> Observer {
        trigger(&self.0, queue, move |_| keys())
    }
}

async fn keep(cluster: &Cluster, current: &Current, key: Key) -> Outcome {
    let (stored, now) = (current.0.get(&key), Timestamp::now().as_second());
    let predecessor = stored.as_deref().and_then(read);
    if predecessor.as_ref().is_some_and(|it| now < it.replace_at()) {
        return Ok(Some(LONGEST_WAIT));
    }
    if stored.is_some() && predecessor.is_none() {
        tracing::warn!("the Secret {key} holds no authority that can be used, so an unrelated one takes its place");
    }
    let next = match ServiceAuthority::generate(now, predecessor.as_ref()) {
        Ok(next) => next,
        Err(cause) => return Ok(later("the authority", &cause)),
    };
    let mut data = tls_data(next.credential());
    (data[BUNDLE], data[BRIDGE]) = (bytes(&next.bundle), next.bridge.as_deref().map(bytes).into());
    let api = cluster.api::<Secret>();
    match stored {
        Some(stored) => api.merge(&key, &patch::unless_changed(&stored.metadata, json!({"data": data}))).await?,
        None => api.create(NAMESPACE, &tls_secret(json!({"name": SECRET}), data)).await?,
    };
    Ok(Some(LONGEST_WAIT))
}

pub(crate) fn later(what: &str, cause: &evenkeel_pki::Error) -> Option<Duration> {
    tracing::warn!("{what} can't be made: {cause}");
    Some(Duration::from_secs(10))
}

fn read(secret: &Secret) -> Option<ServiceAuthority> {
    let credential = credential(secret)?;
    // An administrator's own authority comes without a bundle.
    let bundle = text(secret, BUNDLE).filter(|it| it.contains(&credential.certificate));
    let bridge = bundle.as_ref().and_then(|_| text(secret, BRIDGE));
    let bundle = bundle.unwrap_or_else(|| credential.certificate.clone());
    ServiceAuthority::load(credential, bundle, bridge).ok()
}

pub(crate) fn text(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok().filter(|it| !it.is_empty())
}

pub(crate) fn credential(secret: &Secret) -> Option<Credential> {
    Some(Credential { certificate: text(secret, "tls.crt")?, key: text(secret, "tls.key")? })
}

fn bytes(text: &str) -> Value {
    json!(ByteString(text.into()))
}

pub(crate) fn tls_data(credential: &Credential) -> Value {
    json!({"tls.crt": bytes(&credential.certificate), "tls.key": bytes(&credential.key)})
}

pub(crate) fn tls_secret(metadata: Value, data: Value) -> Value {
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls"});
    (secret["metadata"], secret["data"]) = (metadata, data);
    secret
}

/// The annotation with this name after either prefix.
fn annotation<'m>(meta: &'m ObjectMeta, name: &str) -> Option<&'m str> {
    PREFIXES.iter().find_map(|prefix| selector::annotation(meta, &format!("{prefix}{name}")))
}
