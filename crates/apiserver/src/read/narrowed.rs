//! Watchers that care for one name, namespace or node, and sleep through every other change.
//!
//! Each node watches its own pods, so waking all of them for each pod would cost nodes times pods. Instead one porter
//! follows the collection for them, and wakes those whom a change concerns. A sleeper still has no queue: it is only
//! told how far it may skip.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use evenkeel_store::{Change, ReadError, Revision, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::catalog::Resource;
use crate::server::Server;
use crate::stored::{self, Entry, Summary};

/// What a watcher is narrowed by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum By {
    Name,
    Namespace,
    /// For pods.
    Node,
}

impl By {
    pub(super) const NODE_FIELD: &str = "spec.nodeName";

    fn term<'e>(self, entry: &'e Entry, resource: &Resource) -> &'e str {
        match self {
            Self::Name => stored::split_key(&entry.key).1,
            Self::Namespace => stored::split_key(&entry.key).0,
            Self::Node => Summary::of(entry, resource).field(Self::NODE_FIELD, resource).unwrap_or_default(),
        }
    }
}

/// A collection, and what its watchers are narrowed by.
type Post = (Arc<str>, By);

/// The porters at work.
#[derive(Default)]
pub(crate) struct Porters(Mutex<HashMap<Post, Weak<Porter>>>);

/// It works for as long as a watcher holds it.
struct Porter {
    ward: Arc<Mutex<Ward>>,
    task: AbortHandle,
}

impl Drop for Porter {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Ward {
    /// No change up to this revision concerns a sleeper who hasn't seen it.
    reached: Revision,
    sleepers: HashMap<Arc<str>, Vec<Arc<Sleeper>>>,
}

struct Sleeper {
    since: Revision,
    /// Set on waking: how far it may skip.
    until: OnceLock<Revision>,
    bell: Notify,
}

impl Sleeper {
    fn wake(&self, until: Revision) {
        self.until.get_or_init(|| until);
        self.bell.notify_one();
    }
}

impl Ward {
    fn wake(&mut self, term: &str, revision: Revision) {
        let Some(sleepers) = self.sleepers.get_mut(term) else { return };
        sleepers.extract_if(.., |it| it.since < revision).for_each(|it| it.wake(revision - 1));
        if sleepers.is_empty() {
            self.sleepers.remove(term);
        }
    }
}

impl Porter {
    fn hire(server: &Arc<Server>, resource: &Arc<Resource>, by: By) -> Arc<Self> {
        let mut porters = server.porters.0.lock();
        if let Some(porter) = porters.get(&(resource.collection.clone(), by)).and_then(Weak::upgrade) {
            return porter;
        }
        let ward = Arc::new(Mutex::new(Ward { reached: server.store.revision(), sleepers: HashMap::new() }));
        let task = tokio::spawn(keep_watch(server.clone(), resource.clone(), by, ward.clone())).abort_handle();
        let porter = Arc::new(Self { ward, task });
        porters.retain(|_, porter| porter.strong_count() > 0);
        porters.insert((resource.collection.clone(), by), Arc::downgrade(&porter));
        porter
    }
}

async fn keep_watch(server: Arc<Server>, resource: Arc<Resource>, by: By, ward: Arc<Mutex<Ward>>) {
    loop {
        let reached = ward.lock().reached;
        let mut watcher = server.store.watch(&resource.collection, reached);
        while let Ok(changes) = watcher.next().await {
            let versions =
                changes.iter().flat_map(|it| it.previous.iter().chain([&it.entry]).map(move |one| (it, one)));
            let terms = Vec::from_iter(versions.map(|(change, one)| (by.term(one, &resource), change.entry.revision)));
            {
                let mut ward = ward.lock();
                terms.into_iter().for_each(|(term, revision)| ward.wake(term, revision));
                ward.reached = watcher.revision();
            }
            tokio::task::coop::consume_budget().await;
        }
        // The porter has fallen behind the history. Each sleeper finds out for itself whether it has too.
        let Ward { reached, sleepers } = &mut *ward.lock();
        sleepers.drain().flat_map(|(_, all)| all).for_each(|it| it.wake(*reached));
        *reached = server.store.revision();
    }
}

/// A [`Watcher`] that may leave out the changes which don't concern it.
pub(crate) struct Narrowed {
    pub(super) watcher: Watcher<Summary>,
    concern: Option<(Arc<Porter>, Arc<str>)>,
}

impl Narrowed {
    /// `resource` is the stored one. With no `concern`, it is woken by every change.
    pub(crate) fn new(
        server: &Arc<Server>,
        resource: &Arc<Resource>,
        revision: Revision,
        concern: Option<(By, &str)>,
    ) -> Self {
        let concern = concern.map(|(by, term)| (Porter::hire(server, resource, by), term.into()));
        Self { watcher: server.store.watch(&resource.collection, revision), concern }
    }

    /// Waits for at least one change. Nothing is lost if the wait is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Vec<Change<Summary>>, ReadError> {
        let Some((porter, term)) = &self.concern else { return self.watcher.next().await };
        loop {
            let changes = self.watcher.take()?;
            if !changes.is_empty() {
                return Ok(changes);
            }
            if let Some(sleep) = Sleep::begin(&porter.ward, term, &mut self.watcher) {
                sleep.sleeper.bell.notified().await;
            }
        }
    }
}

/// However it ends, the watcher skips what it has slept through, and so stays within the history.
struct Sleep<'a> {
    ward: &'a Mutex<Ward>,
    term: &'a str,
    watcher: &'a mut Watcher<Summary>,
    sleeper: Arc<Sleeper>,
}

impl<'a> Sleep<'a> {
    /// `None` if the porter has already passed a change that the watcher hasn't seen.
    fn begin(ward: &'a Mutex<Ward>, term: &'a Arc<str>, watcher: &'a mut Watcher<Summary>) -> Option<Self> {
        let (mut locked, since) = (ward.lock(), watcher.revision());
        (locked.reached <= since).then(|| {
            let sleeper = Arc::new(Sleeper { since, until: OnceLock::new(), bell: Notify::new() });
            locked.sleepers.entry(term.clone()).or_default().push(sleeper.clone());
            Self { ward, term, watcher, sleeper }
        })
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        let mut ward = self.ward.lock();
        self.watcher.skip_to(self.sleeper.until.get().copied().unwrap_or(ward.reached));
        if let (None, Some(sleepers)) = (self.sleeper.until.get(), ward.sleepers.get_mut(self.term)) {
            sleepers.retain(|it| !Arc::ptr_eq(it, &self.sleeper));
            if sleepers.is_empty() {
                ward.sleepers.remove(self.term);
            }
        }
    }
}
