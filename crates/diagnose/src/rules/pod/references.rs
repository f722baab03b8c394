//! The ConfigMaps, Secrets and claims that a pod can't start without.

use serde_json::Value;

use crate::Code;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{CLAIM, CONFIG_MAP, Kind, POD, SECRET, SERVICE};
use crate::object::{Json, Object, containers};
use crate::rules::{catalog, claim};
use crate::text::{listed, nearest, word};

/// A Service with this annotation gets a Secret of that name a moment later.
const SERVING_SECRET: &str = "service.beta.openshift.io/serving-cert-secret-name";
/// The platform puts these into a new namespace a moment after it exists.
const PROVIDED: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];
const PATIENCE_SECONDS: i64 = 10;

struct Reference<'f> {
    kind: Kind,
    name: &'f str,
    keys: Vec<&'f str>,
    /// As "the volume data".
    user: String,
}

pub(super) fn diagnose<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let objects = references(&pod["spec"]).into_iter().flat_map(|reference| match lacking(case, pod, &reference) {
        Some(own) if own.code == Code::SecretMissing => {
            catalog::behind_secret(case, pod.namespace(), reference.name, own)
        }
        own => Vec::from_iter(own),
    });
    objects.chain(claims(case, pod)).collect()
}

fn references(spec: &Value) -> Vec<Reference<'_>> {
    let mut sources = Vec::new();
    for volume in spec["volumes"].items() {
        for holder in [volume].into_iter().chain(volume["projected"]["sources"].items()) {
            let user = || format!("the volume {}", volume["name"].text());
            sources.extend([(CONFIG_MAP, &holder["configMap"], user()), (SECRET, &holder["secret"], user())]);
        }
    }
    for container in containers(spec) {
        for from in container["envFrom"].items() {
            let user = || format!("the environment of the container {}", container["name"].text());
            sources.extend([(CONFIG_MAP, &from["configMapRef"], user()), (SECRET, &from["secretRef"], user())]);
        }
        for (variable, from) in container["env"].items().iter().map(|it| (it["name"].text(), &it["valueFrom"])) {
            let user = || format!("the variable {variable}");
            sources.extend([(CONFIG_MAP, &from["configMapKeyRef"], user()), (SECRET, &from["secretKeyRef"], user())]);
        }
    }
    let required = sources.into_iter().filter(|(_, source, _)| source.is_object() && source["optional"] != true);
    let references = required.map(|(kind, source, user)| {
        let keys = [source].into_iter().chain(source["items"].items()).filter_map(|it| it["key"].as_str()).collect();
        Reference { kind, name: source["secretName"].as_str().unwrap_or(source["name"].text()), keys, user }
    });
    references.collect()
}

fn lacking(case: &Case, pod: &Value, reference: &Reference) -> Option<Cause> {
    let (Reference { kind, name, keys, user }, namespace) = (reference, pod.namespace());
    let needed_by = format!("{} needs it for {user}.", POD.id(pod.name()));
    match case.find(*kind, namespace, name) {
        Found::Present(object) => {
            let held =
                Vec::from_iter(object["data"].entries().chain(object["binaryData"].entries()).map(|(key, _)| &**key));
            let key = keys.iter().find(|key| !held.contains(key))?;
            let cause =
                Cause::new(Code::KeyMissing, *kind, object, format!("The {} {name} has no key {key:?}.", kind.name));
            let meant = nearest(key, held.iter().copied()).first().map(|it| format!(" Perhaps {it:?} is meant."));
            let cause = cause.because(needed_by).because(format!(
                "Its keys are: {}.{}",
                listed(held),
                meant.unwrap_or_default()
            ));
            let patch = serde_json::json!({if *kind == SECRET { "stringData" } else { "data" }: {*key: "VALUE"}});
            let add = case.command(namespace, format!("patch {} -p {}", word(kind.id(name)), word(patch)));
            Some(cause.fixed_by("Add the key, with its value in the place of VALUE, or correct the pod", add))
        }
        Found::Absent if is_on_its_way(case, pod, reference) => None,
        // Without the right to read it, the node's word has to do.
        Found::Unknown if !is_reported_missing(case, pod, name) => None,
        _ => {
            let code = if *kind == SECRET { Code::SecretMissing } else { Code::ConfigMapMissing };
            let literals = keys.iter().map(|key| format!(" --from-literal={}", word(format!("{key}=VALUE"))));
            let sort = if *kind == SECRET { "secret generic" } else { "configmap" };
            let create =
                case.command(namespace, format!("create {sort} {}{}", word(name), String::from_iter(literals)));
            Some(
                missing(case, code, *kind, namespace, name)
                    .because(needed_by)
                    .fixed_by("Create it with its content, or correct the name in the pod", create),
            )
        }
    }
}

fn is_on_its_way(case: &Case, pod: &Value, reference: &Reference) -> bool {
    let is_promised = || case.each(SERVICE, pod.namespace()).any(|it| it.annotation(SERVING_SECRET) == reference.name);
    case.age(&pod["metadata"]["creationTimestamp"]) < PATIENCE_SECONDS
        && (PROVIDED.contains(&reference.name) || is_promised())
}

fn is_reported_missing(case: &Case, pod: &Value, name: &str) -> bool {
    let waits = super::Container::all(pod).map(|it| &it.status["state"]["waiting"]);
    let events = case.events(pod, &["FailedMount"]).into_iter().take(1);
    waits.chain(events).any(|it| it["message"].text().contains(&format!("{name:?} not found")))
}

pub(crate) fn missing(case: &Case, code: Code, kind: Kind, namespace: &str, name: &str) -> Cause {
    let cause = Cause::named(code, kind.id(name), namespace, format!("The {} {name} doesn't exist.", kind.name));
    let near = nearest(name, case.names(kind, namespace).iter().map(Object::name));
    let elsewhere = case.names(kind, "").iter().find(|it| it.name() == name && it.namespace() != namespace);
    cause.because_all(near.first().map(|near| format!("There is one named {near}. Is that meant?"))).because_all(
        elsewhere
            .map(|it| format!("The namespace {} has one, but a pod can use only its own namespace's.", it.namespace())),
    )
}

pub(super) fn claims<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let mut causes = Vec::new();
    for volume in pod["spec"]["volumes"].items() {
        let own = volume["ephemeral"].is_object().then(|| format!("{}-{}", pod.name(), volume["name"].text()));
        let Some(name) = own.as_deref().or(volume["persistentVolumeClaim"]["claimName"].as_str()) else { continue };
        match case.find(CLAIM, pod.namespace(), name) {
            Found::Present(found) => causes.extend(claim::state(case, found)),
            Found::Absent if own.is_none() => {
                let spec = serde_json::json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
                let claim = serde_json::json!({"apiVersion": "v1", "kind": CLAIM.name, "metadata": {"name": name}, "spec": spec});
                let create = format!("echo {} | {}", word(claim), case.command(pod.namespace(), "create -f -"));
                let cause = missing(case, Code::ClaimMissing, CLAIM, pod.namespace(), name);
                let cause =
                    cause.because(format!("{} needs it for the volume {}.", POD.id(pod.name()), volume["name"].text()));
                causes.push(
                    cause.fixed_by("Create it with the size that you need, or correct the name in the pod", create),
                );
            }
            _ => {}
        }
    }
    causes
}
