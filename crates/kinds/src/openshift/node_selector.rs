//! The node selector that a project, or else the cluster, gives to every pod.

use std::collections::BTreeMap;

use crate::check::names::{self, Verdict};

pub const ANNOTATION: &str = "openshift.io/node-selector";
/// Kubernetes' own form of the same, which takes precedence.
pub const KUBERNETES_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the project's node selector {0:?} can't be read: {1}")]
    Malformed(String, &'static str),
    #[error(
        "pod node label selector conflicts with its project node label selector: the pod needs {key}={own}, and the \
         project {key}={imposed}"
    )]
    Conflict { key: String, own: String, imposed: String },
}

pub(crate) fn check(text: &str) -> Verdict {
    parse(text).map(drop)
}

fn parse(text: &str) -> Result<Labels, &'static str> {
    let mut labels = Labels::new();
    for pair in text.split(',').filter(|_| !text.trim().is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("must be KEY=VALUE pairs, separated by commas")?;
        let (key, value) = (key.trim(), value.strip_prefix('=').unwrap_or(value).trim());
        names::qualified(key).and(names::label_value(value))?;
        let earlier = labels.insert(key.into(), value.into());
        names::require(earlier.is_none_or(|earlier| earlier == value), "gives one key two values")?;
    }
    Ok(labels)
}

/// What a namespace imposes. An empty annotation imposes nothing, and switches the cluster's default off.
pub fn imposed<'a>(annotation: impl Fn(&str) -> Option<&'a str>, cluster_default: &'a str) -> Result<Labels, Error> {
    let text = annotation(KUBERNETES_ANNOTATION).or_else(|| annotation(ANNOTATION)).unwrap_or(cluster_default);
    parse(text).map_err(|why| Error::Malformed(text.into(), why))
}

/// A pod's own selector, with what is `imposed` added.
pub fn merged(mut own: Labels, imposed: Labels) -> Result<Labels, Error> {
    for (key, imposed) in imposed {
        if let Some(own) = own.insert(key.clone(), imposed.clone()).filter(|own| *own != imposed) {
            return Err(Error::Conflict { key, own, imposed });
        }
    }
    Ok(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_replaces_the_default_and_adds_to_the_pods_own() {
        for (annotations, own, expected) in [
            (&[][..], "", Some("zone=default")),
            (&[(ANNOTATION, "")], "zone=own", Some("zone=own")),
            (&[(ANNOTATION, "a=1, b==2")], "c=3,a=1", Some("a=1,b=2,c=3")),
            (&[(ANNOTATION, "role=")], "", Some("role=")),
            (&[(ANNOTATION, "a=1"), (KUBERNETES_ANNOTATION, "b=2")], "a=9", Some("a=9,b=2")),
            (&[(ANNOTATION, "a=1")], "a=2", None),
            (&[], "zone=own", None),
            (&[(ANNOTATION, "a in (1)")], "", None),
        ] {
            let find = |key: &str| annotations.iter().find(|(known, _)| *known == key).map(|(_, value)| *value);
            let outcome = imposed(find, "zone=default").and_then(|it| merged(parse(own).unwrap(), it));
            assert_eq!(outcome.ok(), expected.map(|it| parse(it).unwrap()), "{annotations:?} {own}");
        }
    }

    #[test]
    fn only_equalities_are_selectors() {
        for text in ["a", "a=1,", "a!=1", "=1", "a=b c", "a=1,a=2"] {
            assert!(check(text).is_err(), "{text}");
        }
    }
}
