//! `processedtemplates`: a template comes back with its parameters filled in.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template;
use http::StatusCode;

use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;

pub(crate) async fn process(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (mut template, _) = super::read_request(call, body).await?;
    let faults = template::process(&mut template).err().unwrap_or_default();
    call.refuse(&call.resource, template["metadata"]["name"].text(), faults)?;
    view.respond_with_object(StatusCode::CREATED, template)
}
