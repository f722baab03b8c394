//! A Route, in the form that requests need.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_cluster::routes::{Header, Insecure, Route, Termination};
use evenkeel_cluster::{Key, selector};
use evenkeel_kinds::openshift::route::settings::{Balance, Settings};
use evenkeel_pki::brought;
use http::{HeaderName, HeaderValue};
use rustls::sign::CertifiedKey;

use super::balance::Backends;
use crate::endpoint::fingerprint;

/// Headers to set, or without a value to delete.
pub(crate) type Edits = Vec<(HeaderName, Option<HeaderValue>)>;

pub(crate) struct Site {
    pub(super) key: Key,
    /// For a wildcard, all from the first dot on.
    pub(super) host: String,
    pub(super) path: String,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    pub(crate) settings: Settings,
    pub(crate) termination: Option<Termination>,
    pub(crate) insecure: Insecure,
    pub(crate) cookie: Option<Cookie>,
    pub(crate) hsts: Option<HeaderValue>,
    pub(crate) request_edits: Edits,
    pub(crate) response_edits: Edits,
    /// Shared with the Route's earlier and later sites, so that a request which has one never uses a retired endpoint.
    pub(crate) backends: Arc<Backends>,
}

/// The cookie that keeps a client with its pod.
pub(crate) struct Cookie {
    pub(crate) name: String,
    pub(crate) attributes: String,
}

impl Site {
    /// `None` unless the Route is admitted and sound. Its status may be about an earlier version of it.
    pub(super) fn of(route: &Route, backends: Arc<Backends>) -> Option<Self> {
        let (host, tls) = (route.admitted_host()?, route.spec.tls.as_ref());
        let settings = Settings::parse(|key| selector::annotation(&route.metadata, key)).ok()?;
        let own = tls.filter(|tls| !tls.certificate.is_empty());
        let identity = own.map(|tls| brought::identity(&tls.certificate, &tls.key, &tls.ca_certificate));
        let actions = route.spec.http_headers.as_ref().map(|it| it.actions.clone()).unwrap_or_default();
        Some(Self {
            key: Key::of(&route.metadata),
            host: if route.is_wildcard() { &host[host.find('.')?..] } else { host }.to_owned(),
            path: route.spec.path.clone(),
            identity: identity.transpose().ok()?.map(Arc::new),
            termination: route.termination(),
            insecure: tls.map(|tls| tls.insecure).unwrap_or_default(),
            cookie: settings.is_sticky.then(|| Cookie::of(route, &settings)),
            hsts: settings.hsts.as_deref().map(HeaderValue::from_str).transpose().ok()?,
            request_edits: edits(actions.request)?,
            response_edits: edits(actions.response)?,
            settings,
            backends,
        })
    }

    /// `/api` covers `/api/a`, and not `/apiary`.
    pub(super) fn covers(&self, path: &str) -> bool {
        let is_below = |rest: &str| !self.settings.is_exact && (rest.starts_with('/') || self.path.ends_with('/'));
        path.strip_prefix(self.path.as_str()).is_some_and(|rest| rest.is_empty() || is_below(rest))
    }

    /// The path that the pod is to see, if that is another.
    pub(crate) fn rewrite(&self, path: &str) -> Option<String> {
        let target = self.settings.rewrite.as_ref()?;
        let rest = path.strip_prefix(self.path.trim_end_matches('/'))?;
        Some(if rest.is_empty() { target.clone() } else { [target.trim_end_matches('/'), rest].concat() })
    }

    pub(crate) fn allows(&self, client: IpAddr) -> bool {
        self.settings.allowed.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&client)))
    }

    /// Without cookies to go by, a passed-through client is kept with its pod by its address.
    pub(crate) fn balance(&self) -> Balance {
        let is_passed = self.termination == Some(Termination::Passthrough);
        self.settings.balance.unwrap_or(if is_passed { Balance::Source } else { Balance::Random })
    }
}

impl Cookie {
    fn of(route: &Route, settings: &Settings) -> Self {
        let is_secure = route.spec.tls.as_ref().is_some_and(|tls| tls.insecure != Insecure::Allow);
        let mut attributes = format!("path=/; HttpOnly{}", if is_secure { "; Secure" } else { "" });
        if let Some(same_site) = settings.same_site.or(is_secure.then_some("None")) {
            attributes += &format!("; SameSite={same_site}");
        }
        let name = settings.cookie_name.clone().unwrap_or_else(|| fingerprint(&Key::of(&route.metadata).to_string()));
        Self { name, attributes }
    }
}

fn edits(headers: Option<Vec<Header>>) -> Option<Edits> {
    let edit = |Header { name, action }| {
        let value = action.set.map(|set| HeaderValue::try_from(set.value.replace("%%", "%")));
        Some((HeaderName::try_from(name).ok()?, value.transpose().ok()?))
    };
    headers.into_iter().flatten().map(edit).collect()
}
