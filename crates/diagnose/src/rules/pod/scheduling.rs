//! Why a pod has no node.

use evenkeel_acknowledge::replacement::REPLACES;
use evenkeel_placement::{Demand, Load, Misfit, misfits};
use k8s_openapi::api::core::v1::{Node, PodSpec};
use serde_json::{Value, json};

use super::{Owner, references};
use crate::Code;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{CLAIM, NODE, POD};
use crate::object::{Json, Object, containers, has_ended};
use crate::rules::{drain, node};
use crate::text::{labels, listed, nearest, word};

/// For a scheduler to look at a new pod.
const PATIENCE_SECONDS: i64 = 5;
const MOST_NODES: usize = 4;
const DEFAULT_SCHEDULER: &str = "default-scheduler";

pub(super) fn diagnose<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let (id, owner, scheduled) = (POD.id(pod.name()), Owner::of(pod), pod.condition("PodScheduled"));
    let cause = |code, summary| Cause::new(code, POD, pod, summary).grouped_by(owner.id());
    if let gates @ [_, ..] = pod["spec"]["schedulingGates"].items() {
        let summary =
            format!("{id} is held back by the scheduling gate {}.", listed(gates.iter().map(|it| it["name"].text())));
        let lift = case.command(pod.namespace(), format!(r#"patch {id} -p '{{"spec":{{"schedulingGates":null}}}}'"#));
        return vec![
            cause(Code::SchedulingGated, summary)
                .because("No scheduler looks at a pod with a gate.")
                .fixed_by("Whoever set the gate should lift it. To do so yourself", lift),
        ];
    }
    let storage = references::claims(case, pod);
    if !storage.is_empty() {
        return storage;
    }
    if scheduled["status"] != "False" {
        let scheduler = pod["spec"]["schedulerName"].text();
        let summary = format!("No scheduler has looked at {id}. It asks for {scheduler:?}, which doesn't seem to run.");
        let fix = match scheduler {
            DEFAULT_SCHEDULER => ("See whether the scheduler runs", case.command("", "get clusteroperators")),
            _ => (
                "Start that scheduler, or use the cluster's own",
                owner.patch(case, json!({"schedulerName": DEFAULT_SCHEDULER})),
            ),
        };
        let is_overdue = case.age(&pod["metadata"]["creationTimestamp"]) >= PATIENCE_SECONDS;
        return Vec::from_iter(is_overdue.then(|| {
            cause(Code::NoScheduler, summary).because("It has no node, and no word on why not.").fixed_by(fix.0, fix.1)
        }));
    }
    // The room that it waits for is about to be free.
    let is_leaving = |other: &Value| other.is_deleted() && case.age(&other["metadata"]["deletionTimestamp"]) < 0;
    let makes_room = |other: &Value| {
        is_leaving(other) && !other["spec"]["nodeName"].is_blank() && Owner::of(other).id() == owner.id()
    };
    if !pod["status"]["nominatedNodeName"].is_blank() || case.each(POD, pod.namespace()).any(makes_room) {
        return Vec::new();
    }
    let unplaced = cause(Code::NoNodeFits, format!("No node can take {id}."));
    let unplaced = unplaced.because_all(pinned(case, pod));
    let mut causes = no_fit(case, &pod["spec"], &owner, unplaced);
    causes
        .last_mut()
        .into_iter()
        .for_each(|it| *it = it.clone().because(format!("The scheduler says: {}", scheduled["message"].text())));
    match case.find(POD, pod.namespace(), pod.annotation(REPLACES)).present().and_then(|old| drain::holding(case, old))
    {
        Some(budget) => budget.explaining(causes),
        None => causes,
    }
}

/// What ties it to a node, and who has a host port that it asks for.
fn pinned(case: &Case, pod: &Value) -> Vec<String> {
    let claims = pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|it| case.find(CLAIM, pod.namespace(), it["persistentVolumeClaim"]["claimName"].text()).present());
    let homes = claims
        .map(|claim| (claim.name(), claim.annotation("volume.kubernetes.io/selected-node")))
        .filter(|it| !it.1.is_empty());
    let host_ports = |pod: &Value| {
        Vec::from_iter(
            containers(&pod["spec"]).flat_map(|it| it["ports"].items()).filter_map(|it| it["hostPort"].as_i64()),
        )
    };
    let wanted = host_ports(pod);
    let all = if wanted.is_empty() { None } else { case.peek(POD, "").or(case.peek(POD, pod.namespace())) };
    let holders = all.unwrap_or_default().iter().filter(|it| {
        !has_ended(it) && !it["spec"]["nodeName"].is_blank() && host_ports(it).iter().any(|port| wanted.contains(port))
    });
    let holders = holders.map(|it| {
        format!("{} in {} has that host port on {}.", POD.id(it.name()), it.namespace(), it["spec"]["nodeName"].text())
    });
    homes
        .map(|(claim, node)| format!("The volume of its claim {claim} was made for {node}, and may be only there."))
        .chain(holders.take(2))
        .collect()
}

