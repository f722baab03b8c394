//! Which Routes are admitted. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use evenkeel_cluster::routes::{ADMITTED, Admission, Condition, Route, Status, Termination};
use evenkeel_cluster::selector;
use evenkeel_kinds::openshift::route::{self, settings};
use evenkeel_pki::brought::{self, Unusable};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The condition of a Route that isn't admitted, but keeps its host for its namespace: an edit broke its certificate,
/// or it waits for another Route there to make way. Neither a slip nor a swap may lose a project its host.
const HELD: &str = "HostHeld";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("spec.tls.{0} can't be used: {1}")]
    Certificate(&'static str, Unusable),
    #[error("its host {0}")]
    Host(&'static str),
    #[error("a wildcard may not cover {0}, which all projects share")]
    SharedDomain(String),
    /// Doesn't say which, since that may not be the reader's to know.
    #[error("a Route in another namespace already has {0}")]
    Foreign(String),
    #[error("the Route {0} already serves that host and path")]
    Duplicate(String),
    #[error("the Route {0} already serves that host's TLS, which passthrough can't share")]
    Passthrough(String),
}

impl Refusal {
    fn reason(&self) -> &'static str {
        match self {
            Self::Certificate(..) => "ExtendedValidationFailed",
            Self::Host(_) => "InvalidHost",
            Self::SharedDomain(_) => "RouteNotAdmitted",
            Self::Foreign(_) | Self::Duplicate(_) | Self::Passthrough(_) => "HostAlreadyClaimed",
        }
    }
}

pub(super) fn check_certificates(route: &Route) -> Result<(), Refusal> {
    let Some(tls) = &route.spec.tls else { return Ok(()) };
    if !tls.ca_certificate.is_empty() {
        brought::certificates(&tls.ca_certificate).map_err(|why| Refusal::Certificate("caCertificate", why))?;
    }
    if !tls.certificate.is_empty() || !tls.key.is_empty() {
        brought::identity(&tls.certificate, &tls.key, "").map_err(|why| match why {
            Unusable::NoCertificate | Unusable::Damaged => Refusal::Certificate("certificate", why),
            _ => Refusal::Certificate("key", why),
        })?;
    }
    if !tls.destination_ca_certificate.is_empty() {
        let refusal = |why| Refusal::Certificate("destinationCACertificate", why);
        brought::anchors(&tls.destination_ca_certificate).map_err(refusal)?;
    }
    Ok(())
}

