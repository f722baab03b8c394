//! Calling the API as a visitor.

use std::convert::Infallible;
use std::net::IpAddr;

use bytes::Bytes;
use evenkeel_cluster::Cluster;
use evenkeel_kinds::json::Json;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::respond::body;
use crate::{Backend, Body, Request, Response};

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE: &str = "application/merge-patch+json";
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub(crate) const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json";
/// The most objects of one kind that a page looks at.
pub(crate) const MOST_ITEMS: usize = 2000;
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct Api {
    backend: Backend,
    authorization: Option<HeaderValue>,
    /// For the audit log.
    peer: Option<IpAddr>,
}

pub(crate) trait Optional<T> {
    /// `None` for what doesn't exist, or is beyond the visitor's rights.
    fn optional(self) -> Result<Option<T>, Fault>;
}

impl<T> Optional<T> for Result<T, Fault> {
    fn optional(self) -> Result<Option<T>, Fault> {
        match self {
            Err(fault) if matches!(fault.status().as_u16(), 403 | 404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl Api {
    pub(crate) fn new(backend: &Backend, head: &http::request::Parts, token: Option<&str>) -> Self {
        let mut authorization = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        authorization.iter_mut().for_each(|it| it.set_sensitive(true));
        Self { backend: backend.clone(), authorization, peer: head.extensions.get().copied() }
    }

    pub(crate) async fn pass(&self, mut request: Request) -> Response {
        request.headers_mut().extend(self.authorization.clone().map(|it| (AUTHORIZATION, it)));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("console"));
        self.peer.map(|peer| request.extensions_mut().insert(peer));
        (self.backend)(request).await
    }

    /// An answer that has succeeded, with its body still to come.
    pub(crate) async fn open(&self, request: http::request::Builder, content: String) -> Result<Response, Fault> {
        let response = self.pass(request.body(body(content))?).await;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(Fault::refusal(status, decode(response).await.unwrap_or_default())),
        }
    }

    pub(crate) async fn get_as(&self, path: &str, accept: &str) -> Result<Value, Fault> {
        decode(self.open(http::Request::get(path).header(ACCEPT, accept), String::new()).await?).await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, Fault> {
        self.get_as(path, JSON).await
    }

    /// The first [`MOST_ITEMS`].
    pub(crate) async fn list(&self, path: &str) -> Result<Vec<Value>, Fault> {
        let path = format!("{path}{}limit={MOST_ITEMS}", if path.contains('?') { '&' } else { '?' });
        Ok(if let Value::Array(items) = self.get(&path).await?.unset("items") { items } else { Vec::new() })
    }

    /// The same, for a page to which none and forbidden are alike.
    pub(crate) async fn visible(&self, path: &str) -> Result<Vec<Value>, Fault> {
        Ok(self.list(path).await.optional()?.unwrap_or_default())
    }

    pub(crate) async fn send(&self, method: Method, path: &str, format: &str, content: &Value) -> Result<Value, Fault> {
        let request =
            http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, format).header(ACCEPT, JSON);
        decode(self.open(request, content.to_string()).await?).await
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Value, Fault> {
        self.send(Method::POST, path, JSON, object).await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Fault> {
        self.send(Method::PATCH, path, MERGE, patch).await
    }

    /// Never a later object of the same name, if `uid` is given.
    pub(crate) async fn delete(&self, path: &str, uid: Option<&str>) -> Result<Value, Fault> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background", "preconditions": {"uid": uid}});
        self.send(Method::DELETE, path, JSON, &options).await
    }

    /// `resource` is as in `deployments.apps` or `pods/exec`.
    pub(crate) async fn may(&self, verb: &str, resource: &str, namespace: &str) -> Result<bool, Fault> {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let action = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let asked = json!({"spec": {"resourceAttributes": action}});
        let review = self.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &asked).await.optional()?;
        Ok(review.is_some_and(|it| it["status"]["allowed"] == true))
    }

    /// For a diagnosis.
    pub(crate) fn cluster(&self) -> Cluster {
        let this = self.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let this = this.clone();
            async move { Ok::<_, Infallible>(this.pass(request.map(|it| it.map_err(Into::into).boxed_unsync())).await) }
        });
        Cluster::new(kube::Client::new(service, "default"))
    }
}

pub(crate) fn read(body: Body, most_bytes: usize) -> BoxFuture<'static, Result<Bytes, Fault>> {
    Limited::new(body, most_bytes).collect().map(|all| Ok(all.map_err(Fault::Unreadable)?.to_bytes())).boxed()
}

pub(crate) async fn decode(response: Response) -> Result<Value, Fault> {
    let bytes = read(response.into_body(), MOST_BYTES).await?;
    // Pages take it for an object, and an aggregated API can answer with anything.
    serde_json::from_slice(&bytes).map(Value::Object).map_err(|cause| Fault::Unreadable(cause.into()))
}
