//! How a server's guest reaches the same guest of the other servers.

use std::net::SocketAddr;

use super::present;
use crate::http::{BoxError, Request, Response, boxed};
use crate::{ApiServer, outbound};

/// Requests below this go to [`Guest::answer_peer`](crate::Guest::answer_peer).
pub const GUEST_PATH: &str = "/evenkeel/v1/guest";

pub struct Peers(ApiServer);

impl ApiServer {
    pub fn peers(&self) -> Peers {
        Peers(self.clone())
    }
}

impl Peers {
    /// Of the other servers that are present and run the registry.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let others = present(&self.0.0).into_iter().filter(|it| it.has_registry && it.id != self.0.0.config.own.id);
        others.filter_map(|it| it.address).collect()
    }

    /// Whether this server is the registry's endpoint.
    pub fn is_eldest(&self) -> bool {
        present(&self.0.0).iter().find(|it| it.has_registry).is_some_and(|it| it.id == self.0.0.config.own.id)
    }

    /// Completes when a server comes or goes.
    pub fn change(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut servers = self.0.0.servers.changes();
        async move { _ = servers.changed().await }
    }

    /// The request's path is taken as below [`GUEST_PATH`]. The caller bounds the wait.
    pub async fn send(&self, to: SocketAddr, mut request: Request) -> Result<Response, BoxError> {
        *request.uri_mut() = format!("{GUEST_PATH}{}", request.uri()).parse()?;
        Ok(outbound::send_to(to, Some((self.0.0.config.own.tls.clone(), to.ip().into())), request).await?.map(boxed))
    }
}
