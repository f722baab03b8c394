//! Who may call the broker, and what the user whom they speak for may do.

use evenkeel_cluster::{Api, Cluster, Key, Kind};
use evenkeel_kinds::json::Json;
use http::header::AUTHORIZATION;
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SubjectAccessReview};
use serde_json::{Value, json};

use super::fault::Fault;

/// A caller can name any user, so the right to these paths is as strong as the right to impersonate.
pub(super) async fn check_caller(cluster: &Cluster, head: &http::request::Parts) -> Result<(), Fault> {
    let given = head.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Fault::Anonymous)?.1;
    let review: Value = cluster.api::<TokenReview>().create("", &json!({"spec": {"token": token}})).await?.decode()?;
    if review["status"]["authenticated"] != true {
        return Err(Fault::Anonymous);
    }
    // The role that OpenShift gives to a broker's clients knows no `patch`.
    let (verb, path) = (head.method.as_str().to_lowercase().replace("patch", "update"), head.uri.path());
    let (user, asked) = (&review["status"]["user"], json!({"verb": verb, "path": path}));
    let mut spec = json!({"user": user["username"], "nonResourceAttributes": asked});
    ["uid", "groups", "extra"].iter().for_each(|field| spec.copy_from(user, field));
    require(cluster.api::<SubjectAccessReview>(), spec, user["username"].text(), format!("{verb} {path}")).await
}

async fn require(reviews: Api, spec: Value, user: &str, action: String) -> Result<(), Fault> {
    let review: Value = reviews.create("", &json!({"spec": spec})).await?.decode()?;
    if review["status"]["allowed"] == true { Ok(()) } else { Err(Fault::Forbidden { user: user.into(), action }) }
}

/// The user of a call's originating identity.
pub(super) struct Originator<'c> {
    pub(super) cluster: &'c Cluster,
    pub(super) user: UserInfo,
}

impl Originator<'_> {
    pub(super) fn api(&self, kind: Kind) -> Result<Api, Fault> {
        Ok(self.cluster.api_for(kind).acting_as(&self.user)?)
    }

    pub(super) async fn require(&self, verb: &str, kind: &Kind, Key { namespace, name }: &Key) -> Result<(), Fault> {
        let asked =
            json!({"verb": verb, "group": kind.group(), "resource": kind.plural, "namespace": namespace, "name": name});
        let action = format!("{verb} {} in {namespace}", kind.plural);
        let (reviews, user) = (self.api(Kind::of::<SelfSubjectAccessReview>())?, self.user.username.as_deref());
        require(reviews, json!({"resourceAttributes": asked}), user.unwrap_or_default(), action).await
    }
}
