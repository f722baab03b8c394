//! Requests and limits: their validation, their sums, and the class of service that follows from them.

use evenkeel_schema::Quantity;
use serde_json::Value;

use crate::check::{At, Problem, Unique, names};
use crate::json::Json;

const COMPUTE: [&str; 2] = ["cpu", "memory"];
const HUGE_PAGES: &str = "hugepages-";
/// The resources that are numbers of objects.
const COUNTED: [&str; 9] = [
    "pods",
    "services",
    "services.nodeports",
    "services.loadbalancers",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
];

pub(crate) fn quantity(value: &Value) -> Quantity {
    Quantity::parse(value.text()).unwrap_or_default()
}

/// A resource that a device or an add-on provides, and that comes in whole units.
pub(crate) fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}

/// A resource of which a container gets exactly what it requests.
pub(crate) fn is_exclusive(name: &str) -> bool {
    is_extended(name) || name.starts_with(HUGE_PAGES)
}

/// One of the names without a domain that a quota may have.
pub(crate) fn is_quota_resource(name: &str) -> bool {
    let compute = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    COUNTED.contains(&name)
        || name == "requests.storage"
        || COMPUTE.contains(&compute)
        || compute == "ephemeral-storage"
        || (compute.starts_with(HUGE_PAGES) && !name.starts_with("limits."))
}

pub(crate) fn any_resource(name: &str) -> names::Verdict {
    names::qualified(name)?;
    let known = name.contains('/') || name == "storage" || is_quota_resource(name);
    names::require(known, "must be a standard resource such as storage, or a name with a domain")
}

pub(crate) fn container_resource(name: &str) -> names::Verdict {
    names::qualified(name)?;
    let standard = COMPUTE.contains(&name) || name == "ephemeral-storage" || name.starts_with(HUGE_PAGES);
    names::require(
        standard || is_extended(name) || name.contains("kubernetes.io/"),
        "must be cpu, memory, ephemeral-storage, hugepages-SIZE, or a name with a domain such as example.com/gpu",
    )
}

/// Checks the amount of the resource `name`.
pub(crate) fn amount(name: &str, amount: &At) {
    amount.non_negative_quantity();
    if (is_extended(name) || COUNTED.contains(&name)) && !amount.quantity().is_whole() {
        amount.invalid("must be an integer");
    }
}

fn list(list: &At) {
    for (name, entry) in list.pairs() {
        entry.check_text(name, container_resource);
        amount(name, &entry);
        let page = name.strip_prefix(HUGE_PAGES).map(|size| Quantity::parse(size).unwrap_or_default().whole());
        if page.is_some_and(|page| page <= 0 || entry.quantity().whole() % page != 0) {
            entry.invalid("must be a multiple of the page size");
        }
    }
}

/// A `ResourceRequirements`.
pub(crate) fn validate(resources: &At, spec: &At) {
    let (limits, requests) = (resources.get("limits"), resources.get("requests"));
    list(&limits);
    list(&requests);
    for (name, request) in requests.entries() {
        let exclusive = is_exclusive(name);
        match limits.as_object().and_then(|limits| limits.get(name)) {
            None if exclusive => limits.required(format!("{name} can't be overcommitted, so it needs a limit")),
            Some(limit) if exclusive && quantity(limit) != quantity(request) => {
                requests.holding(request).invalid(format!("must be equal to {name} limit of {}", limit.text()));
            }
            Some(limit) if quantity(limit) < quantity(request) => {
                requests
                    .holding(request)
                    .invalid(format!("must be less than or equal to {name} limit of {}", limit.text()));
            }
            _ => {}
        }
    }
    let named = || limits.entries().chain(requests.entries()).map(|(name, _)| name.as_str());
    if named().any(|name| name.starts_with(HUGE_PAGES)) && !named().any(|name| COMPUTE.contains(&name)) {
        resources.forbidden("huge pages need cpu or memory too");
    }
    let mut seen = Unique::default();
    for claim in resources.each("claims") {
        seen.add(&claim);
        claim.get("request").check(names::label);
        if !spec["resourceClaims"].items().iter().any(|known| known["name"] == claim["name"]) {
            claim.report(Problem::NotFound(claim["name"].clone()), "must be the name of one of spec.resourceClaims");
        }
    }
}

