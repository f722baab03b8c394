//! Takes the nodes' reports of how far their routing has come, and answers those who wait for all of them.

mod sharing;

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_acknowledge::{Ledger, Standing};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::access::{User, edge};
use crate::failure::{Failure, Subject};
use crate::http::{Query, Response, respond};
use crate::nodes::{Facts, NODES};
use crate::operations::{Histogram, Page};
use crate::own;
use crate::server::Server;
use crate::stored::{self, Entry};

pub(crate) const SLICES: &str = "endpointslices.discovery.k8s.io";
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// Changes beyond this many that await the nodes go untimed.
const MOST_TIMED: usize = 4096;
const OVERDUE: Duration = Duration::from_secs(2);
const MOST_NAMED: usize = 20;
/// How the server names itself among the late.
const ITSELF: &str = "the API server";

#[derive(Default)]
pub(crate) struct Acknowledgements {
    state: Mutex<State>,
    /// The ledger's floor has moved, or a call has ended.
    progress: Notify,
    /// There is something to tell the other servers.
    news: Notify,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// How many of the server's own requests await an answer from each address.
    calls: HashMap<IpAddr, usize>,
    /// For each router, the withdrawn addresses that it still has requests to. They hold up only those pods, so that
    /// one slow request delays nobody else's rollout.
    busy: HashMap<String, HashSet<IpAddr>>,
    /// The changes that not all nodes have acknowledged, and when they were made.
    timed: VecDeque<(u64, Instant)>,
    durations: Histogram,
    shared: sharing::Shared,
}

/// Holds back the stop of the pod at an address, for as long as it lives.
pub(crate) struct Calling<'a>(&'a Acknowledgements, IpAddr);

impl Drop for Calling<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        match state.calls.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                state.calls.remove(&self.1);
                if state.shared.end_call(self.1) {
                    self.0.news.notify_one();
                }
                self.0.progress.notify_waiters();
            }
        }
    }
}

impl Acknowledgements {
    pub(crate) fn calling(&self, address: IpAddr) -> Calling<'_> {
        *self.state.lock().calls.entry(address).or_default() += 1;
        Calling(self, address)
    }

    /// Whether a node has left a change up to `revision` unreported for longer than any that works would.
    pub(crate) fn is_long_behind(&self, node: &str, revision: u64) -> bool {
        let state = self.state.lock();
        let overdue = state.timed.iter().rev().find(|(change, made)| *change <= revision && made.elapsed() > OVERDUE);
        overdue.is_some_and(|(change, _)| state.ledger.late(*change).any(|late| late == node))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        let (before, was_busy) = (state.ledger.floor(), !state.busy.is_empty());
        change(state);
        let floor = state.ledger.floor();
        while let Some((_, made)) = state.timed.pop_front_if(|(revision, _)| floor.is_none_or(|it| it >= *revision)) {
            if floor.is_some() {
                state.durations.observe(made.elapsed());
            }
        }
        if floor != before || was_busy {
            self.progress.notify_waiters();
        }
    }

    fn late(&self, revision: u64, address: Option<IpAddr>) -> Vec<String> {
        let state = self.state.lock();
        let itself = address.is_some_and(|address| state.calls.contains_key(&address)).then_some(ITSELF);
        let routers = state.busy.iter().filter(|(_, busy)| address.is_some_and(|address| busy.contains(&address)));
        let elsewhere = address.into_iter().flat_map(|address| state.shared.callers(revision, address));
        let callers = itself.into_iter().chain(routers.map(|(router, _)| router.as_str())).chain(elsewhere);
        let callers = callers.map(|caller| format!("{caller}, which has a request to the pod under way"));
        state.ledger.late(revision).take(MOST_NAMED).map(String::from).chain(callers).collect()
    }

    async fn all_in(&self, revision: u64, address: Option<IpAddr>) {
        loop {
            let progress = self.progress.notified();
            if self.late(revision, address).is_empty() {
                return;
            }
            progress.await;
        }
    }
}

impl State {
    fn enrol(&mut self, reporter: &str, awaited: bool) {
        self.ledger.enrol(reporter, awaited);
        if !awaited {
            self.busy.remove(reporter);
        }
    }

    fn forget(&mut self, reporter: &str) {
        self.ledger.forget(reporter);
        self.shared.forget(reporter);
        self.busy.remove(reporter);
    }

    fn report(&mut self, reporter: &str, revision: u64, busy: HashSet<IpAddr>) {
        self.ledger.report(reporter, revision);
        match busy.is_empty() {
            true => self.busy.remove(reporter),
            false => self.busy.insert(reporter.into(), busy),
        };
    }
}

/// Learns which nodes to wait for before it returns, so that a server that has just started doesn't wait for none.
pub(crate) fn start(server: &Arc<Server>) {
    server.spawn(follow_nodes(server.clone(), enrol_all(server)));
    server.spawn(time_changes(server.clone()));
    if server.store.is_shared() {
        server.spawn(sharing::run(server.clone()));
    }
}

