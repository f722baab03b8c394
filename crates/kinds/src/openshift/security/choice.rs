//! Which constraints admit a pod.

use std::cmp::Reverse;
use std::fmt;

use serde_json::Value;

use super::constraints::{Constraints, Unset};
use super::defaults::HARMLESS_VOLUMES;
use super::{complete, judge};
use crate::check::{At, Fault};
use crate::core::pod::CONTAINER_LISTS;
use crate::json::Json;

/// How many faults a refusal shows for each of the constraints.
const MAX_SHOWN: usize = 8;

/// What of a pod may be filled in to make it fit.
#[derive(Clone, Copy)]
pub enum Scope {
    Whole,
    /// The ephemeral containers after this many.
    EphemeralAfter(usize),
    Nothing,
}

/// Each of the constraints that were tried, with why it wouldn't do.
#[derive(Debug)]
pub struct Refusal(Vec<(String, Objection)>);

#[derive(Debug)]
enum Objection {
    NotUsable,
    Unset(Unset),
    Faults(Vec<Fault>),
}

/// Puts constraints in the order in which they are tried: by priority, then the strictest first, then by name.
pub fn in_order(all: &mut [Value]) {
    all.sort_by_cached_key(|it| (Reverse(it["priority"].int()), leniency(it), it["metadata"]["name"].to_string()));
}

/// The gravest allowance comes first.
fn leniency(constraints: &Value) -> impl Ord + use<> {
    let flags = ["allowPrivilegedContainer", "allowHostPorts", "allowHostNetwork", "allowHostDirVolumePlugin"];
    let has_other_volumes = constraints["volumes"].texts().any(|it| it != "none" && !HARMLESS_VOLUMES.contains(&it));
    let strategies = ["MustRunAs", "MustRunAsRange", "MustRunAsNonRoot", "RunAsAny"];
    let strategy = |field: &str| strategies.iter().position(|it| constraints[field]["type"] == *it).unwrap_or(0);
    let (dropped, allowed) = (&constraints["requiredDropCapabilities"], &constraints["allowedCapabilities"]);
    let has_all = |list: &Value| list.texts().any(|it| it == "ALL" || it == "*");
    let added = constraints["defaultAddCapabilities"].items().len();
    (
        flags.map(|flag| constraints[flag] == true),
        has_other_volumes,
        strategy("runAsUser") + strategy("seLinuxContext"),
        (has_all(allowed), !has_all(dropped), added, allowed.items().len(), Reverse(dropped.items().len())),
    )
}

/// The first of `candidates` that is `usable` and admits `spec`, with `spec` as it completes it.
pub fn choose<'c>(
    candidates: impl IntoIterator<Item = &'c Value>,
    usable: impl Fn(&Value) -> bool,
    namespace: &Value,
    spec: &Value,
    scope: Scope,
) -> Result<(&'c Value, Value), Refusal> {
    let mut objections = Vec::new();
    for candidate in candidates {
        let name = candidate["metadata"]["name"].text();
        let outcome = match usable(candidate) {
            true => Constraints::new(candidate, namespace).map_err(Objection::Unset),
            false => Err(Objection::NotUsable),
        };
        match outcome.and_then(|constraints| fit(&constraints, spec.clone(), scope)) {
            Ok(completed) => return Ok((candidate, completed)),
            Err(objection) => objections.push((name.to_owned(), objection)),
        }
    }
    Err(Refusal(objections))
}

fn fit(constraints: &Constraints, mut spec: Value, scope: Scope) -> Result<Value, Objection> {
    let (lists, settled) = match scope {
        Scope::Whole => (&CONTAINER_LISTS[..], 0),
        Scope::EphemeralAfter(count) => (&["ephemeralContainers"][..], count),
        Scope::Nothing => (&[][..], 0),
    };
    let mut of_pod = spec["securityContext"].clone();
    if matches!(scope, Scope::Whole) {
        complete::pod(&mut of_pod, constraints);
        spec.set("securityContext", of_pod.clone());
    }
    for list in lists {
        let containers = spec.get_mut(*list).into_iter().flat_map(Json::items_mut);
        containers.skip(settled).for_each(|container| complete::container(container, &of_pod, constraints));
    }
    let faults = At::faults_of(&spec, |spec| judge::pod(&spec.at("spec"), constraints));
    if faults.is_empty() { Ok(spec) } else { Err(Objection::Faults(first_few(faults))) }
}

/// A pod's fault is found again for each container that inherits it.
fn first_few(faults: Vec<Fault>) -> Vec<Fault> {
    let mut shown = Vec::new();
    for fault in faults {
        if shown.len() < MAX_SHOWN && !shown.contains(&fault) {
            shown.push(fault);
        }
    }
    shown
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (name, objection) in &self.0 {
            match objection {
                Objection::NotUsable => {
                    parts.push(format!("provider {name:?}: Forbidden: not usable by user or serviceaccount"));
                }
                Objection::Unset(unset) => parts.push(format!("provider {name}: {unset}")),
                Objection::Faults(faults) => {
                    parts.extend(faults.iter().map(|fault| format!("provider {name}: {fault}")));
                }
            }
        }
        write!(f, "unable to validate against any security context constraint: [{}]", parts.join(", "))
    }
}

impl std::error::Error for Refusal {}
