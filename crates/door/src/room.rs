//! A bound on what a set of connections may hold, in whatever unit their listener counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

/// Which of a holder's equally heavy connections makes room.
#[derive(Clone, Copy, Debug)]
pub enum Goes {
    /// Where connections should be brief, so that an old one is a stalled one.
    Oldest,
    /// Where they carry work that must not be cut. The holder of the most is then simply refused.
    Newest,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Room(Arc<Shared>);

struct Shared {
    limit: usize,
    goes: Goes,
    state: Mutex<State>,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    weight: usize,
    holders: HashMap<Arc<str>, Holder>,
    /// The holder and the weight of each that has lost its place, until its task has ended and let go of what it holds.
    leaving: HashMap<u64, (Arc<str>, usize)>,
}

#[derive(Default)]
struct Holder {
    weight: usize,
    /// In the order of their arrival.
    records: BTreeMap<u64, Record>,
}

struct Record {
    weight: usize,
    tasks: Vec<AbortHandle>,
}

impl State {
    fn record(&mut self, holder: &str, id: u64) -> Option<&mut Record> {
        self.holders.get_mut(holder)?.records.get_mut(&id)
    }

    fn insert(&mut self, holder: &Arc<str>, id: u64, record: Record) {
        let holder = self.holders.entry(holder.clone()).or_default();
        self.weight += record.weight;
        holder.weight += record.weight;
        holder.records.insert(id, record);
    }

    fn remove(&mut self, name: &str, id: u64) -> Option<Record> {
        let holder = self.holders.get_mut(name)?;
        let record = holder.records.remove(&id)?;
        self.weight -= record.weight;
        holder.weight -= record.weight;
        if holder.records.is_empty() {
            self.holders.remove(name);
        }
        Some(record)
    }

    fn reweigh(&mut self, holder: &str, id: u64, change: impl Fn(usize) -> usize) {
        let Some(holder) = self.holders.get_mut(holder) else { return };
        let Some(record) = holder.records.get_mut(&id) else { return };
        [&mut record.weight, &mut holder.weight, &mut self.weight].into_iter().for_each(|it| *it = change(*it));
    }

    fn evict(&mut self, holder: &Arc<str>, id: u64) {
        if let Some(Record { weight, tasks }) = self.remove(holder, id) {
            tasks.iter().for_each(AbortHandle::abort);
            self.leaving.insert(id, (holder.clone(), weight));
        }
    }

    /// Ends connections until the room is within `limit`. `newcomer` has just entered.
    fn clear(&mut self, limit: usize, goes: Goes, newcomer: Option<u64>) {
        let turn = |id: u64| if matches!(goes, Goes::Oldest) { u64::MAX - id } else { id };
        while self.weight > limit {
            let first = |it: &Holder| {
                [it.records.first_key_value(), it.records.last_key_value()].map(|it| it.map(|it| turn(*it.0)))
            };
            let heaviest = self.holders.iter().max_by_key(|(_, it)| (it.weight, first(it).into_iter().max()));
            let Some((name, holder)) = heaviest else { return };
            let refused = newcomer.filter(|id| matches!(goes, Goes::Newest) && holder.records.contains_key(id));
            let heaviest = || holder.records.iter().max_by_key(|(id, it)| (it.weight, turn(**id))).map(|it| *it.0);
            let Some(id) = refused.or_else(heaviest) else { return };
            self.evict(&name.clone(), id);
        }
    }
}

impl Room {
    pub fn new(limit: usize, goes: Goes) -> Self {
        Self(Arc::new(Shared { limit, goes, state: Mutex::default(), emptied: Notify::new() }))
    }

