//! `pods/binding`, and the older `bindings`: how a scheduler assigns a pod to a node.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::core::pod;
use evenkeel_kinds::json::Json;
use http::StatusCode;
use jiff::Timestamp;

use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, respond};
use crate::write;

pub(crate) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let (binding, options) = super::read_request(call, body).await?;
    let (resource, name) =
        (call.server.catalog.collection("pods").ok_or(Failure::NoSuchPath)?, binding["metadata"]["name"].text().into());
    let call = &Call { resource, name, subresource: Some(Subresource::Binding), ..call.clone() };
    let conflict = |why: String| Failure::Conflict(call.subject(&call.name), why);
    let binding = write::revise(call, &options, |old| {
        for field in ["uid", "resourceVersion"] {
            if binding["metadata"].get(field).is_some_and(|wanted| *wanted != old["metadata"][field]) {
                return Err(conflict(format!("the pod's {field} is not the one in the binding")));
            }
        }
        let mut bound = old.clone();
        pod::bind(&mut bound, &binding, Timestamp::now()).map_err(|why| conflict(why.to_string()))?;
        Ok(bound)
    });
    binding.await?;
    let mut status = failure::success();
    status.set("code", StatusCode::CREATED.as_u16());
    Ok(respond::json(StatusCode::CREATED, &status))
}
