//! The cluster's rules for registries: which may be used, how they are trusted, and what stands in for them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::reference::{canonical_registry, is_short, split_port};
use crate::{Error, Reference, ReferenceError};

/// The domain of the images that are made from this binary. No registry can have it, so no rule is about it.
const BUILT_IN: &str = "evenkeel.invalid";

/// A *scope* is `HOST[:PORT]`, with any part of a repository and then a tag or digest, or else `*.DOMAIN`.
///
/// Nodes of other versions read this as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub blocked: Vec<String>,
    /// If there are any, all other scopes are blocked.
    pub allowed: Vec<String>,
    /// Reached without checking a certificate, or else without TLS.
    pub insecure: Vec<String>,
    /// The registries in which a name without one is looked for.
    pub search: Vec<String>,
    /// The registries that ordinary users may import from, each with whether they may do so insecurely.
    pub importable: BTreeMap<String, bool>,
    pub mirrors: Vec<Mirrors>,
    /// Further authorities as PEM, by registry.
    pub authorities: BTreeMap<String, String>,
    pub own: Option<OwnRegistry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mirrors {
    pub source: String,
    pub mirrors: Vec<String>,
    /// They serve names with a digest. Others serve those with only a tag.
    pub by_digest: bool,
    pub spare_source: bool,
}

/// The cluster's registry, whose name only pods can look up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnRegistry {
    pub name: String,
    pub address: IpAddr,
    pub authority: String,
}

/// A place in which to look for an image.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) name: Reference,
    pub(crate) is_mirror: bool,
    /// Why it may not be asked.
    pub(crate) ban: Option<Error>,
}

impl Policy {
    /// What `text` may mean, in the order in which to try.
    pub fn names(&self, text: &str) -> Result<Vec<Reference>, ReferenceError> {
        let plain = text.parse()?;
        match self.search.is_empty() || !is_short(text) {
            true => Ok(vec![plain]),
            false => self.search.iter().map(|registry| format!("{registry}/{text}").parse()).collect(),
        }
    }

    /// Fails if the image may not be used, even where it is at hand.
    pub fn check(&self, name: &Reference) -> Result<(), Error> {
        if name.registry() == BUILT_IN {
            return Ok(());
        }
        self.check_blocked(name)?;
        let is_allowed = self.allowed.is_empty() || self.allowed.iter().any(|scope| covers(scope, name));
        if is_allowed || self.own_for(name.registry()).is_some() { Ok(()) } else { Err(Error::NotAllowed) }
    }

    /// Fails if an ordinary user may not import the image.
    pub fn check_import(&self, name: &Reference, insecurely: bool) -> Result<(), Error> {
        let permits = |(scope, lax): (&String, &bool)| covers(scope, name) && (*lax || !insecurely);
        let is_free = self.importable.is_empty() || self.own_for(name.registry()).is_some();
        if is_free || self.importable.iter().any(permits) { Ok(()) } else { Err(Error::NotImportable) }
    }

    /// Whether a pull of `name` might ask the cluster's own registry.
    pub fn leads_home(&self, name: &Reference) -> bool {
        self.endpoints(name).iter().any(|it| it.ban.is_none() && self.own_for(it.name.registry()).is_some())
    }

    /// A tag beside a digest can't make a name allowed, but it is still one that may be blocked.
    pub fn check_blocked(&self, name: &Reference) -> Result<(), Error> {
        let by_tag = name.tag().and_then(|tag| name.tagged(tag).ok());
        let blocks = |scope: &&String| covers(scope, name) || by_tag.as_ref().is_some_and(|it| covers(scope, it));
        let entry = self.blocked.iter().find(blocks).filter(|_| name.registry() != BUILT_IN);
        entry.map_or(Ok(()), |scope| Err(Error::Blocked(scope.clone())))
    }

    /// The mirrors of the most specific source, then the name itself.
    pub(crate) fn endpoints(&self, name: &Reference) -> Vec<Endpoint> {
        let itself = |ban| Endpoint { name: name.clone(), is_mirror: false, ban };
        if let Err(ban) = self.check(name) {
            return vec![itself(Some(ban))];
        }
        let fitting = || self.mirrors.iter().filter(|it| covers(&it.source, name));
        let sets = || fitting().filter(|it| it.by_digest == name.digest().is_some());
        let closest = sets().map(|it| &it.source).max_by_key(|source| (!source.starts_with('*'), source.len()));
        let mut endpoints = Vec::<Endpoint>::new();
        for set in sets().filter(|it| Some(&it.source) == closest) {
            let rest = remainder(&set.source, name).unwrap_or_default();
            for name in set.mirrors.iter().filter_map(|mirror| format!("{mirror}{rest}").parse().ok()) {
                if endpoints.iter().all(|known| known.name != name) {
                    endpoints.push(Endpoint { ban: self.check_blocked(&name).err(), name, is_mirror: true });
                }
            }
        }
        endpoints.push(itself(fitting().find(|it| it.spare_source).map(|it| Error::OnlyMirrors(it.source.clone()))));
        endpoints
    }

    pub(crate) fn is_insecure(&self, name: &Reference) -> bool {
        self.insecure.iter().any(|scope| covers(scope, name))
    }

