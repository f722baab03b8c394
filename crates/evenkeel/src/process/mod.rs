//! The supervisor's three children: what each is given, and how each begins.

mod catalog;
mod console;
mod control;
mod edge;
mod guest;
mod health;
mod leaders;
mod machine;
mod registry;
mod runner;
mod sockets;

use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::Result;
use evenkeel_supervisor::{Handover, Link, Order, Process, raise_file_limit};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::Interest;
use tokio::sync::watch;

pub(crate) use self::sockets::Sockets;
use crate::data_dir::DataDir;
use crate::one_line;
use crate::parts::Part;
use crate::pki::{NodeKeys, Pki};
use crate::plan::Plan;
use crate::storage::Storage;

pub(crate) const CONTROL: &str = "control";
pub(crate) const MACHINE: &str = "machine";

const API: &str = "api";
const NODE: &str = "node";
const HTTP: &str = "http";
const HTTPS: &str = "https";
const DNS_UDP: &str = "dns-udp";
const DNS_TCP: &str = "dns-tcp";

const TUNABLES: &str = "GLIBC_TUNABLES";

/// User and group ids from a range that neither distributions nor systemd give out, so no account is needed.
const CONTROL_ID: u32 = 65520;
const EDGE_ID: u32 = 65521;

/// During an upgrade the supervisor is of another version than its children. So these may gain only fields that have a default.
#[derive(Serialize, Deserialize)]
struct Orders {
    plan: Plan,
    role: Role,
}

#[derive(Serialize, Deserialize)]
enum Role {
    Control(Box<control::Orders>),
    Machine(machine::Orders),
    Edge(edge::Orders),
}

/// What the supervisor must keep for the next start, or act on.
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    StoreKeys(evenkeel_store::Keys),
    Servers(Vec<std::net::SocketAddr>),
    Upgrade(Box<evenkeel_upgrade::state::Order>),
    /// A release has been.
    Imported,
}

/// The name and the orders of each process that the plan needs, in the order in which they start.
pub(crate) fn orders(
    dir: &DataDir,
    plan: &Plan,
    server: Option<(&Pki, &Storage)>,
    keys: &NodeKeys,
) -> Result<Vec<(&'static str, Value)>> {
    roles(dir, plan, server, keys)?
        .into_iter()
        .map(|role| Ok((role.name(), serde_json::to_value(Orders { plan: plan.clone(), role })?)))
        .collect()
}

fn roles(dir: &DataDir, plan: &Plan, server: Option<(&Pki, &Storage)>, keys: &NodeKeys) -> Result<Vec<Role>> {
    let control = server.map(|(pki, storage)| control::Orders::new(dir, plan, pki, storage)).transpose()?;
    let may_move = server.is_none_or(|(_, storage)| storage.etcd.is_some());
    let others = [Role::Machine(machine::Orders::new(dir, keys, may_move)), Role::Edge(edge::Orders::new(dir, keys))];
    Ok(control
        .map(|it| Role::Control(Box::new(it)))
        .into_iter()
        .chain(others)
        .filter(|role| role.chosen().iter().any(|part| plan.has(*part)))
        .collect())
}

pub(crate) fn all(
    dir: &DataDir,
    plan: &Plan,
    server: Option<(&Pki, &Storage)>,
    keys: &NodeKeys,
    mut sockets: Sockets,
) -> Result<Vec<Process>> {
    let process = |role: Role| {
        let (name, logs) = (role.name(), role.parts().to_vec());
        let parts = role.chosen().iter().filter(|part| plan.has(**part)).map(Part::to_string).collect();
        let allocator = role.allocator();
        let command = Arc::new(move |program: &Path| {
            let mut command = Command::new(program);
            command.arg0("evenkeel").args(["process", name]).env(TUNABLES, &allocator);
            command.env_remove(crate::join::TOKEN_VARIABLE);
            command
        });
        let sockets = role.sockets().iter().filter_map(|name| sockets.0.remove_entry(*name)).collect();
        let orders = serde_json::to_value(Orders { plan: plan.clone(), role })?;
        Ok(Process {
            name: name.into(),
            parts,
            logs,
            program: crate::upgrade::OWN_PROGRAM.into(),
            command,
            orders,
            sockets,
        })
    };
    roles(dir, plan, server, keys)?.into_iter().map(process).collect()
}

