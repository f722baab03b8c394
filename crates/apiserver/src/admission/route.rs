//! A Route's host: generated where it asks for none, and its own choice only for those who may choose.

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::{config, route};
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;

const CERTIFICATES: [&str; 4] = ["certificate", "key", "caCertificate", "destinationCACertificate"];

fn concerns(call: &Call) -> bool {
    &*call.resource.collection == route::COLLECTION && call.subresource.is_none()
}

fn generated_host(call: &Call, object: &Value) -> Result<String, Failure> {
    let ingress = call.server.object(config::INGRESSES, "", config::NAME)?.unwrap_or_default();
    Ok(route::generated_host(&call.namespace, object["metadata"]["name"].text(), config::route_domain(&ingress)))
}

/// Runs once the object has its name. A manifest without a host can be applied again, and keeps the one that it got.
pub(crate) fn give_host(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    if !concerns(call) || !object["spec"]["host"].is_blank() || !object["spec"]["subdomain"].is_blank() {
        return Ok(());
    }
    match old.filter(|old| !old["spec"]["host"].is_blank()) {
        Some(old) => object["spec"].copy_from(&old["spec"], "host"),
        None if object["spec"]["wildcardPolicy"] == "Subdomain" => {}
        None => {
            let host = generated_host(call, object)?;
            object["spec"].set("host", host);
            object["metadata"]["annotations"].set(route::HOST_GENERATED, "true");
        }
    }
    Ok(())
}

/// As in OpenShift, choosing takes the right to create `routes/custom-host`, and changing a host that to update it.
pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if !concerns(call) {
        return Ok(());
    }
    let (spec, before) = (&object["spec"], &old.unwrap_or(&Value::Null)["spec"]);
    let is_generated = old.is_none() && spec["host"] == generated_host(call, object)?;
    let hosts =
        ["host", "subdomain"].into_iter().filter(|it| spec[it] != before[it] && !(*it == "host" && is_generated));
    let hosts = hosts.map(|field| (field.to_owned(), if old.is_some() { "update" } else { "create" }));
    let is_new = |field: &&str| !spec["tls"][field].is_null() && spec["tls"][field] != before["tls"][field];
    let certificates = CERTIFICATES.into_iter().filter(is_new).map(|field| (format!("tls.{field}"), "create"));
    let wildcard =
        (old.is_none() && spec["wildcardPolicy"] == "Subdomain").then(|| ("wildcardPolicy".into(), "create"));
    let refused = hosts.chain(certificates).chain(wildcard).filter(|(_, verb)| {
        let action = Action::on(verb, route::GROUP, "routes");
        let action = Action { subresource: "custom-host", namespace: &call.namespace, ..action };
        access::grant(&call.server, &call.user, &action).is_none()
    });
    let faults = refused.map(|(field, verb)| {
        let why =
            format!("you do not have permission to set this field: it takes the right to {verb} routes/custom-host");
        Fault::new(format!("spec.{field}"), Problem::Forbidden, why)
    });
    call.refuse(&call.resource, object["metadata"]["name"].text(), faults.collect())
}
