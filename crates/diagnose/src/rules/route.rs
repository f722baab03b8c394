//! Why a Route doesn't answer: its host, its admission, its certificate and its Services, and then a real request.

use evenkeel_evidence::examination::{At, Failure, Sight, Visit};
use serde_json::{Value, json};

use super::service::{self, Client};
use super::{certificate, machine, pod, policy};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::facts::{Fact, Need};
use crate::kinds::{POD, ROUTE};
use crate::object::{Json, Object};
use crate::text::word;
use crate::{Code, Stage, Standing};

/// For a router to take up a change.
const PATIENCE_SECONDS: i64 = 5;

const TIMEOUT: &str = "haproxy.router.openshift.io/timeout";

pub(super) struct Request {
    pub(super) is_secure: bool,
    pub(super) path: String,
    /// The user asked about this very Route, so the application's own answer counts too.
    pub(super) is_asked: bool,
}

impl Request {
    pub(super) fn usual(route: &Value, is_asked: bool) -> Self {
        let path = route["spec"]["path"].as_str().filter(|path| !path.is_empty()).unwrap_or("/");
        Self { is_secure: route["spec"]["tls"].is_object(), path: path.into(), is_asked }
    }
}

/// A Service, and the port of it that a Route uses.
type Backend<'f> = (&'f Value, Option<u16>);

pub(super) fn diagnose<'f>(case: &Case<'f>, route: &'f Value, request: Request) -> Causes {
    case.once(ROUTE, route, || {
        let mut causes =
            Vec::from_iter(certificate::of_route(case, route).into_iter().chain(scheme(case, route, &request)));
        causes.extend(admission(case, route));
        if request.is_asked {
            resolve(case, host(route));
        }
        let mut backends = Vec::new();
        causes.extend(of_services(case, route, &mut backends));
        let is_served = !backends.is_empty() && backends.iter().all(|(service, _)| service::is_settled(case, service));
        // Asked for in any case, so that it is answered with all else that needs a node.
        let visit = is_admitted(route).then(|| visit(case, route, &request)).flatten();
        if causes.is_empty() && is_served {
            causes = by_visit(case, route, &request, &backends, visit);
            causes.retain(|_| backends.iter().all(|(service, _)| service::is_still_settled(case, service)));
        }
        if causes.is_empty() || is_admitted(route) && causes.iter().all(|cause| cause.code.stage() != Stage::Route) {
            let standing = if is_admitted(route) { Standing::Working } else { Standing::Waiting };
            let answer = visit
                .and_then(|it| it.status)
                .filter(|status| *status < 500)
                .map(|status| format!(", and answers {status}"))
                .unwrap_or_default();
            case.link(Stage::Route, standing, format!("{} serves {}{answer}", ROUTE.id(route.name()), host(route)));
        }
        causes
    })
}

pub(super) fn host(route: &Value) -> &str {
    route["spec"]["host"]
        .as_str()
        .filter(|host| !host.is_empty())
        .unwrap_or(route["status"]["ingress"][0]["host"].text())
}

fn verdicts(route: &Value) -> impl Iterator<Item = &Value> {
    route["status"]["ingress"]
        .items()
        .iter()
        .flat_map(|it| it["conditions"].items())
        .filter(|it| it["type"] == "Admitted")
}

pub(super) fn is_admitted(route: &Value) -> bool {
    verdicts(route).any(|it| it["status"] == "True")
}

fn patch(case: &Case, route: &Value, spec: Value) -> String {
    case.command(
        route.namespace(),
        format!("patch {} --type=merge -p {}", ROUTE.id(route.name()), word(json!({"spec": spec}))),
    )
}

fn edit(case: &Case, route: &Value) -> String {
    case.command(route.namespace(), format!("edit {}", ROUTE.id(route.name())))
}

/// Clients elsewhere may have other answers, so a name that doesn't resolve here is no cause.
fn resolve(case: &Case, host: &str) {
    if host.ends_with(".localhost") {
        return case.link(Stage::Dns, Standing::Working, format!("{host} is 127.0.0.1, as all of .localhost is"));
    }
    match case.fact(Need::Addresses(host.into())) {
        Some(Fact::Text(addresses)) => {
            case.link(Stage::Dns, Standing::Working, format!("{host} is {addresses} from here"))
        }
        Some(_) => {
            case.link(Stage::Dns, Standing::Unchecked, format!("{host} doesn't resolve from here"));
            case.skip("the clients' DNS", "it must lead the host to a router's node");
        }
        None => {}
    }
}

fn scheme(case: &Case, route: &Value, request: &Request) -> Option<Cause> {
    let (id, tls) = (ROUTE.id(route.name()), &route["spec"]["tls"]);
    let (summary, tls) = match (request.is_secure, tls.is_object()) {
        (true, false) => (
            format!("{id} serves only HTTP, not HTTPS."),
            json!({"termination": "edge", "insecureEdgeTerminationPolicy": "Allow"}),
        ),
        (false, true) if !matches!(tls["insecureEdgeTerminationPolicy"].text(), "Allow" | "Redirect") => {
            (format!("{id} serves only HTTPS, not HTTP."), json!({"insecureEdgeTerminationPolicy": "Redirect"}))
        }
        _ => return None,
    };
    let evidence = if request.is_secure {
        "It has no spec.tls."
    } else {
        "Its spec.tls has no insecureEdgeTerminationPolicy of Allow or Redirect."
    };
    Some(
        Cause::new(Code::TlsMismatch, ROUTE, route, summary)
            .because(evidence)
            .fixed_by("Use the other scheme, or serve both", patch(case, route, json!({"tls": tls}))),
    )
}

