//! Each user's share of the server.
//!
//! Seats bound what a user has under way, and so the memory that it holds: a request that finds none gets 429. Turns
//! bound the user's share of the processors: costly work waits for one, behind that user's own work only. Nothing that
//! waits for a client holds a turn, so a slow reader delays nobody, not even its own user.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::access::User;
use crate::failure::Failure;

/// A user with more than this many plain requests under way takes turns with those too.
const UNHINDERED: usize = 64;
/// The same for the parts in this process. No network paces them, so a large rollout would otherwise fill the runtime's queue.
const UNHINDERED_FOR_PARTS: usize = 4;
/// A body takes a seat for each of these that it may hold.
const SEAT_BYTES: u32 = 1 << 20;
const MOST_SEATS: u64 = 3;
/// Idle users are forgotten once there are this many.
const REMEMBERED: usize = 256;

static TURNS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Plain,
    Lists,
    Streams,
    /// What another server answers, which may hang.
    Aggregated,
}

impl Lane {
    pub(super) const ALL: [Self; 4] = [Self::Plain, Self::Lists, Self::Streams, Self::Aggregated];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "requests",
            Self::Lists => "lists",
            Self::Streams => "watches",
            Self::Aggregated => "aggregated requests",
        }
    }

    fn seats(self, user: &User) -> usize {
        // A node speaks for hundreds of pods, and many tools share the administrator's certificate.
        let share = if user.is_administrator() || user.node().is_some() { 4 } else { 1 };
        match self {
            Self::Plain | Self::Aggregated => 256 * share,
            Self::Lists => 128,
            Self::Streams => 1000 * share,
        }
    }
}

#[derive(Default)]
pub(super) struct Flows {
    by_user: Mutex<HashMap<String, Arc<Flow>>>,
    of_parts: Arc<Flow>,
    refused: [AtomicUsize; Lane::ALL.len()],
}

struct Flow {
    taken: [AtomicUsize; Lane::ALL.len()],
    turns: Semaphore,
}

impl Default for Flow {
    fn default() -> Self {
        Self { taken: Default::default(), turns: Semaphore::new(*TURNS) }
    }
}

pub(super) struct Seat {
    flow: Arc<Flow>,
    lane: Lane,
    weight: usize,
    unhindered: usize,
    /// A stranger's seat among those of their address.
    share: Option<Box<Seat>>,
}

impl Flows {
    /// `body_bytes` is `None` for a body of unknown length.
    pub(super) fn seat(
        &self,
        user: &User,
        address: Option<IpAddr>,
        lane: Lane,
        body_bytes: Option<u64>,
    ) -> Result<Seat, Failure> {
        let weight = body_bytes.map_or(MOST_SEATS, |bytes| bytes.div_ceil(SEAT_BYTES.into()).clamp(1, MOST_SEATS));
        let (weight, seats) = (weight.try_into().unwrap_or(1), lane.seats(user));
        // All who log in are one user until they have, so no single machine may take all of that user's seats.
        let stranger = address.filter(|_| user.is_anonymous()).map(|address| format!("{} at {address}", user.name));
        let share = stranger.map(|name| self.take(&name, lane, weight, seats / 2)).transpose()?;
        let mut seat = self.take(&user.name, lane, weight, seats)?;
        seat.share = share.map(Box::new);
        Ok(seat)
    }

    /// For a write of a part in this process, which is never refused.
    pub(super) fn seat_of_a_part(&self) -> Seat {
        self.of_parts.taken[Lane::Plain as usize].fetch_add(1, Relaxed);
        Seat {
            flow: self.of_parts.clone(),
            lane: Lane::Plain,
            weight: 1,
            unhindered: UNHINDERED_FOR_PARTS,
            share: None,
        }
    }

    fn take(&self, user: &str, lane: Lane, weight: usize, seats: usize) -> Result<Seat, Failure> {
        let seat = Seat { flow: self.flow(user), lane, weight, unhindered: UNHINDERED, share: None };
        if seat.flow.taken[lane as usize].fetch_add(weight, Relaxed) + weight > seats {
            self.refused[lane as usize].fetch_add(1, Relaxed);
            let what = lane.name();
            return Err(Failure::Throttled(format!("user {user:?} may have only {seats} {what} under way at once")));
        }
        Ok(seat)
    }

    pub(super) fn refused(&self, lane: Lane) -> usize {
        self.refused[lane as usize].load(Relaxed)
    }

    fn flow(&self, user: &str) -> Arc<Flow> {
        let mut flows = self.by_user.lock();
        if let Some(flow) = flows.get(user) {
            return flow.clone();
        }
        if flows.len() >= REMEMBERED {
            flows.retain(|_, flow| Arc::strong_count(flow) > 1);
        }
        let flow = Arc::<Flow>::default();
        flows.insert(user.to_owned(), flow.clone());
        flow
    }
}

impl Seat {
    pub(super) fn body_bytes(&self) -> usize {
        self.weight * SEAT_BYTES as usize
    }

    pub(super) fn must_wait(&self) -> bool {
        self.lane != Lane::Plain || self.flow.taken[Lane::Plain as usize].load(Relaxed) > self.unhindered
    }

    /// Lets everybody else's work go first. Only a few of a user's tasks are ever in the runtime's queue this way,
    /// however many it has.
    pub(super) fn turn(&self) -> impl Future<Output = ()> + use<> {
        let flow = self.flow.clone();
        async move {
            let _turn = flow.turns.acquire().await;
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.flow.taken[self.lane as usize].fetch_sub(self.weight, Relaxed);
    }
}