impl Role {
    fn name(&self) -> &'static str {
        match self {
            Self::Control(_) => CONTROL,
            Self::Machine(_) => MACHINE,
            Self::Edge(_) => "edge",
        }
    }

    /// The parts of which a plan must have one, for it to run.
    fn chosen(&self) -> &'static [Part] {
        match self {
            Self::Control(_) => &crate::parts::CONTROL,
            Self::Machine(_) => &[Part::Node, Part::Network],
            Self::Edge(_) => &[Part::Network, Part::Router],
        }
    }

    fn sockets(&self) -> &'static [&'static str] {
        match self {
            Self::Control(_) => &[API],
            Self::Machine(_) => &[NODE],
            Self::Edge(_) => &[DNS_UDP, DNS_TCP, HTTP, HTTPS],
        }
    }

    /// All that it can have a log and a ClusterOperator for, the main one first.
    fn parts(&self) -> &'static [&'static str] {
        use evenkeel_evidence::health::*;
        match self {
            Self::Control(_) => &[API, CONTROLLERS, SCHEDULER, REGISTRY, CATALOG, TEMPLATE_BROKER, CONSOLE],
            Self::Machine(_) => &[NODE, NETWORK, CONNECTIVITY],
            Self::Edge(_) => &[DNS, ROUTER],
        }
    }

    /// By default glibc keeps up to eight heaps a core, and each holds on to freed memory. So does each thread's cache,
    /// which fills slowly and is never trimmed: only the processes that serve many requests are worth that.
    fn allocator(&self) -> String {
        let (heaps, caches) = match self {
            Self::Control(_) => (cores().min(4), ""),
            Self::Machine(_) => (1, ":glibc.malloc.tcache_count=0"),
            Self::Edge(_) => (edge::workers(), ""),
        };
        // The operator's own come last, and so they win.
        let operators = std::env::var(TUNABLES).map(|theirs| format!(":{theirs}")).unwrap_or_default();
        format!("glibc.malloc.arena_max={heaps}{caches}{operators}")
    }
}

/// Runs `look` with any new orders, and at each heartbeat, and sends the supervisor the note that it returns. Returns the
/// supervisor's latest notice, or null.
fn follow_orders(
    link: &Arc<Link>,
    mut look: impl FnMut(Option<Role>) -> Result<Option<Note>> + Send + 'static,
) -> Result<watch::Receiver<Value>> {
    let (notices, latest) = watch::channel(link.first_notice().cloned().unwrap_or_default());
    // Only to learn when the link is readable.
    let (link, bell) = (link.clone(), UnixDatagram::from(link.as_fd().try_clone_to_owned()?));
    let bell = bell.set_nonblocking(true).and_then(|()| tokio::net::UnixDatagram::from_std(bell))?;
    tokio::spawn(async move {
        loop {
            let order =
                tokio::time::timeout(Link::HEARTBEAT, bell.async_io(Interest::READABLE, || link.order::<Orders>()))
                    .await;
            let role = match order {
                Ok(Ok(Order::New(orders))) => Some(orders.role),
                Ok(Ok(Order::Notice(notice))) => notices.send(notice).ok().and(None),
                Ok(Err(error)) => {
                    tracing::warn!("cannot understand the supervisor: {error}");
                    tokio::time::sleep(Link::HEARTBEAT).await;
                    None
                }
                Ok(Ok(Order::Turn)) | Err(_) => None,
            };
            match look(role) {
                Ok(note) => note.into_iter().for_each(|note| link.note(serde_json::json!(note))),
                Err(error) => link.failed(format!("its new orders can't be followed: {}", one_line(&error))),
            }
        }
    });
    Ok(latest)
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
            Role::Control(orders) => control::run(&link, &plan, *orders, sockets),
            Role::Machine(orders) => machine::run(&link, &plan, &orders, sockets),
            Role::Edge(orders) => edge::run(&link, &plan, &orders, sockets),
        }
    };
    let outcome = serve().inspect_err(|error| link.failed(one_line(error)));
    // Dropping the link would tell the supervisor that we are gone before we are, and hide our exit status.
    std::mem::forget(link);
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
