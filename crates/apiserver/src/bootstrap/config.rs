//! OpenShift's cluster-wide objects: the default constraints and OAuth clients, and those of `config.openshift.io`.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config::{self, DEFAULT_DOMAIN, GROUP, NAME, VERSION_NAME};
use evenkeel_kinds::openshift::image::registry;
use evenkeel_kinds::openshift::{oauth, security, version_with};
use evenkeel_schema::{patch, time};
use evenkeel_store::Place;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::seed::Seeds;
use crate::failure::Failure;
use crate::server::{Config, Server};

/// Adds those that are absent, and corrects the facts that have changed. Settings stay as their owner left them.
pub(super) fn seed(server: &Server, seeds: &mut Seeds) -> Result<(), Failure> {
    let constraints = security::defaults::all().into_iter().map(|it| (security::COLLECTION.to_owned(), it, json!({})));
    let clients = oauth::default_clients().map(|it| (oauth::CLIENTS.to_owned(), it, json!({})));
    let stored_domain = server.object(config::INGRESSES, "", NAME)?.unwrap_or_default()["spec"].unset("domain");
    let domain = server.config.route_domain.as_deref().or(stored_domain.as_str()).unwrap_or(DEFAULT_DOMAIN);
    let described = facts(&server.config, domain)
        .map(|(plural, facts)| (format!("{plural}.{GROUP}"), json!({"metadata": {"name": NAME}}), facts));
    let version = (config::VERSIONS.into(), first_version(&version_with(server.config.version)), json!({}));
    for (collection, first, facts) in constraints.chain(clients).chain(described).chain([version]) {
        let resource = server.catalog.collection(&collection).ok_or(Failure::NoSuchPath)?;
        let existing = server.object(&collection, "", first["metadata"]["name"].text())?;
        let mut object = existing.clone().unwrap_or(first);
        patch::merge(&mut object, &facts);
        patch::merge(&mut object, &json!({"apiVersion": resource.api_version, "kind": resource.kind}));
        resource.normalize(&mut object).map_err(Failure::internal)?;
        if existing.as_ref() != Some(&object) {
            let generation = object["metadata"]["generation"].int() + 1;
            object["metadata"].set("generation", generation);
            seeds.add(&collection, object)?;
        }
    }
    Ok(())
}

fn facts(config: &Config, domain: &str) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    let url = config.advertised.map(|address| format!("https://{address}"));
    let topology = if matches!(config.store.place, Place::Etcd(_)) { "HighlyAvailable" } else { "SingleReplica" };
    let infrastructure = json!({
        "infrastructureName": "evenkeel", "platform": "None", "platformStatus": {"type": "None"},
        "apiServerURL": url, "apiServerInternalURI": url,
        "controlPlaneTopology": topology, "infrastructureTopology": "SingleReplica",
    });
    let network = json!({
        "clusterNetwork": [{"cidr": config.pod_range.to_string(), "hostPrefix": config.node_prefix_len}],
        "serviceNetwork": [config.service_range.trunc().to_string()],
        "networkType": "Evenkeel",
    });
    [
        ("dnses", json!({"spec": {"baseDomain": domain.strip_prefix("apps.").unwrap_or(domain)}})),
        ("images", json!({"status": {"internalRegistryHostname": config.registry.as_ref().map(|_| registry::NAME)}})),
        ("infrastructures", json!({"spec": {"platformSpec": {"type": "None"}}, "status": infrastructure})),
        ("ingresses", json!({"spec": {"domain": domain}})),
        ("networks", json!({"spec": network, "status": network})),
        ("oauths", json!({})),
        ("projects", json!({})),
        ("schedulers", json!({"spec": {"mastersSchedulable": true}})),
    ]
    .into_iter()
}

fn first_version(version: &str) -> Value {
    let now = time::format(Timestamp::now());
    let condition = |name: &str, status: &str| json!({"type": name, "status": status, "lastTransitionTime": now, "message": format!("Cluster version is {version}")});
    json!({
        "metadata": {"name": VERSION_NAME},
        "spec": {"clusterID": uuid::Uuid::new_v4().to_string()},
        "status": {
            "desired": {"version": version}, "observedGeneration": 1,
            "history": [{"state": "Completed", "version": version, "startedTime": now, "completionTime": now}],
            "conditions": [condition("Available", "True"), condition("Progressing", "False")],
        },
    })
}
