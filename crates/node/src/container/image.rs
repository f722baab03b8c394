//! Gets a container's image, as its pull policy says.

use std::sync::Arc;
use std::time::Instant;

use evenkeel_cluster::Key;
use evenkeel_images::{Image, Keyring, Reference};
use k8s_openapi::api::core::v1::Secret;

use super::Member;
use crate::fault::Fault;
use crate::pod::{PodExt, Scope};

pub(super) async fn ensure(Member { scope, spec, .. }: &Member) -> Result<Image, Fault> {
    let (image, store) = (spec.image.clone().unwrap_or_default(), &scope.context.images);
    let reference: Reference = image.parse().map_err(|cause| Fault::ImageName { image: image.clone(), cause })?;
    let policy = spec.image_pull_policy.as_deref();
    if policy != Some("Always")
        && let Some(found) = store.find(&reference)?
    {
        scope.normal("Pulled", format!("Container image {image:?} already present on machine"));
        return Ok(found);
    }
    if policy == Some("Never") {
        return Err(Fault::NeverPull(image));
    }
    let (keyring, began) = (keyring(scope).await, Instant::now());
    scope.normal("Pulling", format!("Pulling image {image:?}"));
    let pulled = Box::pin(store.pull(&reference, &keyring)).await;
    let pulled = pulled.map_err(|cause| Fault::Pull { image: image.clone(), cause: Arc::new(cause) })?;
    let (seconds, size) = (began.elapsed().as_secs_f64(), pulled.size);
    scope.normal("Pulled", format!("Successfully pulled image {image:?} in {seconds:.3}s. Image size: {size} bytes."));
    Ok(pulled)
}

#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error("it does not exist")]
    Missing,
    #[error("it has neither .dockerconfigjson nor .dockercfg")]
    Empty,
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
    #[error(transparent)]
    Malformed(#[from] evenkeel_images::KeyringError),
}

/// A secret that can't be used is only a warning: the pull may succeed without it.
async fn keyring(scope: &Scope) -> Keyring {
    let mut keyring = Keyring::default();
    for name in scope.pod.spec().image_pull_secrets.iter().flatten().map(|secret| &secret.name) {
        if let Err(error) = add_secret(scope, name, &mut keyring).await {
            scope.warning("FailedToRetrieveImagePullSecret", format!("Pulling without the secret {name:?}: {error}"));
        }
    }
    keyring
}

async fn add_secret(scope: &Scope, name: &str, keyring: &mut Keyring) -> Result<(), SecretError> {
    if name.is_empty() {
        return Err(SecretError::Missing);
    }
    let reply = scope.context.cluster.api::<Secret>().get(&Key::new(scope.pod.namespace(), name)).await?;
    let data = reply.ok_or(SecretError::Missing)?.decode::<Secret>()?.data.unwrap_or_default();
    match (data.get(".dockerconfigjson"), data.get(".dockercfg")) {
        (Some(json), _) => Ok(keyring.add_config_json(&json.0)?),
        (None, Some(json)) => Ok(keyring.add_dockercfg(&json.0)?),
        (None, None) => Err(SecretError::Empty),
    }
}
