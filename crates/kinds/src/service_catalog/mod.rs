//! The group `servicecatalog.k8s.io`: brokers, what they offer, and the instances and bindings that users ask for.

mod binding;
pub mod broker;
pub mod instance;
mod offer;
pub mod parameters;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Subresource, Traits, meta};

pub const GROUP: &str = "servicecatalog.k8s.io";
pub const API_VERSION: &str = "servicecatalog.k8s.io/v1beta1";
/// Holds an object until its broker has let go of it, or until nothing needs it to reach a broker.
pub const FINALIZER: &str = "kubernetes-incubator/service-catalog";
/// The annotation with a plan's `maximum_polling_duration`, in seconds, for which its kind has no field.
pub const LONGEST_POLLING: &str = "servicecatalog.k8s.io/maximum-polling-duration";

pub const READY: &str = "Ready";
pub const FAILED: &str = "Failed";
pub const ORPHAN_MITIGATION: &str = "OrphanMitigation";
/// Of a provisioned instance, which may well work on, but can't be changed, bound or deleted.
pub const BROKER_UNAVAILABLE: &str = "BrokerUnavailable";
/// Of `parametersFrom`, and of `secretTransforms`. Each may bring a whole Secret along.
const MOST_SOURCES: usize = 32;

/// The reasons that `why` tells apart.
pub mod reason {
    pub const NO_CLASS: &str = "ReferencesNonexistentServiceClass";
    pub const NO_PLAN: &str = "ReferencesNonexistentServicePlan";
    pub const NO_BROKER: &str = "ReferencesNonexistentBroker";
    pub const NO_INSTANCE: &str = "ReferencesNonexistentInstance";
    pub const WITHDRAWN_CLASS: &str = "ReferencesDeletedServiceClass";
    pub const WITHDRAWN_PLAN: &str = "ReferencesDeletedServicePlan";
    pub const INSTANCE_NOT_READY: &str = "ErrorInstanceNotReady";
    pub const NOT_BINDABLE: &str = "ErrorNonbindableServiceClass";
    pub const FIXED_PLAN: &str = "ErrorPlanNotUpdatable";
    pub const PARAMETERS: &str = "ErrorWithParameters";
    pub const CREDENTIALS: &str = "ErrorGettingAuthCredentials";
    pub const UNFETCHED: &str = "ErrorFetchingCatalog";
    pub const POLLING: &str = "ErrorPollingLastOperation";
    pub const INJECTING: &str = "ErrorInjectingBindResult";
    pub const HAS_BINDINGS: &str = "DeprovisionBlockedByExistingCredentials";
    pub const HAS_INSTANCES: &str = "DeletionBlockedByExistingInstances";
}

/// Whom a broker's offers are for. Each scope has kinds of its own, and fields that are named after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    Namespace,
}

impl Scope {
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Namespace];

    /// Of a broker, class or plan in this namespace, which may be empty.
    pub fn within(namespace: &str) -> Self {
        if namespace.is_empty() { Self::Cluster } else { Self::Namespace }
    }

    /// From `Class`, the kind `ClusterServiceClass` or `ServiceClass`.
    pub fn kind(self, noun: &str) -> String {
        format!("{}Service{noun}", if self == Self::Cluster { "Cluster" } else { "" })
    }

    pub fn plural(self, noun: &str) -> String {
        format!("{}{}s", self.kind(noun).to_lowercase(), if noun.ends_with('s') { "e" } else { "" })
    }

    /// From `ClassRef`, the field `clusterServiceClassRef` or `serviceClassRef`.
    pub fn field(self, rest: &str) -> String {
        format!("{}{rest}", if self == Self::Cluster { "clusterService" } else { "service" })
    }
}

