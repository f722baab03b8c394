//! Deletes the folders of released volumes, when an annotation on the Node asks for that.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use evenkeel_cluster::selector::annotation;
use evenkeel_cluster::{Key, reference};
use evenkeel_placement::volumes::{DELETE_PREFIX, DELETED};
use evenkeel_runtime::mounts;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::Error;
use crate::context::Context;
use crate::layout::remove_folder;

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

/// A container may have left mounts in the folder, and what they show isn't the volume's.
fn erase(folder: &Path) -> Result<(), Error> {
    mounts::unmount_below(&[folder])?;
    remove_folder(folder)
}

/// `name` is the end of an annotation's key, so it has no slash and is no `..`.
async fn delete(context: &Context, node: &Key, name: &str) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let folder = context.layout.volume(name);
    spawn_blocking(move || erase(&folder)).await??;
    let answer = json!({"metadata": {"annotations": {format!("{DELETE_PREFIX}{name}"): DELETED}}});
    Ok(context.cluster.api::<Node>().merge(node, &answer).await.map(drop)?)
}

#[cfg(test)]
mod privileged {
    use super::*;

    #[test]
    fn what_is_mounted_in_a_volume_outlives_it() {
        let scratch = tempfile::tempdir().unwrap();
        let [volume, place, other] = ["volume", "volume/place", "other"].map(|name| scratch.path().join(name));
        [&place, &other].map(std::fs::create_dir_all).into_iter().for_each(Result::unwrap);
        std::fs::write(other.join("data"), "kept").unwrap();
        mounts::bind(&other, &place).unwrap();
        erase(&volume).unwrap();
        assert!(!volume.exists() && other.join("data").exists());
    }
}
