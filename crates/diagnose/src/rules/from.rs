//! `--from POD`: a real connection from that pod's network, and why it fails.

use evenkeel_evidence::examination::{At, Dial, Failure, Sight};
use serde_json::Value;

use super::pod::{self, Owner, sockets};
use super::service::{self, Client};
use super::{existing, machine, policy, route, url, workload};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{self, Kind, POD, SERVICE};
use crate::object::{Json, Object, containers};
use crate::question::Url;
use crate::text::word;
use crate::{Code, Error, Stage, Standing, Subject};

pub(super) fn diagnose<'f>(
    case: &Case<'f>,
    pod: &'f Value,
    subject: &Subject,
    namespace: &str,
) -> Result<Causes, Error> {
    let refusal = |why: String| Error::From { pod: POD.id(pod.name()), why };
    let url = match subject {
        Subject::Cluster => Url::of("kubernetes.default.svc", 443),
        Subject::Url(url) => url.clone(),
        Subject::Object(kind, name) => address(case, *kind, existing(case, *kind, namespace, name)?)
            .ok_or_else(|| refusal(format!("{} names no TCP port to try; give HOST:PORT instead", kind.id(name))))?,
    };
    if pod["status"]["phase"] != "Running" {
        return Err(refusal(format!(
            "it isn't running; try `evenkeel why {} -n {}`",
            POD.id(pod.name()),
            pod.namespace()
        )));
    }
    to(case, pod, &url).map_err(refusal)
}

/// `name` is a pod's, or is `KIND/NAME`: then one of that workload's pods stands for it.
pub(super) fn source<'f>(case: &Case<'f>, namespace: &str, name: &str) -> Result<&'f Value, Error> {
    let Ok(Subject::Object(kind, name)) = Subject::parse(name) else { return existing(case, POD, namespace, name) };
    let (object, id) = (existing(case, kind, namespace, &name)?, kind.id(&name));
    let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && !pod.is_deleted() && Owner::of(pod).id() == id;
    (kind == POD)
        .then_some(object)
        .or_else(|| case.each(POD, namespace).find(runs))
        .ok_or(Error::From { pod: id.clone(), why: "it has no running pod".into() })
}

fn address(case: &Case, kind: Kind, object: &Value) -> Option<Url> {
    let number = |port: &Value| u16::try_from(port.as_u64()?).ok();
    match kind {
        SERVICE => {
            let port = object["spec"]["ports"].items().iter().find(|port| port["protocol"] == "TCP")?;
            Some(Url::of(&format!("{}.{}.svc", object.name(), object.namespace()), number(&port["port"])?))
        }
        POD => {
            let declared = containers(&object["spec"])
                .flat_map(|it| it["ports"].items())
                .find_map(|port| number(&port["containerPort"]));
            let open = || sockets::of(case, object)?.listeners.iter().find(|it| !it.is_udp).map(|it| it.port);
            Some(Url::of(object["status"]["podIP"].as_str()?, declared.or_else(open)?))
        }
        kinds::ROUTE => Some(Url::of(route::host(object), if object["spec"]["tls"].is_object() { 443 } else { 80 })),
        kinds::INGRESS => Some(Url::of(object["spec"]["rules"][0]["host"].as_str()?, 80)),
        _ => {
            let is_in_front =
                |service: &&Value| workload::behind(case, service).iter().any(|(_, it)| std::ptr::eq(*it, object));
            address(case, SERVICE, case.each(SERVICE, object.namespace()).find(is_in_front)?)
        }
    }
}