/// Completes `cause` with why each node is refused, and with the fix for the node that comes closest.
pub(crate) fn no_fit(case: &Case, spec: &Value, owner: &Owner, mut cause: Cause) -> Causes {
    let typed: PodSpec = spec.typed().unwrap_or_default();
    let (demand, nodes) = (Demand::of(&typed), case.list(NODE, "").unwrap_or_default());
    let judge = |node: &'_ Value| {
        let typed_node: Node = node.typed().unwrap_or_default();
        misfits(&typed, &demand, &typed_node, &load(case, node, &demand))
    };
    let mut judged: Vec<_> = nodes.iter().map(|node| (node, judge(node))).collect();
    judged.sort_by_key(|(_, misfits)| {
        misfits.iter().map(|it| 1 + usize::from(!it.is_caused_by_pods() && !is_passing(it))).sum::<usize>()
    });
    for (node, misfits) in judged.iter().filter(|(_, misfits)| !misfits.is_empty()).take(MOST_NODES) {
        let reasons = Vec::from_iter(misfits.iter().map(|misfit| describe(misfit, node))).join("; ");
        cause = cause.because(format!("{}: {reasons}.", node.name()));
    }
    let Some((node, misfit)) = judged.first().and_then(|(node, misfits)| Some((*node, misfits.first()?))) else {
        let edit = owner.command(case, "edit", "");
        return vec![cause.fixed_by("Loosen what the scheduler objects to, or add a node that suits the pod", edit)];
    };
    cause.summary = format!("{} The closest, {}, {}.", cause.summary, node.name(), describe(misfit, node));
    let (advice, command) = fix(case, spec, owner, node, misfit);
    let of_node = if is_passing(misfit) { node::condition(case, node) } else { Vec::new() };
    let cause = cause.fixed_by(advice, command);
    if of_node.is_empty() { vec![cause] } else { of_node }
}

/// A state of the node, and not something that the pod asks for.
fn is_passing(misfit: &Misfit) -> bool {
    matches!(misfit, Misfit::Cordoned)
        || matches!(misfit, Misfit::Taint { key, .. } if key.starts_with("node.kubernetes.io/"))
}

/// Others' pods matter only to one that asks for something, or on a node that may be full.
fn load(case: &Case, node: &Value, demand: &Demand) -> Load {
    let is_on_it = |pod: &&Value| pod["spec"]["nodeName"] == node.name() && !has_ended(pod);
    let asks = !demand.host_ports.is_empty() || demand.requests.values().any(|amount| *amount > 0);
    let mut load = Load::default();
    for pod in case.peek(POD, "").unwrap_or_default().iter().filter(is_on_it) {
        load.add(&Demand::of(&asks.then(|| pod["spec"].typed()).flatten().unwrap_or_default()));
    }
    load
}

fn describe(misfit: &Misfit, node: &Value) -> String {
    match misfit {
        Misfit::Cordoned => "is cordoned".into(),
        Misfit::Taint { key, value, effect } => {
            format!("has the taint {key}={value}:{effect}, which the pod doesn't tolerate")
        }
        Misfit::NodeSelector { key, value } => match node.labels()[key].as_str() {
            Some(actual) => format!("has the label {key}={actual}, and the pod's node selector asks for {key}={value}"),
            None => format!("lacks the label {key}={value} of the pod's node selector"),
        },
        Misfit::NodeAffinity => "doesn't meet the pod's node affinity".into(),
        Misfit::HostPort(port) => format!("has given the host port {} to another pod", port.port),
        Misfit::TooManyPods { allowed } => format!("already has its {allowed} pods"),
        Misfit::Insufficient { resource, requested, used, allocatable } => {
            let [asked, free, all] = [*requested, allocatable - used, *allocatable].map(|it| amount(resource, it));
            format!("has too little {resource}: the pod requests {asked}, and {free} of {all} is free")
        }
        other => other.to_string(),
    }
}

fn amount(resource: &str, amount: i64) -> String {
    match resource {
        "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
        "cpu" => format!("{amount}m"),
        "memory" | "ephemeral-storage" => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    }
}

fn fix(case: &Case, spec: &Value, owner: &Owner, node: &Value, misfit: &Misfit) -> (String, String) {
    let name = node.name();
    match misfit {
        Misfit::Cordoned => (
            "Let the node take pods again".into(),
            case.command("", format!("patch node/{name} -p '{{\"spec\":{{\"unschedulable\":false}}}}'")),
        ),
        Misfit::Taint { key, effect, .. } => {
            let tolerations =
                [spec["tolerations"].items(), &[json!({"key": key, "operator": "Exists", "effect": effect})]].concat();
            (
                "If the pod belongs on that node, have it tolerate the taint".into(),
                owner.patch(case, json!({"tolerations": tolerations})),
            )
        }
        Misfit::NodeSelector { key, value } => {
            let meant = nearest(value, node.labels()[key].as_str()).pop();
            match meant {
                Some(meant) => {
                    ("Correct the node selector".into(), owner.patch(case, json!({"nodeSelector": {key: meant}})))
                }
                None => {
                    let advice =
                        format!("Label a node, or take {} out of the node selector", labels(&json!({key: value})));
                    (
                        advice,
                        case.command("", format!("label --overwrite node/{name} {}", word(format!("{key}={value}")))),
                    )
                }
            }
        }
        Misfit::Insufficient { resource, requested, used, allocatable } if allocatable > used => {
            let share = |container: &Value| {
                let less = amount(
                    resource,
                    (allocatable - used).min(*requested)
                        / 2
                        / i64::try_from(spec["containers"].items().len()).unwrap_or(1).max(1),
                );
                json!({"name": container["name"], "resources": {"requests": {resource: less}}})
            };
            let asking =
                spec["containers"].items().iter().filter(|it| !it["resources"]["requests"][resource].is_null());
            (
                "Add a bigger node, or request less".into(),
                owner.patch(case, json!({"containers": Vec::from_iter(asking.map(share))})),
            )
        }
        _ => ("Change what the pod asks for, or add a node that has it".into(), owner.command(case, "edit", "")),
    }
}
