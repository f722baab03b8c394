//! Service account tokens that are bound to one pod, renewed well before they expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Error, Key};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount, ServiceAccountTokenProjection};
use serde_json::json;

use super::deadline::Deadline;
use crate::fault::Fault;
use crate::pod::PodExt;

const DAY_SECONDS: i64 = 24 * 3600;

/// Each token and when to renew it, by volume and path.
#[derive(Default)]
pub(super) struct Tokens(HashMap<(String, String), (String, Deadline)>);

impl Tokens {
    pub(super) async fn get(
        &mut self,
        cluster: &Cluster,
        pod: &Pod,
        volume: &str,
        wanted: Vec<&ServiceAccountTokenProjection>,
    ) -> Result<Vec<String>, Fault> {
        let account = pod.spec().service_account_name.as_deref().unwrap_or("default");
        let mut tokens = Vec::new();
        for projection in wanted {
            let key = (volume.to_owned(), projection.path.clone());
            if self.0.get(&key).is_none_or(|(_, renewal)| renewal.has_come(Timestamp::now())) {
                let fault = |cause| Fault::Token { account: account.to_owned(), cause: Arc::new(cause) };
                self.0.insert(key.clone(), request(cluster, pod, account, projection).await.map_err(fault)?);
            }
            tokens.extend(self.0.get(&key).map(|(token, _)| token.clone()));
        }
        Ok(tokens)
    }

    pub(super) fn next_renewal(&self) -> Option<Deadline> {
        self.0.values().map(|(_, renewal)| *renewal).reduce(Deadline::earlier)
    }
}

pub(crate) async fn request(
    cluster: &Cluster,
    pod: &Pod,
    account: &str,
    projection: &ServiceAccountTokenProjection,
) -> Result<(String, Deadline), Error> {
    let asked = projection.expiration_seconds.unwrap_or(3600);
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {
            "audiences": projection.audience.iter().filter(|audience| !audience.is_empty()).collect::<Vec<_>>(),
            "expirationSeconds": asked,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()},
        },
    });
    let key = Key::new(pod.namespace(), account);
    let reply = cluster.api::<ServiceAccount>().create_subresource(&key, "token", &body).await?;
    let status = reply.decode::<TokenRequest>()?.status;
    let status = status.ok_or_else(|| Error::Json(serde::de::Error::missing_field("status")))?;
    let granted = status.expiration_timestamp.0.as_second() - Timestamp::now().as_second();
    Ok((status.token, Deadline::after(renewal_after(asked, granted))))
}

fn renewal_after(asked: i64, granted: i64) -> Duration {
    Duration::from_secs((granted.min(asked) / 5 * 4).clamp(10, DAY_SECONDS).unsigned_abs())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_is_renewed_well_before_the_shorter_of_its_lives_ends() {
        for (asked, granted, expected) in
            [(600, 600, 480), (3607, 1 << 25, 2884), (7200, 1000, 800), (1 << 25, 1 << 25, 86_400), (600, -5, 10)]
        {
            assert_eq!(super::renewal_after(asked, granted).as_secs(), expected);
        }
    }
}
