//! The registry policy, gathered from the objects that set it.

use evenkeel_images::{Mirrors, OwnRegistry, Policy};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::registry;
use evenkeel_kinds::openshift::registries::{DIGEST_MIRRORS, TAG_MIRRORS};
use evenkeel_kinds::openshift::{config, service_ca};
use serde_json::Value;

use crate::failure::Failure;
use crate::server::Server;

pub(crate) fn current(server: &Server) -> Result<Policy, Failure> {
    let spec = server.object(config::IMAGES, "", config::NAME)?.unwrap_or_default().unset("spec");
    let sources = |list: &str| texts(&spec["registrySources"][list]);
    let importable = spec["allowedRegistriesForImport"].items().iter();
    let trusted = server.object("configmaps", config::NAMESPACE, spec["additionalTrustedCA"]["name"].text())?;
    let trusted = trusted.unwrap_or_default();
    Ok(Policy {
        blocked: sources("blockedRegistries"),
        allowed: sources("allowedRegistries"),
        insecure: sources("insecureRegistries"),
        search: sources("containerRuntimeSearchRegistries"),
        importable: importable.map(|it| (it["domainName"].text().into(), it["insecure"] == true)).collect(),
        mirrors: mirrors(server)?,
        // A ConfigMap's key can't hold a colon.
        authorities: trusted["data"].entries().map(|(key, pem)| (key.replace("..", ":"), pem.text().into())).collect(),
        own: own(server)?,
    })
}

fn mirrors(server: &Server) -> Result<Vec<Mirrors>, Failure> {
    let mut all = Vec::new();
    for ((collection, list), by_digest) in [(DIGEST_MIRRORS, true), (TAG_MIRRORS, false)] {
        for set in server.objects(collection, "")? {
            all.extend(set["spec"][list].items().iter().map(|entry| Mirrors {
                source: entry["source"].text().into(),
                mirrors: texts(&entry["mirrors"]),
                by_digest,
                spare_source: entry["mirrorSourcePolicy"] == "NeverContactSource",
            }));
        }
    }
    Ok(all)
}

fn own(server: &Server) -> Result<Option<OwnRegistry>, Failure> {
    let service = server.object("services", registry::NAMESPACE, registry::SERVICE)?.unwrap_or_default();
    let bundle = server.object("configmaps", registry::NAMESPACE, service_ca::BUNDLE_MAP)?.unwrap_or_default();
    let known = service["spec"]["clusterIP"].text().parse().ok().zip(bundle["data"][service_ca::BUNDLE_KEY].as_str());
    Ok(known.map(|(address, pem)| OwnRegistry { name: registry::NAME.into(), address, authority: pem.into() }))
}

fn texts(list: &Value) -> Vec<String> {
    list.texts().map(String::from).collect()
}
