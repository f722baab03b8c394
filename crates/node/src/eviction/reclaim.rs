//! Freeing disk space at no cost to a running pod.

use std::time::Instant;

use evenkeel_images::InUse;

use super::{EARLY, ON_DISK, announce, shortage};
use crate::Error;
use crate::container::builder;
use crate::context::{Context, Shared};
use crate::pod::PodExt;

/// A smaller log is worth more than its space.
const LARGE_LOG_BYTES: i64 = 1 << 20;

pub(super) async fn run(context: &Shared) -> Result<(), Error> {
    let own = context.clone();
    let reclaim = move || {
        let removed = builder::clear_cache(&own.layout).and_then(|()| remove_images(&own));
        remove_logs(&own);
        removed
    };
    match tokio::task::spawn_blocking(reclaim).await? {
        Ok(names) if names.is_empty() => {}
        Ok(names) => announce(context, "ImagesRemoved", format!("Removed to free disk space: {}", names.join(", "))),
        Err(error) => announce(context, "ImageGCFailed", error.to_string()),
    }
    Ok(())
}

/// Returns their names.
fn remove_images(context: &Context) -> Result<Vec<String>, Error> {
    let mut in_use = InUse { as_of: Instant::now(), names: Vec::new(), layers: Vec::new() };
    let policy = context.registries.known_policy();
    for pod in context.tenants.live() {
        in_use.names.extend(pod.members().filter_map(|spec| policy.names(spec.image.as_ref()?).ok()).flatten());
    }
    for container in context.containers().iter().filter(|container| !container.has_ended()) {
        in_use.layers.extend(container.layers()?);
    }
    Ok(context.images.remove_unused(&in_use, || shortage(&context.config, &ON_DISK, EARLY).is_none())?)
}

/// Removes the large logs of containers that have ended, the largest first, while the disk is below a threshold.
fn remove_logs(context: &Context) {
    let ended = context.containers().into_iter().filter(|container| container.has_ended());
    let mut large: Vec<_> = ended.map(|it| (it.space().bytes, it)).filter(|it| it.0 >= LARGE_LOG_BYTES).collect();
    large.sort_by_key(|it| -it.0);
    for (_, container) in large.iter().take_while(|_| shortage(&context.config, &ON_DISK, 1).is_some()) {
        if let Err(error) = container.remove_logs() {
            tracing::warn!(%error, "cannot free the space of an old log");
        }
    }
}
