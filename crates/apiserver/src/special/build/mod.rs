//! The subresources of BuildConfigs and Builds. All but `log` start a Build.

mod log;
mod upload;
mod webhook;

use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::requests::{self, Refusal};
use evenkeel_kinds::openshift::build::{BUILDS, CONFIGS, NUMBER};
use http::StatusCode;
use http::request::Parts;
use http_body_util::Full;
use serde_json::Value;

pub(crate) use self::upload::UPLOAD_TIME;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response, boxed};
use crate::read::View;
use crate::write::{self, Options};

pub(crate) async fn answer(call: &Call, part: Subresource, parts: Parts, body: Body) -> Result<Response, Failure> {
    let build = match part {
        Subresource::Log => return log::read(call).await,
        Subresource::Webhooks => return webhook::answer(call, &parts, body).await,
        Subresource::InstantiateBinary => upload::instantiate(call, body).await?,
        Subresource::Duplicate => clone(call, &super::read_request(call, body).await?.0).await?,
        _ => instantiate(call, &super::read_request(call, body).await?.0).await?,
    };
    View::negotiate(call, call.about(BUILDS, "")?.resource)?.respond_with_object(StatusCode::CREATED, build)
}

async fn instantiate(call: &Call, request: &Value) -> Result<Value, Failure> {
    start(&call.about(CONFIGS, &call.name)?, |config| requests::instantiate(config, request)).await
}

async fn clone(call: &Call, request: &Value) -> Result<Value, Failure> {
    let earlier = call.object().await?;
    let config = call.about(CONFIGS, earlier["status"]["config"]["name"].text())?;
    match config.find() {
        Some(_) => start(&config, |config| requests::clone(&earlier, Some(config), request)).await,
        None => create(call, &requests::clone(&earlier, None, request).map_err(|why| refuse(call, &why))?).await,
    }
}

/// Creates the next Build of the call's BuildConfig. Creating it is what claims its number, so none is skipped or lost.
async fn start(call: &Call, next: impl Fn(&Value) -> Result<Value, Refusal>) -> Result<Value, Failure> {
    let options = Options::of(call, "CreateOptions")?;
    loop {
        let build = next(&call.object().await?).map_err(|why| refuse(call, &why))?;
        let number: i64 = build["metadata"]["annotations"][NUMBER].text().parse().map_err(Failure::internal)?;
        let created = match create(call, &build).await {
            Err(Failure::AlreadyExists(_)) if !options.dry_run && number < i64::MAX => None,
            created => Some(created?),
        };
        let count = |config: &Value| {
            let mut config = config.clone();
            config["status"].set("lastVersion", number);
            Ok(config)
        };
        write::revise(call, &options, count).await?;
        if let Some(created) = created {
            return Ok(created);
        }
    }
}

async fn create(call: &Call, build: &Value) -> Result<Value, Failure> {
    write::create_one(&call.about(BUILDS, "")?, boxed(Full::from(build.to_string()))).await?.into_object()
}

fn refuse(call: &Call, why: &Refusal) -> Failure {
    match why {
        Refusal::Overtaken(_) => Failure::Conflict(call.subject(&call.name), why.to_string()),
        _ => Failure::BadRequest(format!("cannot start a build from {:?}: {why}", call.name)),
    }
}

/// Such as `New (InvalidImageReference): …`.
fn describe(build: &Value) -> String {
    let [phase, reason, message] = ["phase", "reason", "message"].map(|field| build["status"][field].text());
    if reason.is_empty() { phase.into() } else { format!("{phase} ({reason}): {message}") }
}
