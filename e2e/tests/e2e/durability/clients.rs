//! Clients that use several servers at once, and note all that they ask and are told.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use evenkeel_e2e::http;
use evenkeel_e2e::linearizable::{self, Action, Call};
use serde_json::{Value, json};

use super::{MAPS, map, revision};

const KEYS: usize = 3;
const CLIENTS: usize = 6;
const PAUSE: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(5);
/// Bounds the load, whatever becomes of the test.
const MOST_CALLS: usize = 20_000;

/// A key's place, a revision and a value.
type Version = (usize, u64, u64);

pub(super) struct Clients {
    /// Plain ways to each server.
    servers: Vec<SocketAddr>,
    start: u64,
    values: AtomicU64,
    /// The revision of the latest write that was acknowledged.
    pub(super) latest: AtomicU64,
    stop: AtomicBool,
}

fn send(server: SocketAddr, method: &str, path: &str, body: &str) -> Result<std::io::BufReader<TcpStream>> {
    let stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    http::send(stream, method, path, body)
}

fn call(server: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
    Ok(serde_json::from_reader(send(server, method, path, &body.to_string())?)?)
}

fn version(object: &Value) -> Option<Version> {
    let key = object["metadata"]["name"].as_str()?.strip_prefix("register-")?.parse().ok()?;
    Some((key, revision(object), object["data"]["value"].as_str()?.parse().ok()?))
}

impl Clients {
    pub(super) fn new(servers: Vec<SocketAddr>) -> Result<Self> {
        let made = (0..KEYS)
            .map(|key| call(servers[0], "POST", MAPS, &map(&format!("register-{key}"), 0)).map(|it| revision(&it)));
        let start = made.collect::<Result<Vec<_>>>()?[KEYS - 1];
        Ok(Self { servers, start, values: 1.into(), latest: start.into(), stop: false.into() })
    }

    /// Runs the clients and a watcher of each server during `faults`, and then judges what they saw.
    pub(super) fn around(&self, faults: impl FnOnce() -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            let end = AtomicU64::new(u64::MAX);
            let (outcome, histories, watches) = std::thread::scope(|inner| {
                let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || self.client(number))).collect();
                let end = &end;
                let watchers: Vec<_> =
                    (0..self.servers.len()).map(|number| inner.spawn(move || self.watch(number, end))).collect();
                let outcome = faults();
                self.stop.store(true, SeqCst);
                let histories: Vec<_> = clients.into_iter().filter_map(|it| it.join().ok()).collect();
                end.store(if outcome.is_ok() { self.latest.load(SeqCst) } else { 0 }, SeqCst);
                (outcome, histories, Vec::from_iter(watchers.into_iter().filter_map(|it| it.join().ok())))
            });
            outcome?;
            ensure!((histories.len(), watches.len()) == (CLIENTS, self.servers.len()), "a client panicked");
            let (calls, acknowledged): (Vec<_>, Vec<_>) = histories.into_iter().unzip();
            judge(
                &calls.concat(),
                &acknowledged.concat(),
                &watches.into_iter().collect::<Result<Vec<_>>>()?,
                end.load(SeqCst),
            )
        })
    }

    /// Each call goes to another server. It reads, writes and swaps in turns.
    fn client(&self, number: usize) -> (Vec<(usize, Call)>, Vec<Version>) {
        let (mut calls, mut acknowledged, mut known) = (Vec::new(), Vec::new(), BTreeMap::new());
        for turn in (number * 7..MOST_CALLS).take_while(|_| !self.stop.load(SeqCst)) {
            std::thread::sleep(PAUSE);
            let (server, key, to) =
                (self.servers[turn % self.servers.len()], turn / 8 % KEYS, self.values.fetch_add(1, SeqCst));
            let (name, began) = (format!("register-{key}"), Instant::now());
            let (mut object, path) = (map(&name, to), format!("{MAPS}/{name}"));
            let action = match (turn % 4, known.get(&key)) {
                (1, Some((seen, from))) => {
                    object["metadata"]["resourceVersion"] = json!(format!("{seen}"));
                    Some(Action::Swap { from: *from, to })
                }
                (3, _) => Some(Action::Write(to)),
                _ => None,
            };
            let answer = call(server, if action.is_some() { "PUT" } else { "GET" }, &path, &object);
            let (ended, seen) = (Some(Instant::now()), answer.as_ref().ok().and_then(version));
            known.extend(seen.map(|(key, revision, value)| (key, (revision, value))));
            acknowledged
                .extend(seen.filter(|_| action.is_some()).inspect(|it| _ = self.latest.fetch_max(it.1, SeqCst)));
            let is_conflict = answer.is_err_and(|error| error.to_string().contains("409 Conflict"));
            let (action, ended) = match (action, seen) {
                (None, Some((.., value))) => (Action::Read(value), ended),
                (None, None) => continue,
                (Some(Action::Swap { from, .. }), None) if is_conflict => (Action::Refused(from), ended),
                (Some(action), seen) => (action, seen.and(ended)),
            };
            calls.push((key, Call { action, began, ended }));
        }
        (calls, acknowledged)
    }

    /// Whenever its watch ends, it resumes at the next server. One that has restarted may not know that revision.
    fn watch(&self, first: usize, end: &AtomicU64) -> Result<Vec<Version>> {
        let (mut seen, mut at, mut refusals) = (Vec::new(), self.start, 0);
        for server in self.servers.iter().cycle().skip(first).take(MOST_CALLS) {
            let lines = send(*server, "GET", &format!("{MAPS}?watch=true&resourceVersion={at}"), "")
                .into_iter()
                .flat_map(BufRead::lines);
            for event in lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
                refusals = if event["type"] == "ERROR" { refusals + 1 } else { 0 };
                ensure!(refusals < 20, "no server resumes the watch at {at}: {event}");
                at = if refusals == 0 { revision(&event["object"]) } else { at };
                seen.extend(version(&event["object"]));
            }
            if at >= end.load(SeqCst) {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        Ok(seen)
    }
}

