//! Asking registries on behalf of a namespace: with its pull secrets, and no nearer to the machine than it may come.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use evenkeel_images::{Client, Error, Keyring, Listing, Reach, Reference, ReferenceError, Source};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{self, STREAMS, registry, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{may_vouch, policy};
use crate::access::token;
use crate::call::Call;
use crate::failure::Failure;
use crate::server::Server;

/// For all of a request's images, so that there is time left to record what was found.
const PATIENCE: Duration = Duration::from_secs(25);
const MAX_PLATFORMS: usize = 64;

/// Why an image wasn't found.
#[derive(Debug, thiserror::Error)]
pub(super) enum Miss {
    #[error(transparent)]
    Name(#[from] ReferenceError),
    #[error(transparent)]
    Registry(#[from] Error),
    #[error("the registry did not answer within {PATIENCE:?}")]
    Late,
    #[error("no tag of that stream has had this image")]
    Untagged,
}

impl Miss {
    pub(super) fn reason(&self) -> &'static str {
        self.classify().1
    }

    pub(super) fn status(&self) -> Value {
        json!({"status": "Failure", "message": self.to_string(), "reason": self.reason(), "code": self.classify().0})
    }

    fn classify(&self) -> (u16, &'static str) {
        match self {
            Self::Name(_) => (422, "Invalid"),
            Self::Untagged => (404, "NotFound"),
            Self::Late => (504, "Timeout"),
            Self::Registry(error) => match error.last() {
                Error::NotFound { .. } => (404, "NotFound"),
                Error::CredentialsRequired | Error::CredentialsRefused { .. } => (401, "Unauthorized"),
                Error::Blocked(_) | Error::NotAllowed | Error::NotImportable | Error::Near { .. } => (403, "Forbidden"),
                Error::RateLimited(_) => (429, "TooManyRequests"),
                _ => (500, "InternalError"),
            },
        }
    }
}

pub(super) struct Inspector {
    client: Client,
    server: Arc<Server>,
    is_all_lax: bool,
    may_vouch: bool,
    vouched: Vec<String>,
    deadline: Instant,
}

impl Inspector {
    pub(super) fn new(call: &Call, stream: &Value) -> Result<Self, Failure> {
        let (policy, pauses) = (Arc::new(policy::current(&call.server)?), call.server.imports.pauses.clone());
        Ok(Self {
            client: Client { policy, pauses, keyring: keyring(call)?, ..Client::default() },
            may_vouch: may_vouch(call),
            is_all_lax: stream["metadata"]["annotations"]["openshift.io/image.insecureRepository"] == "true",
            server: call.server.clone(),
            vouched: stream::vouched(stream).map(String::from).collect(),
            deadline: Instant::now() + PATIENCE,
        })
    }

    /// The Image for an item of an ImageStreamImport, followed by those of its index.
    pub(super) async fn images(&self, wanted: &Value) -> Result<Vec<Value>, Miss> {
        let keeps_index = wanted["importPolicy"]["importMode"] == "PreserveOriginal";
        let mut images = self
            .ask(wanted, |source| async move {
                let top = source.top().await?;
                let top = if keeps_index { top } else { source.descend(top).await? };
                if top.manifests.len() > MAX_PLATFORMS {
                    return Err(Error::TooLarge { what: "number of images in an index", limit: MAX_PLATFORMS as u64 });
                }
                let mut images = vec![describe(&source, &top).await?];
                for entry in &top.manifests {
                    images.push(describe(&source, &source.listing(&entry.digest).await?).await?);
                }
                Ok(images)
            })
            .await?;
        if let Some(top) = images.first_mut().filter(|top| stream::is_own(top["dockerImageReference"].text())) {
            let place = self.true_place(top["dockerImageReference"].text()).ok_or(Miss::Untagged)?;
            top.set("dockerImageReference", place);
        }
        Ok(images)
    }

    /// A name in the cluster's registry, once in a history, is proof that its blobs are there and may be had. But the
    /// registry also shows manifests that it only passes on, so this goes by the history of the stream that was asked.
    fn true_place(&self, reference: &str) -> Option<String> {
        let name: Reference = reference.parse().ok()?;
        let ((namespace, stream), digest) = (name.repository().split_once('/')?, name.digest()?);
        let stream = self.server.object(STREAMS, namespace, stream).ok()??;
        let (event, _) = super::find(&self.server, &stream, &digest.to_string()).ok()??;
        let origin = event["dockerImageReference"].text();
        Some(if stream::is_own(origin) { reference.into() } else { format!("{}@{digest}", origin.split('@').next()?) })
    }

    /// The name of each image of a repository.
    pub(super) async fn tags(&self, wanted: &Value) -> Result<Vec<Reference>, Miss> {
        self.ask(wanted, |source| async move {
            Ok(source.tags().await?.iter().filter_map(|tag| source.asked().tagged(tag).ok()).collect())
        })
        .await
    }

    async fn ask<T, F>(&self, wanted: &Value, work: impl Fn(Source) -> F) -> Result<T, Miss>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (text, is_lax) =
            (wanted["from"]["name"].text(), self.is_all_lax || wanted["importPolicy"]["insecure"] == true);
        let mut names = self.client.policy.names(text)?;
        // A repository's vouch holds for its tags.
        let covers = |it: &String| {
            text.strip_prefix(it).is_some_and(|rest| rest.is_empty() || (rest.starts_with(':') && !rest.contains('/')))
        };
        let is_vouched = self.may_vouch || self.vouched.iter().any(covers);
        names.retain(|name| is_vouched || self.client.policy.check_import(name, is_lax).is_ok());
        if names.is_empty() {
            return Err(Error::NotImportable.into());
        }
        let reach = if is_vouched { Reach::Vouched } else { Reach::Listed };
        let client = Client { reach, is_lax, ..self.client.clone() };
        Ok(timeout_at(self.deadline, client.first(&names, work)).await.map_err(|_| Miss::Late)??)
    }
}

async fn describe(source: &Source, listing: &Listing) -> Result<Value, Error> {
    let reference = source.asked().pinned(&listing.digest).to_string();
    Ok(image::describe(&reference, &listing.media_type, &listing.bytes, &source.configuration(listing).await?))
}

/// Every pull secret of the namespace, and its default account for the cluster's registry.
fn keyring(call: &Call) -> Result<Keyring, Failure> {
    let (server, mut keyring) = (&call.server, Keyring::default());
    let secrets = server.summaries("secrets", &call.namespace);
    for secret in secrets.filter(|it| it.selectable("type").is_some_and(|it| it.starts_with("kubernetes.io/docker"))) {
        let secret = crate::stored::decode(&secret.entry)?;
        let name = secret["metadata"]["name"].text();
        if let Err(why) = keyring.add_secret(name, |key| STANDARD.decode(secret["data"][key].as_str()?).ok()) {
            call.warn([format!("importing without the Secret {name:?}: {why}")]);
        }
    }
    if let Some(account) = server.object("serviceaccounts", &call.namespace, "default")? {
        let expires = Timestamp::now().checked_add(SignedDuration::from_mins(10)).map_err(Failure::internal)?;
        let token = token::issue(server, &account, &[], &json!([token::ISSUER]), expires)?;
        keyring.add_account(registry::NAME, "default", token);
    }
    Ok(keyring)
}
