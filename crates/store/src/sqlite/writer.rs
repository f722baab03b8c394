//! The one thread that writes. What queues up during one commit, or just after, makes the next, so a busy store syncs rarely.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use super::Opened;
use crate::state::{State, judge};
use crate::store::{Backend, Outcome, Sharing};
use crate::{Change, Entry, Guard, Revision, Write, WriteError};

const QUEUE_LENGTH: usize = 1024;
const MAX_GROUP: usize = 128;
/// A group of this many shows that more writers are on their way. Fewer never wait for company.
const CROWD: usize = 4;
/// Beyond this, sharing a sync saves little more.
const AMPLE_GROUP: usize = 32;
const GATHERING: [Duration; 4] = [Duration::from_micros(500); 4];
/// On a full disk a value may grow by this much, as it does when it is marked for deletion or gets a new status.
const SMALL_CHANGE: usize = 4 << 10;

/// Where changes are made durable.
pub(crate) trait Disk<D>: Send {
    /// Commits all of the changes, or none.
    fn commit(&mut self, changes: &[Sealed<D>]) -> Result<(), WriteError>;
    fn is_full(&mut self) -> bool;
}

pub(crate) struct Sealed<D> {
    pub(super) collection: Arc<str>,
    pub(super) change: Change<D>,
    /// Empty for a deletion.
    pub(super) bytes: Vec<u8>,
    key_number: Option<u32>,
}

type Order<D> = (Write, Vec<Guard>, oneshot::Sender<Outcome<D>>);

enum Job<D> {
    Writes(Vec<Order<D>>),
    Check(oneshot::Sender<Result<(), WriteError>>),
    Close,
}

struct Queue<D>(mpsc::Sender<Job<D>>);

pub(crate) fn start<D: Send + Sync + 'static>(disk: Box<dyn Disk<D>>, state: State<D>) -> std::io::Result<Opened<D>> {
    let (state, (jobs, queue)) = (Arc::new(RwLock::new(state)), mpsc::channel(QUEUE_LENGTH));
    let shared = state.clone();
    std::thread::Builder::new().name("store".into()).spawn(move || run(disk, &shared, queue))?;
    Ok((state, Box::new(Queue(jobs))))
}

/// If the store is closed, a job is dropped with its reply, which says so to the one who waits.
impl<D: Send + Sync + 'static> Backend<D> for Queue<D> {
    fn write(&self, write: Write, guards: Vec<Guard>) -> BoxFuture<'_, Outcome<D>> {
        Box::pin(async {
            let (reply, outcome) = oneshot::channel();
            let _ = self.0.send(Job::Writes(vec![(write, guards, reply)])).await;
            outcome.await.unwrap_or(Err(WriteError::Closed))
        })
    }

    fn write_together(&self, writes: Vec<Write>) -> BoxFuture<'_, Vec<Outcome<D>>> {
        Box::pin(async {
            let (replies, pending): (Vec<_>, Vec<_>) = writes.iter().map(|_| oneshot::channel()).unzip();
            let orders =
                Vec::from_iter(writes.into_iter().zip(replies).map(|(write, reply)| (write, Vec::new(), reply)));
            let _ = self.0.send(Job::Writes(orders)).await;
            join_all(pending).await.into_iter().map(|outcome| outcome.unwrap_or(Err(WriteError::Closed))).collect()
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(async {
            let (reply, outcome) = oneshot::channel();
            let _ = self.0.send(Job::Check(reply)).await;
            outcome.await.unwrap_or(Err(WriteError::Closed))
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if self.0.send(Job::Close).await.is_ok() {
                self.0.closed().await;
            }
        })
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        None
    }
}

