//! Every admitted Route, by its host. A change replaces one entry, and no connection notices.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use evenkeel_cluster::routes::{Insecure, Termination};
use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::Site;
use crate::fault::Fault;

#[derive(Default)]
pub(crate) struct Table {
    hosts: RwLock<HashMap<String, Host>>,
    pub(crate) default_identity: RwLock<Option<Arc<CertifiedKey>>>,
}

#[derive(Default)]
struct Host {
    /// Of two namespaces that both seem admitted for a moment, the one that was first.
    namespace: String,
    /// The most specific first.
    sites: Vec<Arc<Site>>,
}

impl Table {
    /// In one step, so that no request finds neither.
    pub(super) fn replace(&self, old: Option<&Site>, new: Option<Arc<Site>>) {
        let mut hosts = self.hosts.write();
        if let Some((old, host)) = old.and_then(|old| Some((old, hosts.get_mut(&old.host)?))) {
            host.sites.retain(|site| site.key != old.key);
        }
        if let Some(new) = &new {
            let host = hosts.entry(new.host.clone()).or_default();
            let rank = |site: &Site| (Reverse(site.path.len()), !site.settings.is_exact);
            host.sites
                .insert(host.sites.partition_point(|it| (rank(it), &it.key) < (rank(new), &new.key)), new.clone());
        }
        for name in old.into_iter().chain(new.as_deref()).map(|site| &site.host) {
            let Some(host) = hosts.get_mut(name) else { continue };
            let heir = host.sites.iter().find(|it| it.key.namespace == host.namespace).or(host.sites.first());
            match heir {
                Some(heir) => host.namespace.clone_from(&heir.key.namespace),
                None => drop(hosts.remove(name)),
            }
        }
    }

    /// The first of a host's own sites that `fits`, or else of its wildcard's.
    fn first(&self, host: &str, fits: impl Fn(&Site) -> bool) -> Option<Arc<Site>> {
        let hosts = self.hosts.read();
        let among = |name: &str| {
            let Host { namespace, sites } = hosts.get(name)?;
            sites.iter().find(|site| fits(site) && site.key.namespace == *namespace).cloned()
        };
        among(host).or_else(|| among(&host[host.find('.')?..]))
    }

    /// The site for a request, which came over TLS if it `is_secure`.
    pub(crate) fn find(&self, host: &str, path: &str, is_secure: bool) -> Result<Arc<Site>, Fault> {
        let serves = |site: &Site| match site.termination {
            Some(_) => is_secure || site.insecure != Insecure::None,
            None => !is_secure,
        };
        match self.first(host, |site| serves(site) && site.covers(path)) {
            Some(site) if is_secure && site.termination == Some(Termination::Passthrough) => Err(Fault::Misdirected),
            Some(site) => Ok(site),
            None if self.first(host, |site| site.covers(path)).is_none() => Err(Fault::NoRoute),
            None => Err(if is_secure { Fault::OnlyHttp } else { Fault::OnlyHttps }),
        }
    }

    /// The site that a TLS connection for this host is passed to, if any.
    pub(crate) fn passthrough(&self, host: &str) -> Option<Arc<Site>> {
        let site = self.first(host, |site| site.termination.is_some());
        site.filter(|site| site.termination == Some(Termination::Passthrough))
    }
}

impl ResolvesServerCert for Table {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let own = hello.server_name().and_then(|host| self.first(host, |site| site.identity.is_some()));
        own.and_then(|site| site.identity.clone()).or_else(|| self.default_identity.read().clone())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Table").finish_non_exhaustive()
    }
}
