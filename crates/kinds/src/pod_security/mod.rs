//! The Pod Security Standards, and the labels by which a namespace chooses among them.

mod baseline;
mod pod;
mod restricted;

use std::fmt;

use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
pub use baseline::is_safe_sysctl;
use pod::Pod;

pub const PREFIX: &str = "pod-security.kubernetes.io/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

const LEVELS: [(&str, Level); 3] =
    [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];

/// A level, as it was in one version of Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standard {
    pub level: Level,
    /// The `x` of `v1.x`.
    minor: u32,
}

const LATEST: u32 = u32::MAX;

/// What a namespace asks of its pods.
#[derive(Clone, Copy)]
pub struct Modes {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
}

/// A check that a pod fails.
#[derive(Debug, PartialEq)]
pub struct Violation {
    pub reason: &'static str,
    detail: String,
}

fn level(text: &str) -> Option<Level> {
    LEVELS.iter().find(|(name, _)| *name == text).map(|(_, level)| *level)
}

fn minor(text: &str) -> Option<u32> {
    let numbered = || text.strip_prefix("v1.")?.parse().ok().filter(|minor| text == format!("v1.{minor}"));
    if text == "latest" { Some(LATEST) } else { numbered() }
}

/// The keys of each mode's level and version.
const LABELS: [(&str, &str); 3] = [
    ("pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"),
    ("pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"),
    ("pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"),
];

/// A namespace's labels.
pub(crate) fn validate_labels(labels: &At) {
    for (of_level, of_version) in LABELS {
        labels
            .key(of_level)
            .check(|it| names::require(level(it).is_some(), "must be one of privileged, baseline, restricted"));
        labels.key(of_version).check(|it| names::require(minor(it).is_some(), "must be \"latest\" or \"v1.x\""));
    }
}

impl Modes {
    /// From a namespace's labels. One that can't be read asks for the most.
    pub fn of<'v>(label: impl Fn(&str) -> Option<&'v str>) -> Self {
        let [enforce, audit, mut warn] = LABELS.map(|(of_level, of_version)| Standard {
            level: label(of_level).map_or(Level::Privileged, |text| level(text).unwrap_or(Level::Restricted)),
            minor: label(of_version).and_then(minor).unwrap_or(LATEST),
        });
        // The author of a workload is warned of what its pods will be refused for.
        let [.., (warn_level, warn_version)] = LABELS;
        if label(warn_level).is_none() {
            warn = Standard { level: enforce.level, minor: label(warn_version).map_or(enforce.minor, |_| warn.minor) };
        }
        Self { enforce, audit, warn }
    }
}

impl Standard {
    /// Whether every pod that meets `other` meets this.
    pub fn is_implied_by(self, other: Self) -> bool {
        self.level == Level::Privileged || (self.minor == other.minor && self.level <= other.level)
    }

    /// What a pod, or a pod template, does that this forbids.
    pub fn violations(self, pod: &Value) -> Vec<Violation> {
        if self.level == Level::Privileged {
            return Vec::new();
        }
        let pod = Pod::new(pod, self.minor);
        let mut findings = baseline::check(&pod);
        if self.level == Level::Restricted {
            let stricter = restricted::check(&pod);
            findings.retain(|(reason, _)| !restricted::replaces(reason, &pod));
            findings.extend(stricter);
        }
        findings.into_iter().filter_map(|(reason, detail)| Some(Violation { reason, detail: detail? })).collect()
    }

    /// The violations in words, if there are any.
    pub fn complaint(self, pod: &Value) -> Option<String> {
        let each: Vec<_> = self.violations(pod).iter().map(|it| format!("{} ({})", it.reason, it.detail)).collect();
        (!each.is_empty()).then(|| format!("PodSecurity \"{self}\": {}", each.join(", ")))
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, _) = LEVELS[self.level as usize];
        if self.minor == LATEST { write!(f, "{name}:latest") } else { write!(f, "{name}:v1.{}", self.minor) }
    }
}

/// Whether an update runs something new. Any other may be made to a pod that the standard would now refuse.
pub fn changes_what_runs(pod: &Value, old: &Value) -> bool {
    fn images(pod: &Value) -> impl Iterator<Item = &Value> {
        pod::CONTAINER_LISTS.iter().flat_map(|list| pod["spec"][list].items()).map(|container| &container["image"])
    }
    !images(pod).eq(images(old))
}

#[cfg(test)]
mod tests;
