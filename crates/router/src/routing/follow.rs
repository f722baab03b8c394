//! Feeds the keeper from the API, and says how far it has come.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_cluster::acknowledgements::Routed;
use evenkeel_cluster::routes::{self, Route};
use evenkeel_cluster::{Cache, Cluster, Key, Listings, Object, Observer, Pulse, selector};
use evenkeel_kinds::openshift::router::{DEFAULT_CERTIFICATE, NAMESPACE};
use evenkeel_kinds::openshift::service_ca::{BUNDLE_KEY, BUNDLE_MAP};
use evenkeel_pki::brought;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::discovery::v1::{EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Table;
use super::keeper::{Keeper, Listed};

pub(crate) struct Follower<'a> {
    cluster: &'a Cluster,
    routed: &'a watch::Sender<Routed>,
    keeper: Keeper,
    routes: Cache<Route>,
    listings: Listings,
    news: Arc<News>,
    _observers: [Observer; 3],
    /// The default certificate and the Services' authority, once any Route has needed them.
    keys: Option<[Observer; 2]>,
}

/// What has changed since the last look.
#[derive(Default)]
struct News {
    routes: Mutex<BTreeSet<Key>>,
    services: Mutex<BTreeSet<Key>>,
    arrived: Notify,
    pulse: Pulse,
}

impl<'a> Follower<'a> {
    /// Returns once the table is whole.
    pub(crate) async fn open(
        cluster: &'a Cluster,
        table: Arc<Table>,
        ports: [u16; 2],
        routed: &'a watch::Sender<Routed>,
    ) -> Result<Self, rustls::Error> {
        let (routes, listings) = tokio::join!(cluster.cache::<Route>(), Listings::open(cluster));
        let news = Arc::new(News { pulse: Pulse::new("Routes"), ..News::default() });
        let _observers = [
            observe(&routes, &news, |news| &news.routes, |key, _| Some(key.clone())),
            observe(&listings.services, &news, |news| &news.services, |key, _| Some(key.clone())),
            observe(&listings.slices, &news, |news| &news.services, service_of),
        ];
        let keeper = Keeper::new(table, ports)?;
        let mut follower = Self { cluster, routed, keeper, routes, listings, news, _observers, keys: None };
        follower.catch_up().await;
        Ok(follower)
    }

    pub(crate) async fn keep(mut self) -> Infallible {
        loop {
            let revision = self.routed.borrow().revision;
            tokio::select! {
                () = self.news.arrived.notified() => {}
                () = self.listings.slices.passed(revision) => {}
                () = self.keeper.common.released.notified() => {}
            }
            self.catch_up().await;
        }
    }

    async fn catch_up(&mut self) {
        // First, so that the news holds all up to it.
        let revision = self.listings.slices.revision();
        self.news.pulse.work_taken(false);
        let mut changed = std::mem::take(&mut *self.news.routes.lock());
        let services = std::mem::take(&mut *self.news.services.lock());
        changed.extend(services.iter().flat_map(|service| self.keeper.routes_to(service)));
        if services.contains(&routes::service()) {
            changed.extend(self.keeper.routes());
        }
        let routers = sockets(&self.listings.slices_of(&routes::service()));
        for key in changed {
            let route = self.routes.get(&key);
            if self.keys.is_none() && route.as_ref().is_some_and(|route| route.spec.tls.is_some()) {
                self.keys = Some(watch_keys(self.cluster, &self.keeper).await);
            }
            self.keeper.update(&key, route, &|service, route| {
                let slices = self.listings.services.get(service).map(|_| self.listings.slices_of(service));
                let mut all = listed(&slices.unwrap_or_default(), route);
                // A connection would go round for ever.
                all.retain(|it| !routers.contains(&it.address));
                all
            });
            // Reading a key can take milliseconds, and requests are waiting.
            tokio::task::coop::consume_budget().await;
        }
        let now = Routed { revision, busy: self.keeper.busy() };
        self.routed.send_if_modified(|told| std::mem::replace(told, now.clone()) != now);
    }
}

fn observe<K: Object>(
    cache: &Cache<K>,
    news: &Arc<News>,
    list: fn(&News) -> &Mutex<BTreeSet<Key>>,
    concerned: fn(&Key, &K) -> Option<Key>,
) -> Observer {
    let news = news.clone();
    cache.on_change(move |change| {
        news.pulse.work_arrived();
        list(&news).lock().extend(change.versions().filter_map(|object| concerned(&change.key, object)));
        news.arrived.notify_one();
    })
}

fn service_of(key: &Key, slice: &EndpointSlice) -> Option<Key> {
    Some(Key::new(&key.namespace, selector::label(&slice.metadata, SERVICE_NAME)?))
}

