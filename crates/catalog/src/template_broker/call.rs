//! Reading a call, and finding who answers it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evenkeel_cluster::Cluster;
use evenkeel_kinds::json::Json;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::fault::Fault;
use super::guard::Originator;
use super::{Answer, BASE, bindings, instances, offers};
use crate::protocol::{IDENTITY_HEADER, PLATFORM, VERSION_HEADER};

const OLDEST_MINOR: u32 = 7;

pub(super) struct Call<'c> {
    pub(super) cluster: &'c Cluster,
    request: &'c Request<Bytes>,
}

pub(super) async fn answer(cluster: &Cluster, request: Request<Bytes>) -> Answer {
    let call = Call { cluster, request: &request };
    let below = request.uri().path().strip_prefix(BASE).and_then(|it| it.strip_prefix("/v2/"));
    let steps: Vec<_> = below.ok_or(Fault::Unknown("path"))?.split('/').collect();
    let minor = call.header(VERSION_HEADER).strip_prefix("2.").and_then(|it| it.parse::<u32>().ok());
    minor.filter(|minor| *minor >= OLDEST_MINOR).ok_or(Fault::Version)?;
    match (request.method().as_str(), &steps[..]) {
        ("GET", ["catalog"]) => Ok((StatusCode::OK, offers::catalog(cluster).await?)),
        ("PUT", ["service_instances", instance]) => instances::provision(&call, &id(instance)?).await,
        ("PATCH", ["service_instances", _]) => Err(Fault::NoUpdates),
        ("DELETE", ["service_instances", instance]) => instances::deprovision(&call, &known_id(instance)).await,
        ("GET", ["service_instances", instance, "last_operation"]) => instances::poll(&call, &known_id(instance)).await,
        ("PUT", ["service_instances", instance, "service_bindings", binding]) => {
            bindings::bind(&call, &id(instance)?, &id(binding)?).await
        }
        ("DELETE", ["service_instances", instance, "service_bindings", binding]) => {
            bindings::unbind(&call, &known_id(instance), &known_id(binding)).await
        }
        (_, ["catalog"] | ["service_instances", _] | ["service_instances", _, "last_operation"]) => Err(Fault::Method),
        (_, ["service_instances", _, "service_bindings", _]) => Err(Fault::Method),
        _ => Err(Fault::Unknown("path")),
    }
}

/// It becomes the name of objects.
fn id(text: &str) -> Result<String, Fault> {
    let parsed = text.parse::<uuid::fmt::Hyphenated>();
    parsed
        .map(|it| it.to_string())
        .map_err(|_| Fault::Malformed("the ID of an instance or a binding must be a UUID".into()))
}

/// Nothing can have been made under a malformed ID, and a caller who cleans up must be able to learn that.
fn known_id(text: &str) -> String {
    id(text).unwrap_or_else(|_| "unknown".into())
}

impl Call<'_> {
    fn header(&self, name: &str) -> &str {
        self.request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn query(&self, name: &str) -> String {
        let mut pairs = form_urlencoded::parse(self.request.uri().query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).unwrap_or_default().1.into()
    }

    pub(super) fn require_async(&self) -> Result<(), Fault> {
        if self.query("accepts_incomplete").eq_ignore_ascii_case("true") { Ok(()) } else { Err(Fault::AsyncRequired) }
    }

    /// An object, with a service's and a plan's IDs.
    pub(super) fn body(&self) -> Result<Value, Fault> {
        let media_type = self.header(CONTENT_TYPE.as_str()).split(';').next().unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            return Err(Fault::NotJson);
        }
        let body = serde_json::from_slice::<Value>(self.request.body());
        let body = body.map_err(|cause| Fault::Malformed(format!("the body isn't JSON: {cause}")))?;
        match ["service_id", "plan_id"].into_iter().find(|field| body[field].text().is_empty()) {
            Some(field) => Err(Fault::Malformed(format!("{field} is required"))),
            None => Ok(body),
        }
    }

    pub(super) fn originator(&self) -> Result<Originator<'_>, Fault> {
        let encoded = self.header(IDENTITY_HEADER).split_once(' ').filter(|(scheme, _)| *scheme == PLATFORM);
        let user = encoded.and_then(|it| serde_json::from_slice::<UserInfo>(&STANDARD.decode(it.1.trim()).ok()?).ok());
        // Acting as nobody would be acting as the broker itself.
        let mut user =
            user.filter(|it| it.username.as_ref().is_some_and(|name| !name.trim().is_empty())).ok_or_else(|| {
                Fault::Malformed(format!(
                    "X-Broker-API-Originating-Identity must name a user, in the scheme {PLATFORM}"
                ))
            })?;
        user.uid.take_if(|uid| uid.is_empty());
        Ok(Originator { cluster: self.cluster, user })
    }
}
