//! The sockets that the supervisor binds, and hands to its children.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use evenkeel_supervisor::sockets;

use super::{API, DNS_TCP, DNS_UDP, HTTP, HTTPS, NODE};
use crate::parts::Part;
use crate::plan::Plan;

/// Listening sockets, by name.
pub(crate) struct Sockets(pub(super) HashMap<String, OwnedFd>);

impl From<HashMap<String, OwnedFd>> for Sockets {
    fn from(all: HashMap<String, OwnedFd>) -> Self {
        Self(all)
    }
}

impl Sockets {
    /// Where the plan asks for any free port, it is told which one that is.
    pub(crate) fn bind(plan: &mut Plan) -> Result<Self> {
        let mut all = HashMap::new();
        let (has_api, has_node) = (plan.has(Part::Api), plan.has(Part::Node));
        let ports = [has_api.then_some((API, &mut plan.api_port)), has_node.then_some((NODE, &mut plan.node_port))];
        for (name, port) in ports.into_iter().flatten() {
            let listener = sockets::listen((plan.bind_address, *port).into())
                .map_err(|error| anyhow::anyhow!("{error}; --{name}-port and --bind-address choose another"))?;
            *port = listener.local_addr()?.port();
            all.insert(name.into(), listener.into());
        }
        match plan.router().map(|ports| reserve_for_router(plan, ports)) {
            Some(Ok(sockets)) => all.extend(sockets),
            Some(Err(error)) if plan.insists_on_router => return Err(error),
            Some(Err(error)) => {
                tracing::warn!("starting without the router, so this node serves no Routes: {error}");
                plan.parts.remove(&Part::Router);
            }
            None => {}
        }
        if plan.has(Part::Network) {
            let (udp, tcp) = sockets::listen_ahead((plan.ranges().dns, 53).into()).map_err(|error| {
                anyhow::anyhow!("{error}; cluster DNS needs it, so bind other DNS servers to their own addresses")
            })?;
            all.extend([(DNS_UDP.into(), udp.into()), (DNS_TCP.into(), tcp.into())]);
        }
        Ok(Self(all))
    }

    pub(super) fn take<T: From<OwnedFd>>(&mut self, name: &str) -> Result<T> {
        self.0.remove(name).map(T::from).with_context(|| format!("the {name} socket was not handed over"))
    }
}

/// The router listens on them only once it has its table.
fn reserve_for_router(plan: &Plan, ports: [u16; 2]) -> Result<Vec<(String, OwnedFd)>> {
    let reserve = |(name, port): (&str, u16)| match sockets::reserve((plan.bind_address, port).into()) {
        Ok(socket) => Ok((name.into(), socket.into())),
        Err(error) => Err(anyhow::anyhow!("{error}; --{name}-port and --bind-address choose another")),
    };
    [HTTP, HTTPS].into_iter().zip(ports).map(reserve).collect()
}
