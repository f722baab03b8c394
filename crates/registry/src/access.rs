//! Who is asking, and whether they may. The API server decides both, at each request.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::{Cluster, Key};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::GROUP;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::{Value, json};

use crate::fault::Fault;

/// The token that a client without credentials is given.
const NOBODY: &str = "anonymous";

#[derive(Clone, Copy)]
pub(crate) enum Right {
    Pull,
    Push,
    CreateStream,
    ListAll,
}

pub(crate) struct Caller {
    pub(crate) token: String,
    /// A `UserInfo`.
    user: Value,
}

impl Caller {
    /// Credentials that are wrong are refused. Only a request without any is anonymous.
    pub(crate) async fn of(cluster: &Cluster, headers: &HeaderMap) -> Result<Self, Fault> {
        let given = headers.get(AUTHORIZATION).map(|it| it.to_str().ok().and_then(token).ok_or(Fault::Unauthorized));
        let token = given.transpose()?.unwrap_or_else(|| NOBODY.into());
        if token == NOBODY {
            return Ok(Self {
                token,
                user: json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}),
            });
        }
        let review = cluster.api::<TokenReview>().create("", &json!({"spec": {"token": token}})).await?;
        let mut status = review.decode::<Value>()?.unset("status");
        if status["authenticated"] == true {
            Ok(Self { token, user: status.unset("user") })
        } else {
            Err(Fault::Unauthorized)
        }
    }

    pub(crate) async fn require(&self, cluster: &Cluster, right: Right, stream: &Key) -> Result<(), Fault> {
        let (verb, subresource, action) = match right {
            Right::Pull => ("get", "layers", format!("pull from {stream}")),
            Right::Push => ("update", "layers", format!("push to {stream}")),
            Right::CreateStream => ("create", "", format!("create the image stream {stream}")),
            Right::ListAll => ("list", "", "list the image streams of all projects".into()),
        };
        let asked = json!({
            "verb": verb, "group": GROUP, "resource": "imagestreams", "subresource": subresource,
            "namespace": stream.namespace, "name": stream.name,
        });
        let mut spec = json!({"user": self.user["username"], "resourceAttributes": asked});
        ["uid", "groups", "extra"].iter().for_each(|field| spec.copy_from(&self.user, field));
        let review = cluster.api::<SubjectAccessReview>().create("", &json!({"spec": spec})).await?;
        match review.decode::<Value>()?["status"]["allowed"] == true {
            true => Ok(()),
            false if self.token == NOBODY => Err(Fault::Unauthorized),
            false => Err(Fault::Denied { user: self.user["username"].text().into(), action }),
        }
    }
}

/// A bearer's token, or else the password. A user's name may have colons, and no token has one.
fn token(header: &str) -> Option<String> {
    let token = match header.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => token.trim().to_owned(),
        (scheme, encoded) if scheme.eq_ignore_ascii_case("basic") => {
            String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?.rsplit_once(':')?.1.to_owned()
        }
        _ => return None,
    };
    Some(if token.is_empty() { NOBODY.into() } else { token })
}