fn admission(case: &Case, route: &Value) -> Option<Cause> {
    let id = ROUTE.id(route.name());
    let Some(verdict) = verdicts(route).next() else {
        let cause = Cause::new(Code::NoRouter, ROUTE, route, format!("No router has taken {id}."))
            .because("Its status has no word from any router.");
        let is_overdue = case.age(route.last_change()) >= PATIENCE_SECONDS;
        return is_overdue
            .then(|| cause.fixed_by("See whether a router runs", case.command("", "get clusteroperators")));
    };
    let cause =
        Cause::new(Code::RouteRejected, ROUTE, route, format!("The router refuses {id}, so it serves nothing."));
    let cause = cause.because(format!("{}: {}", verdict["reason"].text(), verdict["message"].text()));
    let cause = match verdict["reason"].text() {
        _ if is_admitted(route) => return None,
        "HostAlreadyClaimed" => {
            let all = case.peek(ROUTE, "").or(case.peek(ROUTE, route.namespace())).unwrap_or_default();
            let holder = all.iter().find(|other| host(other) == host(route) && is_admitted(other));
            let held =
                holder.map(|it| format!("{} in {} has the host {}.", ROUTE.id(it.name()), it.namespace(), host(route)));
            cause.because_all(held).fixed_by(
                "Delete the other Route, or give this one another HOST",
                patch(case, route, json!({"host": "HOST"})),
            )
        }
        _ => cause.fixed_by("Correct what the router objects to", edit(case, route)),
    };
    Some(cause)
}

fn of_services<'f>(case: &Case<'f>, route: &'f Value, backends: &mut Vec<Backend<'f>>) -> Causes {
    let (id, spec) = (ROUTE.id(route.name()), &route["spec"]);
    let weighted: Vec<_> =
        [&spec["to"]].into_iter().chain(spec["alternateBackends"].items()).filter(|it| it["weight"] != 0).collect();
    if weighted.is_empty() {
        let cause = Cause::new(Code::NoWeight, ROUTE, route, format!("{id} sends to no Service."))
            .because("Each of its Services has the weight 0.");
        return vec![cause.fixed_by("Give one a weight", patch(case, route, json!({"to": {"weight": 100}})))];
    }
    let mut follow = |service: &'f Value| match port(case, route, service) {
        Ok(port) => {
            backends.push((service, port));
            service::diagnose(case, service, port, Client::Router)
        }
        Err(cause) => vec![*cause],
    };
    weighted
        .iter()
        .flat_map(|to| service::by_name(case, route.namespace(), to["name"].text(), &id, &mut follow))
        .collect()
}

/// A Route names the port of the Service, or gives the number that the pods have for it.
fn port(case: &Case, route: &Value, service: &Value) -> Result<Option<u16>, Box<Cause>> {
    let (wanted, ports) = (&route["spec"]["port"]["targetPort"], service["spec"]["ports"].items());
    let slices = service::slices(case, service).unwrap_or_default();
    let listed = || slices.iter().flat_map(|slice| slice["ports"].items());
    let is_it = |port: &&Value| match wanted {
        Value::Null => port["protocol"] == "TCP",
        Value::String(_) => port["name"] == *wanted,
        _ => {
            port["targetPort"] == *wanted
                || listed().any(|it| it["port"] == *wanted && it["name"].text() == port["name"].text())
        }
    };
    let may_be_named =
        wanted.is_number() && listed().next().is_none() && ports.iter().any(|port| port["targetPort"].is_string());
    match (ports.iter().find(is_it), ports.first()) {
        (None, Some(first)) if !wanted.is_null() && !may_be_named => {
            let meant = ports.iter().find(|port| port["port"] == *wanted).unwrap_or(first);
            let mend = patch(
                case,
                route,
                json!({"port": {"targetPort": if meant["name"].is_blank() { &meant["targetPort"] } else { &meant["name"] }}}),
            );
            let cause = service::unknown_port(case, service, wanted, ROUTE, route);
            Err(Box::new(
                cause
                    .fixed_by("A Route's targetPort is the name of a Service's port, or the pods' number for it", mend),
            ))
        }
        (found, _) => Ok(found.and_then(|port| port["port"].int().try_into().ok())),
    }
}

fn visit<'f>(case: &Case<'f>, route: &Value, request: &Request) -> Option<&'f Visit> {
    let all = case.look(
        route,
        At::RouteVisit { secure: request.is_secure, path: request.path.clone() },
        "the router's answer",
    );
    all.iter().find_map(|seen| if let Sight::Visit(visit) = &seen.sight { Some(visit) } else { None })
}

