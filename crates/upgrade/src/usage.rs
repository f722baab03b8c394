//! Whether a release drops a kind or a version that is still in use.

use evenkeel_cluster::{Cluster, Key, Kind, Metadata};

use crate::release::Manifest;
use crate::{Error, listed};

/// A kind is in use if it has objects. One of several versions is, if an object was last written through it by somebody.
pub async fn check(cluster: &Cluster, manifest: &Manifest) -> Result<(), Error> {
    let (all, mut findings) = (evenkeel_kinds::built_in(), Vec::new());
    let is_kept =
        |kind: &evenkeel_kinds::Kind| manifest.kinds.contains(&format!("{}/{}", kind.api_version(), kind.plural));
    let is_listable =
        |kind: &evenkeel_kinds::Kind| !kind.traits.review && kind.traits.verbs.is_none_or(|it| it.contains(&"list"));
    for dropped in all.iter().filter(|kind| !is_kept(kind) && is_listable(kind) && !kind.traits.computed) {
        let (api_version, plural) = (dropped.api_version(), dropped.plural.clone());
        let is_sibling = |other: &String| {
            other
                .strip_prefix(&dropped.group)
                .is_some_and(|rest| rest.starts_with('/') && rest.ends_with(&format!("/{plural}")))
        };
        let has_other_version = manifest.kinds.iter().any(is_sibling);
        let kind = Kind {
            api_version: api_version.clone(),
            kind: dropped.kind.clone(),
            plural,
            namespaced: !dropped.traits.cluster_scoped,
        };
        let (api, mut token, mut names) = (cluster.api_for(kind), String::new(), Vec::new());
        loop {
            let page = api.list("", "", &token).await?;
            for Metadata { metadata } in page.items().filter_map(|json| serde_json::from_str(json).ok()) {
                let mut writers = metadata.managed_fields.iter().flatten();
                if !has_other_version || writers.any(|it| it.api_version.as_ref() == Some(&api_version)) {
                    names.push(Key::of(&metadata).to_string());
                }
            }
            let Some(next) = page.next() else { break };
            token = next.into();
        }
        findings.extend((!names.is_empty()).then(|| format!("{} of {api_version} ({})", dropped.kind, listed(&names))));
    }
    if findings.is_empty() { Ok(()) } else { Err(Error::InUse(listed(&findings))) }
}
