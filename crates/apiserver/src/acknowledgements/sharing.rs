//! With several servers, a node reports to one and anybody may ask another. So each tells the others what it has heard.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{SLICES, State};
use crate::server::Server;
use crate::{own, servers};

const TOPIC: &str = "routing";
/// A router that is busy says so every second. One that doesn't has turned to another server.
const BUSY_FOR: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Shared {
    /// Those who report to this server, with their revision and when that came.
    heard: BTreeMap<String, (u64, Instant)>,
    /// The latest change to the slices, and the addresses that this server was calling then and still is.
    calls: (u64, BTreeSet<IpAddr>),
    /// By what to call each.
    others: Vec<(String, Notice)>,
}

#[derive(Serialize, Deserialize)]
struct Notice {
    reports: BTreeMap<String, u64>,
    busy: BTreeMap<String, BTreeSet<IpAddr>>,
    calls: (u64, BTreeSet<IpAddr>),
}

impl Shared {
    pub(super) fn hear(&mut self, reporter: &str, revision: u64) {
        let known = self.heard.get(reporter).map_or(0, |it| it.0);
        self.heard.insert(reporter.into(), (revision.max(known), Instant::now()));
    }

    pub(super) fn forget(&mut self, reporter: &str) {
        self.heard.remove(reporter);
    }

    /// Says whether the others must hear of it.
    pub(super) fn end_call(&mut self, address: IpAddr) -> bool {
        self.calls.1.remove(&address)
    }

    /// The other servers, and the routers that report to them, which may still have a request to `address`.
    pub(super) fn callers(&self, revision: u64, address: IpAddr) -> impl Iterator<Item = &str> {
        self.others.iter().flat_map(move |(name, notice)| {
            let routers =
                notice.busy.iter().filter(move |(_, busy)| busy.contains(&address)).map(|(router, _)| &**router);
            routers.chain((notice.calls.0 < revision || notice.calls.1.contains(&address)).then_some(&**name))
        })
    }
}

impl State {
    fn notice(&mut self) -> Notice {
        let heard = &self.shared.heard;
        self.busy.retain(|router, _| heard.get(router).is_some_and(|it| it.1.elapsed() < BUSY_FOR));
        Notice {
            reports: heard.iter().map(|(reporter, it)| (reporter.clone(), it.0)).collect(),
            busy: self.busy.iter().map(|(router, busy)| (router.clone(), busy.iter().copied().collect())).collect(),
            calls: self.shared.calls.clone(),
        }
    }
}

pub(super) async fn run(server: Arc<Server>) {
    tokio::join!(tell(&server), listen(&server), mark_calls(&server));
}

async fn tell(server: &Server) {
    let all = &server.acknowledgements;
    loop {
        let notice = all.state.lock().notice();
        all.progress.notify_waiters();
        match servers::tell(server, TOPIC, &notice).await {
            Ok(()) if notice.busy.is_empty() => all.news.notified().await,
            Ok(()) => _ = timeout(BUSY_FOR, all.news.notified()).await,
            Err(_) => sleep(PAUSE).await,
        }
    }
}

async fn listen(server: &Server) {
    loop {
        let (since, told) = (server.store.revision(), servers::told::<Notice>(server, TOPIC));
        server.acknowledgements.change(|state| {
            told.iter()
                .flat_map(|(_, notice)| &notice.reports)
                .for_each(|(reporter, revision)| state.ledger.report(reporter, *revision));
            state.shared.others =
                told.into_iter().map(|(other, notice)| (format!("the API server of {}", other.name), notice)).collect();
        });
        server.acknowledgements.progress.notify_waiters();
        servers::news(server, TOPIC, since).await;
    }
}

/// A call that begins after a change goes by it, so only the earlier ones can be to a pod that it withdraws.
async fn mark_calls(server: &Server) {
    loop {
        let (since, latest) = (server.store.revision(), server.store.changed_at(SLICES));
        server.acknowledgements.change(|state| state.shared.calls = (latest, state.calls.keys().copied().collect()));
        server.acknowledgements.news.notify_one();
        own::change(server, SLICES, since, |_| true).await;
    }
}