/// For a Route whose objects show no fault.
fn by_visit<'f>(
    case: &Case<'f>,
    route: &'f Value,
    request: &Request,
    backends: &[Backend<'f>],
    visit: Option<&Visit>,
) -> Causes {
    let id = ROUTE.id(route.name());
    let dropped = || {
        Causes::from_iter(
            backends.iter().filter_map(|(service, port)| policy::to_service(case, service, *port, Client::Router)),
        )
    };
    let Some(visit) = visit else {
        // Evenkeel's router passes any policy on its own node, so there only a failed visit shows that one is in the way.
        return if case.is_foreign() { dropped() } else { Vec::new() };
    };
    let cause = |code, summary: String| Cause::new(code, ROUTE, route, summary);
    let answered = format!(
        "The router answered {}: {}.",
        visit.status.unwrap_or_default(),
        visit.router_error.as_deref().unwrap_or_default()
    );
    let found = match (&visit.failure, visit.router_error.as_deref(), visit.status) {
        _ if let Some(expired) = visit.expiry.and_then(|expiry| certificate::as_shown(case, route, expiry)) => expired,
        (Some(Failure::Tls(why)), ..) => {
            cause(Code::TlsMismatch, format!("{id} passes TLS through to pods that don't speak it."))
                .because(format!("The handshake failed: {why}"))
                .fixed_by("Have the router end the TLS", patch(case, route, json!({"tls": {"termination": "edge"}})))
        }
        (_, Some(error), _) if let Some(cause) = of_the_pods(case, route, error) => cause.because(answered),
        (_, Some("address-not-allowed"), _) => {
            case.skip("the application's answer", "the Route's allow list keeps the node out");
            return Vec::new();
        }
        (_, Some(_), _) | (None, None, None) if let causes @ [_, ..] = &dropped()[..] => return causes.to_vec(),
        _ if case.age(route.last_change()) < PATIENCE_SECONDS && visit.router_error.is_some() => return Vec::new(),
        (Some(Failure::Other(_)), ..) | (None, None, None) => {
            let why = "none came in time: it is slow, hangs, or doesn't speak HTTP";
            if request.is_asked {
                case.blind("the application's answer", why)
            } else {
                case.skip(&format!("the answer of {id}"), why)
            }
            return Vec::new();
        }
        (failure @ Some(_), ..) | (failure, Some(_), _) => {
            cause(Code::NoRouter, format!("The router doesn't serve {id}, though nothing is wrong with its objects."))
                .because(
                    failure.as_ref().map_or(answered, |failure| format!("A connection to the router gave: {failure}.")),
                )
                .fixed_by("See what the router complains of", machine::show_log(case, "", "router"))
        }
        (None, None, Some(status @ 500..)) if request.is_asked => {
            return application_error(case, backends, &request.path, status).unwrap_or_default();
        }
        (None, None, Some(_)) => return Vec::new(),
    };
    vec![found]
}

/// What an error of the router says of the pods behind `route`, if it is theirs.
fn of_the_pods(case: &Case, route: &Value, error: &str) -> Option<Cause> {
    let id = ROUTE.id(route.name());
    let (code, summary, advice, command) = match error {
        "endpoint-tls-failed" => (
            Code::TlsMismatch,
            format!("{id} re-encrypts, but its pods don't speak TLS, or not with a certificate that it trusts."),
            "Give the pods their Service's serving certificate, set destinationCACertificate, or use edge termination",
            edit(case, route),
        ),
        "bad-answer" => (
            Code::ApplicationError,
            format!("The pods of {id} close the connection, or don't answer in plain HTTP."),
            "See that the port is the one for HTTP. If they speak TLS, use passthrough or reencrypt",
            edit(case, route),
        ),
        "timeout" => (
            Code::ApplicationError,
            format!("The pods of {id} take longer to answer than its timeout of {} allows.", route.annotation(TIMEOUT)),
            "Make the application faster, or allow it more time",
            case.command(route.namespace(), format!("annotate --overwrite {id} {TIMEOUT}=30s")),
        ),
        _ => return None,
    };
    Some(Cause::new(code, ROUTE, route, summary).fixed_by(advice, command))
}

fn application_error<'f>(case: &Case<'f>, backends: &[Backend], path: &str, status: u16) -> Option<Causes> {
    let pod = service::pods_of(case, backends.first()?.0).into_iter().find(|pod| pod::is_ready(pod))?;
    let (container, owner) = (pod["spec"]["containers"][0]["name"].text(), pod::Owner::of(pod));
    let summary = format!(
        "The request reaches {}, and the application itself answers {path} with the status {status}.",
        owner.id()
    );
    let cause = Cause::new(Code::ApplicationError, POD, pod, summary).because("The answer is not the router's own.");
    let log = case.log(pod, container, false).unwrap_or_default();
    let show = case.command(pod.namespace(), format!("logs {} -c {container}", pod.name()));
    Some(pod::outside::blame(
        case,
        pod,
        cause.because_all(pod::last_lines(&log)).fixed_by("See what its log says", show),
        &log,
    ))
}
