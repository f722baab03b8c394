//! The one thread that writes. Whatever queued up during one commit makes the next, so a busy store syncs rarely.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::sqlite::Disk;
use crate::store::State;
use crate::{Change, Entry, Write, WriteError};

const MAX_GROUP: usize = 128;

type Outcome<D> = Result<Arc<Entry<D>>, WriteError>;

pub(crate) enum Job<D> {
    Write(Write, oneshot::Sender<Outcome<D>>),
    Writes(Vec<(Write, oneshot::Sender<Outcome<D>>)>),
    Check(oneshot::Sender<Result<(), WriteError>>),
    Close,
}

pub(crate) fn run<D>(mut disk: Box<dyn Disk<D>>, state: &RwLock<State<D>>, mut queue: mpsc::Receiver<Job<D>>) {
    let (mut jobs, mut closing, mut health) = (Vec::new(), false, Ok(()));
    while !closing && queue.blocking_recv_many(&mut jobs, MAX_GROUP) > 0 {
        let (mut group, mut replies, mut checks) = (Group::default(), Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Write(write, reply) => replies.push((reply, group.add(write, &state.read()))),
                Job::Writes(all) => {
                    replies.extend(all.into_iter().map(|(write, reply)| (reply, group.add(write, &state.read()))));
                }
                Job::Check(reply) => checks.push(reply),
                Job::Close => closing = true,
            }
        }
        let tries_disk = !group.changes.is_empty();
        let committed = group.commit(disk.as_mut(), state);
        if tries_disk {
            health = committed.clone();
        }
        checks.into_iter().for_each(|reply| drop(reply.send(health.clone())));
        for (reply, outcome) in replies {
            // The caller may have stopped waiting.
            let _ = reply.send(committed.clone().and(outcome));
        }
    }
    // The file is released before the queue closes, which is what `Store::close` waits for.
    drop(disk);
}

/// Writes that passed their checks, and aren't durable yet.
struct Group<D> {
    changes: Vec<(Arc<str>, Change<D>)>,
    /// For each collection and key, its last change in this group.
    latest: HashMap<(Arc<str>, Arc<str>), usize>,
}

impl<D> Default for Group<D> {
    fn default() -> Self {
        Self { changes: Vec::new(), latest: HashMap::new() }
    }
}

impl<D> Group<D> {
    fn add(&mut self, write: Write, state: &State<D>) -> Outcome<D> {
        let Write { collection, key, expected, value, delete } = write;
        let previous = match self.latest.get(&(collection.clone(), key.clone())).map(|index| &self.changes[*index].1) {
            Some(change) => (!change.deleted).then(|| change.entry.clone()),
            None => state.get(&collection, &key),
        };
        if previous.as_ref().map(|entry| entry.revision) != expected || (delete && previous.is_none()) {
            return Err(WriteError::Conflict);
        }
        let revision = self.changes.last().map_or(state.revision, |(_, last)| last.entry.revision) + 1;
        let entry = Arc::new(Entry { key: key.clone(), revision, value, derived: OnceLock::new() });
        self.latest.insert((collection.clone(), key), self.changes.len());
        self.changes.push((collection, Change { entry: entry.clone(), previous, deleted: delete }));
        Ok(entry)
    }

    fn commit(self, disk: &mut dyn Disk<D>, state: &RwLock<State<D>>) -> Result<(), WriteError> {
        if self.changes.is_empty() {
            return Ok(());
        }
        disk.commit(&self.changes).map_err(|cause| {
            tracing::error!("the store can't write: {cause}");
            WriteError::Disk(Arc::new(cause))
        })?;
        let (mut state, now) = (state.write(), Instant::now());
        // Trimming first gives even an oversized group until the next commit to be seen by watchers.
        state.collections.values_mut().for_each(|collection| collection.trim(now));
        for (collection, change) in self.changes {
            state.revision = change.entry.revision;
            state.collection(&collection).record(change, now);
        }
        Ok(())
    }
}
