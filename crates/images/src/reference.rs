//! Image names.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Digest;

pub(crate) const DOCKER_HUB: &str = "docker.io";

/// A full image name. Parsing fills in what Docker's short names leave out: `nginx` is
/// `docker.io/library/nginx:latest`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

/// Why a text is not an image name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceError {
    #[error("invalid reference format: the registry must be a host name or an address, with an optional port")]
    Registry,
    #[error("invalid reference format: the repository must be lowercase letters and digits joined by '.', '_' or '-'")]
    Repository,
    #[error("invalid reference format: the name must be at most 255 characters")]
    TooLong,
    #[error("invalid reference format: the tag must be 1 to 128 letters, digits, '_', '.' or '-'")]
    Tag,
    #[error("invalid reference format: the digest must be sha256: or sha512: and its lowercase hexadecimal digits")]
    Digest,
}

impl Reference {
    /// The host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// Absent only where a digest is present.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// When present, this decides which image is meant, and the tag is only a remark.
    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// The same repository at `digest`, without a tag.
    pub fn pinned(&self, digest: &Digest) -> Self {
        Self { tag: None, digest: Some(digest.clone()), ..self.clone() }
    }

    /// The same repository at `tag`.
    pub fn tagged(&self, tag: &str) -> Result<Self, ReferenceError> {
        is_tag(tag).then(|| Self { tag: Some(tag.into()), digest: None, ..self.clone() }).ok_or(ReferenceError::Tag)
    }

    /// Whether its registry is on loopback by its spelling alone.
    pub fn is_on_loopback(&self) -> bool {
        crate::is_loopback(split_port(&self.registry).0)
    }

    /// What the registry is asked for.
    pub(crate) fn version(&self) -> String {
        self.digest.as_ref().map(Digest::to_string).or_else(|| self.tag.clone()).unwrap_or_default()
    }
}

impl FromStr for Reference {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, ReferenceError> {
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => (text, Some(Digest::try_from(digest.to_owned())?)),
            None => (text, None),
        };
        let (name, tag) = match text.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (text, digest.is_none().then_some("latest")),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if looks_like_host(host) => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let repository = format!("{library}{path}");
        // Measured once complete, so that the full name of what was accepted is accepted too.
        if registry.len().max(repository.len()) > 255 {
            return Err(ReferenceError::TooLong);
        }
        if !is_registry(registry) {
            return Err(ReferenceError::Registry);
        }
        if !path.split('/').all(is_path_component) {
            return Err(ReferenceError::Repository);
        }
        if !tag.is_none_or(is_tag) {
            return Err(ReferenceError::Tag);
        }
        Ok(Self { registry: registry.to_owned(), repository, tag: tag.map(str::to_owned), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(out, ":{tag}")?;
        }
        self.digest.as_ref().map_or(Ok(()), |digest| write!(out, "@{digest}"))
    }
}

pub(crate) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

/// One spelling for all that mean the same registry.
pub(crate) fn canonical_registry(authority: &str) -> String {
    let (host, port) = split_port(authority);
    let host = host.to_ascii_lowercase();
    let host = if ["index.docker.io", "registry-1.docker.io"].contains(&&*host) { DOCKER_HUB.into() } else { host };
    match port.and_then(|port| port.parse::<u16>().ok()).filter(|port| *port != 443) {
        Some(port) => format!("{host}:{port}"),
        None => host,
    }
}

/// Whether the name leaves its registry out.
pub(crate) fn is_short(text: &str) -> bool {
    !text.split_once('/').is_some_and(|(first, _)| looks_like_host(first))
}

fn looks_like_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
}

fn is_registry(authority: &str) -> bool {
    let (host, port) = split_port(authority);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let host_fits = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    host_fits && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_path_component(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    text.starts_with(is_word) && text.ends_with(is_word) && text.split(is_word).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_or_refused() {
        let digest = Digest::of(b"");
        let (pinned, both) = (format!("quay.io/a@{digest}"), format!("quay.io/a:1@{digest}"));
        let longest = format!("docker.io/a/{}:1", "b".repeat(253));
        let cases = [
            ("nginx", Ok("docker.io/library/nginx:latest")),
            ("team/app:1.2", Ok("docker.io/team/app:1.2")),
            ("index.docker.io/nginx:1", Ok("docker.io/library/nginx:1")),
            ("localhost/app", Ok("localhost/app:latest")),
            ("localhost:5000", Ok("docker.io/library/localhost:5000")),
            ("127.0.0.1:5000/a/b__c/d--e:V_1", Ok("127.0.0.1:5000/a/b__c/d--e:V_1")),
            ("[::1]:5000/app", Ok("[::1]:5000/app:latest")),
            (&pinned, Ok(pinned.as_str())),
            (&both, Ok(both.as_str())),
            (&longest, Ok(longest.as_str())),
            (&"a".repeat(250), Err(ReferenceError::TooLong)),
            ("", Err(ReferenceError::Repository)),
            ("Nginx", Err(ReferenceError::Repository)),
            ("quay.io/a/../b", Err(ReferenceError::Repository)),
            ("quay.io/a..b", Err(ReferenceError::Repository)),
            ("quay.io/a?x=1", Err(ReferenceError::Repository)),
            ("http://quay.io/a", Err(ReferenceError::Registry)),
            ("quay.io:99999/a", Err(ReferenceError::Registry)),
            ("app:", Err(ReferenceError::Tag)),
            ("app:..", Err(ReferenceError::Tag)),
            ("app@sha256:abc", Err(ReferenceError::Digest)),
            (&"a".repeat(256), Err(ReferenceError::TooLong)),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse().map(|name: Reference| name.to_string()), expected.map(str::to_owned), "{text}");
        }
    }
}
