//! Service account tokens. Each is bound to its account, and may be to one more object: it dies with them.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::User;
use super::user::account_user_name;
use crate::failure::Failure;
use crate::server::Server;

/// Also the audience of tokens that are meant for this server.
pub(crate) const ISSUER: &str = "https://kubernetes.default.svc";

const PRIVATE_CLAIMS: &str = "kubernetes.io";

/// How long a token outlives the deletion time of what it is bound to, and how far clocks may differ.
const LEEWAY: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Signature(#[from] evenkeel_pki::TokenError),
    #[error("the token has expired, or is not valid yet")]
    Time,
    #[error("the token is unknown, or has been ended")]
    Unknown,
    #[error("the token is meant for another audience")]
    Audience,
    #[error("the {0} that the token is bound to no longer exists")]
    Unbound(&'static str),
}

/// What OpenID Connect discovery says of this issuer, so that others can check its tokens.
pub(crate) fn issuer_configuration(server: &Server) -> Value {
    let keys_at = server.config.advertised.map_or(ISSUER.into(), |address| format!("https://{address}"));
    json!({
        "issuer": ISSUER, "jwks_uri": format!("{keys_at}/openid/v1/jwks"), "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256"],
    })
}

/// Signs a token for `account`. `bound` holds further objects, each as its claim's name and its metadata.
pub(crate) fn issue(
    server: &Server,
    account: &Value,
    bound: &[(&str, Value)],
    audiences: &Value,
    expires: Timestamp,
) -> Result<String, Failure> {
    let (namespace, name) = (account["metadata"]["namespace"].text(), account["metadata"]["name"].text());
    let mut private = json!({"namespace": namespace});
    for (claim, metadata) in
        bound.iter().map(|(claim, it)| (*claim, it)).chain([("serviceaccount", &account["metadata"])])
    {
        private.set(claim, json!({"name": metadata["name"], "uid": metadata["uid"]}));
    }
    let now = Timestamp::now().as_second();
    let claims = json!({
        "iss": ISSUER, "sub": account_user_name(namespace, name), "aud": audiences, PRIVATE_CLAIMS: private,
        "iat": now, "nbf": now, "exp": expires.as_second(), "jti": uuid::Uuid::new_v4().to_string(),
    });
    server.config.signing_key.sign(&claims).map_err(Failure::internal)
}

/// A token whose signature is good. Whether it still holds is checked at each use.
pub(crate) struct Token {
    claims: Value,
    user: Arc<User>,
}

impl Token {
    pub(crate) fn verify(server: &Server, text: &str) -> Result<Self, Refusal> {
        let claims = server.config.signing_key.verify(text)?;
        let private = &claims[PRIVATE_CLAIMS];
        let mut user = User::service_account(private["namespace"].text(), private["serviceaccount"]["name"].text());
        user.uid = private["serviceaccount"]["uid"].text().to_owned();
        let mut add =
            |key: &str, value: String| user.extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value]);
        add("credential-id", format!("JTI={}", claims["jti"].text()));
        for (object, field) in [("pod", "name"), ("pod", "uid"), ("node", "name"), ("node", "uid")] {
            if let Some(value) = private[object][field].as_str() {
                add(&format!("{object}-{field}"), value.to_owned());
            }
        }
        Ok(Self { claims, user: Arc::new(user) })
    }

    /// Those of `wanted` that the token is meant for.
    pub(crate) fn audiences<'w>(&self, wanted: &[&'w str]) -> Vec<&'w str> {
        wanted.iter().copied().filter(|wanted| self.claims["aud"].texts().any(|own| own == *wanted)).collect()
    }

    pub(crate) fn user(&self, server: &Server, audiences: &[&str], now: Timestamp) -> Result<Arc<User>, Refusal> {
        // Its `nbf` is only when we made it, and is in the future once the clock has been set back.
        if now.as_second() >= self.claims["exp"].int() {
            return Err(Refusal::Time);
        }
        if self.audiences(audiences).is_empty() {
            return Err(Refusal::Audience);
        }
        let private = &self.claims[PRIVATE_CLAIMS];
        let namespace = private["namespace"].text();
        // A pod's token names its node only for information.
        let node = private["pod"].is_null().then_some(("node", "nodes", ""));
        let namespaced = [("serviceaccount", "serviceaccounts"), ("pod", "pods"), ("secret", "secrets")];
        for (claim, collection, namespace) in
            namespaced.map(|(claim, it)| (claim, it, namespace)).into_iter().chain(node)
        {
            let Some(bound) = private.get(claim) else { continue };
            let alive = server.summary(collection, namespace, bound["name"].text()).is_some_and(|object| {
                bound["uid"] == *object.uid && object.deleted.is_none_or(|deleted| now.duration_since(deleted) < LEEWAY)
            });
            if !alive {
                return Err(Refusal::Unbound(claim));
            }
        }
        Ok(self.user.clone())
    }
}