fn run<D>(mut disk: Box<dyn Disk<D>>, state: &RwLock<State<D>>, mut queue: mpsc::Receiver<Job<D>>) {
    let (mut jobs, mut closing, mut health) = (Vec::new(), false, Ok(()));
    while !closing && queue.blocking_recv_many(&mut jobs, MAX_GROUP) > 0 {
        let (mut group, mut replies, mut checks) = (Group::new(disk.is_full()), Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Writes(all) => replies.extend(
                    all.into_iter().map(|(write, guards, reply)| (reply, group.add(write, guards, &state.read()))),
                ),
                Job::Check(reply) => checks.push(reply),
                Job::Close => closing = true,
            }
        }
        let (tries_disk, is_full) = (!group.changes.is_empty(), group.is_full);
        let committed = group.commit(disk.as_mut(), state);
        if tries_disk || matches!(health, Err(WriteError::Full)) {
            health = committed.clone();
        }
        checks
            .into_iter()
            .for_each(|reply| drop(reply.send(if is_full { Err(WriteError::Full) } else { health.clone() })));
        let is_crowded = replies.len() >= CROWD;
        for (reply, outcome) in replies {
            // The caller may have stopped waiting.
            let _ = reply.send(committed.clone().and(outcome));
        }
        if is_crowded {
            gather(&queue);
        }
    }
    // The file is released before the queue closes, which is what `close` waits for.
    drop(disk);
}

/// Lets the queue fill for as long as it does. On a quick disk groups would stay small, and each commit costs as much
/// processor time as several writes.
fn gather<D>(queue: &mpsc::Receiver<Job<D>>) {
    let mut before = None;
    for pause in GATHERING {
        let length = queue.len();
        if length >= AMPLE_GROUP || before.replace(length) == Some(length) {
            return;
        }
        std::thread::sleep(pause);
    }
}

/// Writes that passed their checks, and aren't durable yet.
struct Group<D> {
    changes: Vec<Sealed<D>>,
    /// For each collection and key, its last change in this group.
    latest: HashMap<(Arc<str>, Arc<str>), usize>,
    turns: HashMap<Arc<str>, Revision>,
    is_full: bool,
}

impl<D> Group<D> {
    fn new(is_full: bool) -> Self {
        Self { changes: Vec::new(), latest: HashMap::new(), turns: HashMap::new(), is_full }
    }

    fn get(&self, collection: &Arc<str>, key: &Arc<str>, state: &State<D>) -> Option<Arc<Entry<D>>> {
        match self.latest.get(&(collection.clone(), key.clone())).map(|index| &self.changes[*index].change) {
            Some(change) => (!change.deleted).then(|| change.entry.clone()),
            None => state.get(collection, key),
        }
    }

    fn add(&mut self, write: Write, guards: Vec<Guard>, state: &State<D>) -> Outcome<D> {
        let revision_of = |collection: &_, key: &_| self.get(collection, key, state).map(|entry| entry.revision);
        judge(&write, &guards, revision_of, |name| self.turns.get(name).or(state.turns.get(name)).copied())?;
        let Write { collection, key, value, delete, .. } = write;
        let previous = self.get(&collection, &key, state);
        if self.is_full && !delete && previous.as_ref().is_none_or(|it| value.len() > it.value.len() + SMALL_CHANGE) {
            return Err(WriteError::Full);
        }
        let (bytes, key_number) = if delete { Default::default() } else { state.seal(&collection, &key, &value)? };
        let revision = self.changes.last().map_or(state.revision, |last| last.change.entry.revision) + 1;
        let entry = Arc::new(Entry { key: key.clone(), revision, value, derived: OnceLock::new() });
        self.turns.extend(
            guards
                .into_iter()
                .filter_map(|it| if let Guard::Turn { name, .. } = it { Some((name, revision)) } else { None }),
        );
        self.latest.insert((collection.clone(), key), self.changes.len());
        self.changes.push(Sealed {
            collection,
            change: Change { entry: entry.clone(), previous, deleted: delete },
            bytes,
            key_number,
        });
        Ok(entry)
    }

    fn commit(self, disk: &mut dyn Disk<D>, state: &RwLock<State<D>>) -> Result<(), WriteError> {
        if self.changes.is_empty() {
            return Ok(());
        }
        disk.commit(&self.changes).inspect_err(|cause| tracing::error!("the store can't write: {cause}"))?;
        let (mut state, now) = (state.write(), Instant::now());
        state.trim(now);
        state.turns.extend(self.turns);
        self.changes.into_iter().for_each(|it| state.apply(&it.collection, it.change, it.key_number, now));
        Ok(())
    }
}
