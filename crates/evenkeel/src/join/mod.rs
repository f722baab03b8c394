//! `evenkeel join`: check, then ask the server, then supervise.

mod flags;
mod membership;
pub(crate) mod removal;
pub(crate) mod server;

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use evenkeel_supervisor::{Lock, StopSignals, Supervisor, Timing};

use self::flags::Wish;
pub(crate) use self::flags::{Flags, TOKEN_VARIABLE, hide_servers_own};
use self::membership::Invitation;
pub(crate) use self::membership::{Membership, Settings};
use crate::data_dir::{DataDir, Found};
use crate::host::{self, Host};
use crate::options::Options;
use crate::pki::Pki;
use crate::plan::{Fixed, Plan};
use crate::process::{self, Sockets};
use crate::upkeep::{self, Keeping};
use crate::{block_on, one_line, say, up};

/// A node that has certificates holds its start back no longer than this for new ones.
const RENEWAL_TIME: std::time::Duration = std::time::Duration::from_secs(5);

/// A member of a cluster, all set to start.
struct Worker {
    lock: Lock,
    plan: Plan,
    sockets: Sockets,
    membership: Membership,
    /// Whether the server has just answered.
    in_touch: bool,
}

pub(crate) fn run(dir: &DataDir, flags: Flags, file: Options) -> Result<()> {
    let wish = flags.over(file)?;
    if wish.is_server {
        return server::run(dir, wish);
    }
    ensure!(host::is_root(), "a node needs root: use sudo");
    let found = dir.inspect()?;
    ensure!(!Pki::exists(&dir.pki()), "{dir} belongs to a server: choose another --data-dir");
    let lock = (found == Found::Cluster).then(|| Lock::take(dir.path(), up::LOCK_PATIENCE)).transpose()?;
    let (signals, worker) = match (lock, Membership::read(dir)?) {
        (Some(lock), Some(membership)) => (StopSignals::catch()?, resume(dir, &wish, lock, membership)?),
        (lock, _) => enter(dir, &wish, found, lock)?,
    };
    supervise(dir, worker, signals)
}

/// The server is asked for a place last, when nothing here can refuse any more.
fn enter(dir: &DataDir, wish: &Wish, found: Found, lock: Option<Lock>) -> Result<(StopSignals, Worker)> {
    let (url, token) = wish.way_in()?;
    let invitation = block_on(Invitation::fetch(url, token))?;
    let (plan, sockets) = prepare(dir, wish, &invitation.settings, None)?;
    let signals = StopSignals::catch()?;
    let lock = lock.map_or_else(|| up::lock_new(dir), Ok)?;
    let joined = dir.prepare(&plan.fixed).and_then(|()| block_on(invitation.accept(&plan)));
    if joined.is_err()
        && let Err(error) = up::undo(dir, found, false)
    {
        tracing::warn!("cannot undo the start: {}", one_line(&error));
    }
    let membership = joined?;
    membership.write(dir)?;
    Ok((signals, Worker { lock, plan, sockets, membership, in_touch: true }))
}

fn resume(dir: &DataDir, wish: &Wish, lock: Lock, mut membership: Membership) -> Result<Worker> {
    // A service keeps the command that it first joined with, whose token may be long gone.
    if wish.token().ok().flatten().is_some_and(|token| !token.pins(&membership.authority)) {
        bail!(
            "the token is for another cluster than the one that {dir} has joined: `{}` leaves that one",
            up::command("reset --yes", dir)
        );
    }
    let renewed = block_on(renew(&mut membership, wish.url.as_deref(), &upkeep::servers(dir)));
    match &renewed {
        Ok(()) => {
            removal::forget(dir)?;
            // The last certificates still serve for the next start, and a full disk must not prevent this one.
            membership.write(dir).unwrap_or_else(|error| tracing::warn!("{}", one_line(&error)));
        }
        Err(error) if dir.removed().exists() || error.downcast_ref().is_some_and(removal::is_said_by) => {
            return Err(removal::leave(dir));
        }
        Err(error) => {
            tracing::warn!("starting without the server at {}: {}", membership.url, error.root_cause());
        }
    }
    let name = dir.fixed()?.and_then(|fixed| fixed.node_name);
    let (plan, sockets) = prepare(dir, wish, &membership.settings, name)?;
    Ok(Worker { lock, plan, sockets, membership, in_touch: renewed.is_ok() })
}

/// A new URL gives way to the remembered one if the server doesn't answer there, but does elsewhere.
async fn renew(membership: &mut Membership, url: Option<&str>, others: &[SocketAddr]) -> Result<()> {
    let Some(new) = url.filter(|url| *url != membership.url) else {
        return membership.renew(others, RENEWAL_TIME).await;
    };
    let known = std::mem::replace(&mut membership.url, new.into());
    let Err(failure) = membership.renew(&[], RENEWAL_TIME).await else { return Ok(()) };
    membership.url = known;
    match membership.renew(others, RENEWAL_TIME).await {
        Ok(()) => {
            tracing::warn!("keeping {}, since {new} can't be used: {}", membership.url, failure.root_cause());
            Ok(())
        }
        Err(error) => {
            membership.url = new.into();
            Err(if error.downcast_ref().is_some_and(removal::is_said_by) { error } else { failure })
        }
    }
}

/// Changes nothing.
fn prepare(dir: &DataDir, wish: &Wish, settings: &Settings, node_name: Option<String>) -> Result<(Plan, Sockets)> {
    let fixed = Fixed { pod_range: settings.pod_range, service_range: settings.service_range, node_name };
    let mut plan = Plan::for_worker(&settings.impose(wish.options.clone()), &Host::survey(), &fixed)?;
    host::check(&plan, dir)?;
    host::check_network_is_free(dir)?;
    let sockets = Sockets::bind(&mut plan)?;
    Ok((plan, sockets))
}

fn supervise(dir: &DataDir, worker: Worker, signals: StopSignals) -> Result<()> {
    let Worker { lock, plan, sockets, membership, in_touch } = worker;
    host::claim_network(dir)?;
    host::warn_of_firewalls(&plan);
    let processes = process::all(dir, &plan, None, &membership.keys().knowing(&upkeep::servers(dir)), sockets)?;
    let mut supervisor = Supervisor::new(&lock, signals, processes, Timing::default())?;
    let (name, url) = (&plan.node_name, membership.url.clone());
    upkeep::start(
        dir,
        &plan,
        Keeping::Worker { membership: Box::new(membership), is_fresh: in_touch },
        &mut supervisor,
        None,
    )?;
    // The processes are ready only once they have heard from the server, which may stay away for any time.
    let outcome = match in_touch.then(|| supervisor.start()) {
        Some(Ok(Some(outcome))) => outcome,
        Some(Ok(None)) => {
            say(format_args!("Node {name} is ready, in the cluster at {url}.\n"));
            say(format_args!("Ctrl-C stops the platform. `{}` stops its containers too.", up::command("down", dir)));
            supervisor.watch()?
        }
        None | Some(Err(evenkeel_supervisor::Error::Slow { .. })) => {
            say(format_args!("Node {name} is running, and waits for the server at {url}."));
            supervisor.watch()?
        }
        Some(Err(error)) => return Err(error.into()),
    };
    drop(supervisor);
    if dir.removed().exists() {
        return Err(removal::leave(dir));
    }
    up::say_stopped(dir, &plan, outcome);
    Ok(())
}