pub(crate) fn kinds() -> Vec<Kind> {
    let mut all = Vec::new();
    for scope in Scope::BOTH {
        let [broker, class] = ["BrokerName", "ClassRef.name"].map(|it| format!("spec.{}", scope.field(it)));
        let offered = ["spec.externalName", "spec.externalID", &broker, &class];
        all.push(kind(scope, "Broker", broker::Broker(scope)));
        all.push(kind(scope, "Class", offer::Class(scope)).selectable(&offered[..3]));
        all.push(kind(scope, "Plan", offer::Plan(scope)).selectable(&offered));
    }
    let references = Scope::BOTH.map(|scope| ["Class", "Plan"].map(|it| format!("spec.{}Ref.name", scope.field(it))));
    let fields: Vec<_> = references.iter().flatten().map(String::as_str).chain(["spec.externalID"]).collect();
    all.push(kind(Scope::Namespace, "Instance", instance::Instance).selectable(&fields));
    all.push(kind(Scope::Namespace, "Binding", binding::Binding).selectable(&["spec.externalID"]));
    all.sort_by(|one, other| one.plural.cmp(&other.plural));
    all
}

/// None is in the category `all`: `oc delete all --all` must not take a database or a cluster's brokers with it.
fn kind(scope: Scope, noun: &str, rules: impl Rules + 'static) -> Kind {
    let traits = Traits { cluster_scoped: scope == Scope::Cluster, generations: true, ..Traits::default() };
    Kind::new(GROUP, &format!("servicecatalog/v1beta1.{}", scope.kind(noun)), &scope.plural(noun), rules)
        .traits(traits)
        .category("svcat")
        .subresources(&[Subresource::Status])
}

/// Sets a condition of a `status`, and the word that `get` shows for them all.
pub fn set_condition(status: &mut Value, name: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
    let condition = json!({"status": if holds { "True" } else { "False" }, "reason": reason, "message": message});
    meta::set_condition(status, name, condition, now);
    summarize(status);
}

pub fn remove_condition(status: &mut Value, name: &str) {
    if let Some(all) = status["conditions"].as_array_mut() {
        all.retain(|it| it["type"] != name);
    }
    summarize(status);
}

fn summarize(status: &mut Value) {
    let all = status["conditions"].items();
    let holding = |name: &&str| all.iter().any(|it| it["type"] == *name && it["status"] == "True");
    let reason = all.iter().find(|it| it["type"] == READY).map_or("", |it| it["reason"].text());
    let word = [ORPHAN_MITIGATION, FAILED, READY].into_iter().find(holding).unwrap_or(reason).to_owned();
    status.set("lastConditionState", word);
}

/// The part of an instance's or a binding's spec that is a request to the broker.
pub fn asked_for(object: &Value) -> Value {
    let mut spec = object["spec"].clone();
    spec.unset("userInfo");
    for scope in Scope::BOTH {
        spec.unset(&scope.field("ClassRef"));
        spec.unset(&scope.field("PlanRef"));
    }
    spec
}

/// The finalizer is added at every write before a deletion, since `oc replace` leaves it out.
fn hold(object: &mut Value, old: Option<&Value>) {
    if old.is_none() {
        object.unset("status");
    }
    let is_deleting = old.is_some_and(|old| !old["metadata"]["deletionTimestamp"].is_null());
    if !is_deleting && !object["metadata"]["finalizers"].texts().any(|name| name == FINALIZER) {
        object["metadata"]["finalizers"].push(FINALIZER);
    }
}

/// The name by which the broker knows the object. A manifest that is applied again leaves it out.
fn identify(object: &mut Value, old: Option<&Value>) {
    if object["spec"]["externalID"].is_blank() {
        let id = old.map_or(&object["metadata"]["uid"], |old| &old["spec"]["externalID"]).clone();
        object["spec"].set("externalID", id);
    }
}

fn validate_request(spec: &At) {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._~".contains(it);
    let id = spec.get("externalID");
    id.must(|id| names::require(id.chars().all(is_plain), "must be letters, digits, '-', '.', '_' and '~'"));
    id.check(names::path_segment);
    id.max_bytes(255);
    if spec.some("parameters").is_some_and(|it| !it.is_object()) {
        spec.get("parameters").forbidden("must be an object");
    }
    spec.get("parametersFrom").max_items(MOST_SOURCES);
    for source in spec.each("parametersFrom") {
        source.get("secretKeyRef.name").must(names::subdomain);
        source.get("secretKeyRef.key").must(names::data_key);
    }
}

fn status_column() -> Column {
    Column::field("Status", "/status/lastConditionState", "")
}
