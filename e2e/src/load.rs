//! A steady client that counts every failure.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::machine::Machine;
use crate::visitor::Visitor;

const THREADS: usize = 32;
/// A request that takes longer has failed.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A load that nobody stops ends by itself.
const LONGEST: Duration = Duration::from_secs(3600);
/// With the default range, a port would come round again while the kernel still tracks its last connection.
const PORTS: &str = "11000 65000";

/// Requests keep to a timetable, whatever became of earlier ones. Those that are late are still made.
pub struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Tally>>,
}

/// Which connections a load through a Route uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Connections {
    New,
    /// New and kept-alive ones, in turns.
    Both,
}

struct Shared {
    began: Instant,
    rate: u32,
    next: AtomicU32,
    /// The number of the first request not to make.
    end: AtomicU32,
    failed: AtomicU32,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub answered: u32,
    pub lasted: Duration,
    /// How many failed for each cause, and how long after the start one of them did.
    pub failures: BTreeMap<String, (u32, Duration)>,
}

impl Tally {
    pub fn failed(&self) -> u32 {
        self.failures.values().map(|(count, _)| count).sum()
    }

    fn fail(&mut self, cause: String, count: u32, at: Duration) {
        self.failures.entry(cause).or_insert((0, at)).0 += count;
    }
}

impl Load {
    /// Asks `IP:PORT` for `path`, `rate` times a second, from the host network of `machine`. Each request has a new
    /// connection.
    pub fn start(machine: &Machine, address: &str, path: &str, rate: u32) -> Result<Self> {
        let (address, request) = (address.parse()?, format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"));
        Self::repeat(machine, rate, || {
            let request = request.clone();
            move |_| ask(address, &request)
        })
    }

    /// Asks the router of `machine` for `host`, with GET and POST in turns.
    pub fn through_route(machine: &Machine, host: &str, connections: Connections, rate: u32) -> Result<Self> {
        let router = format!("{}:80", machine.address).parse()?;
        Self::repeat(machine, rate, || {
            let mut visitor = Visitor::new(router, host);
            move |number: u32| {
                let body = if number.is_multiple_of(2) { String::new() } else { format!("request {number}") };
                visitor.ask(&body, connections == Connections::Both && number % 4 < 2)
            }
        })
    }

    /// Each thread has a `client`, which makes the request of a number.
    pub fn repeat<C>(machine: &Machine, rate: u32, client: impl Fn() -> C + Sync) -> Result<Self>
    where
        C: FnMut(u32) -> Result<()> + Send + 'static,
    {
        let end = AtomicU32::new(rate * u32::try_from(LONGEST.as_secs())?);
        let shared = Arc::new(Shared { began: Instant::now(), rate, next: 0.into(), end, failed: 0.into() });
        let threads = machine.on(|| {
            std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", PORTS)?;
            let thread = |_| {
                let (shared, client) = (shared.clone(), client());
                spawn(move || shared.work(client))
            };
            Ok((0..THREADS).map(thread).collect())
        })?;
        Ok(Self { shared, threads })
    }

    pub fn has_failures(&self) -> bool {
        self.shared.failed.load(Relaxed) > 0
    }

    /// Makes no request that isn't due by now.
    pub fn stop(&self) {
        let due = self.shared.began.elapsed().as_millis() * u128::from(self.shared.rate) / 1000;
        self.shared.end.fetch_min(due.try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// Stops, and returns once every request has ended.
    pub fn finish(mut self) -> Result<Tally> {
        self.stop();
        let mut total = Tally::default();
        for thread in self.threads.drain(..) {
            let tally = thread.join().map_err(|_| anyhow!("a thread of the load panicked"))?;
            total.answered += tally.answered;
            tally.failures.into_iter().for_each(|(cause, (count, at))| total.fail(cause, count, at));
        }
        Ok(Tally { lasted: self.shared.began.elapsed(), ..total })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.end.store(0, Relaxed);
    }
}

impl Shared {
    fn work(&self, mut client: impl FnMut(u32) -> Result<()>) -> Tally {
        let mut tally = Tally::default();
        loop {
            let number = self.next.fetch_add(1, Relaxed);
            sleep((Duration::from_secs(number.into()) / self.rate).saturating_sub(self.began.elapsed()));
            if number >= self.end.load(Relaxed) {
                return tally;
            }
            match client(number) {
                Ok(()) => tally.answered += 1,
                Err(cause) => {
                    self.failed.fetch_add(1, Relaxed);
                    tally.fail(cause.to_string(), 1, self.began.elapsed());
                }
            }
        }
    }
}

fn ask(address: SocketAddr, request: &str) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect_timeout(&address, TIME_LIMIT)?, String::new());
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    ensure!(head.split(' ').nth(1) == Some("200") && !body.is_empty(), "the answer was {:?}", body.trim());
    Ok(())
}
