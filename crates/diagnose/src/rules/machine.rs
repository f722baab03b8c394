//! A node's network, as the node itself finds it: its paths to the API, the DNS and other nodes, and its kernel's tables.

use evenkeel_evidence::examination::{At, Failure, Goal, Machine, Path, Seen, Sight};
use evenkeel_kinds::openshift::connectivity::{NAMESPACE, SOURCE_PREFIX};
use serde_json::{Value, json};

use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{CHECK, NODE};
use crate::object::{Json, Object};
use crate::text::{listed, word};
use crate::{Code, Stage, Standing};

/// The kernel drops entries that were never answered as it fills up, so it is seldom seen quite full.
const FULL_PERCENT: u64 = 95;
/// For the other nodes to have routes to a new one.
const JOINING_SECONDS: i64 = 5;
/// This many nodes are examined with the first, so that what they say of each other costs no second wait.
const MOST_COMPARED: usize = 64;
const WHAT: &str = "the nodes' networks";

fn machine(all: &[Seen]) -> Option<&Machine> {
    all.iter().find_map(|seen| if let Sight::Machine(machine) = &seen.sight { Some(machine) } else { None })
}

fn look<'f>(case: &Case<'f>, node: &str) -> &'f [Seen] {
    if node.is_empty() { &[] } else { case.look(&json!({"metadata": {"name": node}}), At::Node, WHAT) }
}

/// Also works for a user who may not list nodes, with what a pod could find out.
pub(super) fn under_pod(case: &Case, pod: &Value) -> Causes {
    let node = pod["spec"]["nodeName"].text();
    match case.peek(NODE, "") {
        Some(_) => of_named(case, node),
        None => machine(case.look(pod, At::PodNode, WHAT)).map(|it| diagnose(case, node, it)).unwrap_or_default(),
    }
}

pub(super) fn of_named(case: &Case, node: &str) -> Causes {
    machine(look(case, node)).map(|it| diagnose(case, node, it)).unwrap_or_default()
}

/// With what the other nodes find on their way to it.
pub(super) fn of_node(case: &Case, node: &Value) -> Causes {
    let is_asked = |cause: &Cause| cause.object == NODE.id(node.name());
    let others = case.each(NODE, "").take(MOST_COMPARED).flat_map(|other| case.aside(|| of_named(case, other.name())));
    let others: Causes = others.filter(is_asked).collect();
    if let Some(seen) = machine(look(case, node.name())).filter(|it| !it.paths.is_empty() && failing(it).count() == 0) {
        let goals = seen.paths.iter().map(|path| match &path.to {
            Goal::Api | Goal::ApiService => "the API".into(),
            Goal::Peer(peer) => peer.clone(),
            other => other.to_string(),
        });
        case.link(Stage::Rules, Standing::Working, format!("its pods reach {}", listed(goals)));
    }
    [of_named(case, node.name()), others].concat()
}

pub(super) fn dropping_chains<'f>(case: &Case<'f>, node: &str) -> &'f [String] {
    machine(look(case, node)).map_or(&[], |it| &it.dropping_chains)
}

/// A refusal by the router or by a peer's checker is that part's fault, and shows that the path is whole.
fn failing(machine: &Machine) -> impl Iterator<Item = (&Path, &Failure)> {
    let all = machine.paths.iter().filter_map(|path| Some((path, path.failure.as_ref()?)));
    all.filter(|(path, failure)| !(matches!(path.to, Goal::Peer(_) | Goal::Router) && **failure == Failure::Refused))
}

fn diagnose(case: &Case, node: &str, seen: &Machine) -> Causes {
    if let Some((count, most)) =
        seen.tracked.filter(|(count, most)| *most > 0 && count.saturating_mul(100) >= most.saturating_mul(FULL_PERCENT))
    {
        let summary =
            format!("The table in which {node} tracks connections (conntrack) is full, so it drops new ones.");
        let cause = Cause::named(Code::ConntrackFull, NODE.id(node), "", summary)
            .because(format!("It holds {count} of at most {most} entries."));
        let raise = format!("sysctl -w net.netfilter.nf_conntrack_max={}", most.saturating_mul(2));
        return vec![
            cause.fixed_by(format!("Find what opens so many connections. Until then, as root on {node}"), raise),
        ];
    }
    if seen.paths.is_empty() {
        case.skip(&format!("the paths from {node}"), "its connectivity checker isn't running");
    }
    let is_new = |node| {
        case.peek(NODE, "")
            .unwrap_or_default()
            .iter()
            .any(|it| it.name() == node && case.age(&it.condition("Ready")["lastTransitionTime"]) < JOINING_SECONDS)
    };
    let (peers, own): (Vec<_>, Vec<_>) = failing(seen).partition(|(path, _)| matches!(path.to, Goal::Peer(_)));
    let mut causes = Vec::new();
    // The router may be on a peer, which then gets the blame.
    let own: Vec<_> = own.into_iter().filter(|(path, _)| path.to != Goal::Router || peers.is_empty()).collect();
    match own[..] {
        [] => {}
        [(Path { to: Goal::Dns, address, .. }, failure)] => {
            let cause = dns_down(case, node, &format!("A question to {address} gave: {failure}."));
            causes.push(cause.because_all(suspects(node, &seen.dropping_chains)));
        }
        _ => {
            let goals = listed(own.iter().map(|(path, _)| format!("{} at {}", path.to, path.address)));
            let working = seen.paths.iter().filter(|path| path.failure.is_none()).map(|path| &path.to);
            let cause =
                own.iter().fold(broken_path(case, node, &goals, &seen.dropping_chains), |cause, (path, failure)| {
                    cause.because(told(case, node, path, failure))
                });
            causes.push(cause.because(format!("What they do reach: {}.", listed(working))));
        }
    }
    for (path, failure) in peers {
        let Goal::Peer(peer) = &path.to else { continue };
        let found = (!is_new(node) && !is_new(peer)).then(|| between(case, (node, seen), peer)).flatten();
        causes.extend(found.map(|cause| cause.because(told(case, node, path, failure))));
    }
    causes
}

