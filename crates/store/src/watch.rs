//! Following a collection's changes.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::state::State;
use crate::{Change, ReadError, Revision};

const MAX_BATCH: usize = 64;

/// A position in a collection's shared history. It has no queue, so one that is never read costs nothing: it falls
/// behind the history, and is told so.
pub struct Watcher<D> {
    pub(crate) state: Arc<RwLock<State<D>>>,
    pub(crate) collection: Arc<str>,
    pub(crate) revision: Revision,
    pub(crate) changed: watch::Receiver<()>,
}

impl<D> Watcher<D> {
    /// Every change up to this revision has been returned.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Passes over the changes up to `revision`, which the caller knows to be of no concern.
    pub fn skip_to(&mut self, revision: Revision) {
        self.revision = self.revision.max(revision);
    }

    /// The next few changes, in order; none if the watcher has caught up.
    pub fn take(&mut self) -> Result<Vec<Change<D>>, ReadError> {
        self.changed.mark_unchanged();
        let state = self.state.read();
        let Some(collection) = state.collections.get(&self.collection) else { return Ok(Vec::new()) };
        let changes: Vec<_> = collection.changes_after(self.revision)?.take(MAX_BATCH).cloned().collect();
        self.revision = match changes.get(MAX_BATCH - 1) {
            Some(last) => last.entry.revision,
            None => self.revision.max(state.revision),
        };
        Ok(changes)
    }

    /// Waits for at least one change. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Result<Vec<Change<D>>, ReadError> {
        loop {
            let changes = self.take()?;
            // The sender lives in the state that this watcher holds, so it can't be gone.
            if !changes.is_empty() || self.changed.changed().await.is_err() {
                return Ok(changes);
            }
        }
    }
}
