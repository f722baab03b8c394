//! From a request to the code that answers it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_cluster::Key;
use http::header::{CONTENT_TYPE, HOST, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use crate::access::{Caller, Right};
use crate::fault::Fault;
use crate::storage::Repository;
use crate::target::{Part, TOKEN_PATH, Target};
use crate::{Body, Response, Shared, blobs, lists, manifests, uploads};

pub(crate) const DIGEST: &str = "docker-content-digest";
/// The longest silence from a client that is sending.
const PATIENCE: Duration = Duration::from_secs(60);

/// One authorized request about one repository.
pub(crate) struct Call<'a> {
    pub(crate) shared: &'a Arc<Shared>,
    pub(crate) caller: &'a Caller,
    pub(crate) parts: &'a Parts,
    pub(crate) repository: Repository,
}

pub(crate) async fn answer(shared: Arc<Shared>, request: http::Request<Body>) -> Response {
    let (parts, body) = request.into_parts();
    let mut response = route(&shared, &parts, body).await.unwrap_or_else(|fault| refusal(&fault, &parts));
    let version = HeaderName::from_static("docker-distribution-api-version");
    response.headers_mut().insert(version, HeaderValue::from_static("registry/2.0"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if parts.method == Method::HEAD { response.map(|_| Body::default()) } else { response }
}

async fn route(shared: &Arc<Shared>, parts: &Parts, body: Body) -> Result<Response, Fault> {
    let (target, caller) = (Target::parse(parts.uri.path())?, &Caller::of(&shared.cluster, &parts.headers).await?);
    let reads = matches!(parts.method, Method::GET | Method::HEAD);
    let (key, part) = match target {
        Target::Within(key, part) => (key, part),
        _ if !reads => return Err(Fault::Unsupported("this path takes only GET")),
        // The API's own token serves, so there is nothing to expire or to revoke here.
        Target::Token => return Ok(as_json(&json!({"token": caller.token, "access_token": caller.token}))),
        // Clients learn how to log in from being refused this.
        Target::Ping if !parts.headers.contains_key(http::header::AUTHORIZATION) => return Err(Fault::Unauthorized),
        Target::Ping => return Ok(as_json(&json!({}))),
        Target::Catalog => return lists::catalog(shared, caller, parts).await,
    };
    let pulls = reads && !matches!(part, Part::Upload(_));
    let call = Call::open(shared, caller, parts, key, if pulls { Right::Pull } else { Right::Push }).await?;
    let outcome = match (part, parts.method.as_str()) {
        (Part::Tags, "GET") => lists::tags(&call).await,
        (Part::Manifest(version), "GET" | "HEAD") => manifests::get(&call, &version).await,
        (Part::Manifest(version), "PUT") => manifests::put(&call, &version, body).await,
        (Part::Blob(digest), "GET" | "HEAD") => blobs::get(&call, &digest).await,
        (Part::Uploads, "POST") => uploads::begin(&call, body).await,
        (Part::Upload(id), "GET" | "PATCH" | "PUT" | "DELETE") => uploads::go_on(&call, id, body).await,
        (_, "DELETE") => Err(Fault::Unsupported("delete the tag with `oc tag -d`, and what it held is pruned")),
        _ => Err(Fault::Unsupported("this path doesn't take this method")),
    };
    let mut response = outcome?;
    response.extensions_mut().insert(evenkeel_door::Entitled);
    Ok(response)
}

impl<'a> Call<'a> {
    pub(crate) async fn open(
        shared: &'a Arc<Shared>,
        caller: &'a Caller,
        parts: &'a Parts,
        key: Key,
        right: Right,
    ) -> Result<Self, Fault> {
        caller.require(&shared.cluster, right, &key).await?;
        let project = shared.cluster.api::<Namespace>().metadata_only().get(&Key::global(&key.namespace)).await?;
        let project_uid = project.ok_or(Fault::UnknownName)?.metadata()?.uid.unwrap_or_default();
        Ok(Self { shared, caller, parts, repository: Repository { key, project_uid } })
    }

    pub(crate) async fn stream(&self) -> Result<Option<Value>, Fault> {
        Ok(self.shared.api("ImageStream").get(&self.repository.key).await?.map(|it| it.decode()).transpose()?)
    }

    pub(crate) fn header(&self, name: HeaderName) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }

    /// A path below the repository.
    pub(crate) fn path(&self, rest: impl std::fmt::Display) -> String {
        format!("/v2/{}/{rest}", self.repository.key)
    }
}

pub(crate) fn parameter(parts: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(parts.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Fault> {
    let broken = |why: &dyn std::fmt::Display| Fault::Broken(why.to_string());
    let frame = tokio::time::timeout(PATIENCE, body.frame()).await.map_err(|_| broken(&"the client fell silent"))?;
    Ok(frame.transpose().map_err(|cause| broken(&cause))?.map(|frame| frame.into_data().unwrap_or_default()))
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub(crate) fn as_json(value: &Value) -> Response {
    let mut response = Response::new(whole(value.to_string()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn refusal(fault: &Fault, parts: &Parts) -> Response {
    let (status, code) = fault.classify();
    if status == StatusCode::INTERNAL_SERVER_ERROR {
        tracing::error!("{fault}");
    }
    let mut response = as_json(&json!({"errors": [{"code": code, "message": fault.to_string()}]}));
    *response.status_mut() = status;
    // The token service is named as the client named the registry, since no other name is known to work from there.
    let host = parts.uri.authority().cloned().or_else(|| Authority::try_from(parts.headers.get(HOST)?.as_bytes()).ok());
    let challenge = match host.filter(|_| parts.uri.path() != TOKEN_PATH) {
        Some(host) => format!("Bearer realm=\"https://{host}{TOKEN_PATH}\""),
        None => "Basic realm=\"registry\"".into(),
    };
    if let (StatusCode::UNAUTHORIZED, Ok(challenge)) = (status, challenge.try_into()) {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}
