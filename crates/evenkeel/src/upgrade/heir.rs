//! The `main` of a supervisor that has taken another version's place.

use std::process::ExitCode;

use anyhow::{Context, Result};
use evenkeel_supervisor::{Heritage, StopSignals, Supervisor, Timing};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shelf::Record;
use crate::data_dir::DataDir;
use crate::join::{Membership, removal};
use crate::options::Options;
use crate::pki::Pki;
use crate::plan::Plan;
use crate::process::{self, Sockets};
use crate::storage::Storage;
use crate::up;
use crate::upkeep::{self, Keeping};

/// The settings as they were at the start, since the configuration file may have been edited for the next one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bequest {
    pub(super) dir: DataDir,
    pub(super) plan: Plan,
    /// A server's, without those that aren't set, which an earlier version might not know.
    pub(super) options: Option<serde_json::Map<String, Value>>,
    /// To be written once the heir runs.
    pub(super) record: Record,
}

pub(crate) fn run(Heritage { state, lock, sockets, family }: Heritage<Bequest>) -> Result<ExitCode> {
    let (Bequest { dir, plan, options, record }, signals) = (state, StopSignals::catch()?);
    let (sockets, servers) = (Sockets::from(sockets), upkeep::servers(&dir));
    let (processes, keeping) = match options.map(|it| serde_json::from_value::<Options>(it.into())).transpose()? {
        Some(options) => {
            let (pki, storage) = (Pki::open(&dir.pki(), &plan)?, Storage::of(&dir)?);
            let processes =
                process::all(&dir, &plan, Some((&pki, &storage)), &pki.node(&plan)?.knowing(&servers), sockets)?;
            (processes, Keeping::Server(Box::new((storage, options))))
        }
        None => {
            let membership = Box::new(Membership::read(&dir)?.context("this node's certificates are gone")?);
            let processes = process::all(&dir, &plan, None, &membership.keys().knowing(&servers), sockets)?;
            (processes, Keeping::Worker { membership, is_fresh: false })
        }
    };
    let mut supervisor = Supervisor::adopt(&lock, signals, processes, Timing::default(), family)?;
    upkeep::start(&dir, &plan, keeping, &mut supervisor, Some(record))?;
    let outcome = supervisor.watch()?;
    drop(supervisor);
    if dir.removed().exists() {
        return Err(removal::leave(&dir));
    }
    up::say_stopped(&dir, &plan, outcome);
    Ok(ExitCode::SUCCESS)
}
