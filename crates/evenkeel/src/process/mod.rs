//! The supervisor's three children: what each is given, and how each begins.

mod control;
mod edge;
mod health;
mod machine;
mod registry;
mod runner;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_supervisor::{Handover, Link, Process, raise_file_limit, sockets};
use serde::{Deserialize, Serialize};

use crate::data_dir::DataDir;
use crate::one_line;
use crate::parts::Part;
use crate::pki::{NodeKeys, Pki};
use crate::plan::Plan;

const API: &str = "api";
const NODE: &str = "node";
const HTTP: &str = "http";
const HTTPS: &str = "https";
const DNS_UDP: &str = "dns-udp";
const DNS_TCP: &str = "dns-tcp";

/// User and group ids from a range that neither distributions nor systemd give out, so no account is needed.
const CONTROL_ID: u32 = 65520;
const EDGE_ID: u32 = 65521;

#[derive(Serialize, Deserialize)]
struct Orders {
    plan: Plan,
    role: Role,
}

#[derive(Serialize, Deserialize)]
enum Role {
    Control(control::Orders),
    Machine(machine::Orders),
    Edge(edge::Orders),
}

/// Listening sockets, by name.
pub(crate) struct Sockets(HashMap<String, OwnedFd>);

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

    fn take<T: From<OwnedFd>>(&mut self, name: &str) -> Result<T> {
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

/// The processes that the plan needs, in the order in which they start. Only a server has a `pki`.
pub(crate) fn all(
    dir: &DataDir,
    plan: &Plan,
    pki: Option<&Pki>,
    keys: &NodeKeys,
    mut sockets: Sockets,
) -> Result<Vec<Process>> {
    let mut processes = Vec::new();
    let mut add = |name: &str, parts: &[Part], wanted: &[&str], role: Role| -> Result<()> {
        let parts: Vec<_> = parts.iter().filter(|part| plan.has(**part)).map(Part::to_string).collect();
        if !parts.is_empty() {
            // Not the binary's path, where a package manager may since have put another version.
            let mut command = Command::new("/proc/self/exe");
            // By default glibc keeps up to eight heaps a core, and each holds on to freed memory.
            command.arg0("evenkeel").args(["process", name]).env("MALLOC_ARENA_MAX", role.heaps().to_string());
            command.env_remove(crate::join::TOKEN_VARIABLE);
            let sockets = wanted.iter().filter_map(|name| sockets.0.remove_entry(*name)).collect();
            let logs = role.parts().to_vec();
            let orders = serde_json::to_value(Orders { plan: plan.clone(), role })?;
            processes.push(Process { name: name.into(), parts, logs, command, orders, sockets });
        }
        Ok(())
    };
    if let Some(pki) = pki {
        let control = Role::Control(control::Orders::new(dir, plan, pki)?);
        add("control", &crate::parts::CONTROL, &[API], control)?;
    }
    add("machine", &[Part::Node, Part::Network], &[NODE], Role::Machine(machine::Orders::new(dir, keys)))?;
    let edge = Role::Edge(edge::Orders::new(dir, keys));
    add("edge", &[Part::Network, Part::Router], &[DNS_UDP, DNS_TCP, HTTP, HTTPS], edge)?;
    Ok(processes)
}

impl Role {
    /// All that it can have a log and a ClusterOperator for, the main one first.
    fn parts(&self) -> &'static [&'static str] {
        use evenkeel_evidence::health::*;
        match self {
            Self::Control(_) => &[API, CONTROLLERS, SCHEDULER, REGISTRY],
            Self::Machine(_) => &[NODE, NETWORK, CONNECTIVITY],
            Self::Edge(_) => &[DNS, ROUTER],
        }
    }

    fn heaps(&self) -> usize {
        match self {
            Self::Control(_) => cores().min(4),
            Self::Machine(_) => 1,
            Self::Edge(_) => edge::workers(),
        }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The `main` of a child. A failure goes to the supervisor, which is the one to print it.
pub(crate) fn run() -> Result<ExitCode> {
    let (link, Handover { orders: Orders { plan, role }, sockets }) = Link::attach()?;
    let (link, sockets) = (Arc::new(link), Sockets(sockets));
    crate::logging::copy_to(link.clone(), role.parts()[0]);
    let serve = || {
        // It would be `exe`.
        nix::sys::prctl::set_name(c"evenkeel")?;
        raise_file_limit()?;
        match role {
            Role::Control(orders) => control::run(&link, &plan, orders, sockets),
            Role::Machine(orders) => machine::run(&link, &plan, &orders, sockets),
            Role::Edge(orders) => edge::run(&link, &plan, &orders, sockets),
        }
    };
    let outcome = serve().inspect_err(|error| link.failed(one_line(error)));
    // Dropping the link would tell the supervisor that we are gone before we are, and hide our exit status.
    std::mem::forget(link);
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