/// An overhead follows the rules of limits.
pub(crate) fn validate_overhead(overhead: &At) {
    validate(&overhead.holding(&serde_json::json!({"limits": overhead.value()})), overhead);
}

/// The overhead, and the resources of the pod as a whole.
pub(super) fn validate_pod(spec: &At) {
    validate_overhead(&spec.get("overhead"));
    let Some(resources) = spec.some("resources") else { return };
    validate(&resources, spec);
    resources.get("claims").absent("can't be set for the pod as a whole");
    let (limits, requests) = (resources.get("limits"), resources.get("requests"));
    for (name, entry) in limits.pairs().chain(requests.pairs()).filter(|(name, _)| !name.starts_with(HUGE_PAGES)) {
        entry.holding(&name.into()).one_of(&COMPUTE);
    }
    for (name, request) in requests.pairs() {
        if let Some(sum) = total(spec, "requests", name).filter(|sum| *sum > request.quantity()) {
            request.invalid(format!("must be at least what the containers request together, which is {sum}"));
        }
    }
    for (index, container) in spec["containers"].items().iter().enumerate() {
        for (name, limit) in
            limits.pairs().filter(|(name, it)| quantity(&container["resources"]["limits"][name]) > it.quantity())
        {
            let field = resources.under("containers").index(index).key(name).under("limits");
            field
                .holding(&container["resources"]["limits"][name])
                .invalid(format!("must be within the pod's limit of {}", limit.str()));
        }
    }
}

/// The most of one resource that the containers need at any moment. `side` is `requests` or `limits`.
pub(crate) fn total(spec: &Value, side: &str, name: &str) -> Option<Quantity> {
    let of = |container: &Value| container["resources"][side].get(name).map(quantity);
    let add = |a: Option<Quantity>, b: Option<Quantity>| a.into_iter().chain(b).reduce(|a, b| a + b);
    let (mut sidecars, mut peak) = (None, None);
    for container in spec["initContainers"].items() {
        let during = add(sidecars, of(container));
        peak = peak.max(during);
        if container["restartPolicy"] == "Always" {
            sidecars = during;
        }
    }
    spec["containers"].items().iter().map(of).fold(sidecars, add).max(peak)
}

/// What the pod states for itself, or else its containers' [`total`].
pub(crate) fn of_pod(spec: &Value, side: &str, name: &str) -> Option<Quantity> {
    spec["resources"][side].get(name).map(quantity).or_else(|| total(spec, side, name))
}

/// A pod that has limits of its own requests what its containers do, or else those limits.
pub(super) fn default_pod_requests(spec: &mut Value) {
    let limits = spec.pointer("/resources/limits").cloned().unwrap_or_default();
    if limits.is_blank() {
        return;
    }
    for name in COMPUTE {
        let sum = total(spec, "requests", name).map(|sum| sum.to_string());
        spec["resources"]["requests"].default_to(name, sum);
    }
    limits.entries().for_each(|(name, limit)| spec["resources"]["requests"].default_to(name, limit.clone()));
}

pub(crate) fn qos_class(spec: &Value) -> &'static str {
    let all: Vec<&Value> = match spec.get("resources").filter(|own| !own.is_blank()) {
        Some(own) => vec![own],
        None => {
            spec["containers"].items().iter().chain(spec["initContainers"].items()).map(|it| &it["resources"]).collect()
        }
    };
    let pairs =
        all.iter().flat_map(|it| COMPUTE.map(|name| (quantity(&it["requests"][name]), quantity(&it["limits"][name]))));
    if pairs.clone().all(|(request, limit)| request.is_zero() && limit.is_zero()) {
        "BestEffort"
    } else if pairs.clone().all(|(request, limit)| !limit.is_zero() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
