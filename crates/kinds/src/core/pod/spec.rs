//! Validation of a `PodSpec` as a whole.

use super::{container, resources, scheduling, security, volume};
use crate::check::{At, Unique, names};
use crate::json::Json;

pub(super) fn validate(spec: &At) {
    volume::validate_all(spec);
    container::validate_all(spec);
    resources::validate_pod(spec);
    scheduling::validate(spec);
    security::pod(spec);
    spec.get("restartPolicy").must_be(&["Always", "OnFailure", "Never"]);
    spec.get("activeDeadlineSeconds").within(1..=i32::MAX.into());
    for field in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.get(field).check(names::subdomain);
    }
    for field in ["hostname", "subdomain"] {
        spec.get(field).check(names::label);
    }
    spec.get("preemptionPolicy").one_of(&["PreemptLowerPriority", "Never"]);
    spec.each("readinessGates").for_each(|gate| gate.get("conditionType").check(names::qualified));
    if let Some(os) = spec.some("os") {
        os.get("name").need().inspect(|name| os.holding(name.value()).one_of(&["linux", "windows"]));
    }
    for alias in spec.each("hostAliases") {
        alias.get("ip").check(names::ip);
        alias.each("hostnames").for_each(|name| name.check(names::subdomain));
    }
    dns(spec);
    claims(spec);
}

fn dns(spec: &At) {
    let (policy, config) = (spec.get("dnsPolicy"), spec.get("dnsConfig"));
    policy.must_be(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let (servers, searches) = (config.get("nameservers"), config.get("searches"));
    if policy.str() == "None" && servers.is_blank() {
        (if config.is_null() { &config } else { &servers })
            .required("a name server is needed when `dnsPolicy` is None");
    }
    if servers.items().len() > 3 {
        servers.invalid("must not have more than 3 name servers");
    }
    servers.list().for_each(|server| server.check(names::ip));
    if searches.items().len() > 32 || searches.texts().map(|domain| domain.len() + 1).sum::<usize>() > 2049 {
        searches.invalid("must not have more than 32 domains, or 2048 characters in all");
    }
    for domain in searches.list().filter(|domain| domain.str() != ".") {
        domain.check(|text| names::subdomain(&text.strip_suffix('.').unwrap_or(text).replace('_', "a")));
    }
    for option in config.each("options").filter(|option| option["name"].is_blank()) {
        option.required("must have a name");
    }
}

fn claims(spec: &At) {
    let mut seen = Unique::default();
    for claim in spec.each("resourceClaims") {
        claim.get("name").must(names::label);
        seen.add(&claim.get("name"));
        let sources = ["resourceClaimName", "resourceClaimTemplateName"].map(|name| claim.get(name));
        if sources[0].is_null() == sources[1].is_null() {
            claim.invalid("must have exactly one of `resourceClaimName` and `resourceClaimTemplateName`");
        }
        sources.iter().for_each(|source| source.check(names::subdomain));
    }
}
