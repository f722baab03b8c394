//! What a URL's path points at.

use evenkeel_kinds::check::names;
use percent_encoding::percent_decode_str;

use crate::failure::Failure;

/// The parts of `/apis/GROUP/VERSION/namespaces/NAMESPACE/PLURAL/NAME/SUBRESOURCE/REST`. Absent ones are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) namespace: String,
    pub(crate) plural: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
    pub(crate) rest: Vec<String>,
    /// The older way to ask for a watch: `/watch` after the version.
    pub(crate) watch: bool,
}

impl Target {
    /// `None` for a path that isn't a resource's, such as `/version` or `/apis/apps/v1`.
    pub(crate) fn parse(path: &str) -> Result<Option<Self>, Failure> {
        let decoded: Vec<_> =
            path.trim_matches('/').split('/').map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !group.is_empty() => (*group, *version, rest),
            _ => return Ok(None),
        };
        let (watch, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            [] => return Ok(None),
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, below @ ..] if !below.is_empty() => (*namespace, below),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default();
        // Both become part of a key in the store, where a slash would name another object.
        for name in [namespace, part(1)] {
            names::path_segment(name).map_err(|why| Failure::BadRequest(format!("the name {name:?} {why}")))?;
        }
        if rest.iter().take(3).any(|segment| segment.is_empty()) {
            return Err(Failure::NoSuchPath);
        }
        Ok(Some(Self {
            group: group.into(),
            version: version.into(),
            namespace: namespace.into(),
            plural: part(0).into(),
            name: part(1).into(),
            subresource: part(2).into(),
            rest: rest.iter().skip(3).map(|segment| (*segment).to_owned()).collect(),
            watch,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths() {
        for (path, expected) in [
            ("/api/v1/pods", "|v1||pods||"),
            ("/api/v1/namespaces/n", "|v1||namespaces|n|"),
            ("/api/v1/namespaces/n/finalize", "|v1||namespaces|n|finalize"),
            ("/api/v1/watch/namespaces/n/pods/", "|v1|n|pods||"),
            ("/apis/apps/v1/namespaces/n/deployments/a%3Ab/scale", "apps|v1|n|deployments|a:b|scale"),
        ] {
            let it = Target::parse(path).unwrap().unwrap();
            assert_eq!([it.group, it.version, it.namespace, it.plural, it.name, it.subresource].join("|"), expected);
        }
        for path in ["/", "/api", "/api/v1", "/apis/apps/v1/", "/version"] {
            assert_eq!(Target::parse(path).unwrap(), None, "{path}");
        }
        for path in ["/api/v1/nodes/a%2Fb", "/api/v1/namespaces/../pods", "/api/v1/nodes//status"] {
            assert!(Target::parse(path).is_err(), "{path}");
        }
    }
}
