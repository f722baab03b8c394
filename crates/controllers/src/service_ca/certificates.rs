//! Keeps a certificate in the Secret that a Service's annotation names.

use evenkeel_cluster::{Cache, Cluster, Error, Key, Kind, Queue, reference};
use evenkeel_kinds::check::names;
use evenkeel_pki::{Credential, ServiceAuthority};
use evenkeel_schema::time;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, Service};
use serde_json::{Value, json};

use super::{Current, LONGEST_WAIT, PREFIXES, annotation, credential, later, tls_data, tls_secret};
use crate::ownership::is_deleting;
use crate::patch;
use crate::runner::{self, Outcome, trigger};

const SIGNED_BY: &str = "serving-cert-signed-by";
const ERROR: &str = "serving-cert-generation-error";
const ORIGIN: &str = "originating-service-name";
const ORIGIN_UID: &str = "originating-service-uid";
/// A certificate with fewer seconds left is issued again. Only an administrator's own authority lasts that long.
const LEAST_LEFT: i64 = 90 * 24 * 3600;

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("{0:?} can't name a Secret: it {1}")]
    Name(String, &'static str),
    #[error("the Secret {0} exists and wasn't made for this Service: delete it, or name another")]
    Taken(String),
}

pub(super) async fn run(cluster: &Cluster, current: &Current) {
    let (services, secrets) = tokio::join!(cluster.cache::<Service>(), cluster.metadata(Kind::of::<Secret>()));
    let (queue, all, neighbours) = (Queue::default(), services.clone(), services.clone());
    let asking = |service: &Service| secret_name(service).map(|_| Key::of(&service.metadata));
    let _triggers = [
        trigger(&services, &queue, move |change| asking(change.new.as_ref()?)),
        current.trigger(&queue, move || all.list().iter().filter_map(|it| asking(it)).collect()),
        trigger(&secrets, &queue, move |change| {
            let mut services = neighbours.in_namespace(&change.key.namespace);
            services.retain(|it| secret_name(it) == Some(&change.key.name));
            services.into_iter().map(|it| Key::of(&it.metadata))
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, current, &services, key).boxed()).await;
}

fn secret_name(service: &Service) -> Option<&str> {
    annotation(&service.metadata, "serving-cert-secret-name").filter(|_| !is_deleting(&service.metadata))
}

async fn reconcile(cluster: &Cluster, current: &Current, services: &Cache<Service>, key: Key) -> Outcome {
    let (Some(service), Some(authority)) = (services.get(&key), current.get()) else { return Ok(None) };
    let Some(name) = secret_name(&service) else { return Ok(None) };
    let (api, secret_key) = (cluster.api::<Secret>(), Key::new(&key.namespace, name));
    let found = if names::subdomain(name).is_ok() { api.get(&secret_key).await? } else { None };
    let stored: Option<Secret> = found.map(|it| it.decode()).transpose()?;
    let verdict = needs_issuing(&service, name, stored.as_ref(), &authority, Timestamp::now().as_second());
    if verdict == Ok(true) {
        let secret = match authority.issue(&hosts(&service)) {
            Ok(issued) => secret(&service, name, &issued),
            Err(cause) => return Ok(later("a Service's certificate", &cause)),
        };
        match stored {
            Some(stored) => api.merge(&secret_key, &patch::unless_changed(&stored.metadata, secret)).await?,
            None => api.create(&key.namespace, &secret).await?,
        };
    }
    report(cluster, &service, verdict.map(|_| authority.name())).await.map(|()| Some(LONGEST_WAIT))
}

fn needs_issuing(
    service: &Service,
    name: &str,
    stored: Option<&Secret>,
    authority: &ServiceAuthority,
    now: i64,
) -> Result<bool, Refusal> {
    names::subdomain(name).map_err(|why| Refusal::Name(name.into(), why))?;
    let Some(stored) = stored else { return Ok(true) };
    if annotation(&stored.metadata, ORIGIN) != service.metadata.name.as_deref() {
        return Err(Refusal::Taken(name.into()));
    }
    let lasts =
        |it: &Credential| evenkeel_pki::expiry(it.certificate.as_bytes()).is_some_and(|end| end - now > LEAST_LEFT);
    let is_sound = credential(stored).is_some_and(|it| lasts(&it) && authority.has_issued(&it, &hosts(service)));
    Ok(!is_sound || annotation(&stored.metadata, ORIGIN_UID) != service.metadata.uid.as_deref())
}

fn hosts(service: &Service) -> Vec<String> {
    let Key { namespace, name } = Key::of(&service.metadata);
    let own = ["", ".cluster.local"].map(|domain| format!("{name}.{namespace}.svc{domain}"));
    let is_headless = service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None"));
    let of_pods = own.clone().map(|host| format!("*.{host}")).into_iter().filter(|_| is_headless);
    own.into_iter().chain(of_pods).collect()
}

/// Under both prefixes.
fn annotations(pairs: &[(&str, Option<&str>)]) -> Value {
    PREFIXES
        .iter()
        .flat_map(|prefix| pairs.iter().map(move |(name, value)| (format!("{prefix}{name}"), *value)))
        .collect()
}

fn secret(service: &Service, name: &str, issued: &Credential) -> Value {
    let (owner, uid) = (service.metadata.name.as_deref(), service.metadata.uid.as_deref());
    let expiry = evenkeel_pki::expiry(issued.certificate.as_bytes()).and_then(|it| Timestamp::from_second(it).ok());
    let metadata = json!({
        "name": name,
        "annotations": annotations(&[(ORIGIN, owner), (ORIGIN_UID, uid), ("expiry", expiry.map(time::format).as_deref())]),
        "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": owner, "uid": uid}],
    });
    tls_secret(metadata, tls_data(issued))
}

