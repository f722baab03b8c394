//! Bounds on the calls that are open at once, so that a slow broker holds up only its own instances.

use std::collections::{BTreeMap, VecDeque};

use evenkeel_cluster::{Key, Queue};
use parking_lot::Mutex;

use super::Task;

const FOR_A_BROKER: usize = 4;
const FOR_A_NAMESPACE: usize = 16;
pub(super) const FOR_TENANTS: usize = 128;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    Broker(Key),
    Namespace(String),
    Tenants,
}

#[derive(Default)]
struct Occupancy {
    seated: usize,
    waiting: VecDeque<Task>,
}

pub(super) struct Seats {
    rooms: Mutex<BTreeMap<Room, Occupancy>>,
    queue: Queue<Task>,
}

pub(super) struct Seat<'s> {
    seats: &'s Seats,
    rooms: Vec<Room>,
}

impl Seats {
    pub(super) fn new(queue: Queue<Task>) -> Self {
        Self { rooms: Mutex::default(), queue }
    }

    /// A task that gets none is queued again once one is free.
    pub(super) fn take(&self, task: &Task, broker: &Key) -> Option<Seat<'_>> {
        // A broker's own task must get through, to say that it is slow.
        let own = (!matches!(task, Task::Broker(_))).then(|| (Room::Broker(broker.clone()), FOR_A_BROKER));
        let shared = [(Room::Namespace(broker.namespace.clone()), FOR_A_NAMESPACE), (Room::Tenants, FOR_TENANTS)];
        let needed: Vec<_> =
            own.into_iter().chain(shared.into_iter().filter(|_| !broker.namespace.is_empty())).collect();
        let mut rooms = self.rooms.lock();
        for (room, size) in &needed {
            if let Some(full) = rooms.get_mut(room).filter(|it| it.seated >= *size) {
                if !full.waiting.contains(task) {
                    full.waiting.push_back(task.clone());
                }
                return None;
            }
        }
        needed.iter().for_each(|(room, _)| rooms.entry(room.clone()).or_default().seated += 1);
        Some(Seat { seats: self, rooms: needed.into_iter().map(|(room, _)| room).collect() })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut rooms = self.seats.rooms.lock();
        for room in &self.rooms {
            let Some(occupancy) = rooms.get_mut(room) else { continue };
            occupancy.seated -= 1;
            // One that is woken may no longer want its seat, so the last to leave wakes them all.
            let woken = if occupancy.seated == 0 { usize::MAX } else { 1 };
            std::iter::from_fn(|| occupancy.waiting.pop_front())
                .take(woken)
                .for_each(|task| self.seats.queue.add(task));
            if occupancy.seated == 0 {
                rooms.remove(room);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_broker_or_namespace_holds_up_nobody_else() {
        let queue = Queue::default();
        let seats = Seats::new(queue.clone());
        let task = |n: usize| Task::Instance(Key::new("a", n.to_string()));
        let fill = |broker: Key| Vec::from_iter((0..9).filter_map(|n| seats.take(&task(n), &broker)));
        let mut slow = fill(Key::global("slow"));
        assert_eq!((slow.len(), fill(Key::global("other")).len()), (FOR_A_BROKER, FOR_A_BROKER));
        assert!(seats.take(&Task::Broker(Key::global("slow")), &Key::global("slow")).is_some());
        while queue.next().now_or_never().is_some() {}
        // One that comes again goes to the end of the line.
        assert!(seats.take(&task(0), &Key::global("slow")).is_none());
        slow.pop();
        assert_eq!(queue.next().await.key(), &task(FOR_A_BROKER));

        let greedy: Vec<_> = (0..9).flat_map(|n| fill(Key::new("greedy", n.to_string()))).collect();
        assert_eq!((greedy.len(), fill(Key::new("modest", "a")).len()), (FOR_A_NAMESPACE, FOR_A_BROKER));
        drop((slow, greedy));
        assert!(seats.rooms.lock().is_empty());
    }
}
