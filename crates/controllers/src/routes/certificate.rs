//! The routers' default certificate, and the authority that users trust it by.

use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Error, Key, Queue, selector};
use evenkeel_kinds::openshift::router::{DEFAULT_CERTIFICATE, NAMESPACE};
use evenkeel_pki::{Authority, Credential, Usage, brought, expiry};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use super::{Ingress, domains};
use crate::patch;
use crate::runner::{self, Outcome, trigger};
use crate::service_ca::{LONGEST_WAIT, credential, later, tls_data, tls_secret};

const AUTHORITY: &str = "router-ca";
const AUTHORITY_NAME: &str = "evenkeel-router";
/// The ConfigMap that every user may read.
const PUBLISHED: &str = "default-ingress-cert";
const BUNDLE: &str = "ca-bundle.crt";
const HOSTS: &str = "evenkeel.io/hosts";
const RENEW_BEFORE: Duration = Duration::from_secs(120 * 24 * 3600);

pub(super) async fn run(cluster: &Cluster, settings: &Cache<Ingress>) {
    let here = format!("metadata.namespace={NAMESPACE}");
    let (secrets, maps) = tokio::join!(cluster.cache_where::<Secret>(&here), cluster.cache_where::<ConfigMap>(&here));
    let (queue, one) = (Queue::default(), || Some(Key::new(NAMESPACE, DEFAULT_CERTIFICATE)));
    let _triggers = [
        trigger(settings, &queue, move |_| one()),
        trigger(&secrets, &queue, move |_| one()),
        trigger(&maps, &queue, move |_| one()),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &secrets, &maps, domains(settings), key).boxed()).await;
}

/// Writes one object at a time, and is called again once the cache shows it.
async fn reconcile(
    cluster: &Cluster,
    secrets: &Cache<Secret>,
    maps: &Cache<ConfigMap>,
    domains: Vec<String>,
    key: Key,
) -> Outcome {
    let (now, stored) = (Timestamp::now().as_second(), secrets.get(&Key::new(NAMESPACE, AUTHORITY)));
    let lasting = stored.as_deref().and_then(credential).filter(|it| !ends_soon(it, now));
    let Some(authority) = lasting.and_then(|it| Authority::load(it).ok()) else {
        return match Authority::generate(AUTHORITY_NAME) {
            Ok(made) => store(cluster, AUTHORITY, stored.as_deref(), made.credential(), None).await,
            Err(cause) => Ok(later("the routers' authority", &cause)),
        };
    };
    let (stored, hosts) = (secrets.get(&key), Vec::from_iter(domains.iter().map(|domain| format!("*.{domain}"))));
    if needs_issuing(stored.as_deref(), &authority, &hosts, now) {
        return match authority.issue(&Usage::Server(&hosts)) {
            Ok(Credential { certificate, key }) => {
                let issued = Credential { certificate: certificate + authority.certificate(), key };
                store(cluster, DEFAULT_CERTIFICATE, stored.as_deref(), &issued, Some(hosts.join(","))).await
            }
            Err(cause) => Ok(later("the routers' certificate", &cause)),
        };
    }
    let own = stored.as_deref().and_then(credential).filter(|it| !is_ours(it)).map(|it| only_certificates(&it));
    publish(cluster, maps, own.as_deref().unwrap_or(authority.certificate())).await?;
    Ok(Some(LONGEST_WAIT))
}

fn ends_soon(credential: &Credential, now: i64) -> bool {
    expiry(credential.certificate.as_bytes())
        .is_none_or(|end| end < now.saturating_add_unsigned(RENEW_BEFORE.as_secs()))
}

fn is_ours(credential: &Credential) -> bool {
    brought::issuer_name(&credential.certificate).as_deref() == Some(AUTHORITY_NAME)
}

/// An administrator's own certificate is never replaced.
fn needs_issuing(stored: Option<&Secret>, authority: &Authority, hosts: &[String], now: i64) -> bool {
    let Some((secret, found)) = stored.zip(stored.and_then(credential)) else { return true };
    let is_current = selector::annotation(&secret.metadata, HOSTS) == Some(&hosts.join(","))
        && found.certificate.ends_with(authority.certificate());
    is_ours(&found) && (!is_current || ends_soon(&found, now))
}

/// A `tls.crt` may hold the key as well.
fn only_certificates(credential: &Credential) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = credential.certificate.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")).collect()
}

async fn store(
    cluster: &Cluster,
    name: &str,
    old: Option<&Secret>,
    new: &Credential,
    hosts: Option<String>,
) -> Outcome {
    let (api, data) = (cluster.api::<Secret>(), tls_data(new));
    let metadata = json!({"name": name, "annotations": hosts.map(|hosts| json!({HOSTS: hosts}))});
    match old {
        Some(old) => {
            let patch = patch::unless_changed(&old.metadata, json!({"metadata": metadata, "data": data}));
            api.merge(&Key::new(NAMESPACE, name), &patch).await?
        }
        None => api.create(NAMESPACE, &tls_secret(metadata, data)).await?,
    };
    Ok(None)
}

async fn publish(cluster: &Cluster, maps: &Cache<ConfigMap>, bundle: &str) -> Result<(), Error> {
    let (api, key) = (cluster.api::<ConfigMap>(), Key::new(NAMESPACE, PUBLISHED));
    let map = json!({"metadata": {"name": PUBLISHED}, "data": {BUNDLE: bundle}});
    match maps.get(&key) {
        Some(old) if old.data.as_ref().and_then(|data| data.get(BUNDLE)).is_some_and(|it| it == bundle) => Ok(()),
        Some(_) => api.merge(&key, &map).await.map(drop),
        None => api.create(NAMESPACE, &map).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn only_our_own_certificate_is_renewed() {
        let [current, former, foreign] =
            [AUTHORITY_NAME, AUTHORITY_NAME, "own"].map(|it| Authority::generate(it).unwrap());
        let (hosts, now) = (["*.apps.test".to_owned()], Timestamp::now().as_second());
        for (issuer, host, days, expected) in [
            (&current, "*.apps.test", 0, false),
            (&current, "*.apps.test", 250, true),
            (&current, "*.old.test", 0, true),
            (&former, "*.apps.test", 0, true),
            (&foreign, "*.old.test", 400, false),
        ] {
            let mut issued = issuer.issue(&Usage::Server(&[host.into()])).unwrap();
            issued.certificate += issuer.certificate();
            let secret = from(tls_secret(json!({"annotations": {HOSTS: host}}), tls_data(&issued)));
            assert_eq!(needs_issuing(Some(&secret), &current, &hosts, now + days * 86_400), expected, "{host} {days}");
            let mixed = Credential { certificate: issued.key.clone() + &issued.certificate, key: String::new() };
            assert_eq!(only_certificates(&mixed), issued.certificate);
        }
    }
}
