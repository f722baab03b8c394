//! Asks the API server to import each tag that is new or changed, and those that are scheduled.

use std::collections::HashMap;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Key, Queue};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::stream::{self, CHECKED, MAX_IMPORTS};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::kind;
use crate::runner::{self, Outcome, itself, trigger};

struct Controller<'c> {
    cluster: &'c Cluster,
    period: Duration,
    /// When each stream's scheduled tags are next due. After a start, all are.
    due: Mutex<HashMap<Key, Instant>>,
}

pub(super) async fn run(cluster: &Cluster, period: Duration) {
    let (streams, queue) = (cluster.metadata(kind("ImageStream")).await, Queue::default());
    let (_trigger, this) = (trigger(&streams, &queue, itself), Controller { cluster, period, due: Mutex::default() });
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        let found = self.cluster.api_for(kind("ImageStream")).get(&key).await?;
        let stream: Value = found.map(|it| it.decode()).transpose()?.unwrap_or_default();
        let is_due = self.due.lock().get(&key).is_none_or(|due| *due <= Instant::now());
        for request in plan(&stream, is_due) {
            self.cluster.api_for(kind("ImageStreamImport")).create(&key.namespace, &request).await?;
        }
        let mut due = self.due.lock();
        if !stream["spec"]["tags"].items().iter().any(is_scheduled) {
            due.remove(&key);
            return Ok(None);
        }
        if is_due {
            due.insert(key.clone(), Instant::now() + self.period);
        }
        Ok(due.get(&key).map(|due| due.saturating_duration_since(Instant::now())))
    }
}

fn is_scheduled(tag: &Value) -> bool {
    stream::is_imported(tag) && tag["importPolicy"]["scheduled"] == true
}

/// The ImageStreamImports to make. A failure is recorded in the stream, and isn't tried again unless scheduled.
fn plan(stream: &Value, is_due: bool) -> Vec<Value> {
    let is_wanted = |tag: &&Value| match stream::awaits_use(stream, tag) {
        true => false,
        false => stream::is_pending(stream, tag) || (is_due && is_scheduled(tag)),
    };
    let wanted = Vec::from_iter(stream["spec"]["tags"].items().iter().filter(is_wanted).map(stream::import_of));
    let mut specs = Vec::from_iter(wanted.chunks(MAX_IMPORTS).map(|images| json!({"import": true, "images": images})));
    let (own, repository) = (&stream["metadata"], &stream["spec"]["dockerImageRepository"]);
    if !repository.is_blank() && own["annotations"][CHECKED].is_null() {
        specs.push(json!({"import": true, "repository": {"from": {"kind": "DockerImage", "name": repository}}}));
    }
    let metadata = json!({"name": own["name"], "uid": own["uid"], "generation": own["generation"]});
    specs.into_iter().map(|spec| json!({"metadata": metadata, "spec": spec})).collect()
}

#[cfg(test)]
mod tests {
    use evenkeel_kinds::openshift::image::ON_USE;

    use super::*;

    #[test]
    fn a_tag_is_imported_once_for_each_generation_and_when_due() {
        let tried = |list: &str, generation: i64| json!({"tag": "1", list: [{"generation": generation}]});
        let cases = [
            (json!({}), Value::Null, false, true),
            (json!({}), tried("items", 2), true, false),
            (json!({}), tried("conditions", 2), true, false),
            (json!({}), tried("items", 1), false, true),
            (json!({"importPolicy": {"scheduled": true}}), tried("conditions", 2), true, true),
            (json!({"importPolicy": {"scheduled": true}}), tried("items", 2), false, false),
            (json!({"reference": true}), Value::Null, true, false),
            (json!({"generation": 1}), Value::Null, true, false),
        ];
        for (more, history, is_due, is_imported) in cases {
            let mut tag = json!({"name": "1", "generation": 2, "from": {"kind": "DockerImage", "name": "a"}});
            more.entries().for_each(|(field, value)| tag.set(field, value.clone()));
            let metadata = json!({"labels": {ON_USE: "true"}});
            let stream = json!({"metadata": metadata, "spec": {"tags": [tag]}, "status": {"tags": [history]}});
            assert_eq!(plan(&stream, is_due).len(), usize::from(is_imported), "{stream}");
        }
    }
}