/// Which of two nodes is to blame, when the first doesn't reach the second.
fn between(case: &Case, (node, seen): (&str, &Machine), peer: &str) -> Option<Cause> {
    let answer = look(case, peer);
    if answer.iter().any(|seen| matches!(seen.sight, Sight::Unanswered(_))) {
        let cause = Cause::named(
            Code::NodeUnreachable,
            NODE.id(peer),
            "",
            format!("{peer} answers neither the API server nor other nodes."),
        );
        return Some(cause.fixed_by(
            format!("See that {peer} is switched on and connected. Then run this on it"),
            "evenkeel status",
        ));
    }
    let theirs = machine(answer).filter(|it| !it.paths.is_empty())?;
    let guilt = |name, it: &Machine| {
        (failing(it).filter(|(path, _)| path.to != Goal::Router).count(), !it.dropping_chains.is_empty(), name)
    };
    let ((blamed, seen), other) =
        if guilt(node, seen) > guilt(peer, theirs) { ((node, seen), peer) } else { ((peer, theirs), node) };
    Some(broken_path(case, blamed, &format!("the pods of {other}"), &seen.dropping_chains))
}

fn told(case: &Case, node: &str, path: &Path, failure: &Failure) -> String {
    let is_it = |check: &&Value| {
        check["spec"]["sourcePod"] == format!("{SOURCE_PREFIX}{node}")
            && check["spec"]["targetEndpoint"] == path.address.to_string()
    };
    let outage =
        case.peek(CHECK, NAMESPACE).unwrap_or_default().iter().find(is_it).map(|check| &check["status"]["outages"][0]);
    let since = outage
        .filter(|it| it["end"].is_null())
        .and_then(|it| it["start"].time())
        .map(|start| format!(", since {} UTC", start.strftime("%F %T")));
    format!("From {node} to {}, {}: {failure}{}.", path.to, path.address, since.unwrap_or_default())
}

fn suspects(node: &str, chains: &[String]) -> Option<String> {
    chains.first().map(|_| format!("Another program's firewall rules on {node} can drop packets: {}.", listed(chains)))
}

/// `chains` are those of other programs that can drop a packet.
pub(super) fn broken_path(case: &Case, node: &str, to: &str, chains: &[String]) -> Cause {
    let (object, node) = if node.is_empty() { ("cluster/network".into(), "a node") } else { (NODE.id(node), node) };
    let cause =
        Cause::named(Code::PathBroken, object, "", format!("The path between the pods on {node} and {to} is broken."));
    let cause = cause.because_all(suspects(node, chains));
    match chains {
        [] => cause.fixed_by(
            format!("Check the firewalls and routes on and around {node}. Until then, keep new pods off it"),
            cordon(case, node, true),
        ),
        _ => cause.fixed_by(
            format!("As root on {node}, find the rule and remove it"),
            "nft -a list ruleset | grep -E '^table|chain|drop|reject'",
        ),
    }
}

pub(super) fn dns_down(case: &Case, node: &str, evidence: &str) -> Cause {
    let (object, place) =
        if node.is_empty() { ("clusteroperator/dns".into(), "a node") } else { (NODE.id(node), node) };
    let cause =
        Cause::named(Code::DnsDown, object, "", format!("The cluster's DNS doesn't work for the pods on {place}."));
    cause.because(evidence).fixed_by("See what it complains of", show_log(case, node, "dns"))
}

pub(super) fn cordon(case: &Case, node: &str, is_closed: bool) -> String {
    case.command(
        "",
        format!("patch {} -p {}", word(NODE.id(node)), word(json!({"spec": {"unschedulable": is_closed}}))),
    )
}

/// Without a node, on all of them.
pub(super) fn show_log(case: &Case, node: &str, part: &str) -> String {
    let nodes = if node.is_empty() { "-l kubernetes.io/os=linux".into() } else { word(node) };
    case.command("", format!("adm node-logs {nodes} --unit {} --tail=30", word(part)))
}
