//! A pod as the checks see it, and the wording that they share.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::json::Json;

pub(super) const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// A check's name for its violation, and the detail if there is one.
pub(super) type Finding = (&'static str, Option<String>);

pub(super) struct Pod<'v> {
    pub(super) annotations: &'v Value,
    pub(super) spec: &'v Value,
    /// The version of the standard.
    pub(super) minor: u32,
}

/// Those who set what they must not, and the values that they set.
#[derive(Default)]
pub(super) struct Culprits<'v> {
    pub(super) pod: bool,
    pub(super) containers: Vec<&'v str>,
    pub(super) values: BTreeSet<String>,
}

impl<'v> Pod<'v> {
    pub(super) fn new(pod: &'v Value, minor: u32) -> Self {
        Self { annotations: &pod["metadata"]["annotations"], spec: &pod["spec"], minor }
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = &'v Value> {
        CONTAINER_LISTS.iter().flat_map(|list| self.spec[list].items())
    }

    /// The containers in which `forbidden` finds anything.
    pub(super) fn containers_with(&self, forbidden: impl Fn(&'v Value) -> Vec<String>) -> Option<Culprits<'v>> {
        let mut culprits = Culprits::default();
        for container in self.containers() {
            let values = forbidden(container);
            culprits.containers.extend((!values.is_empty()).then(|| container["name"].text()));
            culprits.values.extend(values);
        }
        (!culprits.containers.is_empty()).then_some(culprits)
    }

    /// The containers whose security context is `wrong`.
    pub(super) fn containers_where(&self, wrong: impl Fn(&Value) -> bool) -> Option<Culprits<'v>> {
        self.containers_with(|it| Vec::from_iter(wrong(&it["securityContext"]).then(String::new)))
    }

    /// The pod and the containers whose security context has a `forbidden` value at this JSON pointer.
    pub(super) fn setting(&self, pointer: &str, forbidden: impl Fn(&Value) -> bool) -> Option<Culprits<'v>> {
        let found = |owner: &Value| {
            let value = owner["securityContext"].pointer(pointer).filter(|value| forbidden(value));
            Vec::from_iter(value.map(|value| value.text().to_owned()))
        };
        let (mut culprits, of_pod) = (self.containers_with(found).unwrap_or_default(), found(self.spec));
        culprits.pod = !of_pod.is_empty();
        culprits.values.extend(of_pod);
        (!culprits.values.is_empty()).then_some(culprits)
    }

    /// The containers that add capabilities beyond the `allowed`.
    pub(super) fn added_capabilities(&self, allowed: &str) -> Option<String> {
        let culprits = self.containers_with(|container| {
            let added = container["securityContext"]["capabilities"]["add"].texts();
            added.filter(|name| !is_among(name, allowed)).map(String::from).collect()
        });
        culprits.map(|it| {
            format!("{} must not include {} in securityContext.capabilities.add", it.who(), quoted(&it.values))
        })
    }
}

impl Culprits<'_> {
    /// Such as `pod and containers "a", "b"`.
    pub(super) fn who(&self) -> String {
        let containers = (!self.containers.is_empty()).then(|| counted("container", &self.containers));
        Vec::from_iter(self.pod.then(|| "pod".to_owned()).into_iter().chain(containers)).join(" and ")
    }
}

pub(super) fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}

pub(super) fn quoted(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("\"{}\"", text.as_ref())).collect::<Vec<_>>().join(", ")
}

pub(super) fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

/// Such as `volumes "a", "b"`.
pub(super) fn counted(noun: &str, names: &[impl AsRef<str>]) -> String {
    format!("{noun}{} {}", plural(names.len()), quoted(names))
}

pub(super) fn uses(subjects: usize) -> &'static str {
    if subjects == 1 { "uses" } else { "use" }
}

/// The parts, if there are any.
pub(super) fn joined(parts: impl IntoIterator<Item = impl Into<String>>, separator: &str) -> Option<String> {
    let parts: Vec<String> = parts.into_iter().map(Into::into).collect();
    (!parts.is_empty()).then(|| parts.join(separator))
}

/// Of an AppArmor or seccomp profile's type.
pub(super) fn is_unconfined(profile: &Value) -> bool {
    profile != "RuntimeDefault" && profile != "Localhost"
}
