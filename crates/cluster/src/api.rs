//! Requests for one kind. Nothing here is generic over the kind, so a new kind adds no code.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Cluster, Error, Key, Kind, Metadata};

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
const PAGE_SIZE: &str = "500";
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Calls the API for one kind. Every call has a time limit, and none is retried.
#[derive(Clone)]
pub struct Api {
    cluster: Cluster,
    kind: Kind,
    metadata_only: bool,
    /// What lists and watches ask for with `view=`, unless it is empty.
    view: &'static str,
    impersonation: Option<Arc<HeaderMap>>,
}

/// The body of a successful answer.
pub struct Reply(String);

impl Reply {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(serde_json::from_str(&self.0)?)
    }

    pub fn metadata(&self) -> Result<ObjectMeta, Error> {
        Ok(self.decode::<Metadata>()?.metadata)
    }
}

/// One page of a list, with its items still encoded.
#[derive(Deserialize)]
pub struct Page {
    #[serde(default)]
    pub metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

impl Page {
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.items.iter().flatten().map(|item| item.get())
    }

    /// What to pass to [`Api::list`] for the next page, if there is one.
    pub fn next(&self) -> Option<&str> {
        self.metadata.continue_.as_deref().filter(|token| !token.is_empty())
    }
}

impl Api {
    pub(crate) fn new(cluster: Cluster, kind: Kind) -> Self {
        Self { cluster, kind, metadata_only: false, view: "", impersonation: None }
    }

    pub(crate) fn viewing(self, view: &'static str) -> Self {
        Self { view, ..self }
    }

