//! A running `evenkeel join`.

use anyhow::{Result, ensure};

use crate::machine::Machine;
use crate::process::{Run, Running};
use crate::wait;

/// Where the other machines reach the server's API.
pub const SERVER: &str = "https://192.0.2.2:6443";

pub struct Worker {
    pub machine: Machine,
    pub supervisor: Running,
}

/// A new token of the sandbox's server.
pub fn token() -> Result<String> {
    Machine::server().evenkeel("token")?.succeeds()
}

impl Worker {
    /// Makes the machine `nodeN`, and joins it to the sandbox's server.
    pub fn add(number: u8) -> Result<Self> {
        Self::join(Machine::add(number)?, SERVER, "")
    }

    /// Joins through `url`, with more `flags`, and waits until the node's processes are ready.
    pub fn join(machine: Machine, url: &str, flags: &str) -> Result<Self> {
        let flags = format!("{url} --token {} --node-name {} {flags}", token()?, machine.name);
        let mut worker = Self { supervisor: supervise(&machine, &flags)?, machine };
        worker.await_status(true)?;
        Ok(worker)
    }

    /// SIGTERM for the supervisor, which leaves the containers running.
    pub fn stop(&mut self) -> Result<()> {
        self.supervisor.stop()
    }

    /// Runs `join` again, with only `flags`. Returns once the supervisor answers, since the server may be away.
    pub fn start(&mut self, flags: &str) -> Result<()> {
        self.supervisor = supervise(&self.machine, flags)?;
        self.await_status(false)
    }

    fn await_status(&mut self, ready: bool) -> Result<()> {
        wait::until(&format!("{} to start", self.machine.name), || {
            let status = self.machine.evenkeel("status")?.outcome()?;
            let is_up = if ready { status.status.success() } else { status.stdout.contains("supervised by") };
            ensure!(is_up || self.supervisor.has_ended()?, "{}", status.stdout);
            Ok(())
        })?;
        ensure!(!self.supervisor.has_ended()?, "`evenkeel join` ended:\n{}", self.supervisor.stdout()?);
        Ok(())
    }
}

impl std::ops::Deref for Worker {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

fn supervise(machine: &Machine, flags: &str) -> Result<Running> {
    Running::server(&machine.name, &mut machine.evenkeel(&format!("join {flags}"))?)
}