async fn report(cluster: &Cluster, service: &Service, signer: Result<String, Refusal>) -> Result<(), Error> {
    let signer = signer.map_err(|refusal| refusal.to_string());
    let pairs = [(SIGNED_BY, signer.as_deref().ok()), (ERROR, signer.as_ref().err().map(String::as_str))];
    if pairs.iter().all(|(name, value)| annotation(&service.metadata, name) == *value) {
        return Ok(());
    }
    if let Err(why) = &signer {
        cluster.recorder("service-ca").warning(reference(service), "NoServingCertificate", why);
    }
    let patch = json!({"metadata": {"annotations": annotations(&pairs)}});
    cluster.api::<Service>().merge(&Key::of(&service.metadata), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    fn service(name: &str, uid: &str, address: &str) -> Service {
        from(json!({"metadata": {"namespace": "n", "name": name, "uid": uid}, "spec": {"clusterIP": address}}))
    }

    #[test]
    fn a_certificate_is_issued_again_only_when_it_no_longer_fits_and_never_over_anothers_secret() {
        let [authority, successor] = [0, 1].map(|now| ServiceAuthority::generate(now, None).unwrap());
        let own = service("a", "1", "172.30.0.9");
        let stored: Secret = from(secret(&own, "tls", &authority.issue(&hosts(&own)).unwrap()));
        let emptied = Secret { data: None, ..stored.clone() };
        for (service, stored, authority, expected) in [
            (&own, None, &authority, Ok(true)),
            (&own, Some(&stored), &authority, Ok(false)),
            (&own, Some(&stored), &successor, Ok(true)),
            (&own, Some(&emptied), &authority, Ok(true)),
            (&service("a", "2", "172.30.0.9"), Some(&stored), &authority, Ok(true)),
            (&service("a", "1", "None"), Some(&stored), &authority, Ok(true)),
            (&service("b", "3", "None"), Some(&stored), &authority, Err(Refusal::Taken("tls".into()))),
            (&own, Some(&Secret::default()), &authority, Err(Refusal::Taken("tls".into()))),
        ] {
            assert_eq!(needs_issuing(service, "tls", stored, authority, 0), expected, "{service:?}");
        }
        let after = |days: i64| Timestamp::now().as_second() + days * 24 * 3600;
        let aged = [600, 700].map(|days| needs_issuing(&own, "tls", Some(&stored), &authority, after(days)));
        assert_eq!(aged, [Ok(false), Ok(true)]);
        assert!(matches!(needs_issuing(&own, "a/b", None, &authority, 0), Err(Refusal::Name(..))));
    }
}
