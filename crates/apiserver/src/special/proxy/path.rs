//! Paths as the client sees them, and as the server behind the proxy does.

use std::net::SocketAddr;

/// The path up to `proxy`, and what follows, both as they were written.
pub(super) fn split(path: &str, is_namespaced: bool) -> (&str, &str) {
    let path = &path[path.find(|it| it != '/').unwrap_or_default().saturating_sub(1)..];
    // `/api/v1/nodes/NAME/proxy`
    let segments = if is_namespaced { 7 } else { 5 };
    path.split_at(path.match_indices('/').nth(segments).map_or(path.len(), |(at, _)| at))
}

/// Where a `Location` in the answer for the path `base` leads, as a path without dot segments and with any query.
/// `None` if it leads to another server.
pub(super) fn resolve(base: &str, location: &str, address: SocketAddr) -> Option<String> {
    let (path, query) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
    // Browsers read a backslash as a slash, and skip tabs.
    let path = path.replace('\\', "/").replace('\t', "");
    let path = match ["http://", "https://", "//"].iter().find_map(|start| path.strip_prefix(start)) {
        Some(rest) => {
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            [address.to_string(), address.ip().to_string()].contains(&host.into()).then(|| format!("/{path}"))?
        }
        None if path.split('/').next().is_some_and(|first| first.contains(':')) => return None,
        None if path.is_empty() => base.into(),
        None if path.starts_with('/') => path,
        None => format!("{}/{path}", base.rsplit_once('/')?.0),
    };
    let (mut kept, mut segments) = (Vec::new(), path.split('/').skip(1).peekable());
    while let Some(segment) = segments.next() {
        match &*segment.to_ascii_lowercase().replace("%2e", ".") {
            dots @ ("." | "..") => {
                kept.pop_if(|_| dots == "..");
                kept.extend(segments.peek().is_none().then_some(""));
            }
            _ => kept.push(segment),
        }
    }
    Some(format!("/{}{query}", kept.join("/")))
}

/// A resolved `place` as the client must ask for it. A server that knows of the prefix has put it there itself.
pub(super) fn with_prefix(prefix: &str, place: &str) -> String {
    let has_it = place.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
    if has_it { place.into() } else { format!("{prefix}{place}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_proxy_stays_as_it_was() {
        for (path, is_namespaced, expected) in [
            ("/api/v1/nodes/proxy/proxy", false, ("/api/v1/nodes/proxy/proxy", "")),
            ("//api/v1/nodes/n/proxy/", false, ("/api/v1/nodes/n/proxy", "/")),
            (
                "/api/v1/namespaces/n/pods/p:80/proxy/a%2Fb//",
                true,
                ("/api/v1/namespaces/n/pods/p:80/proxy", "/a%2Fb//"),
            ),
        ] {
            assert_eq!(split(path, is_namespaced), expected);
        }
    }

    #[test]
    fn the_prefix_is_there_once() {
        for (place, expected) in [("/", "/p/"), ("/p/a", "/p/a"), ("/p?a", "/p?a"), ("/page", "/p/page")] {
            assert_eq!(with_prefix("/p", place), expected);
        }
    }

    #[test]
    fn a_redirect_stays_below_the_prefix() {
        for (location, expected) in [
            ("/login?to=/../x", Some("/login?to=/../x")),
            ("c", Some("/a/c")),
            ("?page=2", Some("/a/b?page=2")),
            ("..", Some("/")),
            ("../../../../secrets", Some("/secrets")),
            ("/%2E%2e/.\t./..\\secrets", Some("/secrets")),
            ("http://10.0.0.1:80/x/", Some("/x/")),
            ("http://10.0.0.1", Some("/")),
            ("http://10.0.0.1:81/", None),
            ("//other.example/", None),
            ("HTTPS://other.example/", None),
        ] {
            assert_eq!(resolve("/a/b", location, ([10, 0, 0, 1], 80).into()).as_deref(), expected, "{location}");
        }
    }
}
