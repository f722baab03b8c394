//! What an object costs a quota. Admission and the quota controller both count by these rules.

use std::collections::BTreeSet;

use evenkeel_schema::{Quantity, time};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::core::pod::resources::{self, quantity};
use crate::core::storage::class_of;
use crate::json::Json;

const PODS: &str = "pods";
const CLAIMS: &str = "persistentvolumeclaims";
const SERVICES: &str = "services";
const BY_CLASS: &str = ".storageclass.storage.k8s.io/";
const STANDARD: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// The resource, such as `deployments.apps`, whose objects use up what a quota calls `name`.
pub fn collection_of(name: &str) -> Option<&str> {
    let compute = name.strip_prefix("limits.").or(name.strip_prefix("requests.")).unwrap_or(name);
    match name {
        "count/events" | "count/events.events.k8s.io" => None,
        _ if name.starts_with("count/") => name.strip_prefix("count/"),
        "configmaps" | "secrets" | "replicationcontrollers" | "resourcequotas" | PODS | CLAIMS | SERVICES => Some(name),
        "services.nodeports" | "services.loadbalancers" => Some(SERVICES),
        _ if name == "requests.storage" || name.contains(BY_CLASS) => Some(CLAIMS),
        _ if STANDARD.contains(&compute) => Some(PODS),
        _ if name.starts_with("limits.") => None,
        _ => {
            (compute.starts_with("hugepages-") || (compute != name && resources::is_extended(compute))).then_some(PODS)
        }
    }
}

/// Whether the collection's objects differ in what they cost. All others are only counted.
pub fn is_itemized(collection: &str) -> bool {
    [PODS, CLAIMS, SERVICES].contains(&collection)
}

/// The cost of one object. The default is that of an object which is only counted.
#[derive(Debug, Default)]
pub struct Charge {
    /// `None` where every name counts the object once.
    amounts: Option<Vec<(String, Quantity)>>,
    /// The scopes that it is in, each with its value there.
    scopes: Vec<(&'static str, String)>,
    /// When a deleted pod stops costing, even if its node never confirms that it is gone.
    pub until: Option<Timestamp>,
}

impl Charge {
    pub fn of(collection: &str, object: &Value) -> Self {
        match collection {
            PODS => pod(object),
            CLAIMS => claim(object),
            SERVICES => Self { amounts: Some(service(&object["spec"])), ..Self::default() },
            _ => Self::default(),
        }
    }

    /// Whether the object is within every scope of the quota with this `spec`.
    pub fn is_within(&self, spec: &Value) -> bool {
        let values = |scope: &str| -> Vec<&str> {
            self.scopes.iter().filter(|(own, _)| *own == scope).map(|(_, value)| value.as_str()).collect()
        };
        let holds = |expression: &Value| {
            let (scope, listed) =
                (expression["scopeName"].text(), |it: &&str| expression["values"].texts().any(|v| v == *it));
            // A quota of pods selects no claim by what the claim lacks, and the other way round.
            let applies = !values(if scope == "VolumeAttributesClass" { CLAIMS } else { PODS }).is_empty();
            let own = values(scope);
            applies
                && match expression["operator"].text() {
                    "In" => own.iter().any(listed),
                    "NotIn" => own.is_empty() || !own.iter().all(listed),
                    "DoesNotExist" => own.is_empty(),
                    _ => !own.is_empty(),
                }
        };
        spec["scopes"].texts().all(|scope| !values(scope).is_empty())
            && spec["scopeSelector"]["matchExpressions"].items().iter().all(holds)
    }

