//! Gets a container's image, as its pull policy and the cluster's registry policy say.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_cluster::Key;
use evenkeel_images::{Client, Image, Keyring, Policy, Progress, Reference};
use evenkeel_kinds::openshift::image::registry;
use k8s_openapi::api::core::v1::{Container, Secret, ServiceAccountTokenProjection};

use super::{Labels, Member};
use crate::fault::Fault;
use crate::pod::{PodExt, Scope};
use crate::volumes::tokens;

const REPORT_EVERY: Duration = Duration::from_secs(10);
/// As long as a pull may take.
const TOKEN_SECONDS: i64 = 2 * 3600;

pub(super) async fn ensure(Member { scope, spec, .. }: &Member) -> Result<Image, Fault> {
    let (image, store) = (spec.image.clone().unwrap_or_default(), &scope.context.images);
    let (policy, pull_policy) = (scope.context.registries.policy().await, spec.image_pull_policy.as_deref());
    let names = policy.names(&image).map_err(|cause| Fault::ImageName { image: image.clone(), cause })?;
    let (failed, mut refusal) = (|cause| Fault::Pull { image: image.clone(), cause: Arc::new(cause) }, None);
    if pull_policy != Some("Always") {
        let cached = names.iter().filter_map(|name| store.find(name).transpose()).collect::<Result<Vec<_>, _>>()?;
        let is_free = |it: &&Image| {
            !it.is_private
                && policy.check(&it.reference).and(policy.check_blocked(&it.reference.pinned(&it.digest))).is_ok()
        };
        let mut usable = cached.iter().find(is_free).cloned().or_else(|| last_run(scope, spec));
        for found in cached {
            if usable.is_none() {
                refusal = Box::pin(ask_leave(scope, &policy, &found)).await.err();
                usable = refusal.is_none().then_some(found);
            }
        }
        if let Some(found) = usable {
            scope.normal("Pulled", format!("Container image {image:?} already present on machine"));
            return Ok(found);
        }
    }
    if pull_policy == Some("Never") {
        return Err(refusal.map_or_else(|| Fault::NeverPull(image.clone()), failed));
    }
    let (client, progress, began) = (client(scope, policy, &names).await, Progress::default(), Instant::now());
    scope.normal("Pulling", format!("Pulling image {image:?}"));
    let pulled = tokio::select! {
        pulled = Box::pin(store.pull(&client, &names, &progress)) => pulled.map_err(failed)?.image,
        never = report(scope, &image, &progress) => match never {},
    };
    let (seconds, size) = (began.elapsed().as_secs_f64(), pulled.size);
    scope.normal("Pulled", format!("Successfully pulled image {image:?} in {seconds:.3}s. Image size: {size} bytes."));
    Ok(pulled)
}

pub(super) fn id(image: &Image) -> String {
    image.reference.pinned(&image.digest).to_string()
}

/// A container can restart on the image that it has run, whatever has become of the policy, the tag or the registry.
fn last_run(scope: &Scope, spec: &Container) -> Option<Image> {
    let runs = scope.context.containers_of(scope.pod.uid()).into_iter().map(|it| Labels::of(&it));
    let last =
        runs.filter(|it| it.name == spec.name && Some(&it.image) == spec.image.as_ref()).max_by_key(|it| it.attempt)?;
    scope.context.images.find(&last.image_id.parse().ok()?).ok()?
}

/// Whether the policy and the registry let the pod use an image that is here.
async fn ask_leave(scope: &Scope, policy: &Arc<Policy>, found: &Image) -> Result<(), evenkeel_images::Error> {
    let names = std::slice::from_ref(&found.reference);
    let client = client(scope, policy.clone(), names).await;
    client.first(names, |source| async move { source.admits(&found.digest).await }).await
}

/// Less and less often, so that a long pull doesn't crowd out the pod's other events.
async fn report(scope: &Scope, image: &str, progress: &Progress) -> Infallible {
    let mut pause = REPORT_EVERY;
    loop {
        tokio::time::sleep(pause).await;
        let (done, total) = progress.read();
        scope.normal(
            "Pulling",
            format!("Still pulling image {image:?}: {} of {} MiB", done >> 20, total.div_ceil(1 << 20)),
        );
        pause = pause.saturating_mul(2);
    }
}

#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error("it does not exist")]
    Missing,
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
    #[error(transparent)]
    Malformed(#[from] evenkeel_images::KeyringError),
}

/// A credential that can't be had is only a warning: the pull may succeed without it.
async fn client(scope: &Scope, policy: Arc<Policy>, names: &[Reference]) -> Client {
    let (pod, mut keyring) = (&*scope.pod, Keyring::default());
    let warn = |what: String| scope.warning("FailedToRetrieveImagePullSecret", format!("Pulling without {what}"));
    for name in pod.spec().image_pull_secrets.iter().flatten().map(|secret| &secret.name) {
        if let Err(error) = add_secret(scope, name, &mut keyring).await {
            warn(format!("the secret {name:?}: {error}"));
        }
    }
    let account = pod.spec().service_account_name.as_deref();
    if let Some(account) = account.filter(|_| names.iter().any(|name| policy.leads_home(name))) {
        let wanted = ServiceAccountTokenProjection { expiration_seconds: Some(TOKEN_SECONDS), ..Default::default() };
        match tokens::request(&scope.context.cluster, pod, account, &wanted).await {
            Ok((token, _)) => keyring.add_account(registry::NAME, account, token),
            Err(error) => warn(format!("a token of the service account {account:?}: {error}")),
        }
    }
    Client { policy, keyring, pauses: scope.context.registries.pauses.clone(), ..Client::default() }
}

async fn add_secret(scope: &Scope, name: &str, keyring: &mut Keyring) -> Result<(), SecretError> {
    if name.is_empty() {
        return Err(SecretError::Missing);
    }
    let reply = scope.context.cluster.api::<Secret>().get(&Key::new(scope.pod.namespace(), name)).await?;
    let data = reply.ok_or(SecretError::Missing)?.decode::<Secret>()?.data.unwrap_or_default();
    Ok(keyring.add_secret(name, |key| Some(data.get(key)?.0.clone()))?)
}
