//! Why a container's image can't be had.

use evenkeel_kinds::openshift::image::registry;
use serde_json::json;

use super::{Container, Owner};
use crate::Code;
use crate::case::{Case, Found};
use crate::cause::Causes;
use crate::kinds::SECRET;
use crate::object::{Json, Object};
use crate::rules::build;
use crate::text::{has_any, word};

pub(super) const REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
];

/// A runtime tells only in prose why a pull failed. The first row with a word that it uses counts.
const SIGNS: [(Code, &[&str], &str); 7] = [
    (
        Code::ImageBlocked,
        &["blockedregistries", "allowedregistries", "is blocked", "by policy"],
        "the cluster's registry policy blocks it",
    ),
    (Code::ImageWrongPlatform, &["architecture", "for platform"], "it isn't built for this node's architecture"),
    (
        Code::RegistryRateLimit,
        &["rate limit", "toomanyrequests", "too many requests"],
        "the registry's rate limit is reached",
    ),
    (
        Code::RegistryUntrusted,
        &["x509", "certificate", "response to https"],
        "the registry's certificate isn't trusted",
    ),
    (
        Code::ImageDenied,
        &["credentials", "unauthorized", "denied", "forbidden", "authenticat", "authorization"],
        "the registry wants credentials that the pod doesn't have, or has no such repository",
    ),
    (
        Code::ImageNotFound,
        &["not found", "notfound", "no such image", "manifest unknown", "name unknown"],
        "the registry has no such image or tag",
    ),
    (
        Code::RegistryUnreachable,
        &["cannot reach", "cannot look", "refused", "dial ", "no such host", "timeout", "in time"],
        "the node can't reach the registry",
    ),
];

pub(super) fn diagnose<'f>(case: &Case<'f>, container: Container<'f>) -> Causes {
    let (image, waiting) = (container.spec["image"].text(), &container.status["state"]["waiting"]);
    if let Some((namespace, tag)) = of_own_registry(image)
        && let causes @ [_, ..] = &build::of_tag(case, namespace, &tag)[..]
    {
        return causes.to_vec();
    }
    // While it backs off, the status may say no more than that.
    let events = container.events(case, &["Failed"]);
    let told = events
        .iter()
        .map(|event| event["message"].text())
        .find(|text| text.contains(image) && text.len() > image.len() + 30);
    let said = [waiting["message"].text()].into_iter().chain(told);
    let (message, sign) = said
        .clone()
        .find_map(|text| Some((text, Some(classify(text, image)?))))
        .unwrap_or((told.unwrap_or(waiting["message"].text()), None));
    let (code, why) = match waiting["reason"].text() {
        "InvalidImageName" => (Code::ImageNameInvalid, "that is not a valid name"),
        "ErrImageNeverPull" => (Code::ImageNeverPulled, "the node doesn't have it, and its imagePullPolicy is Never"),
        _ => sign.unwrap_or((Code::ImagePullFailed, "the pull failed")),
    };
    let mut cause = container.cause(code, format!("can't pull its image {image}: {why}.")).because_all(message.lines());
    for secret in container.pod["spec"]["imagePullSecrets"].items().iter().map(|it| it["name"].text()) {
        if matches!(case.find(SECRET, container.pod.namespace(), secret), Found::Absent) {
            cause = cause.because(format!("The pull secret {secret}, which the pod names, doesn't exist."));
        }
    }
    let (advice, command) = fix(case, container, code);
    // One registry that is away is one cause, whoever needs it.
    let is_shared = matches!(code, Code::RegistryUnreachable | Code::RegistryUntrusted | Code::RegistryRateLimit);
    vec![cause.fixed_by(advice, command).grouped_by(if is_shared { host(image) } else { image }.into())]
}

