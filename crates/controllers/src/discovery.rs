//! The kinds that the API serves, and their live objects.

use std::time::Duration;

use evenkeel_cluster::{Cluster, Error, Kind, Metadata, Object};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList, ObjectMeta};
use serde::de::DeserializeOwned;

/// How long a group that hangs may keep the others waiting.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Served {
    /// Each kind that has the verbs asked for, in its preferred version.
    pub(crate) kinds: Vec<Kind>,
    /// The group versions that didn't answer.
    pub(crate) failures: Vec<(String, Error)>,
}

pub(crate) async fn discover(cluster: &Cluster, verbs: &[&str]) -> Result<Served, Error> {
    let mut versions = vec![("api", "v1".to_owned())];
    for mut group in get::<APIGroupList>(cluster, "/apis").await?.groups {
        group.versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
        versions.extend(group.versions.into_iter().map(|version| ("apis", version.group_version)));
    }
    let mut served = Served::default();
    let ask = async |(root, version): (&str, String)| (get(cluster, &format!("/{root}/{version}")).await, version);
    for (answer, version) in join_all(versions.into_iter().map(ask)).await {
        match answer {
            Ok(list) => served.add(&version, list, verbs),
            Err(error) => served.failures.push((version, error)),
        }
    }
    Ok(served)
}

impl Served {
    fn add(&mut self, api_version: &str, list: APIResourceList, verbs: &[&str]) {
        for resource in list.resources {
            let able = verbs.iter().all(|verb| resource.verbs.iter().any(|it| it == verb));
            let kind = Kind {
                api_version: api_version.into(),
                kind: resource.kind,
                plural: resource.name,
                namespaced: resource.namespaced,
            };
            let known = self.kinds.iter().any(|other| (other.group(), &other.plural) == (kind.group(), &kind.plural));
            if able && !known && !kind.plural.contains('/') {
                self.kinds.push(kind);
            }
        }
    }
}

/// The kind that a reference names, if it is served. Only its group matters: the version may be one that has gone.
pub(crate) async fn resolve(cluster: &Cluster, api_version: &str, kind: &str) -> Result<Option<Kind>, Error> {
    let mut versions = vec![("api", "v1".to_owned())];
    if let Some((group, _)) = api_version.split_once('/') {
        let groups = get::<APIGroupList>(cluster, "/apis").await?.groups.into_iter().filter(|it| it.name == group);
        versions = groups.flat_map(|it| it.versions).map(|it| ("apis", it.group_version)).collect();
        versions.sort_by_key(|(_, version)| version != api_version);
    }
    for (root, version) in versions {
        let mut served = Served::default();
        served.add(&version, get(cluster, &format!("/{root}/{version}")).await?, &[]);
        // Templates come after `processedtemplates`, which has the same kind.
        if let Some(found) = served.kinds.into_iter().rfind(|it| it.kind == kind) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Reads from a group that another server may serve, and so with little patience.
pub(crate) async fn get<T: DeserializeOwned>(cluster: &Cluster, path: &str) -> Result<T, Error> {
    let answer = tokio::time::timeout(PATIENCE, cluster.send(http::Request::get(path).body(Vec::new())?));
    Ok(serde_json::from_str(&answer.await.map_err(|_| Error::Timeout)??)?)
}

/// Reads past the caches. An empty `namespace` means all.
pub(crate) async fn live(cluster: &Cluster, kind: &Kind, namespace: &str) -> Result<Vec<ObjectMeta>, Error> {
    let api = cluster.api_for(kind.clone()).metadata_only();
    let (mut found, mut token) = (Vec::new(), String::new());
    loop {
        let page = api.list(namespace, "", &token).await?;
        for item in page.items() {
            let mut object: Metadata = serde_json::from_str(item)?;
            object.trim();
            found.push(object.metadata);
        }
        let Some(next) = page.next() else { return Ok(found) };
        token = next.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from;

    #[test]
    fn a_kind_needs_only_the_verbs_asked_for() {
        let resources = json!([{"name": "apples", "verbs": ["list", "delete"]}]);
        for (verbs, found) in [(&["list", "delete"][..], 1), (&["list", "watch", "delete"], 0)] {
            let mut served = Served::default();
            served.add("a.io/v1", from(json!({"resources": resources})), verbs);
            assert_eq!(served.kinds.len(), found, "{verbs:?}");
        }
    }
}
