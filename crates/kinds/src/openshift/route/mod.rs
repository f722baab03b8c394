//! The group `route.openshift.io`.

mod columns;
pub mod settings;

use serde_json::Value;

use self::settings::Settings;
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Kind, Rules, Subresource, Traits};

pub const GROUP: &str = "route.openshift.io";
pub const COLLECTION: &str = "routes.route.openshift.io";
/// Says that the server chose `spec.host`.
pub const HOST_GENERATED: &str = "openshift.io/host.generated";

const NO_EXTERNAL_CERTIFICATE: &str =
    "Evenkeel doesn't have this setting: give `certificate` and `key`, or name the Secret in an Ingress";
const MAX_HEADER_ACTIONS: usize = 20;
/// The router relies on these to frame a message, or has settings of its own for them.
const RESERVED_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "cookie",
    "keep-alive",
    "proxy",
    "set-cookie",
    "strict-transport-security",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { generations: true, update_needs_version: true, ..Traits::default() };
    let route = Kind::new(GROUP, "openshift/route/v1.Route", "routes", Route).category("all").traits(traits);
    vec![route.subresources(&[Subresource::Status]).selectable(&["spec.host", "spec.path", "spec.to.name"])]
}

/// The host of a Route that asks for none.
pub fn generated_host(namespace: &str, name: &str, domain: &str) -> String {
    format!("{}-{namespace}.{domain}", name.replace('.', "-"))
}

pub fn host(text: &str) -> names::Verdict {
    names::subdomain(text)?;
    names::require(text.split('.').all(|label| label.len() <= 63), "each part must be no more than 63 characters")
}

struct Route;

impl Rules for Route {
    fn defaults(&self, route: &mut Value) {
        fn target(target: &mut Value) {
            if target["kind"].is_blank() {
                target.set("kind", "Service");
            }
            target.default_to("weight", 100);
        }
        let spec = &mut route["spec"];
        spec.default_to("wildcardPolicy", "None");
        target(&mut spec["to"]);
        spec.get_mut("alternateBackends").into_iter().flat_map(Json::items_mut).for_each(target);
        if let Some(tls) = spec.get_mut("tls") {
            let usual = if tls["destinationCACertificate"].is_blank() { "edge" } else { "reencrypt" };
            let given = tls["termination"].text().to_ascii_lowercase();
            tls.set("termination", if given.is_empty() { usual } else { &given });
        }
    }

    fn prepare(&self, route: &mut Value, old: Option<&Value>, context: &mut Context) {
        if old.is_none() {
            route.unset("status");
        }
        let is_new = |key: &&String| old.is_none_or(|old| old["metadata"]["annotations"][*key].is_null());
        let keys = route["metadata"]["annotations"].entries().map(|(key, _)| key).filter(is_new);
        let ignored = keys.filter(|key| settings::is_ignored(key));
        context.warnings.extend(ignored.map(|key| format!("the annotation {key} has no effect in Evenkeel")));
    }

    fn validate(&self, route: &At) {
        let (spec, annotations) = (route.get("spec"), route.get("metadata.annotations"));
        for (key, why) in Settings::parse(|key| annotations[key].as_str()).err().into_iter().flatten() {
            annotations.key(key).invalid(why);
        }
        spec.get("host").check(host);
        spec.get("subdomain").check(host);
        spec.get("path").check(path);
        let policy = spec.get("wildcardPolicy");
        policy.one_of(&["None", "Subdomain"]);
        if policy.str() == "Subdomain" && !spec["host"].text().contains('.') {
            policy.invalid("needs a `host` with a domain");
        }
        targets(&spec);
        if let Some(port) = spec.some("port.targetPort") {
            port.need();
            port.port();
        }
        spec.some("tls").inspect(|it| tls(it, &spec));
        spec.some("httpHeaders.actions").inspect(header_actions);
    }

    fn validate_update(&self, route: &At, old: &Value) {
        route.immutable(old, &["spec.wildcardPolicy"]);
    }

    fn columns(&self) -> Vec<Column> {
        columns::all()
    }
}

fn path(text: &str) -> names::Verdict {
    names::require(text.starts_with('/'), "must begin with '/'")?;
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte));
    names::require(is_plain, "must have no '?' or '#', and must escape spaces and all that isn't ASCII")
}

fn targets(spec: &At) {
    spec.get("alternateBackends").max_items(3);
    for target in [spec.get("to")].into_iter().chain(spec.each("alternateBackends")) {
        target.get("kind").must_be(&["Service"]);
        target.get("name").need();
        target.get("weight").within(0..=256);
    }
}

/// Whether the certificates can be used is for the router to say, in the status.
fn tls(tls: &At, spec: &At) {
    let (termination, insecure) = (tls.get("termination"), tls.get("insecureEdgeTerminationPolicy"));
    termination.must_be(&["edge", "passthrough", "reencrypt"]);
    tls.get("externalCertificate").absent(NO_EXTERNAL_CERTIFICATE);
    if termination.str() == "passthrough" {
        insecure.one_of(&["None", "Redirect"]);
        let own = ["certificate", "key", "caCertificate"].map(|field| tls.get(field));
        for field in own.into_iter().chain(["path", "httpHeaders"].map(|field| spec.get(field))) {
            field.absent("passthrough termination leaves that to the pod");
        }
    } else {
        insecure.one_of(&["None", "Allow", "Redirect"]);
    }
    if termination.str() != "reencrypt" {
        tls.get("destinationCACertificate").absent("only reencrypt termination checks the pod's certificate");
    }
}

fn header_actions(actions: &At) {
    for side in ["request", "response"] {
        actions.get(side).max_items(MAX_HEADER_ACTIONS);
        let mut seen = Unique::default();
        for header in actions.each(side) {
            let (name, sort, value) = (header.get("name"), header.get("action.type"), header.get("action.set.value"));
            name.must(|it| names::header_name(it).and(names::require(it.len() <= 255, "is too long")));
            seen.add(&name);
            if RESERVED_HEADERS.contains(&name.str().to_ascii_lowercase().as_str()) {
                name.forbidden("a Route may not change this header");
            }
            sort.must_be(&["Set", "Delete"]);
            if sort.str() == "Set" {
                value.must(header_value);
            } else {
                header.get("action.set").absent("may be given only with the type Set");
            }
        }
    }
}

/// `%%` stands for a percent sign.
fn header_value(text: &str) -> names::Verdict {
    names::require(text.len() <= 16_384, "must be no more than 16384 characters")?;
    names::require(!text.chars().any(char::is_control), "must have no control characters")?;
    names::require(!text.replace("%%", "").contains('%'), "Evenkeel has no dynamic values; write a '%' as '%%'")
}