fn enrol_all(server: &Server) -> u64 {
    let nodes = server.store.list(NODES, "");
    let present: HashMap<_, _> = nodes.entries.iter().flat_map(|node| reporters(node)).collect();
    server.acknowledgements.change(|state| {
        let gone: Vec<_> = state.ledger.nodes().filter(|it| !present.contains_key(*it)).map(String::from).collect();
        gone.iter().for_each(|reporter| state.forget(reporter));
        present.iter().for_each(|(reporter, awaited)| state.enrol(reporter, *awaited));
    });
    nodes.revision
}

/// No node has a name with a space in it.
fn router_of(node: &str) -> String {
    format!("the router of {node}")
}

/// A node's proxy and its router, each with whether it is waited for.
fn reporters(entry: &Entry) -> [(String, bool); 2] {
    let node = Facts::of(&stored::decode(entry).unwrap_or_default());
    [
        (entry.key.to_string(), node.is_ready() && node.has_proxy),
        (router_of(&entry.key), node.is_ready() && node.has_router),
    ]
}

async fn follow_nodes(server: Arc<Server>, mut revision: u64) {
    loop {
        let mut watcher = server.store.watch(&NODES.into(), revision);
        while let Ok(changes) = watcher.next().await {
            for change in changes {
                for (reporter, awaited) in reporters(&change.entry) {
                    server.acknowledgements.change(|state| match change.deleted {
                        true => state.forget(&reporter),
                        false => state.enrol(&reporter, awaited),
                    });
                }
            }
        }
        revision = enrol_all(&server);
    }
}

async fn time_changes(server: Arc<Server>) {
    loop {
        let mut watcher = server.store.watch(&SLICES.into(), server.store.revision());
        while let Ok(changes) = watcher.next().await {
            server.acknowledgements.change(|State { timed, .. }| {
                let room = MOST_TIMED.saturating_sub(timed.len());
                timed.extend(changes.iter().take(room).map(|change| (change.entry.revision, Instant::now())));
            });
        }
    }
}

pub(crate) async fn answer(server: &Server, user: &User, method: &Method, query: &Query) -> Result<Response, Failure> {
    let (all, revision) = (&server.acknowledgements, query.number::<u64>("revision")?.unwrap_or(u64::MAX));
    // A cache's revision may be that of another kind's change, which no report need ever reach.
    let revision = revision.min(server.store.changed_at(SLICES));
    let hold = Duration::from_millis(query.number("waitMillis")?.unwrap_or(0)).min(LONGEST_HOLD);
    let address = Some(query.text("address")).filter(|text| !text.is_empty()).map(str::parse);
    let address = address.transpose().map_err(Failure::bad_request)?;
    let is_report = match *method {
        Method::POST => true,
        Method::GET => false,
        _ => return Err(Failure::MethodNotAllowed),
    };
    if is_report {
        let refusal = || Failure::Forbidden(Subject::default(), "only a node may report, and only for itself".into());
        let reporter = user.node().map(String::from).or(edge::node_of(user).map(router_of)).ok_or_else(refusal)?;
        let busy = query.text("busy").split_terminator(',').map(str::parse).collect::<Result<_, _>>();
        let busy = busy.map_err(Failure::bad_request)?;
        all.change(|state| {
            state.shared.hear(&reporter, revision);
            state.report(&reporter, revision, busy);
        });
        all.news.notify_one();
    }
    tokio::select! {
        biased;
        () = all.all_in(revision, address), if !is_report => {}
        () = own::change(server, SLICES, revision, |_| true), if is_report => {}
        () = std::future::ready(()), if hold.is_zero() => {}
        () = tokio::time::sleep(hold) => {}
        () = server.stopping.cancelled() => {}
    }
    let standing = Standing {
        latest: server.store.changed_at(SLICES),
        late: if is_report { Vec::new() } else { all.late(revision, address) },
        patience_millis: server.config.patience.as_millis().try_into().unwrap_or(u64::MAX),
    };
    Ok(respond::json(StatusCode::OK, &json!(standing)))
}

pub(crate) fn write_metrics(server: &Server, page: &mut Page) {
    let latest = server.store.changed_at(SLICES);
    let state = server.acknowledgements.state.lock();
    let help = "The time from a change to an EndpointSlice until every ready node has reported it.";
    page.family("evenkeel_endpoint_acknowledgement_seconds", "histogram", help).histogram("", &state.durations);
    let help = "Ready nodes, and their routers, that have not reported the latest change to the EndpointSlices.";
    page.family("evenkeel_endpoint_acknowledgement_late_nodes", "gauge", help).value(state.ledger.late(latest).count());
}