/// An error says why the user can't have this tried.
pub(super) fn to<'f>(case: &Case<'f>, pod: &'f Value, url: &Url) -> Result<Causes, String> {
    let (id, host, port) = (POD.id(pod.name()), &*url.host, url.implied_port().unwrap_or(80));
    case.passed(POD, pod);
    let sight =
        case.look(pod, At::FromPod { host: host.into(), port }, "a real connection").first().map(|seen| &seen.sight);
    // The connection is the test, so what the user may not read at its far end leaves no doubt.
    let follow = || url::diagnose(case, url, pod.namespace(), Client::Pod(pod));
    let is_foreign = service::name_in(host, pod.namespace()).is_some_and(|it| case.peek(SERVICE, it.1).is_none());
    let mut causes = if is_foreign { case.aside(follow) } else { follow() };
    let is_name = host.parse::<std::net::IpAddr>().is_err();
    causes.extend(if is_name { policy::to_dns(case, pod) } else { policy::to_pod(case, pod, host, port) });
    causes.extend(sockets::exhaustion(case, pod));
    let beneath = machine::under_pod(case, pod);
    match sight {
        Some(Sight::Forbidden(action)) => Err(format!("you may not {action}")),
        Some(Sight::Dial(Dial { address: Ok(address), failure: None })) => {
            case.link(Stage::Client, Standing::Working, format!("{id} connects to {address}:{port}"));
            causes.retain(|cause| cause.code != Code::PolicyDrops && cause.code != Code::ServiceMissing);
            Ok(causes)
        }
        Some(Sight::Dial(dial)) => {
            let (tried, failure) = match (&dial.address, &dial.failure) {
                (Ok(address), failure) => {
                    (format!("connect to {address}:{port}"), failure.as_ref().unwrap_or(&Failure::NoAnswer))
                }
                (Err(failure), _) => (format!("resolve {host}"), failure),
            };
            let told = format!("{id} can't {tried}: {failure}");
            case.link(Stage::Client, Standing::Broken, &told);
            causes.extend(beneath);
            causes.extend(
                dial.address
                    .as_ref()
                    .ok()
                    .filter(|_| causes.is_empty())
                    .and_then(|address| policy::to_outside(case, pod, *address, port)),
            );
            causes.extend(causes.is_empty().then(|| unexplained(case, pod, host, dial)));
            Ok(causes.into_iter().map(|cause| cause.because(format!("{told}."))).collect())
        }
        Some(Sight::Nothing) => Ok(pod::diagnose(case, pod))
            .and_then(|own| if own.is_empty() { Err("its network can't be entered".into()) } else { Ok(own) }),
        _ => Ok(causes),
    }
}

fn unexplained(case: &Case, pod: &Value, host: &str, dial: &Dial) -> Cause {
    let (id, spec, owner) = (POD.id(pod.name()), &pod["spec"], Owner::of(pod));
    if dial.address.is_ok() {
        let cause = Cause::new(
            Code::ConnectionFails,
            POD,
            pod,
            format!("{id} can't connect to {host}, and nothing in the cluster explains it."),
        );
        let look = format!("evenkeel why node/{}", word(spec["nodeName"].text()));
        return cause.fixed_by(
            "See that the other end listens, and that no firewall is in the way. This checks the pod's node",
            look,
        );
    }
    let cause = Cause::new(Code::NameUnresolved, POD, pod, format!("The name {host} doesn't resolve for {id}."));
    let asks_cluster = spec["dnsPolicy"] == "ClusterFirstWithHostNet"
        || (spec["dnsPolicy"] == "ClusterFirst" && spec["hostNetwork"] != true);
    if asks_cluster || service::name_in(host, "").is_none() {
        return cause.fixed_by(
            "Correct the name. To see whom the pod asks",
            case.command(pod.namespace(), format!("exec {} -- cat /etc/resolv.conf", pod.name())),
        );
    }
    let cause =
        cause.because(format!("With the dnsPolicy {}, it doesn't ask the cluster's DNS.", spec["dnsPolicy"].text()));
    cause.fixed_by(
        "Have it ask the cluster's DNS",
        owner.patch(case, serde_json::json!({"dnsPolicy": "ClusterFirstWithHostNet"})),
    )
}
