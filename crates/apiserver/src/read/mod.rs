//! Get, list and watch.

mod filter;
mod list;
pub(crate) mod narrowed;
pub(crate) mod network;
mod view;
mod watch;

use http::StatusCode;

pub(crate) use filter::Filter;
pub(crate) use list::{list, page, respond_with_list};
pub(crate) use view::View;
pub(crate) use watch::watch;

use crate::call::Call;
use crate::failure::Failure;
use crate::http::Response;

pub(crate) async fn get(call: &Call) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    asked_revision(call)?;
    let shown = call.present(vec![call.entry()?]).await?.pop().ok_or(Failure::NoSuchPath)?;
    view.respond_with_entry(StatusCode::OK, &shown)
}

/// The `resourceVersion` parameter, which the store must have reached. 0 means any, and so does its absence.
fn asked_revision(call: &Call) -> Result<Option<u64>, Failure> {
    let current = call.server.store.revision();
    match call.query.number("resourceVersion")? {
        Some(asked) if asked > current => Err(Failure::FutureVersion { asked, current }),
        asked => Ok(asked.filter(|asked| *asked != 0)),
    }
}
