//! Validation of probes and life-cycle hooks.

use crate::check::{At, names};
use crate::json::Json;

pub(super) fn validate(probe: &At, for_readiness: bool) {
    action(probe, &["exec", "httpGet", "tcpSocket", "grpc"]);
    probe.non_negative(&[
        "initialDelaySeconds",
        "timeoutSeconds",
        "periodSeconds",
        "successThreshold",
        "failureThreshold",
    ]);
    let grace = probe.get("terminationGracePeriodSeconds");
    grace.at_least(1);
    if for_readiness && !grace.is_null() {
        grace.invalid("must not be set for a readiness probe, which stops nothing");
    }
    if !for_readiness && probe["successThreshold"] != 1 {
        probe.get("successThreshold").invalid("must be 1");
    }
}

pub(super) fn hook(hook: &At, grace_seconds: i64) {
    action(hook, &["exec", "httpGet", "tcpSocket", "sleep"]);
    if let Some(sleep) = hook.some("sleep").filter(|sleep| !(0..=grace_seconds).contains(&sleep["seconds"].int())) {
        sleep.invalid(format!("must be between 0 and terminationGracePeriodSeconds, which is {grace_seconds}"));
    }
}

fn action(handler: &At, sorts: &[&str]) {
    match handler.choice(sorts) {
        None => handler.required(format!("must have one of {}", sorts.join(", "))),
        Some(("exec", exec)) => exec.need_all(&["command"]),
        Some(("httpGet", get)) => {
            port_or_name(&get.get("port"));
            get.get("scheme").one_of(&["HTTP", "HTTPS"]);
            let headers = get.get("httpHeaders");
            headers.items().iter().for_each(|header| headers.check_text(header["name"].text(), names::header_name));
        }
        Some((_, other)) => port_or_name(&other.get("port")),
    }
}

pub(crate) fn port_or_name(port: &At) {
    port.port();
    port.check(names::port_name);
}