/// The last place that was tried decides. Its name is taken out, since that may have any word in it.
fn classify(message: &str, image: &str) -> Option<(Code, &'static str)> {
    let repository = image
        .split(['@'])
        .next()
        .and_then(|it| it.rsplit_once(':').map(|it| it.0).filter(|it| it.contains('/')).or(Some(it)));
    let path = repository.map(|it| it.split_once('/').map_or(it, |it| it.1)).unwrap_or_default();
    let names_it = |word: &&str| word.contains(image) || word.contains(&format!("/{path}"));
    let last = Vec::from_iter(message.lines().last()?.split(' ').filter(|word| !names_it(word))).join(" ");
    SIGNS.iter().find(|(_, words, _)| has_any(&last, words)).map(|(code, _, why)| (*code, *why))
}

fn host(image: &str) -> &str {
    image
        .split_once('/')
        .map(|it| it.0)
        .filter(|it| it.contains(['.', ':']) || *it == "localhost")
        .unwrap_or("docker.io")
}

/// The namespace and the `STREAM:TAG` of an image in the cluster's own registry.
fn of_own_registry(image: &str) -> Option<(&str, String)> {
    let (namespace, tag) =
        image.strip_prefix(registry::NAME)?.strip_prefix('/')?.split_once('/').filter(|it| !it.1.contains('@'))?;
    Some((namespace, if tag.contains(':') { tag.into() } else { format!("{tag}:latest") }))
}

fn fix(case: &Case, container: Container, code: Code) -> (&'static str, String) {
    let (owner, namespace, host) =
        (Owner::of(container.pod), container.pod.namespace(), host(container.spec["image"].text()));
    let settings = || case.command("", "edit images.config.openshift.io/cluster");
    match (code, owner.undo(case, container.pod)) {
        (Code::ImageDenied, _) if let Some((project, _)) = of_own_registry(container.spec["image"].text()) => {
            let account = word(format!(
                "system:serviceaccount:{namespace}:{}",
                container.pod["spec"]["serviceAccountName"].text()
            ));
            (
                "Have the image's project let this pod's account pull",
                case.command(project, format!("policy add-role-to-user system:image-puller {account}")),
            )
        }
        (Code::ImageDenied | Code::RegistryRateLimit, _) => {
            let flags = format!("--docker-server={} --docker-username=USER --docker-password=PASSWORD", word(host));
            let create = case.command(namespace, format!("create secret docker-registry pull {flags}"));
            let link = owner.patch(case, json!({"imagePullSecrets": [{"name": "pull"}]}));
            ("If the name is right, give the pod your USER and PASSWORD for the registry", format!("{create}\n{link}"))
        }
        (Code::ImageBlocked, _) => ("Use another registry, or have an administrator allow this one", settings()),
        (Code::RegistryUntrusted, _) => {
            ("Have an administrator add the registry's authority to additionalTrustedCA", settings())
        }
        (Code::ImageNeverPulled, _) => {
            ("Let the node pull it", container.patch(case, json!({"imagePullPolicy": "IfNotPresent"})))
        }
        (_, Some(undo)) => ("Correct the image, or go back to the version that works", undo),
        (Code::RegistryUnreachable, _) => {
            ("Start the registry or, if its name is wrong, put the right IMAGE", set_image(case, container))
        }
        _ => ("Put the right name in the place of IMAGE", set_image(case, container)),
    }
}

fn set_image(case: &Case, container: Container) -> String {
    Owner::of(container.pod).command(case, "set image", &format!("{}=IMAGE", container.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_from_its_words_and_never_from_the_images_name() {
        let image = "r.example.com:5401/denied/certificate:1";
        for (said, expected) in [
            ("{}: not found", Some(Code::ImageNotFound)),
            ("failed to resolve \"{}\": pull access denied, repository does not exist", Some(Code::ImageDenied)),
            (
                "Head \"https://r.example.com:5401/v2/denied/certificate/manifests/1\": dial tcp: refused",
                Some(Code::RegistryUnreachable),
            ),
            ("{}: it refused the credentials of the secret pull", Some(Code::ImageDenied)),
            ("mirror m/x: its rate limit is reached\n{}: wrong architecture", Some(Code::ImageWrongPlatform)),
            ("tls: failed to verify certificate: x509: unknown authority", Some(Code::RegistryUntrusted)),
            ("Back-off pulling image \"{}\"", None),
        ] {
            assert_eq!(classify(&said.replace("{}", image), image).map(|it| it.0), expected, "{said}");
        }
    }
}
