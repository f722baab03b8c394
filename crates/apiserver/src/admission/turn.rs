//! Deciding by all objects of a kind, and storing the outcome, with no other such write in between.

use evenkeel_store::Guard;
use tokio::sync::{Mutex, MutexGuard};

use crate::server::Server;

/// Within a server it is a lock. Among servers, the later of two writes is refused by the store, and is judged again.
pub(crate) struct Turn<'s> {
    _lock: MutexGuard<'s, ()>,
    guard: Guard,
}

impl<'s> Turn<'s> {
    pub(super) async fn take(server: &Server, lock: &'s Mutex<()>, name: &str) -> Self {
        let lock = lock.lock().await;
        Self { _lock: lock, guard: Guard::Turn { name: name.into(), since: server.store.revision() } }
    }

    pub(crate) fn guards(all: &[Option<Self>]) -> Vec<Guard> {
        all.iter().flatten().map(|turn| turn.guard.clone()).collect()
    }
}
