//! What a request would do, in the terms that roles use.

use std::fmt;

use http::Method;

use crate::failure::Failure;
use crate::http::{Query, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub(crate) fn of(method: &Method, target: &Target, query: &Query) -> Result<Self, Failure> {
        let collection = target.name.is_empty();
        Ok(match *method {
            Method::GET | Method::HEAD if target.watch || (collection && query.flag("watch")) => Self::Watch,
            _ if target.watch => return Err(Failure::MethodNotAllowed),
            Method::GET | Method::HEAD if collection => Self::List,
            Method::GET | Method::HEAD => Self::Get,
            Method::OPTIONS if target.subresource == "proxy" => Self::Get,
            Method::POST => Self::Create,
            Method::PUT => Self::Update,
            Method::PATCH => Self::Patch,
            Method::DELETE if collection => Self::DeleteCollection,
            Method::DELETE => Self::Delete,
            _ => return Err(Failure::MethodNotAllowed),
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

/// Something to do to a resource or, with `url`, to another path. Parts that don't apply are empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Action<'a> {
    pub(crate) verb: &'a str,
    pub(crate) url: Option<&'a str>,
    pub(crate) group: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    /// The one `spec.nodeName` that a list or a watch selects.
    pub(crate) selected_node: &'a str,
}

impl<'a> Action<'a> {
    pub(crate) fn on(verb: &'a str, group: &'a str, resource: &'a str) -> Self {
        Self { verb, group, resource, ..Self::default() }
    }

    pub(crate) fn on_url(verb: &'a str, url: &'a str) -> Self {
        Self { verb, url: Some(url), ..Self::default() }
    }
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, url, group, resource, subresource, namespace, .. } = self;
        if let Some(url) = url {
            return write!(f, "{verb} path {url:?}");
        }
        let slash = if subresource.is_empty() { "" } else { "/" };
        write!(f, "{verb} resource \"{resource}{slash}{subresource}\" in API group {group:?} ")?;
        if namespace.is_empty() {
            f.write_str("at the cluster scope")
        } else {
            write!(f, "in the namespace {namespace:?}")
        }
    }
}
