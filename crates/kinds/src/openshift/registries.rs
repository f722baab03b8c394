//! The settings of `config.openshift.io` that say which registries the cluster uses.

use super::config::{kind, only};
use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules};

/// Each kind of mirror set: its collection, and its list in `spec`.
pub const DIGEST_MIRRORS: (&str, &str) = ("imagedigestmirrorsets.config.openshift.io", "imageDigestMirrors");
pub const TAG_MIRRORS: (&str, &str) = ("imagetagmirrorsets.config.openshift.io", "imageTagMirrors");

/// The namespace and name of the ConfigMap in which the API server gathers them all for the nodes, and its key.
pub const POLICY: (&str, &str) = ("kube-system", "registry-policy");
pub const POLICY_KEY: &str = "policy.json";

pub(super) const HONOURED: [&str; 4] =
    ["additionalTrustedCA", "allowedRegistriesForImport", "externalRegistryHostnames", "registrySources"];

pub(super) fn kinds() -> Vec<Kind> {
    vec![
        kind("ImageDigestMirrorSet", "imagedigestmirrorsets", MirrorSet(DIGEST_MIRRORS.1)).short("idms"),
        kind("ImageTagMirrorSet", "imagetagmirrorsets", MirrorSet(TAG_MIRRORS.1)).short("itms"),
    ]
}

pub(super) fn validate_settings(spec: &At) {
    let sources = spec.get("registrySources");
    for list in ["allowedRegistries", "blockedRegistries", "insecureRegistries"] {
        sources.each(list).for_each(|entry| entry.must(scope));
    }
    if !sources["allowedRegistries"].is_blank() {
        sources.get("blockedRegistries").absent("may not be set together with `allowedRegistries`");
    }
    sources.each("containerRuntimeSearchRegistries").for_each(|entry| entry.must(host));
    spec.each("externalRegistryHostnames").for_each(|entry| entry.must(host));
    spec.each("allowedRegistriesForImport").for_each(|entry| entry.get("domainName").must(scope));
    spec.get("additionalTrustedCA.name").check(|name| if name.is_empty() { Ok(()) } else { names::subdomain(name) });
}

fn host(text: &str) -> names::Verdict {
    let (name, port) = text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((text, "1"));
    let address = name.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_host = address.map_or_else(|| names::subdomain(&name.to_ascii_lowercase()), names::ip).is_ok();
    names::require(is_host && port.parse::<u16>().is_ok(), "must be HOST or HOST:PORT, without a scheme")
}

fn place(text: &str) -> names::Verdict {
    let (registry, path) = text.split_once('/').unwrap_or((text, "a"));
    let is_part =
        |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:@".contains(&it));
    host(registry)?;
    names::require(path.split('/').all(is_part), "what follows the registry must be a repository, or the start of one")
}

fn scope(text: &str) -> names::Verdict {
    match text.strip_prefix("*.") {
        Some(domain) => names::require(names::subdomain(domain).is_ok(), "only a domain may follow `*.`"),
        None => place(text),
    }
}

/// With the name of its list.
struct MirrorSet(&'static str);

impl Rules for MirrorSet {
    fn validate(&self, set: &At) {
        only(&set.get("spec"), &[self.0]);
        for entry in set.get("spec").each(self.0) {
            entry.get("source").must(scope);
            entry.each("mirrors").for_each(|mirror| mirror.must(place));
            entry.get("mirrorSourcePolicy").one_of(&["AllowContactingSource", "NeverContactSource"]);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::age()]
    }
}