/// What was last usable stays in force.
async fn watch_keys(cluster: &Cluster, keeper: &Keeper) -> [Observer; 2] {
    let [secret, map] =
        [DEFAULT_CERTIFICATE, BUNDLE_MAP].map(|it| format!("metadata.namespace={NAMESPACE},metadata.name={it}"));
    let (secret, map) = tokio::join!(cluster.cache_where::<Secret>(&secret), cluster.cache_where::<ConfigMap>(&map));
    let (table, trust) = (keeper.table.clone(), keeper.service_trust.clone());
    let identity = secret.on_change(move |change| {
        let Some(data) = change.new.as_ref().and_then(|secret| secret.data.as_ref()) else { return };
        let text = |key: &str| data.get(key).and_then(|it| str::from_utf8(&it.0).ok()).unwrap_or_default();
        match brought::identity(text("tls.crt"), text("tls.key"), "") {
            Ok(identity) => *table.default_identity.write() = Some(Arc::new(identity)),
            Err(why) => tracing::warn!("the Secret {} can't be used: {why}", change.key),
        }
    });
    let authority = map.on_change(move |change| {
        let bundle = change.new.as_ref().and_then(|map| map.data.as_ref()?.get(BUNDLE_KEY));
        if let Some(Err(why)) = bundle.map(|pem| trust.set(pem)) {
            tracing::warn!("the ConfigMap {} can't be used: {why}", change.key);
        }
    });
    [identity, authority]
}

/// Never a name, nor an address that means this machine or its link.
fn address(slice: &EndpointSlice, addresses: &[String], port: &EndpointPort) -> Option<SocketAddrV4> {
    let ip: Ipv4Addr = addresses.first().filter(|_| slice.address_type == "IPv4")?.parse().ok()?;
    let is_special = ip.is_loopback() || ip.is_link_local() || ip.is_unspecified();
    (!is_special).then_some(SocketAddrV4::new(ip, port.port?.try_into().ok()?))
}

fn sockets(slices: &[Arc<EndpointSlice>]) -> BTreeSet<SocketAddrV4> {
    let mut all = BTreeSet::new();
    for (slice, port) in slices.iter().flat_map(|slice| slice.ports.iter().flatten().map(move |port| (slice, port))) {
        all.extend(slice.endpoints.iter().filter_map(|it| address(slice, &it.addresses, port)));
    }
    all
}

/// A Route that names no port gets the first.
fn listed(slices: &[Arc<EndpointSlice>], route: &Route) -> Vec<Listed> {
    let is_wanted = |port: &&EndpointPort| match route.spec.port.as_ref().map(|it| &it.target_port) {
        _ if port.protocol.as_deref().is_some_and(|protocol| protocol != "TCP") => false,
        Some(IntOrString::Int(number)) => port.port == Some(*number),
        Some(IntOrString::String(name)) => port.name.as_ref() == Some(name) || port.port == name.parse().ok(),
        None => true,
    };
    // An endpoint that is moving between slices comes twice.
    let mut all = BTreeMap::new();
    for slice in slices {
        let Some(port) = slice.ports.iter().flatten().find(is_wanted) else { continue };
        let is_http2 = matches!(port.app_protocol.as_deref(), Some("h2c" | "kubernetes.io/h2c"));
        for endpoint in &slice.endpoints {
            let state = endpoint.conditions.clone().unwrap_or_default();
            let is_ready = state.ready.unwrap_or(true);
            let serves = is_ready || (state.terminating == Some(true) && state.serving != Some(false));
            let address = address(slice, &endpoint.addresses, port).filter(|_| serves);
            all.extend(address.map(|address| (address, Listed { address, is_http2, is_ready })));
        }
    }
    all.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_serving_ip_endpoints_at_the_routes_port_are_listed() {
        let ports = json!([
            {"name": "dns", "port": 53, "protocol": "UDP"},
            {"name": "web", "port": 8080},
            {"name": "rpc", "port": 9000, "appProtocol": "kubernetes.io/h2c"},
        ]);
        let endpoints = json!([
            {"addresses": ["10.0.0.1"]},
            {"addresses": ["10.0.0.2"], "conditions": {"ready": false}},
            {"addresses": ["10.0.0.3"], "conditions": {"ready": false, "serving": true, "terminating": true}},
            {"addresses": ["127.0.0.1"]},
            {"addresses": ["169.254.1.1"]},
        ]);
        let slice = |sort, endpoints| from_value(json!({"addressType": sort, "ports": ports, "endpoints": endpoints}));
        let named = slice("FQDN", json!([{"addresses": ["10.0.0.4"]}]));
        let slices =
            [slice("IPv4", endpoints.clone()), slice("IPv4", endpoints), named].map(|it| Arc::new(it.unwrap()));
        for (port, expected) in [
            (json!(null), "10.0.0.1:8080 false true, 10.0.0.3:8080 false false"),
            (json!({"targetPort": "rpc"}), "10.0.0.1:9000 true true, 10.0.0.3:9000 true false"),
            (json!({"targetPort": 9000}), "10.0.0.1:9000 true true, 10.0.0.3:9000 true false"),
            (json!({"targetPort": "dns"}), ""),
        ] {
            let found = listed(&slices, &from_value(json!({"spec": {"port": port}})).unwrap());
            let found = found.iter().map(|it| format!("{} {} {}", it.address, it.is_http2, it.is_ready));
            assert_eq!(Vec::from_iter(found).join(", "), expected);
        }
    }
}
