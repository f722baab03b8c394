//! Puts each change to a Route or its endpoints into the table, and remembers the endpoints that have left. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_cluster::routes::{Route, Termination};
use rustls::pki_types::ServerName;

use super::{Site, Table};
use crate::endpoint::{Common, Endpoint, Way};
use crate::trust::Trust;

/// An endpoint of a Service, at the port that a Route asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Listed {
    pub(crate) address: SocketAddrV4,
    pub(crate) is_http2: bool,
    /// Otherwise it is terminating, and still serves.
    pub(crate) is_ready: bool,
}

/// Gives a Service's endpoints for a Route.
type Lister<'l> = &'l dyn Fn(&Key, &Route) -> Vec<Listed>;

pub(crate) struct Keeper {
    pub(crate) table: Arc<Table>,
    pub(crate) common: Arc<Common>,
    /// For Routes that name no authority of their own.
    pub(crate) service_trust: Arc<Trust>,
    served: HashMap<Key, Served>,
    /// Each Service, with the name of each Route that sends to it.
    users: BTreeSet<(Key, String)>,
    leaving: Vec<Arc<Endpoint>>,
}

struct Served {
    route: Arc<Route>,
    site: Arc<Site>,
    trust: Option<Arc<Trust>>,
}

impl Keeper {
    pub(crate) fn new(table: Arc<Table>, ports: [u16; 2]) -> Result<Self, rustls::Error> {
        let (common, service_trust) = (Arc::new(Common { ports, ..Common::default() }), Arc::new(Trust::new(true)?));
        Ok(Self { table, common, service_trust, served: HashMap::new(), users: BTreeSet::new(), leaving: Vec::new() })
    }

    pub(super) fn routes_to(&self, service: &Key) -> Vec<Key> {
        let users = self.users.range((service.clone(), String::new())..).take_while(|(used, _)| used == service);
        users.map(|(_, name)| Key::new(&service.namespace, name)).collect()
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Key> {
        self.served.keys().cloned()
    }

    /// The addresses that have left the table, and aren't yet let go.
    pub(crate) fn busy(&mut self) -> BTreeSet<Ipv4Addr> {
        self.leaving.retain(|endpoint| endpoint.is_held());
        self.leaving.iter().map(|endpoint| *endpoint.way.address.ip()).collect()
    }

    /// Serves a Route as it is now, with its endpoints as they are now.
    pub(crate) fn update(&mut self, key: &Key, route: Option<Arc<Route>>, list: Lister) {
        let old = self.served.remove(key);
        let new = route.and_then(|route| self.compile(route, old.as_ref()));
        let before = old.as_ref().map(|old| old.site.backends.endpoints()).unwrap_or_default();
        let mut unused: HashMap<_, Vec<_>> = HashMap::new();
        before.into_iter().for_each(|endpoint| unused.entry(endpoint.way.address).or_default().push(endpoint));
        if let Some(new) = &new {
            new.site.backends.replace(self.endpoints(key, new, list, &mut unused));
        }
        self.table.replace(old.as_ref().map(|old| &*old.site), new.as_ref().map(|new| new.site.clone()));
        if let (Some(old), None) = (&old, &new) {
            old.site.backends.replace(Vec::new());
        }
        for endpoint in unused.into_values().flatten() {
            endpoint.retire();
            self.leaving.push(endpoint);
        }
        let uses = |served: &Served| {
            Vec::from_iter(served.route.targets().map(|it| (Key::new(&key.namespace, &it.name), key.name.clone())))
        };
        old.iter().flat_map(uses).for_each(|used| _ = self.users.remove(&used));
        self.users.extend(new.iter().flat_map(uses));
        self.served.extend(new.map(|new| (key.clone(), new)));
    }

    fn compile(&self, route: Arc<Route>, old: Option<&Served>) -> Option<Served> {
        let site = match old {
            Some(old) if Arc::ptr_eq(&old.route, &route) => old.site.clone(),
            _ => Arc::new(Site::of(&route, old.map(|old| old.site.backends.clone()).unwrap_or_default())?),
        };
        let tls = route.spec.tls.as_ref().filter(|tls| tls.termination == Termination::Reencrypt);
        let trust = match (tls, old.filter(|old| old.route.spec.tls == route.spec.tls)) {
            (None, _) => None,
            (_, Some(old)) => old.trust.clone(),
            (Some(tls), None) if tls.destination_ca_certificate.is_empty() => Some(self.service_trust.clone()),
            (Some(tls), None) => {
                let own = Trust::new(false).ok()?;
                own.set(&tls.destination_ca_certificate).ok()?;
                Some(Arc::new(own))
            }
        };
        Some(Served { route, site, trust })
    }

    /// Each Service's weight and endpoints. One that is reached as before is taken from `unused`, with its connections.
    fn endpoints(
        &self,
        key: &Key,
        Served { route, trust, .. }: &Served,
        list: Lister,
        unused: &mut HashMap<SocketAddrV4, Vec<Arc<Endpoint>>>,
    ) -> Vec<(u16, Vec<Arc<Endpoint>>)> {
        let listed = Vec::from_iter(route.targets().map(|it| (it, list(&Key::new(&key.namespace, &it.name), route))));
        // As the Service proxy does, fall back to terminating pods only for want of any other.
        let has_ready = listed.iter().any(|(target, all)| target.weight > 0 && all.iter().any(|it| it.is_ready));
        let salt = route.metadata.uid.as_deref().unwrap_or_default();
        let mut services = Vec::new();
        for (target, all) in listed {
            let name = ServerName::try_from(format!("{}.{}.svc", target.name, key.namespace));
            let Ok(tls) = trust.clone().map(|trust| name.map(|name| (trust, name))).transpose() else { continue };
            let endpoint = |it: Listed| {
                let way = Way { address: it.address, is_http2: it.is_http2, tls: tls.clone() };
                let known = unused.get_mut(&it.address).and_then(|all| all.extract_if(.., |it| it.way == way).next());
                known.unwrap_or_else(|| Arc::new(Endpoint::new(way, salt, self.common.clone())))
            };
            services
                .push((target.weight, all.into_iter().filter(|it| it.is_ready || !has_ready).map(endpoint).collect()));
        }
        services
    }
}