/// The statuses that must change, given each Route with the verdict on its certificates.
///
/// A host stays with its holder, so that an old Route can't take one by changing its own. A free one goes to the oldest.
pub(super) fn plan<'r>(
    routes: &'r [(Arc<Route>, Result<(), Refusal>)],
    domains: &[String],
    now: Timestamp,
) -> Vec<(&'r Route, Status)> {
    let domain = domains.first().map_or("", String::as_str);
    let mut order = Vec::from_iter(routes.iter().map(|(route, checked)| (&**route, host(route, domain), checked)));
    order.sort_by_cached_key(|(route, host, _)| {
        let version = route.metadata.resource_version.as_ref().and_then(|it| it.parse::<u64>().ok());
        (!has(route, host, ADMITTED), !has(route, host, HELD), route.metadata.creation_timestamp.clone(), version)
    });
    let mut claims = Claims::default();
    let statuses = order.into_iter().map(|(route, host, checked)| {
        let verdict = checked.clone().and_then(|()| claims.take(route, &host, domains)?.admit(route));
        let had_host = [ADMITTED, HELD].iter().any(|condition| has(route, &host, condition));
        let is_held = match verdict {
            Err(Refusal::Duplicate(_) | Refusal::Passthrough(_)) => true,
            Err(Refusal::Certificate(..)) => had_host && claims.take(route, &host, domains).is_ok(),
            _ => false,
        };
        let mut status = status(route, host, domain, verdict, now);
        let held = is_held.then(|| Condition { r#type: HELD.into(), status: "True".into(), ..Condition::default() });
        status.ingress[0].conditions.extend(held);
        (route, status)
    });
    statuses.filter(|(route, status)| route.status != *status).collect()
}

/// Whether `condition` was last true of the Route, for this host.
fn has(route: &Route, host: &str, condition: &str) -> bool {
    let holds = |it: &Condition| it.r#type == condition && it.status == "True";
    route.status.ingress.first().is_some_and(|it| it.host == host && it.conditions.iter().any(holds))
}

fn host(route: &Route, domain: &str) -> String {
    if route.spec.host.is_empty() { format!("{}.{domain}", route.spec.subdomain) } else { route.spec.host.clone() }
}

#[derive(Default)]
struct Claims<'r> {
    /// By host, or for wildcards by `*.DOMAIN`.
    hosts: HashMap<String, Claim<'r>>,
    /// For each `*.DOMAIN`, the namespaces that have a host there.
    neighbours: HashMap<String, HashSet<&'r Option<String>>>,
}

struct Claim<'r> {
    namespace: &'r Option<String>,
    /// The admitted Routes, by their path and whether that is exact.
    paths: HashMap<(&'r str, bool), &'r Route>,
    /// One of them that has TLS. If that is passed through, it is the only one.
    secure: Option<&'r Route>,
}

impl<'r> Claims<'r> {
    /// For the Route's namespace.
    fn take(&mut self, route: &'r Route, host: &str, domains: &[String]) -> Result<&mut Claim<'r>, Refusal> {
        route::host(host).map_err(Refusal::Host)?;
        let (namespace, parent) = (&route.metadata.namespace, host.split_once('.').unwrap_or_default().1);
        let wildcard = format!("*.{parent}");
        let name = if route.is_wildcard() { &wildcard } else { host };
        if route.is_wildcard() && (!parent.contains('.') || domains.iter().any(|domain| domain == parent)) {
            return Err(Refusal::SharedDomain(parent.into()));
        }
        if route.is_wildcard() && self.neighbours.get(&wildcard).is_some_and(|it| it.iter().any(|it| *it != namespace))
        {
            return Err(Refusal::Foreign(format!("a host in {parent}")));
        }
        let is_foreign = |name: &&str| self.hosts.get(*name).is_some_and(|claim| claim.namespace != namespace);
        if let Some(taken) = [name, &wildcard].into_iter().find(is_foreign) {
            return Err(Refusal::Foreign(taken.into()));
        }
        self.neighbours.entry(wildcard.clone()).or_default().insert(namespace);
        Ok(self.hosts.entry(name.into()).or_insert(Claim { namespace, paths: HashMap::new(), secure: None }))
    }
}

impl<'r> Claim<'r> {
    /// Unless it can't share the host with the Routes of its namespace that have it.
    fn admit(&mut self, route: &'r Route) -> Result<(), Refusal> {
        let name = |holder: &Route| holder.metadata.name.clone().unwrap_or_default();
        let secure = route.termination().map(|_| route);
        if let Some(holder) = secure.and(self.secure)
            && [holder, route].map(Route::termination).contains(&Some(Termination::Passthrough))
        {
            return Err(Refusal::Passthrough(name(holder)));
        }
        let is_exact = settings::is_exact(|key| selector::annotation(&route.metadata, key));
        let path = (if route.spec.path.is_empty() { "/" } else { &route.spec.path }, is_exact);
        if let Some(holder) = self.paths.get(&path) {
            return Err(Refusal::Duplicate(name(holder)));
        }
        self.secure = self.secure.or(secure);
        self.paths.insert(path, route);
        Ok(())
    }
}

fn status(route: &Route, host: String, domain: &str, verdict: Result<(), Refusal>, now: Timestamp) -> Status {
    let (status, reason, message) = match verdict {
        Ok(()) => ("True", "", ignored(route)),
        Err(refusal) => ("False", refusal.reason(), refusal.to_string()),
    };
    let since = route.verdict().filter(|old| old.status == status).and_then(|old| old.last_transition_time.clone());
    let condition = Condition {
        r#type: ADMITTED.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        last_transition_time: since.or(Some(Time(now))),
    };
    let admission = Admission {
        host,
        router_name: "default".into(),
        router_canonical_hostname: format!("router-default.{domain}"),
        wildcard_policy: route.spec.wildcard_policy.clone(),
        conditions: vec![condition],
    };
    Status { ingress: vec![admission] }
}

fn ignored(route: &Route) -> String {
    let keys = route.metadata.annotations.iter().flatten().map(|(key, _)| key.as_str());
    let ignored = Vec::from_iter(keys.filter(|key| settings::is_ignored(key))).join(", ");
    if ignored.is_empty() { ignored } else { format!("These annotations have no effect in Evenkeel: {ignored}") }
}

#[cfg(test)]
mod tests {
    use evenkeel_kinds::openshift::route::settings::EXACT_PATH;
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from};

    /// `NAMESPACE HOST[/PATH]`, then any of `wild`, `edge`, `passthrough`, `exact`, `broken` and `held`.
    fn route((age, text): (i64, &str)) -> (Arc<Route>, Result<(), Refusal>) {
        let words = Vec::from_iter(text.split(' '));
        let (host, path) = words[1].split_at(words[1].find('/').unwrap_or(words[1].len()));
        let tls = match words.iter().find(|it| ["edge", "passthrough"].contains(it)) {
            None if words.contains(&"broken") => Some(json!({"certificate": "nonsense"})),
            termination => termination.map(|it| json!({"termination": it})),
        };
        let policy = if words.contains(&"wild") { "Subdomain" } else { "None" };
        let held = json!({"host": host, "conditions": [{"type": ADMITTED, "status": "True"}]});
        let (name, annotations) = (format!("r{age}"), words.contains(&"exact").then(|| json!({EXACT_PATH: "True"})));
        let route: Route = from(json!({
            "metadata": {"namespace": words[0], "name": name, "creationTimestamp": at(age), "annotations": annotations},
            "spec": {"host": host, "path": path, "tls": tls, "wildcardPolicy": policy},
            "status": {"ingress": Vec::from_iter(words.contains(&"held").then_some(held))},
        }));
        let checked = check_certificates(&route);
        (Arc::new(route), checked)
    }

    /// Stores what a plan decides, after which there must be nothing left to do.
    fn judge(routes: &mut [(Arc<Route>, Result<(), Refusal>)]) {
        let (before, domains) = (routes.to_vec(), ["apps.test".to_owned()]);
        for (route, status) in plan(&before, &domains, at(9)) {
            let place = routes.iter_mut().find(|it| it.0.metadata == route.metadata).unwrap();
            Arc::make_mut(&mut place.0).status = status;
        }
        assert_eq!(plan(routes, &domains, at(10)).len(), 0);
    }

    #[test]
    fn a_route_that_waits_for_its_neighbour_inherits_the_host_before_an_older_stranger() {
        for pair in [["a x.org", "a x.org held"], ["a x.org passthrough", "a x.org/a edge held"]] {
            let mut routes = Vec::from_iter((0..).zip(["b x.org"].into_iter().chain(pair)).map(route));
            for expected in [&[false, false, true][..], &[false, true], &[true]] {
                judge(&mut routes);
                assert_eq!(Vec::from_iter(routes.iter().map(|it| it.0.admitted_host().is_some())), expected);
                routes.pop();
            }
        }
    }

    #[test]
    fn hosts_stay_with_their_holders_and_go_to_the_oldest() {
        let cases: [&[(&str, &str)]; 11] = [
            &[("b x.org", "another namespace"), ("a x.org broken held", "can't be used"), ("a x.org", "")],
            &[("a x.org", ""), ("b x.org/b", "another namespace already has x.org"), ("a x.org/a", "")],
            &[("a x.org", "another namespace"), ("b x.org held", "")],
            &[("a x.org", ""), ("a x.org/ edge", "the Route r0 already serves")],
            &[("a x.org broken", "spec.tls.certificate can't be used"), ("b x.org", "")],
            &[("a x.org/a edge", ""), ("a x.org passthrough", "passthrough can't share"), ("a x.org", "")],
            &[("a w.x.org wild", ""), ("a w.x.org", ""), ("b b.x.org", "has *.x.org"), ("b c.b.x.org", "")],
            &[("a a.x.org", ""), ("b w.x.org wild", "a host in x.org"), ("a w.x.org wild", "")],
            &[("a w.apps.test wild", "all projects share"), ("b b.apps.test", "")],
            &[("a w.org wild", "may not cover org"), ("b x.org", "")],
            &[("a x.org/a", ""), ("a x.org/a exact", ""), ("a x.org/a exact", "the Route r1 already serves")],
        ];
        for case in cases {
            let mut routes = Vec::from_iter((0..).zip(case.iter().map(|it| it.0)).map(route));
            judge(&mut routes);
            for ((route, _), (text, expected)) in routes.iter().zip(case) {
                let message = &route.verdict().unwrap().message;
                assert!(route.admitted_host().is_some() == expected.is_empty(), "{text}: {message}");
                assert!(message.contains(expected), "{text}: {message}");
            }
        }
    }
}
