//! Deletes the folders of released volumes, when an annotation on the Node asks for that.

use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::selector::annotation;
use evenkeel_cluster::{Key, reference};
use evenkeel_placement::volumes::{DELETE_PREFIX, DELETED};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::context::Context;

const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) async fn run(context: &Context) -> Infallible {
    let (cache, key) = (context.node().await, Key::global(&context.config.name));
    let mut changes = cache.subscribe();
    loop {
        let mut succeeded = true;
        if let Some(node) = cache.get(&key) {
            for name in
                node.metadata.annotations.iter().flatten().filter_map(|(key, _)| key.strip_prefix(DELETE_PREFIX))
            {
                // The folder before it may have taken long, and a request can be taken back.
                if cache.get(&key).is_some_and(|latest| is_asked(&latest, name))
                    && let Err(cause) = delete(context, &key, name).await
                {
                    context.events.warning(reference(&*node), "VolumeFailedDelete", format!("volume {name}: {cause}"));
                    succeeded = false;
                }
            }
        }
        tokio::select! {
            _ = changes.next() => {}
            () = tokio::time::sleep(RETRY_AFTER), if !succeeded => {}
        }
    }
}

fn is_asked(node: &Node, name: &str) -> bool {
    annotation(&node.metadata, &format!("{DELETE_PREFIX}{name}")).is_some_and(|state| state != DELETED)
}

/// `name` is the end of an annotation's key, so it has no slash and is no `..`.
async fn delete(context: &Context, node: &Key, name: &str) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let volume = context.layout.volume(name);
    spawn_blocking(move || volume.erase()).await??;
    let answer = json!({"metadata": {"annotations": {format!("{DELETE_PREFIX}{name}"): DELETED}}});
    Ok(context.cluster.api::<Node>().merge(node, &answer).await.map(drop)?)
}
