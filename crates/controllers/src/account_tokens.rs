//! Fills each Secret of the type `kubernetes.io/service-account-token`, and deletes it when its account goes.

use evenkeel_cluster::{Cache, Cluster, Error, Key, Kind, Queue};
use futures::FutureExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::{Value, json};

use crate::runner::{self, Outcome, itself, trigger};
use crate::{Config, patch};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// The longest that can be asked for. The token is bound to its Secret, and ends with that.
const TOKEN_SECONDS: i64 = 1 << 32;

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Delete,
    Fill { with_token: bool },
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (secrets, accounts) = tokio::join!(
        cluster.cache_where::<Secret>("type=kubernetes.io/service-account-token"),
        cluster.metadata(Kind::of::<ServiceAccount>())
    );
    let (queue, known) = (Queue::default(), secrets.clone());
    let _triggers = [
        trigger(&secrets, &queue, itself),
        trigger(&accounts, &queue, move |change| {
            let own = known.list().into_iter().filter(|secret| account_of(secret) == change.key);
            own.map(|secret| Key::of(&secret.metadata)).collect::<Vec<_>>()
        }),
    ];
    runner::work(&queue, &|key| reconcile(cluster, &config.root_ca_pem, &secrets, key).boxed()).await;
}

async fn reconcile(cluster: &Cluster, authority: &str, secrets: &Cache<Secret>, key: Key) -> Outcome {
    let Some(secret) = secrets.get(&key) else { return Ok(None) };
    // A cache that is behind must not be the reason for a deletion.
    let account = cluster.api::<ServiceAccount>().get(&account_of(&secret)).await?;
    let uid = account.map(|it| it.metadata()).transpose()?.and_then(|it| it.uid);
    match plan(&secret, uid.as_deref(), authority) {
        Step::Nothing => {}
        Step::Delete => cluster.api::<Secret>().delete(&secret.metadata, json!({})).await?,
        Step::Fill { with_token } => {
            let bytes = |text: &str| json!(ByteString(text.into()));
            let mut data = json!({"ca.crt": bytes(authority), "namespace": bytes(&key.namespace)});
            if with_token {
                data["token"] = bytes(&request_token(cluster, &secret).await?);
            }
            let mut patch = patch::unless_changed(&secret.metadata, json!({"data": data}));
            patch["metadata"]["annotations"] = json!({ACCOUNT_UID: uid});
            cluster.api::<Secret>().merge(&key, &patch).await?;
        }
    }
    Ok(None)
}

/// A Secret that has never had an account waits for one, since a manifest may list the two in either order.
fn plan(secret: &Secret, account_uid: Option<&str>, authority: &str) -> Step {
    let held = |key| secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |bytes| &bytes.0);
    match (annotation(secret, ACCOUNT_UID), account_uid) {
        (None, None) => Step::Nothing,
        (Some(own), _) if Some(own) != account_uid => Step::Delete,
        _ if held("token").is_empty() => Step::Fill { with_token: true },
        (Some(_), _) if held("ca.crt") == authority.as_bytes() && !held("namespace").is_empty() => Step::Nothing,
        _ => Step::Fill { with_token: false },
    }
}

async fn request_token(cluster: &Cluster, secret: &Secret) -> Result<String, Error> {
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": secret.metadata.name, "uid": secret.metadata.uid});
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
        "spec": {"expirationSeconds": TOKEN_SECONDS, "boundObjectRef": bound},
    });
    let reply = cluster.api::<ServiceAccount>().create_subresource(&account_of(secret), "token", &request).await?;
    Ok(serde_json::from_value(reply.decode::<Value>()?["status"]["token"].take())?)
}

fn account_of(secret: &Secret) -> Key {
    let namespace = secret.metadata.namespace.as_deref().unwrap_or_default();
    Key::new(namespace, annotation(secret, ACCOUNT_NAME).unwrap_or_default())
}

fn annotation<'s>(secret: &'s Secret, key: &str) -> Option<&'s str> {
    secret.metadata.annotations.as_ref()?.get(key).map(String::as_str).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn a_secret_follows_its_account() {
        let full = json!({"token": "dA==", "namespace": "bg==", "ca.crt": "UEVN"});
        let other_authority = json!({"token": "dA==", "namespace": "bg==", "ca.crt": "eA=="});
        for (own, data, account, expected) in [
            ("", &json!({}), None, Step::Nothing),
            ("", &json!({}), Some("1"), Step::Fill { with_token: true }),
            ("1", &full, Some("1"), Step::Nothing),
            ("1", &other_authority, Some("1"), Step::Fill { with_token: false }),
            ("1", &full, Some("2"), Step::Delete),
            ("1", &full, None, Step::Delete),
        ] {
            let secret = from(json!({"metadata": {"annotations": {ACCOUNT_UID: own}}, "data": data}));
            assert_eq!(plan(&secret, account, "PEM"), expected, "{own} {data} {account:?}");
        }
    }
}