    /// How much of `name` the object uses. It must be of the collection that the name counts.
    pub fn amount(&self, name: &str, now: Timestamp) -> Quantity {
        match &self.amounts {
            Some(_) if name.starts_with("count/") => 1.into(),
            Some(_) if self.until.is_some_and(|until| until <= now) => Quantity::default(),
            Some(amounts) => amounts.iter().find(|(own, _)| own == name).map(|(_, it)| *it).unwrap_or_default(),
            None => 1.into(),
        }
    }
}

fn pod(pod: &Value) -> Charge {
    let (spec, metadata) = (&pod["spec"], &pod["metadata"]);
    let lifetime = if spec["activeDeadlineSeconds"].is_null() { "NotTerminating" } else { "Terminating" };
    let effort = if resources::qos_class(spec) == "BestEffort" { "BestEffort" } else { "NotBestEffort" };
    let flags = [PODS, lifetime, effort].into_iter().chain(reaches_across(spec).then_some("CrossNamespacePodAffinity"));
    let mut scopes: Vec<_> = flags.map(|scope| (scope, String::new())).collect();
    scopes.extend(spec["priorityClassName"].as_str().map(|class| ("PriorityClass", class.to_owned())));
    let grace = SignedDuration::from_secs(metadata["deletionGracePeriodSeconds"].int());
    let until = time::parse(metadata["deletionTimestamp"].text()).and_then(|deleted| deleted.checked_add(grace).ok());
    let finished = crate::object::has_ended(pod);
    Charge { amounts: Some(if finished { Vec::new() } else { pod_amounts(spec) }), scopes, until }
}

fn pod_amounts(spec: &Value) -> Vec<(String, Quantity)> {
    let holders = spec["containers"].items().iter().chain(spec["initContainers"].items()).chain([spec]);
    let lists =
        holders.flat_map(|it| [&it["resources"]["requests"], &it["resources"]["limits"]]).chain([&spec["overhead"]]);
    let names: BTreeSet<&String> = lists.flat_map(|list| list.entries().map(|(name, _)| name)).collect();
    let mut amounts = vec![(PODS.to_owned(), 1.into())];
    for name in names {
        let overhead = quantity(&spec["overhead"][name]);
        let request = resources::of_pod(spec, "requests", name).unwrap_or_default() + overhead;
        amounts.extend([(name.clone(), request), (format!("requests.{name}"), request)]);
        amounts
            .extend(resources::of_pod(spec, "limits", name).map(|limit| (format!("limits.{name}"), limit + overhead)));
    }
    amounts
}

/// Whether an affinity of the pod looks at pods of other namespaces.
fn reaches_across(spec: &Value) -> bool {
    ["podAffinity", "podAntiAffinity"].iter().any(|sort| {
        let terms = spec["affinity"][sort].entries().flat_map(|(_, terms)| terms.items());
        let mut terms = terms.map(|term| term.get("podAffinityTerm").unwrap_or(term));
        terms.any(|term| !term["namespaces"].is_blank() || !term["namespaceSelector"].is_null())
    })
}

fn claim(claim: &Value) -> Charge {
    let (spec, status) = (&claim["spec"], &claim["status"]);
    let size =
        quantity(&spec["resources"]["requests"]["storage"]).max(quantity(&status["allocatedResources"]["storage"]));
    let size = if size.is_whole() { size } else { size.whole().into() };
    let by_class = class_of(claim).filter(|class| !class.is_empty()).map(|class| format!("{class}{BY_CLASS}"));
    let amounts = by_class.into_iter().chain([String::new()]);
    let amounts = amounts
        .flat_map(|prefix| [(format!("{prefix}{CLAIMS}"), 1.into()), (format!("{prefix}requests.storage"), size)]);
    let classes = [
        &spec["volumeAttributesClassName"],
        &status["currentVolumeAttributesClassName"],
        &status["modifyVolumeStatus"]["targetVolumeAttributesClassName"],
    ];
    let classes =
        classes.into_iter().filter(|it| !it.is_blank()).map(|it| ("VolumeAttributesClass", it.text().to_owned()));
    Charge { amounts: Some(amounts.collect()), scopes: classes.chain([(CLAIMS, String::new())]).collect(), until: None }
}

fn service(spec: &Value) -> Vec<(String, Quantity)> {
    let balanced = spec["type"] == "LoadBalancer";
    let takes_node_port = |port: &&Value| {
        spec["type"] == "NodePort"
            || (balanced && (spec["allocateLoadBalancerNodePorts"] != false || !port["nodePort"].is_null()))
    };
    let node_ports = spec["ports"].items().iter().filter(takes_node_port).map(|_| 1).sum();
    let counts: [(&str, i64); 3] =
        [(SERVICES, 1), ("services.nodeports", node_ports), ("services.loadbalancers", balanced.into())];
    counts.map(|(name, count)| (name.to_owned(), count.into())).into()
}

/// The containers that don't state `name`, if it is CPU or memory. A quota can't count what isn't stated.
pub fn unstated<'p>(pod: &'p Value, name: &str) -> Vec<&'p str> {
    let (spec, (side, resource)) = (&pod["spec"], name.split_once('.').unwrap_or(("requests", name)));
    if !["cpu", "memory"].contains(&resource) || !spec["resources"].is_blank() {
        return Vec::new();
    }
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    containers.filter(|it| it["resources"][side][resource].is_null()).map(|it| it["name"].text()).collect()
}