    /// Makes reads ask for metadata alone.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Makes every call with the rights of `user`, and no others.
    pub fn acting_as(self, user: &UserInfo) -> Result<Self, Error> {
        let mut parts = vec![("user".to_owned(), user.username.as_deref().unwrap_or_default())];
        parts.extend(user.uid.iter().map(|uid| ("uid".to_owned(), uid.as_str())));
        parts.extend(user.groups.iter().flatten().map(|group| ("group".to_owned(), group.as_str())));
        for (key, values) in user.extra.iter().flatten() {
            let part = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
            parts.extend(values.iter().map(|value| (part.clone(), value.as_str())));
        }
        let mut headers = HeaderMap::new();
        for (part, value) in parts {
            let name = HeaderName::try_from(format!("impersonate-{part}")).map_err(http::Error::from)?;
            let value = HeaderValue::from_bytes(value.as_bytes()).map_err(http::Error::from)?;
            headers.try_append(name, value).map_err(http::Error::from)?;
        }
        Ok(Self { impersonation: Some(Arc::new(headers)), ..self })
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Reads the live object, or `None` if there is none.
    pub async fn get(&self, key: &Key) -> Result<Option<Reply>, Error> {
        let request = http::Request::get(self.path(key, "")).header(ACCEPT, self.accept(METADATA)).body(Vec::new())?;
        match self.send(request).await {
            Ok(body) => Ok(Some(Reply(body))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads a subresource, such as `scale`.
    pub async fn get_subresource(&self, key: &Key, subresource: &str) -> Result<Reply, Error> {
        let request = http::Request::get(self.path(key, subresource)).header(ACCEPT, JSON).body(Vec::new())?;
        Ok(Reply(self.send(request).await?))
    }

    /// Reads a page of live objects. An empty `namespace`, `fields` or `page` means all, all and the first.
    pub async fn list(&self, namespace: &str, fields: &str, page: &str) -> Result<Page, Error> {
        let query = [("limit", PAGE_SIZE), ("fieldSelector", fields), ("continue", page)];
        let request = self.read_request(namespace, &query, METADATA_LIST)?;
        Reply(self.send(request).await?).decode()
    }

    pub async fn create(&self, namespace: &str, object: &Value) -> Result<Reply, Error> {
        self.write(Method::POST, self.collection(namespace), JSON, object).await
    }

    /// Posts to a subresource, such as `binding` or `token`.
    pub async fn create_subresource(&self, key: &Key, subresource: &str, body: &Value) -> Result<Reply, Error> {
        self.write(Method::POST, self.path(key, subresource), JSON, body).await
    }

    /// Replaces the object, or its `subresource` if that isn't empty.
    pub async fn replace(&self, key: &Key, subresource: &str, object: &Value) -> Result<Reply, Error> {
        self.write(Method::PUT, self.path(key, subresource), JSON, object).await
    }

    /// A JSON merge patch: lists are replaced whole, and `null` removes. Include `metadata.resourceVersion` to make it
    /// conditional.
    pub async fn merge(&self, key: &Key, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, self.path(key, ""), MERGE, patch).await
    }

    /// A strategic merge patch, which can change one item of a list whatever has become of the others.
    pub async fn patch(&self, key: &Key, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, self.path(key, ""), STRATEGIC, patch).await
    }

    /// A JSON merge patch of the `status` subresource.
    pub async fn merge_status(&self, key: &Key, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, self.path(key, "status"), MERGE, patch).await
    }

    /// A strategic merge patch of the `status` subresource: conditions of other types are kept.
    pub async fn patch_status(&self, key: &Key, patch: &Value) -> Result<Reply, Error> {
        self.write(Method::PATCH, self.path(key, "status"), STRATEGIC, patch).await
    }

    /// Deletes the object that `meta` describes, and never a later one of the same name. `options` is an object of
    /// further `DeleteOptions`. One that is already gone is no error; one that was replaced is a conflict.
    pub async fn delete(&self, meta: &ObjectMeta, options: Value) -> Result<(), Error> {
        let mut body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": meta.uid}});
        if let (Value::Object(body), Value::Object(options)) = (&mut body, options) {
            body.extend(options);
        }
        match self.write(Method::DELETE, self.path(&Key::of(meta), ""), JSON, &body).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn watch_request(&self, query: &[(&str, &str)]) -> Result<http::Request<Vec<u8>>, Error> {
        self.read_request("", query, METADATA)
    }

    pub(crate) fn client(&self) -> &kube::Client {
        self.cluster.client()
    }

    async fn send(&self, mut request: http::Request<Vec<u8>>) -> Result<String, Error> {
        request.headers_mut().extend(self.impersonation.as_deref().cloned().unwrap_or_default());
        self.cluster.send(request).await
    }

    async fn write(&self, method: Method, path: String, content_type: &str, body: &Value) -> Result<Reply, Error> {
        let request = http::Request::builder().method(method).uri(path);
        let request =
            request.header(CONTENT_TYPE, content_type).header(ACCEPT, JSON).body(serde_json::to_vec(body)?)?;
        let reply = Reply(self.send(request).await?);
        if let Ok(written) = reply.decode::<Written>()
            && written.kind == self.kind.kind
            && let Ok(revision) = written.metadata.resource_version.parse()
        {
            self.cluster.wrote(&self.kind, revision);
        }
        Ok(reply)
    }

    fn read_request(
        &self,
        namespace: &str,
        query: &[(&str, &str)],
        as_metadata: &'static str,
    ) -> Result<http::Request<Vec<u8>>, Error> {
        // The right to read within one namespace holds only if the path names it.
        let mut fields = query.iter().filter(|(key, _)| *key == "fieldSelector").flat_map(|(_, it)| it.split(','));
        let selected = fields.find_map(|field| field.strip_prefix("metadata.namespace="));
        let namespace = selected.filter(|_| namespace.is_empty()).unwrap_or(namespace);
        let query = query.iter().copied().chain([("view", self.view)]).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = http::Request::get(format!("{}?{query}", self.collection(namespace)));
        Ok(request.header(ACCEPT, self.accept(as_metadata)).body(Vec::new())?)
    }

    fn accept(&self, as_metadata: &'static str) -> &'static str {
        if self.metadata_only { as_metadata } else { JSON }
    }

    fn collection(&self, namespace: &str) -> String {
        let Kind { api_version, plural, namespaced, .. } = &self.kind;
        let root = if self.kind.group().is_empty() { "api" } else { "apis" };
        if *namespaced && !namespace.is_empty() {
            format!("/{root}/{api_version}/namespaces/{}/{plural}", utf8_percent_encode(namespace, SEGMENT))
        } else {
            format!("/{root}/{api_version}/{plural}")
        }
    }

    fn path(&self, key: &Key, subresource: &str) -> String {
        let slash = if subresource.is_empty() { "" } else { "/" };
        format!("{}/{}{slash}{subresource}", self.collection(&key.namespace), utf8_percent_encode(&key.name, SEGMENT))
    }
}

#[derive(Deserialize)]
struct Written {
    kind: String,
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    pub(crate) resource_version: String,
}

/// Text as one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, SEGMENT).to_string()
}
