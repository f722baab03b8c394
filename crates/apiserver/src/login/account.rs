//! A service account as an OAuth client. Its annotations say where to send a user.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::{route, scope};
use serde_json::{Value, json};

use crate::server::Server;

const REDIRECT: &str = "serviceaccounts.openshift.io/oauth-redirecturi.";
const REDIRECT_REFERENCE: &str = "serviceaccounts.openshift.io/oauth-redirectreference.";
const WANTS_CHALLENGES: &str = "serviceaccounts.openshift.io/oauth-want-challenges";

/// Anybody may be told this, so it says nothing of what the project has.
pub(super) const HINT: &str = " A service account needs a URL in an oauth-redirecturi annotation, or an \
    oauth-redirectreference that is valid JSON and names an admitted Route.";

/// The OAuthClient that it amounts to. It may ask only who the user is, and for their rights in its own namespace.
pub(super) fn as_client(server: &Server, account: &Value) -> Value {
    let (namespace, annotations) = (account["metadata"]["namespace"].text(), &account["metadata"]["annotations"]);
    let redirects = redirects(annotations, |name| server.object(route::COLLECTION, namespace, name).ok()?);
    let literals: Vec<_> = scope::NAMED.iter().map(|(name, _)| *name).filter(|name| *name != scope::FULL).collect();
    let roles = json!({"roleNames": ["*"], "namespaces": [namespace], "allowEscalation": true});
    json!({
        "metadata": {"uid": account["metadata"]["uid"]}, "grantMethod": "prompt", "redirectURIs": redirects,
        "respondWithChallenges": annotations[WANTS_CHALLENGES] == "true",
        "scopeRestrictions": [{"literals": literals}, {"clusterRole": roles}],
    })
}

/// A URI with the same suffix as a reference doesn't count by itself: it replaces parts of that Route's addresses.
fn redirects(annotations: &Value, find_route: impl Fn(&str) -> Option<Value>) -> Vec<String> {
    let mut urls = Vec::new();
    for (key, value) in annotations.entries() {
        if let Some(suffix) = key.strip_prefix(REDIRECT_REFERENCE) {
            let reference = serde_json::from_str::<Value>(value.text()).unwrap_or_default().unset("reference");
            let route = find_route(reference["name"].text()).filter(|_| reference["kind"] == "Route");
            let changes = Parts::of(annotations[format!("{REDIRECT}{suffix}")].text());
            urls.extend(route.iter().flat_map(addresses).map(|address| address.to_url(&changes)));
        } else if let Some(suffix) = key.strip_prefix(REDIRECT) {
            let is_alone = annotations[format!("{REDIRECT_REFERENCE}{suffix}")].is_null();
            urls.extend((is_alone && value.text().contains("://")).then(|| value.text().to_owned()));
        }
    }
    urls
}

/// Where a router has admitted the Route.
fn addresses(route: &Value) -> impl Iterator<Item = Parts<'_>> {
    let (scheme, path) = (if route["spec"]["tls"].is_null() { "http" } else { "https" }, route["spec"]["path"].text());
    let is_admitted = |it: &Value| it["type"] == "Admitted" && it["status"] == "True";
    let entries = route["status"]["ingress"].items().iter();
    let admitted = entries.filter(move |it| it["conditions"].items().iter().any(is_admitted));
    admitted.map(move |it| Parts { scheme, host: it["host"].text(), port: "", path })
}

/// Of `SCHEME://HOST:PORT/PATH`, any of which may be left out.
#[derive(Default)]
struct Parts<'p> {
    scheme: &'p str,
    host: &'p str,
    port: &'p str,
    path: &'p str,
}

impl<'p> Parts<'p> {
    fn of(text: &'p str) -> Self {
        let Some((scheme, rest)) = text.split_once("://").or_else(|| Some(("", text.strip_prefix("//")?))) else {
            return Self { path: text, ..Self::default() };
        };
        let (authority, path) = rest.split_once('/').map_or((rest, ""), |(it, _)| rest.split_at(it.len()));
        let (host, port) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, ""));
        Self { scheme, host, port, path }
    }

    fn to_url(&self, changes: &Self) -> String {
        let [scheme, host, port, path] = [
            (changes.scheme, self.scheme),
            (changes.host, self.host),
            (changes.port, self.port),
            (changes.path, self.path),
        ]
        .map(|(changed, own)| if changed.is_empty() { own } else { changed });
        format!("{scheme}://{host}{}{port}/{}", if port.is_empty() { "" } else { ":" }, path.trim_start_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_leads_to_the_admitted_hosts_with_the_parts_that_a_uri_replaces() {
        let entry = |host, status| json!({"host": host, "conditions": [{"type": "Admitted", "status": status}]});
        let ingress = [entry("shop.test", "True"), entry("taken.test", "False")];
        let route = json!({"spec": {"tls": {}, "path": "/app"}, "status": {"ingress": ingress}});
        let to = |kind, name| json!({"reference": {"kind": kind, "name": name}}).to_string();
        let web = to("Route", "web");
        for (reference, uri, expected) in [
            (Some(&web), None, "https://shop.test/app"),
            (Some(&web), Some("in"), "https://shop.test/in"),
            (Some(&web), Some("//:8443"), "https://shop.test:8443/app"),
            (Some(&web), Some("//[::1]/"), "https://[::1]/"),
            (Some(&web), Some("http://"), "http://shop.test/app"),
            (Some(&web), Some("http://other.test:81/in"), "http://other.test:81/in"),
            (Some(&to("Route", "absent")), Some("https://other.test"), ""),
            (Some(&to("Service", "web")), None, ""),
            (Some(&"[".to_owned()), None, ""),
            (None, Some("https://other.test/in"), "https://other.test/in"),
            (None, Some("/in"), ""),
        ] {
            let mut annotations = json!({});
            annotations.set(&format!("{REDIRECT_REFERENCE}a"), reference.cloned());
            annotations.set(&format!("{REDIRECT}a"), uri);
            let found = redirects(&annotations, |name| (name == "web").then(|| route.clone()));
            assert_eq!(found.join(" "), expected, "{annotations}");
        }
    }
}
