//! The requests that aren't plain storage of the object that they name.

pub(crate) mod binding;
pub(crate) mod build;
pub(crate) mod component;
pub(crate) mod eviction;
mod follow;
pub(crate) mod node;
pub(crate) mod openshift;
pub(crate) mod proxy;
mod replacement;
pub(crate) mod review;
pub(crate) mod rollout;
pub(crate) mod scale;
pub(crate) mod streams;
pub(crate) mod template;
pub(crate) mod token;
pub(crate) mod usage;

use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::admission;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::Body;
use crate::write::{Options, read_object};

/// The valid body of a create that stores no object of the body's kind.
pub(crate) async fn read_request(call: &Call, body: Body) -> Result<(Value, Options), Failure> {
    let (kind, options) = (call.body_kind(), Options::of(call, "CreateOptions")?);
    let mut request = read_object(call, &options, &kind, body).await?;
    admission::admit_request(call, &mut request).await?;
    call.refuse(&kind, request["metadata"]["name"].text(), kind.validate(&request, None, None))?;
    Ok((request, options))
}