    /// `None` if the room is full, and it is this newcomer that has to go.
    pub fn enter(&self, holder: &str, weight: usize) -> Option<Place> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, holder) = (NEXT.fetch_add(1, Relaxed), Arc::from(holder));
        let has_stayed = self.add(&holder, id, Record { weight, tasks: Vec::new() });
        Some(Place(Arc::new(Occupant { id, at: Mutex::new((self.clone(), holder)) }))).filter(|_| has_stayed)
    }

    /// Waits until nobody is in it.
    pub async fn emptied(&self) {
        loop {
            let emptied = self.0.emptied.notified();
            if self.0.state.lock().holders.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    fn add(&self, holder: &Arc<str>, id: u64, record: Record) -> bool {
        let mut state = self.0.state.lock();
        state.insert(holder, id, record);
        state.clear(self.0.limit, self.0.goes, Some(id));
        state.record(holder, id).is_some()
    }

    fn remove(&self, holder: &str, id: u64) -> Option<Record> {
        let mut state = self.0.state.lock();
        let record = state.remove(holder, id);
        state.leaving.remove(&id);
        if state.holders.is_empty() {
            self.0.emptied.notify_waiters();
        }
        record
    }
}

/// One connection's part of a room. It is given back when the last clone and the last [`Charge`] are dropped.
#[derive(Clone)]
pub struct Place(Arc<Occupant>);

struct Occupant {
    id: u64,
    at: Mutex<(Room, Arc<str>)>,
}

impl Drop for Occupant {
    fn drop(&mut self) {
        let (room, holder) = self.at.get_mut();
        room.remove(holder, self.id);
    }
}

impl Place {
    /// Names a task that serves the connection, and is aborted if the place is lost.
    pub fn served_by(&self, task: AbortHandle) {
        let (room, holder) = &*self.0.at.lock();
        match room.0.state.lock().record(holder, self.0.id) {
            Some(record) => record.tasks.push(task),
            None => task.abort(),
        }
    }

    /// Takes its weight to another room or holder, as when a client has shown who it is.
    pub fn move_to(&self, room: &Room, holder: &str) {
        let mut at = self.0.at.lock();
        if let Some(record) = at.0.remove(&at.1, self.0.id) {
            *at = (room.clone(), holder.into());
            room.add(&at.1, self.0.id, record);
        }
    }

    /// Adds to its weight for a while. Room is made for it only up to half of the limit, so that even what outweighs the
    /// whole room can pass through an empty one.
    pub fn charge(&self, weight: usize) -> Charge {
        let (Room(room), holder) = &*self.0.at.lock();
        let (weight, mut state) = (weight.min(room.limit / 2), room.state.lock());
        state.reweigh(holder, self.0.id, |before| before + weight);
        state.clear(room.limit, room.goes, None);
        // A holder can't fill the room again while its other connections are still on their way out.
        let leaving: usize = state.leaving.values().filter(|it| it.0 == *holder).map(|it| it.1).sum();
        if leaving > room.limit / 8 && state.weight + leaving > room.limit {
            state.evict(holder, self.0.id);
        }
        Charge { place: self.clone(), weight, is_refused: state.record(holder, self.0.id).is_none() }
    }
}

#[must_use = "the weight is taken off when this is dropped"]
pub struct Charge {
    place: Place,
    weight: usize,
    is_refused: bool,
}

impl Charge {
    /// The connection has lost its place, so what was charged for should be dropped now, and not when its task ends.
    pub fn is_refused(&self) -> bool {
        self.is_refused
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let (Room(room), holder) = &*self.place.0.at.lock();
        room.state.lock().reweigh(holder, self.place.0.id, |before| before - self.weight);
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::JoinHandle;

    use super::*;

    fn guest(room: &Room, holder: &str) -> Option<(Place, JoinHandle<()>)> {
        let (place, task) = (room.enter(holder, 1)?, tokio::spawn(std::future::pending()));
        place.served_by(task.abort_handle());
        Some((place, task))
    }

    #[tokio::test]
    async fn whoever_holds_the_most_makes_room() {
        // Each letter is an arrival from that holder. In the outcome, `-` was refused and `x` was ended.
        for (goes, arrivals, expected) in [
            (Goes::Newest, "aaaa", "aaa-"),
            (Goes::Newest, "aaabab", "aaxb--"),
            (Goes::Newest, "abcd", "abc-"),
            (Goes::Oldest, "aaaa", "xaaa"),
            (Goes::Oldest, "baaaa", "bxxaa"),
            (Goes::Oldest, "abcd", "xbcd"),
        ] {
            let room = Room::new(3, goes);
            let guests = Vec::from_iter(arrivals.chars().map(|it| (it, guest(&room, &it.to_string()))));
            tokio::task::yield_now().await;
            let fates = guests.iter().map(|(holder, guest)| match guest {
                None => '-',
                Some((_, task)) if task.is_finished() => 'x',
                Some(_) => *holder,
            });
            assert_eq!(String::from_iter(fates), expected, "{goes:?} {arrivals}");
        }
    }

    #[tokio::test]
    async fn the_heaviest_connection_goes_unless_it_has_moved() {
        let (lobby, hall) = (Room::new(10, Goes::Oldest), Room::new(10, Goes::Newest));
        let [light, heavy, known] = [(); 3].map(|()| guest(&lobby, "a").unwrap());
        let _held = known.0.charge(5);
        known.0.move_to(&hall, "user");
        let held = [heavy.0.charge(4), light.0.charge(3), heavy.0.charge(2)];
        assert_eq!(held.each_ref().map(Charge::is_refused), [false, false, true]);
        tokio::task::yield_now().await;
        assert_eq!([&light, &heavy, &known].map(|it| it.1.is_finished()), [false, true, false]);
    }

    #[tokio::test]
    async fn what_is_on_its_way_out_counts_against_its_holder_alone() {
        let room = Room::new(16, Goes::Newest);
        let [first, second, third] = [(); 3].map(|()| guest(&room, "a").unwrap().0);
        let (other, held) = (guest(&room, "b").unwrap().0, [first.charge(8), first.charge(8)]);
        assert_eq!(
            [held[1].is_refused(), second.charge(1).is_refused(), other.charge(8).is_refused()],
            [true, true, false]
        );
        drop((first, second, held));
        assert!(!third.charge(8).is_refused());
    }

    #[tokio::test]
    async fn a_newcomer_does_not_end_its_own_holders_work() {
        let room = Room::new(4, Goes::Newest);
        let (busy, _idle) = (guest(&room, "a").unwrap(), guest(&room, "a").unwrap());
        let _held = busy.0.charge(2);
        assert!(guest(&room, "a").is_none());
        tokio::task::yield_now().await;
        assert!(!busy.1.is_finished());
    }

    #[tokio::test]
    async fn a_room_is_never_over_its_limit_and_empties() {
        for seed in 0..200 {
            let (mut random, rooms) =
                (fastrand::Rng::with_seed(seed), [Goes::Oldest, Goes::Newest].map(|it| Room::new(20, it)));
            let (mut places, mut charges) = (Vec::<Place>::new(), Vec::new());
            for _ in 0..200 {
                let (room, holder) = (&rooms[random.usize(..2)], random.char('a'..='d').to_string());
                match (random.u8(..6), random.choice(&places).cloned()) {
                    (0, Some(place)) => place.move_to(room, &holder),
                    (1, Some(place)) => charges.push(place.charge(random.usize(..30))),
                    (2, Some(_)) => drop(places.swap_remove(random.usize(..places.len()))),
                    (3, _) if !charges.is_empty() => drop(charges.swap_remove(random.usize(..charges.len()))),
                    _ => places.extend(room.enter(&holder, random.usize(1..4))),
                }
                let state = room.0.state.lock();
                let sum = state.holders.values().flat_map(|it| it.records.values()).map(|it| it.weight).sum::<usize>();
                assert!(sum == state.weight && sum <= 20, "seed {seed}");
            }
            drop((places, charges));
            for room in rooms {
                room.emptied().await;
                let state = room.0.state.lock();
                assert_eq!((state.weight, state.leaving.len()), (0, 0), "seed {seed}");
            }
        }
    }
}
