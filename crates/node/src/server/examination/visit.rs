//! One request through the router, as a browser would make it.

use std::net::SocketAddrV4;

use evenkeel_evidence::examination::{DIAL_PATIENCE, Failure, Visit};
use http::{Request, header};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::container::http::{exchange, secure};

const ROUTER_ERROR: &str = "evenkeel-error";

/// An application that is slow to answer leaves the visit without a status.
pub(super) async fn visit(router: SocketAddrV4, host: &str, is_secure: bool, path: &str) -> Visit {
    let mut visit = Visit::default();
    let outcome = timeout(DIAL_PATIENCE, attempt(router, host, is_secure, path, &mut visit)).await;
    Visit { failure: outcome.ok().and_then(Result::err), ..visit }
}

async fn attempt(
    router: SocketAddrV4,
    host: &str,
    is_secure: bool,
    path: &str,
    visit: &mut Visit,
) -> Result<(), Failure> {
    let request = Request::get(path).header(header::HOST, host).header(header::USER_AGENT, "evenkeel-why");
    let request = request.header(header::CONNECTION, "close").body(String::new());
    let (request, stream) =
        (request.map_err(|error| Failure::Other(error.to_string()))?, TcpStream::connect(router).await?);
    let answer = if is_secure {
        let stream = secure(host, stream).await.map_err(|error| Failure::Tls(error.to_string()))?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        visit.expiry = shown.and_then(|certificate| evenkeel_pki::brought::expiry(certificate));
        exchange(stream, request).await
    } else {
        exchange(stream, request).await
    };
    let answer = answer.map_err(|error| Failure::Other(error.to_string()))?;
    visit.status = Some(answer.status.as_u16());
    visit.router_error = answer.headers.get(ROUTER_ERROR).and_then(|code| code.to_str().ok()).map(String::from);
    Ok(())
}
