//! A DeploymentConfig's `instantiate`, `rollback` and `log`.

pub(crate) mod log;
mod story;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::requests::{self, Refusal};
use evenkeel_kinds::openshift::image::{STREAMS, stream};
use http::StatusCode;
use serde_json::Value;

use crate::call::Call;
use crate::failure::{Failure, Subject};
use crate::http::{Body, Response};
use crate::read::View;
use crate::write::{self, Options};

const CONTROLLERS: &str = "replicationcontrollers";

pub(crate) async fn instantiate(call: &Call, body: Body) -> Result<Response, Failure> {
    let (view, (request, options)) = (View::negotiate(call, call.resource.clone())?, read(call, body).await?);
    let image_of = |namespace: &str, name: &str| {
        let (name, tag) = name.split_once(':')?;
        stream::resolve(&call.server.object(STREAMS, namespace, name).ok()??, tag)
    };
    let change =
        |old: &Value| requests::instantiate(old, &request, image_of).map_err(|why| refuse(call, "roll out", &why));
    view.respond_with_object(StatusCode::CREATED, write::revise(call, &options, change).await?.into_object()?)
}

/// Stores nothing: the client does that with the answer.
pub(crate) async fn rollback(call: &Call, body: Body) -> Result<Response, Failure> {
    let (view, (request, _)) = (View::negotiate(call, call.resource.clone())?, read(call, body).await?);
    let (config, refused) = (call.object().await?, |why| refuse(call, "roll back", &why));
    let target = controller(call, &requests::rollback_target(&config, &request).map_err(refused)?)?;
    let mut earlier = requests::roll_back(&config, &request, &target).map_err(refused)?;
    call.resource.normalize(&mut earlier).map_err(Failure::bad_request)?;
    view.respond_with_object(StatusCode::CREATED, earlier)
}

async fn read(call: &Call, body: Body) -> Result<(Value, Options), Failure> {
    let (request, options) = super::read_request(call, body).await?;
    match request["name"].text() {
        name if name == call.name => Ok((request, options)),
        name => Err(Failure::BadRequest(format!("the request is for {name:?}, but the URL for {:?}", call.name))),
    }
}

fn refuse(call: &Call, deed: &str, why: &Refusal) -> Failure {
    Failure::BadRequest(format!("cannot {deed} {:?}: {why}", call.name))
}

fn controller(call: &Call, name: &str) -> Result<Value, Failure> {
    let found = call.server.object(CONTROLLERS, &call.namespace, name)?;
    found.ok_or_else(|| Failure::NotFound(Subject::core(CONTROLLERS, name)))
}
