//! The group `authentication.k8s.io`: questions about who somebody is.

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::{Kind, Rules, Traits};

fn review(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    let traits = Traits { review: true, cluster_scoped: true, ..Traits::default() };
    Kind::new("authentication.k8s.io", &format!("authentication/v1.{name}"), plural, rules).traits(traits)
}

pub(crate) fn kinds() -> Vec<Kind> {
    vec![
        review("SelfSubjectReview", "selfsubjectreviews", SelfSubjectReview),
        review("TokenReview", "tokenreviews", TokenReview),
    ]
}

/// The body of a service account's `token` subresource.
pub(crate) fn token_request() -> Kind {
    review("TokenRequest", "tokenrequests", TokenRequest).traits(Traits { review: true, ..Traits::default() })
}

struct SelfSubjectReview;

impl Rules for SelfSubjectReview {}

struct TokenReview;

impl Rules for TokenReview {}

struct TokenRequest;

impl Rules for TokenRequest {
    fn defaults(&self, request: &mut Value) {
        request["spec"].default_to("expirationSeconds", 3600);
    }

    fn validate(&self, request: &At) {
        request.get("spec.expirationSeconds").within(600..=1 << 32);
    }
}
