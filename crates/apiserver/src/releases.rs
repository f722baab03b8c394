//! Passing a release from the machine that has it to one that needs it. The receiver checks its signature.

use http::Request;

use crate::failure::Failure;
use crate::http::{Response, relay};
use crate::server::Server;
use crate::special::node;

/// Is followed by `NODE/DIGEST/FILE`.
pub const PATH: &str = "/evenkeel/v1/releases/";

pub(crate) async fn answer(server: &Server, rest: &str) -> Result<Response, Failure> {
    let (name, file) = rest.split_once('/').ok_or(Failure::NoSuchPath)?;
    Ok(relay::answer(server, None, node::ask(server, name, Request::get(format!("/releases/{file}"))).await?))
}
