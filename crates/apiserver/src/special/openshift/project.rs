//! Writing a Project. Its namespace is what is written, so that every rule and webhook for namespaces has its say.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::project::{self, EDITABLE};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use serde_json::Value;

use crate::access::Verb;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, boxed, respond};
use crate::read::View;
use crate::write::{self, DeleteOptions, Edit, Options, read_object};

pub(super) async fn write(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let resource = call.server.catalog.collection(&call.resource.collection).ok_or(Failure::NoSuchPath)?;
    let mut inner = Call { resource, ..call.clone() };
    let (code, namespace) = match verb {
        Verb::Delete => {
            write::delete_one(&inner, &DeleteOptions::read(call, body).await?, &call.name).await?;
            let mut status = failure::success();
            status.set("details", call.subject(&call.name).details());
            return Ok(respond::json(StatusCode::OK, &status));
        }
        Verb::Create => {
            let project = read_object(call, &Options::of(call, "CreateOptions")?, &call.resource, body).await?;
            inner.headers.insert(CONTENT_TYPE, HeaderValue::from_static(respond::JSON));
            let namespace = boxed(Full::from(retyped(project, &inner.resource).to_string()));
            (StatusCode::CREATED, write::create_one(&inner, namespace).await?)
        }
        _ => {
            let edit = Edit::read(call, &call.resource, verb, body).await?;
            let revised = write::revise(&inner, &edit.options, |namespace| edited(call, &edit, namespace));
            (StatusCode::OK, revised.await?)
        }
    };
    view.respond_with_object(code, retyped(namespace.into_object()?, &call.resource))
}

/// Only the editable annotations are taken over, so nothing else can slip through, not even the record of who owns
/// which field, by which an administrator's next apply would remove a label.
fn edited(call: &Call, edit: &Edit<'_>, namespace: &Value) -> Result<Value, Failure> {
    let old = retyped(namespace.clone(), &call.resource);
    let (new, mut namespace) = (edit.result(Some(&old))?, namespace.clone());
    call.refuse(&call.resource, &call.name, project::check_change(&new, &old))?;
    let metadata = &mut namespace["metadata"];
    ["resourceVersion", "uid"].iter().for_each(|field| metadata.copy_from(&new["metadata"], field));
    EDITABLE.iter().for_each(|key| metadata["annotations"].copy_from(&new["metadata"]["annotations"], key));
    Ok(namespace)
}

/// The two kinds have the same fields.
pub(super) fn retyped(mut object: Value, kind: &Resource) -> Value {
    object.set("apiVersion", kind.api_version.as_str());
    object.set("kind", kind.kind.as_str());
    object
}
