//! The group `config.openshift.io`: one object of each kind, which describes or configures the whole cluster.

use serde_json::Value;

use super::{node_selector, providers, registries};
use crate::check::{At, names};
use crate::json::Json;
use crate::object::Object;
use crate::table::{Column, since};
use crate::{Kind, Rules, Subresource, Traits};

pub const GROUP: &str = "config.openshift.io";
/// The name of every object here but the ClusterVersion.
pub const NAME: &str = "cluster";
pub const VERSION_NAME: &str = "version";
/// Holds the Secrets, ConfigMaps and Templates that they name.
pub const NAMESPACE: &str = "openshift-config";

pub const IMAGES: &str = "images.config.openshift.io";
pub const INGRESSES: &str = "ingresses.config.openshift.io";
pub const NETWORKS: &str = "networks.config.openshift.io";
pub const OAUTHS: &str = "oauths.config.openshift.io";
pub const PROJECTS: &str = "projects.config.openshift.io";
pub const SCHEDULERS: &str = "schedulers.config.openshift.io";
pub const VERSIONS: &str = "clusterversions.config.openshift.io";

pub const DEFAULT_DOMAIN: &str = "apps.localhost";

pub(super) fn kinds() -> Vec<Kind> {
    let settings = |honoured, check| Settings { honoured, check, fixed: &[] };
    let ranges = &["spec.clusterNetwork", "spec.serviceNetwork", "spec.networkType"];
    let of_network = &["clusterNetwork", "serviceNetwork", "networkType", "externalIP"];
    vec![
        kind("ClusterVersion", "clusterversions", ClusterVersion),
        kind("DNS", "dnses", Settings { fixed: &["spec.baseDomain"], ..settings(&["baseDomain"], |_| {}) }),
        kind("Image", "images", settings(&registries::HONOURED, registries::validate_settings)),
        kind("Infrastructure", "infrastructures", Settings { fixed: &["spec"], ..settings(&["platformSpec"], |_| {}) }),
        kind("Ingress", "ingresses", settings(&["domain", "appsDomain"], ingress)),
        kind("Network", "networks", Settings { fixed: ranges, ..settings(of_network, network) }),
        kind("OAuth", "oauths", settings(&["identityProviders", "tokenConfig"], providers::validate)),
        kind("Project", "projects", settings(&["projectRequestMessage", "projectRequestTemplate"], |_| {})),
        kind("Scheduler", "schedulers", settings(&["defaultNodeSelector", "mastersSchedulable"], scheduler)),
    ]
}

pub(super) fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    let traits = Traits { cluster_scoped: true, generations: true, update_needs_version: true, ..Traits::default() };
    let type_name = format!("openshift/config/v1.{name}");
    Kind::new(GROUP, &type_name, plural, rules).traits(traits).subresources(&[Subresource::Status])
}

/// The domain that hosts are generated in, given the Ingress object.
pub fn route_domain(ingress: &Value) -> &str {
    let spec = &ingress["spec"];
    [&spec["appsDomain"], &spec["domain"]]
        .map(Json::text)
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or(DEFAULT_DOMAIN)
}

/// A domain with room for one more label.
pub fn domain(text: &str) -> names::Verdict {
    names::subdomain(text)?;
    names::not_ip(text)?;
    names::require(text.len() <= 189, "must be no more than 189 characters, to leave room for a Route's name")?;
    names::require(text.split('.').all(|label| label.len() <= 63), "each part must be no more than 63 characters")
}

/// Refuses each field of `holder` that asks for something, unless it is `honoured`.
pub(super) fn only(holder: &At, honoured: &[&str]) {
    for (field, _) in holder.entries().filter(|(field, value)| !honoured.contains(&field.as_str()) && asks(value)) {
        holder.field(field).forbidden("Evenkeel doesn't have this setting");
    }
}

/// Canonical form spells out the structs that Go holds by value, though nothing in them is set.
fn asks(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(asks),
        Value::Bool(flag) => *flag,
        Value::Number(_) => value.int() != 0,
        _ => !value.is_blank(),
    }
}

struct Settings {
    /// The fields of `spec` that may be set.
    honoured: &'static [&'static str],
    /// Those that only describe the cluster.
    fixed: &'static [&'static str],
    check: fn(&At),
}

impl Rules for Settings {
    fn name(&self, name: &str) -> names::Verdict {
        names::require(name == NAME, "must be \"cluster\"")
    }

    fn validate(&self, object: &At) {
        only(&object.get("spec"), self.honoured);
        (self.check)(&object.get("spec"));
    }

    fn validate_update(&self, object: &At, old: &Value) {
        object.immutable(old, self.fixed);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::age()]
    }
}

fn ingress(spec: &At) {
    spec.get("domain").must(domain);
    spec.get("appsDomain").check(domain);
}

fn network(spec: &At) {
    only(&spec.get("externalIP"), &["policy"]);
    for list in ["externalIP.policy.allowedCIDRs", "externalIP.policy.rejectedCIDRs"] {
        spec.each(list).for_each(|range| range.check(names::cidr));
    }
}

fn scheduler(spec: &At) {
    spec.get("defaultNodeSelector").check(node_selector::check);
    if spec["mastersSchedulable"] != true {
        spec.get("mastersSchedulable").invalid("must be true: to keep pods off a node, taint or cordon it");
    }
}

/// The version of the latest upgrade, or installation, that was completed.
pub fn completed(version: &Value) -> &str {
    version["status"]["history"]
        .items()
        .iter()
        .find(|it| it["state"] == "Completed")
        .map_or("", |it| it["version"].text())
}

struct ClusterVersion;

impl Rules for ClusterVersion {
    fn name(&self, name: &str) -> names::Verdict {
        names::require(name == VERSION_NAME, "must be \"version\"")
    }

    fn validate(&self, object: &At) {
        let (spec, update) = (object.get("spec"), object.get("spec.desiredUpdate"));
        only(&spec, &["clusterID", "desiredUpdate", "upstream", "channel"]);
        only(&update, &["version", "image", "force"]);
        if update.is_object() && update["version"].is_blank() && update["image"].is_blank() {
            update.invalid("must have a version or an image");
        }
        let is_repository = |text: &str| {
            !text.contains("://") && !text.contains('@') && text.rsplit_once('/').is_some_and(|it| !it.1.contains(':'))
        };
        spec.get("upstream")
            .check(|text| names::require(is_repository(text), "must be a repository of releases, as REGISTRY/NAME"));
    }

    fn validate_update(&self, object: &At, old: &Value) {
        object.immutable(old, &["spec.clusterID"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Version", |it| completed(it).into()),
            Column::text("Available", |it| it.condition("Available")["status"].text().into()),
            Column::text("Progressing", |it| it.condition("Progressing")["status"].text().into()),
            Column::timed("Since", |it, now| since(&it.condition("Progressing")["lastTransitionTime"], now)),
            Column::text("Status", |it| it.condition("Progressing")["message"].text().into()),
        ]
    }
}
