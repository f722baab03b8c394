//! Certificates that have ended.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::openshift::router;
use evenkeel_pki::brought;
use jiff::Timestamp;
use serde_json::Value;

use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{Kind, POD, ROUTE, SECRET};
use crate::object::{Json, Object};
use crate::text::{listed, span};

/// When the first certificate ends.
fn expiry(pem: &str) -> Option<i64> {
    brought::expiry(brought::certificates(pem).ok()?.first()?)
}

fn decoded(field: &Value) -> String {
    String::from_utf8_lossy(&STANDARD.decode(field.text()).unwrap_or_default()).into_owned()
}

/// `whose` completes "The certificate …".
fn expired(case: &Case, expiry: i64, object: String, namespace: &str, whose: &str) -> Option<Cause> {
    let ago = Some(case.now.as_second() - expiry).filter(|ago| *ago > 0)?;
    let cause = Cause::named(
        Code::CertificateExpired,
        object,
        namespace,
        format!("The certificate {whose} has expired, so clients refuse it."),
    );
    Some(cause.because(format!(
        "It ended on {} UTC, {} ago.",
        Timestamp::from_second(expiry).ok()?.strftime("%F at %T"),
        span(ago)
    )))
}

fn renew(case: &Case, cause: Cause, namespace: &str, secret: &str) -> Cause {
    let set = format!("create secret tls {secret} --cert=tls.crt --key=tls.key --dry-run=client -o json");
    cause.fixed_by(
        "Put a new certificate and key in its place",
        format!("{} | {}", case.command(namespace, set), case.command(namespace, "apply -f -")),
    )
}

pub(super) fn of_secret(case: &Case, secret: &Value) -> Option<Cause> {
    let (name, namespace) = (secret.name(), secret.namespace());
    let cause = expired(
        case,
        expiry(&decoded(&secret["data"]["tls.crt"]))?,
        SECRET.id(name),
        namespace,
        &format!("in the Secret {name}"),
    )?;
    Some(renew(case, cause, namespace, name))
}

/// Of the TLS Secrets that it mounts.
pub(super) fn of_pod(case: &Case, pod: &Value) -> Option<Cause> {
    let mut mounted =
        pod["spec"]["volumes"].items().iter().filter_map(|volume| volume["secret"]["secretName"].as_str());
    let secret =
        |name| case.select(SECRET, pod.namespace(), "type=kubernetes.io/tls").iter().find(|it| it.name() == name);
    mounted
        .find_map(|name| of_secret(case, secret(name)?))
        .map(|cause| cause.because(format!("{} mounts it.", POD.id(pod.name()))))
}

pub(super) fn of_route(case: &Case, route: &Value) -> Option<Cause> {
    let id = ROUTE.id(route.name());
    let (pem, host) = (route["spec"]["tls"]["certificate"].text(), super::route::host(route));
    let names = brought::names(brought::certificates(pem).ok()?.first()?);
    let covers = |name: &String| {
        name.eq_ignore_ascii_case(host)
            || name.strip_prefix("*.").is_some_and(|domain| host.split_once('.').is_some_and(|it| it.1 == domain))
    };
    let wrong = Cause::new(
        Code::TlsMismatch,
        ROUTE,
        route,
        format!("The certificate of {id} isn't for its host {host}, so clients refuse it."),
    );
    let wrong = (!names.iter().any(covers)).then(|| wrong.because(format!("It is for {}.", listed(&names))));
    let cause = expired(case, expiry(pem)?, id.clone(), route.namespace(), &format!("of {id}")).or(wrong)?;
    let remove = format!(r#"patch {id} --type=merge -p '{{"spec":{{"tls":{{"certificate":null,"key":null}}}}}}'"#);
    Some(
        cause.fixed_by("Put a new one into spec.tls, or use the router's own", case.command(route.namespace(), remove)),
    )
}

/// Of a Route without one of its own: the router's, or its pods'.
pub(super) fn as_shown(case: &Case, route: &Value, expiry: i64) -> Option<Cause> {
    let id = ROUTE.id(route.name());
    if route["spec"]["tls"]["termination"] == "passthrough" {
        let cause = expired(case, expiry, id.clone(), route.namespace(), &format!("that the pods of {id} show"))?;
        return Some(cause.fixed_by(
            "Give the pods a new one. To find where they keep it",
            case.command(route.namespace(), "get secrets"),
        ));
    }
    let cause = expired(
        case,
        expiry,
        SECRET.id(router::DEFAULT_CERTIFICATE),
        router::NAMESPACE,
        "that the router shows by default",
    )?;
    Some(renew(case, cause, router::NAMESPACE, router::DEFAULT_CERTIFICATE))
}

/// Of a `caBundle` in which every authority has ended.
pub(super) fn of_bundle(case: &Case, kind: Kind, holder: &Value, bundle: &Value) -> Option<Cause> {
    let (id, all) = (kind.id(holder.name()), brought::certificates(&decoded(bundle)).ok()?);
    let cause = expired(
        case,
        all.iter().filter_map(|der| brought::expiry(der)).max()?,
        id.clone(),
        "",
        &format!("in the caBundle of {id}"),
    )?;
    Some(cause.fixed_by("Put the current authority there", case.command("", format!("edit {id}"))))
}
