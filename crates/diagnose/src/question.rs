//! What the user asks.

use std::fmt;
use std::time::Duration;

use crate::kinds::{self, Kind};
use crate::{Error, text};

#[derive(Clone, Debug)]
pub struct Question {
    pub subject: Subject,
    /// Where names are looked for.
    pub namespace: String,
    /// The namespace and the name of the pod to test from.
    pub from: Option<(String, String)>,
    /// How far back the timeline goes.
    pub since: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// All that the user can see.
    Cluster,
    Object(Kind, String),
    Url(Url),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    /// In lower case. Empty if none was given.
    pub(crate) scheme: String,
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    pub(crate) path: String,
}

impl Subject {
    pub fn namespace(name: &str) -> Self {
        Self::Object(kinds::NAMESPACE, name.into())
    }

    /// `KIND/NAME`, a URL, or a host with or without a port.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (first, name) = text.split_once('/').unwrap_or((text, ""));
        match Kind::named(first) {
            Some(kind) if !name.is_empty() && !name.contains('/') && !name.starts_with('.') => {
                Ok(Self::Object(kind, name.into()))
            }
            None if first.contains(['.', ':']) => Url::parse(text).map(Self::Url).ok_or(Error::Subject(text.into())),
            None if !name.is_empty() => {
                let names: Vec<_> = kinds::SUBJECTS.iter().map(|(kind, _)| kind.name.to_lowercase()).collect();
                Err(Error::Kind { kind: first.into(), nearest: text::nearest(first, names.iter().map(|it| &**it)) })
            }
            _ => Err(Error::Subject(text.into())),
        }
    }
}

impl Url {
    pub(crate) fn of(host: &str, port: u16) -> Self {
        Self { scheme: String::new(), host: host.into(), port: Some(port), path: "/".into() }
    }

    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let uri: http::Uri = format!("http://{rest}").parse().ok()?;
        let (authority, host) = (uri.authority()?, uri.host().filter(|host| !host.is_empty())?);
        let has_port = !authority.as_str().ends_with(host);
        let port = if has_port { Some(uri.port_u16().filter(|port| *port != 0)?) } else { None };
        let host = host.trim_end_matches('.').to_lowercase();
        Some(Self { scheme: scheme.to_lowercase(), host, port, path: uri.path().into() })
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.scheme == "https"
    }

    /// The port that was given, or else the scheme's.
    pub(crate) fn implied_port(&self) -> Option<u16> {
        self.port.or((self.scheme == "http").then_some(80)).or(self.is_secure().then_some(443))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => out.write_str("the cluster"),
            Self::Object(kind, name) => out.write_str(&kind.id(name)),
            Self::Url(Url { scheme, host, port, path }) => {
                let port = port.map(|port| format!(":{port}")).unwrap_or_default();
                let separator = if scheme.is_empty() { "" } else { "://" };
                write!(out, "{scheme}{separator}{host}{port}{}", if path == "/" { "" } else { path })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subjects_are_read_as_oc_and_browsers_write_them() {
        for (text, expected) in [
            ("svc/web", "service/web"),
            ("Deployments.apps/web", "deployment/web"),
            ("route.route.openshift.io/web", "route/web"),
            ("project/shop", "namespace/shop"),
            ("apiservice/v1.example.com", "apiservice/v1.example.com"),
            ("HTTPS://ada:secret@Web.Example.com./a?b", "https://web.example.com/a"),
            ("web:8080", "web:8080"),
            ("service.example.com/a", "service.example.com/a"),
            ("rout/web", "the nearest: route"),
            ("web", "neither"),
            ("pod/", "neither"),
            ("pod/..", "neither"),
            ("pod/a/log", "neither"),
            ("http://", "neither"),
            ("web:99999", "neither"),
        ] {
            let found = Subject::parse(text).map_or_else(|error| error.to_string(), |it| it.to_string());
            assert!(found.contains(expected), "{text}: {found}");
        }
    }
}
