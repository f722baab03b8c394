//! What time does to a machine that nobody looks after: certificates end, its address changes, servers come and go.
//!
//! A thread of the supervisor notices, and gives the processes new orders. Only a new address or authority restarts them.

use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc::{RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use evenkeel_supervisor::{Courier, Notes, Supervisor, remote};

use crate::backup::schedule;
use crate::data_dir::DataDir;
use crate::files::{self, read_json, write_json};
use crate::host::Host;
use crate::join::{Membership, removal};
use crate::options::Options;
use crate::parts::Part;
use crate::pki::Pki;
use crate::plan::Plan;
use crate::process::{self, Note};
use crate::storage::{EtcdAccess, Storage};
use crate::upgrade::{Record, agent};
use crate::{block_on, one_line};

const TICK: Duration = Duration::from_secs(2);
/// Less than this is no danger to any certificate or token.
const LEAST_STEP: Duration = Duration::from_secs(30);
/// Enough to try several servers that don't answer.
const RENEWAL_TIME: Duration = Duration::from_secs(30);
/// Files of etcd's certificates that another program has renewed are read again this often.
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

/// Tells when the time of day has moved by itself, as when it is set or the machine has slept.
pub(crate) struct Clock(Instant, SystemTime);

impl Clock {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    /// Since the last call.
    pub(crate) fn has_stepped(&mut self) -> bool {
        let before = std::mem::replace(self, Self::now());
        let expected = before.1 + self.0.duration_since(before.0);
        expected.duration_since(self.1).unwrap_or_else(|later| later.duration()) >= LEAST_STEP
    }
}

pub(crate) enum Keeping {
    Server(Box<(Storage, Options)>),
    /// It `is_fresh` if the server has just issued its certificates.
    Worker {
        membership: Box<Membership>,
        is_fresh: bool,
    },
}

struct Keeper {
    dir: DataDir,
    plan: Plan,
    keeping: Keeping,
    courier: Courier,
    notes: Notes,
    /// Only a machine that can try a release out takes part in upgrades.
    upgrades: Option<SyncSender<agent::Call>>,
    servers: Vec<SocketAddr>,
    /// A server's, as its processes have them.
    authorities: Option<Pki>,
    renew_at: Instant,
    /// What the processes have yet to be told, and whether that takes a restart.
    owed: Option<bool>,
}

/// The servers that this node knew of when it last ran. It can do without them.
pub(crate) fn servers(dir: &DataDir) -> Vec<SocketAddr> {
    read_json(&dir.servers()).ok().flatten().unwrap_or_default()
}

/// With the threads for backups and upgrades. `inherited` comes from a supervisor that this one has replaced.
pub(crate) fn start(
    dir: &DataDir,
    plan: &Plan,
    keeping: Keeping,
    supervisor: &mut Supervisor,
    inherited: Option<Record>,
) -> Result<()> {
    let ((courier, notes), options) =
        (supervisor.courier()?, if let Keeping::Server(server) = &keeping { Some(server.1.clone()) } else { None });
    options.iter().try_for_each(|options| schedule::start(dir, options, courier.clone()))?;
    let upgrades = (plan.has(Part::Node) && plan.has(Part::Network))
        .then(|| agent::start(dir, plan, options, courier.clone(), inherited))
        .transpose()?;
    let is_fresh = !matches!(keeping, Keeping::Worker { is_fresh: false, .. });
    let authorities = matches!(keeping, Keeping::Server(_)).then(|| Pki::open(&dir.pki(), plan)).transpose()?;
    // The first orders may allow what a later start must not: to create the store, or to set objects aside.
    let owed = authorities.is_some().then_some(false);
    let mut keeper = Keeper {
        dir: dir.clone(),
        plan: plan.clone(),
        keeping,
        courier,
        notes,
        upgrades,
        servers: servers(dir),
        authorities,
        renew_at: Instant::now(),
        owed,
    };
    if is_fresh {
        keeper.renew_at += keeper.half_life();
    }
    std::thread::Builder::new()
        .name("upkeep".into())
        .spawn(move || keeper.run())
        .map(drop)
        .context("cannot start a thread")
}

impl Keeper {
    fn run(mut self) {
        let (mut clock, mut complaint) = (Clock::now(), String::new());
        loop {
            // Each is tried whatever becomes of the others: a full disk must not keep certificates from being renewed.
            let told = self.tell();
            let noted = match self.notes.recv_timeout(TICK) {
                Ok(note) => self.keep(note),
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if clock.has_stepped() {
                self.renew_at = Instant::now();
            }
            self.follow_address();
            let renewed = if Instant::now() >= self.renew_at { self.renew() } else { Ok(()) };
            let now = told.and(noted).and(renewed).err().map(|error| one_line(&error)).unwrap_or_default();
            if !now.is_empty() && now != complaint {
                tracing::warn!("{now}");
            }
            complaint = now;
        }
    }

    fn keep(&mut self, note: serde_json::Value) -> Result<()> {
        match (serde_json::from_value(note)?, &mut self.keeping) {
            (Note::StoreKeys(keys), Keeping::Server(server)) => {
                // The orders are the receipt, so they change only once the keys are on disk.
                let storage = Storage { keys, ..server.0.clone() };
                storage.write(&self.dir)?;
                server.0 = storage;
                self.owed.get_or_insert(false);
                Ok(())
            }
            (Note::Servers(all), _) => {
                self.servers = all;
                self.owed.get_or_insert(false);
                write_json(&self.dir.servers(), &self.servers)
            }
            (Note::Upgrade(order), _) => self.call_agent(Some(*order)),
            (Note::Imported, _) => self.call_agent(None),
            (Note::StoreKeys(_), _) => Ok(()),
        }
    }

    /// While it is busy, the queue may fill. An order is repeated, and a later one makes it void.
    fn call_agent(&self, order: Option<evenkeel_upgrade::state::Order>) -> Result<()> {
        let agent = self
            .upgrades
            .as_ref()
            .context("without the parts node and network, this machine can be upgraded only by hand")?;
        let _ = agent.try_send((order, self.plan.clone()));
        Ok(())
    }

    fn follow_address(&mut self) {
        // Much cheaper than a list of every pod's link.
        let is_there = !self.plan.node_ip.is_loopback() && UdpSocket::bind((self.plan.node_ip, 0)).is_ok();
        if let Some(new) = (!is_there).then(|| self.plan.moved(&Host::survey())).flatten() {
            tracing::warn!("this machine's address has changed from {} to {new}", self.plan.node_ip);
            (self.plan.node_ip, self.owed) = (new, Some(true));
        }
    }

    fn half_life(&self) -> Duration {
        let left = match &self.keeping {
            Keeping::Server(_) => self.plan.certificate_seconds.into(),
            Keeping::Worker { membership, .. } => {
                let end = evenkeel_pki::expiry(membership.keys().machine.credential.certificate.as_bytes());
                end.and_then(|end| u64::try_from(end - jiff::Timestamp::now().as_second()).ok()).unwrap_or(0)
            }
        };
        Duration::from_secs(left / 2).clamp(2 * TICK, LONGEST_REST)
    }

    fn renew(&mut self) -> Result<()> {
        let saved = match &mut self.keeping {
            Keeping::Server(server) => {
                self.owed.get_or_insert(false);
                let pki = Pki::open(&self.dir.pki(), &self.plan)?;
                if self.authorities.as_ref().is_some_and(|known| known.certificates() != pki.certificates()) {
                    self.owed = Some(true);
                }
                let written = self.authorities.insert(pki).administrator(&self.dir, &self.plan);
                let etcd = EtcdAccess::chosen(&server.1, server.0.etcd.clone()).map(|etcd| server.0.etcd = etcd);
                written.and(etcd).and_then(|()| server.0.write(&self.dir))
            }
            Keeping::Worker { membership, .. } => {
                let renewed = block_on(membership.renew(&self.servers, RENEWAL_TIME));
                // With expired certificates, its processes can't even be told so.
                if renewed.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(removal::is_said_by)) {
                    files::write_private(&self.dir.removed(), "")?;
                    remote::stop(self.dir.path())?;
                }
                renewed.context("cannot renew this node's certificates")?;
                self.owed.get_or_insert(false);
                membership.write(&self.dir)
            }
        };
        let rest = if saved.is_ok() { self.half_life() } else { self.half_life().min(RENEWAL_TIME) };
        self.renew_at = Instant::now() + rest;
        saved
    }

    fn tell(&mut self) -> Result<()> {
        let Some(restart) = self.owed else { return Ok(()) };
        let (server, keys) = match (&self.keeping, &self.authorities) {
            (Keeping::Server(server), Some(pki)) => (Some((pki, &server.0)), pki.node(&self.plan)?),
            (Keeping::Worker { membership, .. }, _) => (None, membership.keys()),
            (Keeping::Server(_), None) => return Ok(()),
        };
        for (name, orders) in process::orders(&self.dir, &self.plan, server, &keys.knowing(&self.servers))? {
            self.courier.deliver(name, orders, restart);
        }
        self.owed = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_in_either_direction_is_noticed_once() {
        for (was, expected) in [
            (SystemTime::now(), false),
            (SystemTime::now() - 2 * LEAST_STEP, true),
            (SystemTime::now() + 2 * LEAST_STEP, true),
        ] {
            let mut clock = Clock(Instant::now(), was);
            assert_eq!([clock.has_stepped(), clock.has_stepped()], [expected, false]);
        }
    }
}