    /// Whether an administrator has named this registry as one to use.
    pub(crate) fn lists(&self, registry: &str) -> bool {
        let mirrors = self.mirrors.iter().flat_map(|it| &it.mirrors);
        let scopes = [&self.allowed, &self.insecure, &self.search].into_iter().flatten().chain(mirrors);
        let mut hosts = scopes.chain(self.importable.keys()).filter_map(|scope| scope.split('/').next());
        hosts.any(|host| canonical_registry(host) == canonical_registry(registry))
    }

    pub(crate) fn own_for(&self, registry: &str) -> Option<&OwnRegistry> {
        self.own.as_ref().filter(|own| own.name == canonical_registry(registry))
    }
}

fn covers(scope: &str, name: &Reference) -> bool {
    remainder(scope, name).is_some()
}

/// What follows `scope` in the name, if it is within that.
fn remainder(scope: &str, name: &Reference) -> Option<String> {
    let written = name.digest().map_or_else(|| name.to_string(), |digest| name.pinned(digest).to_string());
    let registry = canonical_registry(name.registry());
    let path = written.get(name.registry().len()..)?;
    let (host, within) = scope.split_at(scope.find('/').unwrap_or(scope.len()));
    let is_its_host = match canonical_registry(host) {
        host if host.starts_with("*.") => split_port(&registry).0.ends_with(&host[1..]),
        host => host == registry,
    };
    let rest = path.strip_prefix(within).filter(|rest| rest.is_empty() || rest.starts_with(['/', ':', '@']));
    rest.filter(|_| is_its_host).map(String::from)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Digest;

    fn policy(json: Value) -> Policy {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_scope_ends_at_a_boundary_and_holds_for_every_spelling() {
        let cases = [
            ("quay.io", "quay.io/a", true),
            ("quay.io", "QUAY.io:443/a", true),
            ("quay.io", "quay.io:0443/a", true),
            ("quay.io:443", "quay.io/a", true),
            ("quay.io", "quay.io:5000/a", false),
            ("quay.io", "quay.io.example/a", false),
            ("quay.io/a", "quay.io/a/b", true),
            ("quay.io/a", "quay.io/ab", false),
            ("quay.io/a:1", "quay.io/a:1", true),
            ("quay.io/a:1", "quay.io/a:12", false),
            ("docker.io", "nginx", true),
            ("docker.io", "registry-1.docker.io/library/nginx", true),
            ("*.example.com", "a.b.example.com:5000/a", true),
            ("*.example.com", "badexample.com/a", false),
            ("*.invalid", "evenkeel.invalid/builder", false),
        ];
        for (scope, name, is_blocked) in cases {
            let verdict = policy(json!({"blocked": [scope]})).check(&name.parse().unwrap());
            assert_eq!(verdict.is_err(), is_blocked, "{scope} for {name}");
        }
    }

    #[test]
    fn a_tag_beside_a_digest_gets_round_nothing() {
        let digest = Digest::of(b"");
        let (name, pinned) = (format!("quay.io/a:1@{digest}").parse().unwrap(), format!("quay.io/a@{digest}"));
        for rules in
            [json!({"blocked": [pinned]}), json!({"blocked": ["quay.io/a:1"]}), json!({"allowed": ["quay.io/a:1"]})]
        {
            assert!(policy(rules.clone()).check(&name).is_err(), "{rules}");
        }
    }

    #[test]
    fn mirrors_come_first_and_each_ban_is_told() {
        let digest = Digest::of(b"");
        let policy = policy(json!({
            "blocked": ["bad.example"],
            "mirrors": [
                {"source": "quay.io", "mirrors": ["all.example/quay"]},
                {"source": "quay.io/team", "mirrors": ["near.example/t", "bad.example"]},
                {"source": "quay.io/team", "mirrors": ["near.example/t", "far.example/t"]},
                {"source": "*.corp.example", "mirrors": ["pins.example"], "byDigest": true, "spareSource": true},
            ],
        }));
        let cases = [
            ("quay.io/a:1".into(), "all.example/quay/a:1 quay.io/a:1".into()),
            (
                "quay.io/team/a:1".into(),
                "near.example/t/a:1 !bad.example/a:1 far.example/t/a:1 quay.io/team/a:1".into(),
            ),
            (format!("quay.io/a@{digest}"), format!("quay.io/a@{digest}")),
            (format!("r.corp.example/a@{digest}"), format!("pins.example/a@{digest} !r.corp.example/a@{digest}")),
            ("r.corp.example/a:1".into(), "!r.corp.example/a:1".into()),
        ];
        for (name, expected) in cases {
            let show = |it: &Endpoint| format!("{}{}", if it.ban.is_some() { "!" } else { "" }, it.name);
            let endpoints = policy.endpoints(&name.parse().unwrap());
            assert_eq!(Vec::from_iter(endpoints.iter().map(show)).join(" "), expected);
        }
    }

    #[test]
    fn only_short_names_are_searched_for() {
        let policy = policy(json!({"search": ["a.example", "docker.io"]}));
        let names = |text| Vec::from_iter(policy.names(text).unwrap().iter().map(Reference::to_string));
        assert_eq!(names("app:1"), ["a.example/app:1", "docker.io/library/app:1"]);
        assert_eq!(names("b.example/app:1"), ["b.example/app:1"]);
    }
}
