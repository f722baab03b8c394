//! `evenkeel join --server`: fetch the cluster's keys, and from then on be a server like the first.

use anyhow::{Context, Result, ensure};
use evenkeel_apiserver::membership::{Candidate, Inheritance, JOIN_AS_SERVER};
use evenkeel_pki::JoinToken;
use serde::{Deserialize, Serialize};

use super::flags::Wish;
use super::membership::{pinned_authority, post};
use crate::data_dir::{DataDir, Found};
use crate::host::{self, Host};
use crate::options::Options;
use crate::parts::Part;
use crate::pki::{Files, Pki};
use crate::plan::{Fixed, Plan};
use crate::storage::{EtcdAccess, Storage};
use crate::{access, block_on, up};

/// What every server has alike. It rests in the token's record, where only that token opens it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Estate {
    pki: Files,
    fixed: Fixed,
    etcd: EtcdAccess,
}

impl Estate {
    pub(crate) fn of(dir: &DataDir) -> Result<Self> {
        ensure!(
            dir.inspect()? == Found::Cluster && Pki::exists(&dir.pki()),
            "--server needs the cluster's keys: run this on a server, as root"
        );
        let advice = "a cluster with its store in a file has one server: to move it to etcd, run `evenkeel backup FILE`, then `evenkeel restore FILE --etcd URL --force`";
        let (etcd, fixed) = (
            Storage::read(dir)?.and_then(|it| it.etcd).context(advice)?,
            dir.fixed()?.context("the cluster has never started")?,
        );
        Ok(Self { pki: Pki::export(&dir.pki())?, fixed: Fixed { node_name: None, ..fixed }, etcd })
    }

    /// `authority` is that of the cluster which is to keep it.
    pub(crate) fn seal(&self, token: &JoinToken, authority: &str) -> Result<Vec<u8>> {
        ensure!(
            self.pki.values().any(|pem| pem.starts_with(authority)),
            "the cluster that was asked isn't this server's"
        );
        Ok(token.seal(&serde_json::to_vec(self)?)?)
    }
}

/// A service keeps the command that it first joined with, so a later start ignores the URL and the token.
pub(super) fn run(dir: &DataDir, wish: Wish) -> Result<()> {
    let found = dir.inspect()?;
    ensure!(
        !dir.membership().exists(),
        "{dir} belongs to a worker: `{}` leaves its cluster",
        up::command("reset --yes", dir)
    );
    if Pki::exists(&dir.pki()) {
        let (token, own) = (wish.token().ok().flatten(), Pki::export(&dir.pki())?);
        let is_same = |token: JoinToken| {
            own.values().filter_map(|pem| pem.split("-----BEGIN PRIVATE").next()).any(|pem| token.pins(pem))
        };
        ensure!(
            token.is_none_or(is_same),
            "the token is for another cluster than the one in {dir}: choose another --data-dir"
        );
    } else {
        enter(dir, &wish, found)?;
    }
    up::run(dir, Options { url: None, token: None, token_file: None, ..wish.options }, false)
}

fn enter(dir: &DataDir, wish: &Wish, found: Found) -> Result<()> {
    let ((url, token), host) = (wish.way_in()?, Host::survey());
    let authority = block_on(pinned_authority(url, &token))?;
    let ask = |node| {
        let candidate = Candidate { token_id: token.id.clone(), token_hash: token.hash(), node };
        block_on(async {
            post::<Inheritance>(&access::anonymous(url, Some(&authority))?, JOIN_AS_SERVER, &candidate).await
        })
    };
    let Inheritance { sealed, store_keys } = ask(None)?;
    let estate: Estate =
        serde_json::from_slice(&token.open(&sealed).context("the token doesn't open what the server keeps for it")?)?;
    let plan = Plan::new(&wish.options, &host, Some(&estate.fixed))?;
    host::check(&plan, dir)?;
    // Only now are the ranges known, and with them the node's address.
    if plan.has(Part::Node) {
        ask(Some((plan.node_name.clone(), plan.node_ip)))?;
    }
    let storage = Storage::new(store_keys, EtcdAccess::chosen(&wish.options, Some(estate.etcd))?, true)?;
    let _lock = if found == Found::Cluster {
        evenkeel_supervisor::Lock::take(dir.path(), up::LOCK_PATIENCE)?
    } else {
        up::lock_new(dir)?
    };
    dir.prepare(&estate.fixed)?;
    storage.write(dir)?;
    Pki::import(&dir.pki(), &estate.pki)
}