fn judge(calls: &[(usize, Call)], acknowledged: &[Version], watches: &[Vec<Version>], end: u64) -> Result<()> {
    for key in 0..KEYS {
        let history: Vec<_> = calls.iter().filter(|it| it.0 == key).map(|it| it.1).collect();
        linearizable::check(&history)
            .map_err(|call| anyhow!("no order of the calls on register-{key} explains {call:?}"))?;
    }
    let until_end = |watch: &[Version]| Vec::from_iter(watch.iter().copied().filter(|it| it.1 <= end));
    let (first, all) = (until_end(&watches[0]), BTreeSet::from_iter(watches[0].iter().copied()));
    ensure!(watches.iter().all(|watch| until_end(watch) == first), "the watchers disagree");
    ensure!(first.is_sorted_by(|a, b| a.1 < b.1), "a watch repeats or reorders");
    ensure!(BTreeSet::from_iter(first.iter().map(|it| it.2)).len() == first.len(), "a write was made twice");
    ensure!(
        acknowledged.len() > 100 && acknowledged.iter().all(|it| all.contains(it)),
        "a watch lacks an acknowledged write"
    );
    let open = calls.iter().filter(|it| it.1.ended.is_none()).count();
    eprintln!(
        "{} calls, of which {} acknowledged writes and {open} without an answer",
        calls.len(),
        acknowledged.len()
    );
    Ok(())
}

#[test]
fn the_checker_tells_possible_histories_from_impossible_ones() {
    use Action::*;
    let zero = Instant::now();
    let at = |(action, began, ended): (Action, u64, u64)| Call {
        action,
        began: zero + Duration::from_secs(began),
        ended: (ended > 0).then(|| zero + Duration::from_secs(ended)),
    };
    for (history, expected) in [
        (vec![(Write(1), 1, 9), (Read(0), 2, 3), (Read(1), 4, 5)], true),
        (vec![(Write(1), 1, 9), (Read(1), 2, 3), (Read(0), 4, 5)], false),
        (vec![(Write(1), 1, 2), (Read(0), 3, 4)], false),
        (vec![(Write(1), 1, 0), (Write(2), 2, 3), (Read(1), 7, 8)], true),
        (vec![(Write(1), 1, 0), (Read(1), 2, 3), (Write(2), 4, 5), (Read(1), 7, 8)], false),
        (vec![(Swap { from: 0, to: 1 }, 1, 4), (Swap { from: 0, to: 2 }, 2, 3)], false),
        (vec![(Swap { from: 0, to: 1 }, 1, 0), (Refused(0), 2, 3)], true),
        (vec![(Refused(0), 1, 2), (Write(1), 3, 4)], false),
    ] {
        assert_eq!(
            linearizable::check(&Vec::from_iter(history.iter().copied().map(at))).is_ok(),
            expected,
            "{history:?}"
        );
    }
}
