//! The platform's own parts, by their ClusterOperators, and connectivity checks.

use evenkeel_evidence::health::{self, NODE_NOT_READY, RESTARTED, STARTING};
use evenkeel_kinds::openshift::{connectivity, operator};
use serde_json::Value;

use super::{from, machine, node, pod};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::facts::{FAILED_CHECK, Fact, Need};
use crate::kinds::{CHECK, NODE, OPERATOR, POD, VERSION};
use crate::object::{Json, Object};
use crate::question::Url;
use crate::text::span;
use crate::{Code, Stage, Standing};

/// Asked directly, since without writes no object can tell of it.
pub(super) fn of_store(case: &Case) -> Option<Cause> {
    let Fact::Failed(answer) = case.fact(Need::Text("/readyz/etcd".into()))? else { return None };
    let cause = Cause::named(Code::StoreFailing, OPERATOR.id(health::API), "", "The cluster's store takes no writes.");
    let cause = cause.because(answer.strip_prefix(FAILED_CHECK)?.trim());
    Some(cause.fixed_by("Make room or bring etcd back, then ask again", case.command("", "get --raw /readyz/etcd")))
}

pub(super) fn of_operator<'f>(case: &Case<'f>, part: &'f Value) -> Causes {
    case.once(OPERATOR, part, || {
        let (name, available, message) = (part.name(), part.condition("Available"), operator::message(part));
        let is_down = available["status"] == "False" && available["reason"] != STARTING;
        let worst = if is_down { available } else { part.condition("Degraded") };
        if !is_down && !part.is("Degraded") {
            let (standing, state) = if part.is("Progressing") {
                (Standing::Waiting, "is starting or changing")
            } else {
                (Standing::Working, "is doing its work")
            };
            case.link(Stage::Platform, standing, format!("{name} {state}"));
            return Vec::new();
        }
        let (code, what) = match worst["reason"].text() {
            NODE_NOT_READY => return case.each(NODE, "").flat_map(|it| node::condition(case, it)).collect(),
            RESTARTED => (Code::PartRestarted, "has just been restarted, and has yet to show that it keeps running"),
            _ if is_down => (Code::PartFailing, "isn't working"),
            _ => (Code::PartFailing, "isn't working everywhere"),
        };
        let node = case
            .peek(NODE, "")
            .unwrap_or_default()
            .iter()
            .map(Object::name)
            .find(|node| is_on(message, node))
            .unwrap_or_default();
        let show = if health::PARTS.contains(&name) && !case.is_foreign() {
            machine::show_log(case, node, name)
        } else {
            case.command("", format!("adm inspect {}", OPERATOR.id(name)))
        };
        let cause = Cause::new(code, OPERATOR, part, format!("The platform's part {name} {what}.")).because(message);
        vec![
            cause
                .because(format!("That has been so for {}.", span(case.age(&worst["lastTransitionTime"]))))
                .fixed_by("See what it complains of", show),
        ]
    })
}

/// An upgrade that has failed leaves a cluster that works. So unless it `is_asked` about, it counts only for an hour.
pub(super) fn of_version(case: &Case, version: &Value, is_asked: bool) -> Causes {
    let (accepted, progress) = (version.condition("ReleaseAccepted"), version.condition("Progressing"));
    if accepted["status"] != "False"
        || accepted["reason"] == "Cancelled"
        || !(is_asked || case.age(&accepted["lastTransitionTime"]) < 3600)
    {
        let standing = if version.is("Progressing") { Standing::Waiting } else { Standing::Working };
        case.link(Stage::Platform, standing, progress["message"].text());
        return Vec::new();
    }
    let (code, summary) = match accepted["reason"].text() {
        "RolledBack" => (Code::UpgradeRolledBack, "An upgrade failed, and the cluster went back to its last release."),
        "CatchUpFailed" => {
            (Code::UpgradeRolledBack, "A machine that missed an upgrade can't catch up, and keeps its last release.")
        }
        _ => (Code::UpgradeRefused, "An upgrade has not begun, because its checks fail."),
    };
    let cause = Cause::new(code, VERSION, version, summary).because(accepted["message"].text());
    let advice = match accepted["reason"].text() {
        "CatchUpFailed" => "Install the cluster's version on that machine and restart it there. This shows the version",
        _ => "Mend that or choose another release, and ask again",
    };
    vec![cause.fixed_by(advice, case.command("", "adm upgrade"))]
}

fn is_on(message: &str, node: &str) -> bool {
    message.contains(&format!("On {node} "))
}

pub(super) fn on_node(case: &Case, node: &str) -> Causes {
    let parts = case.peek(OPERATOR, "").unwrap_or_default().iter().filter(|part| is_on(operator::message(part), node));
    parts.flat_map(|part| of_operator(case, part)).collect()
}

pub(super) fn of_check<'f>(case: &Case<'f>, check: &'f Value) -> Causes {
    case.once(CHECK, check, || {
        let (id, spec, reachable) = (CHECK.id(check.name()), &check["spec"], check.condition("Reachable"));
        let (source, target) = (spec["sourcePod"].text(), spec["targetEndpoint"].text());
        if check.is("Reachable") {
            case.link(Stage::Client, Standing::Working, format!("{source} reaches {target}"));
            return Vec::new();
        }
        if let Some(node) =
            source.strip_prefix(connectivity::SOURCE_PREFIX).filter(|_| check.namespace() == connectivity::NAMESPACE)
        {
            return machine::of_named(case, node);
        }
        let pod = case.find(POD, check.namespace(), source).present();
        let deeper = match (pod, connectivity::endpoint(target)) {
            (Some(pod), Some((host, port))) if reachable["status"] == "False" => {
                from::to(case, pod, &Url::of(host, port)).unwrap_or_default()
            }
            _ => pod.map(|pod| pod::diagnose(case, pod)).unwrap_or_default(),
        };
        if reachable["status"] != "False" && deeper.is_empty() {
            case.skip(&id, reachable["message"].as_str().unwrap_or("no node runs it yet"));
        }
        let cause = Cause::new(Code::ConnectionFails, CHECK, check, format!("{source} can't reach {target}."))
            .because(reachable["message"].text());
        let retry = format!("evenkeel why {} --from {source} -n {}", crate::text::word(target), check.namespace());
        if deeper.is_empty() && reachable["status"] == "False" {
            vec![cause.fixed_by("To try it now", retry)]
        } else {
            deeper
        }
    })
}
